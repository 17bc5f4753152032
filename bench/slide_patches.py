#!/usr/bin/env python3
# /// script
# requires-python = ">=3.12"
# dependencies = [
#     "cucim-cu13==26.10.0", "imagecodecs", "nvidia-nvjpeg==13.3.2.43", "nvidia-nvjpeg2k-cu12==0.12.0.58",
#     "nvidia-nvtiff-cu13==0.8.0.82", "tifffile",
# ]
# ///
"""Time random 224x224 patches of a slide from Python, beside nvTIFF and cuCIM.

A FOLDER is the `slide-jpg` or `slide-mq` workload that run.py writes. Every reader finds its slide in the page cache.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import wavelith
from nvidia_peers import environment, nvidia_rate
from slides import SIDE, write_slide

SIZE = 224
WARM_UP, ROUNDS = 5, 21
#: Whether cuCIM uses its newer reader, and where it decodes. What it decodes on the CPU is not uploaded.
CUCIM_SETTINGS = [("1", "cuda"), ("0", "cuda"), ("0", "cpu")]


def wavelith_rate(path: Path, batch: int) -> float:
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


def cucim_rate(path: Path, batch: int) -> float | None:
    """The best of its settings. Each needs a process of its own, and one that fails is named and left out."""
    rates = []
    for is_newer, device in CUCIM_SETTINGS:
        command = [sys.executable, Path(__file__).with_name("cucim_patches.py"), path, device, str(SIZE), str(batch)]
        run = subprocess.run(
            command, env=environment() | {"ENABLE_CUSLIDE2": is_newer}, capture_output=True, text=True, check=False
        )
        outcome = run.stdout.split()[-1] if run.returncode == 0 else f"failed: {run.stderr.strip()[-200:]}"
        print(f"cuCIM, {'cuslide2' if is_newer == '1' else 'cuslide'} on {device}: {outcome}", file=sys.stderr)
        if run.returncode == 0:
            rates.append(float(outcome))
    return max(rates, default=None)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folders", nargs="+", type=Path, metavar="FOLDER")
    parser.add_argument("--batches", nargs="+", type=int, default=[256, 4096], help="the peers get the last")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for folder in args.folders:
            slide = Path(scratch, f"{folder.name}.svs")
            write_slide(folder, slide)
            for batch in args.batches:
                ours = wavelith_rate(slide, batch)
                print(f"{folder.name}, batches of {batch}: {ours:,.0f} patches/s", flush=True)
            nvtiff = nvidia_rate("nvtiff", Path(scratch), slide, SIDE, batch, "random")
            for peer, theirs in [("nvTIFF", nvtiff), ("cuCIM", cucim_rate(slide, batch))]:
                if theirs:
                    print(f"{folder.name}, {peer}: {theirs:,.0f} patches/s, {ours / theirs:.1f}x", flush=True)


if __name__ == "__main__":
    main()
