"""File objects, paths, and what the system says when reading fails."""

import errno
import io
import os
import pickle
import tempfile

import numpy as np
import pytest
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
