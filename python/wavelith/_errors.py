"""What goes wrong."""

import functools
import os
from errno import EMFILE, ENFILE
from typing import Any


class DecodeError(Exception):
    """An image could not be decoded.

    The error is also a `ValueError` if the request does not fit the image, an `OSError` if reading
    failed, a `MemoryError` if memory ran out, and a `RuntimeError` if the GPU is missing or has failed.
    Where the system gave a reason, it has that `errno` and its class, such as `FileNotFoundError`.

    Attributes:
        kind: `unknown_format`, `truncated`, `corrupt`, `unsupported`, `limit_exceeded`,
            `invalid_argument`, `out_of_memory`, `io` or `device`.
        index: The item's place in its batch, or `None` if the error is not about an item of a batch.
    """

    __module__ = "wavelith"

    kind: str = "other"
    index: int | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return error_of, (str(self), self.kind, self.index, errno_of(self)), self.__dict__


class DecodeWarning(UserWarning):
    """Damage was passed over, so some pixels or images are missing."""

    __module__ = "wavelith"


_BUILTINS = {"invalid_argument": ValueError, "out_of_memory": MemoryError, "device": RuntimeError}


@functools.cache
def _class_of(builtin: type[Exception] | None) -> type[DecodeError]:
    # Tracebacks give each the one name that callers need to know. `OSError` would show only its `errno`.
    members = {"__module__": DecodeError.__module__, "__str__": Exception.__str__}
    return DecodeError if builtin is None else type(DecodeError.__name__, (DecodeError, builtin), members)


def errno_of(error: DecodeError) -> int | None:
    return error.errno if isinstance(error, OSError) else None


def blames_machine(error: DecodeError) -> bool:
    """Whether a sound item would have failed too: memory, descriptors, the GPU or the network were lacking."""
    is_lack = isinstance(error, MemoryError | RuntimeError | ConnectionError | TimeoutError)
    return is_lack or errno_of(error) in (EMFILE, ENFILE)


def error_of(message: str, kind: str, index: int | None = None, errno: int | None = None) -> DecodeError:
    # `OSError` chooses the subclass for a number.
    error = _class_of(type(OSError(errno, "")) if kind == "io" else _BUILTINS.get(kind))(message)
    error.kind, error.index = kind, index
    if isinstance(error, OSError) and errno is not None:
        error.errno, error.strerror = errno, os.strerror(errno)
    return error
