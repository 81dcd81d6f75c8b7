"""Opens a plugin's filesystem and readers again after a fork, or after its worker was replaced."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any, Generic, TypeVar, cast

from tfhost.fs.backend import Backend, OptionValue, Reader
from tfhost.fs.layers.base import Layer, stat_of
from tfhost.plugins.filesystem.handles import ClosedFileError

T = TypeVar("T")
# Gives a value that stands for the process in which the plugin now runs.
CurrentProcess = Callable[[], Hashable]


class PerProcess(Generic[T]):
    """An object made now, unless `first` is given, and again whenever the process has changed."""

    def __init__(
        self, make: Callable[[], T], process: CurrentProcess, first: T | None = None
    ) -> None:
        self._make = make
        self._process = process
        # No lock, since a fork could leave it held. If two threads race, the first result wins.
        self.made = {process(): first or make()}

    def current(self) -> T:
        process = self._process()
        if process not in self.made:
            self.made.setdefault(process, self._make())
        return self.made[process]


class _Current:
    def __init__(self, backends: PerProcess[Backend]) -> None:
        self._backends = backends

    def __getattr__(self, name: str) -> Any:
        return getattr(self._backends.current(), name)


class Reopening(Layer):
    """A new backend gets the options set so far. Writers are not reopened: their data is lost."""

    def __init__(
        self,
        open_backend: Callable[[], Backend],
        process: CurrentProcess,
        first: Backend | None = None,
    ) -> None:
        options: dict[str, OptionValue] = {}

        def open_with_options() -> Backend:
            backend = open_backend()
            for name, value in options.items():
                backend.set_option(name, value)
            return backend

        super().__init__(cast(Backend, _Current(PerProcess(open_with_options, process, first))))
        self._options = options
        self._process = process
        self._capabilities = self.inner.capabilities

    @property
    def capabilities(self) -> frozenset[str]:
        return self._capabilities

    def open_reader(self, uri: str) -> Reader:
        return _Reader(PerProcess(lambda: self.inner.open_reader(uri), self._process), uri)

    def set_option(self, name: str, value: OptionValue) -> None:
        self.inner.set_option(name, value)
        self._options[name] = value


class _Reader:
    def __init__(self, readers: PerProcess[Reader], uri: str) -> None:
        self._readers = readers
        self._uri = uri
        self._closed = False
        self.stat = stat_of(readers.current())

    def read(self, offset: int, size: int) -> bytes:
        return self._current().read(offset, size)

    def read_into(self, offset: int, buffer: memoryview) -> int:
        return self._current().read_into(offset, buffer)

    def close(self) -> None:
        if not self._closed:
            self._closed = True
            for reader in list(self._readers.made.values()):
                reader.close()

    def _current(self) -> Reader:
        if self._closed:
            raise ClosedFileError(f"{self._uri}: the file is closed")
        return self._readers.current()
