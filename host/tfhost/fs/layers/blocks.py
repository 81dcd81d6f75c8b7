"""The block cache: one byte budget across files, and one fetch for all who want a block.

A single lock guards the tables and is never held during I/O. A block enters the table, and is
charged to the budget, when its fetch is planned, so that bytes in flight are within the budget too.
"""

from __future__ import annotations

import itertools
import math
import mmap
import threading
import time
import weakref
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, NamedTuple

from tfhost import lifecycle
from tfhost.errors import InvalidArgumentError
from tfhost.fs import uri as uris
from tfhost.fs.backend import FileStat, Reader
from tfhost.fs.failures import ChangedError

if TYPE_CHECKING:
    from concurrent.futures import ThreadPoolExecutor

PARALLEL_FETCHES = 8


class CacheLimits(NamedTuple):
    max_bytes: int = 256 << 20
    block_size: int = 128 << 10
    max_staleness: float = 60.0

    def checked(self) -> CacheLimits:
        for name, value in self._asdict().items():
            kind = int | float if name == "max_staleness" else int
            if not isinstance(value, kind) or not value >= (name == "block_size"):
                raise InvalidArgumentError(f"the block cache's {name} cannot be {value!r}")
        return self


class CacheStats(NamedTuple):
    """Hits and misses count blocks. A block that was prefetched, or shared in flight, is a hit."""

    hits: int
    misses: int
    bytes_read: int
    bytes_fetched: int
    bytes_held: int
    evictions: int


class CachedFile:
    """One version of a file. Once `dropped`, it serves only the reads that are under way."""

    def __init__(self, uri: str, limits: CacheLimits, now: float) -> None:
        self.uri = uri
        self.block_size = limits.block_size
        self.expires = now + limits.max_staleness
        self.version: Hashable = None
        self.dropped = False
        self.changed = False
        self.is_private = False
        self.blocks: dict[int, _Block] = {}


class Source:
    """An open reader that fetches the blocks of a `CachedFile`."""

    def __init__(self, file: CachedFile, reader: Reader, stat: FileStat) -> None:
        self.file = file
        self.reader = reader
        self.stat = stat
        self.closed = False


class _Fetch:
    """One request for adjacent blocks. If it ends with neither data nor error, ask again."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self.blocks: list[_Block] = []
        self.claimed = False
        self.error: Exception | None = None
        self.ended = threading.Event()


class _Block:
    __slots__ = ("data", "fetch", "file", "index", "is_miss", "size")

    def __init__(self, fetch: _Fetch, index: int, is_miss: bool) -> None:
        self.file = fetch.source.file
        self.index = index
        self.size = min(self.file.block_size, fetch.source.stat.size - index * self.file.block_size)
        self.fetch: _Fetch | None = fetch
        self.data: memoryview | None = None
        self.is_miss = is_miss

    @property
    def cost(self) -> int:
        # With its bookkeeping, so that a million tiny files cannot outgrow the budget.
        return max(self.size, min(self.file.block_size, 1024))


def _kept(data: memoryview) -> memoryview:
    """A copy that goes back to the system when it is freed.

    malloc keeps a heap for each fetching thread, and their slack would come on top of the budget.
    """
    if len(data) >= 16 * mmap.PAGESIZE:
        with suppress(OSError):
            pages = mmap.mmap(-1, len(data), mmap.MAP_PRIVATE | mmap.MAP_POPULATE)
            pages.write(data)
            return memoryview(pages)
    return memoryview(bytes(data))


class BlockCache:
    def __init__(self, limits: CacheLimits, clock: Callable[[], float] = time.monotonic) -> None:
        self.limits = limits
        self.clock = clock
        self.streams: weakref.WeakSet[object] = weakref.WeakSet()
        # By cleaned URI, so that a write under one spelling is seen under another.
        self._files: weakref.WeakValueDictionary[str, CachedFile] = weakref.WeakValueDictionary()
        self._by_last_use: OrderedDict[_Block, None] = OrderedDict()
        self._unfinished: set[_Fetch] = set()
        self._changing: list[str] = []
        self._counts = dict.fromkeys(CacheStats._fields, 0)
        # Re-entrant because the garbage collector may close a reader at any allocation.
        self._lock = threading.RLock()
        self._pool: ThreadPoolExecutor | None = None
        lifecycle.after_fork(self._forget_other_threads)

    def stats(self) -> CacheStats:
        with self._lock:
            return CacheStats(**self._counts)

    def count_read(self, size: int) -> None:
        with self._lock:
            self._counts["bytes_read"] += size

    def file(self, uri: str) -> CachedFile:
        """Call this before opening `uri`, so that a write in between is not missed."""
        key = uris.clean(uri)
        with self._lock:
            file = self._files.get(key)
            if file is not None and self.clock() >= file.expires:
                self._drop(file)
            if file is None or file.dropped:
                file = self._files[key] = CachedFile(uri, self.limits, self.clock())
                if any(uris.is_within(key, changing) for changing in self._changing):
                    file.changed = file.dropped = True
            return file

    def private_file(self, uri: str) -> CachedFile:
        """Blocks for one reader alone, which go when it is closed."""
        with self._lock:
            file = CachedFile(uri, self.limits, self.clock())
            file.is_private = True
            self._files[f"{uris.clean(uri)}/\0{id(file)}"] = file
            return file

    def confirm(self, file: CachedFile, version: Hashable) -> bool:
        """Whether what is cached is the version that was just opened. If not, it is dropped."""
        with self._lock:
            if file.version is None:
                file.version = version
            elif file.version != version:
                file.changed = True
                self._drop(file)
                return False
            return True

    def invalidate(self, uri: str | None = None, *, below: bool = False) -> None:
        """Forgets a file, a whole tree, or with no `uri` everything."""
        uri = uri and uris.clean(uri)
        with self._lock:
            if uri is None or below:
                files = [
                    file
                    for name, file in list(self._files.items())
                    if uri is None or uris.is_within(name, uri)
                ]
            else:
                files = [file] if (file := self._files.get(uri)) else []
            for file in files:
                file.changed |= uri is not None
                self._drop(file)

    @contextmanager
    def changing(self, uri: str, *, below: bool = False) -> Iterator[None]:
        """Keeps `uri` out of the cache during a change, which may land at any moment of it."""
        uri = uris.clean(uri)
        with self._lock:
            changing = self._changing
            changing.append(uri)
            self.invalidate(uri, below=below)
        try:
            yield
        finally:
            with self._lock:
                changing.remove(uri)

    def prefetch(self, source: Source, indices: range, wanted: range) -> None:
        """Starts fetching those of `indices` that are absent. A read is waiting for `wanted`."""
        with self._lock:
            fetches = [] if source.closed else self._plan(source, indices, wanted)
        for fetch in fetches:
            # The reader would only sit and wait for its first block, so it makes that fetch itself.
            if fetch.blocks[0].index != wanted.start:
                self._run_in_background(fetch)

    def get(self, source: Source, indices: range) -> memoryview | None:
        """The first of `indices`, fetched with the rest if absent; None once `source` is closed."""
        while True:
            with self._lock:
                if source.closed:
                    return None
                block = source.file.blocks.get(indices.start)
                if block is None:
                    block = self._plan(source, indices, indices, only_first=True)[0].blocks[0]
                else:
                    self._by_last_use.move_to_end(block)
                self._counts["misses" if block.is_miss else "hits"] += 1
                block.is_miss = False
                fetch = block.fetch
            if fetch is not None:
                self._run(fetch)
                fetch.ended.wait()
                if fetch.error is not None:
                    raise fetch.error
            if block.data is not None:
                return block.data

    def close(self, source: Source) -> None:
        """Calls off the planned fetches of `source`, and closes it after those that are running."""
        with self._lock:
            if source.closed:
                return
            source.closed = True
            if source.file.is_private:
                self._drop(source.file)
            fetches = [fetch for fetch in list(self._unfinished) if fetch.source is source]
            for fetch in fetches:
                if not fetch.claimed:
                    self._end(fetch)
            # The last fetch closes it, so that closing never waits for bytes that nobody wants.
            if any(fetch in self._unfinished for fetch in fetches):
                return
        source.reader.close()

    def _plan(
        self, source: Source, indices: range, wanted: range, *, only_first: bool = False
    ) -> list[_Fetch]:
        file = source.file
        fetches = []
        count = math.ceil(source.stat.size / file.block_size)
        runs = itertools.groupby(indices[: max(count - indices.start, 0)], file.blocks.__contains__)
        for absent in [list(run) for present, run in runs if not present]:
            fetch = _Fetch(source)
            fetch.blocks = [_Block(fetch, index, index in wanted) for index in absent]
            fetches.append(fetch)
            self._unfinished.add(fetch)
            for block in fetch.blocks:
                file.blocks[block.index] = block
                self._by_last_use[block] = None
                self._counts["bytes_held"] += block.cost
            if only_first:
                break
        while self._counts["bytes_held"] > self.limits.max_bytes:
            self._remove(next(iter(self._by_last_use)))
            self._counts["evictions"] += 1
        return fetches

    def _run_in_background(self, fetch: _Fetch) -> None:
        from concurrent.futures import ThreadPoolExecutor

        with self._lock:
            if self._pool is None:
                self._pool = ThreadPoolExecutor(PARALLEL_FETCHES, "tfhost-prefetch")
        # Refused while Python exits. Whoever needs these blocks then fetches them.
        with suppress(RuntimeError):
            self._pool.submit(self._run, fetch)

    def _run(self, fetch: _Fetch) -> None:
        """Makes the request, unless another thread has."""
        source = fetch.source
        with self._lock:
            if fetch.claimed:
                return
            fetch.claimed = True
        try:
            self._fill(fetch)
        except Exception as error:
            fetch.error = error
        finally:
            with self._lock:
                was_closed = source.closed
                self._end(fetch)
                is_last = all(other.source is not source for other in list(self._unfinished))
            if was_closed and is_last:
                source.reader.close()

    def _fill(self, fetch: _Fetch) -> None:
        source = fetch.source
        file = source.file
        start = fetch.blocks[0].index * file.block_size
        expected = sum(block.size for block in fetch.blocks)
        data = source.reader.read(start, expected)
        with self._lock:
            self._counts["bytes_fetched"] += len(data)
            if len(data) != expected:
                self._drop(file)
                raise ChangedError.short(file.uri, len(data), expected, start, source.stat.size)
        for block, offset in zip(fetch.blocks, itertools.count(0, file.block_size)):
            block.data = _kept(memoryview(data)[offset : offset + block.size])

    def _end(self, fetch: _Fetch) -> None:
        fetch.claimed = True
        self._unfinished.discard(fetch)
        for block in fetch.blocks:
            block.fetch = None
            if block.data is None:
                self._remove(block)
        fetch.ended.set()

    def _remove(self, block: _Block) -> None:
        if block in self._by_last_use:
            del self._by_last_use[block]
            del block.file.blocks[block.index]
            self._counts["bytes_held"] -= block.cost

    def _drop(self, file: CachedFile) -> None:
        file.dropped = True
        for block in list(file.blocks.values()):
            self._remove(block)

    def _forget_other_threads(self) -> None:
        """After a fork: their fetches will never end, and they may have left the tables torn."""
        self._lock = threading.RLock()
        self._pool = None
        for file in list(self._files.values()):
            file.dropped = True
            file.blocks.clear()
        self._by_last_use.clear()
        self._unfinished.clear()
        self._changing = []
        self._counts["bytes_held"] = 0
