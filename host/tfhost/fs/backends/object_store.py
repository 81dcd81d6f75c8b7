"""A backend on an `ObjectClient`."""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from contextlib import suppress

from tfhost.errors import (
    FailedPreconditionError,
    InvalidArgumentError,
    NotFoundError,
    PermissionDeniedError,
    UnimplementedError,
)
from tfhost.fs import uri as uris
from tfhost.fs.backend import DIRECTORY, FileStat, Reader, Writer
from tfhost.fs.backends.object_files import ObjectAppender, ObjectReader, ObjectWriter
from tfhost.fs.backends.objects import ObjectClient, ObjectInfo
from tfhost.fs.failures import ChangedError, IsDirectoryError, NotDirectoryError, not_found
from tfhost.fs.layers.buckets import VERSION_SUFFIX, Buckets, refuse_version
from tfhost.fs.layers.fallbacks import pump

_DELETES_AT_ONCE = 1000


class ObjectStore(Buckets):
    is_object_store = is_remote = True

    def __init__(self, client: ObjectClient, retries: int) -> None:
        """`retries` is for the requests of a file that is being written."""
        super().__init__()
        self.client = client
        self._retries = retries

    def resolve(self, uri: str) -> tuple[str, ObjectInfo]:
        """The object that a URI names: the one with that very key, or else a version of another."""
        try:
            return uri, self.client.head(uri)
        except (NotFoundError, PermissionDeniedError):
            if not (suffix := VERSION_SUFFIX.search(uri)):
                raise
        name = uri[: suffix.start()]
        return name, self.client.head(name, suffix[1])

    def _resolve_file(self, uri: str) -> tuple[str, ObjectInfo]:
        if uri.endswith("/") or self.is_root(uri):
            self.stat(uri)
            raise IsDirectoryError.at(uri)
        try:
            name, info = self.resolve(uri)
        except NotFoundError:
            name, info = uri, ObjectInfo(self._stat_prefix(uri))
        if info.stat.is_directory:
            raise IsDirectoryError.at(uri)
        return name, info

    def open_reader(self, uri: str) -> Reader:
        return ObjectReader(self.client, *self._resolve_file(uri))

    def open_writer(self, uri: str) -> Writer:
        self.check_target(uri)
        return ObjectWriter(self.client, uri, self._retries)

    def open_appender(self, uri: str) -> Writer:
        self.check_target(uri)
        return ObjectAppender(self.client, uri, self._retries)

    def delete_file(self, uri: str) -> None:
        if self._resolve_file(uri)[1].version:
            refuse_version(uri)
        self.client.delete(uri)

    def delete_recursively(self, uri: str) -> None:
        """One listing of the prefix, which also finds keys such as `a//b` that a walk cannot."""
        path = self.checked(uri)
        if not self.client.split(path)[0]:
            raise FailedPreconditionError(f"{uri}: refusing to delete every bucket")
        try:
            is_directory = self.stat(uri).is_directory
        except NotDirectoryError:
            is_directory = self._stat_prefix(path).is_directory
        if not is_directory:
            self.delete_file(uri)
            return
        folders = []
        listing = self.client.list(path, recursive=True)
        while batch := list(itertools.islice(listing, _DELETES_AT_ONCE)):
            folders += [key for key, info in batch if info.stat.is_directory]
            files = [key for key, info in batch if not info.stat.is_directory]
            self.client.delete_many([(_below(path, key), None) for key in files])
        # Where folders are real, each must be empty by its turn.
        folders.sort(key=_depth, reverse=True)
        for _level, keys in itertools.groupby(folders, _depth):
            self.client.delete_many([(_below(path, key), None) for key in keys])
        if self.is_root(path):
            self.delete_root(path)
        else:
            self._discard_folder_blob(path)

    def copy_file(self, source: str, target: str) -> None:
        self._copy(*self._resolve_file(source), target)

    def rename_file(self, source: str, target: str) -> None:
        name, info = self._resolve_file(source)
        if info.version:
            refuse_version(source)
        if self.is_same_object(source, target):
            return
        self._copy(name, info, target)
        # Not every server honours the conditions on a copy and on a delete.
        with suppress(NotFoundError):
            if self.client.head(source).tag != info.tag:
                raise ChangedError.at(source)
        self.client.delete(source, info.tag)

    def _copy(self, source: str, info: ObjectInfo, target: str) -> None:
        if info.version:
            self.check_target(target)
        else:
            self.check_copy(source, target)
        with suppress(UnimplementedError):
            self.client.copy(source, info, target)
            return
        writer = ObjectWriter(self.client, target, self._retries)
        try:
            pump(ObjectReader(self.client, source, info), writer.append, info.stat.size)
        except BaseException:
            writer.abort()
            raise
        writer.close()

    def is_root(self, path: str) -> bool:
        return not self.client.split(path)[1]

    def is_same_object(self, first: str, second: str) -> bool:
        # A host with an account's name in it can lead to another bucket of the same name.
        hosts = {uris.parse(uri)[1] for uri in (first, second)}
        are_two_accounts = len(hosts) == 2 and all("." in host for host in hosts)
        return not are_two_accounts and self.client.split(first) == self.client.split(second)

    def stat_root(self, path: str) -> FileStat:
        if self.client.split(path)[0]:
            next(self.client.list(path, limit=1), None)
        return DIRECTORY

    def stat_key(self, path: str, *, confirm: bool = True) -> FileStat:
        try:
            stat = self.resolve(path)[1].stat
        except NotFoundError:
            return self._stat_prefix(path)
        return DIRECTORY if stat.is_directory else stat

    def _stat_prefix(self, path: str) -> FileStat:
        if next(self.client.list(path, limit=1), None) is None:
            raise not_found(path)
        return DIRECTORY

    def entries(self, path: str) -> Iterable[tuple[str, FileStat]]:
        if not self.client.split(path)[0]:
            return [(name, DIRECTORY) for name in self.client.buckets(path)]
        return (
            (key, DIRECTORY if info.stat.is_directory else info.stat)
            for key, info in self.client.list(path)
        )

    def put_marker(self, path: str) -> None:
        self.client.put_marker(path)

    def discard(self, key: str) -> None:
        self.client.delete(key)

    def discard_marker(self, path: str) -> None:
        # Where folders are real, no name ends in a slash.
        with suppress(InvalidArgumentError):
            self.client.delete(f"{path}/")
        self._discard_folder_blob(path)

    def _discard_folder_blob(self, path: str) -> None:
        with suppress(NotFoundError):
            if (info := self.client.head(path)).stat.is_directory:
                self.client.delete(path, info.tag)

    def create_root(self, path: str) -> None:
        self.client.create_bucket(path)

    def delete_root(self, path: str) -> None:
        self.client.delete_bucket(path)


def _below(path: str, key: str) -> str:
    """Unlike `uris.join`, this keeps a slash at the start of `key`."""
    return path + key if path.endswith("://") else f"{path}/{key}"


def _depth(key: str) -> int:
    return key.rstrip("/").count("/") + bool(key)
