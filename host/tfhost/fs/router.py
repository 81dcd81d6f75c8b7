"""Sends each URI to the filesystem that serves its scheme."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import IO, TYPE_CHECKING, Any, Literal, NamedTuple, cast, overload

from tfhost import lifecycle
from tfhost.errors import InvalidArgumentError, OpError, UnimplementedError
from tfhost.fs import schemes as servers
from tfhost.fs import transfer
from tfhost.fs import uri as uris
from tfhost.fs.backend import Backend, FileStat, SchemeProvider
from tfhost.fs.backends import local
from tfhost.fs.failures import ABSENT, ChangedError, Diagnosing, already_exists
from tfhost.fs.files import ReadFile, WriteFile
from tfhost.fs.glob import fsspec_glob
from tfhost.fs.layers.base import Layer, Store
from tfhost.fs.layers.fallbacks import COPY_CHUNK, WithFallbacks
from tfhost.fs.layers.versions import ATTEMPTS, Pinning
from tfhost.fs.settings import BLOCK_CACHE, DEFAULT_RETRIES, Settings, switch

if TYPE_CHECKING:
    from tfhost.fs.backends.objects import ObjectClient
    from tfhost.fs.layers.blocks import BlockCache

_OBJECT_STORES = {"s3", "gs", "az", "oss"}
_SAMPLE = 64 << 10


class Mount(NamedTuple):
    """A scheme in use: its backend under all the layers, and what the bare backend is like."""

    server: servers.Server
    backend: Store
    native: frozenset[str]
    is_object_store: bool
    is_remote: bool
    # Whether its readers keep to one version. The others read whatever their open file holds.
    is_pinned: bool
    # For requests below all the layers, on a store that has one.
    client: ObjectClient | None


class _SparingTheRoot(Layer):
    """Most plugins drop a URI's host, so that `demo://tmp`, a slip for `demo:///tmp`, is `/`."""

    def delete_recursively(self, uri: str) -> None:
        self._refuse_root(uri)
        self.inner.delete_recursively(uri)

    def rename_file(self, source: str, target: str) -> None:
        self._refuse_root(source)
        self.inner.rename_file(source, target)

    def _refuse_root(self, uri: str) -> None:
        scheme, host, path = uris.parse(uri)
        if not host or path.strip("/"):
            return
        try:
            names, at_root = (set(self.get_children(each)) for each in (uri, f"{scheme}:///"))
        except OpError:
            return
        if names and names == at_root:
            raise InvalidArgumentError(
                f"{uri} is the root of its filesystem; did you mean {scheme}:///{host}?"
            )


class Router:
    """The file operations that the rest of tfhost uses. Every path is a URI."""

    def __init__(
        self,
        schemes: Callable[[], Mapping[str, SchemeProvider]],
        *,
        choices: Mapping[str, str] | None = None,
        options: Mapping[str, Mapping[str, object]] | None = None,
    ) -> None:
        self.providers = schemes
        self.settings = Settings.gather(choices or {}, options or {})
        # Names these settings among all processes, so that one can be told from a copy of itself.
        self.revision = os.urandom(16).hex()
        self._mounts: dict[str, Mount] = {}
        self._has_checked_names = False

    @functools.cached_property
    def cache(self) -> BlockCache:
        from tfhost.fs.layers.blocks import BlockCache, CacheLimits

        return BlockCache(CacheLimits(**self.settings.cache).checked())

    def derive(self, settings: Settings) -> Router:
        """A router on the same plugins, with a copy of `settings` and a cache of its own."""
        router = Router(self.providers)
        router.settings = settings.copy()
        router._has_checked_names = True
        return router

    def register(self, scheme: str, filesystem: Any) -> None:
        """Serves `scheme` with an fsspec filesystem, ahead of any plugin."""
        from tfhost.fs.backends.fsspec import registry as fsspec_registry

        if not isinstance(scheme, str) or uris.parse(f"{scheme}://") != (scheme, "", ""):
            raise InvalidArgumentError(f"{scheme!r} is not a scheme: give a name such as 's3'")
        fsspec_registry.check_instance(filesystem, self)
        self.settings.filesystems[scheme] = filesystem
        self.refresh(scheme)

    def set_options(self, scheme: str, options: Mapping[str, object]) -> None:
        """Adds to a scheme's options. If they are refused, the old ones stay."""
        before = self.settings.options.get(scheme, {})
        self.settings.options[scheme] = before | dict(options)
        self.refresh(scheme)
        try:
            self.mount(f"{scheme}://")
        except BaseException:
            self.settings.options[scheme] = before
            raise

    def limit_cache(self, limits: Mapping[str, float]) -> None:
        self.cache.limits = self.cache.limits._replace(**cast(Any, limits)).checked()
        self.settings.cache.update(limits)
        self.refresh()

    def refresh(self, scheme: str | None = None) -> None:
        """Decides anew what serves a scheme, or each of them, as is needed after a plugin loads."""
        self.revision = os.urandom(16).hex()
        self._mounts = {
            name: mount
            for name, mount in self._mounts.items()
            if scheme not in (None, name or "file")
        }
        if "cache" in vars(self):
            self.cache.invalidate(scheme and f"{scheme}://", below=True)

    def mount(self, uri: str) -> Mount:
        if "\0" in uri:
            raise InvalidArgumentError(f"{uri!r}: a path cannot contain a null character")
        scheme = uris.parse(uri)[0]
        return self._mounts.get(scheme) or self._mounts.setdefault(scheme, self._mount(scheme))

    def _mount(self, scheme: str) -> Mount:
        providers = self.providers()
        # Not sooner, since a program may first register a filesystem or load a plugin.
        if not self._has_checked_names:
            self._has_checked_names = True
            servers.warn_of_unknown(providers, self.settings, scheme)
        server = next(servers.candidates(scheme, providers, self.settings), None)
        if server is None:
            raise servers.unserved(scheme, providers, self.settings)
        bare = server.open()
        # Files must be saved before any exit handler of the backend's own closes its connections.
        lifecycle.run_early(lifecycle.Phase.FILES)
        # The ABI does not say whether a store is remote, but one that can map files seldom is.
        seems_remote = scheme in servers.WELL_KNOWN or (
            scheme not in ("", "file", "ram") and "map_file" not in bare.capabilities
        )
        is_remote = getattr(bare, "is_remote", seems_remote)
        watched = bare
        if server.kind == "plugin" and scheme in servers.WELL_KNOWN:
            from tfhost.fs.layers.watchdog import Watchdog

            watched = Watchdog(bare, self.settings.stall_timeout(scheme))
        backend, is_pinned = self._stack(scheme or "file", watched, is_remote)
        is_object_store = getattr(bare, "is_object_store", scheme in _OBJECT_STORES)
        if server.kind == "plugin" and not is_object_store:
            backend = _SparingTheRoot(backend)
        client = getattr(bare, "client", None)
        return Mount(
            server, backend, bare.capabilities, is_object_store, is_remote, is_pinned, client
        )

    def _stack(self, scheme: str, backend: Backend, is_remote: bool) -> tuple[Store, bool]:
        options = self.settings.options.get(scheme, {})
        if retries := self.settings.retries(scheme, DEFAULT_RETRIES if is_remote else 0):
            from tfhost.fs.layers.retry import Retrying

            backend = Retrying(backend, retries)
        backend = WithFallbacks(backend)
        wants_cache = switch(f"{scheme}.{BLOCK_CACHE}", options.get(BLOCK_CACHE, is_remote))
        is_pinned = (is_remote or wants_cache) and "stat" in backend.capabilities
        if is_pinned:
            backend = Pinning(backend)
        if is_pinned and wants_cache:
            from tfhost.fs.layers.cache import Caching

            backend = Caching(backend, self.cache)
        return Diagnosing(backend), is_pinned

    def backend(self, uri: str) -> Store:
        return self.mount(uri).backend

    @overload
    def open(self, uri: str, mode: Literal["rb"] = "rb") -> ReadFile: ...
    @overload
    def open(self, uri: str, mode: Literal["wb", "ab", "xb"]) -> WriteFile: ...
    def open(self, uri: str, mode: str = "rb") -> ReadFile | WriteFile:
        if mode == "rb":
            mount = self.mount(uri)
            return ReadFile(mount.backend, uri, follow=mount.is_pinned)
        if mode not in ("wb", "ab", "xb"):
            raise UnimplementedError(f"{uri}: cannot open with mode {mode!r}: use r, w, a or x")
        if mode == "xb" and self.exists(uri):
            raise already_exists(uri)
        return WriteFile(self.backend(uri), uri, append=mode == "ab")

    def read_bytes(self, uri: str) -> bytes:
        """All of a file or a pipe."""
        return b"".join(local.drain(uri)) if local.is_pipe(uri) else self.read_file(uri)

    def read_file(self, uri: str, start: int | None = None, end: int | None = None) -> bytes:
        """A file's bytes, or a slice of them. If it changes meanwhile, it is read again."""
        for _ in range(ATTEMPTS - 1):
            with suppress(ChangedError):
                return self._read_once(uri, start, end)
        return self._read_once(uri, start, end)

    def _read_once(self, uri: str, start: int | None, end: int | None) -> bytes:
        mount = self.mount(uri)
        with ReadFile(mount.backend, uri) as file:
            if start or end is not None:
                start, end, _step = slice(start, end).indices(file.size)
                return file.read_at(start, end - start) if end > start else b""
            data = file.read()
            if len(data) > COPY_CHUNK and not mount.is_pinned:
                _check_unchanged(mount.backend, file, data[:_SAMPLE])
            return data

    @contextmanager
    def chunks(self, uri: str) -> Iterator[Iterator[bytes]]:
        """Opens a file or a pipe, and gives all its bytes a piece at a time.

        If the file changes meanwhile, `ChangedError` comes at the latest in place of the end.
        """
        if local.is_pipe(uri):
            yield local.drain(uri)
        else:
            mount = self.mount(uri)
            with ReadFile(mount.backend, uri) as file:
                yield _chunks_of(mount, file)

    def stat(self, uri: str) -> FileStat:
        return self.backend(uri).stat(uri)

    def exists(self, uri: str) -> bool:
        return self.backend(uri).path_exists(uri)

    def is_directory(self, uri: str) -> bool:
        """False where there is nothing, and on a filesystem that has no way to tell."""
        backend = self.backend(uri)
        try:
            return backend.is_directory(uri)
        except (*ABSENT, UnimplementedError):
            return False

    def children(self, uri: str) -> list[str]:
        """The bare names in a directory, sorted."""
        return sorted(self.backend(uri).get_children(uri))

    def glob(self, pattern: str, max_depth: int | None = None) -> list[str]:
        """The paths that match, by fsspec's rules."""
        mount = self.mount(pattern)
        list_tree = functools.partial(transfer.tree, self) if mount.client else None
        return fsspec_glob(mount.backend, pattern, max_depth, list_tree)

    def make_dirs(self, uri: str) -> None:
        """Makes a directory and its parents, unless they exist or the store has no such thing."""
        backend = self.backend(uri)
        if uri and "recursively_create_dir" in backend.capabilities:
            with suppress(UnimplementedError):
                backend.recursively_create_dir(uri)

    def copy(self, source: str, target: str) -> None:
        """Copies a file or directory, across schemes too. A file arrives whole or not at all."""
        transfer.copy(self, source, target)

    def replacing_file(self, uri: str) -> AbstractContextManager[IO[bytes]]:
        """A file to write, which replaces `uri` only if the block ends without an error."""
        return transfer.replacing_file(self, uri)

    def replacing_directory(self, uri: str) -> AbstractContextManager[str]:
        """A directory to fill, which replaces `uri` and all in it if the block succeeds."""
        return transfer.replacing_directory(self, uri)


def _chunks_of(mount: Mount, file: ReadFile) -> Iterator[bytes]:
    head = b""
    while chunk := file.read1(COPY_CHUNK):
        head = head or chunk[:_SAMPLE]
        yield chunk
        if len(chunk) < COPY_CHUNK and 0 < file.size_at_open <= file.tell():
            break
    count, size = file.tell(), file.size_at_open
    # The size of a local file may be a fiction, as in /sys.
    if count < size and (count >= COPY_CHUNK or local.path_of(file.path) is None):
        raise ChangedError(f"{file.path}: ended after {count} of {size} bytes")
    if count > COPY_CHUNK and not mount.is_pinned:
        _check_unchanged(mount.backend, file, head)


def _check_unchanged(backend: Backend, file: ReadFile, head: bytes) -> None:
    """Raises if an open file, which began with `head`, was written over. It may have grown, and
    another file may have taken its name.
    """
    with suppress(*ABSENT, UnimplementedError):
        now = backend.stat(file.path)
        if now == file.stat_at_open:
            return
        if file.read_at(0, len(head)) == head:
            with ReadFile(backend, file.path) as named:
                if now.size > file.size_at_open or named.read(len(head)) != head:
                    return
        raise ChangedError.at(file.path)
