"""Runs the recipes of docs/recipes.md, as they stand there."""

import itertools
import re
from pathlib import Path

import numpy as np
import pytest
import wavelith
from common import CT_PATH, FIXTURES, ROOT, SLIDE_PATH, examples, pattern, same, slide

RECIPES = examples(ROOT / "docs/recipes.md").values()


def recipe(name):
    [code] = [block for block in RECIPES if f"def {name}(" in block]
    names = {}
    exec(code, names)  # noqa: S102
    return names[name]


@pytest.fixture
def loader(decoder, torch_for):
    """A decoder for `wavelith.torch`."""
    torch_for(decoder)
    return decoder


def test_every_recipe_is_called():
    defined = re.findall(r"^def (\w+)", "".join(RECIPES), re.MULTILINE)
    assert set(defined) == set(re.findall(r'recipe\("(\w+)"\)', Path(__file__).read_text()))


def test_a_slide_to_embeddings(loader):
    corners, features = recipe("embed_slide")(SLIDE_PATH, lambda batch: batch[:, :, 1, 1].tolist(), loader, 32)
    assert corners.tolist() == [[0, 0], [0, 32], [32, 32], [64, 0], [64, 32]]
    wanted = (slide()[corners[:, 1] + 1, corners[:, 0] + 1] / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    np.testing.assert_allclose(np.concatenate(features), wanted, atol=2e-3)


@pytest.mark.parametrize(("rank", "labels"), [("0", {"a", "c"}), ("1", {"b"})])
def test_training_with_a_process_for_each_gpu(loader, monkeypatch, rank, labels):
    monkeypatch.setenv("RANK", rank)
    monkeypatch.setenv("WORLD_SIZE", "2")
    batches = list(itertools.islice(recipe("training_batches")([SLIDE_PATH] * 3, "abc", loader, 8, 16), 2))
    assert [tuple(images.shape) for images, _ in batches] == [(16, 3, 8, 8)] * 2
    assert {label for _, own in batches for label in own} == labels
    assert 0 < float(batches[0][0].mean()) < 1


def test_mammograms_to_one_tensor(decoder):
    paths = [CT_PATH, FIXTURES / "containers/ht.dcm", FIXTURES / "jpeg/lossless_1_12.jpg"]
    batch = recipe("read_mammograms")(paths, decoder, (14, 30)).numpy()
    assert (batch.shape, batch.dtype) == ((3, 1, 30, 14), np.float16)
    assert not batch[0, 0, :10].any()
    same(batch[0, 0, 10:20], wavelith.imread(CT_PATH, voi="file", resize=(14, 10), dtype="float16"))


def test_a_ct_folder_to_a_volume(decoder, tmp_path):
    pydicom = pytest.importorskip("pydicom", reason="pydicom is not installed")
    for name, depth in zip("abc", [5, -5, 0], strict=True):
        dataset = pydicom.dcmread(CT_PATH)
        dataset.ImagePositionPatient, dataset.RescaleIntercept = [0, 0, depth], depth
        dataset.ImageOrientationPatient, dataset.PixelSpacing = [1, 0, 0, 0, 1, 0], [0.5, 0.5]
        dataset.SeriesInstanceUID, dataset.SOPInstanceUID = "1.2.3", f"1.2.3.{ord(name)}"
        dataset.save_as(tmp_path / f"{name}.dcm")
    volume, spacing = recipe("read_volume")(tmp_path, decoder)
    same(volume, np.stack([pattern("int16") * np.float32(2) + depth for depth in [-5, 0, 5]]))
    assert sorted(spacing) == [0.5, 0.5, 5]


def test_bands_of_three_resolutions_to_chips(decoder, tmp_path):
    encode = pytest.importorskip("imagecodecs").jpeg2k_encode
    y, x = np.mgrid[:72, :72]
    ground = 60 * x + 12 * y
    paths = [tmp_path / f"{step}.jp2" for step in [1, 2, 6]]
    for path in paths:
        step = int(path.stem)
        path.write_bytes(encode(ground.reshape(72 // step, step, -1, step).mean((1, 3)).astype(np.uint16), level=0))
    chips = recipe("read_chips")(paths, [(0, 0), (36, 18)], decoder, 24)
    assert chips.shape == (2, 3, 24, 24)
    for band in chips[1]:
        np.testing.assert_allclose(band[3:-3, 3:-3], ground[21:39, 39:57] / 10_000, atol=1.5e-4)
