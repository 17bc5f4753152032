"""Open files."""

import mmap
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import IO, Any, NamedTuple, Self, Unpack, cast

import numpy as np
from numpy.typing import ArrayLike

from . import _checks, _native
from ._decoder import Decoder, OnError, shared_decoder
from ._errors import DecodeError
from ._facts import Component, Info, Level, Metadata
from ._items import Item, Patches, Source, Stack, contents, path_of
from ._options import Options, settings_of
from ._pixels import Labels, Pixels
from ._sources import LazyFile, StorageOptions, Url, pinned, with_options


def anchored(source: Any) -> Any:
    """The same source, whatever the working folder is later."""
    if isinstance(source, ImageFile):
        return source.source
    if isinstance(source, Url):
        return source
    if isinstance(source, str | os.PathLike):
        return os.fspath(source) if os.path.isabs(source) else os.path.join(os.getcwd(), source)
    if isinstance(source, tuple) and source:
        return anchored(source[0]), *source[1:]
    return contents(source) if hasattr(source, "read") and not isinstance(source, mmap.mmap) else source


class View(NamedTuple):
    """The series or the scene that was asked for. With neither, a file shows its first series."""

    series: int | None = None
    scene: int | None = None

    @classmethod
    def of(cls, source: object, series: int | None, scene: int | None) -> "View":
        """An open file keeps its own view, unless another is asked for."""
        if isinstance(source, ImageFile) and series is None and scene is None:
            return source._view
        return cls(
            None if series is None else _checks.integer("series", series),
            None if scene is None else _checks.integer("scene", scene),
        )


class ImageFile:
    """An open file, seen through one of its series or scenes. `wavelith.open` makes these.

    Threads and forked children can read it at the same time. It pickles as its path, URL or bytes,
    and opens again on first use.
    """

    def __init__(
        self,
        source: Source | IO[bytes],
        *,
        series: int | None = None,
        scene: int | None = None,
        storage_options: StorageOptions | None = None,
        lazy: bool = False,
    ) -> None:
        if isinstance(source, ImageFile) and series is None and scene is None:
            series = 0
        is_lazy = lazy and hasattr(source, "read") and not isinstance(source, ImageFile | mmap.mmap)
        own = LazyFile(cast(IO[bytes], source)) if is_lazy else anchored(with_options(source, storage_options))
        self.__setstate__((own, *View.of(source, series, scene)))
        self._open(source if isinstance(source, ImageFile) else self._source)

    def __getstate__(self) -> tuple[Any, ...]:
        source: Any = self._source
        return source if isinstance(source, str | tuple | Url | LazyFile) else bytes(source), *self._view

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self._source: Source = state[0]
        self._view = View(*state[1:])
        self._opened: _native.File | None = None
        self._is_closed = False

    def _open(self, source: Source) -> _native.File:
        try:
            file = _native.File(source, *self._view)
            self._source = pinned(self._source, file.version)
        except DecodeError as error:
            raise self._named(error) from None
        self._opened = file
        return file

    def _named(self, error: DecodeError) -> DecodeError:
        return Labels([self], is_batch=False).error(0, error)

    @property
    def _file(self) -> _native.File:
        if self._is_closed:
            raise ValueError("the file is closed")
        return self._opened or self._open(self._source)

    def close(self) -> None:
        """Let go of the file. Calls that are reading it finish first."""
        self._opened, self._is_closed = None, True

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        series, scene = self._view
        view = f"series={series or 0}" if scene is None else f"scene={scene}"
        return f"ImageFile({path_of(self) or '<memory>'!r}, {view})"

    @property
    def source(self) -> Source:
        """The absolute path, the range or the bytes that were opened. A URL is a path-like object."""
        return self._source

    @property
    def format(self) -> str:
        """`plain`, `dicom`, `tiff` or `czi`."""
        return self._file.format

    @property
    def series(self) -> int:
        """The number of this series: a TIFF page with its pyramid, or a CZI scene. In a scene of several, the first."""
        return (self._view.series or 0) if self._view.scene is None else self._file.series

    @property
    def scene(self) -> int | None:
        """The number of this scene. None for a series that is no scene, as a label or a page of OME-TIFF."""
        return self._file.scene

    @property
    def scene_count(self) -> int:
        """How many scenes the file has: OME images, CZI scenes, or the series of a DICOM folder."""
        return self._file.scene_count

    @property
    def series_count(self) -> int:
        """How many series the file has."""
        return self._file.series_count

    @property
    def series_name(self) -> str:
        """What the file calls this series. It may be empty."""
        return self._file.series_name

    @property
    def damage(self) -> str | None:
        """Why the file's list of pictures or tiles is incomplete, if it is. Whole pictures then need `lenient`."""
        return self._file.damage

    @property
    def levels(self) -> tuple[Level, ...]:
        """The resolutions, largest first."""
        return tuple(Level(**level) for level in self._file.levels())

    @property
    def frames(self) -> int:
        """The number of stored codestreams of level 0: DICOM frames, TIFF tiles or CZI subblocks."""
        return self.levels[0].frames

    @property
    def planes(self) -> int:
        """The number of pictures in the stack: slices, focal planes, or CZI's channels and times."""
        return self._file.planes

    @property
    def axes(self) -> dict[str, int]:
        """The axes of the planes that are longer than 1, slowest first, such as `{"T": 3, "Z": 5, "C": 2}`."""
        return dict(self._file.axes)

    @property
    def channel_names(self) -> list[str]:
        """What each index of the axis `C` is called. Empty if the file does not say."""
        return self._file.channel_names

    @property
    def metadata(self) -> Metadata:
        """What the container says about its pictures."""
        fields = self._file.metadata()
        fields["properties"] = dict(fields["properties"])
        fields["spacing"] = fields["spacing"] and tuple(fields["spacing"])
        fields["affine"] = fields["affine"] and tuple(map(tuple, fields["affine"]))
        fields["transform"] = fields["transform"] and tuple(fields["transform"])
        fields["windows"] = tuple(fields["windows"]) or None
        return Metadata(**fields)

    @property
    def info(self) -> Info:
        """The size of level 0, with the coding, channels and type of its first sound frame."""
        file = self._file
        try:
            fields = file.info()
        except DecodeError as error:
            raise self._named(error) from None
        fields["components"] = tuple(Component(**component) for component in fields["components"])
        fields["details"] = tuple(fields["details"])
        return Info(format=self.format, planes=self.planes, levels=self.levels, **fields)

    def plane_name(self, plane: int) -> str | None:
        """A plane's coordinates, such as `C=1 Z=4`, where the file gives them."""
        return self._file.plane_name(_checks.integer("plane", plane, most=self.planes - 1))

    def plane_at(self, *, t: int = 0, z: int = 0, c: int = 0, **others: int) -> int:
        """The number of the plane at these indices. Any other of `axes` is named by its letter in lower case."""
        indices = {"t": t, "z": z, "c": c, **others}
        for name in others:
            if name.upper() not in self.axes or not name.islower():
                raise TypeError(f"plane_at() got an unexpected keyword argument {name!r}: the axes are {self.axes}")
        try:
            return self._file.plane_at([(name.upper(), _checks.integer(name, at)) for name, at in indices.items()])
        except DecodeError as error:
            raise self._named(error) from None

    def rescale(self, frame: int = 0) -> tuple[float, float] | None:
        """DICOM's Rescale Slope and Rescale Intercept for a frame, as `Item` takes them."""
        return self._file.rescale(_checks.integer("frame", frame, most=self.frames - 1))

    def _whole(self, level: int, plane: int | None = None, frame: int | None = None) -> Labels:
        """All planes as a batch, unless there is only one or one is chosen."""
        if plane is None and frame is None and self.planes > 1:
            return Labels(Stack(self, _checks.integer("level", level)), is_batch=True)
        # An open file copies the bytes that it reads, and the decoder only borrows them.
        is_borrowable = path_of(self) is None and not isinstance(self._source, LazyFile) and self.format == "plain"
        item = Item(self.source if is_borrowable else self, level=level, plane=plane, frame=frame)
        return Labels([item], is_batch=False)

    def read(
        self,
        *,
        level: int = 0,
        decoder: Decoder | str = "cpu",
        out: Any = None,
        stream: Any = None,
        **options: Unpack[Options],
    ) -> Pixels:
        """Decode all planes into one array on the decoder's device, in the shape that `imread` gives.

        The arguments are those of `read_regions`.
        """
        return shared_decoder(decoder)._dense(self._whole(level), settings_of(options), out=out, stream=stream)

    @property
    def associated(self) -> Mapping[str, Pixels]:
        """The `label`, `macro` and `thumbnail` that come with a slide, each decoded when it is taken."""
        return _Associated(self, dict(self._file.associated()))

    def thumbnail(
        self,
        size: Sequence[int],
        *,
        plane: int | None = None,
        planes: Sequence[int] | None = None,
        fill: float | Sequence[float] = 0,
        decoder: Decoder | str = "cpu",
        **options: Unpack[Options],
    ) -> Pixels:
        """An overview that fits in `size`, from the smallest stored resolution that is large enough."""
        item = Item(self, plane=plane, planes=planes, fill=fill, thumbnail=size)
        return shared_decoder(decoder).decode(item, **options)

    def patch(
        self,
        corner: Sequence[int],
        size: Sequence[int],
        *,
        mpp: float | None = None,
        source_mpp: float | None = None,
        plane: int | None = None,
        planes: Sequence[int] | None = None,
        fill: float | Sequence[float] = 0,
    ) -> Item:
        """An item for a batch of patches from any files. Nothing is read yet.

        Args:
            corner: The top left `(x, y)`, in pixels of level 0.
            size: `(width, height)` of the result.
            mpp: Its microns a pixel. It is resized from the coarsest level that is fine enough, within 2%.
                Without it, the patch is of level 0.

        The other arguments are those of `Item`.
        """
        region = (*_checks.fields("corner", corner, "x", "y"), *_checks.fields("size", size, "width", "height"))
        return Item(self, region=region, mpp=mpp, source_mpp=source_mpp, plane=plane, planes=planes, fill=fill)

    def read_region(
        self,
        corner: Sequence[int],
        size: Sequence[int],
        *,
        level: int = 0,
        plane: int | None = None,
        fill: float | Sequence[float] = 0,
        planes: Sequence[int] | None = None,
        mpp: float | None = None,
        source_mpp: float | None = None,
        decoder: Decoder | str = "cpu",
        out: Any = None,
        stream: Any = None,
        **options: Unpack[Options],
    ) -> Pixels:
        """Decode one patch, as `read_regions` does."""
        region = (*_checks.fields("corner", corner, "x", "y"), *_checks.size("size", size))
        item = Item(
            self, level=level, plane=plane, region=region, fill=fill, planes=planes, mpp=mpp, source_mpp=source_mpp
        )
        return shared_decoder(decoder).decode(item, out=out, stream=stream, **options)

    def read_regions(
        self,
        corners: ArrayLike,
        size: Sequence[int],
        *,
        level: int = 0,
        plane: int | None = None,
        fill: float | Sequence[float] = 0,
        planes: Sequence[int] | None = None,
        mpp: float | None = None,
        source_mpp: float | None = None,
        decoder: Decoder | str = "cpu",
        out: Any = None,
        stream: Any = None,
        on_error: OnError = "raise",
        wait: bool = True,
        **options: Unpack[Options],
    ) -> Pixels:
        """Decode a patch at each corner into one batch. A tile that several need is decoded once.

        Args:
            corners: The top left `(x, y)` of each patch, in pixels of `level`. With none, the batch is empty.
            size: `(width, height)`. `reduce` divides it and the corners separately, rounding up.
            fill: The sample value outside the picture, and where there is no tile.
            mpp: The microns a pixel, as for `patch`, in place of `level`.
            decoder: A decoder, or a device whose decoder this process shares.

        The other arguments are those of `Item` and `Decoder.decode_batch`.
        """
        array = np.asarray(corners)
        if is_empty := array.shape in [(0,), (0, 2)]:
            # A patch far from the picture tells the shape, and reads no tile.
            array, out = np.array([[_checks.MAX_SIZE * -2, 0]]), None
        if array.ndim != 2 or array.shape[1] != 2 or not np.issubdtype(array.dtype, np.integer):
            raise ValueError(f"corners must be (x, y) pairs of integers, not {array.dtype} of shape {array.shape}")
        _checks.integer("a corner", array.max(initial=0), -_checks.MAX_INDEX)
        item = Item(self, level=level, plane=plane, fill=fill, planes=planes, mpp=mpp, source_mpp=source_mpp)
        labels = Labels(Patches(item, array.astype(np.int64), _checks.size("size", size)), is_batch=True)
        settings = settings_of(options)
        pixels = shared_decoder(decoder)._dense(labels, settings, out=out, stream=stream, on_error=on_error, wait=wait)
        return pixels[:0] if is_empty else pixels


class _Associated(Mapping[str, Pixels]):
    def __init__(self, file: ImageFile, series: dict[str, int]) -> None:
        self._file, self._series = file, series

    def __getitem__(self, name: str) -> Pixels:
        return shared_decoder("cpu").decode(ImageFile(self._file, series=self._series[name]))

    def __contains__(self, name: object) -> bool:
        return name in self._series

    def __iter__(self) -> Iterator[str]:
        return iter(self._series)

    def __len__(self) -> int:
        return len(self._series)

    def __repr__(self) -> str:
        return f"<associated images {list(self)}>"
