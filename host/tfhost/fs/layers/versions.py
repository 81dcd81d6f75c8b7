"""Keeps a reader on one version of a file, and lets it go on where the file has only grown."""

from __future__ import annotations

import threading
import time
import zlib
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from tfhost.errors import OpError
from tfhost.fs.backend import Backend, FileStat, Reader
from tfhost.fs.failures import ABSENT, ChangedError, IsDirectoryError
from tfhost.fs.layers.base import CopyingReader, Layer, stat_of, tag_of
from tfhost.fs.layers.fallbacks import COPY_CHUNK

Data = TypeVar("Data", bytes, memoryview)

# How often a read starts again on a file that keeps changing.
ATTEMPTS = 4
# Seconds for which a time stamp may stay the same. A store that counts whole seconds has a clock
# of its own, which may be behind ours.
_TICK, _COARSE_TICK = 0.01, 10.0
_SAMPLE = 4096
_MOST_SPANS = 64


def may_hide_a_rewrite(stat: FileStat) -> bool:
    """Whether the file could be written again now, and keep its time stamp."""
    tick = _TICK if stat.mtime_ns % 10**9 else _COARSE_TICK
    return not stat.mtime_ns or _age(stat) < tick


def _age(stat: FileStat) -> float:
    return (time.time_ns() - stat.mtime_ns) / 1e9


class Pinning(Layer):
    """Every reader from here has a `stat`, and raises `ChangedError` once that is out of date."""

    _readers_have_stat = True

    def open_reader(self, uri: str) -> Reader:
        # Asked before the file is opened, a change in between fails the first check.
        before = None if self._readers_have_stat else self.inner.stat(uri)
        reader = self.inner.open_reader(uri)
        if tag_of(reader):
            return reader
        stat = stat_of(reader) or before
        if stat and not stat.is_directory:
            # Waiting out a short tick is cheaper than doubting the time stamp.
            if 0 <= (age := _age(stat)) < _TICK and stat.mtime_ns % 10**9:
                time.sleep(_TICK - age)
            return _CheckedReader(self.inner, uri, reader, stat)
        reader.close()
        if stat:
            raise IsDirectoryError.at(uri)
        self._readers_have_stat = False
        return self.open_reader(uri)


class _CheckedReader(CopyingReader):
    """For a store that cannot pin a version: the size and time are checked after each read.

    While the time could hide a rewrite, a sample of the first read is compared too.
    """

    def __init__(self, backend: Backend, uri: str, reader: Reader, stat: FileStat) -> None:
        self._backend = backend
        self._uri = uri
        self._reader = reader
        self._needs_sample = may_hide_a_rewrite(stat)
        self._sample: tuple[int, bytes] | None = None
        self._first_read = threading.Lock()
        self.stat = stat

    def read(self, offset: int, size: int) -> bytes:
        # A size of zero is also what a store says when it does not know.
        if self.stat.size and size > 0:
            size = max(min(size, self.stat.size - offset), 0)
        if not size:
            return self._reader.read(0, 0)  # Raises if the file is closed.
        if self._needs_sample and not self._sample:
            with self._first_read:
                if not self._sample:
                    data = self._checked_read(offset, size)
                    self._sample = (offset, data[:_SAMPLE]) if data else None
                    return data
        return self._checked_read(offset, size)

    def _checked_read(self, offset: int, size: int) -> bytes:
        try:
            data = self._reader.read(offset, size)
        except (*ABSENT, ChangedError):
            self._check_stat()
            raise
        if data or self.stat.size:
            self._check_stat()
        if self._sample and data:
            start, sample = self._sample
            if self._reader.read(start, len(sample)) != sample:
                raise ChangedError.at(self._uri)
        return data

    def _check_stat(self) -> None:
        with suppress(*ABSENT):
            if self._backend.stat(self._uri) == self.stat:
                return
        raise ChangedError.at(self._uri)

    def close(self) -> None:
        self._reader.close()


class FollowingReader:
    """A pinned reader that moves on to a newer version if all that it has given out is in that
    version too, as after an append. To know, it reads those bytes again and compares checksums.
    """

    def __init__(self, backend: Backend, uri: str) -> None:
        self._backend = backend
        self._uri = uri
        self._reader = backend.open_reader(uri)
        # The start, end and CRC of what was given out. None after too many seeks to keep track.
        self._spans: list[list[int]] | None = []
        self._told_size = False
        self._rejected: FileStat | None = None
        self._lock = threading.RLock()

    @property
    def stat(self) -> FileStat:
        return stat_of(self._reader) or FileStat(0, 0, False)

    def size(self) -> int:
        self._told_size = True
        return self.stat.size

    def read(self, offset: int, size: int) -> bytes:
        return self._read(offset, size, lambda reader: reader.read(offset, size))

    def read_into(self, offset: int, buffer: memoryview) -> int:
        view = memoryview(buffer).cast("B")
        return len(self._read(offset, len(view), lambda it: view[: it.read_into(offset, view)]))

    def _read(self, offset: int, size: int, fetch: Callable[[Reader], Data]) -> Data:
        for _ in range(ATTEMPTS):
            reader = self._reader
            try:
                data = fetch(reader)
            except ChangedError:
                if not self._move_on(reader):
                    raise
                continue
            except OpError:
                if reader is self._reader:
                    raise
                continue
            if size and not data and self._has_grown() and self._move_on(reader):
                continue
            with self._lock:
                if reader is self._reader:
                    self._record(offset, memoryview(data))
                    return data
        raise ChangedError.at(self._uri)

    def _record(self, offset: int, data: memoryview) -> None:
        if self._spans is None or not data:
            return
        span = next((each for each in self._spans if each[0] <= offset <= each[1]), None)
        if span is None:
            self._spans.append(span := [offset, offset, 0])
        new = data[span[1] - offset :]
        span[1:] = span[1] + len(new), zlib.crc32(new, span[2])
        if len(self._spans) > _MOST_SPANS:
            self._spans = None

    def _has_grown(self) -> bool:
        # The file was read to its end, so a failure now is no reason to fail the read.
        with suppress(OpError):
            now = self._backend.stat(self._uri)
            return now.size > self.stat.size and now != self._rejected
        return False

    def _move_on(self, old: Reader) -> bool:
        with self._lock:
            if old is not self._reader:
                return True
            for _ in range(ATTEMPTS):
                try:
                    spare = self._backend.open_reader(self._uri)
                except ABSENT:
                    return False
                try:
                    if self._continues(spare):
                        self._reader, spare = spare, old
                        return True
                    self._rejected = stat_of(spare)
                    return False
                except ChangedError:
                    continue
                finally:
                    spare.close()
            return False

    def _continues(self, new: Reader) -> bool:
        stat = stat_of(new)
        if self._spans is None or stat is None:
            return False
        if (self._spans or self._told_size) and stat.size < self.stat.size:
            return False
        return all(_crc(new, start, end) == crc for start, end, crc in self._spans)

    def close(self) -> None:
        self._reader.close()


def _crc(reader: Reader, start: int, end: int) -> int:
    crc = 0
    while start < end and (chunk := reader.read(start, min(end - start, COPY_CHUNK))):
        crc, start = zlib.crc32(chunk, crc), start + len(chunk)
    return crc
