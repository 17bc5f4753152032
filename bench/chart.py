#!/usr/bin/env python3
# /// script
# dependencies = ["matplotlib"]
# ///
"""Draw docs/speed.svg from the tables of the GPU's rates in docs/performance.md."""

import re
from pathlib import Path

import matplotlib.pyplot as plt

DOCS = Path(__file__).resolve().parent.parent / "docs"
ROW = r"^\| `(\w+)-(\w+)` \| ([\d,]+) \| [\d.]+ \| ([\d,]+) \| ([\d,]+) \| ([\d.]+x) \|"
PICTURES = {
    "slide": "slide tile",
    "mosaic": "slide tile",
    "tile": "large tile",
    "photo": "photograph",
    "ct": "CT slice",
    "xray": "radiograph",
    "frame": "UHD frame",
    "scene": "satellite band",
}
#: The title, peer and codecs of each panel.
PANELS = [
    ("JPEG, lossy and lossless", "nvJPEG", {"jpg", "ljp"}),
    ("JPEG 2000", "nvJPEG2000", {"mq"}),
    ("HTJ2K", "nvJPEG2000", {"ht"}),
    ("JPEG XR, which NVIDIA does not decode", "jxrlib on 16 cores", {"xr"}),
]


def gigapixels(megapixels: str) -> float:
    return int(megapixels.replace(",", "")) / 1000


def main() -> None:
    rows = re.findall(ROW, (DOCS / "performance.md").read_text(), re.MULTILINE)
    # Text stays text, and the same figures give the same file.
    plt.rcParams |= {"svg.fonttype": "none", "svg.hashsalt": "wavelith", "font.size": 9}
    figure, panels = plt.subplots(2, 2, figsize=(9, 6), layout="constrained")
    for panel, (title, peer, codecs) in zip(panels.flat, PANELS, strict=True):
        pictures, _, counts, ours, theirs, ratios = zip(*(row for row in rows if row[1] in codecs), strict=True)
        names = [f"{count} {PICTURES[picture]}{'s' * (count != '1')}" for picture, count in zip(pictures, counts, strict=True)]
        bars = panel.barh(names, [*map(gigapixels, ours)], -0.4, align="edge", color="#1f6feb", label="Wavelith")
        panel.barh(names, [*map(gigapixels, theirs)], 0.4, align="edge", color="#8b949e", label=peer)
        panel.bar_label(bars, ratios, padding=3)
        panel.set(title=title)
        panel.margins(x=0.14)
        panel.spines[["top", "right"]].set_visible(False)
        panel.invert_yaxis()
        panel.legend(frameon=False)
    figure.supxlabel("Gpixel/s on an H100, from host bytes to GPU pixels", fontsize=9)
    figure.savefig(DOCS / "speed.svg", metadata={"Date": None})


if __name__ == "__main__":
    main()
