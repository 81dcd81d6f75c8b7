"""fsspec's operations on a router.

Paths are whole URIs, but for local files, which have absolute paths as elsewhere in fsspec.
"""

from __future__ import annotations

import functools
import itertools
import os
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

import fsspec
from fsspec.callbacks import DEFAULT_CALLBACK

from tfhost.errors import InvalidArgumentError, UnimplementedError
from tfhost.fs import transfer
from tfhost.fs import uri as uris
from tfhost.fs.backend import DIRECTORY, FileStat
from tfhost.fs.backends import local
from tfhost.fs.failures import (
    ABSENT,
    IsDirectoryError,
    NotDirectoryError,
    already_exists,
    not_found,
)
from tfhost.fs.glob import has_wildcard
from tfhost.fs.router import Router
from tfhost.fs.view import copying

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
        if uris.is_web(uri):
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

    def find(
        self,
        path: Any,
        maxdepth: int | None = None,
        withdirs: bool = False,
        detail: bool = False,
        **options: Any,
    ) -> Any:
        """As fsspec's own, but with one flat listing where the store has that."""
        top = self._strip_protocol(path)
        if maxdepth is None and self._router.mount(top).client and self.isdir(top):
            tree = {"": DIRECTORY, **transfer.tree(self._router, top)}
            names = sorted(name for name in tree if withdirs or not tree[name].is_directory)
            found = {(uri := uris.join(top, name)): _info(uri, tree[name]) for name in names}
            return found if detail else list(found)
        return super().find(path, maxdepth, withdirs, detail, **options)

    def du(
        self,
        path: Any,
        total: bool = True,
        maxdepth: int | None = None,
        withdirs: bool = False,
        **options: Any,
    ) -> Any:
        """As fsspec's own, which asks again for the size of each file that it has listed."""
        found = self.find(path, maxdepth, withdirs, detail=True, **options)
        sizes = {uri: (info or self.info(uri))["size"] for uri, info in found.items()}
        return sum(sizes.values()) if total else sizes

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
        found = self._router.glob(pattern, maxdepth)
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
        if recursive and maxdepth is not None:
            for uri in reversed(doomed):
                if not self.isdir(uri) or local.is_link(uri):
                    self.rm_file(uri)
                elif not self._router.children(uri):
                    self.rmdir(uri)
            return

        def check_directory(uri: str) -> None:
            if not recursive:
                raise IsDirectoryError.at(uri)

        with transfer.Job(self._router) as job:
            transfer.remove_all(job, doomed, check_directory)

    def copy(
        self,
        path1: Any,
        path2: Any,
        recursive: bool = False,
        maxdepth: int | None = None,
        on_error: str | None = None,
        **options: Any,
    ) -> None:
        lenient = on_error == "ignore" or (on_error is None and recursive)
        copying.copy(
            self, path1, path2, recursive, maxdepth, DEFAULT_CALLBACK, may_be_missing=lenient
        )

    def get(
        self,
        rpath: Any,
        lpath: Any,
        recursive: bool = False,
        callback: Any = DEFAULT_CALLBACK,
        maxdepth: int | None = None,
        **options: Any,
    ) -> None:
        copying.copy(self, rpath, lpath, recursive, maxdepth, callback)

    def put(
        self,
        lpath: Any,
        rpath: Any,
        recursive: bool = False,
        callback: Any = DEFAULT_CALLBACK,
        maxdepth: int | None = None,
        **options: Any,
    ) -> None:
        may_replace = options.get("mode") != "create"
        copying.copy(self, lpath, rpath, recursive, maxdepth, callback, may_replace=may_replace)

    def cp_file(self, path1: Any, path2: Any, **_: Any) -> None:
        source, target = self._strip_protocol([path1, path2])
        copying.copy_entry(self._router, source, target, DEFAULT_CALLBACK)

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
        copying.copy_entry(
            self._router, os.path.abspath(lpath), self._strip_protocol(rpath), callback
        )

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
            copying.copy_entry(self._router, uri, os.path.abspath(lpath), callback)
            return
        with self._open(uri) as file:
            callback.set_size(file.size)
            while chunk := file.read(self.blocksize):
                outfile.write(chunk)
                callback.relative_update(len(chunk))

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
        for batch in _independent(list(pairs)):
            for destination in {uris.dirname(uri): uri for _source, uri in batch}.values():
                self._make_parents(destination)
            with transfer.Job(self._router) as job:
                transfer.move_all(job, batch, "merge")


def _independent(pairs: list[copying.Pair]) -> list[list[copying.Pair]]:
    """All the moves together, or one by one where a path is or holds another."""
    paths = sorted(f"{uri}/" for pair in pairs for uri in pair)
    overlap = any(second.startswith(first) for first, second in itertools.pairwise(paths))
    return [[pair] for pair in pairs] if overlap else [pairs]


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
