"""A plugin's filesystem in a worker, as a `Backend`."""

from __future__ import annotations

import contextlib
import functools
import operator
from collections.abc import Callable
from typing import Any, cast

from tfhost.errors import PluginError
from tfhost.fs.backend import Backend
from tfhost.fs.layers.base import CopyingReader
from tfhost.plugins.filesystem.handles import ClosedFileError
from tfhost.plugins.filesystem.reopening import Reopening
from tfhost.worker.process import WorkerLostError
from tfhost.worker.remote import RemoteObject, Worker

# Transfers are split, to limit memory and to keep each call within the time limit.
_CHUNK_SIZE = 16 << 20


class RemoteBackend(Reopening):
    """`open_backend` runs in each new worker process."""

    def __init__(self, worker: Worker, open_backend: Callable[[], Backend]) -> None:
        def open_in_worker() -> Backend:
            return cast(Backend, _Proxy(RemoteObject(worker.process(), None, open_backend)))

        super().__init__(open_in_worker, worker.process)
        self._worker = worker


class _Proxy:
    """A backend in one worker process."""

    def __init__(self, remote: RemoteObject) -> None:
        self._remote = remote

    def __getattr__(self, name: str) -> Callable[..., Any]:
        return functools.partial(self._remote.call, name)

    @property
    def capabilities(self) -> Any:
        return self._remote.call(operator.attrgetter("capabilities"))

    def open_reader(self, uri: str) -> RemoteReader:
        return RemoteReader(self._remote.keep("open_reader", uri))

    def open_writer(self, uri: str) -> RemoteWriter:
        return RemoteWriter(self._remote.keep("open_writer", uri), uri)

    def open_appender(self, uri: str) -> RemoteWriter:
        return RemoteWriter(self._remote.keep("open_appender", uri), uri)

    def map_file(self, uri: str) -> memoryview:
        return memoryview(self._remote.call(_mapped_bytes, uri))


def _mapped_bytes(backend: Backend, uri: str) -> bytes:
    return bytes(backend.map_file(uri))


class RemoteReader(CopyingReader):
    def __init__(self, remote: RemoteObject) -> None:
        self._remote = remote

    def read(self, offset: int, size: int) -> bytes:
        chunks = []
        while True:
            wanted = min(size, _CHUNK_SIZE)
            chunks.append(self._remote.call("read", offset, wanted))
            offset, size = offset + wanted, size - wanted
            if not size or len(chunks[-1]) < wanted:
                return b"".join(chunks)

    def close(self) -> None:
        self._remote.close()


class RemoteWriter:
    """Fails for good if its worker is lost, since how much was written is then unknown."""

    def __init__(self, remote: RemoteObject, uri: str) -> None:
        self._remote: RemoteObject | None = remote
        self._uri = uri

    def append(self, data: bytes | memoryview) -> None:
        view = memoryview(data).cast("B")
        for start in range(0, len(view) or 1, _CHUNK_SIZE):
            self._call("append", bytes(view[start : start + _CHUNK_SIZE]))

    def tell(self) -> int:
        return int(self._call("tell"))

    def flush(self) -> None:
        self._call("flush")

    def sync(self) -> None:
        self._call("sync")

    def close(self) -> None:
        try:
            if self._remote:
                self._call("close")
        finally:
            self._remote = None

    def __del__(self) -> None:
        if self._remote:
            with contextlib.suppress(PluginError):
                self._remote.close()

    def _call(self, method: str, *args: object) -> Any:
        if self._remote is None:
            raise ClosedFileError(f"{self._uri}: the file is closed")
        try:
            return self._remote.call(method, *args)
        except WorkerLostError as error:
            raise PluginError(
                f"writing {self._uri} failed and it may be incomplete: {error}"
            ) from None
