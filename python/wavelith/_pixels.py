"""Decoded samples, and the protocols by which other libraries take them."""

import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple, NoReturn, Self

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import DTypeLike, NDArray

from . import _native
from ._errors import DecodeError, DecodeWarning, errno_of, error_of
from ._interop import DLPACK_CPU, DLPACK_CUDA, DLPACK_VERSION
from ._items import ItemLike, Patches, Stack, path_of

NO_ORDERING = -1


class Labels(NamedTuple):
    """Says which item a message is about."""

    items: Sequence[ItemLike] | Patches | Stack
    is_batch: bool

    def message(self, index: int, text: str) -> str:
        path = path_of(self.items if isinstance(self.items, Patches | Stack) else self.items[index])
        if self.is_batch:
            return f"item {index} ({path}): {text}" if path else f"item {index}: {text}"
        return f"{path}: {text}" if path else text

    def error(self, index: int, error: DecodeError) -> DecodeError:
        return error_of(self.message(index, str(error)), error.kind, index if self.is_batch else None, errno_of(error))


def _is_basic(key: Any) -> bool:
    """Whether NumPy indexes with it by a view that has no negative stride."""
    if isinstance(key, slice):
        return key.step is None or key.step > 0
    return key is None or key is ... or (isinstance(key, int | np.integer) and not isinstance(key, bool))


class Pixels:
    """One decoded image or a dense batch, in host or GPU memory. A `Decoder` makes these.

    `torch.from_dlpack`, `cupy.from_dlpack` and `jax.numpy.from_dlpack` take it without a copy, ordered
    on their current stream. The memory lives until they and this object have all let go of it.
    """

    def __init__(self, decoded: _native.Decoded, labels: Labels, *, raises: bool) -> None:
        self._decoded = decoded
        memory = decoded.memory
        self._on_gpu = memory if isinstance(memory, _native.DeviceMemory) else None
        # The native side counts one image as a batch of one.
        self._own_axes = slice(0 if labels.is_batch else 1, None)
        # The offset in host memory, the shape and the strides, if this is a part of another `Pixels`.
        self._part: tuple[int, tuple[int, ...], tuple[int, ...]] | None = None
        self._raises = raises
        # Dropped once the results are known, so that the pixels do not keep the coded bytes.
        self._labels: Labels | None = labels
        self._errors: dict[int, DecodeError] = {}
        self._warnings: dict[int, list[str]] = {}
        self._loan: object = None

    def _settle(self) -> None:
        if (labels := self._labels) is None:
            return
        errors, notes = self._decoded.wait()
        self._errors = {index: labels.error(index, error) for index, error in errors}
        self._warnings = {}
        for index, text in notes:
            self._warnings.setdefault(index, []).append(text)
        self._labels = None
        for index, texts in self._warnings.items():
            warnings.warn(labels.message(index, "; ".join(texts)), DecodeWarning, stacklevel=5)

    def wait(self) -> Self:
        """After `wait=False`: block until the pixels are complete, and raise as `on_error` says."""
        self._settle()
        if self._raises and self._errors:
            # A new exception, since a stored one would tie this memory into a cycle with its traceback.
            first = next(iter(self._errors.values()))
            raise error_of(str(first), first.kind, first.index, errno_of(first))
        return self

    @property
    def errors(self) -> dict[int, DecodeError]:
        """Why items failed, by index. Their samples are zeros."""
        self._settle()
        return self._errors

    @property
    def warnings(self) -> dict[int, list[str]]:
        """The damage that `lenient=True` passed over, by index. A single image has index 0."""
        self._settle()
        return self._warnings

    def _axes(self) -> tuple[tuple[int, ...], tuple[int, ...]]:
        if self._part is not None:
            return self._part[1:]
        if (axes := self._decoded.axes) is None:
            raise ValueError("the raw components differ in size: take them from Decoder.decode(...).components()")
        return tuple(axes[0][self._own_axes]), tuple(axes[1][self._own_axes])

    @property
    def shape(self) -> tuple[int, ...]:
        """The lengths of the axes."""
        return self._axes()[0]

    @property
    def dtype(self) -> str:
        """The name of the samples' type, such as `uint8` or `bfloat16`."""
        return self._decoded.dtype

    @property
    def device(self) -> str:
        """Where the samples are: `cpu` or `cuda:N`."""
        return "cpu" if self._on_gpu is None else f"cuda:{self._on_gpu.ordinal}"

    @property
    def backend(self) -> str:
        """Where they were decoded: `cpu` or `cuda:N`."""
        return self._decoded.backend

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, key: Any) -> Any:
        """Integers and forward slices give `Pixels` over the same memory. Other keys, and one sample, are NumPy's."""
        keys = key if isinstance(key, tuple) else (key,)
        if not all(_is_basic(each) for each in keys):
            return self.numpy()[key]
        # NumPy works out the part's axes, on an array that it never reads.
        whole = as_strided(np.empty(1, self._stored_dtype), *self.wait()._axes(), writeable=False)
        view = whole[keys if ... in keys else (*keys, ...)]
        offset = view.ctypes.data - whole.ctypes.data if view.size else 0
        part = object.__new__(type(self))
        part.__dict__.update(self.__dict__, _errors={}, _warnings={}, _loan=None)
        if self._on_gpu is not None:
            last = sum((length - 1) * stride for length, stride in zip(view.shape, view.strides, strict=True))
            part._on_gpu = self._on_gpu.slice(offset, offset + (last if view.size else 0) + view.itemsize)
            offset = 0
        part._part = (offset + (self._part[0] if self._part else 0), view.shape, view.strides)
        return part if view.ndim else part.numpy()[()]

    def __reduce__(self) -> NoReturn:
        raise TypeError("Pixels cannot be pickled: send its numpy(), or a tensor made from it")

    def __repr__(self) -> str:
        shape = "ragged" if self._decoded.axes is None else self.shape
        return f"Pixels(shape={shape}, dtype={self.dtype!r}, device={self.device!r}, backend={self.backend!r})"

    @property
    def _stored_dtype(self) -> str:
        return "uint16" if self.dtype == "bfloat16" else self.dtype

    def _host_bytes(self) -> NDArray[np.uint8]:
        self.wait()
        if self._on_gpu is None:
            return np.frombuffer(self._decoded.memory, np.uint8)[self._part[0] if self._part else 0 :]
        copy = np.empty(self._on_gpu.nbytes, np.uint8)
        self._on_gpu.download(copy)
        return copy

    def _stored(self) -> NDArray[Any]:
        shape, strides = self._axes()
        return np.ndarray(shape, self._stored_dtype, self._host_bytes(), 0, strides)

    def _widened(self, stored: NDArray[Any]) -> NDArray[Any]:
        return (stored.astype(np.uint32) << 16).view(np.float32) if self.dtype == "bfloat16" else stored

    def numpy(self) -> NDArray[Any]:
        """A view of host memory, or a copy of GPU memory. NumPy has no bfloat16, so that becomes float32."""
        return self._widened(self._stored())

    def components(self) -> list[NDArray[Any]]:
        """Like `numpy`, with an array for each channel. Raw components can differ in size."""
        if self._part is not None:
            raise ValueError("take the components before indexing")
        memory, own = self._host_bytes(), self._own_axes
        return [
            self._widened(np.ndarray(shape[own], self._stored_dtype, memory, offset, strides[own]))
            for offset, shape, strides in self._decoded.channels
        ]

    def tobytes(self) -> bytes:
        """The bytes of `numpy()`, with the last axis varying fastest."""
        return self.numpy().tobytes()

    @property
    def __array_interface__(self) -> dict[str, Any]:
        if self._on_gpu is not None or self.dtype == "bfloat16":
            raise AttributeError(f"{self!r} has no __array_interface__: take its numpy()")
        array = self._stored()
        # With strides, Pillow asks for `tobytes` and not for a buffer.
        return {**array.__array_interface__, "strides": array.strides}

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        is_view = self._on_gpu is None and self.dtype != "bfloat16"
        if copy is False and not (is_view and (dtype is None or np.dtype(dtype) == self.dtype)):
            raise ValueError(f"NumPy cannot view {self!r} without a copy")
        array = self.numpy()
        return array.astype(array.dtype if dtype is None else dtype, copy=bool(copy) and is_view)

    def __dlpack_device__(self) -> tuple[int, int]:
        return (DLPACK_CPU, 0) if self._on_gpu is None else (DLPACK_CUDA, self._on_gpu.ordinal)

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        here = self.__dlpack_device__()
        there = here if dl_device is None else tuple(dl_device)
        if there != here and (there != (DLPACK_CPU, 0) or copy is False):
            raise BufferError(f"pixels on {self.device} cannot be given to DLPack device {there}")
        try:
            shape, strides = self._axes()
        except ValueError as error:
            raise BufferError(str(error)) from None
        if self._on_gpu is None and stream not in (None, NO_ORDERING):
            raise ValueError(f"pixels in host memory take no stream, and were given {stream!r}")
        if self._on_gpu is not None and there == here:
            versioned = max_version is not None and max_version[0] >= DLPACK_VERSION[0]
            memory = self._on_gpu.copy() if copy else self._on_gpu
            capsule = memory.capsule(self.dtype, shape, strides, stream, versioned)
        else:
            array = self._stored().copy() if copy and there == here else self._stored()
            try:
                capsule = array.__dlpack__(max_version=max_version)
            except TypeError:  # NumPy before 2.1
                capsule = array.__dlpack__()
            capsule = _native.as_bfloat16(capsule) if self.dtype == "bfloat16" else capsule
        return _native.as_copy(capsule) if copy or there != here else capsule

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        if self._on_gpu is None or self.dtype == "bfloat16" or self._decoded.axes is None:
            raise AttributeError(f"{self!r} has no __cuda_array_interface__")
        shape, strides = self.wait()._axes()
        # Consumers keep this object, not the memory. When the loan goes with it, the memory's next
        # user waits for whatever they have queued.
        self._loan = self._loan or self._on_gpu.capsule(self.dtype, shape, strides, NO_ORDERING, True)
        typestr, data = np.dtype(self.dtype).str, (self._on_gpu.address, False)
        return {"version": 3, "shape": shape, "strides": strides, "typestr": typestr, "data": data, "stream": None}
