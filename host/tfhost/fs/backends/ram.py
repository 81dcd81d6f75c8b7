"""`ram://`: files in this process's memory. As in TensorFlow, parents need not be made first."""

from __future__ import annotations

import os
import threading
import time

from tfhost import lifecycle
from tfhost.errors import FailedPreconditionError
from tfhost.fs import uri as uris
from tfhost.fs.backend import FileStat, Reader, Writer
from tfhost.fs.failures import (
    IsDirectoryError,
    NotDirectoryError,
    NotEmptyError,
    already_exists,
    not_found,
)
from tfhost.fs.layers.base import PartialBackend


class _File:
    def __init__(self) -> None:
        self.data = bytearray()
        self.mtime_ns = time.time_ns()


class _Directory(dict[str, "_File | _Directory"]):
    pass


class _Handle:
    def __init__(self, file: _File, uri: str) -> None:
        self._file: _File | None = file
        self._uri = uri

    def _open_file(self) -> _File:
        if self._file is None:
            raise FailedPreconditionError(f"{self._uri}: the file is closed")
        return self._file

    def read(self, offset: int, size: int) -> bytes:
        return bytes(self._open_file().data[offset : offset + size])

    def read_into(self, offset: int, buffer: memoryview) -> int:
        data = self._open_file().data[offset : offset + len(buffer)]
        buffer[: len(data)] = data
        return len(data)

    def append(self, data: bytes | memoryview) -> None:
        file = self._open_file()
        file.data += data
        file.mtime_ns = time.time_ns()

    def tell(self) -> int:
        return len(self._open_file().data)

    def flush(self) -> None:
        self._open_file()

    sync = flush

    def close(self) -> None:
        self._file = None


class RamBackend(PartialBackend):
    def __init__(self) -> None:
        super().__init__()
        self._root = _Directory()
        self.reset_lock()

    def reset_lock(self) -> None:
        self._lock = threading.RLock()

    def open_reader(self, uri: str) -> Reader:
        return _Handle(self._file(uri), uri)

    def open_writer(self, uri: str) -> Writer:
        file = _File()
        self._put(uri, file)
        return _Handle(file, uri)

    def open_appender(self, uri: str) -> Writer:
        with self._lock:
            return _Handle(self._file(uri), uri) if self._find(uri) else self.open_writer(uri)

    def create_dir(self, uri: str) -> None:
        with self._lock:
            if self._find(uri) is not None:
                raise already_exists(uri)
            self.recursively_create_dir(uri)

    def recursively_create_dir(self, uri: str) -> None:
        self._make_directory(uri, _names(uri))

    def delete_file(self, uri: str) -> None:
        with self._lock:
            self._file(uri)
            self.delete_recursively(uri)

    def delete_dir(self, uri: str) -> None:
        with self._lock:
            if self.get_children(uri):
                raise NotEmptyError.at(uri)
            self.delete_recursively(uri)

    def delete_recursively(self, uri: str) -> None:
        with self._lock:
            self._get(uri)
            if names := _names(uri):
                del self._make_directory(uri, names[:-1])[names[-1]]
            else:
                self._root.clear()

    def rename_file(self, source: str, target: str) -> None:
        with self._lock:
            self._put(target, self._file(source))
            if _names(source) != _names(target):
                self.delete_recursively(source)

    def stat(self, uri: str) -> FileStat:
        node = self._get(uri)
        if isinstance(node, _File):
            return FileStat(len(node.data), node.mtime_ns, False)
        return FileStat(0, 0, True)

    def get_children(self, uri: str) -> list[str]:
        node = self._get(uri)
        if isinstance(node, _File):
            raise NotDirectoryError.at(uri)
        return list(node)

    def _find(self, uri: str) -> _File | _Directory | None:
        node: _File | _Directory | None = self._root
        for name in _names(uri):
            node = node.get(name) if isinstance(node, _Directory) else None
        return node

    def _get(self, uri: str) -> _File | _Directory:
        node = self._find(uri)
        if node is None:
            raise not_found(uri)
        return node

    def _file(self, uri: str) -> _File:
        node = self._get(uri)
        if isinstance(node, _Directory):
            raise IsDirectoryError.at(uri)
        return node

    def _put(self, uri: str, file: _File) -> None:
        with self._lock:
            if isinstance(self._find(uri), _Directory):
                raise IsDirectoryError.at(uri)
            *parents, name = _names(uri)
            self._make_directory(uri, parents)[name] = file

    def _make_directory(self, uri: str, names: list[str]) -> _Directory:
        with self._lock:
            directory = self._root
            for name in names:
                node = directory.setdefault(name, _Directory())
                if isinstance(node, _File):
                    raise NotDirectoryError.at(uri)
                directory = node
            return directory


def _names(uri: str) -> list[str]:
    _scheme, host, path = uris.parse(uri)
    return [name for name in os.path.normpath(f"/{host}/{path}").split("/") if name]


# Like a plugin's filesystem, it belongs to the process and not to one host.
RAM = RamBackend()
lifecycle.after_fork(RAM.reset_lock)
