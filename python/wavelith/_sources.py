"""The sources that are more than a path or bytes: URLs, and file objects that are read on demand."""

import os
import sys
import threading
import weakref
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import IO, Any, TypeAlias

from . import _native
from ._errors import error_of

StorageOptions: TypeAlias = Mapping[str, str | bool | float | os.PathLike[str] | None]


@dataclass(frozen=True, repr=False)
class Url:
    """A URL with its storage options. Only `os.fspath` gives it in full, since it may be signed."""

    text: str
    options: tuple[tuple[str, str], ...] = ()
    version: str | None = None
    """That of the object, once it has been opened."""

    def __fspath__(self) -> str:
        return self.text

    def __repr__(self) -> str:
        return f"Url({_native.redacted(self.text)!r})"


def _text_of(name: str, value: object) -> str:
    if not isinstance(value, str | int | float | os.PathLike):
        raise TypeError(f"the storage option {name} must be text, a number or a bool, not {type(value).__name__}")
    return str(value).lower() if isinstance(value, bool) else str(value)


def with_options(source: Any, options: StorageOptions | None) -> Any:
    """The source, with a `Url` in the place of any URL."""
    if isinstance(source, tuple) and source:
        return with_options(source[0], options), *source[1:]
    if not isinstance(source, str | os.PathLike) or (isinstance(source, Url) and options is None):
        return source
    if not isinstance(text := os.fspath(source), str) or not _native.is_url(text):
        return source
    if not isinstance(options, Mapping | None):
        raise TypeError(f"storage_options must be a mapping, not {type(options).__name__}")
    pairs = tuple((name, _text_of(name, value)) for name, value in (options or {}).items() if value is not None)
    return replace(source, options=pairs) if isinstance(source, Url) else Url(text, pairs)


def pinned(source: Any, version: str | None) -> Any:
    """The source, noting the version that opening it has found. Raises if it had another."""
    if isinstance(source, tuple):
        return pinned(source[0], version), *source[1:]
    if not isinstance(source, Url):
        return source
    if source.version not in (None, version):
        raise error_of("the file has changed since it was opened", "io")
    return replace(source, version=version)


#: One lock for each file object, by its `id`, however often it is opened.
_locks: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()

#: These versions seek forward in a member of a zip archive from wherever another member has left the archive's file.
_ZIP_SEEKS_ASTRAY = (3, 12) <= sys.version_info < (3, 12, 9) or (3, 13) <= sys.version_info < (3, 13, 2)


def _seek(file: IO[bytes], position: int) -> None:
    if _ZIP_SEEKS_ASTRAY and (zipfile := sys.modules.get("zipfile")) and isinstance(file, zipfile.ZipExtFile):
        while file.tell() < position and file.read(min(position - file.tell(), 1 << 24)):
            pass
    file.seek(position)


class LazyFile:
    """A file object from a position on, which the decoder's threads read in turns."""

    def __init__(self, file: IO[bytes], start: int | None = None) -> None:
        if isinstance(file.read(0), str):
            raise TypeError("the file object gives text: open it with mode 'rb'")
        if not (file.seekable() if hasattr(file, "seekable") else hasattr(file, "seek")):
            raise ValueError("lazy=True needs a file object that can seek")
        self._file, self._process = file, os.getpid()
        self._lock = _locks.setdefault(id(file), threading.RLock())
        with self._lock:
            self._start = file.tell() if start is None else start
            file.seek(0, os.SEEK_END)
            self.length = file.tell() - self._start
            file.seek(self._start)
        if self.length <= 0 < self._start:
            raise error_of("the file object is at its end: seek(0), or open it again", "invalid_argument")

    def __reduce__(self) -> tuple[Any, ...]:
        return LazyFile, (self._file, self._start)

    def read_at(self, offset: int, length: int) -> bytes:
        """Fewer bytes only at the end of the file."""
        if os.getpid() != self._process:
            raise OSError("a forked child shares the file object's position with its parent, so open it again")
        parts = []
        with self._lock:
            _seek(self._file, self._start + offset)
            while length > 0 and (part := self._file.read(length)):
                parts.append(part)
                length -= len(part)
        return b"".join(parts)
