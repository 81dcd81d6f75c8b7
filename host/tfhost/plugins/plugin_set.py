"""The plugins that one host has chosen."""

from __future__ import annotations

import contextlib
import functools
import os
import threading
import warnings
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, TypeVar

from tfhost.errors import NotFoundError, PluginError, TfhostWarning
from tfhost.fs.backend import Backend, SchemeProvider
from tfhost.plugins.discovery import cache, search
from tfhost.plugins.discovery.examine import NO_ENTRY_POINT, examine
from tfhost.plugins.discovery.record import Fingerprint, Library
from tfhost.plugins.discovery.unhosted import NOT_HOSTED
from tfhost.plugins.filesystem import forks, wheels
from tfhost.plugins.filesystem.gate import is_stranded
from tfhost.plugins.placement import InProcess, Placement

if TYPE_CHECKING:
    from tfhost.optimize.protocol import Pass

_Loaded = TypeVar("_Loaded")
_HERE = InProcess()


class PluginSet:
    """The libraries that are `named`, then those in `directories`, then the default places'.

    Nothing is searched before the first question, and nothing is loaded before its first use.
    `workers` makes the placement for libraries that need a worker, and with `isolate` for all.
    A worker's own set has none, and loads everything.
    """

    def __init__(
        self,
        directories: Iterable[str | os.PathLike[str]] = (),
        *,
        named: Iterable[str] = (),
        isolate: bool = False,
        trace: bool = False,
        workers: Callable[[], Placement] | None = None,
    ) -> None:
        self._directories = [os.path.abspath(folder) for folder in directories]
        for folder in self._directories:
            if not os.path.isdir(folder):
                raise NotFoundError(f"the plugin directory {folder} does not exist")
        self._isolate = isolate
        self._new_workers = workers
        self._workers = functools.cache(workers) if workers else None
        self._lock = threading.RLock()
        self._named = list(named)
        self._found: dict[str, bool] | None = None  # Each path, and whether the user chose it.
        self._records: dict[str, Library] = {}
        # Each path that was not tried, with the kind whose entry point it lacks.
        self._passed_over: set[tuple[str, str | None]] = set()
        self._warned: set[str] = set()
        if trace:
            from tfhost.plugins.trace import trace_while_alive

            trace_while_alive(self)

    def load(self, path: str | os.PathLike[str]) -> Library:
        """Adds a library and loads it now, or raises `PluginError` and changes nothing."""
        path = os.path.abspath(path)
        with self._lock:
            library = self.vetted(path, retry=True)
            self._check_conflicts(library)
            self._place(library).load(library)
            if path not in self._named:
                self._named.append(path)
            self._found = None
            self._records[path] = library
        return library

    def rescan(self) -> None:
        """Forgets what was found, so that new, changed and removed libraries are noticed."""
        with self._lock:
            self._found = None
            self._records.clear()
            self._passed_over.clear()
            cache.forget_refusals()

    def libraries(self) -> list[Library]:
        """Every library in order of precedence, usable or not."""
        return [
            library._replace(state="loaded")
            if library.state == "ready" and self._place(library).is_loaded(library)
            else library
            for library in self._with_wheels(self._examined(None))
        ]

    def _with_wheels(self, found: list[Library]) -> list[Library]:
        listed = {os.path.realpath(library.path) for library in found}
        paths = dict.fromkeys(wheels.installed_plugins().values())
        others = (path for path in paths if os.path.realpath(path) not in listed)
        return [*found, *filter(None, (self._describe(path, chosen=False) for path in others))]

    def providing(self, kind: str) -> list[Library]:
        """The usable libraries of a kind, in order of precedence. Warns once of each other one."""
        libraries = self._examined(kind)
        for library in libraries:
            if library.reason and not _is_bystander(library, libraries):
                self._warn(f"skipped {library.path}: {library.reason}")
        return [library for library in libraries if kind in library.provides]

    def schemes(self) -> Mapping[str, SchemeProvider]:
        providers: dict[str, SchemeProvider] = {}
        for library in self.providing("filesystem"):
            for scheme in library.provides["filesystem"]:
                providers.setdefault(scheme, self._provider(library.path, scheme))
        for scheme, path in wheels.installed_plugins().items():
            providers.setdefault(scheme, self._provider(path, scheme)._replace(rank="fallback"))
        return providers

    def _provider(self, path: str, scheme: str) -> SchemeProvider:
        mended = functools.partial(self.open_filesystem, path, scheme, workarounds=True)
        shared = functools.partial(forks.surviving_forks, mended, path)
        private = functools.partial(self._open_private, path, scheme)
        return SchemeProvider(scheme, path, shared, open_private=private)

    def _open_private(self, path: str, scheme: str) -> Backend:
        """In a new worker: the ABI does not say whether two instances would share their options."""
        if not self._new_workers:
            raise PluginError(f"{path}: a worker cannot give {scheme}:// options of its own")
        return self._new_workers().filesystem(self.vetted(path), scheme, True)

    def open_filesystem(self, path: str, scheme: str, *, workarounds: bool = False) -> Backend:
        """Loads any library, whether or not it is in this set, for one of its schemes."""
        library = self._current(path)
        if self._workers and is_stranded(path):
            return self._workers().filesystem(library, scheme, workarounds)
        return self._place(library).filesystem(library, scheme, workarounds)

    def passes(self) -> list[Pass]:
        if not self.providing("graph"):
            return []
        kernels = [library for library in self.providing("kernel") if not library.needs_worker]
        return self._load_each("graph", lambda each: self._place(each).graph_pass(each, kernels))

    def registrations(self, kind: str) -> list[tuple[Library, Any]]:
        """Loads a kind's libraries into this process, but for those that belong in a worker."""
        loaded = self._load_each(
            kind,
            lambda library: (
                None
                if self.runs_in_worker(library)
                else (library, _HERE.registration(library, kind))
            ),
        )
        return list(filter(None, loaded))

    def runs_in_worker(self, library: Library) -> bool:
        return self._workers is not None and (self._isolate or library.needs_worker)

    def _place(self, library: Library) -> Placement:
        return self._workers() if self._workers and self.runs_in_worker(library) else _HERE

    def _current(self, path: str) -> Library:
        """The version that this set has loaded, or else the file as it is now."""
        known = self._records.get(path)
        return known if known and self._place(known).is_loaded(known) else self.vetted(path)

    def _load_each(self, kind: str, load: Callable[[Library], _Loaded]) -> list[_Loaded]:
        loaded = []
        for library in self.providing(kind):
            try:
                loaded.append(load(self._current(library.path)._replace(chosen=library.chosen)))
            except PluginError as error:
                self._warn(f"skipped {error}")
        return loaded

    def vetted(self, path: str, *, retry: bool = False) -> Library:
        """Examines a file as it is now, and raises `PluginError` unless it is usable."""
        library = self._describe(path, chosen=True, retry=retry)
        assert library is not None
        if library.reason:
            raise PluginError(f"{path}: {library.reason}")
        return library

    def _describe(
        self, path: str, *, chosen: bool, kind: str | None = None, retry: bool = False
    ) -> Library | None:
        version = None
        with contextlib.suppress(OSError):  # `examine` reports a file that cannot be read.
            version = Fingerprint.of(path)
            if reason := search.exposure(path):
                return Library(path, "skipped", chosen, {}, reason=reason)
        findings = examine(path, kind=kind, retry=retry)
        if findings is None:
            return None
        if findings.refusal:
            return Library(path, "refused", chosen, {}, reason=findings.refusal)
        for text in findings.warnings:
            self._warn(f"{path}: {text}")
        return Library(
            path, "ready", chosen, findings.provides, findings.needs_worker, version=version
        )

    def _examined(self, kind: str | None) -> list[Library]:
        with self._lock:
            if self._found is None:
                self._found = self._search()
            for path, chosen in self._found.items():
                if path in self._records or (path, kind) in self._passed_over:
                    continue
                if library := self._describe(path, chosen=chosen, kind=kind):
                    self._records[path] = library
                else:
                    self._passed_over.add((path, kind))
            return [self._records[path] for path in self._found if path in self._records]

    def _search(self) -> dict[str, bool]:
        candidates = [(path, True) for path in self._named]
        for folder, chosen in search.places(self._directories):
            try:
                candidates += [(path, chosen) for path in search.libraries_in(folder)]
            except OSError as error:
                if chosen:
                    self._warn(f"cannot search {folder} for plugins: {error.strerror}")
        by_identity: dict[str, tuple[str, bool]] = {}
        for path, chosen in candidates:
            by_identity.setdefault(os.path.realpath(path), (path, chosen))
        return dict(by_identity.values())

    def _check_conflicts(self, library: Library) -> None:
        for scheme in library.provides.get("filesystem", ()):
            owner = self.schemes().get(scheme)
            if (
                owner
                and owner.rank == "plugin"
                and os.path.realpath(owner.library) != os.path.realpath(library.path)
            ):
                raise PluginError(
                    f"{library.path}: the scheme {scheme!r} is already served by {owner.library}; "
                    "to shadow that, put this library in an earlier plugin directory"
                )

    def _warn(self, message: str) -> None:
        if message not in self._warned:
            self._warned.add(message)
            warnings.warn(message, TfhostWarning, stacklevel=2)


def _is_bystander(library: Library, others: list[Library]) -> bool:
    """Whether a library that is no plugin was never meant as one, like a plugin's own SDK."""
    if library.reason != NO_ENTRY_POINT and NOT_HOSTED not in library.reason:
        return False
    if not library.chosen:
        return True
    folder = os.path.dirname(library.path)
    return any(other.needs_worker and os.path.dirname(other.path) == folder for other in others)
