"""TensorFlow's fall-backs: the operations that a plugin may leave out, built from the others."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import closing, suppress

from tfhost.errors import (
    AlreadyExistsError,
    FailedPreconditionError,
    InvalidArgumentError,
    NotFoundError,
    OpError,
    PermissionDeniedError,
    UnimplementedError,
)
from tfhost.fs import uri as uris
from tfhost.fs.backend import Backend, FileStat, OptionValue, Reader
from tfhost.fs.failures import ABSENT, IsDirectoryError, NotDirectoryError
from tfhost.fs.glob import tensorflow_glob
from tfhost.fs.layers.base import Layer, Listing

COPY_CHUNK = 4 << 20

# Each fall-back and what it needs, in an order in which one may build on those before it.
_NEEDS = {
    "path_exists": {"stat"},
    "is_directory": {"stat"},
    "get_file_size": {"stat"},
    "scan": {"get_children", "stat"},
    "copy_file": {"open_reader", "open_writer"},
    "rename_file": {"copy_file", "delete_file"},
    "recursively_create_dir": {"is_directory", "create_dir"},
    "delete_recursively": {"get_children", "is_directory", "delete_file", "delete_dir"},
    "get_matching_paths": {"get_children", "path_exists"},
    "flush_caches": set(),
    "get_options": set(),
}


def pump(reader: Reader, write: Callable[[bytes], object], size: int = 0) -> None:
    """Hands the whole of a file to `write`, a chunk at a time.

    Some plugins give short reads in mid-file, so one is the end only where `size` agrees.
    """
    offset = 0
    while chunk := reader.read(offset, COPY_CHUNK):
        write(chunk)
        offset += len(chunk)
        if len(chunk) < COPY_CHUNK and 0 < size <= offset:
            break


def copy_bytes(backend: Backend, source: str, target: str) -> None:
    with closing(backend.open_reader(source)) as reader:
        # Some stores open anything, and fail only on a read: find out before truncating.
        reader.read(0, 1)
        size = backend.get_file_size(source) if "get_file_size" in backend.capabilities else 0
        with closing(backend.open_writer(target)) as writer:
            pump(reader, writer.append, size)


def listing_of(backend: Backend, directory: str, names: list[str]) -> Listing:
    entries = Listing()
    for name in names:
        entries[name] = FileStat(0, 0, False)
        # A dangling link is still an entry.
        with suppress(*ABSENT, PermissionDeniedError):
            entries[name] = backend.stat(uris.join(directory, name))
    return entries


def delete_emptied(backend: Backend, directory: str) -> None:
    """On an object store a directory may vanish with its last child, and need no deleting."""
    try:
        backend.delete_dir(directory)
    except NotFoundError:
        pass
    except UnimplementedError:
        if backend.path_exists(directory):
            raise


class WithFallbacks(Layer):
    """Fills a backend's gaps. Operations that it has are passed on untouched, but for listings."""

    def __init__(self, inner: Backend) -> None:
        super().__init__(inner)
        self._native = inner.capabilities

    @property
    def capabilities(self) -> frozenset[str]:
        available = set(self._native)
        for operation, needed in _NEEDS.items():
            if needed <= available:
                available.add(operation)
        return frozenset(available)

    def path_exists(self, uri: str) -> bool:
        try:
            if "path_exists" in self._native:
                return self.inner.path_exists(uri)
            if "stat" in self._native:
                self.inner.stat(uri)
            else:
                self.inner.open_reader(uri).close()
        except ABSENT:
            return False
        return True

    def stat(self, uri: str) -> FileStat:
        if "stat" in self._native or "get_file_size" not in self._native:
            return self.inner.stat(uri)
        if "is_directory" in self._native and self._is_directory_now(uri):
            return FileStat(0, 0, True)
        return FileStat(self.inner.get_file_size(uri), 0, False)

    def is_directory(self, uri: str) -> bool:
        if "is_directory" in self._native:
            return self.inner.is_directory(uri)
        return self.stat(uri).is_directory

    def get_file_size(self, uri: str) -> int:
        if "get_file_size" in self._native:
            return self.inner.get_file_size(uri)
        stat = self.stat(uri)
        if stat.is_directory:
            raise IsDirectoryError.at(uri)
        return stat.size

    def get_children(self, uri: str) -> list[str]:
        return _usable(self.inner.get_children(uri))

    def scan(self, uri: str) -> Listing:
        if "scan" in self._native:
            return super().scan(uri)
        names = self.inner.get_children(uri)
        entries = listing_of(self, uri, _usable(names))
        entries.omitted = [f"{uris.trim(uri)}/{name}" for name in self._unusable(uri, names)]
        return entries

    def _unusable(self, uri: str, names: list[str]) -> list[str]:
        heads = {name.partition("/")[0] for name in names}
        # Both together are a directory's own entries, as `readdir` gives them.
        found = [] if {".", ".."} <= heads else sorted(heads & {".", ".."})
        if "" in heads:
            # That is how a directory's marker lists, and also a key such as `a//b`.
            with suppress(*ABSENT, InvalidArgumentError):
                below = self.inner.get_children(f"{uris.trim(uri)}//")
                if any(below) and set(below) != set(names):
                    found.append("/")
        return found

    def get_matching_paths(self, pattern: str) -> list[str]:
        if "get_matching_paths" in self._native:
            return self.inner.get_matching_paths(pattern)
        return tensorflow_glob(self, pattern)

    def recursively_create_dir(self, uri: str) -> None:
        if "recursively_create_dir" in self._native:
            self.inner.recursively_create_dir(uri)
            return
        missing = []
        path = uris.trim(uri)
        while uris.basename(path):
            try:
                if not self.is_directory(path):
                    raise NotDirectoryError.at(path)
                break
            except NotFoundError:
                missing.append(path)
                path = uris.dirname(path)
            except PermissionDeniedError:
                # One may be allowed to write, and not to look.
                missing = missing or [path]
                break
        for path in reversed(missing):
            with suppress(AlreadyExistsError):
                self.create_dir(path)

    def delete_recursively(self, uri: str) -> None:
        if "delete_recursively" in self._native:
            self.inner.delete_recursively(uri)
            return
        directories = []
        pending = [uri]
        while pending:
            path = pending.pop()
            if self._unlink(path):
                continue
            directories.append(path)
            pending += [uris.join(path, name) for name in self.get_children(path)]
        for path in reversed(directories):
            delete_emptied(self, path)

    def _unlink(self, uri: str) -> bool:
        """Deletes anything but a real directory. A link to one goes, and its target stays."""
        if not self._is_directory_now(uri):
            self.delete_file(uri)
            return True
        with suppress(OpError):
            self.delete_file(uris.trim(uri))
        return not self._is_directory_now(uri)

    def _is_directory_now(self, uri: str) -> bool:
        try:
            return self.is_directory(uri)
        except ABSENT:
            return False

    def rename_file(self, source: str, target: str) -> None:
        if "rename_file" in self._native:
            self.inner.rename_file(source, target)
        elif "delete_file" not in self._native:
            raise UnimplementedError(f"{source}: this filesystem can neither rename nor delete")
        elif _same_path(source, target):
            self.open_reader(source).close()
        else:
            self.copy_file(source, target)
            self.delete_file(source)

    def copy_file(self, source: str, target: str) -> None:
        if "copy_file" in self._native:
            self.inner.copy_file(source, target)
            return
        if _same_path(source, target):
            raise FailedPreconditionError(f"{source} and {target} are the same file")
        copy_bytes(self, source, target)

    def flush_caches(self) -> None:
        if "flush_caches" in self._native:
            self.inner.flush_caches()

    def get_options(self) -> dict[str, OptionValue]:
        return self.inner.get_options() if "get_options" in self._native else {}


def _usable(names: list[str]) -> list[str]:
    # A key such as `a//b` lists as an empty name, and a walk that followed it would not end.
    if "/" in "".join(names):
        names = list(dict.fromkeys(name.partition("/")[0] for name in names))
    return [name for name in names if name not in {"", ".", ".."}]


def _same_path(first: str, second: str) -> bool:
    return uris.clean(first) == uris.clean(second)
