"""Print cuCIM's random patches a second, at the best size of its own batches. slide_patches.py runs this.

usage: cucim_patches.py SLIDE DEVICE SIZE PATCHES
"""

import os
import sys
import time
from collections import deque

import cupy
import numpy as np
import wavelith
from cucim import CuImage

#: The mean difference that two decoders' rounding may leave in a patch.
TOLERANCE = 2

path, device, size, patches = sys.argv[1], sys.argv[2], int(sys.argv[3]), int(sys.argv[4])
slide, rng = CuImage(path), np.random.default_rng(0)


def rate(count: int, batch: int) -> float:
    """0 if the last batch is wrong: cuCIM raises nothing for patches that it leaves undecoded, and is then very fast."""
    corners = rng.integers(slide.shape[0] - size, size=(count, 2)).tolist()
    start = time.perf_counter()
    regions = slide.read_region(corners, (size, size), 0, batch_size=batch, num_workers=os.cpu_count(), device=device)
    last = deque(regions, maxlen=1).pop()
    if device == "cuda":
        cupy.cuda.runtime.deviceSynchronize()
    seconds = time.perf_counter() - start
    pixels = cupy.asarray(last).get() if device == "cuda" else np.asarray(last)
    wanted = wavelith.open(path).read_regions(corners[-len(pixels) :], (size, size)).numpy()
    is_right = np.abs(pixels.astype(np.int16) - wanted).mean(axis=(1, 2, 3)).max() <= TOLERANCE
    return count / seconds if is_right else 0


# The first call loads its decoders, and the second shows how many patches take about a second.
if not rate(64, 32):
    sys.exit("its patches are not the slide's")
count = int(np.clip(2 ** np.ceil(np.log2(max(rate(256, 64), 1))), 256, patches))
print(f"{max(rate(count, batch) for batch in sorted({32, 64, 256, count})):.0f}")
