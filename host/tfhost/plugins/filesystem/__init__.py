"""Adapts a library's TF_InitPlugin to `tfhost.fs.backend.Backend`."""

from __future__ import annotations

import threading

from tfhost.abi.calls import Gate
from tfhost.abi.native import CData
from tfhost.errors import PluginError
from tfhost.plugins.filesystem.backend import PluginBackend
from tfhost.plugins.filesystem.tables import read_tables


class FilesystemRegistration:
    """A library's schemes. Each has one filesystem in the process, made on first use."""

    def __init__(self, gate: Gate, entry: CData) -> None:
        self._gate = gate
        self.tables, self.warnings = read_tables(gate, entry)
        self.names = list(self.tables)
        self._backends: dict[str, PluginBackend] = {}
        self._lock = threading.Lock()

    def backend(self, scheme: str) -> PluginBackend:
        if scheme not in self.tables:
            raise PluginError(f"{self._gate.library}: it does not register the scheme {scheme!r}")
        with self._lock:
            if scheme not in self._backends:
                self._backends[scheme] = PluginBackend(self._gate, self.tables[scheme])
            return self._backends[scheme]


register = FilesystemRegistration
