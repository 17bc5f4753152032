"""The options that every decoding call takes."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, TypedDict

import numpy as np

from . import _checks, _native


class Options(TypedDict, total=False):
    """The keywords that every decoding call takes. Without them, samples are exact and in their own type.

    The pixel operations come first, in the order `rescale`, `voi`, `icc`, `channels`, `resize`.
    `scale`, `offset`, `mean` and `std` are one number, or one for each channel. They give
    `(sample * scale + offset - mean) / std`, as float32 unless `dtype` says otherwise.
    """

    region: Sequence[int] | None
    """`(x, y, width, height)` inside the chosen level, before `reduce`."""
    reduce: int | Literal["auto"]
    """How many times to halve the resolution. `auto` reads the smallest stored one that suits `resize`."""
    layout: Literal["hwc", "nhwc", "chw", "nchw"]
    """Channels last, the default, where gray has no channel axis; or channels first."""
    dtype: Any
    """float16, bfloat16 or float32: a name, or NumPy's or PyTorch's type. Values are not rescaled.

    `rescale` can also give an integer type that holds its values, and `voi` uint8 or uint16.
    """
    scale: float | Sequence[float] | None
    offset: float | Sequence[float] | None
    mean: float | Sequence[float] | None
    std: float | Sequence[float] | None
    colour: Literal["auto", "unchanged", "ycc"]
    """Convert YCbCr to RGB as the file says, never, or always."""
    raw: bool
    """Give each component at its own size, channels first, with no palette, upsampling or colour."""
    lenient: bool
    """Decode what there is of damaged data, with a `DecodeWarning` in place of an error."""
    max_bytes: int | None
    """The largest image to accept. The default is 4 GiB."""
    rescale: bool
    """Apply each frame's slope and intercept, or its Modality LUT. The default type is then float32."""
    voi: Literal["file"] | Sequence[float] | None
    """Rescale, then map the file's window or `(centre, width)` to 0 to 1, or to all of an integer `dtype`."""
    icc: Literal["srgb"] | None
    """Convert from the file's ICC profile, if it has one."""
    channels: Literal["rgb", "gray"] | None
    """Convert gray, palette, alpha, RGB and CMYK pictures to these channels."""
    resize: Sequence[int] | None
    """`(width, height)` of the result, whatever the picture's size. The type is kept."""
    filter: Literal["bilinear", "bicubic", "area", "nearest"]
    """How a resize weighs the samples. All but `nearest` are antialiased."""
    fit: Literal["stretch", "contain", "cover"]
    """A picture of another shape is stretched, padded with the item's fill, or cropped about its centre."""


class Settings(NamedTuple):
    """Checked options, as the native module reads them."""

    region: tuple[int, int, int, int] | None
    reduce: int
    raw: bool
    lenient: bool
    max_bytes: int | None
    colour: str
    channels_first: bool
    dtype: str | None
    scale: list[float]
    offset: list[float]
    auto_reduce: bool
    rescale: bool
    voi: list[float] | None
    icc: str | None
    channels: str | None
    resize: tuple[int, int] | None
    filter: str
    fit: str


def _dtype_name(dtype: Any) -> str:
    name = str(dtype).removeprefix("torch.")
    if name == "bfloat16":
        return name
    try:
        return str(np.dtype(name if type(dtype).__module__ == "torch" else dtype).name)
    except TypeError:
        raise TypeError(f"dtype must be float16, bfloat16 or float32, not {dtype!r}") from None


def _window(voi: Any) -> list[float] | None:
    if voi is None:
        return None
    if isinstance(voi, str):
        _checks.one_of("voi, unless it is (centre, width),", voi, "file")
        return []
    return _checks.numbers("voi", _checks.fields("voi", voi, "centre", "width"))


def settings_of(options: Options) -> Settings:
    for name in options:
        if name not in Options.__optional_keys__:
            raise TypeError(f"unexpected keyword {name!r}; the options are {', '.join(Options.__annotations__)}")
    region, dtype, max_bytes = options.get("region"), options.get("dtype"), options.get("max_bytes")
    layout = _checks.one_of("layout", options.get("layout", "hwc"), "hwc", "nhwc", "chw", "nchw")
    raw = bool(options.get("raw"))
    terms = [(name, options.get(name)) for name in ("scale", "offset", "mean", "std")]
    lists = [[] if term is None else _checks.numbers(name, term) for name, term in terms]
    scale, offset = _native.scale_and_offset(*lists)
    reduce, rescale = _checks.reduce(options.get("reduce", 0)), options.get("rescale", False)
    if not isinstance(rescale, bool | np.bool_):
        raise TypeError(f"rescale must be True or False, not {rescale!r}; an Item takes a slope and an intercept")
    icc, channels, resize = options.get("icc"), options.get("channels"), options.get("resize")
    return Settings(
        region=None if region is None else _checks.region(region),
        reduce=reduce if isinstance(reduce, int) else 0,
        raw=raw,
        lenient=bool(options.get("lenient")),
        max_bytes=None if max_bytes is None else _checks.integer("max_bytes", max_bytes),
        colour=_checks.one_of("colour", options.get("colour", "auto"), "auto", "unchanged", "ycc"),
        channels_first=raw or layout.endswith("chw"),
        dtype=None if dtype is None else _dtype_name(dtype),
        scale=scale,
        offset=offset,
        auto_reduce=reduce == "auto",
        rescale=bool(rescale),
        voi=_window(options.get("voi")),
        icc=None if icc is None else _checks.one_of("icc", icc, "srgb"),
        channels=None if channels is None else _checks.one_of("channels", channels, "rgb", "gray"),
        resize=None if resize is None else _checks.size("resize", resize),
        filter=_checks.one_of("filter", options.get("filter", "bilinear"), "bilinear", "bicubic", "area", "nearest"),
        fit=_checks.one_of("fit", options.get("fit", "stretch"), "stretch", "contain", "cover"),
    )
