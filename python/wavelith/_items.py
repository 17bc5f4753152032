"""Ways to name an image."""

import os
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from numbers import Real
from typing import IO, TYPE_CHECKING, Any, NamedTuple, TypeAlias, Union

import numpy as np
from numpy.typing import NDArray

from . import _checks
from ._errors import error_of

if TYPE_CHECKING:
    from ._file import ImageFile

Path: TypeAlias = str | os.PathLike[str]
Source: TypeAlias = Union[Path, bytes, bytearray, memoryview, NDArray[Any], tuple[Path, int, int], "ImageFile"]
"""A file: a path, any bytes-like object, `(path, offset, length)` within another file, or an open file."""


@dataclass(frozen=True, slots=True)
class Item:
    """A part of a file, for batches whose items differ in more than their source.

    Attributes:
        source: The file. Open it once with `wavelith.open` if many items come from it.
        level: The level of the pyramid.
        plane: One picture of a stack.
        frame: One stored codestream, uncropped: a DICOM frame, a TIFF tile or a CZI subblock.
        region: `(x, y, width, height)` in pixels of the level, in place of the call's region.
        fill: The sample value where there is no tile. With it, `region` is a patch of `read_regions`,
            and may leave the picture.
        rescale: `(slope, intercept)`, applied before the call's `scale`, `offset`, `mean` and `std`.
    """

    source: Source
    _: KW_ONLY
    level: int = 0
    plane: int | None = None
    frame: int | None = None
    region: Sequence[int] | None = None
    fill: float | None = None
    rescale: Sequence[float] | None = None

    def __post_init__(self) -> None:
        _checks.integer("level", self.level)
        if self.plane is not None:
            _checks.integer("plane", self.plane)
        if self.frame is not None:
            _checks.integer("frame", self.frame)
        if self.fill is not None and not isinstance(self.fill, Real):
            raise TypeError(f"fill must be a number, not {type(self.fill).__name__}")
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


def path_of(item: object) -> str | None:
    """The path to name in a message."""
    while item is not None and not isinstance(item, str | os.PathLike):
        item = item[0] if isinstance(item, tuple) and item else getattr(item, "source", None)
    return None if item is None else os.fsdecode(item)
