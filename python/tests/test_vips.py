"""Files from libvips. `fixtures/make_vips.py` makes them."""

import runpy

import numpy as np
import pytest
import wavelith
from common import FIXTURES, same

SLIDE, TILED = FIXTURES / "vips/ycbcr_as_rgb.tif", FIXTURES / "vips/tiled_420.jp2"
gradient = runpy.run_path(FIXTURES / "make_vips.py")["gradient"]


def distance(pixels):
    return np.abs(pixels.astype(int) - gradient(len(pixels))).max()


def test_ycbcr_that_is_tagged_as_rgb_is_converted(decoder):
    assert distance(wavelith.imread(SLIDE, decoder=decoder)) <= 4
    assert distance(wavelith.imread(SLIDE, decoder=decoder, colour="unchanged")) > 50


@pytest.mark.parametrize("threads", [2, 16])
def test_threads_share_tiles_with_halved_chroma(threads):
    alone = wavelith.imread(TILED, decoder=wavelith.Decoder("cpu", threads=1))
    assert distance(alone) <= 9  # the error of libvips' own reading of this lossy file
    same(wavelith.imread(TILED, decoder=wavelith.Decoder("cpu", threads=threads)), alone)


def test_a_default_resolution_is_not_enlarged_from():
    slide = wavelith.open(SLIDE)
    with pytest.raises(ValueError, match=r"1000\.0 microns a pixel.*source_mpp"):
        slide.read_region((0, 0), (16, 16), mpp=0.5)
    same(slide.read_region((0, 0), (16, 16), mpp=0.5, source_mpp=0.5), wavelith.imread(SLIDE)[:16, :16])
