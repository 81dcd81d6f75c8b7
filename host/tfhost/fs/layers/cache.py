"""The layer that reads through the block cache, prefetches, and invalidates on our own changes."""

from __future__ import annotations

import io
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress

from tfhost.errors import FailedPreconditionError, InvalidArgumentError
from tfhost.fs import uri as uris
from tfhost.fs.backend import Backend, Reader, Writer
from tfhost.fs.failures import ABSENT, ChangedError
from tfhost.fs.layers.base import Layer, Result, stat_of, tag_of
from tfhost.fs.layers.blocks import PARALLEL_FETCHES, BlockCache, Source
from tfhost.fs.layers.versions import may_hide_a_rewrite

# A request is this many blocks: enough to repay its latency, and few enough to share out.
_SHORTEST_FETCH = 8
_LONGEST_FETCH = 32


class Caching(Layer):
    def __init__(self, inner: Backend, cache: BlockCache) -> None:
        super().__init__(inner)
        self.cache = cache

    def open_reader(self, uri: str) -> Reader:
        limits = self.cache.limits
        if limits.max_bytes < limits.block_size or not limits.max_staleness:
            return self.inner.open_reader(uri)
        source = self.open_source(uri)
        # A size of zero is also what a store says when it does not know.
        is_cached = source.stat.size > 0 and not source.file.changed
        return _CachedReader(self, uri, source) if is_cached else source.reader

    def open_source(self, uri: str) -> Source:
        while True:
            file = self.cache.file(uri)
            reader = self.inner.open_reader(uri)
            stat, tag = stat_of(reader), tag_of(reader)
            assert stat, "the layer below is Pinning"
            # To an object store two spellings are two files, so they never share blocks.
            if self.cache.confirm(file, (uris.trim(uri), stat, tag)):
                if not (tag or file.changed) and may_hide_a_rewrite(stat):
                    file = self.cache.private_file(uri)
                return Source(file, reader, stat)
            reader.close()

    def open_writer(self, uri: str) -> Writer:
        with self.cache.changing(uri):
            return _InvalidatingWriter(self.inner.open_writer(uri), self.cache, uri)

    def open_appender(self, uri: str) -> Writer:
        with self.cache.changing(uri):
            return _InvalidatingWriter(self.inner.open_appender(uri), self.cache, uri)

    def delete_file(self, uri: str) -> None:
        with self.cache.changing(uri):
            self.inner.delete_file(uri)

    def delete_recursively(self, uri: str) -> None:
        with self.cache.changing(uri, below=True):
            self.inner.delete_recursively(uri)

    def rename_file(self, source: str, target: str) -> None:
        with self.cache.changing(source, below=True), self.cache.changing(target, below=True):
            self.inner.rename_file(source, target)

    def copy_file(self, source: str, target: str) -> None:
        with self.cache.changing(target):
            self.inner.copy_file(source, target)

    def flush_caches(self) -> None:
        self.inner.flush_caches()
        self.cache.invalidate()


class _SourceReplaced(Exception):
    """Another thread has closed the source that a read began on."""


class _CachedReader:
    """Keeps to the version that it opened, and raises `ChangedError` once that is gone."""

    def __init__(self, layer: Caching, uri: str, source: Source) -> None:
        self._layer = layer
        self._cache = layer.cache
        self._uri = uri
        self._source = source
        self._process = os.getpid()
        # More than one only while threads race to replace an outdated source.
        self._sources = {source}
        self._closed = False
        # A guess at the access pattern. Threads may race on it, and only speed depends on it.
        self._streak_start = self._streak_end = self._streak_reads = self._planned = 0
        self.stat = source.stat
        self.tag = tag_of(source.reader)

    def read(self, offset: int, size: int) -> bytes:
        def join(pieces: Iterable[bytes | memoryview]) -> bytes:
            # Unlike `bytes.join`, this lets go of each block as it goes.
            output = io.BytesIO()
            output.writelines(pieces)
            return output.getvalue()

        return self._read(offset, size, join)

    def read_into(self, offset: int, buffer: memoryview) -> int:
        def fill(pieces: Iterable[bytes | memoryview]) -> int:
            count = 0
            for piece in pieces:
                buffer[count : count + len(piece)] = piece
                count += len(piece)
            return count

        return self._read(offset, len(buffer), fill)

    def _read(
        self, offset: int, size: int, gather: Callable[[Iterable[bytes | memoryview]], Result]
    ) -> Result:
        if offset < 0 or size < 0:
            raise InvalidArgumentError(f"{self._uri}: cannot read {size} bytes at offset {offset}")
        end = min(offset + size, self.stat.size)
        if end <= offset and not self._closed:
            return gather(())
        while True:
            source = self._current()
            with suppress(_SourceReplaced):
                return gather(self._pieces(source, offset, end))

    def _current(self) -> Source:
        if self._closed:
            raise FailedPreconditionError(f"{self._uri}: the file is closed")
        old = self._source
        self._check(old)
        # Opening a private file again could not tell whether it is still the same.
        if old.file.is_private and self._process == os.getpid():
            return old
        if not old.file.dropped and self._cache.clock() < old.file.expires:
            return old
        try:
            new = self._layer.open_source(self._uri)
        except ABSENT:
            raise ChangedError.at(self._uri) from None
        if (new.stat, tag_of(new.reader)) != (self.stat, self.tag):
            self._cache.close(new)
            raise ChangedError.at(self._uri)
        self._source, self._process = new, os.getpid()
        self._streak_reads = 0
        self._sources.add(new)
        self._sources.discard(old)
        self._cache.close(old)
        return new

    def _check(self, source: Source) -> None:
        """Without a tag, only we can know of our own write that kept the size and the time."""
        if source.file.changed and not self.tag:
            raise ChangedError.at(self._uri)

    def _pieces(self, source: Source, start: int, end: int) -> Iterator[memoryview]:
        block_size = source.file.block_size
        first, stop = start // block_size, (end - 1) // block_size + 1
        ahead = self._blocks_ahead(start, end, block_size)
        window = self._window(block_size)
        run = min(stop - first + ahead, window) // PARALLEL_FETCHES
        run = max(min(max(run, _SHORTEST_FETCH), _LONGEST_FETCH, window // 2), 1)

        for index in range(first, stop):
            planned = max(self._planned, index)
            while planned < min(stop + ahead, index + window):
                upto = planned + run if ahead else min(planned + run, stop)
                self._cache.prefetch(source, range(planned, upto), range(index, stop))
                planned = self._planned = upto
            data = self._cache.get(source, range(index, min(index + run, stop)))
            if data is None:
                raise _SourceReplaced
            self._check(source)
            base = index * block_size
            yield data[max(start - base, 0) : end - base]
        self._cache.count_read(end - start)

    def _blocks_ahead(self, start: int, end: int, block_size: int) -> int:
        """None until reads prove sequential, and then a few times what has been read so far."""
        if not self._streak_reads or abs(start - self._streak_end) > block_size:
            self._streak_start, self._streak_reads, self._planned = start, 0, 0
            self._cache.streams.discard(self)
        self._streak_end = end
        self._streak_reads += 1
        streak = (end - self._streak_start) // block_size
        # A buffered file makes two reads of one, so it takes three to show a pattern.
        if self._streak_reads < 3 or streak < 1:
            return 0
        self._cache.streams.add(self)
        return 4 * streak

    def _window(self, block_size: int) -> int:
        """How far ahead to fetch, such that no stream's blocks are evicted before it reads them."""
        share = self._cache.limits.max_bytes // (3 * max(len(self._cache.streams), 1))
        return max(min(share // block_size, PARALLEL_FETCHES * _LONGEST_FETCH), 1)

    def close(self) -> None:
        self._closed = True
        self._cache.streams.discard(self)
        for source in list(self._sources):
            self._cache.close(source)


class _InvalidatingWriter:
    """A store may show written bytes at any of these calls."""

    def __init__(self, inner: Writer, cache: BlockCache, uri: str) -> None:
        self._inner = inner
        self._cache = cache
        self._uri = uri

    def append(self, data: bytes | memoryview) -> None:
        with self._cache.changing(self._uri):
            self._inner.append(data)

    def tell(self) -> int:
        return self._inner.tell()

    def flush(self) -> None:
        with self._cache.changing(self._uri):
            self._inner.flush()

    def sync(self) -> None:
        with self._cache.changing(self._uri):
            self._inner.sync()

    def close(self) -> None:
        with self._cache.changing(self._uri):
            self._inner.close()
