#!/usr/bin/env python3
"""Time random 224x224 patches of a large slide with OpenSlide and with Wavelith.

usage: slide_patches.py EXAMPLE SOURCE [--slide PATH] [--gigabytes N] [--runs DEVICE:BATCH:THREADS ...]

EXAMPLE is the built `slide_patches` example. SOURCE is an Aperio slide with JPEG 2000 tiles. Its inner
tiles are stored over and over, each copy in bytes of its own, to make a BigTIFF slide of the given size.
The slide has just been written, so all readers find it in the page cache. Needs tifffile and OpenSlide.
"""

import argparse
import json
import math
import random
import struct
import subprocess
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from os import cpu_count
from pathlib import Path

import openslide
import tifffile

SIZE = 224
SECONDS = 3.0
ASCII, SHORT, LONG, LONG8 = 2, 3, 4, 16


def write_slide(source: Path, path: Path, least_bytes: float) -> None:
    with tifffile.TiffFile(source) as tiff:
        page, data = tiff.pages.first, source.read_bytes()
        side, compression, across = page.tilewidth, int(page.compression), page.chunked[1]
        stored = [data[at : at + size] for at, size in zip(page.dataoffsets, page.databytecounts, strict=True)]
    # The last row and column are partly padding, which is quicker to decode.
    tiles = [tile for index, tile in enumerate(stored[:-across]) if (index + 1) % across]
    count = math.ceil(math.sqrt(least_bytes * len(tiles) / sum(map(len, tiles))))
    with path.open("wb") as file:

        def append(data: bytes) -> int:
            return file.write(data) and file.tell() - len(data)

        append(bytes(16))
        chosen = [tiles[index % len(tiles)] for index in range(count * count)]
        offsets = [append(tile) for tile in chosen]
        append(bytes(-file.tell() % 8))
        description = f"Aperio Image Library\r\n{count * side}x{count * side}|MPP = 0.5".encode().ljust(64, b"\0")
        entries = [
            (256, LONG, 1, count * side),
            (257, LONG, 1, count * side),
            (258, SHORT, 3, 0x0008_0008_0008),
            (259, SHORT, 1, compression),
            (262, SHORT, 1, 2),
            (270, ASCII, description.index(0) + 1, append(description)),
            (277, SHORT, 1, 3),
            (284, SHORT, 1, 1),
            (322, LONG, 1, side),
            (323, LONG, 1, side),
            (324, LONG8, len(chosen), append(struct.pack(f"<{len(chosen)}Q", *offsets))),
            (325, LONG8, len(chosen), append(struct.pack(f"<{len(chosen)}Q", *map(len, chosen)))),
        ]
        table = b"".join(struct.pack("<HHQQ", *entry) for entry in entries)
        directory = append(struct.pack("<Q", len(entries)) + table + bytes(8))
        file.seek(0)
        file.write(struct.pack("<2sHHHQ", b"II", 43, 8, 0, directory))
    print(f"{count * side} x {count * side} pixels, {len(chosen)} tiles, {path.stat().st_size / 1e9:.2f} GB")


def time_openslide(path: Path, seed: int) -> tuple[float, float]:
    """Milliseconds to open the slide, and patches a second."""
    start = time.perf_counter()
    with openslide.OpenSlide(path) as slide:
        opened, corners, patches = time.perf_counter(), random.Random(seed), 0
        while time.perf_counter() - opened < SECONDS:
            x, y = (corners.randrange(side - SIZE) for side in slide.dimensions)
            slide.read_region((x, y), 0, (SIZE, SIZE))
            patches += 1
        return (opened - start) * 1e3, patches / (time.perf_counter() - opened)


def main() -> None:
    parser = argparse.ArgumentParser(description="Time random patches of a large slide.")
    parser.add_argument("example")
    parser.add_argument("source", type=Path)
    parser.add_argument("--slide", type=Path, help="keep the slide here, or use the one that is here")
    parser.add_argument("--gigabytes", type=float, default=2.2)
    parser.add_argument("--runs", nargs="+", default=["cpu:64:1", "cpu:256:0", "cuda:256:0", "cuda:4096:0"])
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        slide = args.slide or Path(scratch, "slide.svs")
        if not slide.exists():
            write_slide(args.source, slide, args.gigabytes * 1e9)
        open_ms, alone = time_openslide(slide, 0)

        def show(name: str, rate: float, open_ms: float) -> None:
            print(f"{name:44} {rate:9.0f} patches/s {rate / alone:7.1f}x, opens in {open_ms:.2f} ms", flush=True)

        show(f"OpenSlide {openslide.__library_version__}, 1 thread", alone, open_ms)
        cores = cpu_count() or 1
        with ProcessPoolExecutor(cores) as pool:
            each = list(pool.map(time_openslide, [slide] * cores, range(1, cores + 1)))
        show(f"OpenSlide, {cores} processes", sum(rate for _, rate in each), min(ms for ms, _ in each))
        for device, batch, threads in (run.rsplit(":", 2) for run in args.runs):
            result = json.loads(subprocess.check_output([args.example, slide, device, batch, threads]))
            name = f"Wavelith, {device}, batch {batch}, {result['threads']} thread(s)"
            show(name, result["patches_per_second"], result["open_ms"])


if __name__ == "__main__":
    main()
