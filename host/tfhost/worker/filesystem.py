"""A plugin's filesystem in a worker, as a `Backend`."""

from __future__ import annotations

import contextlib
import functools
import operator
from collections.abc import Callable, Mapping
from typing import Any, cast

from tfhost.errors import PluginError
from tfhost.fs.backend import Backend, OptionValue, Reader
from tfhost.fs.layers.base import Layer
from tfhost.plugins.filesystem.handles import ClosedFileError
from tfhost.worker.process import WorkerLostError, WorkerProcess
from tfhost.worker.remote import RecreatedObject, RemoteObject, Worker

# Bounds both the copies in flight and the work that must fit in one time limit.
_CHUNK_SIZE = 16 << 20


class RemoteBackend(Layer):
    """`open_backend` runs in each new worker process, which then gets the options set so far."""

    def __init__(self, worker: Worker, open_backend: Callable[[], Backend]) -> None:
        options: dict[str, OptionValue] = {}

        def make(process: WorkerProcess) -> RemoteObject:
            return RemoteObject(process, None, _configured, open_backend, options)

        self._worker = worker
        self._options = options
        self._remote = RecreatedObject(worker, make)
        self._capabilities: frozenset[str] = self._remote.call(operator.attrgetter("capabilities"))
        super().__init__(cast(Backend, _Methods(self._remote)))

    @property
    def capabilities(self) -> frozenset[str]:
        return self._capabilities

    def open_reader(self, uri: str) -> RemoteReader:
        backend = self._remote
        reader = RecreatedObject(self._worker, lambda _: backend.current().keep("open_reader", uri))
        return RemoteReader(reader, uri)

    def open_writer(self, uri: str) -> RemoteWriter:
        return RemoteWriter(self._remote.current().keep("open_writer", uri), uri)

    def open_appender(self, uri: str) -> RemoteWriter:
        return RemoteWriter(self._remote.current().keep("open_appender", uri), uri)

    def map_file(self, uri: str) -> memoryview:
        return memoryview(self._remote.call(_mapped_bytes, uri))

    def set_option(self, name: str, value: OptionValue) -> None:
        super().set_option(name, value)
        self._options[name] = value


class _Methods:
    def __init__(self, remote: RecreatedObject) -> None:
        self._remote = remote

    def __getattr__(self, name: str) -> Callable[..., Any]:
        return functools.partial(self._remote.call, name)


def _configured(open_backend: Callable[[], Backend], options: Mapping[str, OptionValue]) -> Backend:
    backend = open_backend()
    for name, value in options.items():
        backend.set_option(name, value)
    return backend


def _mapped_bytes(backend: Backend, uri: str) -> bytes:
    return bytes(backend.map_file(uri))


class CopyingReader(Reader):
    """For bytes from another process, which cannot be read in place."""

    def read_into(self, offset: int, buffer: memoryview) -> int:
        view = memoryview(buffer).cast("B")
        data = self.read(offset, len(view))
        view[: len(data)] = data
        return len(data)


class RemoteReader(CopyingReader):
    """Holds no position, so after a fault it simply opens its file again."""

    def __init__(self, remote: RecreatedObject, uri: str) -> None:
        self._remote: RecreatedObject | None = remote
        self._uri = uri

    def read(self, offset: int, size: int) -> bytes:
        remote = self._remote
        if remote is None:
            raise ClosedFileError(f"{self._uri}: the file is closed")
        chunks = []
        while True:
            wanted = min(size, _CHUNK_SIZE)
            chunks.append(remote.call("read", offset, wanted))
            offset, size = offset + wanted, size - wanted
            if not size or len(chunks[-1]) < wanted:
                return b"".join(chunks)

    def close(self) -> None:
        remote, self._remote = self._remote, None
        if remote:
            remote.latest.close()


class RemoteWriter:
    """Dies with its worker, since nobody knows how much of the file was written."""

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
