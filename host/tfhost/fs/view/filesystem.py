"""`host.fs`: every scheme of a host as one fsspec filesystem, with its settings."""

from __future__ import annotations

import collections
import weakref
from collections.abc import Callable
from typing import Any

import fsspec

from tfhost.fs import schemes
from tfhost.fs import uri as uris
from tfhost.fs.layers.blocks import CacheStats
from tfhost.fs.router import Router
from tfhost.fs.settings import Settings
from tfhost.fs.view.operations import RoutedFileSystem

# Libraries pass these to any fsspec filesystem. They mean nothing to a plugin.
_FOR_EVERY_FILESYSTEM = {"asynchronous", "listings_expiry_time", "max_paths", "use_listings_cache"}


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
            fsspec.register_implementation(name, _scheme_class(self, name), clobber=True)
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


def _scheme_class(view: HostFileSystem, scheme: str) -> type[HostFileSystem]:
    """fsspec's registry holds classes, and calls them with nothing but storage options."""

    class SchemeFileSystem(HostFileSystem):
        protocol = scheme

        def __init__(self, **options: object) -> None:
            router = view._router
            options = {key: options[key] for key in options.keys() - _FOR_EVERY_FILESYSTEM}
            if options:
                # Storage options belong to this instance, and leave the host's as they were.
                router = router.derive(router.settings)
                router.set_options(scheme, options)
            super().__init__(router, view._rebuild)

        @classmethod
        def _strip_protocol(cls, path: Any) -> Any:
            if isinstance(path, str) and not uris.parse(path)[0]:
                path = f"{scheme}://{path}"
            return super()._strip_protocol(path)

    return SchemeFileSystem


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
