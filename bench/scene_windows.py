#!/usr/bin/env python3
"""Time random 256x256 windows of one open image, in batches, and check them against the CPU's whole picture.

usage: scene_windows.py FILE [--device DEVICE] [--batch N] [--threads N] [--seconds S]

FILE is in the page cache. Items with a region are decoded one by one; `read_regions` shares what its windows
have in common. The host's time is the processor time of all threads, which includes any polling for the GPU.
"""

import argparse
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import wavelith

SIDE = 256
Corners = list[list[int]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("file", type=Path)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--batch", type=int, default=256)
    parser.add_argument("--threads", type=int, default=0)
    parser.add_argument("--seconds", type=float, default=2.0)
    args = parser.parse_args()

    whole = np.asarray(wavelith.Decoder("cpu").decode(args.file.read_bytes()))
    decoder, file = wavelith.Decoder(args.device, threads=args.threads), wavelith.open(args.file)
    rng = np.random.default_rng(0)

    def some_corners() -> Corners:
        limits = (whole.shape[1] - SIDE + 1, whole.shape[0] - SIDE + 1)
        return [[int(x), int(y)] for x, y in rng.integers(0, limits, (args.batch, 2))]

    def items(corners: Corners) -> wavelith.Pixels:
        return decoder.decode_batch([wavelith.Item(file, region=(x, y, SIDE, SIDE)) for x, y in corners])

    def regions(corners: Corners) -> wavelith.Pixels:
        return file.read_regions(corners, (SIDE, SIDE), decoder=decoder)

    def check(corners: Corners, pixels: wavelith.Pixels) -> None:
        wanted = np.stack([whole[y : y + SIDE, x : x + SIDE] for x, y in corners])
        if not np.array_equal(pixels.numpy().reshape(wanted.shape), wanted):
            raise SystemExit("the windows differ from the CPU's whole picture")

    def measure(name: str, decode: Callable[[Corners], wavelith.Pixels]) -> None:
        corners = some_corners()
        check(corners, decode(corners))
        windows, start, host_start = 0, time.perf_counter(), time.process_time()
        while True:
            corners = some_corners()
            pixels = decode(corners).wait()
            windows += len(corners)
            if (seconds := time.perf_counter() - start) >= args.seconds:
                break
        host = (time.process_time() - host_start) / windows
        check(corners, pixels)
        print(f"{name:13} {windows / seconds:7.0f} windows/s, {host * 1e6:6.0f} us of host time each, exact")

    print(f"{args.file.name} on {decoder.device}, {decoder.threads} threads, batches of {args.batch}")
    measure("items", items)
    measure("read_regions", regions)


if __name__ == "__main__":
    main()
