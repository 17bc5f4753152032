"""TIFF files and slides, against tifffile and OpenSlide. `fixtures/make_tiff.py` makes the files."""

import io
import shutil
import struct
import sys

import numpy as np
import pytest
import wavelith
from common import FIXTURES, pattern, same

tifffile = pytest.importorskip("tifffile")
openslide = pytest.importorskip("openslide")
pytest.importorskip("imagecodecs")

TIFFS = FIXTURES / "tiff"
TYPES = ["uint8", "int8", "uint16", "int16", "uint32", "int32", "uint64", "int64", "float16", "float32", "float64"]


@pytest.fixture
def make_tiff(monkeypatch):
    pytest.importorskip("pylibCZIrw")
    monkeypatch.syspath_prepend(FIXTURES)
    return pytest.importorskip("make_tiff")


def written(picture, **tags):
    file = io.BytesIO()
    tifffile.imwrite(file, picture, **tags)
    return file.getvalue()


def with_tag(data, name, *, code=None, value=None):
    """Gives an entry of the first page another tag or another value."""
    changed = bytearray(data)
    at = tifffile.TiffFile(io.BytesIO(data)).pages[0].tags[name].offset
    struct.pack_into(*(("<H", changed, at, code) if code else ("<I", changed, at + 8, value)))
    return bytes(changed)


@pytest.mark.parametrize("compression", [None, "lzw", "zlib", "zstd", "packbits"])
def test_lossless_pages_give_what_was_written(compression, decoder):
    random = np.random.default_rng(0)
    for dtype in TYPES:
        tags = {
            "compression": compression,
            "predictor": bool(compression and dtype[-4:] != "nt64" and random.integers(2)),
            "byteorder": random.choice(["<", ">"]),
            "planarconfig": random.choice(["contig", "separate"]),
            "photometric": "rgb",
        } | ({"tile": (16, 32)} if random.integers(2) else {"rowsperstrip": 7})
        picture = random.uniform(0, 127, (20, 37, 3)).astype(dtype)
        rows = np.s_[..., 5:18, 9:30, :]
        if tags["planarconfig"] == "separate":
            picture, rows = picture.transpose(2, 0, 1), rows[:-1]
        data = written(picture, **tags)
        same(wavelith.imread(data, decoder=decoder), picture)
        same(wavelith.imread(data, region=(9, 5, 21, 13), decoder=decoder), picture[rows])


@pytest.mark.parametrize("compression", [None, "lzw"])
def test_reducing_does_not_depend_on_the_strips(compression, decoder):
    picture = pattern("uint16")
    for rows, reduce in [(1, 1), (7, 1), (5, 2), (3, 3)]:
        data, step = written(picture, compression=compression, rowsperstrip=rows), 1 << reduce
        same(wavelith.imread(data, reduce=reduce, decoder=decoder), picture[::step, ::step])
        same(wavelith.imread(data, reduce=reduce, region=(8, 16, 40, 30)), picture[16:46:step, 8:48:step])


def test_an_imagej_stack_may_have_one_directory():
    stack = np.stack([pattern("uint16", plane=plane) for plane in range(4)])
    data = written(stack, imagej=True, truncate=True, metadata={"axes": "TYX"})
    assert (wavelith.open(data).series_count, wavelith.open(data, scene=0).axes) == (1, {"T": 4})
    same(wavelith.imread(data, scene=0), stack)


def test_only_philips_own_files_follow_its_xml():
    data = (TIFFS / "philips.tiff").read_bytes().replace(b"Philips DP", b"Other tool")
    assert "vendor" not in wavelith.open(data).metadata.properties


def test_a_page_of_single_bits_gives_bytes():
    picture = pattern("uint8") % 3 == 0
    for compression in [None, "packbits"]:
        data = written(picture, compression=compression, rowsperstrip=16)
        same(wavelith.imread(data, region=(3, 20, 60, 25)), picture[20:45, 3:63].astype("uint8"))


def test_an_uncompressed_strip_needs_no_length():
    data = written(pattern("uint16"))
    same(wavelith.imread(with_tag(data, "StripByteCounts", code=65000)), pattern("uint16"))
    same(wavelith.imread(with_tag(data, "StripByteCounts", value=0)), pattern("uint16"))


@pytest.mark.skipif(sys.platform != "linux", reason="it needs sparse files and /proc")
def test_a_window_of_a_huge_strip_reads_only_its_rows(tmp_path):
    def bytes_read():
        with open("/proc/self/io") as counts:
            return int(counts.readline().split()[1])

    path = tmp_path / "huge.tif"
    stored = tifffile.memmap(path, shape=(40_000, 10_000), dtype="uint16", rowsperstrip=40_000)
    stored[30_000:30_050, 100:170] = pattern("uint16")
    stored.flush()
    file = wavelith.open(path)
    assert (file.frames, file.info.dtype) == (1, "uint16")
    before = bytes_read()
    same(file.read_region((100, 30_000), (70, 50)), pattern("uint16"))
    assert bytes_read() - before < 51 * 20_000
    same(file.read_region((100, 30_000), (70, 50), reduce=1), pattern("uint16")[::2, ::2])


def assert_like_openslide(path, decoder):
    theirs, ours = openslide.OpenSlide(path), wavelith.open(path)
    for number, level in enumerate(ours.levels):
        size = (level.width, level.height)
        assert (size, level.downsample) == (theirs.level_dimensions[number], theirs.level_downsamples[number])
        wanted = np.asarray(theirs.read_region((0, 0), number, size))[..., :3]
        same(wavelith.imread(ours, level=number, decoder=decoder), wanted)
        same(ours.read_region((3, 5), (17, 6), level=number, decoder=decoder).numpy(), wanted[5:11, 3:20])
    stated = [float(theirs.properties[f"openslide.mpp-{axis}"]) for axis in "xy"]
    assert ours.metadata.microns_per_pixel == pytest.approx(stated)
    others = {each.series_name: each for each in (wavelith.open(ours, series=n) for n in range(ours.series_count))}
    for name, image in theirs.associated_images.items():
        same(wavelith.imread(others[name], decoder=decoder), np.asarray(image)[..., :3])
    return ours, sorted(theirs.associated_images)


@pytest.mark.parametrize(
    ("name", "levels", "associated"),
    [
        ("jpeg.svs", 2, ["label", "macro", "thumbnail"]),
        ("philips.tiff", 3, ["label", "macro"]),
        ("listed.ndpi", 2, ["macro"]),
        ("unlisted.ndpi", 2, ["macro"]),
    ],
)
def test_slides_equal_openslide(name, levels, associated, decoder):
    slide, names = assert_like_openslide(TIFFS / name, decoder)
    assert (len(slide.levels), names, slide.scene_count) == (levels, associated, 1)


@pytest.mark.skipif(sys.platform != "linux", reason="it needs sparse files")
def test_ndpi_goes_past_4_gib(make_tiff, tmp_path):
    path = tmp_path / "large.ndpi"
    make_tiff.write_ndpi(path, make_tiff.ndpi_pages(), gap=5 << 30)
    assert_like_openslide(path, "cpu")


def test_an_ndpi_patch_needs_only_its_restart_intervals():
    data = bytearray((TIFFS / "listed.ndpi").read_bytes())
    whole = wavelith.imread(bytes(data))
    assert wavelith.open(data).levels[0].tile_size == (32, 8)
    page = tifffile.TiffFile(io.BytesIO(data)).pages[0]
    starts = [12 + int(start) for start in page.tags[65426].value]
    data[starts[0] : starts[7] - 2] = b"\xff" * (starts[7] - 2 - starts[0])
    same(wavelith.imread(bytes(data), region=(32, 16, 32, 16)), whole[16:32, 32:64])
    with pytest.raises(wavelith.DecodeError, match="restart"):
        wavelith.imread(bytes(data))


def test_wrong_offsets_of_restart_intervals_are_passed_over():
    data = bytearray((TIFFS / "listed.ndpi").read_bytes())
    table = tifffile.TiffFile(io.BytesIO(data)).pages[0].tags[65426].valueoffset
    data[table + 8 : table + 12] = data[table + 12 : table + 16]
    data[table + 40] ^= 1
    same(wavelith.imread(bytes(data)), wavelith.imread(TIFFS / "listed.ndpi"))


@pytest.mark.parametrize(("extension", "name"), [("mrxs", "MRXS"), ("isyntax", "iSyntax"), ("VSI", "VSI")])
def test_other_slide_formats_are_refused_by_name(extension, name, tmp_path):
    path = shutil.copy(TIFFS / "jpeg.svs", tmp_path / f"slide.{extension}")
    for call in [wavelith.open, wavelith.Decoder("cpu").decode]:
        with pytest.raises(wavelith.DecodeError, match=f"{name}.* not supported") as caught:
            call(path)
        assert caught.value.kind == "unsupported"


def with_strip(picture, compression, coded):
    """A page of one strip, which holds these bytes."""
    tags = {"shape": picture.shape, "dtype": picture.dtype, "rowsperstrip": len(picture)}
    return written(iter([coded]), compression=compression, **tags)


def encoded(compression, samples):
    return bytes(getattr(pytest.importorskip("imagecodecs"), f"{compression}_encode")(samples))


@pytest.mark.parametrize("compression", ["lzw", "zlib", "zstd", "packbits"])
def test_a_strip_may_hold_more_rows_but_no_odd_bytes(compression, recwarn):
    picture = pattern("uint8")
    for more, zeros in [(0, 40), (2, 1), (30 * 70, 3)]:
        coded = encoded(compression, picture.tobytes() + b"\7" * more) + bytes(zeros)
        same(wavelith.imread(with_strip(picture, compression, coded)), picture)
    assert not recwarn
    with pytest.warns(wavelith.DecodeWarning, match="holds 33 bytes more"):
        wavelith.imread(with_strip(picture, compression, encoded(compression, picture.tobytes() + b"\7" * 33)))


def test_deflate_and_zstd_must_reach_their_end():
    picture = pattern("uint8")
    longer = picture.tobytes() + picture[::-1].tobytes()
    zlib = encoded("zlib", longer)
    # A raw block that is not marked as the last.
    zstd = b"\x28\xb5\x2f\xfd\0\x50" + (len(longer) << 3).to_bytes(3, "little") + longer
    for compression, coded in [("zlib", zlib[:-9]), ("zlib", zlib[:-1] + bytes([zlib[-1] ^ 1])), ("zstd", zstd)]:
        data = with_strip(picture, compression, coded)
        with pytest.raises(wavelith.DecodeError, match="is damaged"):
            wavelith.imread(data)
        with pytest.warns(wavelith.DecodeWarning, match="is damaged"):
            same(wavelith.imread(data, lenient=True), picture)


def test_gray_bands_in_jpeg_are_no_ycbcr():
    picture = pattern("uint8", 3)
    coded = pytest.importorskip("imagecodecs").jpeg8_encode(picture, subsampling="444")
    tags = {"shape": picture.shape, "dtype": "uint8", "rowsperstrip": 64, "compression": "jpeg"}
    data = with_tag(written(iter([coded]), subsampling=(1, 1), **tags), "PhotometricInterpretation", value=1)
    same(wavelith.imread(data), wavelith.imread(coded, colour="unchanged"))


STACK = np.stack([pattern("uint16", plane=plane) for plane in range(5)])


@pytest.mark.parametrize("tags", [{}, {"metadata": None, "compression": "lzw"}, {"truncate": True}])
def test_equal_pages_are_a_scene(tags):
    data = written(STACK, **tags)
    same(wavelith.imread(data, scene=0), STACK)
    same(wavelith.imread(data, series=0), STACK[0])
    with pytest.warns(wavelith.DecodeWarning, match="5 pages.*scene=0"):
        same(wavelith.imread(data), STACK[0])


def test_a_stack_ends_at_another_size_or_a_title():
    file, parts = io.BytesIO(), [STACK, STACK[0, :9], STACK[:2], STACK[3:]]
    with tifffile.TiffWriter(file) as tiff:
        for part in parts:
            tiff.write(part)
    opened = wavelith.open(file.getvalue())
    assert (opened.series_count, opened.scene_count) == (10, 4)
    for scene, part in enumerate(parts):
        same(wavelith.imread(opened, scene=scene), part)


def test_a_stack_of_jpeg_2000_pages_does_not_warn(recwarn):
    data = written(STACK, compression="jpeg2000")
    same(wavelith.imread(data), STACK[0])
    same(wavelith.imread(data, scene=0), STACK)
    assert not recwarn


@pytest.mark.parametrize("kept", [0, 20])
def test_zeroed_ome_xml_warns(kept):
    data = bytearray(written(STACK, ome=True))
    xml = tifffile.TiffFile(io.BytesIO(data)).pages[0].tags["ImageDescription"]
    data[xml.valueoffset + kept : xml.valueoffset + xml.count] = bytes(xml.count - kept)
    with pytest.warns(wavelith.DecodeWarning, match="overwritten with zeros"):
        same(wavelith.imread(bytes(data), scene=0), STACK)


@pytest.mark.parametrize(("dtype", "value"), [("int16", "-9999"), ("uint8", "255"), ("float32", "nan")])
def test_absent_tiles_hold_the_no_data_value(dtype, value, decoder):
    tile = encoded("zlib", np.full((16, 16), 7, dtype))
    tags = {"tile": (16, 16), "compression": "zlib", "extratags": [(42113, "s", 0, value)]}
    data = written(iter([b"", tile, tile, b""]), shape=(20, 30), dtype=dtype, **tags)
    wanted = np.full((20, 30), float(value), dtype)
    wanted[:16, 16:] = wanted[16:, :16] = 7
    same(wavelith.imread(data, decoder=decoder), wanted)
    same(wavelith.imread(data, reduce=1, region=(4, 6, 20, 14)), wanted[6::2, 4:24:2])
    assert wavelith.info(data).codec == "deflate"


def test_only_a_fine_resolution_in_inches_counts():
    for dpi, microns in [(101_600, (0.25, 0.25)), (1200, None)]:
        data = written(STACK[0], resolution=(dpi, dpi), resolutionunit="inch")
        assert wavelith.open(data).metadata.microns_per_pixel == microns


def test_overviews_may_be_in_any_order_and_a_mask_is_no_scene():
    file = io.BytesIO()
    with tifffile.TiffWriter(file) as tiff:
        tiff.write(STACK[0], metadata=None)
        tiff.write(STACK[0] > 9, subfiletype=4, photometric="mask", metadata=None)
        for step in [8, 3, 2]:
            tiff.write(STACK[0, ::step, ::step], subfiletype=1, metadata=None)
    opened = wavelith.open(file.getvalue())
    assert ([level.width for level in opened.levels], opened.scene_count) == ([70, 35, 24, 9], 1)
    assert (opened.series_count, wavelith.open(opened, series=1).series_name) == (2, "mask")
