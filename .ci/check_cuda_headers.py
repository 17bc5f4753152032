"""Checks the runtime's table of driver functions, structures and constants against NVIDIA's headers.

Usage: check_cuda_headers.py FOLDER..., where each folder holds cuda.h and cudaTypedefs.h.

The Rust declarations become C++ assertions, so it is the compiler that reads the headers.
"""

import os
import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

SOURCE = Path(__file__).parent.parent / "crates/wavelith-cuda/src"
SCALARS = {
    "u8": "uint8_t",
    "i32": "int32_t",
    "u32": "uint32_t",
    "u64": "uint64_t",
    "usize": "size_t",
    "f32": "float",
    "c_char": "char",
    "c_void": "void",
    "Handle": "void*",
}

# Two types agree if they are passed alike: the same size and class, and so on through pointers.
# A pointer to void or to an opaque structure is a handle, and agrees with any other handle.
PRELUDE = """
#include <cstddef>
#include <cstdint>
#include <type_traits>
#include "cuda.h"
using namespace std;
template <class T, class = void> constexpr bool opaque = true;
template <class T> constexpr bool opaque<T, void_t<decltype(sizeof(T))>> = false;
template <class A, class B> constexpr bool agree() {
    if constexpr (opaque<A> || opaque<B>) return opaque<A> && opaque<B>;
    else if constexpr (is_pointer_v<A> && is_pointer_v<B>)
        return agree<remove_cv_t<remove_pointer_t<A>>, remove_cv_t<remove_pointer_t<B>>>();
    else if constexpr (is_class_v<A> || is_class_v<B>) return is_same_v<A, B>;
    else return sizeof(A) == sizeof(B) && is_pointer_v<A> == is_pointer_v<B>
        && is_floating_point_v<A> == is_floating_point_v<B>;
}
template <class... A, class... B> constexpr bool agree(CUresult (*)(A...), int (*)(B...)) {
    if constexpr (sizeof...(A) == sizeof...(B)) return (agree<A, B>() && ...);
    else return false;
}
"""


def c_type(rust: str) -> str:
    if pointer := re.fullmatch(r"\*(?:mut|const) (.*)", rust):
        return c_type(pointer[1]) + "*"
    if array := re.fullmatch(r"\[(\w+); (\d+)\]", rust):
        return f"{c_type(array[1])}[{array[2]}]"
    return SCALARS.get(rust, rust)


def functions(table: str, typedefs: str) -> Iterator[str]:
    """Yields the typedef of each function, and assertions on its signature and its exported name."""
    rows = re.findall(r"^ +(\d+) (cu\w+?)(?:_v(\d))?\((.*)\);", table, re.MULTILINE)
    assert len(rows) == len(re.findall(r"^ +\d+ cu", table, re.MULTILINE)) > 0
    for since, name, suffix, parameters in rows:
        typedef = re.search(rf"typedef CUresult ?\(CUDAAPI ?\* ?PFN_{name}_v{since}\)[^;]*;", typedefs)
        if not typedef:
            sys.exit(f"{name} has no signature from CUDA version {since}")
        types = ", ".join(c_type(parameter.split(": ")[1]) for parameter in parameters.split(", ") if parameter)
        # The first signature is exported under the bare name, the second as _v2, and so on.
        versions = sorted({int(version) for version in re.findall(rf"PFN_{name}_v(\d+)\)", typedefs)})
        yield typedef[0]
        yield f'static_assert({versions.index(int(since)) + 1} == {suffix or 1}, "the exported name of {name}");'
        yield f'static_assert(agree(PFN_{name}_v{since}(), (int (*)({types}))nullptr), "the signature of {name}");'


def structures(table: str) -> Iterator[str]:
    for name, body in re.findall(r"pub struct (CU\w+) \{(.*?)\}", table, re.DOTALL):
        fields = re.findall(r"pub (\w+): (.*),", body)
        members = "".join(f"remove_cv_t<{c_type(rust)}> {field};" for field, rust in fields)
        yield f"struct Our{name} {{ {members} }}; static_assert(sizeof(Our{name}) == sizeof({name}));"
        for field, _ in fields:
            yield f"static_assert(offsetof(Our{name}, {field}) == offsetof({name}, {field}));"


def constants(table: str, settings: str) -> Iterator[str]:
    values = re.findall(r"pub const (CU\w+): \w+ = (\d+);", table)
    values += [(name, value) for value, name in re.findall(r"(\d+), // (CUDA_ERROR_\w+)", table)]
    for prefix, body in re.findall(r'\w+, "(CU_\w+)" \{(.*?)\n    \}', settings, re.DOTALL):
        values += [(prefix + name, value) for name, value in re.findall(r"(\w+) = (\d+),", body)]
    for name, value in values:
        yield f"static_assert({name} == {value});"


def check(folder: Path) -> None:
    table, settings = ((SOURCE / name).read_text() for name in ("driver/sys.rs", "driver/settings.rs"))
    lines = [
        *functions(table, (folder / "cudaTypedefs.h").read_text()),
        *structures(table),
        *constants(table, settings),
    ]
    program = PRELUDE + "\n".join(lines)
    compiler = [os.environ.get("CXX", "c++"), "-std=c++17", "-fsyntax-only", f"-I{folder}", "-x", "c++", "-"]
    if subprocess.run(compiler, input=program, text=True, check=False).returncode:
        sys.exit(f"the runtime disagrees with the headers in {folder}")
    print(f"{program.count('static_assert')} assertions agree with {folder / 'cuda.h'}")


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    for argument in sys.argv[1:]:
        check(Path(argument))
