"""What goes wrong."""

from typing import Any


class DecodeError(Exception):
    """An image could not be decoded.

    The error is also a `ValueError` if the request does not fit the image, an `OSError` if reading
    failed, a `MemoryError` if memory ran out, and a `RuntimeError` if the GPU is missing or has failed.

    Attributes:
        kind: `unknown_format`, `truncated`, `corrupt`, `unsupported`, `limit_exceeded`,
            `invalid_argument`, `out_of_memory`, `io` or `device`.
        index: The item's place in its batch, or `None` if the error is not about an item of a batch.
    """

    __module__ = "wavelith"

    kind: str = "other"
    index: int | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return error_of, (str(self), self.kind), self.__dict__


class DecodeWarning(UserWarning):
    """Damage was passed over, so some pixels or images are missing."""

    __module__ = "wavelith"


# Tracebacks give each the one name that callers need to know.
_CLASSES: dict[str, type[DecodeError]] = {
    kind: type(DecodeError.__name__, (DecodeError, builtin), {"__module__": DecodeError.__module__})
    for kind, builtin in [
        ("invalid_argument", ValueError),
        ("io", OSError),
        ("out_of_memory", MemoryError),
        ("device", RuntimeError),
    ]
}


def error_of(message: str, kind: str, index: int | None = None) -> DecodeError:
    error = _CLASSES.get(kind, DecodeError)(message)
    error.kind, error.index = kind, index
    return error
