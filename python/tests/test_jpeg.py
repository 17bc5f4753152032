"""Plain JPEG files, against the checksums of libjpeg-turbo's samples."""

import zlib

import numpy as np
import pytest
import wavelith
from common import FIXTURES

CASES = [line.split() for line in (FIXTURES / "jpeg/expected.txt").read_text().splitlines()]


def test_a_mixed_batch_equals_libjpeg_turbo(decoder):
    images = decoder.decode_each([FIXTURES / "jpeg" / case[0] for case in CASES])
    found = [f"{zlib.crc32(np.asarray(image).tobytes()):08x}" for image in images]
    assert found == [case[5] for case in CASES]


def test_info_finds_a_long_profile():
    plain, profile = (FIXTURES / "jpeg/ycc_420.jpg").read_bytes(), bytes(range(250)) * 400
    pieces = [b"ICC_PROFILE\0" + bytes([1 + at, 2]) + profile[50_000 * at :][:50_000] for at in range(2)]
    segments = b"".join(b"\xff\xe2" + (2 + len(piece)).to_bytes(2) + piece for piece in pieces)
    info = wavelith.info(plain[:2] + segments + plain[2:])
    assert (info.codec, info.width, info.height, info.colour_space, info.max_reduce) == ("jpeg", 67, 51, "ycc", 3)
    assert info.icc_profile == profile


def test_a_cut_file_is_an_error_or_a_warning(decoder):
    cut = (FIXTURES / "jpeg/ycc_420.jpg").read_bytes()[:-200]
    with pytest.raises(wavelith.DecodeError, match="ends early"):
        wavelith.imread(cut, decoder=decoder)
    with pytest.warns(wavelith.DecodeWarning, match="ends early"):
        assert wavelith.imread(cut, decoder=decoder, lenient=True).shape == (51, 67, 3)
