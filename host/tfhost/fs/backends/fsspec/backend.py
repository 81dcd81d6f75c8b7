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

from tfhost.errors import FailedPreconditionError, UnimplementedError
from tfhost.fs import uri as uris
from tfhost.fs.backend import FileStat, Reader, Writer
from tfhost.fs.backends.fsspec.errors import translated
from tfhost.fs.backends.fsspec.files import FileReader, FileWriter, RangeReader
from tfhost.fs.failures import (
    ABSENT,
    IsDirectoryError,
    NotDirectoryError,
    NotEmptyError,
    already_exists,
)
from tfhost.fs.glob import has_wildcard
from tfhost.fs.layers.base import Listing, PartialBackend

_ON_THIS_MACHINE = {"file", "local", "memory", "data"}
_READ_ONLY = {"http", "https"}
# These share one connection or archive handle among their files.
_ONE_AT_A_TIME = {"ftp", "sftp", "ssh", "smb", "tar", "zip", "libarchive"}
# A directory is marked by an empty object `name/` where the client can write one, as is the custom.
_SLASH_MARKERS = {"s3", "s3a", "gs", "gcs"}
_OBJECT_STORES = _SLASH_MARKERS | {"az", "abfs", "oss"}
_MARKER_FILE = ".tfhost-directory"

_TIME_KEYS = ("mtime", "LastModified", "last_modified", "updated", "modified", "created")
_TAG_KEYS = ("ETag", "etag", "generation", "Last-Modified")


class FsspecBackend(PartialBackend):
    def __init__(self, kind: Any, connect: Callable[[str], Any], sample: Any = None) -> None:
        """`connect` gives the instance of `kind` that serves a `scheme://host`."""
        super().__init__()
        self._kind = kind
        self._connect = connect
        self._start_process()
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

    @classmethod
    def around(cls, filesystem: Any) -> FsspecBackend:
        process = os.getpid()

        def connect(_origin: str) -> Any:
            # An asynchronous filesystem's event loop does not survive a fork.
            if filesystem.async_impl and os.getpid() != process:
                return type(filesystem)(*filesystem.storage_args, **filesystem.storage_options)
            return filesystem

        return cls(type(filesystem), connect, filesystem)

    def _start_process(self) -> None:
        self._process = os.getpid()
        self._instances: dict[str, Any] = {}
        self._shared_lock = threading.RLock()

    def _defines(self, method: str) -> bool:
        return getattr(self._kind, method) is not getattr(AbstractFileSystem, method)

    @property
    def capabilities(self) -> frozenset[str]:
        if self._protocols & _READ_ONLY:
            return frozenset({"open_reader", "stat", "get_children", "scan", "flush_caches"})
        missing = set()
        if not (self._defines("cp_file") or self._kind.async_impl):
            missing.add("copy_file")
            if not self._defines("mv"):
                missing.add("rename_file")
        if not (self._kind.async_impl or any(map(self._defines, ("rm", "rm_file", "_rm")))):
            missing.add("delete_file")
        if not self.is_object_store:
            missing.add("delete_recursively")
        return super().capabilities - missing

    @contextmanager
    def _at(self, uri: str) -> Iterator[tuple[Any, str]]:
        """The filesystem for `uri` and its own name for it, with its errors translated."""
        if self._process != os.getpid():
            self._start_process()
        scheme, host, _path = uris.parse(uri)
        origin = f"{scheme}://{host}"
        with translated(uri):
            if origin not in self._instances:
                if len(self._instances) > 100:
                    self._instances = {}
                self._instances[origin] = self._connect(origin)
            filesystem = self._instances[origin]
            name = uri if scheme in _protocols(filesystem) else uri.removeprefix(f"{scheme}://")
            path = filesystem._strip_protocol(name)
            # Its listings would hide what others have done since.
            filesystem.invalidate_cache(path)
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
        stat = self._find(uri)
        if stat and stat.is_directory:
            raise IsDirectoryError.at(uri)
        return stat.size if stat else 0

    def open_reader(self, uri: str) -> Reader:
        info = self._info(uri)
        stat = _as_stat(info)
        if stat.is_directory:
            raise IsDirectoryError.at(uri)
        with self._at(uri) as (filesystem, path):
            if self._protocols & _ONE_AT_A_TIME:
                return FileReader(uri, filesystem, path, self._shared_lock)
            # Every opening of an in-memory file shares one position.
            is_shared = "memory" in self._protocols
            if not is_shared and (not self.is_remote or info.get("size") is None):
                return FileReader(uri, filesystem, path, threading.RLock())
            tag = next((str(info[key]) for key in _TAG_KEYS if key in info), None)
            cat = self._kind.async_impl or self._defines("cat_file")
            return RangeReader(uri, filesystem, path, stat, tag, cat=cat)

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
            elif name not in ("", ".", "..", _MARKER_FILE):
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
        if self._protocols & _READ_ONLY:
            raise UnimplementedError(f"{uri}: this filesystem is read-only")
        if self._find(uri):
            raise already_exists(uri)
        with self._at(uri) as (filesystem, path):
            is_bucket = self.is_object_store and not uris.parse(uris.trim(uri))[2]
            if is_bucket or not self.is_object_store:
                filesystem.mkdir(path, create_parents=False)
                if self._find(uri):
                    return
            filesystem.pipe_file(self._marker(path), b"")

    def _marker(self, path: str) -> str:
        has_slash = self._protocols & _SLASH_MARKERS and "dir" not in _protocols(self._kind)
        return f"{path.rstrip('/')}/{'' if has_slash else _MARKER_FILE}"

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
                if self.is_object_store or filesystem.exists(self._marker(path)):
                    self._remove(filesystem, self._marker(path))
            if self._find(uri):
                if self.is_object_store and uris.parse(uris.trim(uri))[2]:
                    raise NotEmptyError.at(uri)
                filesystem.rmdir(path)

    def delete_recursively(self, uri: str) -> None:
        """One listing of the prefix, which also finds keys such as `a//b` that a walk cannot."""
        if not self.stat(uri).is_directory:
            self.delete_file(uri)
            return
        with self._at(uri) as (filesystem, path):
            if not path.strip("/"):
                raise FailedPreconditionError(f"{uri}: refusing to delete every bucket")
            keys = [key for key in filesystem.find(path) if key.startswith(path.rstrip("/") + "/")]
            one_by_one = {key for key in keys if has_wildcard(key) or key.endswith("/")}
            if in_bulk := [key for key in keys if key not in one_by_one]:
                filesystem.rm(in_bulk)
            for key in one_by_one:
                filesystem.rm_file(key)
        if self._find(uri):
            self.delete_dir(uri)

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
            else:
                filesystem.cp_file(source_path, target_path)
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

    def flush_caches(self) -> None:
        for filesystem in list(self._instances.values()):
            filesystem.invalidate_cache()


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
