"""The benchmark's workloads: a folder each, in which every file is a different crop of a picture.

Repeating one file would put identical code-blocks side by side in a warp, and flatter a GPU decoder.
"""

import functools
import io
import multiprocessing
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import imagecodecs
import numpy as np
import tifffile
from PIL import Image

Pixels = np.ndarray[Any, Any]
Encoder = Callable[[Pixels], bytes | bytearray]


def openjpeg(bits: int | None = None, **options: Any) -> Encoder:
    def encode(pixels: Pixels) -> bytes | bytearray:
        depth = max(bits, int(pixels.max()).bit_length()) if bits and pixels.dtype == np.uint16 else None
        return imagecodecs.jpeg2k_encode(pixels, codecformat="j2k", bitspersample=depth, **options)

    return encode


def openjph(**options: Any) -> Encoder:
    return functools.partial(imagecodecs.htj2k_encode, **options)


def jxrlib(**options: Any) -> Encoder:
    return functools.partial(imagecodecs.jpegxr_encode, **options)


def libjpeg(**options: Any) -> Encoder:
    return functools.partial(imagecodecs.jpeg8_encode, **options)


def libjpeg_lossless(bits: int) -> Encoder:
    def encode(pixels: Pixels) -> bytes | bytearray:
        words = pixels.astype(np.uint16)
        depth = max(bits, int(words.max()).bit_length())
        return imagecodecs.jpeg8_encode(words, lossless=True, predictor=1, bitspersample=depth)

    return encode


def pillow(layers: int = 1, **options: Any) -> Encoder:
    """OpenJPEG at the quality of `slide-mq`, with the options that imagecodecs does not pass on."""

    def encode(pixels: Pixels) -> bytes:
        out, decibels = io.BytesIO(), [38 - 1.5 * layer for layer in reversed(range(layers))]
        quality = {"irreversible": True, "mct": 1, "quality_mode": "dB", "quality_layers": decibels}
        Image.fromarray(pixels).save(out, "JPEG2000", no_jp2=True, **quality, **options)
        return out.getvalue()

    return encode


@dataclass(frozen=True)
class Workload:
    picture: str
    files: int
    height: int
    width: int
    encode: Encoder
    #: A smaller batch that is timed too.
    small_batch: int | None = None
    #: For a variation, the workload that it is compared with at the same size of batch.
    like: str | None = None
    #: Whether each side varies from a quarter of its length to nearly twice it.
    mixed_sizes: bool = False


WORKLOADS = {
    "slide-mq": Workload("slide", 4096, 256, 256, openjpeg(level=38, reversible=False), 256),
    "ct-mq": Workload("ct", 512, 512, 512, openjpeg(reversible=True)),
    "xray-mq": Workload("xray", 32, 2500, 2048, openjpeg(12, reversible=True), 1),
    "frame-mq": Workload("photo", 16, 2160, 3840, openjpeg(level=42, reversible=False), 1),
    "scene-mq": Workload("sentinel", 1, 5490, 5490, openjpeg(15, reversible=True)),
    "slide-ht": Workload("slide", 4096, 256, 256, openjph(level=0.03, reversible=False), 256),
    "ct-ht": Workload("ct", 512, 512, 512, openjph(reversible=True)),
    "xray-ht": Workload("xray", 32, 2500, 2048, openjph(reversible=True), 1),
    "frame-ht": Workload("photo", 16, 2160, 3840, openjph(level=0.025, reversible=False), 1),
    "scene-ht": Workload("sentinel", 1, 5490, 5490, openjph(reversible=True)),
    "slide-jpg": Workload("slide", 4096, 256, 256, libjpeg(level=70, outcolorspace="rgb", subsampling="444"), 256),
    "tile-jpg": Workload("slide", 1024, 512, 512, libjpeg(level=80, subsampling="420")),
    "photo-jpg": Workload("photo", 1024, 375, 500, libjpeg(level=95, subsampling="420", optimize=True)),
    "frame-jpg": Workload("photo", 16, 2160, 3840, libjpeg(level=90, subsampling="420"), 1),
    "ct-ljp": Workload("ct", 512, 512, 512, libjpeg_lossless(16)),
    "xray-ljp": Workload("xray", 32, 2500, 2048, libjpeg_lossless(12), 1),
    "slide-xr": Workload("slide", 256, 1024, 1024, jxrlib(level=0.7)),
    "xray-xr": Workload("xray", 256, 1024, 1024, jxrlib(level=1.0)),
    "mosaic-xr": Workload("slide", 2048, 1024, 1024, jxrlib(level=0.7)),
}


def vary(like: str, name: str, **changes: Any) -> None:
    WORKLOADS[f"{like}-{name}"] = replace(WORKLOADS[like], like=like, small_batch=None, **changes)


vary("slide-mq", "12-layers", encode=pillow(layers=12))
vary("slide-mq", "32x32-blocks", encode=pillow(codeblock_size=(32, 32)))
vary("slide-mq", "small-precincts", encode=pillow(precinct_size=(128, 128)))
vary("slide-mq", "mixed-sizes", mixed_sizes=True)
vary("slide-ht", "32x32-blocks", encode=openjph(level=0.03, reversible=False, block_size=(32, 32)))
vary("slide-ht", "mixed-sizes", mixed_sizes=True)
vary("tile-jpg", "mixed-sizes", mixed_sizes=True)
vary("frame-mq", "1024-tiles", encode=pillow(tile_size=(1024, 1024)))
vary("scene-ht", "1024-tiles", encode=openjph(reversible=True, tile=(1024, 1024)))


@functools.cache
def read(path: Path) -> Pixels:
    if path.suffix.lower() in (".svs", ".tif", ".tiff"):
        return tifffile.imread(path, key=0)
    pixels = np.asarray(imagecodecs.imread(path))
    # The left part of the Sentinel-2 band that the published figures use holds no data.
    return pixels[:, 1250:] if path.name == "sentinel.jp2" and pixels.shape == (1830, 1830) else pixels


def find_picture(folder: Path, role: str) -> Path | None:
    """The picture that is named for a role, or else the first of its kind: 8-bit RGB, or gray."""

    def suits(path: Path) -> bool:
        pixels = read(path)
        return pixels.shape[2:] == (3,) and pixels.dtype == np.uint8 if role in ("slide", "photo") else pixels.ndim == 2

    paths = sorted(path for path in folder.iterdir() if path.is_file())
    return next((path for path in paths if path.stem == role), None) or next(filter(suits, paths), None)


def crop(source: Pixels, index: int, workload: Workload) -> Pixels:
    """A window at a seeded offset. The picture is mirrored where it runs out."""
    rng = np.random.default_rng(index)

    def axis(have: int, want: int) -> Pixels:
        if workload.mixed_sizes:
            want = int(rng.integers(want // 4, want * 7 // 4))
        start = rng.integers(have - want if have > want else have)
        at = (start + np.arange(want)) % (2 * have)
        return np.asarray(np.minimum(at, 2 * have - 1 - at))

    rows, columns = axis(source.shape[0], workload.height), axis(source.shape[1], workload.width)
    return np.ascontiguousarray(source[np.ix_(rows, columns)])


def write_file(name: str, picture: Path, folder: Path, index: int) -> None:
    workload = WORKLOADS[name]
    (folder / f"{index:04}").write_bytes(workload.encode(crop(read(picture), index, workload)))


def write(name: str, picture: Path, folder: Path, fraction: float) -> None:
    """Encodes a workload into `folder`, which appears only when it is complete."""
    partial = folder.with_suffix(".partial")
    partial.mkdir(parents=True, exist_ok=True)
    read(picture)  # before the fork, so that the workers share it
    with multiprocessing.get_context("fork").Pool() as pool:
        files = max(1, round(WORKLOADS[name].files * fraction))
        pool.map(functools.partial(write_file, name, picture, partial), range(files))
    partial.rename(folder)
