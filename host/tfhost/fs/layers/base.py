"""Base classes for backends: one that forwards every call, and one that refuses every call."""

from __future__ import annotations

from collections.abc import Callable
from typing import NoReturn, Protocol, TypeVar, TypeVarTuple, cast

from tfhost.errors import FailedPreconditionError, UnimplementedError
from tfhost.fs.backend import Backend, FileStat, OptionValue, Reader, Writer

Result = TypeVar("Result")
Arguments = TypeVarTuple("Arguments")

OPERATIONS = frozenset(
    name for name, member in vars(Backend).items() if callable(member) and name[0] != "_"
)


class _OmittedError(FailedPreconditionError, OSError):
    """A directory was to be taken whole, and cannot be."""


class Listing(dict[str, FileStat]):
    """Entries by name. `omitted` has the URIs of what is there too, but cannot be an entry:
    keys with an empty name, `.` or `..` in them, and a file that has a directory's name.
    """

    def __init__(self) -> None:
        super().__init__()
        self.omitted: list[str] = []

    def require_complete(self) -> None:
        if self.omitted:
            more = f" (and {len(self.omitted) - 1} more)" if self.omitted[1:] else ""
            raise _OmittedError(
                f"{self.omitted[0]}{more}: cannot go with its directory, since a name in the key "
                "is empty, '.', '..' or both a file's and a directory's; copy it by its own name"
            )


class Store(Backend, Protocol):
    """A backend with the one operation that the plugin ABI lacks."""

    def scan(self, uri: str) -> Listing:
        """The names in a directory with their statistics, in one request where possible."""


def stat_of(reader: Reader) -> FileStat | None:
    """The statistics that a reader learned as it opened, which saves asking the store again."""
    return getattr(reader, "stat", None)


def tag_of(reader: Reader) -> str | None:
    """The store's own name for the version that was opened, such as an ETag, if it gave one.

    A reader that has one keeps to that version, and raises `ChangedError` once it is gone.
    """
    return getattr(reader, "tag", None)


class CopyingReader(Reader):
    """For a store that cannot read in place."""

    def read_into(self, offset: int, buffer: memoryview) -> int:
        view = memoryview(buffer).cast("B")
        data = self.read(offset, len(view))
        view[: len(data)] = data
        return len(data)


class Layer:
    """Forwards to `inner`. A subclass overrides single operations, or `_call` for all of them."""

    def __init__(self, inner: Backend) -> None:
        self.inner = inner

    def _call(
        self, operation: str, method: Callable[[*Arguments], Result], *arguments: *Arguments
    ) -> Result:
        return method(*arguments)

    @property
    def capabilities(self) -> frozenset[str]:
        return self.inner.capabilities

    def open_reader(self, uri: str) -> Reader:
        return self._call("open_reader", self.inner.open_reader, uri)

    def open_writer(self, uri: str) -> Writer:
        return self._call("open_writer", self.inner.open_writer, uri)

    def open_appender(self, uri: str) -> Writer:
        return self._call("open_appender", self.inner.open_appender, uri)

    def map_file(self, uri: str) -> memoryview:
        return self._call("map_file", self.inner.map_file, uri)

    def create_dir(self, uri: str) -> None:
        self._call("create_dir", self.inner.create_dir, uri)

    def recursively_create_dir(self, uri: str) -> None:
        self._call("recursively_create_dir", self.inner.recursively_create_dir, uri)

    def delete_file(self, uri: str) -> None:
        self._call("delete_file", self.inner.delete_file, uri)

    def delete_dir(self, uri: str) -> None:
        self._call("delete_dir", self.inner.delete_dir, uri)

    def delete_recursively(self, uri: str) -> None:
        self._call("delete_recursively", self.inner.delete_recursively, uri)

    def rename_file(self, source: str, target: str) -> None:
        self._call("rename_file", self.inner.rename_file, source, target)

    def copy_file(self, source: str, target: str) -> None:
        self._call("copy_file", self.inner.copy_file, source, target)

    def path_exists(self, uri: str) -> bool:
        return self._call("path_exists", self.inner.path_exists, uri)

    def stat(self, uri: str) -> FileStat:
        return self._call("stat", self.inner.stat, uri)

    def is_directory(self, uri: str) -> bool:
        return self._call("is_directory", self.inner.is_directory, uri)

    def get_file_size(self, uri: str) -> int:
        return self._call("get_file_size", self.inner.get_file_size, uri)

    def get_children(self, uri: str) -> list[str]:
        return self._call("get_children", self.inner.get_children, uri)

    def scan(self, uri: str) -> Listing:
        return self._call("scan", cast(Store, self.inner).scan, uri)

    def get_matching_paths(self, pattern: str) -> list[str]:
        return self._call("get_matching_paths", self.inner.get_matching_paths, pattern)

    def flush_caches(self) -> None:
        self._call("flush_caches", self.inner.flush_caches)

    def get_options(self) -> dict[str, OptionValue]:
        return self._call("get_options", self.inner.get_options)

    def set_option(self, name: str, value: OptionValue) -> None:
        self._call("set_option", self.inner.set_option, name, value)


class PartialBackend(Layer):
    """A backend written in Python. Its capabilities are the operations that it overrides."""

    def __init__(self) -> None:
        super().__init__(cast(Backend, _Nothing()))

    @property
    def capabilities(self) -> frozenset[str]:
        return frozenset(
            name
            for name in OPERATIONS | {"scan"}
            if getattr(type(self), name) is not getattr(Layer, name)
        )


class _Nothing:
    def __getattr__(self, operation: str) -> Callable[..., NoReturn]:
        if operation.startswith("_"):
            raise AttributeError(operation)

        def refuse(*arguments: object) -> NoReturn:
            place = f"{arguments[0]}: " if arguments else ""
            raise UnimplementedError(f"{place}this filesystem does not support {operation}")

        return refuse
