"""The calls that open, describe or read a source in a single step."""

from typing import IO, Any, Unpack

from numpy.typing import NDArray

from ._decoder import Decoder, shared_decoder
from ._facts import Info
from ._file import ImageFile, View
from ._items import Source
from ._options import Options, settings_of
from ._sources import StorageOptions, with_options


def open(
    source: Source | IO[bytes],
    *,
    series: int | None = None,
    scene: int | None = None,
    storage_options: StorageOptions | None = None,
    lazy: bool = False,
) -> ImageFile:
    """Open a file of any supported format, which is told by its content, or a DICOM folder. Only headers are read.

    Args:
        series: A TIFF page with its pyramid, or a CZI scene. By default the first.
        scene: In its place, an OME image, a CZI scene or a series of a DICOM folder, with all its planes.
        storage_options: Credentials and settings for a URL, such as `{"anon": True, "region": "us-west-2"}`.
        lazy: Read a file object on demand, and not whole. It must be able to seek, and must stay open.
    """
    return ImageFile(source, series=series, scene=scene, storage_options=storage_options, lazy=lazy)


def opened(source: Source | IO[bytes], series: int | None, scene: int | None = None) -> ImageFile:
    """`source` itself if it is open with that view."""
    if isinstance(source, ImageFile) and View.of(source, series, scene) == source._view:
        return source
    return ImageFile(source, series=series, scene=scene)


def info(
    source: Source | IO[bytes],
    *,
    series: int | None = None,
    scene: int | None = None,
    storage_options: StorageOptions | None = None,
) -> Info:
    """Read a file's size, type, levels and coding from its headers."""
    return opened(with_options(source, storage_options), series, scene).info


def imread(
    source: Source | IO[bytes],
    *,
    series: int | None = None,
    scene: int | None = None,
    level: int = 0,
    plane: int | None = None,
    frame: int | None = None,
    decoder: Decoder | str = "cpu",
    storage_options: StorageOptions | None = None,
    **options: Unpack[Options],
) -> NDArray[Any]:
    """Decode a file into a NumPy array: height x width for gray, or else height x width x channels.

    A file with several planes gives them all along a first axis, unless `plane` or `frame` chooses one.
    `decoder` is a `Decoder`, or a device whose decoder this process shares. The other arguments are
    those of `open`, `Item` and `Options`.
    """
    settings = settings_of(options)
    labels = opened(with_options(source, storage_options), series, scene)._whole(level, plane, frame)
    return shared_decoder(decoder)._dense(labels, settings, to_host=True).numpy()
