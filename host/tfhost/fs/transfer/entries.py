"""What a transfer knows of the files that it lists and reads."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

from tfhost.errors import FailedPreconditionError, OpError
from tfhost.fs.backend import FileStat
from tfhost.fs.failures import ChangedError, as_os_error

Kind = Literal["file", "directory", "link", "special"]


class Entry(NamedTuple):
    kind: Kind
    size: int = 0
    mtime_ns: int = 0
    # Differs between two versions of a file, as far as the store lets anyone tell.
    version: object = None
    # For the place that made the entry: a stat result, or an object's metadata.
    details: Any = None

    @classmethod
    def of(cls, stat: FileStat) -> Entry:
        if stat.is_directory:
            return cls("directory", 0, stat.mtime_ns)
        return cls("file", max(stat.size, 0), stat.mtime_ns, stat)

    @property
    def stat(self) -> FileStat:
        return FileStat(self.size, self.mtime_ns, self.kind == "directory")


class Tree(dict[str, Entry]):
    """Everything below a directory by relative name, parents first."""

    def __init__(self, uri: str, top: Entry) -> None:
        super().__init__()
        self.uri = uri
        self.top = top
        # The sizes, by URI, of keys that have no relative name: see `Listing.omitted`.
        self.omitted: dict[str, int] = {}
        # Why some directories could not be listed.
        self.failures: list[OpError] = []
        # The names of the directories that were reached by a link.
        self.links: list[str] = []

    def empty_directories(self) -> list[str]:
        parents = {name.rpartition("/")[0] for name in self}
        directories = ["", *(name for name, entry in self.items() if entry.kind == "directory")]
        return [name for name in directories if name not in parents]


class Task(NamedTuple):
    """A file or directory to be copied."""

    source: str
    entry: Entry
    target: str


class Source(NamedTuple):
    """An open file. `chunks` gives one version of it, or raises before it ends."""

    uri: str
    entry: Entry
    chunks: Iterator[bytes | memoryview]
    # Of a local file, which the kernel can copy by itself.
    descriptor: int | None = None


def changed(uri: str) -> OpError:
    return as_os_error(ChangedError(f"{uri}: changed while it was being copied"))


def kept(uri: str) -> OpError:
    return as_os_error(ChangedError(f"{uri}: changed during the transfer, and was not deleted"))


def uncopyable(uri: str, entry: Entry) -> OpError:
    what = "a link to nothing" if entry.kind == "link" else "a pipe, socket or device"
    return as_os_error(FailedPreconditionError(f"{uri}: cannot be copied, as it is {what}"))
