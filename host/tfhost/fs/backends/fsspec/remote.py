"""Requests on the connection of an asynchronous fsspec filesystem, with a limit on stalls.

s3fs, gcsfs and adlfs find the credentials and hold the connections. Their methods on paths are not
used: those answer from cached listings, cut names at `#` or `?`, and pin no version.
"""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextvars import ContextVar
from typing import Any, TypeVar

from fsspec.asyn import sync

from tfhost.errors import InvalidArgumentError
from tfhost.fs import uri as uris
from tfhost.fs.backends.fsspec.errors import translated
from tfhost.fs.backends.fsspec.loop import keep_working_at_exit
from tfhost.fs.backends.objects import ObjectInfo
from tfhost.fs.failures import ChangedError, StalledError

Result = TypeVar("Result")

# The SDKs do not report an upload's progress, so the time limit grows with its size.
_BYTES_PER_TIMEOUT = 1 << 20
_LONGEST_READ = 1 << 20
_PARALLEL_REQUESTS = 32

_restart_timer: ContextVar[Callable[[], None]] = ContextVar("restart_timer")


def request(
    filesystem: Any, uri: str, timeout: float, work: Callable[[], Awaitable[Result]], size: int = 0
) -> Result:
    """Runs `work` on the filesystem's loop. `size` counts the bytes that it moves unwatched."""
    limit = timeout * (1 + size // _BYTES_PER_TIMEOUT)

    async def watched() -> Result:
        loop = asyncio.get_running_loop()
        timer = asyncio.timeout(limit)
        _restart_timer.set(lambda: timer.reschedule(loop.time() + limit))
        try:
            async with timer:
                return await work()
        except TimeoutError as error:
            if timer.expired():
                # `sync` would replace a `TimeoutError` by its own, with no message.
                raise _Stalled from error
            raise

    with translated(uri):
        keep_working_at_exit(filesystem.loop)
        try:
            result: Result = sync(filesystem.loop, watched)
        except _Stalled:
            raise StalledError.at(uri, limit) from None
        return result


class _Stalled(Exception):
    pass


def made_progress() -> None:
    """Tells the request that is running that the server has answered."""
    _restart_timer.get()()


async def read_body(content: Any) -> bytes:
    """All of a response, however slowly it comes."""
    chunks = []
    while chunk := await content.read(_LONGEST_READ):
        chunks.append(chunk)
        made_progress()
    return b"".join(chunks)


async def in_parallel(
    work: Callable[[Any], Awaitable[Result]], items: Iterable[Any]
) -> list[Result]:
    """The first failure cancels the rest."""
    results: dict[int, Result] = {}
    pending = enumerate(items)

    async def take_turns() -> None:
        for index, item in pending:
            results[index] = await work(item)
            made_progress()

    try:
        async with asyncio.TaskGroup() as group:
            for _ in range(_PARALLEL_REQUESTS):
                group.create_task(take_turns())
    except ExceptionGroup as failures:
        raise failures.exceptions[0] from None
    return [results[index] for index in sorted(results)]


class FsspecClient:
    """The part of an `ObjectClient` that the three stores share."""

    parallel_parts = True
    can_append = False

    def __init__(self, connect: Callable[[str], Any], timeout: float, prefix: str = "") -> None:
        """`connect` gives the filesystem for a URI. Paths lie below `prefix`, if there is one."""
        self._connect = connect
        self._prefix = prefix
        self.timeout = timeout

    def filesystem(self, uri: str) -> Any:
        with translated(uri):
            return self._connect(uri)

    def run(self, uri: str, work: Callable[[Any], Awaitable[Result]], size: int = 0) -> Result:
        """Awaits `work(filesystem)`."""
        filesystem = self.filesystem(uri)
        return request(filesystem, uri, self.timeout, lambda: work(filesystem), size)

    def path(self, uri: str) -> str:
        """`bucket/key`."""
        _scheme, host, path = uris.parse(uri)
        return uris.join(self._prefix, host + path).lstrip("/")

    def split(self, uri: str) -> tuple[str, str]:
        bucket, _slash, key = self.path(uri).partition("/")
        return bucket, key

    def listing_prefix(self, uri: str) -> tuple[str, str]:
        bucket, key = self.split(uri)
        return bucket, f"{key.rstrip('/')}/" if key.strip("/") else ""

    def read(self, uri: str, info: ObjectInfo, offset: int, size: int) -> bytes:
        if not size:
            return b""
        try:
            data = self.read_range(uri, info, offset, size)
        except FileNotFoundError:
            raise ChangedError.at(uri) from None
        if len(data) != size:
            raise ChangedError.short(uri, len(data), size, offset, info.stat.size)
        return data

    def read_range(self, uri: str, info: ObjectInfo, offset: int, size: int) -> bytes:
        raise NotImplementedError

    def put(self, uri: str, data: bytes, replaces: str | None = None) -> None:
        raise NotImplementedError

    def put_marker(self, uri: str) -> None:
        self.put(f"{uri}/", b"")

    def append(self, uri: str, data: bytes) -> None:
        raise InvalidArgumentError(f"{uri}: objects on this store cannot grow in place")

    def delete(self, uri: str, tag: str | None = None) -> None:
        self.run(uri, lambda _: self._delete((uri, tag)))

    def delete_many(self, objects: Sequence[tuple[str, str | None]]) -> None:
        if objects:
            self.run(objects[0][0], lambda _: in_parallel(self._delete, objects))

    async def _delete(self, entry: tuple[str, str | None]) -> None:
        raise NotImplementedError

    def buckets(self, uri: str) -> Sequence[str]:
        self.filesystem(uri).dircache.clear()
        entries = self.run(uri, lambda filesystem: filesystem._ls("", detail=True))
        return [entry["name"].strip("/") for entry in entries]


def nanoseconds(seconds: float) -> int:
    return round(seconds * 1e6) * 1000
