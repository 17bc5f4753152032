"""Compare the public interfaces with their snapshots in api/. With --update, write the snapshots.

It needs the outputs of `cargo doc --no-deps --all-features` and `cargo build --release`.
Each line of a snapshot is one fact that users can rely on, so a release may only add lines.
"""

import argparse
import ast
import difflib
import html
import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
CRATES = ["wavelith", "wavelith_cuda"]
MODULES = ["__init__", "dask", "openslide", "pydicom", "torch", "zarr"]
#: Of the traits that the compiler implements by itself, those that programs depend on.
AUTO_TRAITS = re.compile(r"\b(Send|Sync|Unpin) for ")
INTERNAL = re.compile(r"Pixels.__init__|__(post_init|[gs]etstate)__")


def plain(markup: str) -> str:
    markup = re.sub(r'<summary class="hideme">.*?</summary>|<a href="#" class="tooltip".*?</a>', "", markup)
    text = " ".join(html.unescape(re.sub(r"<[^>]+>", "", markup.replace("<div", " <div"))).split())
    return text.replace("( ", "(").replace(", )", ")").rstrip(",;")


def rust_page(page: str) -> Iterator[str]:
    """Rustdoc's pages show re-exported items in place, and leave out hidden ones."""
    page = page.split('id="blanket-implementations"')[0]
    for declaration in re.findall(r'<pre class="rust item-decl">(.*?)</pre>', page, re.DOTALL):
        yield plain(declaration).split(" {")[0]
    section = r'<(?:section|span) id="([a-z]+)[^"]*" class="([^"]*)">(.*?)</(?:section|code)>'
    own, _, automatic = page.partition('id="synthetic-implementations"')
    for kind, classes, markup in re.findall(section, own.split('id="deref-methods')[0], re.DOTALL):
        header = re.search(r'<h[34] class="code-header">(.*)</h[34]>|<code>(.*)', markup, re.DOTALL)
        # A trait's methods are settled by the trait.
        if header and ("trait-impl" not in classes or kind == "associatedtype"):
            yield plain(header[1] or header[2])
    yield from filter(AUTO_TRAITS.search, map(plain, re.findall(r'<h3 class="code-header">(.*?)</h3>', automatic)))


def rust() -> Iterator[str]:
    for crate in CRATES:
        folder = ROOT / "target/doc" / crate
        for link in sorted(re.findall(r'<li><a href="([^"#]+)"', (folder / "all.html").read_text())):
            name = "::".join([crate, *link.split("/")[:-1], link.split(".")[-2]])
            yield from (f"{name}: {line}" for line in dict.fromkeys(rust_page((folder / link).read_text())))
        exports = re.findall(r'<dt id="reexport[^>]*>(.*?)</dt>', (folder / "index.html").read_text())
        yield from (f"{crate}: {plain(export)}" for export in exports)


def python_definition(name: str, node: ast.stmt) -> Iterator[str]:
    marks = "".join(f"@{ast.unparse(decorator)} " for decorator in getattr(node, "decorator_list", []))
    if isinstance(node, ast.FunctionDef):
        yield f"{marks}{name}({ast.unparse(node.args)}) -> {ast.unparse(node.returns) if node.returns else None}"
    elif isinstance(node, ast.AnnAssign):
        yield f"{name}: {ast.unparse(node).partition(': ')[2]}"
    elif isinstance(node, ast.ClassDef):
        yield f"{marks}class {name}({', '.join(map(ast.unparse, node.bases))})"
        for member in node.body:
            own = ast.unparse(member.target) if isinstance(member, ast.AnnAssign) else getattr(member, "name", "_")
            if own[0] != "_" or (own.endswith("__") and not INTERNAL.search(f"{name}.{own}")):
                yield from python_definition(f"{name}.{own}", member)


def python_names(module: str) -> dict[str, ast.stmt]:
    """What a module defines or imports from its siblings. Nothing is run, so PyTorch is not needed."""
    names: dict[str, ast.stmt] = {}
    body = ast.parse((ROOT / "python/wavelith" / f"{module}.py").read_text()).body
    fallbacks = [own for node in body if isinstance(node, ast.Try) for own in node.handlers[0].body]
    for node in body + fallbacks:
        if isinstance(node, ast.ImportFrom) and module == "__init__" and node.module:
            names |= {alias.name: python_names(node.module)[alias.name] for alias in node.names}
        elif isinstance(node, ast.Assign | ast.AnnAssign):
            names[ast.unparse(node).split()[0].rstrip(":")] = node
        elif isinstance(node, ast.ClassDef | ast.FunctionDef):
            names[node.name] = node
    return names


def python() -> Iterator[str]:
    for module in MODULES:
        names, path = python_names(module), f"wavelith.{module}".removesuffix(".__init__")
        for name in ast.literal_eval(ast.unparse(names["__all__"]).partition("= ")[2]):
            yield from python_definition(f"{path}.{name}", names[name])


def program() -> Iterator[str]:
    def help_of(*words: str) -> str:
        return subprocess.check_output([ROOT / "target/release/wavelith", *words, "-h"], text=True)

    for command in re.findall(r"^  (\w+)  ", help_of(), re.MULTILINE):
        for line in help_of(command).splitlines() if command != "help" else []:
            if argument := re.match(r" +([-<].*?)  +(.*)", line):
                values = re.findall(r"\[(?:default|possible values|alias\w*): [^]]*]", argument[2])
                yield " ".join([command, argument[1], *values])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--update", action="store_true")
    update, differs = parser.parse_args().update, False
    for interface in (rust, python, program):
        path, lines = ROOT / "api" / f"{interface.__name__}.txt", [line + "\n" for line in interface()]
        if update:
            path.write_text("".join(lines))
        difference = "".join(difflib.unified_diff(path.read_text().splitlines(True), lines, path.name, "now", n=0))
        print(difference or f"{path.name}: {len(lines)} lines, unchanged")
        differs |= bool(difference)
    if differs:
        print("Record additions with `python .ci/api.py --update`. A line that goes or changes can break users.")
    return differs


if __name__ == "__main__":
    sys.exit(main())
