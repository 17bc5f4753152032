"""Threads, signals, forks and the command."""

import multiprocessing
import pickle
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pytest
import wavelith
from common import GRAY_BYTES, RGB, RGB_BYTES, RGB_PATH, SLIDE_PATH, run_python, same, slide


def in_forked_child(work):
    context = multiprocessing.get_context("fork")
    ours, theirs = context.Pipe()
    child = context.Process(target=lambda: theirs.send(work()), daemon=True)
    child.start()
    assert ours.poll(30), "the child hangs or has died"
    return ours.recv()


def test_importing_starts_neither_cuda_nor_threads():
    code = """if True:
        import os, numpy
        threads = len(os.listdir("/proc/self/task"))
        import wavelith
        wavelith.Decoder()
        print(len(os.listdir("/proc/self/task")) - threads, "libcuda" in open("/proc/self/maps").read())
    """
    assert run_python(code).split() == ["0", "False"]


def test_cuda_without_a_driver_is_an_error():
    code = """if True:
        import wavelith
        try:
            wavelith.Decoder("cuda")
        except wavelith.DecodeError as error:
            print(error.kind, wavelith.cuda_device_count())
    """
    assert run_python(code, WAVELITH_CUDA_DRIVER="/nowhere/libcuda.so").split() == ["device", "0"]


CAPPED = """if True:
    import resource, numpy, wavelith
    from common import CUT_BYTES, RGB, RGB_BYTES, SLIDE_PATH, same
    cpu, slide = wavelith.Decoder("cpu", threads=2), wavelith.open(SLIDE_PATH)
    used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (used + (400 << 20),) * 2)
    try:
        {}
    except MemoryError:
        same(cpu.decode(RGB_BYTES), RGB)
        print("refused")
"""


@pytest.mark.parametrize(
    "call",
    [
        "cpu.decode_batch([RGB_BYTES] * 5_000_000)",
        "cpu.decode_batch([RGB_BYTES] * 100_000)",
        "cpu.decode_each([CUT_BYTES] * 1_000_000)",
        "slide.read_regions(numpy.zeros((3_000_000, 2), int), (1, 1), decoder=cpu)",
        "wavelith.Decoder('cpu', threads=4096).decode_batch([RGB_BYTES] * 100_000)",
    ],
)
def test_too_much_for_a_memory_cap_is_a_memory_error(call):
    assert run_python(CAPPED.format(call)).split() == ["refused"]


def test_the_gil_is_released():
    decoder, out = wavelith.Decoder("cpu", threads=1), np.zeros((400, 70, 130), np.uint8)
    worker = threading.Thread(target=decoder.decode_batch, args=([GRAY_BYTES] * len(out),), kwargs={"out": out})
    worker.start()
    seen = set()
    while worker.is_alive():
        seen.add(int(out.any(axis=(1, 2)).sum()))
    assert len(seen) > 10


@pytest.mark.parametrize("call", ["decode_batch", "decode_each"])
def test_ctrl_c_stops_a_long_batch(call):
    decoder = wavelith.Decoder("cpu", threads=1)
    decode, start = getattr(decoder, call), time.process_time()
    decode([GRAY_BYTES] * 100)
    whole_time, start = (time.process_time() - start) * 100, time.process_time()
    before = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.1)
        with pytest.raises(KeyboardInterrupt):
            decode([GRAY_BYTES] * 10_000)
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)
    assert time.process_time() - start < whole_time / 2
    same(decoder.decode(RGB_BYTES), RGB)


def test_decoders_pickle_to_one_for_each_process(decoder):
    first, second = (pickle.loads(pickle.dumps(decoder)) for _ in range(2))
    assert first is second
    assert first.device == decoder.device
    same(first.decode(RGB_BYTES), RGB)


def test_the_cpu_works_in_a_forked_child(cpu):
    file = wavelith.open(SLIDE_PATH)

    def decode():
        return np.stack([cpu.decode(file), wavelith.imread(file)])

    same(decode(), np.stack([slide()] * 2))
    same(in_forked_child(decode), np.stack([slide()] * 2))


def test_the_gpu_says_what_to_do_after_a_fork(cuda):
    pixels = cuda.decode(RGB_BYTES)

    def messages():
        calls = [lambda: cuda.decode(RGB_BYTES), lambda: wavelith.Decoder("cuda"), pixels.numpy]
        return [str(pytest.raises(RuntimeError, call).value) for call in calls]

    assert all("spawn" in message for message in in_forked_child(messages))
    same(cuda.decode(RGB_BYTES), RGB)


def test_the_command(tmp_path):
    def run(*arguments):
        return subprocess.run(
            [Path(sys.executable).with_name("wavelith"), *arguments], check=False, capture_output=True
        ).returncode

    assert run("decode", RGB_PATH, "-o", tmp_path / "out.npy") == 0
    same(np.load(tmp_path / "out.npy"), RGB)
    assert (run("info", tmp_path / "absent"), run("nonsense")) == (1, 2)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_the_command_and_leaves_no_file(tmp_path, number):
    imagecodecs = pytest.importorskip("imagecodecs", reason="imagecodecs is not installed")
    # Only the declared size grows, so this is quick to make and slow to write.
    small = imagecodecs.jpeg2k_encode(np.full((64, 64), 1 << 15, np.uint16), codecformat="j2k")
    (tmp_path / "in.j2k").write_bytes(small.replace((64).to_bytes(4) * 2, (10_000).to_bytes(4) * 2))
    command = [sys.executable, "-m", "wavelith", "decode", "in.j2k", "-o", "out.png", "--device", "cpu"]
    # A test that runs in the background would pass on an ignored SIGINT.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    with subprocess.Popen(command, cwd=tmp_path) as program:
        signal.signal(signal.SIGINT, before)
        while len(list(tmp_path.iterdir())) == 1 and program.poll() is None:
            time.sleep(0.001)
        program.send_signal(number)
    assert (program.returncode, [path.name for path in tmp_path.iterdir()]) == (-number, ["in.j2k"])
