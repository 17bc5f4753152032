"""CuPy and JAX, on a real GPU."""

import numpy as np
import pytest
from common import RGB, RGB_BYTES, same


def address(pixels):
    return pixels.__cuda_array_interface__["data"][0]


def test_cupy(gpu):
    cupy = pytest.importorskip("cupy", reason="CuPy is not installed")
    with cupy.cuda.Stream(non_blocking=True) as stream:
        pixels = gpu.decode_batch([RGB_BYTES] * 2, wait=False)
        array = cupy.from_dlpack(pixels)
        same(array.get(), np.stack([RGB] * 2))
        assert array.data.ptr == cupy.asarray(pixels).data.ptr == address(pixels)
        out = cupy.empty((1, *RGB.shape), cupy.float32)
        running = gpu.decode_batch([RGB_BYTES], out=out, stream=stream, wait=False)
        same(out.get(), RGB[None].astype(np.float32))
        assert address(running) == out.data.ptr


def test_managed_out_is_written_after_its_producers_work(gpu, cpu):
    cupy = pytest.importorskip("cupy", reason="CuPy is not installed")
    source = "for (int slept = 0; slept < 50000; slept++) __nanosleep(1000); x[threadIdx.x] = -1;"
    late = cupy.RawKernel('extern "C" __global__ void late(float* x) {' + source + "}", "late")
    for decoder in (gpu, cpu):
        with cupy.cuda.Stream(non_blocking=True) as stream:
            out = cupy.ndarray((1, *RGB.shape), cupy.float32, cupy.cuda.malloc_managed(4 * RGB.size))
            late((1,), (32,), (out,))
            decoder.decode_batch([RGB_BYTES], out=out)
            stream.synchronize()
            same(out.get(), RGB[None].astype(np.float32))


def test_jax(gpu, monkeypatch):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    jnp = pytest.importorskip("jax.numpy", reason="JAX is not installed")
    for pixels in [gpu.decode(RGB_BYTES), *gpu.decode_each([RGB_BYTES] * 2)]:
        array = jnp.from_dlpack(pixels)
        same(array, RGB)
        assert array.unsafe_buffer_pointer() == address(pixels)
    array = jnp.from_dlpack(gpu.decode_batch([RGB_BYTES], dtype=jnp.bfloat16, wait=False))
    assert array.dtype == jnp.bfloat16
    same(np.asarray(array).astype(np.uint8), RGB[None])
