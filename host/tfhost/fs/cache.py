"""The layer that reads through the block cache, prefetches, and invalidates on our own changes."""

from __future__ import annotations

import io
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tfhost.errors import AbortedError, FailedPreconditionError, OpError
from tfhost.fs.backend import Backend, FileStat, Reader, Writer
from tfhost.fs.blocks import PARALLEL_FETCHES, BlockCache, Source
from tfhost.fs.failures import IsDirectoryError
from tfhost.fs.layer import Arguments, Layer, Result, stat_of, tag_of

# A request is this many blocks: enough to repay its latency, and few enough to share out.
_SHORTEST_FETCH = 8
_LONGEST_FETCH = 32
_RESTARTS = 8

_CHANGE_FILES = {"delete_file", "copy_file", "open_writer", "open_appender"}
_CHANGE_TREES = {"delete_dir", "delete_recursively", "rename_file"}


class Caching(Layer):
    def __init__(self, inner: Backend, cache: BlockCache) -> None:
        super().__init__(inner)
        self._cache = cache

    def _call(
        self, operation: str, method: Callable[[*Arguments], Result], *arguments: *Arguments
    ) -> Result:
        try:
            return method(*arguments)
        finally:
            # After the change, and after a failure too, which may have been a partial change.
            if operation in _CHANGE_TREES:
                for uri in arguments:
                    self._cache.invalidate(str(uri), below=True)
            elif operation in _CHANGE_FILES:
                self._cache.invalidate(str(arguments[-1]))
            elif operation == "flush_caches":
                self._cache.invalidate()

    def open_reader(self, uri: str) -> Reader:
        if self._cache.limits.max_bytes < self._cache.limits.block_size:
            return self.inner.open_reader(uri)
        source, stat = self.open_source(uri)
        # A size of zero is also what a store says when it does not know.
        return (
            _CachedReader(self, self._cache, uri, source, stat) if stat.size > 0 else source.reader
        )

    def open_source(self, uri: str) -> tuple[Source, FileStat]:
        while True:
            file = self._cache.file(uri)
            reader = self.inner.open_reader(uri)
            try:
                stat = stat_of(reader) or self.inner.stat(uri)
                if stat.is_directory:
                    raise IsDirectoryError.at(uri)
            except BaseException:
                reader.close()
                raise
            if self._cache.confirm(file, (stat, tag_of(reader))):
                return Source(file, reader, stat.size), stat
            reader.close()

    def open_writer(self, uri: str) -> Writer:
        return _InvalidatingWriter(super().open_writer(uri), self._cache, uri)

    def open_appender(self, uri: str) -> Writer:
        return _InvalidatingWriter(super().open_appender(uri), self._cache, uri)


class _CachedReader:
    """Like a reader without a cache, it sees changes to the file; but one read never mixes them."""

    def __init__(
        self, layer: Caching, cache: BlockCache, uri: str, source: Source, stat: FileStat
    ) -> None:
        self._layer = layer
        self._cache = cache
        self._uri = uri
        self._opened = (source, stat)
        self._sources = {source}
        self._closed = False
        # A guess at the access pattern. Threads may race on it, and only speed depends on it.
        self._streak_start = self._streak_end = self._streak_reads = self._planned = 0

    @property
    def stat(self) -> FileStat:
        return self._current()[1]

    def read(self, offset: int, size: int) -> bytes:
        # Unlike a bytearray, this hands over its memory without a copy.
        output = io.BytesIO()
        while (count := min(size, self.stat.size - offset)) > 0:
            output.seek(count - 1)
            output.write(b"\0")
            with output.getbuffer() as view:
                output_size = self.read_into(offset, view)
            if output_size < count or min(size, self._opened[1].size - offset) <= count:
                output.truncate(output_size)
                return output.getvalue()
        return b""

    def read_into(self, offset: int, buffer: memoryview) -> int:
        for _ in range(_RESTARTS):
            source = self._current()[0]
            try:
                count = self._copy_blocks(source, offset, buffer)
            except OpError:
                if not source.file.changed:
                    raise
                continue
            if count is not None:
                self._cache.count_read(count)
                return count
        raise AbortedError(f"{self._uri}: kept changing while it was being read")

    def _current(self) -> tuple[Source, FileStat]:
        if self._closed:
            raise FailedPreconditionError(f"{self._uri}: the file is closed")
        opened = self._opened
        stale = opened[0]
        if stale.file.dropped or self._cache.clock() >= stale.file.expires:
            opened = self._layer.open_source(self._uri)
            self._sources.add(opened[0])
            self._opened = opened
            self._streak_reads = self._planned = 0
            self._sources.discard(stale)
            self._cache.close(stale)
        return opened

    def _copy_blocks(self, source: Source, offset: int, buffer: memoryview) -> int | None:
        end = min(offset + len(buffer), source.size)
        if end <= offset:
            return 0
        block_size = source.file.block_size
        stop = (end - 1) // block_size + 1
        ahead = self._blocks_ahead(offset, end, block_size)
        window = self._window(block_size)
        span = min(stop - offset // block_size + ahead, window)
        run = max(_SHORTEST_FETCH, min(span // PARALLEL_FETCHES, _LONGEST_FETCH))
        run = max(min(run, window // 2), 1)

        position = offset
        while position < end:
            index, skip = divmod(position, block_size)
            horizon = min(stop + ahead, index + window)
            planned = max(self._planned, index)
            while planned < horizon:
                upto = planned + run if ahead else min(planned + run, stop)
                self._cache.prefetch(source, range(planned, upto), range(index, stop))
                planned = self._planned = upto
            data = self._cache.get(source, range(index, min(index + run, stop)))
            if data is None or source.file.changed:
                return None
            piece = memoryview(data)[skip : skip + end - position]
            buffer[position - offset : position - offset + len(piece)] = piece
            position += len(piece)
        return end - offset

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

    @contextmanager
    def _changing(self) -> Iterator[None]:
        try:
            yield
        finally:
            self._cache.invalidate(self._uri)

    def append(self, data: bytes | memoryview) -> None:
        with self._changing():
            self._inner.append(data)

    def tell(self) -> int:
        return self._inner.tell()

    def flush(self) -> None:
        with self._changing():
            self._inner.flush()

    def sync(self) -> None:
        with self._changing():
            self._inner.sync()

    def close(self) -> None:
        with self._changing():
            self._inner.close()
