#!/usr/bin/env python3
"""Time a CT series beside pydicom, and tiled TIFF files beside tifffile, on one thread.

usage: archives.py PICTURES [--work DIR] [--rounds N] [--only WORD]

PICTURES holds the pictures `ct`, `slide` and `xray`, as for run.py. Each side goes from paths to one new NumPy
array, and the arrays must be equal. The sides take turns, and each has its least CPU time of all rounds.
"""

import argparse
import functools
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pydicom
import pydicom.examples
import pydicom.pixels
import tifffile
import wavelith
from pydicom import uid
from workloads import WORKLOADS, Pixels, crop, find_picture, read

SLICES = 512
TIFF_SIDE, TILE_SIDE = 4096, 256
DECODER = wavelith.Decoder("cpu", threads=1)


@dataclass(frozen=True)
class Contest:
    name: str
    peer_name: str
    peer: Callable[[], Pixels]
    ours: Callable[[], Pixels]
    #: The least ratio of the peer's time to ours that passes.
    floor: float


def cpu_seconds(work: Callable[[], Pixels]) -> float:
    start = time.process_time()
    work()
    return time.process_time() - start


def source(pictures: Path, role: str) -> Pixels:
    return read(find_picture(pictures, role) or sys.exit(f"{pictures} has no picture for {role}"))


def write_series(picture: Pixels, syntax: uid.UID, paths: list[Path]) -> None:
    """Each slice is another crop, under the header of pydicom's example from a CT scanner."""
    for index, path in enumerate(paths):
        dataset = pydicom.dcmread(pydicom.examples.get_path("ct"))
        pixels = crop(picture, index, WORKLOADS["ct-mq"]).astype(np.int16)
        dataset.set_pixel_data(pixels, "MONOCHROME2", 16)
        dataset.InstanceNumber, dataset.ImagePositionPatient = index + 1, [0, 0, index]
        if syntax.is_compressed:
            dataset.compress(syntax)
        dataset.save_as(path.with_suffix(".partial"))
        path.with_suffix(".partial").rename(path)


def with_pydicom(paths: list[Path], plugin: str) -> Pixels:
    """`pixel_array` of a path is its fastest way: it parses only the elements that it needs."""
    volume = np.empty((len(paths), 512, 512), np.int16)
    for index, path in enumerate(paths):
        volume[index] = pydicom.pixels.pixel_array(path, decoding_plugin=plugin)
    return volume


def series(pictures: Path, folder: Path, syntax: uid.UID, floor: float) -> Contest:
    folder.mkdir(parents=True, exist_ok=True)
    paths = [folder / f"{index:03}.dcm" for index in range(SLICES)]
    if not paths[-1].exists():
        write_series(source(pictures, "ct"), syntax, paths)

    def trial(plugin: str) -> float:
        return min(cpu_seconds(lambda: with_pydicom(paths[:8], plugin)) for _ in range(3))

    plugin = min(pydicom.pixels.get_decoder(syntax).available_plugins or [""], key=trial)
    peer = functools.partial(with_pydicom, paths, plugin)
    return Contest(folder.name, f"pydicom {plugin}", peer, lambda: np.asarray(DECODER.decode_batch(paths)), floor)


def tiles(pictures: Path, path: Path, role: str, compression: str) -> Contest:
    if not path.exists():
        pixels = crop(source(pictures, role), 0, replace(WORKLOADS["ct-mq"], width=TIFF_SIDE, height=TIFF_SIDE))
        tifffile.imwrite(path, pixels, tile=(TILE_SIDE, TILE_SIDE), compression=compression, predictor=True)
    peer = functools.partial(tifffile.imread, path, maxworkers=1)
    return Contest(path.stem, "tifffile", peer, lambda: wavelith.imread(path, decoder=DECODER), 1)


def contests(pictures: Path, work: Path, word: str) -> Iterator[Contest]:
    for name, syntax, floor in [
        ("ct-uncompressed", uid.ExplicitVRLittleEndian, 3),
        ("ct-rle", uid.RLELossless, 1),
        ("ct-jpegls", uid.JPEGLSLossless, 1),
    ]:
        if word in name:
            yield series(pictures, work / name, syntax, floor)
    for compression in ("lzw", "deflate", "zstd"):
        for role in ("slide", "xray"):
            if word in (name := f"{role}-{compression}"):
                yield tiles(pictures, work / f"{name}.tif", role, compression)


def main() -> int:
    parser = argparse.ArgumentParser(description="Time DICOM and TIFF files beside pydicom and tifffile.")
    parser.add_argument("pictures", type=Path)
    parser.add_argument("--work", type=Path, help="where to keep the files for another run")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--only", default="", metavar="WORD", help="the workloads with this in their name")
    arguments = parser.parse_args()

    print("| workload | peer | peer, ms | Wavelith, ms | ratio | floor |\n|---|---|---|---|---|---|")
    missed = []
    with tempfile.TemporaryDirectory() as temporary:
        work = arguments.work or Path(temporary)
        work.mkdir(parents=True, exist_ok=True)
        for contest in contests(arguments.pictures, work, arguments.only):
            if not np.array_equal(contest.peer().squeeze(), contest.ours().squeeze()):
                sys.exit(f"{contest.name}: the samples differ from those of {contest.peer_name}")
            turns = [(cpu_seconds(contest.peer), cpu_seconds(contest.ours)) for _ in range(arguments.rounds)]
            peer, ours = (1000 * min(side) for side in zip(*turns, strict=True))
            cells = f"{contest.peer_name.strip()} | {peer:,.0f} | {ours:,.0f} | {peer / ours:.2f}x | {contest.floor}x"
            print(f"| `{contest.name}` | {cells} |", flush=True)
            if peer / ours < contest.floor:
                missed.append(contest.name)
    if missed:
        print(f"under the floor: {', '.join(missed)}", file=sys.stderr)
    return int(bool(missed))


if __name__ == "__main__":
    sys.exit(main())
