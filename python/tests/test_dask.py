"""Dask arrays, here and on a cluster of processes on loopback."""

import os
import signal
import time

import numpy as np
import pytest
import wavelith
from common import (
    CONTAINERS,
    CT_PATH,
    FIXTURES,
    RGB,
    RGB_BYTES,
    RGB_PATH,
    SLIDE_PATH,
    STACK_PATH,
    pattern,
    same,
    slide,
)

da = pytest.importorskip("dask.array", reason="Dask is not installed")
imread = pytest.importorskip("wavelith.dask").imread


def test_a_slide_has_chunks_of_whole_tiles(decoder):
    array = imread(SLIDE_PATH, chunks=40, decoder=decoder)
    assert array.chunks == ((32, 18), (32, 32, 6), (3,))
    same(array, slide())
    same(imread(wavelith.open(SLIDE_PATH), level=1, offset=1), pattern("uint8", 3, 1, (35, 25)) + np.float32(1))


def test_a_scene_has_chunks_of_its_codestreams_tiles():
    array = imread(FIXTURES / "j2k/mq-tiles.j2k", chunks=15)
    assert array.chunksize == (13, 16, 3)
    same(array, wavelith.imread(FIXTURES / "j2k/mq-tiles.j2k"))
    same(imread(RGB_PATH, chunks=20), RGB)


def test_stacks_and_series():
    stack = imread(STACK_PATH, chunks=90)
    assert stack.chunks == ((2, 1), (50,), (70,))
    same(stack, np.stack([pattern("uint16", plane=plane) for plane in range(3)]))
    same(imread([CT_PATH, CONTAINERS / "ht.dcm"]), np.stack([pattern("int16")] * 2))
    same(imread(CONTAINERS / "scenes.czi", series=1)[1], pattern("uint16", plane=3))


def test_each_open_file_is_read_at_its_own_series(tmp_path):
    tifffile = pytest.importorskip("tifffile", reason="tifffile is not installed")
    path, pages = tmp_path / "pages.tif", [pattern("uint8", plane=plane) for plane in range(2)]
    for page in pages:
        tifffile.imwrite(path, page, append=True, metadata=None, compression="jpeg2000")
    first, second = (wavelith.open(path, series=series) for series in range(2))
    same(imread([second, first, path]), np.stack([pages[1], pages[0], pages[0]]))
    same(imread([second, first], series=1), np.stack([pages[1]] * 2))
    assert imread([first, second]).name != imread([first, first]).name


def test_bfloat16_is_widened_as_imread_widens_it(decoder):
    array = imread(SLIDE_PATH, chunks=32, dtype="bfloat16", scale=0.3, decoder=decoder)
    assert array.dtype == np.float32
    same(array, wavelith.imread(SLIDE_PATH, dtype="bfloat16", scale=0.3))


def test_mistakes():
    with pytest.raises(ValueError, match="slide.svs: expected a picture of 35x27"):
        imread([RGB_PATH, SLIDE_PATH]).compute()
    with pytest.raises(TypeError, match="must be a path"):
        imread(RGB_BYTES)
    with pytest.raises(ValueError, match="slice"):
        imread(RGB_PATH, region=(0, 0, 1, 1))


def test_a_rewritten_file_is_read_again(tmp_path):
    for source, wanted in [(RGB_PATH, RGB), (SLIDE_PATH, slide())]:
        (tmp_path / "image").write_bytes(source.read_bytes())
        same(imread(tmp_path / "image"), wanted)


def test_a_cluster_survives_losing_a_worker(tmp_path):
    distributed = pytest.importorskip("distributed", reason="dask.distributed is not installed")
    devices = ["cpu", "cuda:0", "cuda:1"][: 1 + wavelith.cuda_device_count()]
    array = imread([SLIDE_PATH] * 6, chunks=32, decoder=devices)

    def kill_first_worker(chunk):
        try:
            (tmp_path / "killed").touch(exist_ok=False)
        except FileExistsError:
            time.sleep(0.02)
            return chunk
        os.kill(os.getpid(), signal.SIGKILL)

    def decoders():
        return [device for device, _ in wavelith._decoder._shared]

    settings = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "scheduler_kwargs": {"dashboard": False}}
    with (
        distributed.LocalCluster(n_workers=3, threads_per_worker=2, local_directory=tmp_path, **settings) as cluster,
        distributed.Client(cluster) as client,
    ):
        before = set(client.run(os.getpid).values())
        same(array.map_blocks(kill_first_worker, meta=array._meta).compute(), np.stack([slide()] * 6))
        assert len(before - set(client.run(os.getpid).values())) == 1
        used = client.run(decoders).values()
        assert all(len(own) <= len(devices) for own in used)
        assert set().union(*used) == set(devices)
        with pytest.raises(wavelith.DecodeError, match="limit"):
            imread(SLIDE_PATH, max_bytes=10).compute()


def test_items_and_pixel_operations(decoder):
    planes = imread(wavelith.Item(STACK_PATH, planes=[2, 0]), chunks=30, voi=(2000, 3000), decoder=decoder)
    assert planes.chunks == ((30, 20), (30, 30, 10), (2,))
    same(planes, wavelith.imread(STACK_PATH, voi=(2000, 3000))[[2, 0]].transpose(1, 2, 0))
    items = [RGB_PATH, wavelith.open(SLIDE_PATH).patch((3, 4), (20, 20), mpp=1)]
    options = {"resize": (12, 9), "channels": "gray"}
    same(imread(items, chunks=10, decoder=decoder, **options), decoder.decode_batch(items, **options).numpy())


def test_a_pyramid_has_an_array_for_each_level():
    large, small = wavelith.dask.pyramid(wavelith.Item(SLIDE_PATH, fill=255), chunks=32)
    assert large.chunksize == (32, 32, 3)
    same(large, slide(255))
    same(imread(wavelith.Item(SLIDE_PATH, fill=255), level=1), small.compute())
    same(small, pattern("uint8", 3, 1, (35, 25)))
