"""Where a library's code runs."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Protocol

from tfhost.errors import PluginError
from tfhost.fs.backend import Backend
from tfhost.plugins import loading, vendors
from tfhost.plugins.discovery.record import Library
from tfhost.plugins.kinds import Registration

if TYPE_CHECKING:
    from tfhost.optimize.protocol import Pass


class Placement(Protocol):
    def load(self, library: Library) -> None: ...
    def is_loaded(self, library: Library) -> bool: ...
    def filesystem(self, library: Library, scheme: str, workarounds: bool = False) -> Backend: ...
    def graph_pass(self, library: Library, kernels: Sequence[Library] = ()) -> Pass: ...


class InProcess:
    def load(self, library: Library) -> None:
        _registrations(library)

    def is_loaded(self, library: Library) -> bool:
        return loading.loaded(library.version) is not None

    def registration(self, library: Library, kind: str) -> Any:
        """What the `register` of that kind made of the library."""
        registrations = _registrations(library)
        if kind not in registrations:
            raise PluginError(f"{library.path}: it is not a {kind} plugin")
        return registrations[kind]

    def filesystem(self, library: Library, scheme: str, workarounds: bool = False) -> Backend:
        backend: Backend = self.registration(library, "filesystem").backend(scheme, workarounds)
        return backend

    def graph_pass(self, library: Library, kernels: Sequence[Library] = ()) -> Pass:
        """The `kernels` are loaded beside it, since it may write the ops that they define."""
        for other in kernels:
            with suppress(PluginError):  # The session that needs it reports that.
                self.load(other)
        registration = self.registration(library, "graph")
        if vendors.vendor_of(library.path):
            from tfhost.plugins.graph.vendor_passes import vendor_pass

            return vendor_pass(registration, library)
        found: Pass = registration.as_pass(library)
        return found


def _registrations(library: Library) -> dict[str, Registration]:
    return loading.loaded(library.version) or loading.load(
        library.path, in_place=library.needs_worker
    )
