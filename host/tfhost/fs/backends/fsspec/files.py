"""Readers and writers on an fsspec filesystem."""

from __future__ import annotations

import io
import os
import threading
from collections.abc import Callable
from typing import Any

from fsspec.spec import AbstractBufferedFile

from tfhost.errors import FailedPreconditionError
from tfhost.fs.backend import FileStat
from tfhost.fs.backends.fsspec.errors import translated
from tfhost.fs.backends.fsspec.loop import keep_working_at_exit
from tfhost.fs.failures import ChangedError
from tfhost.fs.layers.base import CopyingReader


class _Handle:
    def __init__(self, uri: str) -> None:
        self._uri = uri
        self._closed = False
        self._process = os.getpid()

    def _check_open(self) -> None:
        if self._closed:
            raise FailedPreconditionError(f"{self._uri}: the file is closed")

    def _check_process(self) -> None:
        if self._process != os.getpid():
            raise FailedPreconditionError(f"{self._uri}: was opened before a fork; open it again")


class RangeReader(_Handle, CopyingReader):
    """Asks for exactly the bytes wanted, from any number of threads at once."""

    def __init__(
        self,
        uri: str,
        filesystem: Any,
        path: str,
        stat: FileStat,
        tag: str | None,
        current_tag: Callable[[], str | None],
        *,
        cat: bool,
    ) -> None:
        super().__init__(uri)
        self.stat = stat
        self.tag = tag
        self._current_tag = current_tag
        self._filesystem = filesystem
        self._path = path
        self._fetch = self._cat if cat else self._seek_and_read
        self._idle_files: list[Any] = []

    def read(self, offset: int, size: int) -> bytes:
        self._check_open()
        self._check_process()
        size = min(size, self.stat.size - offset)
        if size <= 0:
            return b""
        try:
            with translated(self._uri):
                data = self._fetch(offset, size)
        except FileNotFoundError:
            raise ChangedError.at(self._uri) from None
        if self.tag and self._current_tag() != self.tag:
            raise ChangedError.at(self._uri)
        if len(data) == self.stat.size > size:  # The server ignored the range.
            return data[offset : offset + size]
        if len(data) != size:
            raise ChangedError.short(self._uri, len(data), size, offset, self.stat.size)
        return data

    def _cat(self, offset: int, size: int) -> bytes:
        return bytes(self._filesystem.cat_file(self._path, start=offset, end=offset + size))

    def _seek_and_read(self, offset: int, size: int) -> bytes:
        try:
            file = self._idle_files.pop()
        except IndexError:
            file = self._filesystem.open(self._path, "rb", cache_type="none")
        try:
            data = _read_fully(file, offset, size)
        except BaseException:
            file.close()
            raise
        self._idle_files.append(file)
        return data

    def close(self) -> None:
        self._closed = True
        with translated(self._uri):
            while self._idle_files:
                self._idle_files.pop().close()


class FileReader(_Handle, CopyingReader):
    """One of the filesystem's own files, used by one thread at a time."""

    def __init__(self, uri: str, filesystem: Any, path: str, lock: threading.RLock) -> None:
        super().__init__(uri)
        self._lock = lock
        with translated(uri), lock:
            self._file = filesystem.open(path, "rb")
            if not self._file.seekable() or getattr(self._file, "size", 0) is None:
                with self._file as stream:
                    self._file = io.BytesIO(stream.read())

    def read(self, offset: int, size: int) -> bytes:
        self._check_open()
        self._check_process()
        with translated(self._uri), self._lock:
            return _read_fully(self._file, offset, size)

    def close(self) -> None:
        if not self._closed:
            self._closed = True
            with translated(self._uri):
                self._file.close()


def _read_fully(file: Any, offset: int, size: int) -> bytes:
    file.seek(offset)
    chunks = []
    while size > 0 and (chunk := file.read(size)):
        chunks.append(chunk)
        size -= len(chunk)
    return b"".join(chunks)


class FileWriter(_Handle):
    def __init__(self, uri: str, filesystem: Any, path: str, mode: str, position: int) -> None:
        super().__init__(uri)
        self._filesystem = filesystem
        self._path = path
        self._position = position
        self._committed = False
        with translated(uri):
            self._file = filesystem.open(path, mode)
        if filesystem.async_impl:
            keep_working_at_exit(filesystem.loop)

    def append(self, data: bytes | memoryview) -> None:
        self._check_open()
        self._check_process()
        # A copy, since the file may keep what it is given and the caller will reuse its buffer.
        data = bytes(data)
        with translated(self._uri):
            if self._committed:
                self._reopen()
            self._file.write(data)
        self._position += len(data)

    def tell(self) -> int:
        return self._position

    def flush(self) -> None:
        self._check_open()
        self._check_process()
        with translated(self._uri):
            # An upload shows nothing until it is complete.
            if isinstance(self._file, AbstractBufferedFile):
                self._file.close()
                self._committed = True
            else:
                self._file.flush()

    sync = flush

    def _reopen(self) -> None:
        """Many filesystems cannot append, and some overwrite when asked to."""
        content = self._filesystem.cat_file(self._path)
        self._file = self._filesystem.open(self._path, "wb")
        self._file.write(content)
        self._committed = False

    def close(self) -> None:
        if not self._closed:
            self._closed = True
            self._check_process()
            with translated(self._uri):
                self._file.close()
