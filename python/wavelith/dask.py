"""Slides, scenes and series as lazy Dask arrays.

A task holds only paths and settings. Each worker opens a file once, and has one decoder for each device.
"""

import functools
import itertools
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Unpack

import numpy as np
from dask.array.core import Array
from dask.tokenize import tokenize
from numpy.typing import NDArray

from . import _checks
from ._decoder import Decoder, shared_decoder
from ._facts import Info
from ._file import ImageFile, View, anchored, opened
from ._items import Item, Source, path_of
from ._options import Options, settings_of

__all__ = ["imread"]

DEFAULT_SIDE = 4096
OPEN_FILES = 32


@functools.lru_cache(OPEN_FILES)
def _open(source: Any, view: View, stamp: object) -> ImageFile:
    """`stamp` tells a file from an earlier one at the same path."""
    return ImageFile(source, series=view.series, scene=view.scene)


@dataclass(frozen=True)
class _Chunk:
    """A task: one region of some layers, each a source, a view and a plane."""

    layers: Sequence[tuple[Any, View, int | None]]
    stamp: object
    level: int
    size: tuple[int, int]
    region: tuple[int, int, int, int]
    shape: tuple[int, ...]
    dtype: str
    decoder: Decoder | str
    options: Options

    def __call__(self) -> NDArray[Any]:
        items = []
        for source, view, plane in self.layers:
            file = _open(source, view, self.stamp)
            if [(level.width, level.height) for level in file.levels[self.level :][:1]] != [self.size]:
                raise ValueError(f"{path_of(source)}: expected a picture of {self.size[0]}x{self.size[1]}")
            items.append(Item(file, level=self.level, plane=plane, region=self.region))
        decoder = shared_decoder(self.decoder)
        if self.dtype == "bfloat16":
            # NumPy has no such array to decode into.
            return decoder.decode_batch(items, **self.options).numpy().reshape(self.shape)
        out = np.empty(self.shape, self.dtype)
        decoder.decode_batch(items, out=out, **self.options)
        return out


def _stamp(source: Any) -> tuple[int, int]:
    if (path := path_of(source)) is None:
        raise TypeError("workers read the file themselves, so it must be a path or (path, offset, length)")
    status = os.stat(path)
    return status.st_mtime_ns, status.st_size


def _tile_size(info: Info, level: int) -> tuple[int, int]:
    """The container's tiles, or else the codestream's. Any region suits a picture that has neither."""
    whole = (info.levels[level].width, info.levels[level].height)
    if info.levels[level].tile_size != whole:
        return info.levels[level].tile_size
    found = re.fullmatch(r"(\d+) of (\d+)x(\d+)", dict(info.details).get("tiles", ""))
    return (int(found[2]), int(found[3])) if found and int(found[1]) > 1 else (1, 1)


def _spans(length: int, step: int) -> list[tuple[int, int]]:
    return [(start, min(step, length - start)) for start in range(0, length, step)]


def imread(
    source: Source | list[Source],
    *,
    series: int | None = None,
    scene: int | None = None,
    level: int = 0,
    chunks: int = DEFAULT_SIDE,
    decoder: Decoder | str | Sequence[Decoder | str] = "cpu",
    **options: Unpack[Options],
) -> Array:
    """A lazy array of what `wavelith.imread` gives, in NumPy chunks that are aligned to the file's tiles.

    Args:
        source: A path that every worker can read, `(path, offset, length)`, or such an open file. A list
            of these, of one size and type, is stacked along a first axis.
        series: The series of every source. By default an open file has its own, and a path its first.
        scene: The scene of every source, in place of a series.
        chunks: About the height and width of a chunk, which is rounded to whole tiles. Pictures smaller
            than that are grouped along the first axis.
        decoder: A decoder or a device, of which each worker makes its own. Chunks are dealt in turn to a
            list such as `["cuda:0", "cuda:1"]`.
        options: All but `region`, `reduce`, `raw` and `layout`: slice or transpose the array instead.
    """
    settings, side = settings_of(options), _checks.integer("chunks", chunks, 1)
    if settings.region or settings.reduce or settings.channels_first:
        raise ValueError("a Dask array takes no region, reduce, raw or layout: slice or transpose it instead")
    sources = source if isinstance(source, list) else [source]
    decoders = list(decoder) if isinstance(decoder, Sequence) and not isinstance(decoder, str) else [decoder]
    if not sources or not decoders:
        raise ValueError("expected at least one source and one decoder")
    info = opened(sources[0], series, scene).info
    files = [(anchored(each), View.of(each, series, scene)) for each in sources]
    level = _checks.integer("level", level, most=len(info.levels) - 1)
    width, height = info.levels[level].width, info.levels[level].height
    stamp = tokenize([_stamp(each) for each, _ in files])

    layers: list[tuple[Any, View, int | None]]
    if isinstance(source, list):
        layers = [(*file, None) for file in files]
    else:
        layers = [(*files[0], plane) for plane in range(info.planes)]
    tile_width, tile_height = _tile_size(info, level)
    columns = _spans(width, max(1, round(side / tile_width)) * tile_width)
    rows = _spans(height, max(1, round(side / tile_height)) * tile_height)
    depths = _spans(len(layers), max(1, side * side // (rows[0][1] * columns[0][1])))
    channels = [[(0, info.channels)]] if info.channels > 1 else []
    axes = [depths, rows, columns, *channels]

    dtype = settings.dtype or ("float32" if settings.scale or settings.offset else info.dtype)
    name = f"wavelith-{tokenize(layers, stamp, level, side, repr(decoders), tuple(settings))}"
    graph: dict[Any, Any] = {}
    for index, place in zip(np.ndindex(*map(len, axes)), itertools.cycle(decoders)):
        starts, shape = zip(*(axis[at] for axis, at in zip(axes, index, strict=True)), strict=True)
        region = (starts[2], starts[1], shape[2], shape[1])
        own = layers[starts[0] : starts[0] + shape[0]]
        chunk = _Chunk(own, stamp, level, (width, height), region, shape, dtype, place, options)
        graph[name, *index] = (chunk,)
    lengths = tuple(tuple(length for _, length in axis) for axis in axes)
    meta = np.empty((0,) * len(axes), "float32" if dtype == "bfloat16" else dtype)
    stack = Array(graph, name, lengths, meta=meta)
    result: Array = stack if isinstance(source, list) or info.planes > 1 else stack[0]
    return result
