#!/usr/bin/env python3
"""Time `Decoder.decode_batch` of a list of bytes, beside `wavelith bench` on the same folder, and of a list of paths.

usage: from_python.py [--device DEVICE] FOLDER...
"""

import argparse
import json
import statistics
import subprocess
import sys
import timeit
from functools import partial
from pathlib import Path

import wavelith

WARM_UP, ROUNDS, TURNS = 10, 51, 3


def python_milliseconds(decoder: wavelith.Decoder, items: list[bytes] | list[str]) -> float:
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
        paths = sorted(folder.iterdir())
        items, names = [path.read_bytes() for path in paths], [str(path.resolve()) for path in paths]
        timers = [partial(python_milliseconds, decoder, each) for each in (items, names)]
        timers.append(partial(program_milliseconds, folder, arguments.device))
        # They take turns, so that a drift in the machine's speed falls on all.
        turns = [[timer() for timer in timers] for _ in range(TURNS)]
        python, from_paths, program = map(statistics.median, zip(*turns, strict=True))
        print(
            f"{folder.name}: bytes {python:.2f} ms, {program / python:.0%} of the program's rate; "
            f"paths {from_paths:.2f} ms, {python / from_paths:.0%} of the rate from bytes"
        )


if __name__ == "__main__":
    main()
