"""Print cuCIM's random patches a second, at the best size of its own batches. slide_patches.py runs this.

usage: cucim_patches.py SLIDE DEVICE SIZE PATCHES
"""

import os
import sys
import time
from typing import Any

import cupy
import numpy as np
import wavelith
from cucim import CuImage

path, device, size, patches = sys.argv[1], sys.argv[2], int(sys.argv[3]), int(sys.argv[4])
slide, rng = CuImage(path), np.random.default_rng(0)


def some_corners(count: int) -> Any:
    return rng.integers(slide.shape[0] - size, size=(count, 2)).tolist()


def batches(corners: list[list[int]], batch: int) -> Any:
    return slide.read_region(corners, (size, size), 0, batch_size=batch, num_workers=os.cpu_count(), device=device)


def check(corners: list[list[int]]) -> None:
    """cuCIM raises nothing for a tile that it cannot decode, and is then very fast."""
    pixels = np.concatenate([cupy.asarray(each).get() for each in batches(corners, 32)]).astype(int)
    if np.abs(pixels - wavelith.open(path).read_regions(corners, (size, size)).numpy()).mean() > 1:
        sys.exit("its patches are not the slide's")


def rate(count: int, batch: int) -> float:
    corners = some_corners(count)
    start = time.perf_counter()
    read = sum(region.shape[0] for region in batches(corners, batch))
    if device == "cuda":
        cupy.cuda.runtime.deviceSynchronize()
    return read / (time.perf_counter() - start)


# The first call loads its decoders, and the second shows how many patches take about a second.
check(some_corners(64))
count = int(np.clip(2 ** np.ceil(np.log2(rate(256, 128))), 256, patches))
print(f"{max(rate(count, batch) for batch in sorted({64, 256, count})):.0f}")
