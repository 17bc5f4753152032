"""Builds and runs the programs that time NVIDIA's decoders, which come from their wheels."""

import functools
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

#: Each library's folder in the wheels, and its version of the ABI.
LIBRARIES = {"nvjpeg2k": ("nvidia/nvjpeg2k", 0), "nvjpeg": ("nvidia/cu13", 13), "nvtiff": ("nvidia/nvtiff", 0)}


def find_wheel(library: str) -> Path | None:
    places = (Path(folder, LIBRARIES[library][0]) for folder in sys.path)
    return next((place for place in places if (place / f"include/{library}.h").exists()), None)


def environment() -> dict[str, str]:
    """With all the libraries on the search path, since nvTIFF and cuCIM load the others."""
    folders = [f"{wheel}/lib" for wheel in map(find_wheel, LIBRARIES) if wheel]
    folders += [str(codec) for folder in sys.path if (codec := Path(folder, "nvidia/nvimgcodec")).exists()]
    return os.environ | {"LD_LIBRARY_PATH": os.pathsep.join(filter(None, [*folders, os.environ.get("LD_LIBRARY_PATH")]))}


@functools.cache
def build(library: str, work: Path) -> Path | None:
    wheel = find_wheel(library)
    if not (wheel and shutil.which("nvcc")):
        print(f"{library} is left out: it needs nvcc and its wheel", file=sys.stderr)
        return None
    program, source = work / f"{library}_bench", Path(__file__).with_name(f"{library}_bench.cpp")
    linking = [f"-L{wheel}/lib", f"-l:lib{library}.so.{LIBRARIES[library][1]}"]
    subprocess.run(["nvcc", "-O2", "-std=c++17", f"-I{wheel}/include", source, "-o", program, *linking], check=True)
    return program


def nvidia_rate(library: str, work: Path, *arguments: object) -> float | None:
    """Mpixel/s, or for nvTIFF patches a second, at the library's best setting. Its program is built in `work`."""
    program = build(library, work)
    if not program:
        return None
    output = subprocess.check_output([program, *map(str, arguments)], env=environment(), text=True)
    return max(map(float, re.findall(r"(\d+) (?:Mpixel|patches)/s", output)))
