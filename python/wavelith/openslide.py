"""A stand-in for `openslide`, so that a script changes one import. It needs Pillow.

Corners are in pixels of level 0, and results are RGBA images in which absent tiles are transparent.
"""

import contextlib
import io
import itertools
import math
import os
import threading
from collections import OrderedDict
from collections.abc import Iterator, Mapping
from types import MappingProxyType
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageCms

from ._decoder import Decoder, shared_decoder
from ._errors import DecodeError
from ._facts import Level
from ._file import ImageFile
from ._items import Item, Source, path_of

__all__ = ["OpenSlide", "OpenSlideCache", "OpenSlideError", "OpenSlideUnsupportedFormatError", "open_slide"]

try:
    # A script that still imports the original catches its classes.
    from openslide import OpenSlideError, OpenSlideUnsupportedFormatError
except (ImportError, OSError):

    class OpenSlideError(Exception):  # type: ignore[no-redef]
        """A slide could not be read."""

    class OpenSlideUnsupportedFormatError(OpenSlideError):  # type: ignore[no-redef]
        """The file is missing, or is no slide."""


PROPERTY_NAME_BACKGROUND_COLOR = "openslide.background-color"
PROPERTY_NAME_BARCODE = "openslide.barcode"
PROPERTY_NAME_BOUNDS_HEIGHT = "openslide.bounds-height"
PROPERTY_NAME_BOUNDS_WIDTH = "openslide.bounds-width"
PROPERTY_NAME_BOUNDS_X = "openslide.bounds-x"
PROPERTY_NAME_BOUNDS_Y = "openslide.bounds-y"
PROPERTY_NAME_COMMENT = "openslide.comment"
PROPERTY_NAME_MPP_X = "openslide.mpp-x"
PROPERTY_NAME_MPP_Y = "openslide.mpp-y"
PROPERTY_NAME_OBJECTIVE_POWER = "openslide.objective-power"
PROPERTY_NAME_QUICKHASH1 = "openslide.quickhash-1"
PROPERTY_NAME_VENDOR = "openslide.vendor"

_CACHE_BYTES = 32 << 20
# Tiles are cached in groups or parts whose sides lie between these.
_MIN_SIDE, _MAX_SIDE = 32, 1024
_VENDORS = {"tiff": "generic-tiff", "ome": "generic-tiff", "ndpi": "hamamatsu", "czi": "zeiss"}
_OBJECTIVES = ("aperio.AppMag", "hamamatsu.SourceLens", "objective_power")

_Pixels = NDArray[np.uint8]


class _Level(NamedTuple):
    """A stored level, halved `reduce` times."""

    stored: int
    reduce: int
    size: tuple[int, int]
    tile_size: tuple[int, int]
    downsample: float


def _levels_of(stored: tuple[Level, ...], *, derives: bool) -> list[_Level]:
    """For Hamamatsu's slides, OpenSlide `derives` more levels by JPEG's own reductions."""
    by_width = {}
    for index, level in enumerate(stored):
        by_width[level.width] = _Level(index, 0, (level.width, level.height), level.tile_size, level.downsample)
        across, down = level.tile_size
        for reduce in (1, 2, 3) if derives else ():
            if across % 2**reduce == down % 2**reduce == 0:
                width, height = level.width >> reduce, level.height >> reduce
                downsample = (stored[0].width / width + stored[0].height / height) / 2
                by_width[width] = _Level(index, reduce, (width, height), (across >> reduce, down >> reduce), downsample)
    return [by_width[width] for width in sorted(by_width, reverse=True)]


class OpenSlideCache:
    """Decoded tiles, up to `capacity` bytes, which several slides and threads can share."""

    def __init__(self, capacity: int) -> None:
        self._capacity, self._size = capacity, 0
        self._tiles: OrderedDict[object, _Pixels] = OrderedDict()
        self._lock = threading.Lock()

    def __repr__(self) -> str:
        return f"OpenSlideCache({self._capacity})"

    def __reduce__(self) -> tuple[Any, ...]:
        return OpenSlideCache, (self._capacity,)

    def _get(self, key: object) -> _Pixels | None:
        with self._lock:
            if key in self._tiles:
                self._tiles.move_to_end(key)
            return self._tiles.get(key)

    def _put(self, key: object, tile: _Pixels) -> None:
        with self._lock:
            if self._tiles.setdefault(key, tile) is tile:
                self._size += tile.nbytes
            while self._size > self._capacity:
                self._size -= self._tiles.popitem(last=False)[1].nbytes


@contextlib.contextmanager
def _as_openslide(kind: type[Exception] = OpenSlideError) -> Iterator[None]:
    try:
        yield
    except DecodeError as error:
        is_no_slide = error.kind in ("unknown_format", "unsupported") or isinstance(error, FileNotFoundError)
        raise (kind if is_no_slide else OpenSlideError)(str(error)) from error


def _tagged(image: Image.Image, profile: bytes | None) -> Image.Image:
    if profile is not None:
        image.info["icc_profile"] = profile
    return image


def _shifted(pixels: _Pixels, across: float, down: float) -> _Pixels:
    """The pixels from a corner that lies between them, as Cairo gives them: one row and column fewer."""
    right, lower = int(across * 128), int(down * 128)
    wide: NDArray[Any] = pixels.astype(np.uint32)
    wide = wide[:, :-1] * (128 - right) + wide[:, 1:] * right
    wide = (wide[:-1] * (128 - lower) + wide[1:] * lower) >> 14
    # Transparent pixels are zeros, so the colours come out multiplied by their alpha.
    edge = (wide[..., 3] > 0) & (wide[..., 3] < 255)
    wide[edge, :3] = wide[edge, :3] * 255 // wide[edge, 3:]
    return np.asarray(wide, np.uint8)


class _Associated(Mapping[str, Image.Image]):
    def __init__(self, file: ImageFile) -> None:
        self._file = file

    def __getitem__(self, name: str) -> Image.Image:
        with _as_openslide():
            file = ImageFile(self._file, series=dict(self._file._file.associated())[name])
            pixels = shared_decoder("cpu").decode(file, channels="rgb")
            return _tagged(Image.fromarray(pixels.numpy()).convert("RGBA"), file.info.icc_profile)

    def __contains__(self, name: object) -> bool:
        return name in self._file.associated

    def __iter__(self) -> Iterator[str]:
        return iter(sorted(self._file.associated))

    def __len__(self) -> int:
        return len(self._file.associated)


def _whole_slide(file: ImageFile) -> ImageFile:
    """OpenSlide takes any file of a DICOM slide for its series in that folder."""
    is_part = file.format == "dicom" and isinstance(file.source, str) and os.path.isfile(file.source)
    if not is_part or file.metadata.properties.get("modality") != "SM":
        return file
    folder = ImageFile(os.path.dirname(str(file.source)))
    scenes = (ImageFile(folder, scene=scene) for scene in range(folder.scene_count))
    uid = file.metadata.properties.get("series_instance_uid")
    return next((each for each in scenes if uid and each.metadata.properties.get("series_instance_uid") == uid), file)


class OpenSlide:
    """A slide of 8-bit samples, in any format that Wavelith reads. Threads can share it, and it pickles.

    Args:
        filename: Anything that `wavelith.open` takes. A file of a DICOM slide stands for the whole slide.
        decoder: A decoder, or a device whose decoder this process shares.
    """

    def __init__(self, filename: Source, *, decoder: Decoder | str = "cpu") -> None:
        with _as_openslide(OpenSlideUnsupportedFormatError):
            self._file = _whole_slide(ImageFile(filename, scene=0))
            vendor = self._file.metadata.properties.get("vendor", self._file.format)
            if vendor == "ndpi":
                # Its first series is the focal plane that is in focus.
                self._file = ImageFile(self._file, series=0)
            self._info = self._file.info
        if self._info.obstacle:
            raise OpenSlideUnsupportedFormatError(f"{path_of(self._file)}: {self._info.obstacle}")
        if self._info.dtype != "uint8":
            raise OpenSlideUnsupportedFormatError(f"{path_of(self._file)}: its samples are {self._info.dtype}")
        self._decoder, self._cache = decoder, OpenSlideCache(_CACHE_BYTES)
        # Bio-Formats stores the colours of a slide as three planes.
        is_planar = (self._info.format, self._info.planes, self._info.channels) == ("tiff", 3, 1)
        self._planes = [0, 1, 2] if is_planar and not self._file.axes.keys() & {"Z", "T"} else [0]
        self._cache_key = object()
        self._vendor = _VENDORS.get(vendor, vendor)
        self._levels = _levels_of(self._info.levels, derives=vendor == "ndpi" and self._info.codec == "jpeg")

    def __repr__(self) -> str:
        return f"OpenSlide({path_of(self._file)!r})"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @classmethod
    def detect_format(cls, filename: Source) -> str | None:
        """The vendor of a slide, or `None` if the file is none."""
        try:
            with cls(filename) as slide:
                return None if slide._info.format == "plain" else slide._vendor
        except OpenSlideError:
            return None

    def close(self) -> None:
        """Let go of the file. Reading then raises `ValueError`."""
        self._file.close()
        self._cache = OpenSlideCache(0)

    def set_cache(self, cache: OpenSlideCache) -> None:
        """Keep decoded tiles there, in place of the slide's own 32 MiB."""
        if not isinstance(cache, OpenSlideCache):
            raise TypeError("the cache must be a wavelith.openslide.OpenSlideCache")
        self._cache = cache

    @property
    def level_count(self) -> int:
        """The number of levels."""
        return len(self._levels)

    @property
    def level_dimensions(self) -> tuple[tuple[int, int], ...]:
        """The width and height of each level."""
        return tuple(level.size for level in self._levels)

    @property
    def dimensions(self) -> tuple[int, int]:
        """The width and height of level 0."""
        return self.level_dimensions[0]

    @property
    def level_downsamples(self) -> tuple[float, ...]:
        """How many pixels of level 0 lie along one of each level."""
        return tuple(level.downsample for level in self._levels)

    @property
    def properties(self) -> Mapping[str, str]:
        """OpenSlide's standard properties where the file states them, and those of `Metadata`."""
        metadata, profile = self._file.metadata, self._info.icc_profile
        found: dict[str, Any] = dict(metadata.properties)
        found.pop("vendor", None)
        found[PROPERTY_NAME_VENDOR] = self._vendor
        found[PROPERTY_NAME_COMMENT] = found.pop("description", None)
        found[PROPERTY_NAME_OBJECTIVE_POWER] = next((found[name] for name in _OBJECTIVES if name in found), None)
        found[PROPERTY_NAME_MPP_X], found[PROPERTY_NAME_MPP_Y] = metadata.microns_per_pixel or (None, None)
        found["openslide.icc-size"] = profile and len(profile)
        found["openslide.level-count"] = self.level_count
        for index, level in enumerate(self._levels):
            facts = (*level.size, level.downsample, *level.tile_size)
            for name, fact in zip(("width", "height", "downsample", "tile-width", "tile-height"), facts, strict=True):
                found[f"openslide.level[{index}].{name}"] = fact
        texts = {name: f"{value:.17g}" if isinstance(value, float) else value for name, value in found.items()}
        return MappingProxyType({name: str(text) for name, text in sorted(texts.items()) if text is not None})

    @property
    def associated_images(self) -> Mapping[str, Image.Image]:
        """The label, macro and thumbnail, each decoded when it is taken."""
        return _Associated(self._file)

    @property
    def color_profile(self) -> ImageCms.ImageCmsProfile | None:
        """The slide's ICC profile."""
        profile = self._info.icc_profile
        return None if profile is None else ImageCms.ImageCmsProfile(io.BytesIO(profile))

    def get_best_level_for_downsample(self, downsample: float) -> int:
        """The coarsest level that is at least as fine."""
        return max((index for index, own in enumerate(self.level_downsamples) if own <= downsample), default=0)

    def read_region(self, location: tuple[int, int], level: int, size: tuple[int, int]) -> Image.Image:
        """`size` pixels of `level`, from a top left corner in pixels of level 0."""
        width, height = size
        if width < 0 or height < 0:
            raise OpenSlideError(f"the size {width}x{height} is negative")
        if not (width and height and 0 <= level < self.level_count):
            return Image.new("RGBA", (width, height))
        downsample = self._levels[level].downsample
        # OpenSlide moves a picture by whole pixels where the corner lies before it.
        x, y = (at / downsample if at >= 0 else -int(-at / downsample) for at in location)
        left, top = math.floor(x), math.floor(y)
        if (x, y) == (left, top):
            pixels = self._read(level, left, top, width, height)
        else:
            pixels = _shifted(self._read(level, left, top, width + 1, height + 1), x - left, y - top)
        pixels[: max(0, -top)] = pixels[:, : max(0, -left)] = 0
        return _tagged(Image.fromarray(pixels), self._info.icc_profile)

    def get_thumbnail(self, size: tuple[float, float]) -> Image.Image:
        """An RGB overview that fits in `size`, white where there is no tile."""
        whole = [max(1, int(side)) for side in size]
        with _as_openslide():
            pixels = self._file.thumbnail(
                whole, planes=self._planes, fill=255, channels="rgb", filter="bicubic", decoder=self._decoder
            )
        return _tagged(Image.fromarray(pixels.numpy()), self._info.icc_profile)

    def _read(self, level: int, left: int, top: int, width: int, height: int) -> _Pixels:
        own = self._levels[level]
        across, down = (min(side * math.ceil(_MIN_SIDE / side), _MAX_SIDE) for side in own.tile_size)
        right, bottom = own.size
        columns = range(max(left, 0) // across * across, min(left + width, right), across)
        rows = range(max(top, 0) // down * down, min(top + height, bottom), down)
        places = [(x, y, min(across, right - x), min(down, bottom - y)) for y, x in itertools.product(rows, columns)]
        pixels = np.zeros((height, width, 4), np.uint8)
        # A few at a time, so that a large region takes little more than its own memory.
        step = max(1, _CACHE_BYTES // (4 * across * down))
        for start in range(0, len(places), step):
            for (x, y, *_), tile in self._tiles(level, places[start : start + step]).items():
                part = tile[max(top - y, 0) : top + height - y, max(left - x, 0) : left + width - x]
                pixels[max(y - top, 0) :, max(x - left, 0) :][: part.shape[0], : part.shape[1]] = part
        return pixels

    def _tiles(self, level: int, places: list[tuple[int, int, int, int]]) -> dict[tuple[int, int, int, int], _Pixels]:
        has_alpha = self._info.channels == 4 and self._info.colour_space == "rgb"
        kept: Literal["rgb"] | None = None if has_alpha else "rgb"

        def decode(chosen: list[tuple[int, int, int, int]], fill: int) -> list[_Pixels]:
            stored, reduce, *_ = self._levels[level]
            regions = ([number << reduce for number in place] for place in chosen)
            items = [
                Item(self._file, level=stored, region=region, reduce=reduce, planes=self._planes, fill=fill)
                for region in regions
            ]
            with _as_openslide():
                return [pixels.numpy() for pixels in shared_decoder(self._decoder).decode_each(items, channels=kept)]

        cached = {place: self._cache._get((self._cache_key, level, place)) for place in places}
        tiles = {place: tile for place, tile in cached.items() if tile is not None}
        missing = [place for place in places if place not in tiles]
        for place, colours in zip(missing, decode(missing, 1) if missing else [], strict=True):
            tile = np.array(Image.fromarray(colours).convert("RGBA"))
            # Only the gaps change with the fill.
            if (tile.view("<u4") & 0xFFFFFF == 0x010101).any():
                tile[decode([place], 2)[0][..., 0] != colours[..., 0]] = 0
            self._cache._put((self._cache_key, level, place), tile)
            tiles[place] = tile
        return tiles


def open_slide(filename: str | os.PathLike[str]) -> OpenSlide:
    """Open a slide, or an ordinary picture as a slide of one level."""
    return OpenSlide(filename)
