#!/usr/bin/env python3
"""Time the pixel operations: on a GPU against plain decoding, and on one CPU thread against Pillow's resize.

usage: operations.py WORKLOADS [--device cuda] [--batch N]

WORKLOADS has the folders `photo-jpg` and, for a GPU, any of `slide-jpg` and `slide-mq`, from workloads.py. Their
tiles are stored over and over as a slide with a profile, whose contents do not change the work.
"""

import argparse
import statistics
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import wavelith
from PIL import Image, ImageCms
from slides import SIDE, write_slide

IMAGENET = {"scale": 1 / 255, "mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225]}


def compare(name: str, count: int, usual: Callable, operated: Callable, rounds: int, clock: Callable) -> None:
    """Takes turns between the two, and prints the medians of the rounds after the first."""
    times = []
    for work in [usual, operated] * (rounds + 1):
        start = clock()
        work()
        times.append(clock() - start)
    base, rate = (count / statistics.median(times[first::2]) for first in (2, 3))
    print(f"{name:58} {rate:9.0f} a second against {base:9.0f}: {rate / base:4.0%}", flush=True)


def on_gpu(decoder: wavelith.Decoder, workloads: Path, photos: list[bytes], batch: int) -> None:
    plain = partial(decoder.decode_batch, photos)
    compare("photo-jpg to 224x224, against plain", len(photos), plain, partial(plain, resize=(224, 224)), 25, time.perf_counter)
    corners = np.random.default_rng(0).integers(0, SIDE - 448, (batch, 2))
    for folder in filter(Path.is_dir, [workloads / "slide-jpg", workloads / "slide-mq"]):
        with tempfile.NamedTemporaryFile(suffix=".svs") as file:
            write_slide(folder, Path(file.name), ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes())
            read = partial(wavelith.open(file.name).read_regions, corners, decoder=decoder)
            ready = partial(read, (224, 224), mpp=0.5, icc="srgb", layout="nchw", dtype="float16", **IMAGENET)
            name = f"{folder.name}, 448 to 224, ICC, normalised, against plain 448"
            compare(name, batch, partial(read, (448, 448)), ready, 9, time.perf_counter)


def on_cpu(photos: list[bytes]) -> None:
    decoder = wavelith.Decoder("cpu", threads=1)

    def with_pillow(method: int) -> None:
        for pixels in decoder.decode_batch(photos).numpy():
            Image.fromarray(pixels).resize((224, 224), method)

    for name, method in [("bilinear", Image.BILINEAR), ("bicubic", Image.BICUBIC)]:
        ours = partial(decoder.decode_batch, photos, resize=(224, 224), filter=name)
        title = f"photo-jpg to 224x224, {name}, against Pillow after decoding"
        compare(title, len(photos), partial(with_pillow, method), ours, 7, time.process_time)


def main() -> None:
    parser = argparse.ArgumentParser(description="Time the pixel operations.")
    parser.add_argument("workloads", type=Path)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--batch", type=int, default=4096, help="patches in a batch")
    args = parser.parse_args()
    photos = [path.read_bytes() for path in sorted((args.workloads / "photo-jpg").iterdir())]
    if args.device != "cpu":
        on_gpu(wavelith.Decoder(args.device), args.workloads, photos, args.batch)
    on_cpu(photos[:64])


if __name__ == "__main__":
    main()
