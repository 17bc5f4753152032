"""More open files than the process has descriptors."""

import pytest
from common import run_python

PRELUDE = """
import errno, os, resource, shutil, threading
import numpy as np, pytest, wavelith
from common import RGB, RGB_PATH, SLIDE_PATH, same, slide
resource.setrlimit(resource.RLIMIT_NOFILE, (256, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
os.chdir(os.environ["FOLDER"])
decoder = wavelith.Decoder("cpu", threads=4)

def opened_copy(name):
    return wavelith.open(shutil.copy(RGB_PATH, name))

def crowd(count=1000):
    return [wavelith.open(SLIDE_PATH) for _ in range(count)]

def take_all_descriptors():
    taken = []
    with pytest.raises(OSError, match="Too many open files"):
        while True:
            taken.append(os.open(os.devnull, os.O_RDONLY))
    return taken
"""


@pytest.fixture
def run(tmp_path):
    return lambda code: run_python(PRELUDE + code, FOLDER=str(tmp_path))


def test_thousands_of_files_are_read_by_threads_and_children(run):
    run("""
files = crowd(5000)
assert len(os.listdir("/dev/fd")) < 128 + 16
wanted, sound = np.stack([slide()[8:16, :8]] * len(files)), []
def read():
    pixels = decoder.decode_batch([wavelith.Item(file, region=(0, 8, 8, 8)) for file in files])
    sound.append(np.array_equal(pixels, wanted))
read()
threads = [threading.Thread(target=read) for _ in range(2)]
for thread in threads:
    thread.start()
if (child := os.fork()) == 0:
    read()
    os._exit(0 if all(sound) else 1)
for thread in threads:
    thread.join()
assert os.waitpid(child, 0)[1] == 0 and sound == [True] * 3
""")


def test_a_file_outlives_its_name_and_the_working_folder(run):
    run("""
deleted, replaced, relative = map(opened_copy, "abc")
for _ in range(300):
    decoder.decode(RGB_PATH)
os.remove("a")
os.replace(shutil.copy(SLIDE_PATH, "new"), "b")
os.chdir("/")
others = crowd()
for file in (deleted, replaced, relative):
    same(decoder.decode(file), RGB)
""")


def test_a_file_that_changed_while_it_had_no_descriptor_is_an_error(run):
    run("""
rewritten, replaced, deleted = map(opened_copy, "abc")
others = crowd()
with open("a", "r+b") as file:
    file.write(b"x")
os.replace(shutil.copy2("b", "new"), "b")
os.remove("c")
for file in (rewritten, replaced):
    with pytest.raises(OSError, match="has changed since it was opened"):
        decoder.decode(file, lenient=True)
with pytest.raises(FileNotFoundError, match="cannot open it again"):
    decoder.decode(deleted)
""")


def test_the_cache_makes_room_when_the_process_has_no_descriptor_left(run):
    run("""
files = crowd(20)
same(decoder.decode(RGB_PATH), RGB)
taken = take_all_descriptors()
same(decoder.decode(RGB_PATH), RGB)
same(decoder.decode(files[0]), slide())
""")


def test_a_lack_of_descriptors_is_not_skipped_as_damage(run):
    run("""
import sys, types
# Failures are sorted without PyTorch's help, so this runs where it is not installed.
sys.modules["torch"] = types.SimpleNamespace(from_dlpack=np.from_dlpack, Tensor=np.ndarray)
import wavelith.torch
def batches(items):
    return list(wavelith.torch.batches(items, 2, decoder=decoder, on_error="skip"))
assert len(batches([RGB_PATH])) == 1
firsts = [RGB_PATH, RGB_PATH.read_bytes(), b"damaged"]
taken = take_all_descriptors()
for first in firsts:
    with pytest.raises(OSError, match="Too many open files"):
        batches([first, RGB_PATH])
""")
