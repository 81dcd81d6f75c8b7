"""`host.fs`: every scheme of a host as one fsspec filesystem, with its settings."""

from __future__ import annotations

import collections
import weakref
from collections.abc import Callable, Mapping
from typing import Any

import fsspec

from tfhost.fs import schemes
from tfhost.fs.layers.blocks import CacheStats
from tfhost.fs.router import Router
from tfhost.fs.settings import OWN_OPTIONS, Settings
from tfhost.fs.view.operations import RoutedFileSystem
from tfhost.fs.view.scheme import scheme_class


class HostFileSystem(RoutedFileSystem):
    protocol = "tfhost"
    routes_through_tfhost = True

    def __init__(self, router: Router, rebuild: Callable[[], Router]) -> None:
        """`rebuild` is pickled in the router's place, and makes its like in another process."""
        super().__init__(router)
        self._rebuild = rebuild

    def get_options(self, scheme: str) -> dict[str, object]:
        """The options of a scheme: those that were set, and all that its plugin declares."""
        declared = self._router.backend(f"{scheme}://").get_options()
        return {**self._router.settings.options.get(scheme, {}), **declared}

    def set_options(self, scheme: str, /, **options: object) -> None:
        self._router.set_options(scheme, options)

    def _with_own_options(self, options: Mapping[str, Mapping[str, object]]) -> HostFileSystem:
        """A filesystem like this one, with more options that nothing else sees."""
        if not options:
            return self
        key = self._router.revision, {scheme: dict(own) for scheme, own in options.items()}
        # Libraries make a filesystem for each call, and each may need a worker process.
        for known, revision, view in list(_recent_views):
            if known == key and view._router.revision == revision:
                return view
        router = self._router.derive(self._router.settings)
        for scheme, own in options.items():
            if own.keys() - OWN_OPTIONS:
                router.settings.private.add(scheme)
            router.set_options(scheme, own)
        view = HostFileSystem(router, self._rebuild)
        _recent_views.append((key, router.revision, view))
        return view

    def configure_cache(
        self,
        *,
        max_bytes: int | None = None,
        block_size: int | None = None,
        max_staleness: float | None = None,
    ) -> None:
        """Changes the limits that are given, and empties the block cache."""
        limits = {"max_bytes": max_bytes, "block_size": block_size, "max_staleness": max_staleness}
        self._router.limit_cache({key: value for key, value in limits.items() if value is not None})

    def cache_stats(self) -> CacheStats:
        return self._router.cache.stats()

    def register_with_fsspec(self, *names: str) -> list[str]:
        """Lets any user of fsspec open these schemes through this host, and returns them.

        With no names: the schemes of its plugins and registered filesystems, and `ram`.
        """
        for name in names:
            self._router.mount(f"{name}://")
        chosen = list(names) or schemes.own_schemes(self._router.providers(), self._router.settings)
        for name in chosen:
            fsspec.register_implementation(name, scheme_class(self, name), clobber=True)
        return chosen

    @property
    def _fs_token(self) -> str:
        return self._router.revision

    def __hash__(self) -> int:
        return hash(HostFileSystem)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, HostFileSystem) and self._fs_token == other._fs_token

    def __reduce__(self) -> tuple[Any, ...]:
        _known_routers[self._router.revision] = self._router
        return _restore, (self._router.revision, self._rebuild, self._router.settings)


_recent_views: collections.deque[tuple[object, str, HostFileSystem]] = collections.deque(maxlen=4)
# A worker unpickles the filesystem with every task, and should load its plugins only once.
_known_routers: weakref.WeakValueDictionary[str, Router] = weakref.WeakValueDictionary()
_recent_routers: collections.deque[Router] = collections.deque(maxlen=4)


def _restore(revision: str, rebuild: Callable[[], Router], settings: Settings) -> HostFileSystem:
    router = _known_routers.get(revision)
    if router is None or router.revision != revision:
        router = rebuild().derive(settings)
        router.revision = revision
        _known_routers[revision] = router
        _recent_routers.append(router)
    return HostFileSystem(router, rebuild)
