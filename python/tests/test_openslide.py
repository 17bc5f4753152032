"""The stand-in, against OpenSlide: on a slide of its own, and on those in the folder WAVELITH_SLIDES."""

import os
import pickle
from pathlib import Path

import numpy as np
import pytest
import wavelith
from common import FIXTURES, SLIDE_PATH, pattern, same, slide

openslide = pytest.importorskip("openslide")
stand_in = pytest.importorskip("wavelith.openslide")
deepzoom = pytest.importorskip("openslide.deepzoom")
OTHERS = sorted(Path(os.environ["WAVELITH_SLIDES"]).iterdir()) if "WAVELITH_SLIDES" in os.environ else []


@pytest.fixture(scope="module")
def svs(tmp_path_factory):
    tifffile, path = pytest.importorskip("tifffile"), tmp_path_factory.mktemp("slides") / "jpeg.svs"
    picture = pattern("uint8", 3, size=(400, 304))
    with tifffile.TiffWriter(path) as file:

        def write(pixels, text, **settings):
            file.write(pixels, description=f"Aperio Image Library\n{text}", metadata=None, **settings)

        write(picture, "400x304|AppMag = 20|MPP = 0.5", tile=(64, 64), compression="jpeg")
        write(picture[::8, ::8], "thumbnail")
        write(picture[::4, ::4], "100x76", tile=(64, 64), compression="jpeg")
        write(picture[:20, :30], "label 30x20", subfiletype=1, compression="lzw")
    return path


def is_slide(path):
    """Whether OpenSlide opens it, and its samples have 8 bits."""
    try:
        return bool(openslide.OpenSlide(path)) and wavelith.info(path).dtype == "uint8"
    except openslide.OpenSlideError:
        return False


@pytest.fixture(params=[None, *filter(is_slide, [*FIXTURES.glob("tiff/*"), *OTHERS])], ids=str)
def both(request, svs):
    path = request.param or svs
    with stand_in.OpenSlide(path) as ours, openslide.OpenSlide(path) as theirs:
        yield ours, theirs


def test_the_facts_are_openslides(both):
    ours, theirs = both
    assert (ours.level_dimensions, ours.dimensions) == (theirs.level_dimensions, theirs.dimensions)
    assert ours.level_downsamples == pytest.approx(theirs.level_downsamples)
    for downsample in [0.5, 1, 3.9, 4.1, 1000]:
        assert ours.get_best_level_for_downsample(downsample) == theirs.get_best_level_for_downsample(downsample)
    assert ours.properties["openslide.vendor"] == theirs.properties["openslide.vendor"]
    for name in ["mpp-x", "mpp-y", "objective-power", "level-count", "level[0].width", "icc-size"]:
        if (value := theirs.properties.get(f"openslide.{name}")) is not None:
            assert float(ours.properties[f"openslide.{name}"]) == pytest.approx(float(value)), name
    assert list(ours.associated_images) == list(theirs.associated_images)
    for name, image in theirs.associated_images.items():
        same(ours.associated_images[name], np.asarray(image))


def difference(ours, theirs):
    assert (ours.mode, ours.size) == (theirs.mode, theirs.size)
    return np.abs(np.asarray(ours, int) - theirs)


def test_regions_are_openslides(both):
    ours, theirs = both
    width, height = theirs.dimensions
    most = int(ours._info.codec == "jpeg2000")  # Lossy decoders may round differently.
    for corner in [(0, 0), (width // 2 + 1, height // 3), (-20, -8), (width - 40, height - 30), (width + 9, 0)]:
        assert difference(*(each.read_region(corner, 0, (90, 70)) for each in both)).max() <= most
        for level in range(1, theirs.level_count):
            assert difference(*(each.read_region(corner, level, (90, 70)) for each in both)).mean() < 1
    for level, size in [(theirs.level_count, (4, 4)), (0, (0, 3))]:
        assert ours.read_region((0, 0), level, size).tobytes() == theirs.read_region((0, 0), level, size).tobytes()


def test_deep_zoom_tiles_are_openslides(both):
    ours, theirs = (deepzoom.DeepZoomGenerator(each, 62) for each in both)
    assert ours.level_tiles == theirs.level_tiles
    for level, (columns, rows) in enumerate(theirs.level_tiles):
        for address in {(0, 0), (columns // 2, rows // 2), (columns - 1, rows - 1)}:
            assert difference(ours.get_tile(level, address), theirs.get_tile(level, address)).mean() < 1


def test_absent_tiles_are_transparent_whatever_the_cache_holds():
    wanted = np.dstack([slide(), np.where(slide(0)[..., 0] == slide(1)[..., 0], 255, 0)]).astype(np.uint8)
    ours = stand_in.OpenSlide(SLIDE_PATH)
    for capacity in [0, 5000, 1 << 20]:
        ours.set_cache(stand_in.OpenSlideCache(capacity))
        for each in [ours, ours, pickle.loads(pickle.dumps(ours))]:
            same(each.read_region((0, 0), 0, ours.dimensions), wanted)
    same(ours.get_thumbnail((100, 100)), slide(255))


def test_errors_are_openslides(tmp_path):
    (tmp_path / "text").write_text("no slide")
    for name in ["text", "missing"]:
        assert stand_in.OpenSlide.detect_format(tmp_path / name) is None
        with pytest.raises(openslide.OpenSlideUnsupportedFormatError):
            stand_in.OpenSlide(tmp_path / name)
    with stand_in.OpenSlide(SLIDE_PATH) as ours, pytest.raises(openslide.OpenSlideError):
        ours.read_region((0, 0), 0, (-1, 1))
    with pytest.raises(ValueError, match="closed"):
        ours.read_region((0, 0), 0, (1, 1))
