"""CUDA tests use the simulator that WAVELITH_CUDA_DRIVER names, or else a GPU.

With neither they are skipped, unless WAVELITH_TEST_GPU=1 makes that a failure.
"""

import importlib.util
import os
import signal
import sys
import types

import numpy as np
import pytest
import wavelith
from common import SIMULATED

# A shell starts its background jobs with Ctrl-C ignored.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_report_header():
    return f"{wavelith.__file__}; CUDA tests use {'the simulator' if SIMULATED else 'a GPU, if there is one'}"


@pytest.fixture(scope="session")
def cuda():
    if not (SIMULATED or os.environ.get("WAVELITH_TEST_GPU") == "1" or wavelith.cuda_device_count()):
        pytest.skip("there is no GPU, and WAVELITH_CUDA_DRIVER names no simulator")
    return wavelith.Decoder("cuda")


@pytest.fixture(scope="session")
def gpu(request):
    if SIMULATED:
        pytest.skip("other libraries need a real GPU, not the simulator")
    return request.getfixturevalue("cuda")


@pytest.fixture(scope="session")
def cpu():
    return wavelith.Decoder("cpu")


@pytest.fixture(params=["cpu", "cuda"])
def decoder(request):
    return request.getfixturevalue(request.param)


class NumPyTorch(types.ModuleType):
    """What a training loop needs of PyTorch to take its batches."""

    from_dlpack = tensor = staticmethod(np.asarray)
    Tensor = type("Tensor", (), {})
    cuda = types.SimpleNamespace(is_available=lambda: False, current_stream=lambda: 0)

    def __getattr__(self, name):
        if name.startswith("_"):
            raise AttributeError(name)
        pytest.skip(f"torch.{name} needs PyTorch and a real GPU")


@pytest.fixture
def torch_for(monkeypatch):
    """Gives the `torch` to use with a decoder. Where PyTorch cannot take its memory, NumPy stands in for it."""

    def choose(decoder):
        if importlib.util.find_spec("torch") is None or (SIMULATED and decoder.device != "cpu"):
            monkeypatch.setitem(sys.modules, "torch", NumPyTorch("torch"))
            spec = importlib.util.find_spec("wavelith.torch")
            module = importlib.util.module_from_spec(spec)
            spec.loader.exec_module(module)
            monkeypatch.setitem(sys.modules, spec.name, module)
            monkeypatch.setattr(wavelith, "torch", module, raising=False)
        return importlib.import_module("torch")

    return choose
