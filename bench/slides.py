#!/usr/bin/env python3
"""Makes a large slide from a workload of 256x256 tiles.

usage: slides.py FOLDER SLIDE
"""

import itertools
import os
import sys
from pathlib import Path

import tifffile

TILE = 256
SIDE = 192 * TILE


def write_slide(folder: Path, path: Path, profile: bytes | None = None) -> None:
    """The 4,096 different tiles of `slide-jpg` or `slide-mq` are stored nine times, each copy in bytes of its own."""
    tiles = itertools.cycle(file.read_bytes() for file in sorted(folder.iterdir()))
    jpeg = {"compression": "jpeg", "subsampling": (1, 1), "compressionargs": {"outcolorspace": "rgb"}}
    tifffile.imwrite(
        path,
        itertools.islice(tiles, (SIDE // TILE) ** 2),
        shape=(SIDE, SIDE, 3),
        dtype="uint8",
        tile=(TILE, TILE),
        photometric="rgb",
        description=f"Aperio Image Library\r\n{SIDE}x{SIDE}|AppMag = 40|MPP = 0.25",
        metadata=None,
        bigtiff=True,
        iccprofile=profile,
        **(jpeg if folder.name.endswith("-jpg") else {"compression": 33005}),
    )
    os.sync()  # so that no reader is timed while the slide goes to the disk


if __name__ == "__main__":
    write_slide(Path(sys.argv[1]), Path(sys.argv[2]))
