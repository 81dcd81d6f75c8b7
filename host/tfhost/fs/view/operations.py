"""fsspec's operations on a router.

Paths are whole URIs, but for local files, which have absolute paths as elsewhere in fsspec.
"""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from datetime import UTC, datetime
from typing import Any

import fsspec
from fsspec.callbacks import DEFAULT_CALLBACK
from fsspec.utils import other_paths, stringify_path

from tfhost.errors import InvalidArgumentError, UnimplementedError
from tfhost.fs import transfer
from tfhost.fs import uri as uris
from tfhost.fs.backend import FileStat
from tfhost.fs.backends import local
from tfhost.fs.failures import ABSENT, NotDirectoryError, already_exists, not_found
from tfhost.fs.glob import fsspec_glob, has_wildcard
from tfhost.fs.router import Router
from tfhost.fs.view import batches

Info = dict[str, Any]


class RoutedFileSystem(fsspec.AbstractFileSystem):  # type: ignore[misc]  # fsspec is untyped
    cachable = False

    def __init__(self, router: Router) -> None:
        super().__init__()
        self._router = router

    # Names.

    @classmethod
    def _strip_protocol(cls, path: Any) -> Any:
        if isinstance(path, list):
            return [cls._strip_protocol(each) for each in path]
        uri = os.fsdecode(path).removeprefix("tfhost://")
        scheme, host, rest = uris.parse(uri)
        if scheme in ("http", "https"):
            return uri
        if scheme and scheme != "file":
            return uris.trim(uri)
        uri = os.path.expanduser(host + rest if host != "localhost" else rest)
        if not uri.startswith("/"):
            uri = uris.join(os.getcwd(), uri.removeprefix("./") if uri != "." else "")
        return uris.trim(uri)

    def unstrip_protocol(self, name: str) -> str:
        return name if uris.parse(name)[0] else f"file://{self._strip_protocol(name)}"

    @classmethod
    def _parent(cls, path: Any) -> str:
        return uris.dirname(cls._strip_protocol(path))

    # Looking.

    def info(self, path: Any, **_: Any) -> Info:
        uri = self._strip_protocol(path)
        return _info(uri, self._router.stat(uri))

    def ls(self, path: Any, detail: bool = True, **_: Any) -> list[Any]:
        uri = self._strip_protocol(path)
        backend = self._router.backend(uri)
        try:
            if not detail:
                return [uris.join(uri, name) for name in self._router.children(uri)]
            entries = sorted(backend.scan(uri).items())
        except NotDirectoryError:
            info = self.info(uri)
            return [info if detail else uri]
        return [_entry(uris.join(uri, name), stat) for name, stat in entries]

    def walk(
        self,
        path: Any,
        maxdepth: int | None = None,
        topdown: bool = True,
        on_error: Any = None,
        **options: Any,
    ) -> Iterator[Any]:
        """As fsspec's own, but a store that is down or refuses is not taken for an empty one."""
        on_error = on_error or _raise_unless_absent
        yield from super().walk(path, maxdepth, topdown, on_error, **options)

    def exists(self, path: Any, **_: Any) -> bool:
        return self._router.exists(self._strip_protocol(path))

    def isdir(self, path: Any) -> bool:
        return self._router.is_directory(self._strip_protocol(path))

    def isfile(self, path: Any) -> bool:
        try:
            return not self._router.stat(self._strip_protocol(path)).is_directory
        except ABSENT:
            return False
        except UnimplementedError:
            return self.exists(path)

    def modified(self, path: Any) -> datetime:
        return datetime.fromtimestamp(self.info(path)["mtime"], UTC)

    def glob(self, path: Any, maxdepth: int | None = None, detail: bool = False, **_: Any) -> Any:
        _check_depth(maxdepth)
        pattern = self._strip_protocol(path) + ("/" if os.fsdecode(path).endswith("/") else "")
        found = fsspec_glob(self._router.backend(pattern), pattern, maxdepth)
        return {uri: self.info(uri) for uri in found} if detail else found

    def expand_path(
        self, path: Any, recursive: bool = False, maxdepth: int | None = None, **_: Any
    ) -> list[str]:
        """As fsspec's own, but a file that is really called `a[1]` is not taken for `a1`."""
        _check_depth(maxdepth)
        found: set[str] = set()
        for given in [path] if isinstance(path, str | bytes | os.PathLike) else path:
            if not os.fspath(given):
                raise InvalidArgumentError("a path is empty")
            uri = self._strip_protocol(given)
            tops, depth = [uri], maxdepth
            if has_wildcard(uri) and not self.exists(uri):
                tops, depth = self.glob(given, maxdepth), maxdepth and maxdepth - 1
            for top in tops:
                descends = recursive and depth != 0
                found.update(self.find(top, depth, withdirs=True) if descends else [top])
        if not found and path:
            raise not_found(str(path))
        return sorted(found)

    def invalidate_cache(self, path: Any = None) -> None:
        self._router.cache.invalidate(path and self._strip_protocol(path), below=True)

    # Reading and writing.

    def _open(self, path: Any, mode: Any = "rb", autocommit: bool = True, **_: Any) -> Any:
        uri = self._strip_protocol(path)
        file: Any
        if autocommit or mode == "rb":
            file = self._router.open(uri, mode)
        elif mode == "wb":
            file = transfer.staged_file(self._router, uri)
        else:
            raise UnimplementedError(f"{uri}: a transaction cannot open with mode {mode!r}")
        if mode == "rb":
            file.reopen = functools.partial(self._open, uri)
        elif (mount := self._router.mount(uri)).is_remote and mount.server.kind == "fsspec":
            # Libraries flush fsspec's files freely, and count on that uploading nothing.
            file.flushes_to_store = False
        file.fs = self
        return file

    def cat_file(
        self, path: Any, start: int | None = None, end: int | None = None, **_: Any
    ) -> bytes:
        return self._router.read_file(self._strip_protocol(path), start, end)

    def pipe_file(self, path: Any, value: bytes, mode: str = "overwrite", **_: Any) -> None:
        uri = self._strip_protocol(path)
        if mode == "create" and self.exists(uri):
            raise already_exists(uri)
        self._make_parents(uri)
        mount = self._router.mount(uri)
        if self._intrans or mount.is_object_store or "rename_file" not in mount.native:
            opened = self.open(uri, "wb")
        else:
            opened = self._router.replacing_file(uri)
        with opened as file:
            file.write(value)

    def touch(self, path: Any, truncate: bool = True, **_: Any) -> None:
        if truncate or not self.exists(path):
            self.pipe_file(path, b"")
        else:
            raise UnimplementedError(f"{path}: a plugin cannot change a file's time")

    def _make_parents(self, uri: str) -> None:
        if not self._router.mount(uri).is_object_store:
            self._router.make_dirs(uris.dirname(uri))

    # Changing.

    def mkdir(self, path: Any, create_parents: bool = True, **_: Any) -> None:
        uri = self._strip_protocol(path)
        if create_parents:
            self.makedirs(uri)
        else:
            self._router.backend(uri).create_dir(uri)

    def makedirs(self, path: Any, exist_ok: bool = False) -> None:
        uri = self._strip_protocol(path)
        if self.exists(uri) and not (exist_ok and self.isdir(uri)):
            raise already_exists(uri)
        self._router.make_dirs(uri)

    def rmdir(self, path: Any) -> None:
        uri = self._strip_protocol(path)
        self._router.backend(uri).delete_dir(uri)

    def rm_file(self, path: Any) -> None:
        uri = self._strip_protocol(path)
        self._router.backend(uri).delete_file(uri)

    def rm(self, path: Any, recursive: bool = False, maxdepth: int | None = None) -> None:
        doomed = self.expand_path(path, recursive and maxdepth is not None, maxdepth)
        for uri in reversed(doomed):
            if not recursive or not self.isdir(uri) or local.is_link(uri):
                self.rm_file(uri)
            elif maxdepth is None:
                self._router.backend(uri).delete_recursively(uri)
            elif not self._router.children(uri):
                self.rmdir(uri)

    def copy(
        self,
        path1: Any,
        path2: Any,
        recursive: bool = False,
        maxdepth: int | None = None,
        on_error: str | None = None,
        **options: Any,
    ) -> None:
        if recursive and maxdepth is None and self._copied_tree(path1, path2, DEFAULT_CALLBACK):
            return
        may_be_missing = on_error == "ignore" or (on_error is None and recursive)
        with batches.batched(self._router, may_be_missing=may_be_missing):
            paths = self._paired(path1, path2, self.isdir)
            super().copy(*paths, recursive, maxdepth, on_error, **options)

    def get(
        self,
        rpath: Any,
        lpath: Any,
        recursive: bool = False,
        callback: Any = DEFAULT_CALLBACK,
        maxdepth: int | None = None,
        **options: Any,
    ) -> None:
        is_whole = recursive and maxdepth is None and not options
        if not (is_whole and self._copied_tree(rpath, lpath, callback)):
            with self._batched(callback):
                paths = self._paired(rpath, lpath, os.path.isdir)
                super().get(*paths, recursive, callback, maxdepth, **options)

    def put(
        self,
        lpath: Any,
        rpath: Any,
        recursive: bool = False,
        callback: Any = DEFAULT_CALLBACK,
        maxdepth: int | None = None,
        **options: Any,
    ) -> None:
        is_whole = recursive and maxdepth is None and not options
        if not (is_whole and self._copied_tree(lpath, rpath, callback)):
            with self._batched(callback):
                super().put(
                    *self._literal_sources(lpath, rpath, recursive, maxdepth),
                    recursive,
                    callback,
                    maxdepth,
                    **options,
                )

    def _literal_sources(
        self, lpath: Any, rpath: Any, recursive: bool, maxdepth: int | None
    ) -> tuple[Any, Any]:
        """fsspec would take `a[1]` anywhere in a local path for a pattern, and would look at the
        target of one file, which write-only credentials may not.
        """
        lpath, rpath = map(stringify_path, (lpath, rpath))
        is_list = isinstance(lpath, list)
        given = self._strip_protocol(lpath if is_list else [lpath])
        is_one_file = not is_list and os.path.isfile(given[0])
        if not (isinstance(rpath, str) and (is_one_file or any(map(has_wildcard, given)))):
            return lpath, rpath
        sources = self.expand_path(given, recursive, maxdepth)
        if not recursive or maxdepth is not None:
            sources = [source for source in sources if not self.isdir(source)]
        goes_inside = rpath.endswith("/") or transfer.is_directory(
            self._router, self._strip_protocol(rpath)
        )
        if not is_list and not self.exists(given[0]):
            goes_inside = len(sources) == 1
        targets = other_paths(sources, self._strip_protocol(rpath), goes_inside, flatten=is_list)
        return sources, targets if sources else []

    def _batched(self, callback: Any) -> AbstractContextManager[None]:
        """A callback follows each file's bytes in turn, so it gets one file at a time."""
        return batches.batched(self._router) if callback is DEFAULT_CALLBACK else nullcontext()

    def _copied_tree(self, source: Any, target: Any, callback: Any) -> bool:
        """Copies `source` if it is one directory, by fsspec's rules for slashes at the ends."""
        source, target = map(stringify_path, (source, target))
        if not (isinstance(source, str) and isinstance(target, str) and source and target):
            return False
        top, place = self._strip_protocol(source), self._strip_protocol(target)
        if uris.parse(top)[0] in ("http", "https") or not self.isdir(top):
            return False
        goes_inside = not source.endswith("/") and (
            target.endswith("/") or transfer.is_directory(self._router, place)
        )
        if goes_inside:
            (place,) = transfer.destinations(self._router, [top], place.rstrip("/") + "/")
        batches.copy_tree(self._router, top, place, callback)
        return True

    def _paired(self, source: Any, target: Any, isdir: Callable[[str], bool]) -> tuple[Any, Any]:
        """fsspec takes a file with `?` in its name for a pattern, and `target` for a folder."""
        source, target = map(stringify_path, (source, target))
        if not (isinstance(source, str) and isinstance(target, str)):
            return source, target
        if has_wildcard(source) and self.isfile(source):
            if target.endswith("/") or isdir(target):
                target = uris.join(target, uris.basename(source))
            return [source], [target]
        return source, target

    def cp_file(self, path1: Any, path2: Any, **_: Any) -> None:
        self._copy_entry(self._strip_protocol(path1), self._strip_protocol(path2), DEFAULT_CALLBACK)

    def put_file(
        self,
        lpath: Any,
        rpath: Any,
        callback: Any = DEFAULT_CALLBACK,
        mode: str = "overwrite",
        **_: Any,
    ) -> None:
        if mode == "create" and self.exists(rpath):
            raise already_exists(rpath)
        self._copy_entry(os.path.abspath(lpath), self._strip_protocol(rpath), callback)

    def get_file(
        self,
        rpath: Any,
        lpath: Any = None,
        callback: Any = DEFAULT_CALLBACK,
        outfile: Any = None,
        **_: Any,
    ) -> None:
        uri = self._strip_protocol(rpath)
        outfile = outfile or (lpath if hasattr(lpath, "write") else None)
        if outfile is None:
            self._copy_entry(uri, os.path.abspath(lpath), callback)
            return
        with self._open(uri) as file:
            callback.set_size(file.size)
            while chunk := file.read(self.blocksize):
                outfile.write(chunk)
                callback.relative_update(len(chunk))

    def _copy_entry(self, source: str, target: str, callback: Any) -> None:
        """One step of fsspec's recursive copy: a file, or a directory without its contents."""
        if (pending := batches.pending.get()) is not None:
            pending.append((source, target))
            return
        try:
            stat = self._router.stat(source)
        except UnimplementedError:
            stat = FileStat(0, 0, False)
        if stat.is_directory:
            batches.make_directory(self._router, source, target)
            return
        callback.set_size(stat.size)
        self._make_parents(target)
        transfer.copy_file(self._router, source, target, callback.relative_update)

    def mv(
        self, path1: Any, path2: Any, recursive: bool = False, maxdepth: int | None = None, **_: Any
    ) -> None:
        """Moves files and whole directories, into `path2` if that is a directory."""
        if maxdepth is not None:
            raise UnimplementedError("mv cannot stop at a depth: copy with maxdepth, then rm")
        if isinstance(path1, list) and isinstance(path2, list):
            pairs = zip(self._strip_protocol(path1), self._strip_protocol(path2), strict=True)
        else:
            sources = self.expand_path(path1)
            target = self._strip_protocol(path2)
            if sources == [target]:
                return
            is_one = not isinstance(path1, list) and sources == [self._strip_protocol(path1)]
            names_directory = not is_one or (
                os.fsdecode(path2).endswith("/") and not self.isdir(sources[0])
            )
            if names_directory:
                self._router.make_dirs(target)
                target = target if target.endswith("/") else f"{target}/"
            pairs = zip(sources, transfer.destinations(self._router, sources, target), strict=True)
        for source, destination in pairs:
            self._make_parents(destination)
            transfer.move(self._router, source, destination, merge=True)


def _info(uri: str, stat: FileStat) -> Info:
    kind = "directory" if stat.is_directory else "file"
    return {"name": uri, "size": stat.size, "type": kind, "mtime": stat.mtime_ns / 1e9}


def _entry(uri: str, stat: FileStat) -> Info:
    # A walk must not follow a link: it may lead back up, or out of the tree.
    return _info(uri, stat) | ({"type": "link"} if local.leads_elsewhere(uri, stat) else {})


def _check_depth(maxdepth: int | None) -> None:
    if maxdepth is not None and maxdepth < 1:
        raise InvalidArgumentError("maxdepth must be at least 1")


def _raise_unless_absent(error: OSError) -> None:
    if not isinstance(error, ABSENT):
        raise error
