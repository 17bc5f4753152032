"""Runs the recipes of docs/python.md, as they stand there."""

import importlib.util
import re
import sys
import types

import numpy as np
import pytest
import wavelith
from common import CT_PATH, FIXTURES, ROOT, SIMULATED, SLIDE_PATH, pattern, same, slide


def recipe(name):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.DOTALL)
    [code] = [block for block in blocks if f"def {name}(" in block]
    names = {}
    exec(code, names)  # noqa: S102
    return names[name]


def test_a_ct_series_to_a_volume(decoder, tmp_path):
    pydicom = pytest.importorskip("pydicom", reason="pydicom is not installed")
    for name, depth in zip("abc", [5, -5, 0], strict=True):
        dataset = pydicom.dcmread(CT_PATH)
        dataset.ImagePositionPatient, dataset.RescaleIntercept = [0, 0, depth], depth
        dataset.save_as(tmp_path / f"{name}.dcm")
    volume = recipe("read_volume")(tmp_path, decoder)
    same(volume, np.stack([pattern("int16") * np.float32(2) + depth for depth in [-5, 0, 5]]))


def test_slide_patches_to_a_model(decoder, monkeypatch):
    if importlib.util.find_spec("torch") is None or (SIMULATED and decoder.device != "cpu"):
        # The recipe needs only this one function of PyTorch.
        monkeypatch.setitem(sys.modules, "torch", types.SimpleNamespace(from_dlpack=np.asarray))
    features = recipe("embed_slide")(SLIDE_PATH, lambda batch: batch[:, :, 1, 1].tolist(), decoder, 32, 4)
    wanted = (slide(fill=255)[1::32, 1::32].reshape(-1, 3) / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    np.testing.assert_allclose(np.concatenate(features), wanted, atol=2e-3)


def test_a_satellite_window_and_overview(decoder):
    whole = wavelith.imread(FIXTURES / "sample.jp2")
    window, overview = recipe("window_and_overview")(FIXTURES / "sample.jp2", (30, 20, 64, 48), decoder, 100)
    same(window, whole[20:68, 30:94])
    assert 50 <= max(overview.shape) <= 100
    assert abs(overview.mean() - whole.mean()) < 3
