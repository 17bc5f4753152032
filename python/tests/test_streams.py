"""GPU memory and streams, with the bare driver as the other library, so that the simulator can run it.

The simulator runs work only when something waits for it, so a missing wait always gives wrong pixels.
"""

import ctypes
import os
import struct

import numpy as np
import pytest
import wavelith
from common import CUT_BYTES, RGB, RGB_BYTES, same

NON_BLOCKING = 1
CAPSULE_NAMES = {None: b"dltensor", (1, 0): b"dltensor_versioned"}


class Stream:
    def __init__(self):
        self.driver = ctypes.CDLL(os.environ.get("WAVELITH_CUDA_DRIVER", "libcuda.so.1"))
        context, self.handle = ctypes.c_void_p(), ctypes.c_void_p()
        self.call("cuDevicePrimaryCtxRetain", ctypes.byref(context), 0)
        self.call("cuCtxSetCurrent", context)
        self.call("cuStreamCreateWithPriority", ctypes.byref(self.handle), NON_BLOCKING, 0)
        self.cuda_stream = self.handle.value

    def call(self, name, *arguments):
        assert getattr(self.driver, name)(*arguments) == 0, name

    def copy(self, to, source, size):
        self.call("cuMemcpyDtoDAsync_v2", *map(ctypes.c_uint64, [to, source, size]), self.handle)

    def synchronize(self):
        self.call("cuStreamSynchronize", self.handle)


@pytest.fixture
def stream(cuda):
    return Stream()


def tensor_in(capsule, version=None):
    """The address, the device, the number of axes and the type of a capsule's tensor."""
    pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    managed = pointer(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, CAPSULE_NAMES[version])
    return struct.unpack("PiiiBB", ctypes.string_at(managed + (32 if version else 0), 22))


def address(pixels):
    return tensor_in(pixels.__dlpack__(stream=-1))[0]


def filled(cuda, value):
    return cuda.decode_batch([RGB_BYTES], scale=0, offset=value)


PICTURE = RGB[None].astype(np.float32)


@pytest.mark.parametrize("version", CAPSULE_NAMES)
def test_capsules(decoder, version):
    if version and decoder.device == "cpu" and np.lib.NumpyVersion(np.__version__) < "2.1.0":
        pytest.skip("this NumPy has no versioned capsules")
    for dtype, code, bits in [("uint8", 1, 8), ("float16", 2, 16), ("bfloat16", 4, 16)]:
        pixels = decoder.decode(RGB_BYTES, dtype=dtype)
        found = tensor_in(pixels.__dlpack__(max_version=version), version)
        assert found[1:] == (*pixels.__dlpack_device__(), 3, code, bits)


def test_copies_are_made_only_on_request(cuda):
    pixels = cuda.decode(RGB_BYTES)
    interface = pixels.__cuda_array_interface__
    assert (interface["data"][0], interface["shape"], interface["typestr"]) == (address(pixels), RGB.shape, "|u1")
    assert tensor_in(pixels.__dlpack__(copy=True))[0] != address(pixels)
    assert tensor_in(pixels.__dlpack__(dl_device=(1, 0)))[1] == 1
    with pytest.raises(BufferError):
        pixels.__dlpack__(dl_device=(1, 0), copy=False)
    with pytest.raises(ValueError, match="not a DLPack stream"):
        pixels.__dlpack__(stream=0)


def test_the_consumers_stream_waits_for_the_pixels(cuda, stream):
    copy = filled(cuda, 1)
    target = address(copy)
    pixels = cuda.decode_batch([RGB_BYTES], dtype="float32", wait=False)
    capsule = pixels.__dlpack__(stream=stream.cuda_stream)
    stream.copy(target, tensor_in(capsule)[0], PICTURE.nbytes)
    stream.synchronize()
    same(copy, PICTURE)


@pytest.mark.parametrize("protocol", ["dlpack", "interface"])
def test_a_consumer_may_let_go_before_its_work_has_run(cuda, stream, protocol):
    copy, pixels = filled(cuda, 1), cuda.decode_batch([RGB_BYTES], dtype="float32", wait=False)
    if protocol == "dlpack":
        capsule = pixels.__dlpack__(stream=stream.cuda_stream)
        source = tensor_in(capsule)[0]
    else:
        capsule, source = None, pixels.__cuda_array_interface__["data"][0]
    stream.copy(address(copy), source, PICTURE.nbytes)
    del pixels, capsule
    later = [filled(cuda, 2) for _ in range(20)]
    stream.synchronize()
    same(copy, PICTURE)
    same(later[0], 0 * PICTURE + 2)


def test_out_is_ordered_on_the_stream(cuda, stream):
    out, copy, earlier = (filled(cuda, value) for value in range(3))
    stream.copy(address(out), address(earlier), PICTURE.nbytes)
    running = cuda.decode_batch([RGB_BYTES], out=out, stream=stream, wait=False)
    stream.copy(address(copy), address(out), PICTURE.nbytes)
    stream.synchronize()
    same(copy, PICTURE)
    assert address(running.wait()) == address(out)


def test_out_may_have_any_strides(cuda):
    class Transposed:
        def __dlpack_device__(self):
            return planes.__dlpack_device__()

        def __dlpack__(self, stream):
            return planes._on_gpu.capsule("uint8", RGB.shape, (35, 1, 27 * 35), stream, False)

    planes = cuda.decode(RGB_BYTES, layout="chw", colour="ycc")
    same(cuda.decode(RGB_BYTES, out=Transposed()), RGB)
    same(planes, RGB.transpose(2, 0, 1))


def test_wrong_uses_of_out(cuda, cpu):
    out = filled(cuda, 0)
    with pytest.raises(ValueError, match="needs the stream"):
        cuda.decode_batch([RGB_BYTES], out=out, wait=False)
    with pytest.raises(ValueError, match="room for 1 images, not 2"):
        cuda.decode_batch([RGB_BYTES] * 2, out=out)
    with pytest.raises(ValueError, match="for the CPU"):
        cpu.decode_batch([RGB_BYTES], out=out)


def test_failures_show_on_waiting(cuda):
    running = cuda.decode_batch([RGB_BYTES, CUT_BYTES], wait=False)
    with pytest.raises(wavelith.DecodeError, match="item 1"):
        running.wait()
    assert list(running.errors) == [1]
