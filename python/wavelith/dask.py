"""Slides, scenes and series as lazy Dask arrays.

A task holds only paths and settings. Each worker opens a file once, and has one decoder for each device.
"""

import functools
import itertools
import os
import re
import uuid
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Unpack

import numpy as np
from dask.array.core import Array
from dask.tokenize import tokenize
from numpy.typing import NDArray

from . import _checks, _native
from ._decoder import Decoder, shared_decoder
from ._facts import Info
from ._file import ImageFile, View, anchored
from ._items import Item, ItemLike, location_of, path_of
from ._options import Options, settings_of
from ._reading import opened
from ._sources import StorageOptions, Url

__all__ = ["imread", "pyramid"]

DEFAULT_SIDE = 4096
VIEWER_SIDE = 512
OPEN_FILES = 32


@functools.lru_cache(OPEN_FILES)
def _open(source: Any, view: View, stamp: object) -> ImageFile:
    """`stamp` tells a file from an earlier one at the same path."""
    return ImageFile(source, series=view.series, scene=view.scene)


@dataclass(frozen=True)
class _Chunk:
    """A task: some layers, each an item and the view of its source."""

    layers: Sequence[tuple[Item, View]]
    stamp: object
    part: tuple[tuple[int, int], tuple[int, int, int, int]] | None
    """The size of the pictures and the region to take of them, unless each layer is taken whole."""
    shape: tuple[int, ...]
    dtype: str
    decoder: Decoder | str
    options: Options

    def __call__(self) -> NDArray[Any]:
        items = []
        for item, view in self.layers:
            source: Any = item.source
            file, region = _open(source, view, self.stamp), item.region
            if self.part is not None:
                (width, height), region = self.part
                if [(level.width, level.height) for level in file.levels[item.level :][:1]] != [(width, height)]:
                    raise ValueError(f"{path_of(item)}: expected a picture of {width}x{height}")
            items.append(replace(item, source=file, region=region))
        decoder = shared_decoder(self.decoder)
        if self.dtype == "bfloat16":
            # NumPy has no such array to decode into.
            return decoder.decode_batch(items, **self.options).numpy().reshape(self.shape)
        out = np.empty(self.shape, self.dtype)
        decoder.decode_batch(items, out=out, **self.options)
        return out


def _stamp(source: Any) -> object:
    if (path := location_of(source)) is None:
        raise TypeError("workers read the file themselves, so it must be a path or (path, offset, length)")
    if isinstance(path, Url):
        # To learn the version of each of many URLs would take a request for each.
        return path.text, path.version or uuid.uuid4().hex
    status = os.stat(path)
    return status.st_mtime_ns, status.st_size


def _tile_size(info: Info, level: int) -> tuple[int, int]:
    """The container's tiles, or else the codestream's. Any region suits a picture that has neither."""
    whole = (info.levels[level].width, info.levels[level].height)
    if info.levels[level].tile_size != whole:
        return info.levels[level].tile_size
    found = re.fullmatch(r"(\d+) of (\d+)x(\d+)", dict(info.details).get("tiles", ""))
    return (int(found[2]), int(found[3])) if found and int(found[1]) > 1 else (1, 1)


def _has_own_size(item: Item) -> bool:
    return any(field is not None for field in (item.region, item.frame, item.reduce, item.thumbnail))


def _spans(length: int, step: int) -> list[tuple[int, int]]:
    return [(start, min(step, length - start)) for start in range(0, length, step)]


def imread(
    source: ItemLike | list[ItemLike],
    *,
    series: int | None = None,
    scene: int | None = None,
    level: int = 0,
    chunks: int = DEFAULT_SIDE,
    decoder: Decoder | str | Sequence[Decoder | str] = "cpu",
    storage_options: StorageOptions | None = None,
    **options: Unpack[Options],
) -> Array:
    """A lazy array of what `wavelith.imread` gives, in NumPy chunks that are aligned to the file's tiles.

    Args:
        source: A path or URL that every worker can read, `(path, offset, length)`, such an open file, or an `Item`
            of one. A list of these, of one size and type, is stacked along a first axis.
        series: The series of every source. By default an open file has its own, and a path its first.
        scene: The scene of every source, in place of a series.
        chunks: About the height and width of a chunk, which is rounded to whole tiles. Pictures smaller
            than that are grouped along the first axis. One that is cropped, reduced or resized is never cut.
        decoder: A decoder or a device, of which each worker makes its own. Chunks are dealt in turn to a
            list such as `["cuda:0", "cuda:1"]`.
        storage_options: Credentials and settings for URLs, as in `wavelith.open`. Tasks carry them.
        options: All but `region`, a number for `reduce`, `raw` and `layout`: slice or transpose the array instead.
    """
    settings, side = settings_of(options), _checks.integer("chunks", chunks, 1)
    if settings.region or settings.reduce or settings.channels_first:
        raise ValueError("a Dask array takes no region, reduce, raw or layout: slice or transpose it instead")
    sources = source if isinstance(source, list) else [source]
    decoders = list(decoder) if isinstance(decoder, Sequence) and not isinstance(decoder, str) else [decoder]
    if not sources or not decoders:
        raise ValueError("expected at least one source and one decoder")
    items = [each if isinstance(each, Item) else Item(each) for each in sources]
    if level and any(item.level for item in items):
        raise ValueError("give the level once: as an argument, or in the items")
    items = [replace(item, level=level or item.level) for item in items]
    items = [replace(item, storage_options=storage_options) for item in items] if storage_options else items
    file, first = opened(items[0].source, series, scene), items[0]
    items[0] = replace(first, source=file)
    info = file.info
    level = _checks.integer("level", first.level, most=len(info.levels) - 1)
    layers = [(replace(item, source=anchored(item.source)), View.of(item.source, series, scene)) for item in items]
    stamp = tokenize([_stamp(item.source) for item, _ in layers])
    is_stack = isinstance(source, list)
    if not is_stack and info.planes > 1 and (first.plane, first.planes, first.frame) == (None, None, None):
        layers, is_stack = [(replace(layers[0][0], plane=plane), layers[0][1]) for plane in range(info.planes)], True

    is_cut = settings.resize is None and not any(_has_own_size(item) for item in items)
    probe = replace(layers[0][0], source=file)
    if is_cut:
        # A patch tells the channels and the type, and reads no frame.
        probe = replace(probe, region=(0, 0, 1, 1), fill=probe.fill or 0)
    probed, dtype = _native.shape_and_dtype(probe, settings)
    height, width, *channels = probed
    rows, columns = [(0, height)], [(0, width)]
    if is_cut:
        width, height = info.levels[level].width, info.levels[level].height
        tile_width, tile_height = _tile_size(info, level)
        columns = _spans(width, max(1, round(side / tile_width)) * tile_width)
        rows = _spans(height, max(1, round(side / tile_height)) * tile_height)
    depths = _spans(len(layers), max(1, side * side // (rows[0][1] * columns[0][1])))
    axes = [depths, rows, columns, *([(0, count)] for count in channels)]

    name = f"wavelith-{tokenize(repr(layers), stamp, side, repr(decoders), tuple(settings))}"
    graph: dict[Any, Any] = {}
    for index, place in zip(np.ndindex(*map(len, axes)), itertools.cycle(decoders)):
        starts, shape = zip(*(axis[at] for axis, at in zip(axes, index, strict=True)), strict=True)
        part = ((width, height), (starts[2], starts[1], shape[2], shape[1])) if is_cut else None
        own = layers[starts[0] : starts[0] + shape[0]]
        graph[name, *index] = (_Chunk(own, stamp, part, shape, dtype, place, options),)
    lengths = tuple(tuple(length for _, length in axis) for axis in axes)
    meta = np.empty((0,) * len(axes), "float32" if dtype == "bfloat16" else dtype)
    stack = Array(graph, name, lengths, meta=meta)
    result: Array = stack if is_stack else stack[0]
    return result


def pyramid(
    source: ItemLike,
    *,
    series: int | None = None,
    scene: int | None = None,
    chunks: int = VIEWER_SIDE,
    decoder: Decoder | str | Sequence[Decoder | str] = "cpu",
    storage_options: StorageOptions | None = None,
    **options: Unpack[Options],
) -> list[Array]:
    """`imread` of each level, largest first, in chunks that suit a viewer such as napari."""
    item = source if isinstance(source, Item) else Item(source)
    if item.level or _has_own_size(item) or options.get("resize") is not None:
        raise ValueError("a pyramid has the whole of every level, so it takes no level, region, frame or size")
    file = opened(replace(item, storage_options=storage_options).source, series, scene)
    levels = (replace(item, source=file, level=level) for level in range(len(file.levels)))
    return [imread(level, chunks=chunks, decoder=decoder, **options) for level in levels]
