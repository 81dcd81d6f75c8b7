"""Python file objects over a backend's readers and writers."""

from __future__ import annotations

import io
import os
import warnings
import weakref
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from tfhost import lifecycle
from tfhost.errors import (
    Error,
    InvalidArgumentError,
    OpError,
    TfhostWarning,
    UnimplementedError,
    redacted,
)
from tfhost.fs.backend import Backend, FileStat, Reader, Writer
from tfhost.fs.failures import ABSENT, IsDirectoryError, as_os_error
from tfhost.fs.layers.base import stat_of
from tfhost.fs.layers.versions import FollowingReader

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer

# One page: a larger buffer would make every small random read fetch more than it needs.
_READ_BUFFER = 4096
_WRITE_BUFFER = 256 << 10
_CHUNK = 1 << 20


def _failure(error: OpError, uri: str) -> OpError:
    return as_os_error(error if redacted(uri) in str(error) else error.within(uri))


class _RawReader(io.RawIOBase):
    mode = "rb"
    # Slots are quicker to reach than the dictionary of an `io` object.
    __slots__ = ("_position", "_read_into", "_reader", "_size", "name")

    def __init__(self, reader: Reader, uri: str, size: int) -> None:
        self.name = uri
        self._reader = reader
        self._read_into = reader.read_into
        self._position = 0
        self._size = size

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        try:
            count = self._read_into(self._position, buffer)
        except OpError as error:
            raise _failure(error, self.name) from error.__cause__
        self._position += count
        return count

    def readall(self) -> bytes:
        # Asking for one byte more than is expected finds the end without a second request.
        wanted = max(self._size - self._position, 0) + 1
        chunks = []
        while True:
            chunks.append(self.read_at(self._position, wanted))
            self._position += len(chunks[-1])
            is_at_end = len(chunks[-1]) < wanted and 0 < self._size <= self._position
            if is_at_end or not chunks[-1]:
                return b"".join(chunks)
            wanted = _CHUNK

    def read_at(self, offset: int, size: int) -> bytes:
        try:
            return self._reader.read(offset, size)
        except OpError as error:
            raise _failure(error, self.name) from error.__cause__

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        if whence:
            offset += self._position if whence == os.SEEK_CUR else self.size()
        if offset < 0:
            raise as_os_error(InvalidArgumentError(f"{self.name}: seek before the start"))
        self._position = offset
        return offset

    def tell(self) -> int:
        return self._position

    def size(self) -> int:
        """The size of the open file, which may have grown, and may have lost its name."""
        if isinstance(self._reader, FollowingReader):
            return self._reader.size()
        if stat := stat_of(self._reader):
            return stat.size
        if self.read_at(self._size, 1):
            while grown := len(self.read_at(self._size, _CHUNK)):
                self._size += grown
        return self._size

    def close(self) -> None:
        if not self.closed:
            super().close()
            self._reader.close()


class ReadFile(io.BufferedReader):
    """A seekable binary file. With `reopen` set it can be pickled, and keeps its position."""

    reopen: Callable[[], ReadFile] | None = None

    def __init__(self, backend: Backend, uri: str, *, follow: bool = False) -> None:
        """`follow` is for a backend whose readers are pinned, to see what is appended."""
        reader = FollowingReader(backend, uri) if follow else backend.open_reader(uri)
        try:
            self.stat_at_open = _expected_stat(backend, reader, uri)
            self.size_at_open = max(self.stat_at_open.size, 0)
            self._source = _RawReader(reader, uri, self.size_at_open)
        except BaseException:
            reader.close()
            raise
        super().__init__(self._source, _READ_BUFFER)
        self.path = uri

    @property
    def size(self) -> int:
        return self._source.size()

    def current_size(self) -> int:
        """`size`, once the store has been asked whether the file has grown."""
        self.read_at(self.size, 1)
        return self.size

    def read_at(self, offset: int, size: int) -> bytes:
        """Reads without the buffer, and leaves the position alone."""
        chunks = []
        while size > 0 and (chunk := self._source.read_at(offset, size)):
            chunks.append(chunk)
            offset, size = offset + len(chunk), size - len(chunk)
        return b"".join(chunks)

    def __reduce__(self) -> tuple[Any, ...]:
        if self.reopen is None:
            raise TypeError(f"cannot pickle the open file {self.path}")
        return _reopen_at, (self.reopen, self.tell())


def _expected_stat(backend: Backend, reader: Reader, uri: str) -> FileStat:
    try:
        stat = stat_of(reader) or backend.stat(uri)
    except UnimplementedError:
        with suppress(UnimplementedError):
            return FileStat(backend.get_file_size(uri), 0, False)
        return FileStat(0, 0, False)
    if stat.is_directory:
        raise IsDirectoryError.at(uri)
    return stat


def _reopen_at(reopen: Callable[[], ReadFile], position: int) -> ReadFile:
    file = reopen()
    file.seek(position)
    return file


class RawWriter(io.RawIOBase):
    def __init__(self, writer: Writer, uri: str, mode: str, position: int) -> None:
        self.name = uri
        self.mode = mode
        self.writer = writer
        self._position = position
        self._failure: OpError | None = None

    def writable(self) -> bool:
        return True

    def write(self, data: ReadableBuffer) -> int:
        view = memoryview(data)
        self.attempt(lambda: self.writer.append(view))
        self._position += view.nbytes
        return view.nbytes

    def attempt(self, operation: Callable[[], None]) -> None:
        # Part of a failed write may have landed, so the buffer must not be sent a second time.
        if self._failure is not None:
            raise self._failure
        try:
            operation()
        except OpError as error:
            self._failure = _failure(error, self.name)
            raise self._failure from error.__cause__

    def tell(self) -> int:
        return self._position

    def close(self) -> None:
        if not self.closed:
            super().close()
            try:
                self.writer.close()
            except OpError as error:
                raise _failure(error, self.name) from error.__cause__


class WriteFile(io.BufferedWriter):
    """A binary file that is written from start to end, or appended to."""

    _opened_by: int | None = None
    # To an object store a flush is an upload of the whole file. Without this, it waits for `sync`.
    flushes_to_store = True

    def __init__(self, backend: Backend, uri: str, *, append: bool = False) -> None:
        position = 0
        if append:
            with suppress(*ABSENT, UnimplementedError):
                position = backend.get_file_size(uri)
        writer = backend.open_appender(uri) if append else backend.open_writer(uri)
        self._sink = RawWriter(writer, uri, "ab" if append else "wb", position)
        super().__init__(self._sink, _WRITE_BUFFER)
        self.path = uri
        self._opened_by = os.getpid()
        _unclosed.add(self)

    def __del__(self) -> None:
        # A forked child's copy refuses to close, which Python 3.13 and later would print.
        if self._opened_by not in (None, os.getpid()):
            with suppress(Error):
                self.close()
        super().__del__()

    def flush(self) -> None:
        super().flush()
        if self.flushes_to_store:
            self._sink.attempt(self._sink.writer.flush)

    def sync(self) -> None:
        """Returns once what was written would survive a crash."""
        super().flush()
        self._sink.attempt(self._sink.writer.sync)

    def close(self) -> None:
        self.flushes_to_store = False  # Closing stores it anyway.
        super().close()

    def __reduce__(self) -> tuple[Any, ...]:
        raise TypeError(f"cannot pickle {self.path}: it is open for writing")


_unclosed: weakref.WeakSet[WriteFile] = weakref.WeakSet()


def _close_all() -> None:
    for file in list(_unclosed):
        try:
            file.close()
        except Error as error:
            warnings.warn(f"a file left open was not saved: {error}", TfhostWarning, stacklevel=1)


lifecycle.at_exit(lifecycle.Phase.FILES, _close_all)
lifecycle.after_fork(_unclosed.clear)
