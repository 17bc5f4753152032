"""The Zarr codecs, found by name in stores whose chunks are image files."""

import json

import numpy as np
import pytest
import wavelith
from common import CONTAINERS, FIXTURES, GRAY_BYTES, RGB, RGB_BYTES, pattern, same

zarr = pytest.importorskip("zarr", reason="Zarr is not installed")


def store(folder, version, chunk, shape=(27, 35, 3), dtype="|u1", **configuration):
    """Two chunks along a first axis, of which the second is absent."""
    if version == 3:
        grid = {"name": "regular", "configuration": {"chunk_shape": [1, *shape]}}
        keys = {"name": "v2", "configuration": {"separator": "."}}
        metadata = {"node_type": "array", "data_type": "uint8", "chunk_grid": grid, "chunk_key_encoding": keys}
        metadata["codecs"] = [{"name": "wavelith", "configuration": configuration}]
    else:
        metadata = {"dtype": dtype, "chunks": [1, *shape], "order": "C", "filters": None}
        metadata["compressor"] = {"id": "wavelith", **configuration}
    metadata |= {"zarr_format": version, "shape": [2, *shape], "fill_value": 0}
    (folder / ("zarr.json" if version == 3 else ".zarray")).write_text(json.dumps(metadata))
    (folder / "0.0.0.0").write_bytes(chunk)
    return zarr.open_array(folder)


@pytest.mark.parametrize("version", [2, 3])
def test_chunks_decode(tmp_path, version):
    same(store(tmp_path, version, RGB_BYTES)[:], np.stack([RGB, 0 * RGB]))
    array = store(tmp_path, version, RGB_BYTES, (3, 27, 35), layout="chw")
    same(array[0, :, 5:9], RGB.transpose(2, 0, 1)[:, 5:9])
    with pytest.raises(NotImplementedError, match="only decodes"):
        array[1] = 1


@pytest.mark.parametrize("version", [2, 3])
def test_the_settings_that_the_first_release_stored_are_read_and_written(tmp_path, version):
    settings = {"layout": "chw", "colour": "unchanged"}
    array = store(tmp_path, version, RGB_BYTES, (3, 27, 35), **settings)
    same(array[0], RGB.transpose(2, 0, 1))
    if version == 3:
        assert array.serializer.to_dict() == {"name": "wavelith", "configuration": settings}
    else:
        assert array.compressors[0].get_config() == {"id": "wavelith", **settings}


@pytest.mark.parametrize("version", [2, 3])
def test_a_chunk_may_be_jpeg(tmp_path, version):
    chunk = (FIXTURES / "jpeg/ycc_420.jpg").read_bytes()
    same(store(tmp_path, version, chunk, (51, 67, 3))[0], wavelith.imread(chunk))


def test_a_chunk_of_another_shape_is_an_error(tmp_path):
    for chunk, shape in [(GRAY_BYTES, (27, 35, 3)), (RGB_BYTES, (3, 27, 35))]:
        with pytest.raises(ValueError, match="a chunk holds"):
            store(tmp_path, 3, chunk, shape)[0]


@pytest.mark.parametrize("dtype", ["<i2", ">i2"])
def test_either_byte_order_has_the_images_values(tmp_path, dtype):
    chunk, wanted = (CONTAINERS / "ct.dcm").read_bytes(), pattern("int16").astype(dtype)
    same(store(tmp_path, 2, chunk, (1, 50, 70), dtype)[0, 0], wanted)
    out = np.empty_like(wanted)
    pytest.importorskip("wavelith.zarr").Compressor().decode(chunk, out)
    same(out, wanted)
