"""Scenes, axes and whole stacks. `fixtures/make_tiff.py` makes the files."""

import pickle
import shutil

import numpy as np
import pytest
import wavelith
from common import FIXTURES, RGB, RGB_PATH, pattern, same

TIFFS = FIXTURES / "tiff"
OME = TIFFS / "scenes.ome.tif"


def planes(count, first=0, size=(16, 12)):
    return np.stack([pattern("uint16", 1, first + plane, size) for plane in range(count)])


def test_an_ome_image_is_a_scene(decoder):
    cells = wavelith.open(OME, scene=0)
    assert (cells.scene, cells.scene_count, cells.series_count, cells.series_name) == (0, 3, 15, "cells")
    assert list(cells.axes.items()) == [("T", 2), ("Z", 3), ("C", 2)]
    assert (cells.channel_names, cells.plane_at(t=1, z=2), cells.plane_at(c=1)) == (["DAPI", "GFP"], 10, 1)
    assert cells.metadata.spacing == pytest.approx((0.00025, 0.0005, 0.002))
    pixels = cells.read(decoder=decoder)
    assert pixels.device == decoder.device
    same(pixels.numpy(), planes(12))
    same(wavelith.imread(OME, scene=0, level=1, decoder=decoder), planes(12, 12, (8, 6)))
    same(wavelith.imread(cells, plane=7), planes(12)[7])


def test_samples_that_are_stored_apart_are_channels():
    colour = wavelith.open(OME, scene=1)
    assert (colour.axes, colour.series, wavelith.info(OME, scene=1).planes) == ({"Z": 2, "C": 3}, 12, 6)
    same(colour.read(), planes(6, 24))
    assert wavelith.open(OME, series=14).series_name == "label"
    same(wavelith.imread(OME, scene=2), pattern("uint8", 3, 30, (16, 12)))


def test_one_page_of_an_image_warns_unless_it_was_chosen():
    for read in [wavelith.imread, wavelith.Decoder("cpu").decode, lambda path: wavelith.open(path).read()]:
        with pytest.warns(wavelith.DecodeWarning, match="12 pages.*scene=0"):
            same(read(OME), planes(1)[0])
    with pytest.warns(wavelith.DecodeWarning) as caught:
        wavelith.open(OME).read_regions([(0, 0)] * 5, (4, 4))
    assert len(caught) == 1
    same(wavelith.imread(OME, series=0), planes(1)[0])
    assert wavelith.open(OME, series=3).scene is None


def test_choices_that_do_not_exist_are_named():
    cells = wavelith.open(OME, scene=0)
    for call, words in [
        (lambda: wavelith.open(OME, scene=3), "no scene 3"),
        (lambda: wavelith.open(OME, series=15), "no series 15"),
        (lambda: wavelith.open(OME, series=0, scene=0), "not both"),
        (lambda: cells.plane_at(z=3), "no Z=3"),
        (lambda: cells.read(max_bytes=1000), "12 planes"),
    ]:
        with pytest.raises(wavelith.DecodeError, match=words):
            call()
    with pytest.raises(TypeError, match="'q'"):
        cells.plane_at(q=0)


def test_a_single_picture_is_read_without_an_axis_of_planes():
    file = wavelith.open(RGB_PATH, scene=0)
    assert (file.axes, file.channel_names, file.plane_at()) == ({}, [], 0)
    same(file.read(), RGB)


def test_a_scene_outlasts_pickling_and_dask():
    colour = pickle.loads(pickle.dumps(wavelith.open(OME, scene=1)))
    same(wavelith.imread(colour), planes(6, 24))
    pytest.importorskip("dask")
    from wavelith.dask import imread

    same(imread(colour).compute(), planes(6, 24))
    same(imread(OME, scene=0, level=1).compute(), planes(12, 12, (8, 6)))


def test_other_stacks_have_axes_too():
    for name, axes in [("channels.czi", [("C", 2), ("Z", 3)]), ("imagej.tif", [("Z", 3), ("C", 2)])]:
        file = wavelith.open(TIFFS / name, scene=0)
        assert list(file.axes.items()) == axes
        assert file.metadata.spacing == pytest.approx((0.00025, 0.0005, 0.002))
        same(file.read(), planes(6))
    assert wavelith.open(TIFFS / "channels.czi").channel_names == ["DAPI", "GFP"]


def test_ndpi_opens_at_its_central_focal_plane():
    path = TIFFS / "depths.ndpi"
    assert wavelith.open(path, scene=0).axes == {"Z": 3}
    same(wavelith.imread(path, scene=0), np.stack([wavelith.imread(path, series=each) for each in [2, 0, 1]]))
    assert wavelith.open(path).series_name == "page 1"


@pytest.mark.parametrize("name", ["set_0.ome.tif", "set_1.ome.tif"])
def test_any_file_of_a_set_gives_the_whole_image(name):
    same(wavelith.imread(TIFFS / name, scene=0), planes(4))


def test_a_missing_file_fails_only_its_planes(tmp_path):
    alone = shutil.copy(TIFFS / "set_0.ome.tif", tmp_path)
    same(wavelith.imread(alone, scene=0, plane=1), planes(4)[1])
    with pytest.raises(wavelith.DecodeError, match=r"set_1\.ome\.tif.*no such file"):
        wavelith.imread(alone, scene=0)
    with pytest.warns(wavelith.DecodeWarning, match="left blank"):
        same(wavelith.imread(alone, scene=0, lenient=True), np.concatenate([planes(2), 0 * planes(2)]))
    with pytest.raises(wavelith.DecodeError, match="opened by its path"):
        wavelith.imread((TIFFS / "set_0.ome.tif").read_bytes(), scene=0)
    shutil.copy(alone, tmp_path / "set_1.ome.tif")
    with pytest.raises(wavelith.DecodeError, match="another set"):
        wavelith.imread(alone, scene=0)


def test_a_file_names_nothing_outside_its_folder(tmp_path):
    shutil.copy(TIFFS / "set_1.ome.tif", tmp_path / "_1.ome.tif")
    path = tmp_path / "inner/set_0.ome.tif"
    path.parent.mkdir()
    path.write_bytes((TIFFS / "set_0.ome.tif").read_bytes().replace(b"set_1.ome", b"../_1.ome"))
    with pytest.raises(wavelith.DecodeError, match="its own folder"):
        wavelith.imread(path, scene=0)
