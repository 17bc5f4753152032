"""Decodes a stream of batches ahead of its consumer.

A small batch holds a GPU almost as long as a large one, since each block's decoding is serial. So consecutive batches
are decoded as one group, which leaves the GPU to the model for the rest of the time.
"""

import contextlib
import itertools
import math
import operator
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, Literal, TypeVar

from . import _checks, _native
from ._items import Item, ItemLike
from ._options import Settings
from ._pipeline import GROUPS_AHEAD, map_ahead, until_failure
from ._pixels import Labels, Pixels

if TYPE_CHECKING:
    from ._decoder import Decoder

Batch = TypeVar("Batch")
Output = TypeVar("Output")

#: What a group holds at most. Larger ones would cost the model hardly less.
GROUP_SAMPLES, GROUP_ITEMS, GROUP_HOST_BYTES = 2048 * 256 * 256 * 3, 4096, 256 << 20
#: Each group that is ahead has its pixels twice while they are copied to its batches.
COPIES = 2 * GROUPS_AHEAD
SCRATCH_BYTES_PER_SAMPLE = 8
#: Groups take at most this share of the GPU's spare memory, and their pixels this share of the decoder's budget.
SHARE = 1 / 4


def _bytes_held(item: object) -> float:
    """The host memory that an item keeps while it waits. One that its producer may reuse must not wait."""
    source = item.source if isinstance(item, Item) else item
    if isinstance(source, bytes):
        return len(source)
    if isinstance(source, memoryview) and isinstance(source.obj, bytes):
        return source.nbytes
    is_reference = isinstance(source, str | os.PathLike | tuple) or isinstance(getattr(source, "_file", 0), _native.File)
    return 0 if is_reference else math.inf


def most_ahead(source: object, prefetch: int | Literal["auto"] | None) -> int | None:
    """How many batches to read ahead, or `None` if that is the loader's choice.

    A source of unknown length may wait for the loop, or reuse its files. Reading far ahead would hang or spoil it.
    """
    if prefetch is None:
        is_settled = operator.length_hint(source) > 0 or isinstance(source, itertools.cycle)
        return None if is_settled else GROUPS_AHEAD
    if isinstance(prefetch, str) and prefetch != "auto":
        raise TypeError(f"prefetch must be an integer or 'auto', not {prefetch!r}")
    return None if prefetch == "auto" else _checks.integer("prefetch", prefetch, 1)


class Loader:
    def __init__(self, decoder: "Decoder", settings: Settings, on_error: str, ahead: int | None) -> None:
        self._decoder, self._settings, self._on_error, self._ahead = decoder, settings, on_error, ahead
        self._group_size = 1
        # That of the first images, and whether all others have had the same.
        self._kind: _native.ImageKind | None = None
        self._are_alike = True

    def run(
        self,
        batches: Iterable[Batch],
        items_of: Callable[[Batch], Sequence[ItemLike]],
        finish: Callable[[Batch, Sequence[ItemLike], Callable[[], Pixels]], Output],
        bytes_held: Callable[[Batch], float] = lambda _: 0,
    ) -> Iterator[Output]:
        """Yield `finish(batch, items, get)` for each batch, where `get` does what `decode_batch(items)` would."""

        def get(items: Sequence[ItemLike], decoded: _native.Decoded | None, held: float | None) -> Pixels:
            pixels = self._pixels(Labels(items, is_batch=True), decoded)
            if held is not None:
                self._group_size = self._size_for(len(items), held, pixels)
            return pixels

        def work(group: list[Batch]) -> Iterator[Output]:
            failures: list[Exception] = []
            lists = list(until_failure((items_of(batch) for batch in group), failures))
            held = max([*map(bytes_held, group), *(sum(map(_bytes_held, items)) for items in lists)])
            together = self._together(lists) if held < math.inf else None
            for at, items in enumerate(lists):
                decoded, is_last = together[at] if together else None, at == len(lists) - 1
                yield finish(group[at], items, partial(get, items, decoded, held if is_last else None))
            if failures:
                raise failures.pop()

        return map_ahead(work, batches, lambda: self._group_size, self._ahead)

    def _together(self, lists: list[Sequence[ItemLike]]) -> list[_native.Decoded | None] | None:
        """`None` stands for what has to be decoded a batch at a time."""
        if len(lists) > 1 and self._kind and self._are_alike:
            items = [item for items in lists for item in items]
            # Alone, each batch that has a part in the failure gets an error of its own.
            with contextlib.suppress(Exception):
                return self._decoder._native.group_to_device(items, [*map(len, lists)], self._kind, self._settings)
        return None

    def _pixels(self, labels: Labels, decoded: _native.Decoded | None) -> Pixels:
        if decoded is not None:
            return Pixels(decoded, labels, raises=self._on_error == "raise").wait()
        pixels = self._decoder._dense(labels, self._settings, on_error=self._on_error)
        self._kind = self._kind or pixels._decoded.kind
        self._are_alike &= pixels._decoded.kind == self._kind
        return pixels

    def _size_for(self, count: int, held: float, pixels: Pixels) -> int:
        """How many batches make a group, if each has such pixels from so many items, and holds so many bytes."""
        if pixels._on_gpu is None or not self._are_alike:
            return 1
        nbytes, samples = pixels._on_gpu.nbytes, sum(math.prod(axes) for _, axes, _ in pixels._decoded.channels)
        wanted = min(GROUP_SAMPLES / samples, GROUP_ITEMS / count, GROUP_HOST_BYTES / max(held, 1))
        if wanted < 2:
            return 1
        room = SHARE * min(
            self._decoder._native.spare_bytes() / (COPIES * nbytes + SCRATCH_BYTES_PER_SAMPLE * samples),
            self._decoder._memory_budget / (COPIES * nbytes),
        )
        # Free memory varies, and each new size of group needs new buffers.
        return int(min(wanted, 2 ** math.floor(math.log2(max(room, 1)))))
