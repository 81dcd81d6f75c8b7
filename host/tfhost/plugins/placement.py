"""Where a library's code runs."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Protocol

from tfhost.errors import PluginError
from tfhost.fs.backend import Backend
from tfhost.plugins import loading
from tfhost.plugins.record import Library

if TYPE_CHECKING:
    from tfhost.optimize.protocol import Pass


class Placement(Protocol):
    def load(self, library: Library) -> None: ...
    def is_loaded(self, library: Library) -> bool: ...
    def filesystem(self, library: Library, scheme: str) -> Backend: ...
    def graph_pass(self, library: Library) -> Pass: ...


class InProcess:
    def load(self, library: Library) -> None:
        loading.load(library.path, in_place=library.needs_worker)

    def is_loaded(self, library: Library) -> bool:
        return loading.is_loaded(library.path)

    def registration(self, library: Library, kind: str) -> Any:
        """What the `register` of that kind made of the library."""
        registrations = loading.load(library.path, in_place=library.needs_worker)
        if kind not in registrations:
            raise PluginError(f"{library.path}: it is not a {kind} plugin")
        return registrations[kind]

    def filesystem(self, library: Library, scheme: str) -> Backend:
        backend: Backend = self.registration(library, "filesystem").backend(scheme)
        return backend

    def graph_pass(self, library: Library) -> Pass:
        found: Pass = self.registration(library, "graph").as_pass(library)
        return found
