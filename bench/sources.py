#!/usr/bin/env python3
"""Time a slide behind nginx with a delay on each request, and a slide that is open 100,000 times.

usage: sources.py SLIDE [--delay SECONDS] [--files N] [--rounds N]

Needs the wavelith package and nginx. The server and the proxy that delays run on this machine, on loopback.
"""

import argparse
import os
import resource
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import wavelith

sys.path.append(str(Path(__file__).resolve().parents[1] / "python/tests"))
import servers

PATCHES, SIZE = 256, 224


def timed(work: Callable[[], object]) -> tuple[float, float]:
    """The seconds that pass, and those of this process's CPU time."""
    start, cpu = time.perf_counter(), time.process_time()
    work()
    return time.perf_counter() - start, time.process_time() - cpu


def remote(slide: Path, proxy: servers.Proxy, rounds: int) -> None:
    url, local = f"{proxy.url}/{slide.name}", wavelith.open(slide)
    level, rng = local.levels[0], np.random.default_rng(0)
    rows: dict[str, list[tuple[float, ...]]] = {}

    def measure(name: str, work: Callable[[], object]) -> None:
        proxy.requests.clear()
        times = timed(work)
        fetched = sum(request.length for request in proxy.requests) / 1e6
        rows.setdefault(name, []).append((*times, len(proxy.requests), proxy.round_trips(), fetched))

    def patches(name: str, file: wavelith.ImageFile) -> None:
        corners = rng.integers(0, (level.width - SIZE, level.height - SIZE), (PATCHES, 2))
        results = []
        measure(name, lambda: results.append(file.read_regions(corners, (SIZE, SIZE)).numpy()))
        measure("patches, from disk", lambda: results.append(local.read_regions(corners, (SIZE, SIZE)).numpy()))
        assert np.array_equal(*results)

    for _ in range(rounds):
        measure("open", lambda: wavelith.open(url))
        measure("open and info", lambda: wavelith.open(url).info)
        file = wavelith.open(url)
        patches("patches, first batch", file)
        patches("patches, later batch", file)
    print(f"{'median of ' + str(rounds):22} seconds   CPU s  requests  in a row      MB")
    for name, figures in rows.items():
        print("{:22}{:8.3f}{:8.3f}{:10.0f}{:10.0f}{:8.1f}".format(name, *map(statistics.median, zip(*figures))))


def many_files(slide: Path, count: int) -> None:
    resource.setrlimit(resource.RLIMIT_NOFILE, (1024, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
    files: list[wavelith.ImageFile] = []
    _, opening = timed(lambda: files.extend(wavelith.open(slide) for _ in range(count)))
    _, reading = timed(lambda: [file.info for file in files])
    print(f"{count} files with {len(os.listdir('/dev/fd'))} descriptors, in CPU time for each:", end=" ")
    print(f"open {opening / count * 1e6:.0f} us, open again and read its info {reading / count * 1e6:.0f} us")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("slide", type=Path)
    parser.add_argument("--delay", type=float, default=0.02)
    parser.add_argument("--files", type=int, default=100_000)
    parser.add_argument("--rounds", type=int, default=7)
    arguments = parser.parse_args()
    slide = arguments.slide.resolve()
    for name in list(filter(servers.REDIRECTING.fullmatch, os.environ)):
        del os.environ[name]
    print(f"{slide.name}: {slide.stat().st_size / 1e9:.2f} GB, {os.cpu_count()} cores")
    with (
        tempfile.TemporaryDirectory() as scratch,
        servers.nginx(slide.parent, Path(scratch)) as port,
        servers.Proxy(port, arguments.delay) as proxy,
    ):
        remote(slide, proxy, arguments.rounds)
    if arguments.files:
        many_files(slide, arguments.files)


if __name__ == "__main__":
    main()
