"""The pixel operations, against Pillow, pydicom and Little CMS."""

import io
import struct

import numpy as np
import pytest
import wavelith
from common import CT_PATH, FIXTURES, RGB, RGB_PATH, SLIDE_PATH, STACK_PATH, pattern, same, slide

Image, ImageCms, ImageOps = (pytest.importorskip(f"PIL.{name}") for name in ["Image", "ImageCms", "ImageOps"])
FILTERS = {"bilinear": Image.BILINEAR, "bicubic": Image.BICUBIC, "area": Image.BOX, "nearest": Image.NEAREST}
NOISE = np.random.default_rng(1).integers(0, 256, (61, 83, 4), np.uint8)


def saved(image, kind, **settings):
    image.save(file := io.BytesIO(), kind, **settings)
    return file.getvalue()


def close(actual, wanted, most=1):
    actual, wanted = np.asarray(actual), np.asarray(wanted)
    assert (actual.shape, actual.dtype) == (wanted.shape, wanted.dtype)
    assert np.abs(actual.astype(float) - wanted).max() <= most


@pytest.mark.parametrize("name", FILTERS)
@pytest.mark.parametrize("size", [(20, 13), (83, 30), (150, 97), (1, 1)])
def test_a_resize_is_pillows(decoder, name, size):
    image = Image.fromarray(NOISE[..., :3])
    data, method = saved(image, "TIFF"), FILTERS[name]
    close(decoder.decode(data, resize=size, filter=name), image.resize(size, method))
    close(decoder.decode(data, resize=size, filter=name, fit="cover"), ImageOps.fit(image, size, method))
    padded = decoder.decode(wavelith.Item(data, fill=(9, 8, 7)), resize=size, filter=name, fit="contain")
    close(padded, ImageOps.pad(image, size, method, color=(9, 8, 7)))


def test_tiles_leave_no_seams(decoder):
    close(decoder.decode(SLIDE_PATH, resize=(33, 21)), Image.fromarray(slide()).resize((33, 21), Image.BILINEAR))


def test_a_resize_keeps_the_type_and_comes_before_the_scale(decoder):
    wanted = np.asarray(Image.fromarray(pattern("int16").astype(np.float32)).resize((30, 20), Image.BILINEAR))
    resized = decoder.decode(CT_PATH, resize=(30, 20)).numpy()
    close(resized, wanted.round().astype(np.int16))
    same(decoder.decode(CT_PATH, resize=(30, 20), scale=0.5, layout="chw"), resized[None] * np.float32(0.5))


@pytest.mark.parametrize("mode", ["1", "L", "LA", "P", "RGB", "RGBA", "CMYK"])
def test_channels_are_pillows(decoder, mode):
    colours = Image.fromarray(NOISE[..., :3])
    image = Image.frombytes(mode, colours.size, NOISE.tobytes()) if len(mode) == 4 else colours.convert(mode)
    for data in [saved(image, "TIFF")] + [saved(image, "JPEG") for _ in range(mode in ["L", "RGB", "CMYK"])]:
        wanted = Image.open(io.BytesIO(data)).convert("RGB")
        same(decoder.decode(data, channels="rgb"), np.asarray(wanted))
        same(decoder.decode(data, channels="rgb", rescale=True, dtype="uint8"), np.asarray(wanted))
        same(decoder.decode(data, channels="gray"), np.asarray(wanted.convert("L")))


def test_palette_indices_are_never_mixed(decoder):
    image = Image.fromarray(NOISE[..., :3]).convert("P")
    same(decoder.decode(saved(image, "TIFF"), resize=(20, 13)), np.asarray(image.resize((20, 13))))


def test_cielab_is_not_taken_for_rgb():
    with pytest.raises(wavelith.DecodeError, match="CIELab"):
        wavelith.imread(saved(Image.new("LAB", (4, 4)), "TIFF"), channels="rgb")


def test_a_thumbnail_mixes_no_indices(decoder):
    palette = FIXTURES / "j2k/palette.jp2"
    thumbnail = wavelith.open(palette).thumbnail((6, 6), decoder=decoder).numpy()
    same(thumbnail, wavelith.imread(palette, resize=thumbnail.shape[1::-1]))


def test_a_window_on_floats_is_exact(decoder):
    data = saved(Image.fromarray(np.float32([[0.1, 0.25, 0.5, 0.9]])), "TIFF")
    close(decoder.decode(data, voi=(0.5, 0.5)), np.float32([[0, 0, 0.5, 1]]), 1e-6)


def table_profile(version, intent, black):
    """A scanner's profile with a table of 16-bit CIELab, and a medium that is not quite white."""

    def fixed(*numbers):
        return np.round(np.array(numbers) * 65536).astype(">i4").tobytes()

    grid = np.stack(np.mgrid[0:1:17j, 0:1:17j, 0:1:17j], -1).reshape(-1, 3)
    shares = np.array([[0.632, 0.213, 0.155], [0.311, 0.626, 0.063], [0.024, 0.074, 0.902]])
    light = grid**1.8 @ shares.T * (1 - black) + black
    x, y, z = np.where(light > 0.008856, np.cbrt(light), 7.787 * light + 16 / 116).T
    lab = np.stack([(116 * y - 16) * 652.8, (500 * (x - y) + 128) * 256, (200 * (y - z) + 128) * 256], 1)
    curves = np.array([0, 65535] * 3, ">u2").tobytes()
    table = b"mft2\0\0\0\0\3\3\x11\0" + fixed(*np.eye(3).flat) + b"\0\2\0\2" + curves
    table += lab.round().clip(0, 65535).astype(">u2").tobytes() + curves
    body = b"XYZ \0\0\0\0" + fixed(0.86, 0.9, 0.66) + table
    header = struct.pack(">I4xB3x12s12x4s24xI", 156 + len(body), version, b"scnrRGB Lab ", b"acsp", intent)
    tags = struct.pack(">I4sII4sII", 2, b"wtpt", 156, 20, b"A2B0", 176, len(table))
    return (header + fixed(0.9642, 1, 0.8249)).ljust(128, b"\0") + tags + body


@pytest.mark.parametrize(("version", "intent", "black"), [(2, 0, 0.01), (4, 0, 0.0035), (4, 1, 0), (2, 3, 0)])
def test_a_table_is_applied_with_its_own_intent(cpu, version, intent, black):
    profile = table_profile(version, intent, black)
    image = Image.fromarray(NOISE[..., :3] // 4 + NOISE[..., 3:] // 4 * 3)
    srgb = ImageCms.createProfile("sRGB")
    wanted = ImageCms.profileToProfile(image, io.BytesIO(profile), srgb, renderingIntent=ImageCms.Intent(intent))
    got = cpu.decode(saved(image, "TIFF", icc_profile=profile), icc="srgb").numpy()
    assert np.abs(got.astype(int) - wanted).mean() < 0.5


def test_each_item_has_its_own_profile(decoder):
    profile_of = pytest.importorskip("imagecodecs").cms_profile
    wide = {"whitepoint": [0.3457, 0.3585, 1], "primaries": [0.68, 0.32, 1, 0.2, 0.72, 1, 0.14, 0.05, 1]}
    profiles = [profile_of("adobergb"), profile_of("rgb", gamma=1.8, **wide)]
    image = Image.fromarray(NOISE[..., :3])
    files = [saved(image, "TIFF", icc_profile=profile) for profile in profiles]
    *converted, plain = decoder.decode_batch([*files, saved(image, "TIFF")], icc="srgb").numpy()
    same(plain, np.asarray(image))
    for got, profile in zip(converted, profiles, strict=True):
        wanted = ImageCms.profileToProfile(image, io.BytesIO(profile), ImageCms.createProfile("sRGB"))
        assert np.abs(got.astype(int) - wanted).mean() < 0.5 < np.abs(got.astype(int) - plain).mean()

    gray, profile = image.convert("L"), profile_of("gray", gamma=1.5)
    wanted = ImageCms.profileToProfile(gray, io.BytesIO(profile), ImageCms.createProfile("sRGB"), outputMode="RGB")
    got = decoder.decode(saved(gray, "TIFF", icc_profile=profile), icc="srgb", channels="rgb").numpy()
    assert np.abs(got.astype(int) - wanted).mean() < 0.5
    with pytest.raises(wavelith.DecodeError, match="ICC profile"):
        decoder.decode(saved(image, "TIFF", icc_profile=profiles[0][:200]), icc="srgb")


def ct_with(**attributes):
    """The CT slice with other attributes, as a data set and as a file."""
    dataset = pytest.importorskip("pydicom").dcmread(CT_PATH)
    for name in ["RescaleSlope", "RescaleIntercept", "WindowCenter", "WindowWidth"]:
        dataset.pop(name, None)
    for name, value in attributes.items():
        setattr(dataset, name, value)
    dataset.save_as(file := io.BytesIO())
    return dataset, file.getvalue()


def lut(first, entries):
    item = pytest.importorskip("pydicom").Dataset()
    item.add_new("LUTDescriptor", "SS", [len(entries), first, 16])
    item.add_new("LUTData", "OW", entries.astype("<u2").tobytes())
    return [item]


def test_a_rescale_is_pydicoms(decoder):
    pixels = pytest.importorskip("pydicom.pixels")
    made = [
        ct_with(),
        ct_with(RescaleSlope=0.25, RescaleIntercept=-1024),
        ct_with(ModalityLUTSequence=lut(-1000, np.arange(2500) ** 2 // 100)),
    ]
    wanted = [pixels.apply_modality_lut(pattern("int16"), dataset) for dataset, _ in made]
    same(decoder.decode_batch([data for _, data in made], rescale=True), np.stack(wanted).astype(np.float32))
    with pytest.raises(ValueError, match="not whole numbers"):
        decoder.decode(made[1][1], rescale=True, dtype="int16")
    _, whole = ct_with(RescaleSlope=2, RescaleIntercept=-7)
    same(decoder.decode(whole, rescale=True, dtype="int32"), pattern("int16").astype(np.int32) * 2 - 7)


@pytest.mark.parametrize("function", ["LINEAR", "LINEAR_EXACT", "SIGMOID"])
@pytest.mark.parametrize("photometric", ["MONOCHROME2", "MONOCHROME1"])
def test_a_window_is_pydicoms(decoder, function, photometric):
    pixels = pytest.importorskip("pydicom.pixels")
    window = {"WindowCenter": [40, 0], "WindowWidth": [1500, 9], "VOILUTFunction": function}
    dataset, data = ct_with(RescaleSlope=2, RescaleIntercept=5, PhotometricInterpretation=photometric, **window)
    least, greatest = pixels.apply_voi_lut(np.array([-1e5, 1e5]), dataset)
    wanted = (pixels.apply_voi_lut(pattern("int16") * 2.0 + 5, dataset) - least) / (greatest - least)
    wanted = 1 - wanted if photometric == "MONOCHROME1" else wanted
    close(decoder.decode(data, voi="file"), wanted.astype(np.float32), 1e-6)
    close(decoder.decode(data, voi="file", dtype="uint8"), (wanted * 255).round().astype(np.uint8))
    if function == "LINEAR":
        same(decoder.decode(data, voi=(40, 1500)), decoder.decode(data, voi="file").numpy())


def test_a_voi_lut_and_the_stored_range(decoder):
    pixels = pytest.importorskip("pydicom.pixels")
    dataset, data = ct_with(VOILUTSequence=lut(-1000, np.arange(2500) ** 2 // 100))
    wanted = pixels.apply_voi_lut(pattern("int16"), dataset) / 65535
    close(decoder.decode(data, voi="file"), wanted.astype(np.float32), 1e-6)
    dataset, data = ct_with()
    count = 2**dataset.BitsStored
    close(decoder.decode(data, voi="file"), ((pattern("int16") + count / 2) / (count - 1)).astype(np.float32), 1e-6)


def test_patches_at_a_resolution_from_several_files(decoder):
    file, photo = wavelith.open(SLIDE_PATH), wavelith.open(RGB_PATH)
    mpp = 1.5 * file.metadata.microns_per_pixel[0]
    items = [file.patch((4, 6), (20, 10), mpp=mpp), photo.patch((1, 2), (20, 10), mpp=0.5, source_mpp=0.5)]
    batch = decoder.decode_batch(items)
    close(batch[0], Image.fromarray(slide()[6:21, 4:34]).resize((20, 10), Image.BILINEAR))
    same(batch[1], RGB[2:12, 1:21])
    same(file.read_regions([(4, 6)], (20, 10), mpp=mpp, decoder=decoder), batch[:1].numpy())
    assert file.read_regions([], (20, 10), mpp=mpp, decoder=decoder, layout="nchw").numpy().shape == (0, 3, 10, 20)
    with pytest.raises(ValueError, match="source_mpp"):
        decoder.decode(photo.patch((0, 0), (4, 4), mpp=0.5))


def test_items_have_their_own_reduction_and_planes(decoder):
    photo = FIXTURES / "jpeg/large_420.jpg"
    items = [wavelith.Item(photo, reduce=reduce) for reduce in [0, 3, "auto"]]
    full, eighth, automatic = decoder.decode_batch(items, resize=(4, 4)).numpy()
    same(automatic, eighth)
    same(full, wavelith.imread(photo, resize=(4, 4)))
    stack = wavelith.imread(STACK_PATH)
    same(decoder.decode(wavelith.Item(STACK_PATH, planes=[2, 0])), stack[[2, 0]].transpose(1, 2, 0))


def test_a_thumbnail_keeps_its_shape(decoder):
    file = wavelith.open(SLIDE_PATH)
    assert file.thumbnail((14, 14), decoder=decoder).shape == (10, 14, 3)
    same(file.thumbnail((500, 500), fill=255, decoder=decoder), slide(255))


def test_pixels_can_be_indexed_and_shown(decoder):
    batch = decoder.decode_batch([RGB_PATH] * 3)
    whole = batch.numpy()
    for key in [0, -1, slice(1, None), (2, slice(3, 9, 2), ..., 1), (0, 1, 2, 0), ([0, 2],), slice(None, None, -1)]:
        same(batch[key], whole[key])
    same(batch[1:][1][4:], RGB[4:])
    assert batch[0].device == decoder.device
    assert len(list(batch)) == 3
    same(Image.fromarray(wavelith.Decoder("cpu").decode_batch([RGB_PATH] * 2)[1]), RGB)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"resize": 224}, "width, height"),
        ({"voi": "auto"}, "voi"),
        ({"rescale": (1, 0)}, "True or False"),
        ({"filter": "lanczos"}, "bicubic"),
        ({"reduce": "auto"}, "needs a resize"),
    ],
)
def test_wrong_options_say_what_is_expected(options, words):
    with pytest.raises((TypeError, ValueError), match=words):
        wavelith.imread(RGB_PATH, **options)
