"""GPU memory and streams, with the bare driver as the other library, so that the simulator can run it.

The simulator runs work only when something waits for it, so a missing wait always gives wrong pixels.
"""

import contextlib
import ctypes
import math
import os
import struct
import sys
import time
import types

import numpy as np
import pytest
import wavelith
from common import CUT_BYTES, FIXTURES, RGB, RGB_BYTES, SIMULATED, same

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

    @contextlib.contextmanager
    def capturing(self):
        """In the default mode. Gives a function that launches the graph."""
        graph, executable = ctypes.c_void_p(), ctypes.c_void_p()
        self.call("cuStreamBeginCapture_v2", self.handle, 0)
        try:
            yield lambda: self.call("cuGraphLaunch", executable, self.handle)
        finally:
            self.call("cuStreamEndCapture", self.handle, ctypes.byref(graph))
        self.call("cuGraphInstantiateWithFlags", ctypes.byref(executable), graph, ctypes.c_uint64(0))


@pytest.fixture
def stream(cuda):
    return Stream()


def managed_in(capsule, version):
    pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    return pointer(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, CAPSULE_NAMES[version])


def tensor_in(capsule, version=None):
    """The address, the device, the number of axes and the type of a capsule's tensor."""
    managed = managed_in(capsule, version)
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


@pytest.mark.skipif(np.lib.NumpyVersion(np.__version__) < "2.1.0", reason="this NumPy has no versioned capsules")
def test_a_copy_says_that_it_is_one(decoder):
    def is_copied(**arguments):
        capsule = pixels.__dlpack__(max_version=(1, 0), **arguments)
        return bool(ctypes.c_uint64.from_address(managed_in(capsule, (1, 0)) + 24).value & 2)

    pixels = decoder.decode(RGB_BYTES)
    assert (is_copied(), is_copied(copy=False), is_copied(copy=True)) == (False, False, True)
    assert is_copied(dl_device=(1, 0)) == (decoder.device != "cpu")


def test_what_cannot_be_exported(decoder, cpu):
    with pytest.raises(BufferError, match="differ in size"):
        decoder.decode(FIXTURES / "j2k/mq-420.j2k", raw=True).__dlpack__()
    with pytest.raises(ValueError, match="take no stream"):
        cpu.decode(RGB_BYTES).__dlpack__(stream=1)


class Managed:
    """Managed memory whose producer has a copy into it queued. Only the simulator's can be read on the host."""

    def __init__(self, cuda, stream):
        self.pixels, self.earlier, self.stream = filled(cuda, 0), filled(cuda, 1), stream
        stream.copy(address(self.pixels), address(self.earlier), PICTURE.nbytes)

    def __dlpack_device__(self):
        return 13, 0

    def __dlpack__(self, stream=None, max_version=None, **_):
        if stream is not None:
            event = ctypes.c_void_p()
            self.stream.call("cuEventCreate", ctypes.byref(event), 0)
            self.stream.call("cuEventRecord", event, self.stream.handle)
            self.stream.call("cuStreamWaitEvent", ctypes.c_void_p(stream), event, 0)
        capsule = self.pixels.__dlpack__(stream=-1, max_version=(1, 0))
        self.loans = [*getattr(self, "loans", []), capsule]
        ctypes.c_int32.from_address(managed_in(capsule, (1, 0)) + 40).value = 13
        return capsule


@pytest.mark.skipif(not SIMULATED, reason="test_cupy_jax.py has real managed memory")
def test_managed_out_is_written_after_its_producers_work(decoder, cuda, stream):
    out = Managed(cuda, stream)
    decoder.decode_batch([RGB_BYTES], out=out)
    stream.synchronize()
    same(out.pixels, PICTURE)


def test_out_need_not_be_on_pytorchs_current_device(cuda, monkeypatch):
    current = ["cuda:1"]

    @contextlib.contextmanager
    def device(name):
        current.append(name)
        yield
        current.pop()

    class Tensor:
        device = "cuda:0"

        def __dlpack_device__(self):
            return pixels.__dlpack_device__()

        def __dlpack__(self, **arguments):
            if current[-1] != self.device:
                raise BufferError("PyTorch exports only from its current device")
            return pixels.__dlpack__(**arguments)

    pixels = filled(cuda, 0)
    torch = types.SimpleNamespace(Tensor=Tensor, cuda=types.SimpleNamespace(device=device))
    monkeypatch.setitem(sys.modules, "torch", torch)
    cuda.decode_batch([RGB_BYTES], out=Tensor())
    same(pixels, PICTURE)
    assert current == ["cuda:1"]


def test_another_librarys_capture_survives(stream):
    cuda = wavelith.Decoder("cuda")
    copy, dropped = filled(cuda, 0), filled(cuda, 1).__dlpack__(stream=stream.cuda_stream)
    target, ahead = address(copy), cuda.decode_batches([[RGB_BYTES]] * 6, dtype="float32")
    with stream.capturing() as replay:
        del dropped
        capsules = [pixels.__dlpack__(stream=stream.cuda_stream) for pixels in ahead]
        stream.copy(target, tensor_in(capsules[-1])[0], PICTURE.nbytes)
        del capsules[:-1]
        with pytest.raises(RuntimeError, match="while a graph is being captured"):
            cuda.decode_batch([RGB_BYTES], stream=stream)
        cuda.trim()
    replay()
    stream.synchronize()
    same(copy, PICTURE)


@pytest.mark.usefixtures("cuda")
def test_budget_trim_and_idling():
    decoder = wavelith.Decoder("cuda")
    decoder.set_idle_timeout(math.inf)
    kept = decoder.decode_batch([RGB_BYTES] * 100)
    budget = decoder.held_bytes // 4
    decoder.trim()
    assert decoder.held_bytes == 0
    decoder.set_memory_budget(budget)
    same(decoder.decode_batch([RGB_BYTES] * 100), kept)
    assert 0 < decoder.held_bytes <= budget
    decoder.set_idle_timeout(0.005)
    assert any(time.sleep(0.01) or decoder.held_bytes == 0 for _ in range(3000))


def test_memory_settings_are_checked_and_start_nothing():
    decoder = wavelith.Decoder("auto")
    decoder.set_memory_budget(0)
    decoder.trim()
    assert decoder.held_bytes == 0
    for wrong in (-1, math.nan):
        with pytest.raises(ValueError, match="at least 0"):
            decoder.set_idle_timeout(wrong)
    with pytest.raises(ValueError, match="nbytes"):
        decoder.set_memory_budget(-1)
