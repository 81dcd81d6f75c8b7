"""Transfers on an object store: flat listings, one request for a small file, batched deletes."""

from __future__ import annotations

import itertools
import os
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from functools import partial
from typing import TYPE_CHECKING, TypeVar

from tfhost.errors import NotFoundError, PermissionDeniedError, UnimplementedError
from tfhost.fs import uri as uris
from tfhost.fs.backends.objects import PART_SIZE
from tfhost.fs.backends.upload import Uploader
from tfhost.fs.failures import IsDirectoryError, NotDirectoryError, not_found
from tfhost.fs.layers.buckets import MARKER_FILE, VERSION_SUFFIX
from tfhost.fs.layers.fallbacks import delete_emptied
from tfhost.fs.layers.retry import retried
from tfhost.fs.transfer.entries import Entry, Source, Task, Tree, kept
from tfhost.fs.transfer.job import Job
from tfhost.fs.transfer.place import Place, Purpose
from tfhost.fs.window import Window

if TYPE_CHECKING:
    from tfhost.fs.backends.objects import ObjectInfo

Result = TypeVar("Result")

_DELETES_AT_ONCE = 1000
# A small copy into a huge directory looks at only this many of its keys for conflicts.
_KEYS_CHECKED = 5000
_NO_NAMES = {"", ".", ".."}


def _entry(info: ObjectInfo) -> Entry:
    size, mtime_ns, is_directory = info.stat
    if is_directory:
        return Entry("directory", 0, mtime_ns)
    return Entry("file", size, mtime_ns, info.tag or size, info)


class Bucket(Place):
    """The `details` of a file are its `ObjectInfo`, and those of a directory its markers' URIs."""

    def __init__(self, job: Job, uri: str, purpose: Purpose = "copy") -> None:
        super().__init__(job, uri, purpose)
        assert self.mount.client
        self.client = self.mount.client
        self._retries = self.router.settings.retries(uris.parse(uri)[0])
        self._cache = self.router.cache
        # Whether the tree being received had nothing before.
        self._is_new = False

    @staticmethod
    def serves(uri: str) -> bool:
        """Not the list of all buckets, nor a name that may stand for an old version."""
        return bool(uris.parse(uri)[1]) and not VERSION_SUFFIX.search(uri)

    def _retried(self, request: Callable[..., Result], *arguments: object) -> Result:
        return retried(partial(request, *arguments), self._retries)

    def _list(
        self, uri: str, *, recursive: bool = True, most: int | None = None
    ) -> list[tuple[str, ObjectInfo]]:
        def request() -> list[tuple[str, ObjectInfo]]:
            keys = self.client.list(uri, recursive=recursive, limit=1 if most == 1 else None)
            return list(itertools.islice(keys, most))

        return self._retried(request)

    # Looking.

    def entry(self, uri: str, *, follow_links: bool = True) -> Entry:
        if uri.endswith("/") or not self.client.split(uri)[1]:
            return super().entry(uri)
        with suppress(NotFoundError):
            return _entry(self._retried(self.client.head, uri))
        if not self._list(uri, recursive=False, most=1):
            raise not_found(uri)
        return Entry("directory")

    def walk(self, top: str, entry: Entry, *, follow_links: bool = True) -> Tree:
        prefix = f"{uris.trim(top)}/"
        files: dict[str, Entry] = {}
        markers: dict[str, list[str]] = {"": []}
        tree = Tree(top, entry)
        for key, info in self._list(top):
            directory, _slash, last = key.rpartition("/")
            if info.stat.is_directory and last:
                directory = key
            names = key.removesuffix("/").split("/")
            if is_odd := bool(key and _NO_NAMES.intersection(names)):
                directory = "/".join(itertools.takewhile(lambda name: name not in _NO_NAMES, names))
            above = directory
            while above not in markers:
                markers[above] = []
                above = above.rpartition("/")[0]
            if is_odd:
                tree.omitted[prefix + key] = info.stat.size
            elif info.stat.is_directory or last in ("", MARKER_FILE):
                markers[directory].append(prefix + key)
            else:
                files[key] = _entry(info)
        for name in sorted(files.keys() | markers.keys() - {""}):
            if name not in markers:
                tree[name] = files[name]
                continue
            tree[name] = Entry("directory", details=markers[name])
            if name in files:
                tree.omitted[prefix + name] = files[name].size
        return tree

    def md5(self, uri: str, entry: Entry, *, verified: bool = False) -> str | None:
        info: ObjectInfo = self._retried(self.client.head, uri) if verified else entry.details
        return info.md5

    # Reading.

    @contextmanager
    def open(self, uri: str, entry: Entry) -> Iterator[Source]:
        request = getattr(self.client, "read_buffer", self.client.read)
        read = partial(self._retried, request, uri, entry.details)
        if entry.size <= PART_SIZE:
            yield Source(uri, entry, iter([read(0, entry.size)]))
            return
        with Window[bytes](self.job.window) as window:

            def chunks() -> Iterator[bytes]:
                for offset in range(0, entry.size, PART_SIZE):
                    if window.is_full:
                        yield window.take()
                    window.start(read, offset, min(PART_SIZE, entry.size - offset))
                while window.running:
                    yield window.take()

            yield Source(uri, entry, chunks())

    # Writing.

    def without_conflicts(self, tasks: list[Task], top: str | None = None) -> list[Task]:
        """A store would take such an object, but then no walk could reach both."""
        if top is not None and self._is_new:
            return tasks
        files: set[str] = set()
        directories: set[str] = set()
        with suppress(PermissionDeniedError, NotFoundError):
            if top is None and len(tasks) == 1:
                if self.router.is_directory(tasks[0].target):
                    directories.add(uris.trim(tasks[0].target))
            elif tasks:
                for parent in [top] if top else {uris.dirname(task.target) for task in tasks}:
                    most = _KEYS_CHECKED + len(tasks)
                    for key, info in self._list(parent, recursive=bool(top), most=most):
                        uri = f"{uris.trim(parent)}/{key}"
                        (directories if info.stat.is_directory else files).add(uri)
                        directories.update([*_parents(uri, directories)])
        clear = []
        for task in tasks:
            if task.target.endswith("/") or task.target in directories:
                self.job.failures.append(IsDirectoryError.at(task.target))
            elif files and (blocking := files.intersection(_parents(task.target, directories))):
                self.job.failures.append(NotDirectoryError.at(min(blocking)))
            else:
                clear.append(task)
        return clear

    @contextmanager
    def receiving_tree(self, top: str, tree: Tree, old: Tree | None = None) -> Iterator[None]:
        """Only an empty directory gets a marker. The others exist by having files."""
        self._is_new = False
        if not old:
            self._prepare(top)
        names = [name for name in tree.empty_directories() if not (old and name in old)]
        empty = [uri for name in names if self.client.split(uri := uris.join(top, name))[1]]
        mark = partial(self._retried, self.client.put_marker)
        self.job.each(mark, [uris.trim(uri) for uri in empty], self.threads)
        yield

    def _prepare(self, top: str) -> None:
        """Makes the bucket if it is missing."""
        with suppress(PermissionDeniedError):
            found = self.find(top)
            if found and found.kind != "directory":
                raise NotDirectoryError.at(top)
            self._is_new = not found
            root = "{}://{}".format(*uris.parse(top))
            if not found and not self.router.exists(root):
                self.router.make_dirs(root)

    def receive(self, origin: Place, source: str, entry: Entry, target: str) -> Entry:
        if isinstance(origin, Bucket) and origin.client is self.client:
            # Between two buckets, the server may be unable to read what we can.
            is_across = uris.parse(source)[1] != uris.parse(target)[1]
            with suppress(UnimplementedError, *[PermissionDeniedError] * is_across):
                self._retried(self.client.copy, source, entry.details, target)
                self.job.advance(entry.size)
                return entry
        with origin.open(source, entry) as opened:
            total = opened.entry.size or None
            uploader = Uploader(self.client, target, self._retries, self.job.window, total)
            with closing(uploader):
                for chunk in opened.chunks:
                    uploader.add(chunk)
                    self.job.advance(len(chunk))
                uploader.complete()
            return opened.entry

    @contextmanager
    def changing(self, paths: Sequence[str]) -> Iterator[None]:
        """These requests pass by the block cache, which must forget what they replace."""
        if not paths:
            yield
            return
        common = os.path.commonprefix([min(paths), max(paths)])  # noqa: RUF071 - URIs, not paths
        top = common if len(paths) == 1 else common.rpartition("/")[0]
        with self._cache.changing(top, below=True):
            yield

    # Deleting.

    def delete(self, entries: Sequence[tuple[str, Entry]], top: str | None = None) -> None:
        files = {uri: entry for uri, entry in entries if entry.kind == "file"}
        # Not every server honours the condition on a delete.
        now = self._versions(list(files), top) if files else {}
        unchanged = []
        for uri, entry in files.items():
            if now.get(uri) == entry.version:
                unchanged.append((uri, entry.details.tag))
            elif uri in now:
                self.job.failures.append(kept(uri))
        self._delete(unchanged)
        # Where folders are real, each must be empty by its turn.
        levels = defaultdict(list)
        for _uri, entry in entries:
            if entry.kind == "directory":
                for marker in entry.details or ():
                    levels[marker.rstrip("/").count("/")].append((marker, None))
        for depth in sorted(levels, reverse=True):
            self._delete(levels[depth])
        if entries and entries[0][0] == top:
            with self.job.attempt():
                delete_emptied(self.mount.backend, top)

    def _versions(self, files: list[str], top: str | None) -> dict[str, object]:
        if top is not None:
            prefix = f"{uris.trim(top)}/"
            return {prefix + key: _entry(info).version for key, info in self._list(top)}
        versions = {}

        def look(uri: str) -> None:
            with suppress(NotFoundError):
                versions[uri] = _entry(self._retried(self.client.head, uri)).version

        self.job.each(look, files, self.threads)
        return versions

    def delete_files(self, files: Sequence[str]) -> None:
        self._delete([(uri, None) for uri in files])

    def _delete(self, objects: Sequence[tuple[str, str | None]]) -> None:
        starts = range(0, len(objects), _DELETES_AT_ONCE)
        batches = [objects[start : start + _DELETES_AT_ONCE] for start in starts]
        with self.changing([uri for uri, _tag in objects]):
            self.job.each(partial(self._retried, self.client.delete_many), batches, 2)


def _parents(uri: str, until: set[str]) -> Iterator[str]:
    """The directories above `uri`, nearest first, as far as the first that is in `until`."""
    while "/" in uri and (uri := uri.rpartition("/")[0]) not in until:
        yield uri
