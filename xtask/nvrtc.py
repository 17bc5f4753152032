"""Print the compute_75 PTX of one .cu file, compiled by the NVRTC in a given folder.

usage: nvrtc.py LIBRARY_DIR SOURCE
"""

import ctypes
import os
import sys
from pathlib import Path

# Without fused multiply-adds, the 9/7 wavelet gives the CPU's samples exactly.
OPTIONS = [b"--gpu-architecture=compute_75", b"--std=c++17", b"--fmad=false", b"-default-device", b"-I."]


def compile_to_ptx(libraries: Path, source: Path) -> str:
    # NVRTC opens its built-ins by name, so they must be loaded already.
    ctypes.CDLL(str(next(libraries.glob("libnvrtc-builtins.so.*"))))
    nvrtc = ctypes.CDLL(str(next(libraries.glob("libnvrtc.so.*"))))
    program = ctypes.c_void_p()

    def text(what: str) -> str:
        size = ctypes.c_size_t()
        getattr(nvrtc, f"nvrtcGet{what}Size")(program, ctypes.byref(size))
        buffer = ctypes.create_string_buffer(size.value)
        getattr(nvrtc, f"nvrtcGet{what}")(program, buffer)
        return buffer.value.decode()

    # Relative names keep the folder out of the output, which must be the same on every machine.
    os.chdir(source.parent)
    nvrtc.nvrtcCreateProgram(ctypes.byref(program), source.read_bytes(), source.name.encode(), 0, None, None)
    status = nvrtc.nvrtcCompileProgram(program, len(OPTIONS), (ctypes.c_char_p * len(OPTIONS))(*OPTIONS))
    if status or text("ProgramLog"):
        sys.exit(text("ProgramLog"))
    return text("PTX")


if __name__ == "__main__":
    print(compile_to_ptx(Path(sys.argv[1]).resolve(), Path(sys.argv[2]).resolve()), end="")
