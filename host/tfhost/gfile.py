"""`tf.io.gfile` without TensorFlow, on `tfhost.default_host()`.

Failures are the classes of `tfhost.errors`, which have the names of those in `tf.errors`.
"""

from __future__ import annotations

import codecs
import io
import os
import posixpath
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from tfhost import errors
from tfhost.fs import schemes, transfer
from tfhost.fs import uri as uris
from tfhost.fs.backends import local
from tfhost.fs.failures import ABSENT, already_exists, not_found
from tfhost.fs.files import ReadFile, WriteFile
from tfhost.fs.glob import tensorflow_glob
from tfhost.fs.router import Router
from tfhost.host import default_environment

if TYPE_CHECKING:
    from tfhost.fs.update_file import UpdateFile

__all__ = [
    "GFile",
    "copy",
    "exists",
    "get_registered_schemes",
    "glob",
    "isdir",
    "join",
    "listdir",
    "makedirs",
    "mkdir",
    "remove",
    "rename",
    "rmtree",
    "stat",
    "walk",
]

_Path = str | bytes | os.PathLike[str] | os.PathLike[bytes]


def _router() -> Router:
    return default_environment().router


class FileStatistics(NamedTuple):
    length: int
    mtime_nsec: int
    is_directory: bool


class _ClosedError(errors.FailedPreconditionError, ValueError):
    """A closed file was used."""


class GFile:
    """A file that is opened on its first use. As in TensorFlow, positions and sizes count bytes.

    `mode` is "r", "w" or "a", with "+" to read and write, and "b" to read bytes and not text.
    """

    def __init__(self, name: _Path, mode: str = "r", encoding: str = "utf-8") -> None:
        access = mode.replace("b", "")
        if access not in ("r", "w", "a", "r+", "w+", "a+"):
            raise errors.InvalidArgumentError(
                f"mode {mode!r} is not r, w, a, r+, w+ or a+, with or without b"
            )
        self._name = name
        self._uri = os.fsdecode(name)
        self._mode = mode
        self._encoding = encoding
        self._reader: ReadFile | UpdateFile | None = None
        self._writer: WriteFile | UpdateFile | None = None
        self._known_size = 0
        self._closed = False

    @property
    def name(self) -> _Path:
        return self._name

    @property
    def mode(self) -> str:
        return self._mode

    @property
    def closed(self) -> bool:
        return self._closed

    def readable(self) -> bool:
        return "r" in self._mode or "+" in self._mode

    def writable(self) -> bool:
        return "r" not in self._mode or "+" in self._mode

    def seekable(self) -> bool:
        return self.readable()

    def fileno(self) -> int:
        raise io.UnsupportedOperation("a GFile has no file descriptor")

    def size(self) -> int:
        return stat(self._uri).length

    def read(self, n: int | None = -1) -> Any:
        """Up to `n` bytes, or all the rest. Text runs on to the end of a character."""
        reader = self._reader or self._open_reader()
        if n is not None and n < -1:
            raise errors.InvalidArgumentError(f"{self._uri}: cannot read {n} bytes")
        data = reader.read(n)
        if "b" in self._mode:
            return data
        decoder = codecs.getincrementaldecoder(self._encoding)()
        text = decoder.decode(data)
        while decoder.getstate()[0]:
            byte = reader.read(1)
            text += decoder.decode(byte, final=not byte)
        return text

    def readline(self) -> Any:
        """The next line. As in TensorFlow, carriage returns are dropped, in binary mode too."""
        line = (self._reader or self._open_reader()).readline().replace(b"\r", b"")
        return line if "b" in self._mode else line.decode(self._encoding)

    def readlines(self) -> list[Any]:
        return list(self)

    def seek(self, offset: int | None = None, whence: int = 0, position: int | None = None) -> None:
        """Moves where the next read or write starts. `position` is an old name for `offset`."""
        reader = self._reader or self._open_reader()
        if offset is None:
            offset, position = position, None
        if offset is None or position is not None:
            raise TypeError("seek() takes one offset")
        if whence not in (0, 1, 2):
            raise errors.InvalidArgumentError(f"whence must be 0, 1 or 2, not {whence!r}")
        if whence:
            offset += reader.tell() if whence == 1 else reader.current_size()
        if offset > self._known_size:
            self._known_size = reader.size if isinstance(reader, ReadFile) else 0
        if offset > self._known_size:
            self._known_size = reader.current_size()
            if offset > self._known_size:
                reader.seek(self._known_size)
                raise errors.OutOfRangeError(f"{self._uri}: offset {offset} is beyond the end")
        reader.seek(offset)

    def tell(self) -> int:
        if self.readable():
            return (self._reader or self._open_reader()).tell()
        return (self._writer or self._open_writer()).tell()

    def write(self, file_content: str | bytes | bytearray | memoryview) -> None:
        writer = self._writer or self._open_writer()
        if isinstance(file_content, str):
            file_content = file_content.encode(self._encoding)
        writer.write(file_content)

    def flush(self) -> None:
        if self._writer:
            self._writer.flush()

    def close(self) -> None:
        if self._closed:
            return
        try:
            if self._reader and self._reader is not self._writer:
                self._reader.close()
            if self._writer or "r" not in self._mode:
                (self._writer or self._open_writer()).close()
        finally:
            self._reader = self._writer = None
            self._closed = True

    def _open_reader(self) -> ReadFile | UpdateFile:
        self._check(self.readable(), "reading")
        if "+" in self._mode:
            return self._open_both()
        self._reader = _router().open(self._uri)
        return self._reader

    def _open_writer(self) -> WriteFile | UpdateFile:
        self._check(self.writable(), "writing")
        if "+" in self._mode:
            return self._open_both()
        self._writer = _router().open(self._uri, "ab" if "a" in self._mode else "wb")
        return self._writer

    def _open_both(self) -> UpdateFile:
        from tfhost.fs.update_file import UpdateFile

        file = UpdateFile(_router(), self._uri, self._mode.replace("b", "")[0])
        self._reader = self._writer = file
        return file

    def _check(self, allowed: bool, purpose: str) -> None:
        if self._closed:
            raise _ClosedError(f"{self._uri}: the file is closed")
        if not allowed:
            raise errors.PermissionDeniedError(f"{self._uri}: not open for {purpose}")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        if line := self.readline():
            return line
        raise StopIteration

    next = __next__


def copy(src: _Path, dst: _Path, overwrite: bool = False) -> None:
    """Copies a file, across schemes too. If that fails, an old `dst` is left whole."""
    source, target = os.fsdecode(src), os.fsdecode(dst)
    if not overwrite and exists(target):
        raise already_exists(target)
    transfer.copy_file(_router(), source, target)


def exists(path: _Path) -> bool:
    return bool(uri := os.fsdecode(path)) and _router().exists(uri)


def get_registered_schemes() -> list[str]:
    """The schemes that a plugin, a registered filesystem or an installed fsspec back end serves."""
    router = _router()
    return ["", "file", *schemes.served_schemes(router.providers(), router.settings)]


def glob(pattern: _Path | Iterable[_Path]) -> list[str]:
    """The paths that match a pattern, or any of several. No wildcard crosses a slash."""
    patterns = [pattern] if isinstance(pattern, str | bytes | os.PathLike) else pattern
    return [path for each in patterns for path in _glob(os.fsdecode(each))]


def _glob(pattern: str) -> list[str]:
    # TensorFlow answers "*.txt" with "./a.txt".
    if any(special in pattern.partition("/")[0] for special in "*?[\\"):
        pattern = f"./{pattern}"
    return tensorflow_glob(_router().backend(pattern), pattern)


def isdir(path: _Path) -> bool:
    try:
        return bool(uri := os.fsdecode(path)) and _router().is_directory(uri)
    except errors.OpError:
        return False


def join(path: _Path, *paths: _Path) -> str:
    return posixpath.join(os.fsdecode(path), *map(os.fsdecode, paths))


def listdir(path: _Path) -> list[str]:
    """The bare names in a directory."""
    uri = os.fsdecode(path)
    with suppress(*ABSENT):
        if uri:
            return _router().children(uri)
    raise errors.NotFoundError(f"{uri}: no such directory")


def makedirs(path: _Path) -> None:
    """Makes a directory and its parents. It is no error if they exist."""
    _router().make_dirs(os.fsdecode(path))


def mkdir(path: _Path) -> None:
    """Makes a directory whose parent exists. It is no error if it exists."""
    if uri := os.fsdecode(path):
        with suppress(errors.AlreadyExistsError):
            _router().backend(uri).create_dir(uri)


def remove(path: _Path) -> None:
    uri = os.fsdecode(path)
    _router().backend(uri).delete_file(uri)


def rename(src: _Path, dst: _Path, overwrite: bool = False) -> None:
    """Moves a file or a directory, across schemes too."""
    source, target = os.fsdecode(src), os.fsdecode(dst)
    if not overwrite and exists(target):
        raise already_exists(target)
    transfer.move(_router(), source, target)


def rmtree(path: _Path) -> None:
    """Deletes a directory and everything in it."""
    uri = os.fsdecode(path)
    if not exists(uri) and not local.is_link(uri):
        raise not_found(uri)
    _router().backend(uri).delete_recursively(uri)


def stat(path: _Path) -> FileStatistics:
    return FileStatistics(*_router().stat(os.fsdecode(path)))


def walk(
    top: _Path,
    topdown: bool = True,
    onerror: Callable[[errors.NotFoundError], object] | None = None,
) -> Iterator[tuple[str, list[str], list[str]]]:
    """Each directory with the names of its directories and of its files, as `os.walk` gives."""
    uri = os.fsdecode(top)
    entries = None
    with suppress(*ABSENT):
        entries = _router().backend(uri).scan(uri) if uri else None
    if entries is None:
        if onerror:
            onerror(errors.NotFoundError(f"{uri}: no such directory"))
        return
    directories = sorted(name for name in entries if entries[name].is_directory)
    here = (uri, directories, sorted(entries.keys() - directories))
    if topdown:
        yield here
    for name in directories:
        yield from walk(uris.join(uri, name), topdown, onerror)
    if not topdown:
        yield here
