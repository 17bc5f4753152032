"""Other libraries' streams and arrays."""

import contextlib
import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _checks, _native

DLPACK_CPU, DLPACK_CUDA, DLPACK_MANAGED = 1, 2, 13
DLPACK_VERSION = (1, 0)
# DLPack's number for the default stream, whose own handle is 0.
LEGACY_STREAM = 1


def stream_number(stream: Any) -> int | None:
    """The number that DLPack has for a stream of PyTorch, CuPy or cuda.core, or for a raw handle."""
    if stream is None:
        return None
    if callable(protocol := getattr(stream, "__cuda_stream__", None)):
        handle = protocol()[1]
    else:
        handle = getattr(stream, "cuda_stream", getattr(stream, "ptr", stream))
    if not isinstance(handle, int):
        raise TypeError(f"stream must be a CUDA stream or its integer handle, not {type(stream).__name__}")
    return _checks.integer("stream", handle) or LEGACY_STREAM


def is_on_gpu(out: Any, *, prefers_gpu: bool) -> bool:
    """Whether to write `out` from the GPU. Managed memory can be written from either side."""
    if isinstance(out, np.ndarray):
        return False
    if not hasattr(out, "__dlpack_device__"):
        raise TypeError(f"out must be an array that supports DLPack, not {type(out).__name__}")
    kind = out.__dlpack_device__()[0]
    return bool(kind == DLPACK_CUDA or (kind == DLPACK_MANAGED and prefers_gpu))


def _on_its_device(out: Any) -> contextlib.AbstractContextManager[object]:
    """PyTorch exports only from its current device, and CuPy orders only that device's stream."""
    torch, cupy = sys.modules.get("torch"), sys.modules.get("cupy")
    scope: contextlib.AbstractContextManager[object] = contextlib.nullcontext()
    if torch and isinstance(out, torch.Tensor):
        scope = torch.cuda.device(out.device)
    elif cupy and isinstance(out, cupy.ndarray):
        scope = cupy.cuda.Device(out.device.id)
    return scope


def capsule_of(out: Any, stream: int | None) -> object:
    """Has the producer order its work on `out` before the stream."""
    with _on_its_device(out):
        try:
            return out.__dlpack__(stream=stream or LEGACY_STREAM, max_version=DLPACK_VERSION)
        except TypeError:
            return out.__dlpack__(stream=stream or LEGACY_STREAM)


def host_array_of(out: Any) -> NDArray[Any]:
    if isinstance(out, np.ndarray):
        array = np.asarray(out)
    else:
        kind, ordinal = out.__dlpack_device__()
        if kind == DLPACK_MANAGED:
            capsule_of(out, None)
            _native.wait_for_legacy_stream(ordinal)
        array = np.from_dlpack(out)
    if not (array.flags.c_contiguous and array.flags.writeable and array.dtype.isnative):
        raise ValueError("out in host memory must be writable, C-contiguous and in the host's byte order")
    return array
