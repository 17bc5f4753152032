"""The rates of OpenJPEG, OpenJPH, libjpeg-turbo and jxrlib, through imagecodecs."""

import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import imagecodecs

DECODERS = {
    "mq": imagecodecs.jpeg2k_decode,
    "ht": imagecodecs.htj2k_decode,
    "jpg": imagecodecs.jpeg8_decode,
    "ljp": imagecodecs.jpeg8_decode,
    "xr": imagecodecs.jpegxr_decode,
}
PASSES = 3


def cpu_peer_rate(folder: Path, batch: int, threads: int) -> float:
    """Median Mpixel/s on a workload's first files, of which each thread takes an equal share."""
    decode = DECODERS[folder.name.split("-")[1]]
    files = [path.read_bytes() for path in sorted(folder.iterdir())[:batch]]

    def pixels_in_share(first: int) -> int:
        return sum(image.shape[0] * image.shape[1] for image in map(decode, files[first::threads]))

    def rate(pool: ThreadPoolExecutor) -> float:
        start = time.perf_counter()
        return sum(pool.map(pixels_in_share, range(threads))) / 1e6 / (time.perf_counter() - start)

    with ThreadPoolExecutor(threads) as pool:
        return statistics.median(rate(pool) for _ in range(PASSES))
