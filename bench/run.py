#!/usr/bin/env python3
# /// script
# requires-python = ">=3.12"
# dependencies = [
#     "imagecodecs>=2026.11.11", "nvidia-nvjpeg==13.3.2.43", "nvidia-nvjpeg2k-cu12==0.12.0.58", "pillow", "tifffile",
# ]
# ///
"""Time Wavelith on workloads cut from your pictures, and print Markdown tables.

The GPU's peers are nvJPEG2000, nvJPEG, and jxrlib on all cores. The CPU's are OpenJPEG, OpenJPH, libjpeg-turbo
and jxrlib.
Pictures named slide, ct, xray, photo and sentinel take those roles. For a role without one, the first
picture of its kind stands in: 8-bit RGB for slide and photo, gray for the others.
"""

import argparse
import json
import os
import subprocess
from pathlib import Path
from typing import Any

from cpu_peers import cpu_peer_rate
from nvidia_peers import nvidia_rate
from workloads import WORKLOADS, find_picture, write

ROOT = Path(__file__).resolve().parent.parent
#: nvJPEG2000 decodes one image a call, so this many show its steady rate.
PEER_BATCH = 1024
#: The same for jxrlib on all cores.
JXRLIB_BATCH = 256
#: One thread is timed on one in so many of a workload's files.
ONE_THREAD_SHARE = 32


def output_of(*command: object) -> str:
    return subprocess.run(list(map(str, command)), check=True, stdout=subprocess.PIPE, text=True).stdout


def row(*cells: object) -> None:
    print("|", " | ".join(f"{cell:,.0f}" if isinstance(cell, float) else str(cell) for cell in cells), "|", flush=True)


def heading(*cells: str) -> None:
    print()
    row(*cells)
    print("|---" * len(cells) + "|")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("pictures", type=Path, help="a folder of pictures")
    parser.add_argument("names", nargs="*", metavar="WORKLOAD", help="default: all of " + ", ".join(WORKLOADS))
    parser.add_argument("--work", type=Path, default=ROOT / "target/workloads", help="workloads in it are reused")
    parser.add_argument("--fraction", type=float, default=1.0, help="the share of each workload's files to write")
    parser.add_argument("--cpu", action="store_true", help="time the CPU decoder, in place of the GPU")
    parser.add_argument("--program", type=Path, help="a built wavelith (default: build it with cargo)")
    args = parser.parse_intermixed_args()
    if unknown := set(args.names) - set(WORKLOADS):
        parser.error(f"there is no workload {', '.join(sorted(unknown))}")
    if not args.program:
        output_of("cargo", "build", "--release", "--manifest-path", ROOT / "Cargo.toml")
    program = args.program or ROOT / "target/release/wavelith"

    def bench(name: str, batch: int, *options: object) -> Any:
        device = "--device=cpu" if args.cpu else "--device=cuda"
        return json.loads(output_of(program, "bench", args.work / name, device, "--json", f"--batch={batch}", *options))

    def prepare(name: str) -> int:
        """The workload's number of files, or 0 if no picture suits it."""
        folder = args.work / name
        if not folder.exists() and (picture := find_picture(args.pictures, WORKLOADS[name].picture)):
            write(name, picture, folder, args.fraction)
        return len(list(folder.glob("*")))

    files = {name: prepare(name) for name in args.names or WORKLOADS}
    if not any(files.values()):
        parser.error(f"{args.pictures} has no 8-bit RGB or gray picture for these workloads")
    plain = [name for name in files if files[name] and not WORKLOADS[name].like]
    if args.cpu:
        heading("workload", "peer, 1 thread", "1 thread", "ratio", "all threads", "gain")
        for name in plain:
            few = max(1, files[name] // ONE_THREAD_SHARE)
            alone, one = cpu_peer_rate(args.work / name, few, 1), bench(name, few, "--threads=1")["mpixels_per_second"]
            many = bench(name, files[name])["mpixels_per_second"]
            row(f"`{name}`", f"{alone:.1f}", f"{one:.1f}", f"{one / alone:.1f}x", many, f"{many / one:.1f}x")
        return

    def gpu_peer_rate(name: str, batch: int) -> float | None:
        if name.endswith("-xr"):
            return cpu_peer_rate(args.work / name, min(batch, JXRLIB_BATCH), os.cpu_count() or 1)
        if name.endswith(("-jpg", "-ljp")):
            return nvidia_rate("nvjpeg", args.work, args.work / name, batch)
        return nvidia_rate("nvjpeg2k", args.work, args.work / name, min(batch, PEER_BATCH))

    heading("workload", "images", "ms", "Mpixel/s", "peer", "ratio", "4 threads", "to the host", "stages, ms")
    for name in plain:
        small = WORKLOADS[name].small_batch
        for batch in [files[name], *([small] if small and small < files[name] else [])]:
            ours, theirs = bench(name, batch, "--stages"), gpu_peer_rate(name, batch)
            rate = ours["mpixels_per_second"]
            others = [bench(name, batch, option)["mpixels_per_second"] for option in ("--threads=4", "--to-host")]
            stages = ", ".join(f"{stage} {time:.2f}" for stage, time in ours["stages"].items())
            ratio = f"{rate / theirs:.1f}x" if theirs else "-"
            row(f"`{name}`", batch, f"{ours['milliseconds']:.2f}", rate, theirs or "-", ratio, *others, stages)

    heading("variation", "images", "Mpixel/s", "share of the plain workload's rate")
    for name, batch in files.items():
        if batch and (like := WORKLOADS[name].like) and prepare(like):
            varied, usual = (bench(which, batch)["mpixels_per_second"] for which in (name, like))
            row(f"`{name}`", batch, varied, f"{varied / usual:.0%}")


if __name__ == "__main__":
    main()
