"""Ways to name an image."""

import os
from collections.abc import Sequence
from dataclasses import KW_ONLY, InitVar, dataclass
from typing import IO, TYPE_CHECKING, Any, Literal, NamedTuple, TypeAlias, Union

import numpy as np
from numpy.typing import NDArray

from . import _checks, _native
from ._errors import error_of
from ._sources import StorageOptions, with_options

if TYPE_CHECKING:
    from ._file import ImageFile

Path: TypeAlias = str | os.PathLike[str]
Source: TypeAlias = Union[Path, bytes, bytearray, memoryview, NDArray[Any], tuple[Path, int, int], "ImageFile"]
"""A file: a path or URL, any bytes-like object, `(path, offset, length)` within another file, or an open file."""


@dataclass(frozen=True, slots=True)
class Item:
    """A part of a file, for batches whose items differ in more than their source.

    Attributes:
        source: The file. Open it once with `wavelith.open` if many items come from it.
        level: The level of the pyramid.
        plane: One picture of a stack.
        frame: One stored codestream, uncropped: a DICOM frame, a TIFF tile or a CZI subblock.
        region: `(x, y, width, height)` in pixels of the level, in place of the call's region.
        fill: The sample value where there is no tile and of padding, or one for each channel. With it,
            `region` is a patch of `read_regions`, and may leave the picture.
        rescale: `(slope, intercept)`, applied before the call's `scale`, `offset`, `mean` and `std`.
        reduce: In place of the call's `reduce`.
        planes: Planes that become the channels of one image.
        mpp: The microns a pixel of the result. `region` then has its corner in pixels of level 0 and its
            size in pixels of the result. `ImageFile.patch` makes such items.
        source_mpp: The microns a pixel of level 0, in place of what the file says.
        thumbnail: A `(width, height)` to shrink the picture into, keeping its shape.
        storage_options: Credentials and settings for a URL, as in `wavelith.open`. They become part of `source`.
    """

    source: Source
    _: KW_ONLY
    level: int = 0
    plane: int | None = None
    frame: int | None = None
    region: Sequence[int] | None = None
    fill: float | Sequence[float] | None = None
    rescale: Sequence[float] | None = None
    reduce: int | Literal["auto"] | None = None
    planes: Sequence[int] | None = None
    mpp: float | None = None
    source_mpp: float | None = None
    thumbnail: Sequence[int] | None = None
    storage_options: InitVar[StorageOptions | None] = None

    def __post_init__(self, storage_options: StorageOptions | None) -> None:
        if storage_options is not None or isinstance(self.source, str | tuple):
            object.__setattr__(self, "source", with_options(self.source, storage_options))
        _checks.integer("level", self.level)
        if self.plane is not None:
            _checks.integer("plane", self.plane)
        if self.frame is not None:
            _checks.integer("frame", self.frame)
        if self.mpp is not None:
            _checks.resolution("mpp", self.mpp)
            object.__setattr__(self, "fill", 0 if self.fill is None else self.fill)
        if self.source_mpp is not None:
            _checks.resolution("source_mpp", self.source_mpp)
        if self.fill is not None:
            object.__setattr__(self, "fill", _checks.fill(self.fill))
        if self.reduce is not None:
            object.__setattr__(self, "reduce", _checks.reduce(self.reduce))
        if self.planes is not None:
            object.__setattr__(self, "planes", tuple(_checks.integer("a plane", plane) for plane in self.planes))
        if self.thumbnail is not None:
            object.__setattr__(self, "thumbnail", _checks.size("thumbnail", self.thumbnail))
        if self.region is not None:
            object.__setattr__(self, "region", _checks.region(self.region, may_leave=self.fill is not None))
        if self.rescale is not None:
            pair = _checks.fields("rescale", self.rescale, "slope", "intercept")
            object.__setattr__(self, "rescale", tuple(_checks.numbers("rescale", pair)))


ItemLike: TypeAlias = Source | Item
"""Anything that can be decoded."""


class Patches(NamedTuple):
    """One item cut at many corners, with no Python object for each."""

    item: Item
    corners: NDArray[np.int64]
    size: tuple[int, int]


class Stack(NamedTuple):
    """All planes of a level of an open file, with no Python object for each."""

    source: "ImageFile"
    level: int


def contents(file: IO[bytes]) -> bytes:
    """A file object's bytes from its position on. One that can seek is left there, so it can be used again."""
    if isinstance(file.read(0), str):
        raise TypeError("the file object gives text: open it with mode 'rb'")
    start = file.tell() if hasattr(file, "seekable") and file.seekable() else None
    data = file.read()
    if start is not None:
        file.seek(start)
    if not data and start != 0:
        raise error_of("the file object is at its end: seek(0), or open it again", "invalid_argument")
    return data


def location_of(item: object) -> Path | None:
    """The path or URL that an item is read from."""
    while item is not None and not isinstance(item, str | os.PathLike):
        item = item[0] if isinstance(item, tuple) and item else getattr(item, "source", None)
    return item


def path_of(item: object) -> str | None:
    """The path to name in a message. A URL is without its secrets."""
    location = location_of(item)
    return None if location is None else _native.redacted(os.fsdecode(location))
