"""An input pipeline for PyTorch."""

import itertools
import math
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal, Unpack

import numpy as np
import torch

from . import _checks
from ._decoder import Decoder, listed, shared_decoder
from ._errors import DecodeError, DecodeWarning, blames_machine
from ._items import ItemLike
from ._loader import Loader, most_ahead
from ._options import Options, settings_of
from ._pixels import Pixels

__all__ = ["batches"]


def _grouped(source: Iterable[Any], size: int | None, drop_last: bool) -> Iterator[list[Any]]:
    if size is None:
        yield from (list(listed(group)) for group in source)
        return
    samples = iter(source)
    while (group := list(itertools.islice(samples, size))) and not (drop_last and len(group) < size):
        yield group


def _bytes_held(sample: object) -> float:
    """The host memory in a sample. A tensor from a `DataLoader`'s worker holds a descriptor, so it must not wait."""
    if isinstance(sample, Mapping | tuple | list):
        return sum(map(_bytes_held, sample.values() if isinstance(sample, Mapping) else sample))
    if isinstance(sample, torch.Tensor):
        return math.inf if sample.is_shared() else sample.numel() * sample.element_size()
    return len(sample) if isinstance(sample, bytes) else sample.nbytes if isinstance(sample, np.ndarray) else 0


def _raise_unless_damage(results: Iterable[object]) -> None:
    for result in results:
        if isinstance(result, DecodeError) and blames_machine(result):
            raise result


def _without_failures(pixels: Pixels, samples: list[Any]) -> tuple[Any, list[Any]]:
    tensor = torch.from_dlpack(pixels)
    if not pixels.errors:
        return tensor, samples
    _raise_unless_damage(pixels.errors.values())
    for error in pixels.errors.values():
        warnings.warn(f"skipped {error}", DecodeWarning, stacklevel=4)
    sound = [index for index in range(len(samples)) if index not in pixels.errors]
    # As bytes, since PyTorch cannot index every unsigned type.
    return tensor.view(torch.uint8)[sound].view(tensor.dtype), [samples[index] for index in sound]


def batches(
    source: Iterable[Any],
    batch_size: int | None,
    *,
    decoder: Decoder | str = "cuda",
    key: Callable[[Any], ItemLike] | None = None,
    prefetch: int | Literal["auto"] | None = None,
    drop_last: bool = False,
    on_error: Literal["raise", "skip"] = "raise",
    **options: Unpack[Options],
) -> Iterator[Any]:
    """Yield decoded batches as tensors, ready for work on the current stream, while later ones are decoded.

    A tensor may be kept, or dropped while work on it is still queued on any stream.

    Args:
        source: Any iterable of items, or of samples that `key` finds an item in.
        batch_size: The items in a batch; or `None` if `source` gives lists, as a `DataLoader` with
            `collate_fn=list` does.
        decoder: A decoder, or a device whose decoder this process shares. `cuda` is the current device.
        key: Gives a sample's item. With it, each batch is `(tensor, samples)`, so labels stay with images.
        prefetch: How many batches to read ahead. `auto` reads enough to decode small batches in groups on a GPU,
            which leaves more of its time to the model. The default is `auto` if `source` knows its length or is
            an `itertools.cycle`, and otherwise 2.
        drop_last: Leave out a last batch that is short.
        on_error: `raise`, or `skip` an item that fails, with a `DecodeWarning`. Its batch is then shorter.
            A lack of memory or descriptors, and a failure of the GPU or the network, always raise.
    """
    if isinstance(source, str | bytes):
        raise TypeError(f"expected an iterable of items, not {type(source).__name__}")
    settings = settings_of(options)
    skips = _checks.one_of("on_error", on_error, "raise", "skip") == "skip"
    size = None if batch_size is None else _checks.integer("batch_size", batch_size, 1)
    if str(decoder) == "cuda" and torch.cuda.is_available():
        decoder = f"cuda:{torch.cuda.current_device()}"
    chosen = shared_decoder(decoder)

    def items_of(samples: list[Any]) -> list[Any]:
        return samples if key is None else [key(sample) for sample in samples]

    def finish(samples: list[Any], items: Sequence[ItemLike], get: Callable[[], Pixels]) -> tuple[Pixels, list[Any]] | None:
        try:
            return get(), samples
        except DecodeError as error:
            # Options that fit no item of a batch are a mistake, not damage.
            if not skips or error.index is None or isinstance(error, ValueError) or blames_machine(error):
                raise
            # The error is only that of the first item.
            _raise_unless_damage(chosen.decode_each(items, on_error="collect", **options))
            warnings.warn(f"skipped a batch with no sound item: {error}", DecodeWarning, stacklevel=1)
            return None

    loader = Loader(chosen, settings, "collect" if skips else "raise", most_ahead(source, prefetch))
    decoded = loader.run(_grouped(source, size, drop_last), items_of, finish, lambda samples: len(samples) * _bytes_held(samples[:1]))
    pairs = (_without_failures(*batch) for batch in decoded if batch is not None)
    return (pair[0] if key is None else pair for pair in pairs if pair[1])
