"""The pydicom plug-in."""

import numpy as np
import pytest
import wavelith
from common import CONTAINERS, GRAY, GRAY_BYTES, pattern, same

pydicom = pytest.importorskip("pydicom", reason="pydicom is not installed")
plugin = pytest.importorskip("wavelith.pydicom")


@pytest.fixture(autouse=True)
def registered(decoder):
    plugin.register(decoder)


def read(dataset, **options):
    return pydicom.pixels.pixel_array(dataset, decoding_plugin="wavelith", **options)


def load(name):
    return pydicom.dcmread(CONTAINERS / name, force=True)


@pytest.mark.parametrize(("number", "name"), [(90, "ct"), (91, "ct"), (201, "ht"), (202, "ht"), (203, "ht")])
def test_the_five_transfer_syntaxes(number, name):
    dataset = load(f"{name}.dcm")
    dataset.file_meta.TransferSyntaxUID = f"1.2.840.10008.1.2.4.{number}"
    same(read(dataset), pattern("int16"))


def test_frames_signs_and_colours():
    same(read(load("stack_empty_table.dcm")), np.stack([pattern("uint16", plane=plane) for plane in range(3)]))
    same(read(load("sign_mismatch.dcm")), pattern("int16"))
    same(read(load("ybr_full.dcm"), raw=True), pattern("uint8", 3))
    planar = load("jp2_no_preamble.dcm")
    planar.PlanarConfiguration = 1
    same(read(planar), pattern("uint8", 3))


def test_frames_that_differ_from_the_dataset():
    dataset = load("stack_basic_table.dcm")
    dataset.BitsAllocated = dataset.BitsStored = 8
    with pytest.raises(RuntimeError, match="do not fit"):
        read(dataset)
    dataset.PixelData, dataset.NumberOfFrames = pydicom.encaps.encapsulate([GRAY_BYTES]), 1
    dataset.Columns, dataset.Rows = GRAY.shape
    with pytest.raises(RuntimeError, match="the dataset says"):
        read(dataset)
    dataset.Rows, dataset.Columns, dataset.BitsAllocated = *GRAY.shape, 16
    same(read(dataset), GRAY.astype(np.uint16))


def holding(name, photometric):
    """A dataset of one colour frame."""
    frame = (CONTAINERS.parent / "j2k" / name).read_bytes()
    dataset = load("ybr_full.dcm")
    dataset.PixelData, dataset.PhotometricInterpretation = pydicom.encaps.encapsulate([frame]), photometric
    dataset.Rows, dataset.Columns, _ = wavelith.imread(frame).shape
    return dataset, frame


@pytest.mark.filterwarnings("error::wavelith.DecodeWarning")
@pytest.mark.parametrize("photometric", ["RGB", "YBR_ICT", "YBR_RCT", "YBR_FULL", "YBR_FULL_422"])
@pytest.mark.parametrize("name", ["mq-420.j2k", "sycc-420.jp2", "esycc.jp2", "mq-rgb.j2k", "rgb.jp2"])
def test_colours_come_out_as_rgb(name, photometric):
    dataset, frame = holding(name, photometric)
    assert np.abs(read(dataset).astype(int) - wavelith.imread(frame)).max() <= 1


def test_a_missing_colour_transform_is_warned_of():
    dataset, frame = holding("short-jp2c.jp2", "YBR_ICT")
    with pytest.warns(wavelith.DecodeWarning, match="colour="):
        same(read(dataset), wavelith.imread(frame))


@pytest.mark.parametrize("name", ["jpeg_fragments", "jpeg_unused_bits", "jpegls_fragments", "jpeg_baseline"])
def test_jpeg_and_jpeg_ls(name):
    path = CONTAINERS.parent / f"dicom/{name}.dcm"
    difference = read(pydicom.dcmread(path)).astype(int) - wavelith.imread(path)
    assert np.abs(difference).max() <= (name == "jpeg_baseline")


@pytest.mark.parametrize("name", ["implicit", "planar"])
def test_rle(name):
    dataset = pydicom.dcmread(CONTAINERS.parent / f"dicom/{name}.dcm")
    wanted = dataset.pixel_array
    dataset.compress(pydicom.uid.RLELossless, np.ascontiguousarray(wanted), encoding_plugin="pydicom")
    same(read(dataset), wanted)
