"""A request on a large image reads, and holds, what it needs and little more."""

import io
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import tifffile
import wavelith
from common import same

SIDE = 1536
PICTURE = np.random.default_rng(0).integers(0, 4096, (SIDE, SIDE), np.uint16)
COUNTERS = Path("/proc/self/io")


def bytes_read(work):
    if not COUNTERS.exists():
        pytest.skip("the system does not count the bytes that a process reads")
    before = int(COUNTERS.read_text().split()[1])
    work()
    return int(COUNTERS.read_text().split()[1]) - before


def in_tiff(codestream):
    file = io.BytesIO()
    options = {"shape": PICTURE.shape, "dtype": PICTURE.dtype, "tile": (SIDE, SIDE), "compression": "jpeg2000"}
    tifffile.imwrite(file, iter([codestream]), **options)
    return file.getvalue()


@pytest.fixture(scope="module")
def codestream():
    return bytes(imagecodecs.htj2k_encode(PICTURE, reversible=True))


@pytest.fixture(scope="module", params=["plain", "tiled", "tiff"])
def path(request, codestream, tmp_path_factory):
    path = tmp_path_factory.mktemp("large") / "picture"
    if request.param == "tiled":
        path.write_bytes(imagecodecs.htj2k_encode(PICTURE, reversible=True, tile=(512, 512)))
    else:
        path.write_bytes(codestream if request.param == "plain" else in_tiff(codestream))
    return path


def test_a_window_reads_little_and_less_once_open(path, cpu):
    file, item = wavelith.open(path), {"region": (500, 500, 32, 32)}
    counts = [
        bytes_read(lambda s=s: same(cpu.decode(s, **item), PICTURE[500:532, 500:532])) for s in (path, file, file)
    ]
    assert counts[2] < counts[1] <= counts[0] < path.stat().st_size / 6


def test_a_thumbnail_reads_the_low_resolutions(path, cpu):
    wanted = np.asarray(cpu.decode(path.read_bytes(), reduce=4))
    assert bytes_read(lambda: same(cpu.decode(path, reduce=4), wanted)) < path.stat().st_size / 40


def test_far_corners_cost_only_their_patches(path, cpu):
    file, far = wavelith.open(path), SIDE - 16
    wanted = np.stack([PICTURE[:16, :16], PICTURE[far:, far:]])

    def read():
        same(file.read_regions([(0, 0), (far, far)], (16, 16), decoder=cpu, max_bytes=4096), wanted)

    assert bytes_read(read) < path.stat().st_size / 6


def test_windows_of_an_open_file_are_exact(path, decoder):
    corners = [(0, 0), (1500, 3), (500, 1000), (510, 1010)]
    wanted = np.stack([PICTURE[y : y + 24, x : x + 24] for x, y in corners])
    for file in wavelith.open(path), wavelith.open(path.read_bytes()):
        same(decoder.decode_batch([wavelith.Item(file, region=(*at, 24, 24)) for at in corners]).numpy(), wanted)
        same(file.read_regions(corners, (24, 24), decoder=decoder).numpy(), wanted)


def test_a_file_that_shrinks_under_its_index_is_an_error(codestream, cpu, tmp_path):
    (path := tmp_path / "picture").write_bytes(codestream)
    file = wavelith.open(path)
    cpu.decode(file, region=(0, 0, 8, 8))
    path.write_bytes(codestream[: len(codestream) // 2])
    with pytest.raises(wavelith.DecodeError, match="shrunk|changed"):
        cpu.decode(file, region=(SIDE - 8, SIDE - 8, 8, 8))


@pytest.mark.parametrize("options", [{}, {"reduce": 1}, {"region": (3, 5, 1301, 1401), "resize": (100, 90)}])
def test_an_image_beyond_the_memory_budget_is_decoded_in_strips(cuda, cpu, options):
    ramps = np.mgrid[:3001, :1403].sum(0)[..., None] * [1, 2, 3] // 40
    coded = imagecodecs.htj2k_encode((ramps % 256).astype(np.uint8), level=0.05, reversible=False)
    held = []
    for budget in (1 << 30, 1 << 20):
        decoder = wavelith.Decoder(cuda.device)
        decoder.set_memory_budget(budget)
        pixels = decoder.decode(coded, **options)
        held.append(decoder.held_bytes)
        same(pixels, np.asarray(cpu.decode(coded, **options)))
    assert held[1] < 0.6 * held[0]
