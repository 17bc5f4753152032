#!/usr/bin/env python3
# /// script
# dependencies = ["matplotlib"]
# ///
"""Draw docs/speed.svg from the first table in docs/performance.md."""

import re
from pathlib import Path

import matplotlib.pyplot as plt

DOCS = Path(__file__).resolve().parent.parent / "docs"
ROW = r"^\| `(\w+)-(mq|ht)` \| ([\d,]+) \| [\d.]+ \| ([\d,]+) \| ([\d,]+) \| ([\d.]+x) \|"
PICTURES = {"slide": "slide tile", "ct": "CT slice", "xray": "radiograph", "frame": "UHD frame", "scene": "satellite band"}
CODECS = {"mq": "JPEG 2000", "ht": "HTJ2K"}


def gigapixels(megapixels: str) -> float:
    return int(megapixels.replace(",", "")) / 1000


def main() -> None:
    rows = re.findall(ROW, (DOCS / "performance.md").read_text(), re.MULTILINE)
    # Text stays text, and the same figures give the same file.
    plt.rcParams |= {"svg.fonttype": "none", "svg.hashsalt": "wavelith", "font.size": 9}
    figure, panels = plt.subplots(1, 2, figsize=(9, 3.6), sharex=True, sharey=True, layout="constrained")
    for panel, (codec, title) in zip(panels, CODECS.items(), strict=True):
        pictures, _, counts, ours, theirs, ratios = zip(*(row for row in rows if row[1] == codec), strict=True)
        names = [f"{count} {PICTURES[picture]}{'s' * (count != '1')}" for picture, count in zip(pictures, counts, strict=True)]
        bars = panel.barh(names, [*map(gigapixels, ours)], -0.4, align="edge", color="#1f6feb", label="Wavelith")
        panel.barh(names, [*map(gigapixels, theirs)], 0.4, align="edge", color="#8b949e", label="nvJPEG2000")
        panel.bar_label(bars, ratios, padding=3)
        panel.set(title=title, xlabel="Gpixel/s on an H100, from host bytes to GPU pixels")
        panel.margins(x=0.12)
        panel.spines[["top", "right"]].set_visible(False)
    panels[0].invert_yaxis()
    panels[0].legend(loc="lower right", frameon=False)
    figure.savefig(DOCS / "speed.svg", metadata={"Date": None})


if __name__ == "__main__":
    main()
