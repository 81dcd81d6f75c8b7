"""Adapts a library's TF_InitPlugin to `tfhost.fs.backend.Backend`."""

from __future__ import annotations

from tfhost.abi.calls import Gate
from tfhost.abi.native import CData
from tfhost.errors import PluginError
from tfhost.fs.backend import Backend
from tfhost.plugins.filesystem import tensorflow_io
from tfhost.plugins.filesystem.backend import PluginBackend
from tfhost.plugins.filesystem.gate import FilesystemGate
from tfhost.plugins.filesystem.tables import read_tables


class FilesystemRegistration:
    """A library's schemes. Each has one filesystem in the process, made on first use."""

    def __init__(self, gate: Gate, entry: CData) -> None:
        self.tables, self.warnings = read_tables(gate, entry)
        self.names = list(self.tables)
        self._gate = FilesystemGate(gate.library)
        self._backends: dict[str, tuple[Backend, bool | None]] = {}

    def backend(self, scheme: str, workarounds: bool = False) -> Backend:
        """With `workarounds`, a plugin with known defects comes mended."""
        library = self._gate.library
        if scheme not in self.tables:
            raise PluginError(f"{library}: it does not register the scheme {scheme!r}")
        with self._gate.lock:
            if scheme not in self._backends:
                self._backends[scheme] = self._start(scheme, workarounds)
        backend, started_with = self._backends[scheme]
        if started_with not in (None, workarounds):
            raise PluginError(
                f"{library}: one process cannot use {scheme}:// both with and without work-arounds"
            )
        return backend

    def _start(self, scheme: str, workarounds: bool) -> tuple[Backend, bool | None]:
        def create() -> PluginBackend:
            return PluginBackend(self._gate, self.tables[scheme])

        if tensorflow_io.recognizes(self._gate.library, scheme):
            return tensorflow_io.start(scheme, create, workarounds), workarounds
        return create(), None


register = FilesystemRegistration
