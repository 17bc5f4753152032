#!/usr/bin/env python3
"""Measure what windows, thumbnails and whole levels of large files read, hold and take, on the CPU.

usage: large_files.py FOLDER [--program PATH]

Writes its files into FOLDER, unless they are there: a tiled JP2 by GDAL, and a slide of 14 GB of pixels in
small zstd tiles. Each measurement is a process of its own. Needs Linux, rasterio, tifffile and imagecodecs.
"""

import argparse
import os
import subprocess
import sys
from pathlib import Path

import imagecodecs
import numpy as np
import rasterio
import tifffile

SCENE_SIDE, SLIDE_SIDE, TILE = 10_980, 68_352, 256

PRELUDE = """
import sys, time, numpy as np, wavelith
def rchar(): return int(open("/proc/self/io").read().split()[1])
path, cpu = sys.argv[1], wavelith.Decoder("cpu")
file = wavelith.open(path)
window = (4000, 4000, 256, 256)  # on the corner of four tiles
corners = np.random.default_rng(0).integers(0, 10_000, (32, 2)).tolist()
"""
TIMED = """
read, start = rchar(), time.process_time()
{}
print(f"{{(rchar() - read) / 1e6:9.3f}} MB read {{time.process_time() - start:7.3f}} s", end="")
"""
WINDOW = "cpu.decode(file, region=window)"
CASES = {
    "a window, from the path": ("", "cpu.decode(path, region=window)"),
    "the same of an open file, again": (WINDOW, WINDOW),
    "32 windows in a batch, from paths": (
        "",
        "cpu.decode_batch([wavelith.Item(path, region=(x, y, 256, 256)) for x, y in corners])",
    ),
    "read_regions of two far corners": ("", "file.read_regions([(0, 0), (10_724, 10_724)], (256, 256), decoder=cpu)"),
    "a thumbnail with reduce=5": ("", "cpu.decode(path, reduce=5)"),
}


def write_scene(path: Path) -> None:
    options = {"driver": "JP2OpenJPEG", "REVERSIBLE": "YES", "QUALITY": 100, "RESOLUTIONS": 6, "dtype": "uint16"}
    place = {"crs": "EPSG:32631", "transform": rasterio.Affine(10, 0, 300_000, 0, -10, 4_100_040)}
    with rasterio.open(path, "w", width=SCENE_SIDE, height=SCENE_SIDE, count=1, **options, **place) as file:
        file.write(np.random.default_rng(0).integers(1000, 1036, (SCENE_SIDE, SCENE_SIDE), np.uint16), 1)


def write_slide(path: Path) -> None:
    ramp = np.add.outer(np.arange(TILE), np.arange(TILE)).astype(np.uint8)
    tile = imagecodecs.zstd_encode(np.dstack([ramp] * 3))
    options = {"dtype": "uint8", "tile": (TILE, TILE), "compression": "zstd", "photometric": "rgb", "bigtiff": True}
    tifffile.imwrite(path, iter([tile] * (SLIDE_SIDE // TILE) ** 2), shape=(SLIDE_SIDE, SLIDE_SIDE, 3), **options)


def measure(name: str, *command: str | Path) -> None:
    """`time` starts the command, as a child of this process would inherit its peak memory."""
    timed = ["/usr/bin/time", "-f", "%M KiB at the peak, %U + %S s in all", *command]
    done = subprocess.run(timed, check=True, capture_output=True, text=True)
    print(f"{name:36}{done.stdout} {done.stderr.strip()}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--program", default="wavelith")
    args = parser.parse_args()
    scene, slide, scenes = (args.folder / name for name in ["scene.jp2", "slide.tif", "scenes"])
    scenes.mkdir(parents=True, exist_ok=True)
    for path, write in [(scene, write_scene), (slide, write_slide)]:
        if not path.exists():
            write(path)
    copies = [scenes / f"{index}.jp2" for index in range(150)]
    for copy in copies:
        if not copy.exists():
            os.link(scene, copy)

    print(f"{scene.name} has {scene.stat().st_size / 1e6:.1f} MB")
    for name, (setup, work) in {"nothing": ("", "pass"), **CASES}.items():
        measure(name, sys.executable, "-c", PRELUDE + setup + TIMED.format(work), scene)
    decode = [args.program, "decode", "--device", "cpu"]
    for count in 15, 150:
        measure(f"{count} thumbnails", *decode, *copies[:count], "--reduce", "5", "-o", f"{args.folder}/small/")
    for name in "level.tiff", "level.npy":
        measure(f"the slide to {name}", *decode, slide, "-o", args.folder / name)
        (args.folder / name).unlink()


if __name__ == "__main__":
    main()
