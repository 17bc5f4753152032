"""File objects, paths, and what the system says when reading fails."""

import errno
import io
import os
import pickle
import tempfile
import zipfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tifffile
import wavelith
from common import RGB, RGB_BYTES, RGB_PATH, same


def test_every_call_takes_a_file_object_again_and_again(decoder):
    embedded = io.BytesIO(b"header" + RGB_BYTES)
    embedded.seek(6)
    with RGB_PATH.open("rb") as plain, tempfile.NamedTemporaryFile() as wrapped:
        wrapped.write(RGB_BYTES)
        wrapped.seek(0)
        for file in (plain, embedded, wrapped):
            assert wavelith.info(file).width == 35
            same(wavelith.imread(file), RGB)
            same(decoder.decode(file), RGB)
            same(decoder.decode_batch([file, wavelith.Item(file, frame=0)]), np.stack([RGB] * 2))


def test_a_file_object_that_cannot_give_the_image_says_why(cpu):
    reader, writer = os.pipe()
    os.write(writer, RGB_BYTES)
    os.close(writer)
    with open(reader, "rb") as pipe, RGB_PATH.open("rb") as spent, RGB_PATH.open() as text:
        same(cpu.decode(pipe), RGB)
        spent.read()
        for call in (cpu.decode, wavelith.imread):
            for file in (pipe, spent):
                with pytest.raises(wavelith.DecodeError, match="at its end"):
                    call(file)
            with pytest.raises(TypeError, match="mode 'rb'"):
                call(text)
            with pytest.raises(wavelith.DecodeError, match="empty"):
                call(io.BytesIO())


NOISE = np.random.default_rng(1).integers(0, 256, (2048, 2048), np.uint8)


class Noise(io.BytesIO):
    """A TIFF file after a header. It counts the bytes that are read, gives few at a time, and can fail."""

    count, failure = 0, None

    def __init__(self):
        tifffile.imwrite(tiff := io.BytesIO(), NOISE, tile=(64, 64))
        super().__init__(b"header" + tiff.getvalue())
        self.seek(6)

    def read(self, size=-1):
        if self.failure and size:
            raise self.failure
        data = super().read(min(size, 10_000))
        self.count += len(data)
        return data


def test_a_lazy_file_object_is_read_on_demand(decoder):
    source = Noise()
    file = wavelith.open(source, lazy=True)
    same(file.read_region((1000, 1000), (50, 50), decoder=decoder).numpy(), NOISE[1000:1050, 1000:1050])
    assert source.count < NOISE.nbytes / 16
    same(wavelith.imread(wavelith.open(file, series=0)), NOISE)
    same(wavelith.imread(pickle.loads(pickle.dumps(file))), NOISE)


def test_lazy_members_of_an_archive_are_read_by_many_threads(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("noise", Noise().getvalue()[6:])
        archive.writestr("rgb", RGB_BYTES, zipfile.ZIP_DEFLATED)
    with zipfile.ZipFile(tmp_path / "a.zip") as archive, ThreadPoolExecutor(4) as pool:
        noise, rgb = (wavelith.open(archive.open(name), lazy=True) for name in ("noise", "rgb"))
        calls = [pool.submit(call, file) for file in (noise, rgb) * 2 for call in (wavelith.imread, wavelith.info)]
        for call, wanted in zip(calls[::2], (NOISE, RGB) * 2, strict=True):
            same(call.result(), wanted)


def test_lazy_members_of_an_archive_are_read_in_turns(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        for name in "ab":
            archive.writestr(name, Noise().getvalue()[6:])
    with zipfile.ZipFile(tmp_path / "a.zip") as archive:
        files = [wavelith.open(archive.open(name), lazy=True) for name in "ab"]
        for top, file in zip(range(0, 1200, 300), files * 2, strict=True):
            same(file.read_region((0, top), (50, 50)).numpy(), NOISE[top : top + 50, :50])


def test_a_lazy_file_object_that_fails_says_why():
    file = wavelith.open(source := Noise(), lazy=True)
    cases = [(OSError(errno.ETIMEDOUT, ""), TimeoutError, "timed out"), (KeyError("gone"), OSError, "KeyError: 'gone'")]
    for source.failure, builtin, text in [*cases, (MemoryError(), MemoryError, None)]:
        with pytest.raises(builtin, match=text):
            wavelith.imread(file, lenient=True)
    source.seek(6)
    source.failure = KeyboardInterrupt()
    with pytest.raises(KeyboardInterrupt):
        wavelith.open(source, lazy=True)
    source.failure = None
    if (child := os.fork()) == 0:
        try:
            wavelith.imread(file)
        except OSError as error:
            os._exit("open it again" not in str(error))
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0
    same(wavelith.imread(file), NOISE)
    reader, writer = os.pipe()
    with open(reader, "rb") as pipe, open(writer, "wb"), pytest.raises(ValueError, match="can seek"):
        wavelith.open(pipe, lazy=True)


def test_an_os_error_has_its_number_and_class(decoder, tmp_path):
    cases = [
        (tmp_path / "absent", errno.ENOENT, FileNotFoundError),
        (RGB_PATH / "below", errno.ENOTDIR, NotADirectoryError),
        (tmp_path, errno.EISDIR, IsADirectoryError),
    ]
    calls = [
        wavelith.open,
        decoder.decode,
        lambda path: decoder.decode_batch([RGB_PATH, path]),
        lambda path: decoder.decode_each([path]),
    ]
    for path, number, builtin in cases:
        for call in calls:
            with pytest.raises(builtin, match=path.name) as raised:
                call(path)
            for error in (raised.value, pickle.loads(pickle.dumps(raised.value))):
                assert isinstance(error, builtin)
                assert (error.errno, error.kind, str(error)) == (number, "io", raised.value.args[0])


def test_an_absolute_path_needs_no_working_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tmp_path.rmdir()
    same(wavelith.imread(RGB_PATH), RGB)
    same(wavelith.imread((str(RGB_PATH), 0, len(RGB_BYTES))), RGB)
