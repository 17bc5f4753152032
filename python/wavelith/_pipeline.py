"""Keeps batches in flight while the caller works on earlier ones."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice
from typing import TypeVar

Input = TypeVar("Input")
Output = TypeVar("Output")

#: One group is on the device while the next is on the host.
GROUPS_AHEAD = 2


def until_failure(values: Iterable[Output], failures: list[Exception]) -> Iterator[Output]:
    """Yield the values. An exception ends them, and is appended to `failures`."""
    try:
        for value in values:  # noqa: UP028 - `yield from` would close the caller's generator with this one.
            yield value
    except Exception as error:  # noqa: BLE001 - the caller raises it in its turn.
        failures.append(error)


def map_ahead(
    work: Callable[[list[Input]], Iterator[Output]],
    inputs: Iterable[Input],
    group_size: Callable[[], int],
    most_ahead: int | None,
) -> Iterator[Output]:
    """Yield an output for each input. Threads `work` on groups of later inputs, which are read on the caller's.

    Groups start small and grow to `group_size()`, so the caller never waits for many inputs to be read. An exception
    comes after the outputs of all inputs before it.
    """
    source_failures: list[Exception] = []
    inputs = until_failure(inputs, source_failures)
    waiting: list[Input] = []
    running: deque[tuple[Future[deque[Output]], list[Exception]]] = deque()
    ahead, unyielded, is_interrupted = most_ahead or GROUPS_AHEAD, 0, False
    pool = ThreadPoolExecutor(ahead, thread_name_prefix="wavelith-prefetch")

    def start(size: int) -> None:
        failures: list[Exception] = []
        running.append((pool.submit(deque, until_failure(work(waiting[:size]), failures)), failures))
        del waiting[:size]

    try:
        while True:
            ahead = most_ahead or min(ahead + 1, GROUPS_AHEAD * group_size())
            size = max(1, min(group_size(), ahead // GROUPS_AHEAD))
            for each in islice(inputs, max(0, ahead + 1 - unyielded)):
                waiting.append(each)
                unyielded += 1
                if len(waiting) >= size:
                    start(size)
            has_ended = unyielded <= ahead
            while waiting and (has_ended or not running):
                start(size)
            if not running:
                break
            outputs, failures = running[0][0].result(), running[0][1]
            if outputs:
                unyielded -= 1
                yield outputs.popleft()
            elif failures:
                raise failures.pop()
            if not (outputs or failures):
                running.popleft()
        if source_failures:
            raise source_failures.pop()
    except KeyboardInterrupt:
        # The threads hear no signal, and may be waiting for a network.
        is_interrupted = True
        raise
    finally:
        pool.shutdown(wait=not is_interrupted, cancel_futures=True)
        running.clear()  # The traceback would keep their memory.
