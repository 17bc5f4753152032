"""Print cuCIM's random patches a second, at the best size of its own batches. slide_patches.py runs this.

usage: cucim_patches.py SLIDE DEVICE SIZE PATCHES
"""

import os
import sys
import time

import cupy
import numpy as np
from cucim import CuImage

path, device, size, patches = sys.argv[1], sys.argv[2], int(sys.argv[3]), int(sys.argv[4])
slide, rng = CuImage(path), np.random.default_rng(0)


def rate(count: int, batch: int) -> float:
    corners = rng.integers(slide.shape[0] - size, size=(count, 2)).tolist()
    start = time.perf_counter()
    regions = slide.read_region(corners, (size, size), 0, batch_size=batch, num_workers=os.cpu_count(), device=device)
    read = sum(region.shape[0] for region in regions)
    if device == "cuda":
        cupy.cuda.runtime.deviceSynchronize()
    return read / (time.perf_counter() - start)


# The first call loads its decoders, and the second shows how many patches take about a second.
rate(64, 32)
count = int(np.clip(2 ** np.ceil(np.log2(rate(256, 128))), 256, patches))
print(f"{max(rate(count, batch) for batch in sorted({64, 256, count})):.0f}")
