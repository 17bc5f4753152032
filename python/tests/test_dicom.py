"""DICOM files and folders, against pydicom."""

import os
import pickle
import shutil
import zlib

import numpy as np
import pytest
import wavelith
from common import FIXTURES, pattern, run_python, same

pydicom = pytest.importorskip("pydicom", reason="pydicom is not installed")

DICOM = FIXTURES / "dicom"
VOLUME = np.stack([pattern("int16", 1, plane, (21, 13)) for plane in range(4)])


@pytest.mark.filterwarnings("ignore:The number of bytes of pixel data")
@pytest.mark.parametrize(
    "name",
    ["implicit", "big", "deflated", "excess", "unused_bits", "planar", "swapped_pairs", "bits", "uint32", "float32"]
    + ["float64", "palette", "short_lut"],
)
def test_uncompressed_files_equal_pydicom(name, decoder):
    wanted = pydicom.dcmread(DICOM / f"{name}.dcm").pixel_array
    same(wavelith.imread(DICOM / f"{name}.dcm", decoder=decoder), wanted.astype(wanted.dtype.name))


def test_ybr_becomes_rgb(decoder):
    wanted = pydicom.dcmread(DICOM / "ybr_422.dcm").pixel_array
    assert np.abs(wavelith.imread(DICOM / "ybr_422.dcm", decoder=decoder).astype(int) - wanted).max() <= 1


def test_a_folder_is_a_volume_that_pickles(decoder):
    file = pickle.loads(pickle.dumps(wavelith.open(DICOM / "stack", scene=0)))
    same(wavelith.imread(file, decoder=decoder), VOLUME)
    assert (file.format, file.metadata.spacing, file.metadata.windows) == ("dicom", (0.25, 0.5, 2.5), ((40, 400),))
    same(np.array(file.metadata.affine) @ [4, 2, 3, 1], np.array([2.5, 21, 29, 1]))
    film = wavelith.open(DICOM / "stack", scene=2).metadata
    assert (film.spacing, film.affine, film.windows) == (None, None, None)


def write_slices(folder, depths):
    """Slices that differ only in place, Instance Number and value: they even share their UID."""
    dataset = pydicom.dcmread(DICOM / "stack/c")
    for index, depth in enumerate(depths):
        dataset.ImagePositionPatient, dataset.InstanceNumber = [-depth, 0, 0], index
        dataset.PixelData = np.full((13, 21), index, "<i2").tobytes()
        dataset.save_as(folder / str(index))


def test_repeated_positions_are_volumes(tmp_path):
    write_slices(tmp_path, [2, 2, 0, 0, 1, 1])
    assert wavelith.imread(tmp_path)[:, 0, 0].tolist() == [2, 4, 0, 3, 5, 1]
    file = wavelith.open(tmp_path)
    assert (file.axes, file.metadata.spacing[2]) == ({"T": 2, "Z": 3}, 1)


def test_uneven_slices_warn_once(tmp_path):
    write_slices(tmp_path, [0, 1, 3])
    with pytest.warns(wavelith.DecodeWarning, match="unevenly spaced, from 1.000 to 2.000 mm") as caught:
        wavelith.open(tmp_path).read()
    assert len(caught) == 1


def test_each_slice_has_its_own_rescale(decoder):
    with pytest.warns(wavelith.DecodeWarning, match="3 scenes; choose with scene="):
        volume = wavelith.open(DICOM / "stack").read(decoder=decoder, rescale=True)
    same(volume, (VOLUME - np.arange(4)[:, None, None]).astype("float32"))


def test_info_describes_a_video():
    info = wavelith.info(DICOM / "video.dcm")
    assert (info.codec, info.width, info.height, info.channels, info.planes) == ("unknown", 21, 13, 3, 30)
    assert "H.264" in info.obstacle


def test_more_slices_than_descriptors(tmp_path):
    write_slices(tmp_path, range(0, -300, -1))
    code = f"""
import resource, wavelith
resource.setrlimit(resource.RLIMIT_NOFILE, (128, 128))
print(wavelith.imread({str(tmp_path)!r})[:, 0, 0].tolist())
"""
    assert run_python(code).strip() == str(list(range(299, -1, -1)))


@pytest.mark.filterwarnings("ignore::wavelith.DecodeWarning")
def test_other_entries_are_passed_over_and_damaged_ones_named(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    shutil.copytree(DICOM / "slide", tmp_path / "below")
    (tmp_path / "empty").touch()
    with pytest.raises(IsADirectoryError, match="holds no DICOM pictures"):
        wavelith.open(tmp_path)
    write_slices(tmp_path, range(3))
    assert wavelith.open(tmp_path).damage is None
    os.truncate(tmp_path / "2", 301)
    file = wavelith.open(tmp_path)
    assert file.planes == 2
    assert ": 2: the file is truncated" in file.damage
    with pytest.warns(wavelith.DecodeWarning, match=": 2: the file is truncated"):
        file.read()
    os.truncate(tmp_path / "1", (tmp_path / "1").stat().st_size - 9)
    with pytest.raises(wavelith.DecodeError, match="frame 1: 1: the file is truncated"):
        wavelith.imread(tmp_path)


def test_each_slide_of_a_folder_has_its_own_label(tmp_path):
    openslide = pytest.importorskip("wavelith.openslide", reason="Pillow is not installed")
    shutil.copytree(DICOM / "slide", tmp_path, dirs_exist_ok=True)
    for path in (DICOM / "channels").iterdir():
        dataset = pydicom.dcmread(path)
        dataset.SeriesInstanceUID = "1.1"
        dataset.save_as(tmp_path / path.name)
    names = [sorted(wavelith.open(tmp_path, scene=scene).associated) for scene in range(2)]
    assert names == [[], ["label", "macro", "thumbnail"]]
    slide = openslide.OpenSlide(tmp_path / "3")
    assert slide.level_dimensions == ((70, 50), (35, 25))
    same(np.asarray(slide.read_region((0, 0), 0, (70, 50)))[..., :3], pattern("uint8", 3))


@pytest.mark.parametrize(("name", "options"), [("luts", {"rescale": True}), ("segmented_palette", {"channels": "rgb"})])
def test_tables_are_read_as_pydicom_reads_them(name, options):
    dataset = pydicom.dcmread(DICOM / f"{name}.dcm")
    if name == "luts":
        wanted = pydicom.pixels.apply_modality_lut(dataset.pixel_array, dataset)
    else:
        wanted = pydicom.pixels.apply_color_lut(dataset.pixel_array, dataset) >> 8
    np.testing.assert_array_equal(wavelith.imread(DICOM / f"{name}.dcm", **options), wanted)


def test_a_slice_without_its_pixels_is_named(tmp_path):
    write_slices(tmp_path, range(3))
    (tmp_path / "._0.dcm").write_bytes(b"hidden")
    assert wavelith.open(tmp_path).damage is None
    data = (tmp_path / "0").read_bytes()
    for end in [0, 100, data.rindex(b"\xe0\x7f\x10\0")]:
        (tmp_path / "cut.dcm").write_bytes(data[:end])
        assert "cut.dcm" in wavelith.open(tmp_path).damage


def test_a_deflated_data_set_must_reach_its_end():
    data = (DICOM / "deflated.dcm").read_bytes()
    start = 144 + int.from_bytes(data[140:144], "little")
    packer = zlib.compressobj(wbits=-15)
    endless = data[:start] + packer.compress(zlib.decompress(data[start:], -15)) + packer.flush(zlib.Z_SYNC_FLUSH)
    with pytest.raises(wavelith.DecodeError, match="data set is damaged"):
        wavelith.imread(endless)
    with pytest.warns(wavelith.DecodeWarning, match="data set is damaged"):
        same(wavelith.imread(endless, lenient=True), wavelith.imread(data))


def test_rle_runs_past_the_picture_warn(tmp_path):
    dataset = pydicom.dcmread(DICOM / "stack/c")
    dataset.compress(pydicom.uid.RLELossless, encoding_plugin="pydicom")
    dataset.Rows -= 1
    dataset.save_as(tmp_path / "long.dcm")
    with pytest.warns(wavelith.DecodeWarning, match="holds 21 bytes more"):
        wavelith.imread(tmp_path / "long.dcm")
