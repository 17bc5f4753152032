"""The options that every decoding call takes."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, TypedDict

import numpy as np

from . import _checks, _native

MAX_REDUCE = 32


class Options(TypedDict, total=False):
    """The keywords that every decoding call takes. Without them, samples are exact and in their own type.

    `scale`, `offset`, `mean` and `std` are one number, or one for each channel. They give
    `(sample * scale + offset - mean) / std`, as float32 unless `dtype` says otherwise.
    """

    region: Sequence[int] | None
    """`(x, y, width, height)` inside the chosen level, before `reduce`."""
    reduce: int
    """How many times to halve the resolution."""
    layout: Literal["hwc", "nhwc", "chw", "nchw"]
    """Channels last, the default, where gray has no channel axis; or channels first."""
    dtype: Any
    """float16, bfloat16 or float32: a name, or NumPy's or PyTorch's type. Values are not rescaled."""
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


def _dtype_name(dtype: Any) -> str:
    name = str(dtype).removeprefix("torch.")
    if name == "bfloat16":
        return name
    try:
        return str(np.dtype(name if type(dtype).__module__ == "torch" else dtype).name)
    except TypeError:
        raise TypeError(f"dtype must be float16, bfloat16 or float32, not {dtype!r}") from None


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
    return Settings(
        region=None if region is None else _checks.region(region),
        reduce=_checks.integer("reduce", options.get("reduce", 0), most=MAX_REDUCE),
        raw=raw,
        lenient=bool(options.get("lenient")),
        max_bytes=None if max_bytes is None else _checks.integer("max_bytes", max_bytes),
        colour=_checks.one_of("colour", options.get("colour", "auto"), "auto", "unchanged", "ycc"),
        channels_first=raw or layout.endswith("chw"),
        dtype=None if dtype is None else _dtype_name(dtype),
        scale=scale,
        offset=offset,
    )
