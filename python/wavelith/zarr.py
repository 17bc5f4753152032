"""Read-only Zarr codecs, for arrays whose chunks are image files, such as JPEG or JPEG 2000.

Both are named `wavelith` in an array's metadata, and Zarr finds them without an import.
"""

import asyncio
from dataclasses import dataclass
from typing import Any, Self

import numcodecs
import numpy as np
from numcodecs.compat import ndarray_copy
from numpy.typing import NDArray
from zarr.abc.codec import ArrayBytesCodec
from zarr.core.array_spec import ArraySpec
from zarr.core.buffer import Buffer, NDBuffer

from ._reading import imread

__all__ = ["Codec", "Compressor"]

NAME = "wavelith"
READ_ONLY = "Wavelith only decodes, so its Zarr codec cannot write chunks"


@dataclass(frozen=True, kw_only=True)
class Codec(ArrayBytesCodec):
    """The `serializer` of a Zarr 3 array. A chunk's shape is the image's, apart from axes of length 1.

    Attributes:
        layout: `hwc` or `chw`: where the array has its channel axis.
        colour: As in `wavelith.Options`.
    """

    is_fixed_size = False

    layout: Any = "hwc"
    colour: Any = "auto"

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> Self:
        return cls(**data.get("configuration", {}))

    def to_dict(self) -> dict[str, Any]:
        return {"name": NAME, "configuration": {"layout": self.layout, "colour": self.colour}}

    def compute_encoded_size(self, input_byte_length: int, chunk_spec: ArraySpec) -> int:
        raise NotImplementedError(READ_ONLY)

    async def _encode_single(self, chunk_data: NDBuffer, chunk_spec: ArraySpec) -> Buffer:
        raise NotImplementedError(READ_ONLY)

    async def _decode_single(self, chunk_data: Buffer, chunk_spec: ArraySpec) -> NDBuffer:
        pixels = await asyncio.to_thread(imread, chunk_data.as_numpy_array(), layout=self.layout, colour=self.colour)
        shape, dtype = chunk_spec.shape, chunk_spec.dtype.to_native_dtype()
        lengths = tuple(length for length in shape if length != 1)
        if pixels.dtype.name != dtype.name or pixels.squeeze().shape != lengths:
            raise ValueError(f"a chunk holds {pixels.dtype} {pixels.shape}, but the array's hold {dtype} {shape}")
        return chunk_spec.prototype.nd_buffer.from_numpy_array(pixels.astype(dtype, copy=False).reshape(shape))


def _in_byte_order(pixels: NDArray[Any], dtype: Any) -> NDArray[Any]:
    """The same values, in the byte order of `dtype`."""
    return np.asarray(pixels).astype(pixels.dtype.newbyteorder(np.dtype(dtype).byteorder), copy=False)


class _Samples(np.ndarray[Any, Any]):
    """Zarr 2 never tells a compressor the array's type, but views the result as it. This keeps its values then."""

    def view(self, dtype: Any = None, *others: Any, **keywords: Any) -> Any:
        if dtype is None:
            return np.asarray(self).view(*others, **keywords)
        return _in_byte_order(self, dtype).view(dtype, *others, **keywords)


class Compressor(numcodecs.abc.Codec):  # type: ignore[misc]
    """The `compressor` of a Zarr 2 array. Its arguments are those of `Codec`."""

    codec_id = NAME

    def __init__(self, layout: Any = "hwc", colour: Any = "auto") -> None:
        self.layout, self.colour = layout, colour

    def encode(self, buf: Any) -> bytes:
        raise NotImplementedError(READ_ONLY)

    def decode(self, buf: Any, out: Any = None) -> NDArray[Any]:
        pixels = imread(np.frombuffer(buf, np.uint8), layout=self.layout, colour=self.colour)
        if out is None:
            return pixels.view(_Samples)
        result: NDArray[Any] = ndarray_copy(_in_byte_order(pixels, getattr(out, "dtype", "u1")), out)
        return result
