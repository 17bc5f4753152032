"""CUDA tests use the simulator that WAVELITH_CUDA_DRIVER names, or else a GPU.

With neither they are skipped, unless WAVELITH_TEST_GPU=1 makes that a failure.
"""

import os
import signal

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
