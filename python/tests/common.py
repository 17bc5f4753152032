"""The fixtures, and the samples that independent encoders were given for them."""

import os
import re
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np

ROOT = Path(__file__).resolve().parents[2]
FIXTURES = ROOT / "fixtures"
CONTAINERS = FIXTURES / "containers"
RGB_PATH, GRAY_PATH = FIXTURES / "j2k/rgb.jp2", FIXTURES / "j2k/mq-gray.j2k"
SLIDE_PATH, CT_PATH, STACK_PATH = (CONTAINERS / name for name in ["slide.svs", "ct.dcm", "stack_basic_table.dcm"])
SIMULATED = "WAVELITH_CUDA_DRIVER" in os.environ


def expected(name, shape, reduce=0):
    return np.fromfile(FIXTURES / f"j2k-expected/{name}.{reduce}.bin", np.uint8).reshape(shape)


RGB = expected("rgb.jp2", (3, 27, 35)).transpose(1, 2, 0)
GRAY = expected("mq-gray.j2k", (70, 130))
RGB_BYTES, GRAY_BYTES = RGB_PATH.read_bytes(), GRAY_PATH.read_bytes()
CUT_BYTES = RGB_BYTES[:-200]


def pattern(dtype, channels=1, plane=0, size=(70, 50)):
    """The picture in every container."""
    y, x, channel = np.mgrid[: size[1], : size[0], :channels]
    value = (x + 2 * y + 40 * channel + 17 * plane + (x // 8) * (y // 8)) % 251
    return np.squeeze({"uint8": value, "uint16": 16 * value, "int16": 16 * value - 2000}[dtype]).astype(dtype)


def slide(fill=0):
    """Level 0 of the slide, whose second tile is absent."""
    picture = pattern("uint8", 3)
    picture[:32, 32:64] = fill
    return picture


def same(actual, wanted):
    np.testing.assert_array_equal(np.asarray(actual), wanted, strict=True)


def examples(page):
    """A page's Python examples, by the number of their first line."""
    text = page.read_text()
    blocks = re.finditer(r"^( *)```py(?:thon)?\b[^\n]*\n(.*?)^\1```", text, re.DOTALL | re.MULTILINE)
    return {text.count("\n", 0, block.start(2)) + 1: textwrap.dedent(block[2]) for block in blocks}


def run_python(code, **environment):
    """Run code in a new interpreter, and return what it printed."""
    command, folder = [sys.executable, "-c", code], Path(__file__).parent
    done = subprocess.run(
        command, check=False, capture_output=True, text=True, cwd=folder, env=os.environ | environment, timeout=60
    )
    assert done.returncode == 0, done.stderr
    return done.stdout
