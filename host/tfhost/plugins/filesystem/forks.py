"""Lets a forked child go on with a plugin whose threads and connections stayed with the parent."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any, Generic, TypeVar, cast

from tfhost.fs.backend import Backend, OptionValue, Reader
from tfhost.fs.layers.base import Layer, stat_of
from tfhost.plugins.filesystem.gate import FilesystemGate, gate_of
from tfhost.plugins.filesystem.handles import ClosedFileError

_Opened = TypeVar("_Opened")


def surviving_forks(open_backend: Callable[[], Backend], library: str) -> Backend:
    """`open_backend` is called again in a child where the library is stranded, for a worker's."""
    backend = open_backend()
    gate = gate_of(library)
    return _Reopening(backend, open_backend, gate) if gate and gate.fork_hazard else backend


class _PerProcess(Generic[_Opened]):
    def __init__(self, first: _Opened, reopen: Callable[[], _Opened], gate: FilesystemGate) -> None:
        self.opened = {os.getpid(): first}
        self._first = first
        self._reopen = reopen
        self._gate = gate

    def current(self) -> _Opened:
        if not self._gate.is_stranded:
            return self._first
        process = os.getpid()
        return self.opened.get(process) or self.opened.setdefault(process, self._reopen())

    def __getattr__(self, name: str) -> Any:
        return getattr(self.current(), name)


class _Reopening(Layer):
    def __init__(self, first: Backend, reopen: Callable[[], Backend], gate: FilesystemGate) -> None:
        options: dict[str, OptionValue] = {}

        def configured() -> Backend:
            backend = reopen()
            for name, value in options.items():
                backend.set_option(name, value)
            return backend

        super().__init__(cast(Backend, _PerProcess(first, configured, gate)))
        self._options = options
        self._gate = gate

    def open_reader(self, uri: str) -> Reader:
        def reopen() -> Reader:
            return self.inner.open_reader(uri)

        return _ReopeningReader(_PerProcess(reopen(), reopen, self._gate), uri)

    def set_option(self, name: str, value: OptionValue) -> None:
        self.inner.set_option(name, value)
        self._options[name] = value


class _ReopeningReader:
    def __init__(self, readers: _PerProcess[Reader], uri: str) -> None:
        self._readers = readers
        self._uri = uri
        self._closed = False
        self.stat = stat_of(readers.current())

    def read(self, offset: int, size: int) -> bytes:
        return self._current().read(offset, size)

    def read_into(self, offset: int, buffer: memoryview) -> int:
        return self._current().read_into(offset, buffer)

    def close(self) -> None:
        self._closed = True
        for reader in list(self._readers.opened.values()):
            reader.close()

    def _current(self) -> Reader:
        if self._closed:
            raise ClosedFileError(f"{self._uri}: the file is closed")
        return self._readers.current()
