"""Runs every Python example of README.md and docs/, each on its own, and fails at an error or a `DecodeWarning`.

An example may use the files that `folder` makes and the names that `given` has. Its URLs lead to that folder.
"""

import os
import shutil
import zipfile

import numpy as np
import pytest
import servers
import wavelith
from common import CT_PATH, FIXTURES, RGB_BYTES, RGB_PATH, ROOT, SLIDE_PATH, examples

rasterio, tifffile = pytest.importorskip("rasterio"), pytest.importorskip("tifffile")

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
EXAMPLES = [pytest.param(page, line, id=f"{page.name}:{line}") for page in PAGES for line in examples(page)]
WEB, BUCKET = "https://example.org/", "s3://bucket/"
OPTIONAL = {"cupy", "dask", "jax", "openslide", "pydicom", "torchvision", "zarr"}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("examples")
    for name in ["bucket", "tiles", "ct_folder"]:
        (folder / name).mkdir()
    for name in ["ct.dcm", "ct_folder/1.dcm"]:
        shutil.copy(CT_PATH, folder / name)
    shutil.copy(FIXTURES / "tiff/scenes.ome.tif", folder / "cells.ome.tif")
    for name in ["slide.svs", "bucket/slide.svs"]:
        shutil.copy(SLIDE_PATH, folder / name)
    with zipfile.ZipFile(folder / "slides.zip", "w") as archive:
        archive.write(SLIDE_PATH, "slide.svs")
    for number in range(256):
        (folder / f"tiles/{number}.jp2").symlink_to(RGB_PATH)

    picture = np.full((2560, 2560, 3), 200, np.uint8)
    with tifffile.TiffWriter(folder / "case.svs") as slide:
        for level in [picture, picture[::4, ::4]]:
            slide.write(level, tile=(256, 256), compression="jpeg", description="Aperio|MPP = 0.25", metadata=None)
    place = {"crs": "EPSG:32631", "transform": rasterio.Affine(10, 0, 500_000, 0, -10, 4_000_000)}
    shape = {"width": 512, "height": 512, "count": 1, "dtype": "uint8"}
    with rasterio.open(folder / "scene.jp2", "w", driver="JP2OpenJPEG", RESOLUTIONS=6, **place, **shape) as scene:
        scene.write(picture[:512, :512, 0], 1)
    return folder


@pytest.fixture
def given(folder, cuda, torch_for, monkeypatch):
    monkeypatch.chdir(folder)
    torch, slide, corners = torch_for(cuda), wavelith.open(SLIDE_PATH), [(0, 0), (40, 30)]
    imagenet = {"scale": 1 / 255, "mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225]}
    return {
        "wavelith": wavelith,
        "torch": torch,
        "decoder": cuda,
        "model": lambda images: images,
        "IMAGENET": imagenet,
        **imagenet,
        # These serve both as slides and as pictures of one size.
        "paths": [SLIDE_PATH] * 3,
        "labels": [0, 1, 0],
        "mammograms": [CT_PATH, FIXTURES / "jpeg/lossless_1_12.jpg"],
        "photos": [RGB_PATH, FIXTURES / "jpeg/ycc_420.jpg"],
        "folder": folder / "ct_folder",
        "file": slide,
        "data": RGB_BYTES,
        "x": 0,
        "y": 0,
        "corners": corners,
        "sampler": [(slide, corner) for corner in corners],
        "items": [RGB_BYTES] * 2,
        "tensor": cuda.decode_batch([RGB_BYTES] * 2),
    }


@pytest.fixture
def server(folder, tmp_path, monkeypatch):
    """The URL of a server for the folder, which is also S3's endpoint."""
    if not servers.NGINX:
        pytest.skip("nginx is not installed")
    for name in list(filter(servers.REDIRECTING.fullmatch, os.environ)):
        monkeypatch.delenv(name)
    with servers.nginx(folder, tmp_path) as port:
        url = f"http://{servers.HOST}:{port}"
        for name, value in {"AWS_ENDPOINT": url, "AWS_ACCESS_KEY_ID": "id", "AWS_SECRET_ACCESS_KEY": "key"}.items():
            monkeypatch.setenv(name, value)
        yield url


@pytest.mark.parametrize(("page", "line"), EXAMPLES)
def test_an_example_runs(page, line, given, request):
    code = examples(page)[line]
    assert "://" not in code.replace(WEB, "").replace(BUCKET, ""), f"a URL must start with {WEB} or {BUCKET}"
    if "://" in code:
        code = code.replace(WEB, request.getfixturevalue("server") + "/")
    try:
        # The blank lines make a traceback show the page's own line.
        exec(compile("\n" * (line - 1) + code, page, "exec"), given)  # noqa: S102
    except ModuleNotFoundError as error:
        if error.name not in OPTIONAL:
            raise
        pytest.skip(f"{page.name}:{line} needs {error.name}")


def test_no_example_is_missed():
    assert len(EXAMPLES) == sum(page.read_text().count("```py") for page in PAGES) > 0
