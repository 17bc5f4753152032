#!/usr/bin/env python3
"""Time `Decoder.decode_batch` of a list of bytes, beside `wavelith bench` on the same folder.

usage: from_python.py [--device DEVICE] FOLDER...
"""

import argparse
import json
import statistics
import subprocess
import sys
import timeit
from pathlib import Path

import wavelith

WARM_UP, ROUNDS, TURNS = 10, 51, 3


def python_milliseconds(decoder: wavelith.Decoder, items: list[bytes]) -> float:
    times = timeit.repeat(lambda: decoder.decode_batch(items), number=1, repeat=WARM_UP + ROUNDS)
    return 1000 * statistics.median(times[WARM_UP:])


def program_milliseconds(folder: Path, device: str) -> float:
    command = [sys.executable, "-m", "wavelith", "bench", str(folder), "--device", device, "--json"]
    return float(json.loads(subprocess.check_output(command))["milliseconds"])


def main() -> None:
    parser = argparse.ArgumentParser(description="Time decode_batch beside wavelith bench.")
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--device", default="cuda")
    arguments = parser.parse_args()
    decoder = wavelith.Decoder(arguments.device)
    for folder in arguments.folders:
        items = [path.read_bytes() for path in sorted(folder.iterdir())]
        # They take turns, so that a drift in the machine's speed falls on both.
        turns = [
            (python_milliseconds(decoder, items), program_milliseconds(folder, arguments.device)) for _ in range(TURNS)
        ]
        python, program = map(statistics.median, zip(*turns, strict=True))
        each = ", ".join(f"{ours:.2f}/{theirs:.2f}" for ours, theirs in turns)
        print(f"{folder.name}: Python {python:.2f} ms, program {program:.2f} ms, {program / python:.0%} ({each})")


if __name__ == "__main__":
    main()
