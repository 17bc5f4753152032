"""The decoder."""

import io
import math
import os
import threading
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Literal, TypeAlias, Unpack, overload

import numpy as np

from . import _checks, _interop, _native
from ._errors import DecodeError
from ._items import Item, ItemLike
from ._loader import Loader, most_ahead
from ._options import Options, Settings, settings_of
from ._pixels import Labels, Pixels

OnError: TypeAlias = Literal["raise", "collect"]

MAX_THREADS = 4096


def cuda_device_count() -> int:
    """The number of CUDA devices: 0 without a driver. This starts CUDA, so call it after any fork."""
    return _native.cuda_device_count()


def should_raise(on_error: str) -> bool:
    return _checks.one_of("on_error", on_error, "raise", "collect") == "raise"


def listed(items: Iterable[Any]) -> Sequence[Any]:
    if isinstance(items, list | tuple):
        return items
    if isinstance(items, str | bytes | bytearray | memoryview | io.IOBase) or not isinstance(items, Iterable):
        raise TypeError(f"expected a list of items, not {type(items).__name__}")
    return list(items)


class Decoder:
    """Decodes on the CPU or a GPU. Make one and keep it; any number of threads may call it at once.

    It pickles as its arguments, and all that unpickle with equal arguments in a process are one decoder.

    Args:
        device: `cpu`; `cuda` or `cuda:N`, whose results stay in that GPU's memory and which never falls
            back to the CPU; or `auto`, whose results are in host memory, and which starts a GPU only
            when the work repays that. A `torch.device` will do too.
        threads: Host threads, which also parse for the GPU. 0 is one for each processor.
    """

    def __init__(self, device: object = "auto", *, threads: int = 0) -> None:
        self._threads = _checks.integer("threads", threads, most=MAX_THREADS)
        self._native = _native.Decoder(str(device), self._threads)
        self._stays_on_gpu = self.device.startswith("cuda")
        self._memory_budget = math.inf

    @property
    def device(self) -> str:
        """`auto`, `cpu` or `cuda:N`."""
        return self._native.device

    @property
    def threads(self) -> int:
        """The number of host threads."""
        return self._native.threads

    @property
    def held_bytes(self) -> int:
        """The GPU memory that it keeps for later batches."""
        return self._native.held_bytes()

    def trim(self) -> None:
        """Free the GPU memory that it keeps for later batches, as `torch.cuda.empty_cache` does for PyTorch."""
        self._native.trim()

    def set_memory_budget(self, nbytes: int) -> None:
        """Cap the GPU memory that it uses beside the results that you hold. A batch that needs more is split."""
        self._native.set_memory_budget(_checks.integer("nbytes", nbytes))
        self._memory_budget = nbytes

    def set_idle_timeout(self, seconds: float) -> None:
        """Set how long it may lie idle before it trims itself. The default is 5, and `math.inf` means never."""
        if not seconds >= 0:
            raise ValueError(f"seconds must be at least 0, not {seconds}")
        self._native.set_idle_timeout(seconds)

    def __repr__(self) -> str:
        return f"Decoder({self.device!r}, threads={self.threads})"

    def __reduce__(self) -> tuple[Any, ...]:
        return shared_decoder, (self.device, self._threads)

    def decode(
        self,
        item: ItemLike,
        *,
        level: int = 0,
        plane: int | None = None,
        frame: int | None = None,
        out: Any = None,
        stream: Any = None,
        **options: Unpack[Options],
    ) -> Pixels:
        """Decode one image.

        `level`, `plane` and `frame` are those of `Item`. `out` and `stream` are those of `decode_batch`,
        but `out` has no axis for the batch.
        """
        if (level, plane, frame) != (0, None, None):
            if isinstance(item, Item):
                raise TypeError("an Item has its own level, plane and frame")
            item = Item(item, level=level, plane=plane, frame=frame)
        return self._dense(Labels([item], is_batch=False), settings_of(options), out=out, stream=stream)

    def decode_batch(
        self,
        items: Iterable[ItemLike],
        *,
        out: Any = None,
        stream: Any = None,
        on_error: OnError = "raise",
        wait: bool = True,
        **options: Unpack[Options],
    ) -> Pixels:
        """Decode images of one size and type into one array. This is the fast path.

        Args:
            items: Paths, bytes-like objects, `(path, offset, length)`, file objects, open files or
                `Item`s, in any mix of formats. Bytes are not copied, so leave them unchanged during the call.
            out: An array to fill, whose type sets `dtype`: a PyTorch or CuPy tensor on the GPU, with
                any strides, or a contiguous array in host memory.
            stream: A PyTorch or CuPy stream, or its handle. `out` is written after the work that is on
                it now, and later work on it waits for the pixels.
            on_error: `raise` the first failure, or `collect` each in the result's `errors` and leave
                zeros in its place. If no item is sound and there is no `out`, the shape is unknown,
                and both raise.
            wait: If false, return while the GPU is still working. Failures then show only in the
                result's `wait()` and `errors`. With `out` this needs `stream`.
        """
        items = listed(items)
        labels = Labels(items if wait else tuple(items), is_batch=True)
        return self._dense(labels, settings_of(options), out=out, stream=stream, on_error=on_error, wait=wait)

    def decode_batches(
        self,
        batches: Iterable[Iterable[ItemLike]],
        *,
        prefetch: int | Literal["auto"] | None = None,
        on_error: OnError = "raise",
        **options: Unpack[Options],
    ) -> Iterator[Pixels]:
        """Yield `decode_batch` of each list of items, while later ones are being decoded.

        `prefetch` is how many batches it reads ahead. `auto` reads enough to decode small batches in groups on a GPU.
        The default is `auto` if `batches` knows its length, and otherwise 2.
        """
        # Each is copied here, since its producer may refill the list while it is in flight.
        copies = (tuple(listed(items)) for items in batches)
        loader = Loader(self, settings_of(options), on_error, most_ahead(batches, prefetch))
        return loader.run(copies, lambda items: items, lambda _items, _same, get: get())

    @overload
    def decode_each(
        self, items: Iterable[ItemLike], *, on_error: Literal["raise"] = ..., **options: Unpack[Options]
    ) -> list[Pixels]: ...
    @overload
    def decode_each(
        self, items: Iterable[ItemLike], *, on_error: OnError, **options: Unpack[Options]
    ) -> list[Pixels | DecodeError]: ...
    def decode_each(
        self, items: Iterable[ItemLike], *, on_error: OnError = "raise", **options: Unpack[Options]
    ) -> list[Any]:
        """Decode images of any sizes and types as one batch, each into an array of its own.

        With `on_error="collect"`, an item that failed has its `DecodeError` in the list.
        """
        items, raises = listed(items), should_raise(on_error)
        decode = self._native.each_to_device if self._stays_on_gpu else self._native.each_to_host
        results: list[Pixels | DecodeError] = []
        for index, decoded in enumerate(decode(items, settings_of(options))):
            if isinstance(decoded, DecodeError):
                error = Labels(items, is_batch=True).error(index, decoded)
                if raises:
                    results.clear()  # The traceback would keep their memory.
                    raise error
                results.append(error)
            else:
                results.append(Pixels(decoded, Labels([items[index]], is_batch=False), raises=True).wait())
        return results

    def _dense(
        self,
        labels: Labels,
        settings: Settings,
        *,
        out: Any = None,
        stream: Any = None,
        on_error: str = "raise",
        wait: bool = True,
        to_host: bool = False,
    ) -> Pixels:
        raises, stream = should_raise(on_error), _interop.stream_number(stream)
        on_gpu = self._stays_on_gpu and not to_host
        if out is not None:
            on_gpu = _interop.is_on_gpu(out, prefers_gpu=on_gpu or stream is not None)
        if stream is not None and not on_gpu:
            raise ValueError("stream is for results in GPU memory, and these would be in host memory")
        if on_gpu and out is not None and stream is None and not wait:
            raise ValueError("wait=False with out needs the stream on which out will be used")
        try:
            if on_gpu:
                decoded = self._to_gpu(labels, settings, out, stream)
            else:
                decoded = self._to_host(labels, settings, out)
        except DecodeError as error:
            if error.index is None:
                raise
            raise labels.error(error.index, error) from None
        pixels = Pixels(decoded, labels, raises=raises)
        return pixels.wait() if wait else pixels

    def _to_gpu(self, labels: Labels, settings: Settings, out: Any, stream: int | None) -> _native.Decoded:
        if out is None:
            return self._native.dense_to_device(labels.items, settings, stream)
        capsule = _interop.capsule_of(out, stream)
        return self._native.dense_into_device(labels.items, settings, stream, capsule, labels.is_batch)

    def _to_host(self, labels: Labels, settings: Settings, out: Any) -> _native.Decoded:
        if out is None:
            return self._native.dense_to_host(labels.items, settings)
        array = _interop.host_array_of(out)
        shape = array.shape if labels.is_batch else (1, *array.shape)
        memory = array.reshape(-1).view(np.uint8)
        return self._native.dense_into_host(labels.items, settings, memory, shape, array.dtype.name)


_shared: dict[tuple[str, int], Decoder] = {}
_sharing = threading.Lock()


def _renew_lock() -> None:
    """A child has none of the threads that may have held it."""
    global _sharing
    _sharing = threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_lock)


def shared_decoder(decoder: Decoder | str, threads: int = 0) -> Decoder:
    """A decoder itself, or this process's one decoder for a device."""
    if isinstance(decoder, Decoder):
        return decoder
    key = ("cuda:0" if str(decoder) == "cuda" else str(decoder), threads)
    with _sharing:
        if key not in _shared:
            _shared[key] = Decoder(key[0], threads=threads)
        return _shared[key]
