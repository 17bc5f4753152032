"""Containers: `imread`, `info` and open files."""

import io
import pickle

import numpy as np
import pytest
import wavelith
from common import CONTAINERS, CT_PATH, RGB, RGB_BYTES, SLIDE_PATH, STACK_PATH, pattern, same, slide

STACK = np.stack([pattern("uint16", plane=plane) for plane in range(3)])


def test_imread(decoder):
    def read(source, **arguments):
        pixels = wavelith.imread(source, decoder=decoder, **arguments)
        assert type(pixels) is np.ndarray
        return pixels

    same(read(RGB_BYTES), RGB)
    same(read(io.BytesIO(RGB_BYTES)), RGB)
    same(read(CT_PATH.read_bytes()), pattern("int16"))
    same(read(STACK_PATH), STACK)
    same(read(STACK_PATH, frame=2, region=(1, 2, 30, 20)), STACK[2, 2:22, 1:31])
    same(read(SLIDE_PATH), slide())
    same(read(SLIDE_PATH, level=1), pattern("uint8", 3, 1, (35, 25)))
    same(read(CONTAINERS / "ht.dcm"), pattern("int16"))


def test_series_and_planes_of_jpeg_xr():
    scenes = wavelith.open(CONTAINERS / "scenes.czi")
    assert (scenes.series_count, scenes.planes, scenes.plane_name(1)) == (2, 2, "C=1")
    same(wavelith.imread(scenes, series=1, plane=1), pattern("uint16", plane=3))
    same(wavelith.imread(wavelith.open(scenes, series=1), plane=0), pattern("uint16", plane=2))


def test_the_limit_is_for_a_whole_stack():
    same(wavelith.imread(STACK_PATH, max_bytes=STACK.nbytes), STACK)
    with pytest.raises(wavelith.DecodeError, match="limit"):
        wavelith.imread(STACK_PATH, max_bytes=STACK.nbytes - 1)


def test_errors_name_the_file(tmp_path):
    with pytest.raises(OSError, match="absent.dcm: No such file"):
        wavelith.imread(tmp_path / "absent.dcm")
    with pytest.raises(wavelith.DecodeError, match="video.dcm.*H.264") as raised:
        wavelith.imread(CONTAINERS / "../dicom/video.dcm")
    assert raised.value.kind == "unsupported"
    with pytest.raises(ValueError, match="slide.svs: there is no level 5"):
        wavelith.imread(SLIDE_PATH, level=5)


def test_facts():
    info = wavelith.info(CT_PATH)
    assert (info.format, info.codec, info.width, info.height, info.dtype) == ("dicom", "jpeg2000", 70, 50, "int16")
    assert info.components == (wavelith.Component(width=70, height=50, bits=16, signed=True),)
    assert wavelith.open(CT_PATH).rescale() == (2, -1024)
    with wavelith.open(SLIDE_PATH) as file:
        assert file.levels[1] == wavelith.Level(width=35, height=25, downsample=2, tile_size=(32, 32), frames=2)
        assert (file.frames, file.metadata.microns_per_pixel) == (6, (0.499, 0.499))
    with pytest.raises(ValueError, match="closed"):
        wavelith.imread(file)


def test_a_cut_list_of_pages_is_damage():
    assert wavelith.open(SLIDE_PATH).damage is None
    data = SLIDE_PATH.read_bytes()
    assert "truncated" in wavelith.open(data[: len(data) * 3 // 4]).damage


def test_patches_may_leave_the_picture(decoder):
    file, corners = wavelith.open(SLIDE_PATH), np.array([[-4, 20, 60], [-2, 20, 45]], np.int32).T
    padded = np.pad(slide(fill=255), [(20, 20), (20, 20), (0, 0)], constant_values=255)
    wanted = np.stack([padded[20 + y :, 20 + x :][:16, :24] for x, y in corners])
    patches = file.read_regions(corners, (24, 16), fill=255, decoder=decoder)
    assert patches.device == decoder.device
    same(patches, wanted)
    same(file.read_region((60, 45), (24, 16), fill=255, decoder=decoder), wanted[2])
    with pytest.raises(ValueError, match="pairs of integers"):
        file.read_regions([(0.5, 1)], (8, 8))
    with pytest.raises(ValueError, match="at most"):
        file.read_regions(np.array([(2**64 - 1, 0)], np.uint64), (8, 8))


def test_files_pickle(tmp_path, monkeypatch):
    monkeypatch.chdir(CONTAINERS)
    data = SLIDE_PATH.read_bytes()
    sources = ["slide.svs", ("slide.svs", 0, len(data)), memoryview(data)]
    pickled = pickle.dumps([wavelith.open(source) for source in sources])
    monkeypatch.chdir(tmp_path)
    same(wavelith.Decoder("cpu").decode_batch(pickle.loads(pickled)), np.stack([slide()] * 3))
