"""The pydicom plug-in."""

import numpy as np
import pytest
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
