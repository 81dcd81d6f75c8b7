"""Any fsspec filesystem as a backend, with the status codes and directories of the plugin ABI.

fsspec's `rm`, `mv` and `copy` read their paths as patterns, so that `a[1]` would mean `a1`. They
are called only on paths without a wildcard.
"""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from typing import Any

from fsspec import AbstractFileSystem

from tfhost.errors import FailedPreconditionError, InvalidArgumentError, UnimplementedError
from tfhost.fs import uri as uris
from tfhost.fs.backend import FileStat, Reader, Writer
from tfhost.fs.backends.fsspec.errors import translated
from tfhost.fs.backends.fsspec.files import FileReader, FileWriter, RangeReader
from tfhost.fs.failures import (
    ABSENT,
    ChangedError,
    IsDirectoryError,
    NotDirectoryError,
    NotEmptyError,
    already_exists,
)
from tfhost.fs.glob import has_wildcard
from tfhost.fs.layers.base import Listing, PartialBackend
from tfhost.fs.layers.buckets import MARKER_FILE

_ON_THIS_MACHINE = {"file", "local", "memory", "data"}
# These share one connection or archive handle among their files.
_ONE_AT_A_TIME = {"ftp", "sftp", "ssh", "smb", "tar", "zip", "libarchive"}
_OBJECT_STORES = {"s3", "s3a", "gs", "gcs", "az", "abfs", "oss"}

_TIME_KEYS = ("mtime", "LastModified", "last_modified", "updated", "modified", "created")
_TAG_KEYS = ("ETag", "etag", "generation")


class FsspecBackend(PartialBackend):
    def __init__(self, kind: Any, connect: Callable[[str], Any], sample: Any = None) -> None:
        """`connect` gives the instance of `kind` that serves a URI."""
        super().__init__()
        self._kind = kind
        self._connect = connect
        self._locks: dict[int, threading.RLock] = {}
        while _protocols(sample) == {"dir"}:
            sample = sample.fs
        innermost = kind if sample is None else type(sample)
        self._protocols = _protocols(innermost)
        self._is_stock = innermost.__module__.startswith("fsspec.")
        self.is_object_store = bool(self._protocols & _OBJECT_STORES)
        self.is_remote = not (
            self._protocols & _ONE_AT_A_TIME
            or (self._is_stock and self._protocols & _ON_THIS_MACHINE)
        )

    def _defines(self, method: str) -> bool:
        return getattr(self._kind, method) is not getattr(AbstractFileSystem, method)

    @property
    def capabilities(self) -> frozenset[str]:
        missing = set()
        if not (self._defines("cp_file") or self._kind.async_impl):
            missing.add("copy_file")
            if not self._defines("mv"):
                missing.add("rename_file")
        if not (self._kind.async_impl or any(map(self._defines, ("rm", "rm_file", "_rm")))):
            missing.add("delete_file")
        return super().capabilities - missing

    @contextmanager
    def _at(self, uri: str) -> Iterator[tuple[Any, str]]:
        """The filesystem for `uri` and its own name for it, with its errors translated."""
        scheme = uris.parse(uri)[0]
        with translated(uri):
            filesystem = self._connect(uri)
            name = uri if scheme in _protocols(filesystem) else uri.removeprefix(f"{scheme}://")
            path = filesystem._strip_protocol(name)
            _refuse_misreading(uri, name, path)
            _forget_listings(filesystem, path)
            yield filesystem, path

    def _info(self, uri: str) -> dict[str, Any]:
        with self._at(uri) as (filesystem, path):
            if not path.strip("/"):
                return {"type": "directory", "size": 0}
            return dict(filesystem.info(path))

    def stat(self, uri: str) -> FileStat:
        return _as_stat(self._info(uri))

    def _find(self, uri: str) -> FileStat | None:
        try:
            return self.stat(uri)
        except ABSENT:
            return None

    def _require_file(self, uri: str) -> None:
        if self.stat(uri).is_directory:
            raise IsDirectoryError.at(uri)

    def _size_of_destination(self, uri: str) -> int:
        stat = None
        with suppress(PermissionError):  # One may be allowed only to write.
            stat = self._find(uri)
        if stat and stat.is_directory:
            raise IsDirectoryError.at(uri)
        return stat.size if stat else 0

    def open_reader(self, uri: str) -> Reader:
        info = self._info(uri)
        stat = _as_stat(info)
        if stat.is_directory:
            raise IsDirectoryError.at(uri)

        def current_tag() -> str | None:
            try:
                return _tag(self._info(uri))
            except ABSENT:
                return None

        with self._at(uri) as (filesystem, path):
            if self._protocols & _ONE_AT_A_TIME:
                # By process, since another thread may hold it at a fork.
                lock = self._locks.setdefault(os.getpid(), threading.RLock())
                return FileReader(uri, filesystem, path, lock)
            # Every opening of an in-memory file shares one position.
            is_shared = "memory" in self._protocols
            if not is_shared and (not self.is_remote or info.get("size") is None):
                return FileReader(uri, filesystem, path, threading.RLock())
            cat = self._kind.async_impl or self._defines("cat_file")
            return RangeReader(uri, filesystem, path, stat, _tag(info), current_tag, cat=cat)

    def open_writer(self, uri: str) -> Writer:
        self._size_of_destination(uri)
        with self._at(uri) as (filesystem, path):
            return FileWriter(uri, filesystem, path, "wb", 0)

    def open_appender(self, uri: str) -> Writer:
        size = self._size_of_destination(uri)
        with self._at(uri) as (filesystem, path):
            if size and self._protocols & {"gs", "gcs"}:
                raise UnimplementedError(f"{uri}: gcsfs cannot append, and would overwrite")
            return FileWriter(uri, filesystem, path, "ab" if size else "wb", size)

    def scan(self, uri: str) -> Listing:
        with self._at(uri) as (filesystem, path):
            try:
                listing = filesystem.ls(path, detail=True)
            except FileNotFoundError:
                listing = []
        entries = Listing()
        for info in listing:
            stat = _as_stat(info)
            name = info["name"].rstrip("/").rpartition("/")[2]
            if info["name"].strip("/") == path.strip("/"):
                # The directory's marker, unless it is the prefix of keys such as `a//b`.
                is_prefix = stat.is_directory and info["name"].endswith("/")
                if is_prefix and self._has_doubled_slash(uri):
                    entries.omitted.append(f"{uris.trim(uri)}//")
            elif name in (".", "..") and self.is_object_store:
                entries.omitted.append(uris.join(uri, name))
            elif name not in ("", ".", "..", MARKER_FILE):
                if name in entries and entries[name].is_directory != stat.is_directory:
                    entries.omitted.append(uris.join(uri, name))
                if stat.is_directory or name not in entries:
                    entries[name] = stat
        if not entries and not self.stat(uri).is_directory:
            raise NotDirectoryError.at(uri)
        return entries

    def _has_doubled_slash(self, uri: str) -> bool:
        if not self.is_object_store:
            return False
        with self._at(uri) as (filesystem, path):
            return any(key.startswith(f"{path.rstrip('/')}//") for key in filesystem.find(path))

    def get_children(self, uri: str) -> list[str]:
        return list(self.scan(uri))

    def create_dir(self, uri: str) -> None:
        if self._find(uri):
            raise already_exists(uri)
        with self._at(uri) as (filesystem, path):
            filesystem.mkdir(path, create_parents=False)
            if not self._find(uri):
                filesystem.pipe_file(uris.join(path, MARKER_FILE), b"")

    def delete_file(self, uri: str) -> None:
        info = self._info(uri)
        if info["type"] == "directory" and not info.get("islink"):
            raise IsDirectoryError.at(uri)
        with self._at(uri) as (filesystem, path):
            self._remove(filesystem, path)

    def _remove(self, filesystem: Any, path: str) -> None:
        try:
            filesystem.rm_file(path)
        except NotImplementedError:
            if has_wildcard(path):
                raise
            filesystem.rm(path)

    def delete_dir(self, uri: str) -> None:
        if self.scan(uri):
            raise NotEmptyError.at(uri)
        with self._at(uri) as (filesystem, path):
            with suppress(FileNotFoundError):
                if filesystem.exists(marker := uris.join(path, MARKER_FILE)):
                    self._remove(filesystem, marker)
            if self._find(uri):
                filesystem.rmdir(path)

    def copy_file(self, source: str, target: str) -> None:
        with self._between(source, target) as (filesystem, source_path, target_path):
            if source_path == target_path:
                raise FailedPreconditionError(f"{source} and {target} are the same file")
            filesystem.cp_file(source_path, target_path)

    def rename_file(self, source: str, target: str) -> None:
        with self._between(source, target) as (filesystem, source_path, target_path):
            if source_path == target_path:
                return
            # Every server of an object store's protocol can copy; not every one can move.
            renames = self._defines("mv") and not self.is_object_store
            if renames and not has_wildcard(source_path + target_path):
                filesystem.mv(source_path, target_path)
                return
            before = self.stat(source)
            filesystem.cp_file(source_path, target_path)
            if self.stat(source) != before or self.stat(target).size != before.size:
                raise ChangedError.at(source)
            self._remove(filesystem, source_path)

    @contextmanager
    def _between(self, source: str, target: str) -> Iterator[tuple[Any, str, str]]:
        self._require_file(source)
        self._size_of_destination(target)
        with (
            self._at(source) as (filesystem, source_path),
            self._at(target) as (other, target_path),
        ):
            if other != filesystem:
                raise UnimplementedError(f"{source} and {target} are on different servers")
            yield filesystem, source_path, target_path


def _refuse_misreading(uri: str, name: str, path: str) -> None:
    """Some filesystems parse a path as a URL, and would act on what is left of it."""
    if any(name.count(mark) > path.count(mark) for mark in "#?"):
        raise InvalidArgumentError(f"{uri}: this filesystem would cut the name short, to {path}")


def _forget_listings(filesystem: Any, path: str) -> None:
    """They would hide what others have done since. A file may be looked up in any of them."""
    while isinstance(filesystem, AbstractFileSystem):
        filesystem.invalidate_cache(path)
        filesystem.dircache.clear()
        filesystem = vars(filesystem).get("fs")


def _tag(info: dict[str, Any]) -> str | None:
    return next((str(info[key]) for key in _TAG_KEYS if info.get(key)), None)


def _protocols(filesystem: Any) -> set[str]:
    protocol = getattr(filesystem, "protocol", ())
    return {protocol} if isinstance(protocol, str) else set(protocol)


def _as_stat(info: dict[str, Any]) -> FileStat:
    is_directory = info["type"] == "directory"
    when = next((info[key] for key in _TIME_KEYS if info.get(key)), 0)
    return FileStat(0 if is_directory else info.get("size") or 0, _nanoseconds(when), is_directory)


def _nanoseconds(when: object) -> int:
    if isinstance(when, str):
        with suppress(ValueError):
            when = datetime.fromisoformat(when)
    if isinstance(when, datetime):
        when = when.timestamp()
    return round(when * 1e6) * 1000 if isinstance(when, int | float) else 0
