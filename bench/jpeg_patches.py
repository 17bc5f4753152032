#!/usr/bin/env python3
# /// script
# requires-python = ">=3.12"
# dependencies = ["imagecodecs", "nvidia-nvjpeg==13.3.2.43", "nvidia-nvtiff-cu13==0.8.0.82", "tifffile"]
# ///
"""Time random 224x224 patches of a JPEG slide from Python, beside nvTIFF.

FOLDER is the `slide-jpg` workload that run.py writes. Its tiles are stored over and over, each copy in bytes of its
own, to make an Aperio slide of 49,152 pixels a side. Both readers find it in the page cache, and end in GPU memory.
"""

import argparse
import os
import statistics
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import tifffile
import wavelith
from nvidia_peers import nvidia_rate

TILE, SIDE, SIZE = 256, 192 * 256, 224
WARM_UP, ROUNDS = 5, 21


def write_slide(folder: Path, path: Path) -> None:
    tiles = [tile.read_bytes() for tile in sorted(folder.iterdir())]
    tifffile.imwrite(
        path,
        (tiles[index % len(tiles)] for index in range((SIDE // TILE) ** 2)),
        shape=(SIDE, SIDE, 3),
        dtype="uint8",
        tile=(TILE, TILE),
        photometric="rgb",
        compression="jpeg",
        subsampling=(1, 1),
        compressionargs={"outcolorspace": "rgb"},
        description=f"Aperio Image Library\r\n{SIDE}x{SIDE}|AppMag = 40|MPP = 0.25",
        metadata=None,
        bigtiff=True,
    )


def patches_per_second(path: Path, batch: int) -> float:
    """The median over batches, each with new corners. The last batch is compared with the CPU's."""
    slide, rng, seconds = wavelith.open(path), np.random.default_rng(0), []
    for _ in range(WARM_UP + ROUNDS):
        corners = rng.integers(SIDE - SIZE, size=(batch, 2))
        start = time.perf_counter()
        patches = slide.read_regions(corners, (SIZE, SIZE), decoder="cuda")
        seconds.append(time.perf_counter() - start)
    if not np.array_equal(np.asarray(patches), np.asarray(slide.read_regions(corners, (SIZE, SIZE), decoder="cpu"))):
        sys.exit("the GPU's patches differ from the CPU's")
    return batch / statistics.median(seconds[WARM_UP:])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--batches", nargs="+", type=int, default=[256, 4096])
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        slide = Path(scratch, "slide.svs")
        write_slide(args.folder, slide)
        os.sync()  # so that no reader is timed while the slide goes to the disk
        for batch in args.batches:
            ours = patches_per_second(slide, batch)
            theirs = nvidia_rate("nvtiff", Path(scratch), slide, SIDE, batch, "random")
            peer = f", nvTIFF {theirs:,.0f}: {ours / theirs:.1f}x" if theirs else ""
            print(f"batches of {batch}: {ours:,.0f} patches/s{peer}", flush=True)


if __name__ == "__main__":
    main()
