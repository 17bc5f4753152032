"""The program writes a large level a strip at a time."""

import subprocess
import sys

import imagecodecs
import numpy as np
import pytest
import tifffile

TILE, ACROSS, DOWN = 240, 26, 31
WIDTH, HEIGHT = TILE * ACROSS - 101, TILE * DOWN - 37
KINDS = np.random.default_rng(0).integers(0, 1 << 16, (5, 15, 15, 3), np.uint16).repeat(16, 1).repeat(16, 2)
CHOICE = np.random.default_rng(1).integers(0, len(KINDS), (DOWN, ACROSS))


def write_slide(path, damaged=False):
    """260 MiB of pixels, in tiles of a few kinds."""
    coded = [imagecodecs.zstd_encode(kind) for kind in KINDS]
    tiles = [coded[kind] for kind in CHOICE.flat]
    tiles[-2] = b"damaged" if damaged else tiles[-2]
    options = {"dtype": "uint16", "tile": (TILE, TILE), "compression": "zstd", "photometric": "rgb"}
    tifffile.imwrite(path, iter(tiles), shape=(HEIGHT, WIDTH, 3), **options)
    return path


def decode(*words):
    command = [sys.executable, "-m", "wavelith", "decode", "--device", "cpu", "--threads", "2", *map(str, words)]
    done = subprocess.run(command, check=False, capture_output=True, text=True)
    return done.returncode, done.stderr


def assert_shows(array, x=0, y=0):
    assert array.shape == (HEIGHT - y, WIDTH - x, 3)
    for row, kinds in enumerate(CHOICE):
        wanted = np.hstack(KINDS[kinds])[max(y - row * TILE, 0) : HEIGHT - row * TILE, x:WIDTH]
        assert np.array_equal(array[max(row * TILE - y, 0) :][: len(wanted)], wanted), row


def test_tiff_is_tiled_and_exact(tmp_path):
    out = tmp_path / "out.tif"
    assert decode(write_slide(tmp_path / "in.tif"), "-o", out) == (0, "")
    with tifffile.TiffFile(out) as file:
        assert file.is_bigtiff and file.pages.first.tile == (TILE, TILE)
        assert_shows(file.asarray())
    out.unlink()


def test_npy_of_a_region_is_exact(tmp_path):
    out, region = tmp_path / "out.npy", f"3,7,{WIDTH - 3},{HEIGHT - 7}"
    assert decode(write_slide(tmp_path / "in.tif"), "--region", region, "-o", out) == (0, "")
    assert_shows(np.load(out, mmap_mode="r"), 3, 7)
    out.unlink()


@pytest.mark.parametrize("name", ["out.tif", "out.npy"])
def test_damage_in_the_last_strip_leaves_what_was_there(tmp_path, name):
    (out := tmp_path / name).write_bytes(b"old")
    status, message = decode(write_slide(tmp_path / "in.tif", damaged=True), "-o", out)
    assert status == 1 and f"tile {ACROSS * DOWN - 2}" in message and "cannot write" not in message
    assert out.read_bytes() == b"old" and len(list(tmp_path.iterdir())) == 2


def test_a_given_limit_holds_for_all_strips_together(tmp_path):
    status, message = decode(write_slide(tmp_path / "in.tif"), "--max-bytes", 200 << 20, "-o", tmp_path / "out.npy")
    assert status == 1 and "over the limit of 209715200" in message
