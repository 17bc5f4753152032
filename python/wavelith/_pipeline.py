"""Keeps batches in flight while the caller works on earlier ones."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

Input = TypeVar("Input")
Output = TypeVar("Output")


def map_ahead(work: Callable[[Input], Output], inputs: Iterable[Input], ahead: int) -> Iterator[Output]:
    """Like `map`, with up to `ahead` later calls running on threads. `inputs` is read on the caller's."""
    running: deque[Future[Output]] = deque()
    pool = ThreadPoolExecutor(ahead, thread_name_prefix="wavelith-prefetch")
    is_interrupted = False
    try:
        for each in inputs:
            running.append(pool.submit(work, each))
            if len(running) > ahead:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
    except KeyboardInterrupt:
        # The threads hear no signal, and may be waiting for a network.
        is_interrupted = True
        raise
    finally:
        pool.shutdown(wait=not is_interrupted, cancel_futures=True)
