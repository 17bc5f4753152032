"""The decoder's calls, on both back ends."""

import gc
import mmap
import pickle
import sys
import tracemalloc

import numpy as np
import pytest
import wavelith
from common import CUT_BYTES, FIXTURES, GRAY, GRAY_BYTES, RGB, RGB_BYTES, RGB_PATH, expected, same
from wavelith import DecodeError, DecodeWarning, Item


def test_every_kind_of_item(decoder, tmp_path):
    archive = tmp_path / "archive"
    archive.write_bytes(b"head" + RGB_BYTES + b"tail")
    with RGB_PATH.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as mapped:
        items = [RGB_PATH, str(RGB_PATH), (archive, 4, len(RGB_BYTES)), wavelith.open(RGB_PATH), Item(RGB_BYTES)]
        items += [RGB_BYTES, bytearray(RGB_BYTES), memoryview(RGB_BYTES), np.frombuffer(RGB_BYTES, np.uint8), mapped]
        batch = decoder.decode_batch(iter(items))
    same(batch, np.stack([RGB] * len(items)))
    assert (batch.shape, batch.dtype, len(batch)) == ((10, 27, 35, 3), "uint8", 10)
    assert batch.backend == batch.device == decoder.device
    assert batch.errors == batch.warnings == {}


def test_auto_gives_host_memory():
    pixels = wavelith.Decoder().decode(RGB_BYTES)
    assert (pixels.device, pixels.backend) == ("cpu", "cpu")
    same(pixels, RGB)


def test_layouts_regions_and_reduction(decoder):
    same(decoder.decode(GRAY_BYTES), GRAY)
    same(decoder.decode(GRAY_BYTES, layout="chw"), GRAY[None])
    same(decoder.decode_batch([RGB_BYTES], layout="nchw"), RGB.transpose(2, 0, 1)[None])
    same(decoder.decode(RGB_BYTES, region=np.array([3, 5, 20, 10])), RGB[5:15, 3:23])
    crops = [Item(RGB_BYTES, region=(x, 1, 8, 4)) for x in (0, 20)]
    same(decoder.decode_batch(crops), np.stack([RGB[1:5, :8], RGB[1:5, 20:28]]))
    half = decoder.decode(FIXTURES / "j2k/mq-tiles.j2k", reduce=1, raw=True)
    same(half, expected("mq-tiles.j2k", (3, 13, 17), reduce=1))


def test_raw_components_of_different_sizes(decoder):
    pixels = decoder.decode(FIXTURES / "j2k/mq-420.j2k", raw=True)
    assert [plane.shape for plane in pixels.components()] == [(28, 36), (14, 18), (14, 18)]
    same(np.concatenate(pixels.components(), axis=None), expected("mq-420.j2k", -1))
    with pytest.raises(ValueError, match="components"):
        pixels.numpy()


@pytest.mark.parametrize(("dtype", "name"), [(np.float16, "float16"), ("f4", "float32"), ("bfloat16", "bfloat16")])
def test_dtypes_keep_values(decoder, dtype, name):
    pixels = decoder.decode(RGB_BYTES, dtype=dtype)
    assert pixels.dtype == name
    same(pixels, RGB.astype(name.replace("bfloat16", "float32")))


def test_normalisation_follows_rescaling(decoder):
    mean, std = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])
    batch = decoder.decode_batch([RGB_BYTES, Item(RGB_BYTES, rescale=(2, -9))], scale=1 / 255, mean=mean, std=std)
    wanted = (np.stack([RGB, RGB * 2.0 - 9]) / 255 - mean) / std
    assert batch.dtype == "float32"
    np.testing.assert_allclose(batch.numpy(), wanted, atol=1e-5)


def test_mixed_sizes(decoder):
    rgb, error, gray = decoder.decode_each([RGB_BYTES, b"junk", GRAY_BYTES], on_error="collect")
    same(rgb, RGB)
    same(gray, GRAY)
    assert (error.index, error.kind, rgb.device) == (1, "unknown_format", decoder.device)
    with pytest.raises(DecodeError, match="item 1"):
        decoder.decode_each([RGB_BYTES, b"junk"])
    assert decoder.decode_each([]) == []


def test_a_batch_goes_on_after_failures(decoder, tmp_path):
    items = [CUT_BYTES, RGB_BYTES, tmp_path / "absent.jp2", GRAY_BYTES]
    batch = decoder.decode_batch(items, on_error="collect")
    same(batch, np.stack([0 * RGB, RGB, 0 * RGB, 0 * RGB]))
    kinds = {index: error.kind for index, error in batch.errors.items()}
    assert kinds == {0: "truncated", 2: "io", 3: "invalid_argument"}
    with pytest.raises(OSError, match=r"^item 1 \(.*absent.jp2\): ") as raised:
        decoder.decode_batch(items[1:])
    copy = pickle.loads(pickle.dumps(raised.value))
    assert (type(copy), str(copy), copy.kind, copy.index) == (type(raised.value), str(raised.value), "io", 1)


def test_a_batch_with_no_sound_item_has_no_shape(decoder):
    with pytest.raises(DecodeError, match="^item 0: ") as raised:
        decoder.decode_batch([b"junk"] * 2, on_error="collect")
    assert raised.value.index == 0
    with pytest.raises(DecodeError, match="^(?!item)") as raised:
        decoder.decode(b"")
    assert raised.value.index is None


def test_lenient_decoding_warns(decoder):
    with pytest.warns(DecodeWarning, match="^item 1: "):
        batch = decoder.decode_batch([RGB_BYTES, CUT_BYTES], lenient=True)
    assert list(batch.warnings) == [1]
    assert batch.numpy()[1].any()


def test_out_in_host_memory(decoder):
    out = np.ones((2, 3, 27, 35), np.float16)
    batch = decoder.decode_batch([RGB_BYTES, CUT_BYTES], out=out, layout="nchw", on_error="collect")
    same(out, np.stack([RGB, 0 * RGB]).transpose(0, 3, 1, 2).astype(np.float16))
    assert (batch.device, batch.backend) == ("cpu", decoder.device)
    assert np.shares_memory(batch.numpy(), out)
    gray = np.empty((70, 130, 1), np.uint8)
    decoder.decode(GRAY_BYTES, out=gray)
    same(gray[..., 0], GRAY)


def test_batches_in_flight_keep_their_order(decoder):
    def refilled(items):
        for x in range(7):
            items[:] = [Item(RGB_BYTES, region=(x, 0, 4, 4))]
            yield items

    batches = list(decoder.decode_batches(refilled([]), prefetch=3))
    same(np.concatenate(batches), np.stack([RGB[:4, x : x + 4] for x in range(7)]))


def test_host_results_are_shared_and_outlive_their_object(cpu):
    pixels = cpu.decode(RGB_BYTES)
    view, taken = np.asarray(pixels), np.from_dlpack(pixels)
    assert np.shares_memory(view, taken)
    assert not np.shares_memory(view, np.array(pixels))
    assert view.flags.writeable
    with pytest.raises(TypeError, match="numpy"):
        pickle.dumps(pixels)
    assert not hasattr(pixels, "__cuda_array_interface__")
    del pixels, view
    gc.collect()
    cpu.decode(RGB_BYTES, scale=0, dtype="float16")
    same(taken, RGB)


def test_a_batch_makes_no_python_object_for_each_item_and_keeps_none(cpu):
    items = [RGB_BYTES] * 1000
    references = sys.getrefcount(RGB_BYTES)
    cpu.decode_batch(items[:1])
    tracemalloc.start()
    batch = cpu.decode_batch(items, region=(0, 0, 1, 1))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    now = sys.getrefcount(RGB_BYTES)
    assert peak < 8 * len(batch)
    assert now == references


@pytest.mark.parametrize(
    ("arguments", "error", "words"),
    [
        ({"items": RGB_BYTES}, TypeError, "list of items"),
        ({"items": []}, ValueError, "at least one"),
        ({"items": [3]}, TypeError, "a path, a bytes-like object.* not int"),
        ({"items": [("a", -1, 2)]}, TypeError, r"\(path, offset, length\)"),
        ({"items": [memoryview(RGB_BYTES)[::2]]}, ValueError, "contiguous"),
        ({"regoin": 1}, TypeError, "'regoin'; the options are region"),
        ({"region": (1, 2, 3)}, TypeError, r"\(x, y, width, height\)"),
        ({"region": (-1, 0, 3, 3)}, ValueError, "at least 0"),
        ({"region": (30, 0, 9, 9)}, ValueError, "not inside the 35x27"),
        ({"reduce": 1.5}, TypeError, "reduce must be an integer"),
        ({"layout": "whc"}, ValueError, "'nchw'"),
        ({"dtype": "float64"}, TypeError, "float32, not float64"),
        ({"dtype": "nonsense"}, TypeError, "float16"),
        ({"dtype": "int16"}, ValueError, "not to int16"),
        ({"mean": [1, 2]}, ValueError, "2 offset values for 3"),
        ({"mean": [1, 2], "std": [1, 2, 3]}, ValueError, "mean has 2, std has 3"),
        ({"scale": 1e300}, ValueError, "finite as float32"),
        ({"std": 1e-300}, ValueError, "finite as float32"),
        ({"std": 0}, ValueError, "must not be 0"),
        ({"scale": "big"}, TypeError, "scale must be a number"),
        ({"on_error": "ignore"}, ValueError, "'collect'"),
        ({"max_bytes": 100}, DecodeError, "limit"),
        ({"stream": "default"}, TypeError, "CUDA stream"),
        ({"stream": 0}, ValueError, "host memory"),
        ({"out": [0]}, TypeError, "DLPack"),
        ({"out": np.empty(5, "u1")}, ValueError, "axes"),
        ({"out": np.empty((2, 27, 35, 3), "u1")}, ValueError, "room for 2 images, not 1"),
        ({"out": np.empty((1, 27, 36, 3), "u1")}, ValueError, "35x27.*36x27"),
        ({"out": np.empty((1, 27, 70, 3), "u1")[:, :, ::2]}, ValueError, "contiguous"),
        ({"out": np.empty((1, 27, 35, 3), "f4"), "dtype": "f2"}, ValueError, "out holds float32"),
    ],
)
def test_wrong_arguments_say_what_was_expected(cpu, arguments, error, words):
    with pytest.raises(error, match=words):
        cpu.decode_batch(**{"items": [RGB_BYTES]} | arguments)


def test_wrong_devices():
    with pytest.raises(ValueError, match="auto, cpu, cuda or cuda:N"):
        wavelith.Decoder("gpu")
    with pytest.raises(RuntimeError):
        wavelith.Decoder("cuda:999")
