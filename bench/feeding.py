#!/usr/bin/env python3
"""Time a model that `wavelith.torch.batches` feeds, against the same model on a batch that is already on the GPU.

FOLDER holds RGB images of one size, such as the `slide-mq` workload that run.py writes. The models run inference in
half precision with random weights. Needs PyTorch and timm.
"""

import argparse
import itertools
import statistics
import time
from collections.abc import Iterator
from pathlib import Path

import timm
import torch
import wavelith.torch

OPTIONS = {"layout": "nchw", "dtype": "float16", "scale": 1 / 255}
#: Both are whole numbers of the loader's groups.
WARM_UP, STEPS = 16, 64


def create(name: str, side: int) -> torch.nn.Module:
    size = {"img_size": side} if name.startswith("vit") else {}
    return timm.create_model(name, **size).eval().half().cuda()


@torch.inference_mode()
def steps_per_second(model: torch.nn.Module, batches: Iterator[torch.Tensor]) -> float:
    """Each step's result is read, as a loop that logs its loss does."""
    for steps in (WARM_UP, STEPS):
        start = time.perf_counter()
        for images in itertools.islice(batches, steps):
            model(images).sum().item()
    return STEPS / (time.perf_counter() - start)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--models", nargs="+", default=["vit_small_patch16_224", "resnet50"])
    parser.add_argument("--batch", type=int, default=256)
    parser.add_argument("--threads", type=int, default=4)
    parser.add_argument("--prefetch", type=int, help="2 decodes each batch alone")
    parser.add_argument("--turns", type=int, default=3)
    args = parser.parse_args()
    items = [path.read_bytes() for path in sorted(args.folder.iterdir())]
    decoder = wavelith.Decoder("cuda", threads=args.threads)
    for name in args.models:
        fed = wavelith.torch.batches(itertools.cycle(items), args.batch, decoder=decoder, prefetch=args.prefetch, **OPTIONS)
        first = next(fed)
        model = create(name, first.shape[-1])
        steps_per_second(model, fed)
        # They take turns, so that a drift in the GPU's clock falls on both.
        turns = [[steps_per_second(model, each) for each in (itertools.repeat(first), fed)] for _ in range(args.turns)]
        alone, loaded = (args.batch * statistics.median(rates) for rates in zip(*turns, strict=True))
        print(f"{name}: {loaded:,.0f} images/s against {alone:,.0f} alone: {loaded / alone:.1%}", flush=True)


if __name__ == "__main__":
    main()
