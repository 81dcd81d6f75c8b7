"""Directories on a store that has only keys.

A directory exists if there is an object below it, or a marker. tfhost writes the empty object
`dir/`. It also reads Azure's folder blobs, and `dir/.tfhost-directory`, which it writes where a
name cannot end in a slash and which release 0.1.0 wrote through adlfs.
"""

from __future__ import annotations

import re
from collections.abc import Iterable
from contextlib import suppress

from tfhost.errors import (
    FailedPreconditionError,
    InvalidArgumentError,
    NotFoundError,
    PermissionDeniedError,
    UnauthenticatedError,
)
from tfhost.fs import uri as uris
from tfhost.fs.backend import FileStat
from tfhost.fs.failures import IsDirectoryError, NotDirectoryError, NotEmptyError, already_exists
from tfhost.fs.layers.base import Listing, PartialBackend

MARKER_FILE = ".tfhost-directory"
# How S3, Azure and GCS name one version of an object.
VERSION_SUFFIX = re.compile(r"\?(?:versionId|generation)=([^/&]+)$", re.IGNORECASE)
# What a look-up raises for credentials that may only write.
_REFUSED = (PermissionDeniedError, UnauthenticatedError)


class Buckets(PartialBackend):
    """The rules that all object stores share. A subclass has the methods at the end, which act
    on one object or list one level. Their `path` is a URI with no slash at its end.
    """

    def stat(self, uri: str) -> FileStat:
        path = self.checked(uri)
        found = self.stat_root(path) if self.is_root(path) else self.stat_key(path)
        if uri.endswith("/") and not found.is_directory:
            raise NotDirectoryError.at(uri)
        return found

    def get_children(self, uri: str) -> list[str]:
        keys = self.keys(self.checked(uri))
        if not keys:
            self._require_directory(uri)
        return child_names(keys)

    def scan(self, uri: str) -> Listing:
        path = self.checked(uri)
        entries, is_empty = Listing(), True
        for key, stat in self.entries(path):
            name, is_empty = key.rstrip("/"), False
            if key == "/" or name in (".", ".."):
                entries.omitted.append(f"{path}/{name or '/'}")
            elif name not in ("", MARKER_FILE):
                if name in entries and entries[name].is_directory != stat.is_directory:
                    entries.omitted.append(f"{path}/{name}")
                if stat.is_directory or name not in entries:
                    entries[name] = stat
        if is_empty:
            self._require_directory(uri)
        return entries

    def create_dir(self, uri: str) -> None:
        path = self.checked(uri)
        if self.is_root(path):
            if self.find(path):
                raise already_exists(uri)
            self.create_root(path)
            return
        with suppress(*_REFUSED):
            if self.find(path):
                raise already_exists(uri)
        self.put_marker(path)

    def delete_dir(self, uri: str) -> None:
        path = self.checked(uri)
        keys = self.keys(path)
        if not keys:
            self._require_directory(uri)
        if set(keys) - {"", MARKER_FILE}:
            raise NotEmptyError.at(uri)
        if self.is_root(path):
            self.delete_root(path)
            return
        if MARKER_FILE in keys:
            self.discard(f"{path}/{MARKER_FILE}")
        self.discard_marker(path)

    def delete_file(self, uri: str) -> None:
        self.stat_file(uri)
        self.discard(uri)

    def check_copy(self, source: str, target: str) -> None:
        if self.is_same_object(source, target):
            self.stat_file(source)
            raise FailedPreconditionError(f"{source} and {target} are the same file")
        self.check_target(target)

    def check_target(self, uri: str) -> None:
        """An object with a directory's name would hide that directory."""
        if self.checked(uri) != uri or self.is_root(uri):
            raise IsDirectoryError.at(uri)
        refuse_version(uri)
        with suppress(*_REFUSED, NotFoundError):
            if self.stat_key(uri, confirm=False).is_directory:
                raise IsDirectoryError.at(uri)

    def find(self, uri: str) -> FileStat | None:
        try:
            return self.stat(uri)
        except NotFoundError:
            return None

    def stat_file(self, uri: str) -> FileStat:
        found = self.stat(uri)
        if found.is_directory:
            raise IsDirectoryError.at(uri)
        return found

    def _require_directory(self, uri: str) -> None:
        if not self.stat(uri).is_directory:
            raise NotDirectoryError.at(uri)

    def checked(self, uri: str) -> str:
        """The path of a URI, if the store would take it for what it says."""
        return uris.trim(uri)

    def is_root(self, path: str) -> bool:
        raise NotImplementedError

    def is_same_object(self, first: str, second: str) -> bool:
        raise NotImplementedError

    def stat_root(self, path: str) -> FileStat:
        raise NotImplementedError

    def stat_key(self, path: str, *, confirm: bool = True) -> FileStat:
        """Without `confirm`, NOT_FOUND may stand for any failure."""
        raise NotImplementedError

    def entries(self, path: str) -> Iterable[tuple[str, FileStat]]:
        """One level of keys, less `path/`. The marker is "", and "/" stands for keys with `//`."""
        raise NotImplementedError

    def keys(self, path: str) -> list[str]:
        """The keys of `entries`, for a store on which those alone come cheaper."""
        return [key for key, _stat in self.entries(path)]

    def put_marker(self, path: str) -> None:
        raise NotImplementedError

    def discard(self, key: str) -> None:
        """Deletes one object, if it is there."""
        raise NotImplementedError

    def discard_marker(self, path: str) -> None:
        """Deletes `path/`, and a folder blob `path`."""
        raise NotImplementedError

    def create_root(self, path: str) -> None:
        raise NotImplementedError

    def delete_root(self, path: str) -> None:
        raise NotImplementedError


def child_names(keys: Iterable[str]) -> list[str]:
    names = dict.fromkeys(key.rstrip("/") for key in keys)
    return [name for name in names if name not in ("", ".", "..", MARKER_FILE)]


def refuse_version(uri: str) -> None:
    if VERSION_SUFFIX.search(uri):
        raise InvalidArgumentError(f"{uri}: one version of an object can be read, but not changed")
