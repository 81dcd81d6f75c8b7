"""Transfers on any back end, through the router. `Disk` and `Bucket` have quicker ways."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Literal

from tfhost.errors import (
    DataLossError,
    FailedPreconditionError,
    PermissionDeniedError,
    UnimplementedError,
)
from tfhost.fs import uri as uris
from tfhost.fs.backends import local
from tfhost.fs.failures import ABSENT, IsDirectoryError, as_os_error
from tfhost.fs.layers.fallbacks import delete_emptied
from tfhost.fs.transfer import staging
from tfhost.fs.transfer.entries import Entry, Source, Task, Tree, changed, kept
from tfhost.fs.transfer.job import Job

# How a local target is written. A "copy" writes through a link and keeps an old file's mode. A
# "sync" replaces both, and keeps the source's time. A "move" keeps all that it can of the source.
Purpose = Literal["copy", "sync", "move"]


class Place:
    """The store at one end of a transfer."""

    def __init__(self, job: Job, uri: str, purpose: Purpose = "copy") -> None:
        self.job = job
        self.router = job.router
        self.mount = job.router.mount(uri)
        self.purpose = purpose
        takes_many = self.mount.is_object_store or uris.is_web(uri)
        self.threads = job.connections if takes_many else 1

    # Looking.

    def entry(self, uri: str, *, follow_links: bool = True) -> Entry:
        if local.is_pipe(uri):
            return Entry("file")
        try:
            return Entry.of(self.router.stat(uri))
        except UnimplementedError:
            return Entry("directory" if self.router.is_directory(uri) else "file")

    def find(self, uri: str, *, follow_links: bool = True) -> Entry | None:
        try:
            entry = self.entry(uri, follow_links=follow_links)
        except ABSENT:
            return None
        is_guess = entry.kind == "file" and entry.version is None
        return None if is_guess and not self.router.exists(uri) else entry

    def walk(self, top: str, entry: Entry, *, follow_links: bool = True) -> Tree:
        tree = Tree(top, entry)
        pending = [""]
        while pending:
            parent = pending.pop()
            try:
                entries = self._scan(uris.join(top, parent), tree, follow_links)
            except (*ABSENT, PermissionDeniedError) as error:
                if not parent:
                    raise
                tree.failures.append(error)
                continue
            for name, entry in sorted(entries.items()):
                name = f"{parent}/{name}" if parent else name
                if entry.kind == "directory":
                    if not local.leads_elsewhere(uris.join(top, name), entry.stat):
                        pending.append(name)
                    elif not follow_links:
                        entry = Entry("link")
                    elif self.job.enters_links:
                        _refuse_loop(uris.parse(top)[2], name)
                        tree.links.append(name)
                        pending.append(name)
                tree[name] = entry
        return tree

    def _scan(self, directory: str, tree: Tree, follow_links: bool) -> dict[str, Entry]:
        listing = self.mount.backend.scan(directory)
        tree.omitted |= dict.fromkeys(listing.omitted, 0)
        return {
            name: Entry("special")
            if not stat.size and local.is_stream(uris.join(directory, name))
            else Entry.of(stat)
            for name, stat in listing.items()
        }

    def md5(self, uri: str, entry: Entry, *, verified: bool = False) -> str | None:
        """The store's MD5 of a file, in the form of an S3 ETag, if it has one.

        Unless `verified`, it may be the ETag of an encrypted object, which is no MD5.
        """
        return None

    # Reading.

    @contextmanager
    def open(self, uri: str, entry: Entry) -> Iterator[Source]:
        # A listing may round times differently, and the same question must be asked twice.
        before = self.entry(uri)
        with self.router.chunks(uri) as chunks:

            def checked() -> Iterator[bytes]:
                yield from chunks
                if before.version is not None and self.find(uri) != before:
                    raise changed(uri)

            yield Source(uri, before, checked())

    # Writing.

    def make_parents(self, targets: Iterable[str]) -> None:
        if not self.mount.is_object_store:
            for parent in dict.fromkeys(map(uris.dirname, targets)):
                self.router.make_dirs(parent)

    def without_conflicts(self, tasks: list[Task], top: str | None = None) -> list[Task]:
        """Fails the tasks that would put a file over a directory, where `receive` would not."""
        return tasks

    def receive(self, origin: Place, source: str, entry: Entry, target: str) -> Entry:
        """Copies a file here, and returns the version that was copied.

        The copy is whole and confirmed once `changing` ends.
        """
        if self._copies_on_the_server(source, target):
            with suppress(UnimplementedError):
                return self._copy_on_the_server(source, target)
        with origin.open(source, entry) as opened:
            self._store(opened, target)
            return opened.entry

    def _copies_on_the_server(self, source: str, target: str) -> bool:
        """Within a bucket, a store's own copy is atomic and moves no bytes through this machine."""
        same_bucket = uris.parse(source)[:2] == uris.parse(target)[:2]
        return same_bucket and self.mount.is_object_store and "copy_file" in self.mount.native

    def _copy_on_the_server(self, source: str, target: str) -> Entry:
        entry = self.entry(source)
        if self.router.is_directory(target):
            raise IsDirectoryError.at(target)
        self.mount.backend.copy_file(source, target)
        if self.find(source) != entry:
            raise changed(source)
        self._confirm(target, entry.size)
        self.job.advance(entry.size)
        return entry

    def _store(self, source: Source, target: str) -> None:
        size = 0
        is_new = local.path_of(target) is not None and not self.router.exists(target)
        with staging.replacing_file(self.router, target) as file:
            if is_new and not local.is_pipe(source.uri):
                local.copy_permissions(source.uri, str(file.name))
            for chunk in source.chunks:
                size += file.write(chunk)
                self.job.advance(len(chunk))
        if self.purpose == "move" and not local.is_stream(target):
            self._confirm(target, size)

    def _confirm(self, target: str, size: int) -> None:
        with suppress(UnimplementedError):
            if (found := self.mount.backend.get_file_size(target)) != size:
                raise as_os_error(
                    DataLossError(f"{target}: holds {found} of the {size} bytes sent")
                )

    @contextmanager
    def receiving_tree(self, top: str, tree: Tree, old: Tree | None = None) -> Iterator[None]:
        """Makes the directories of `tree`, for its files to be received. `old` is what is there."""
        if not old:
            with suppress(*[PermissionDeniedError] * self.mount.is_object_store):
                self.router.make_dirs(top)
        for name in tree:
            is_there = old and name in old and old[name].kind == "directory"
            if tree[name].kind == "directory" and not is_there:
                with self.job.attempt():
                    self.router.make_dirs(uris.join(top, name))
        yield

    @contextmanager
    def changing(self, paths: Sequence[str]) -> Iterator[None]:
        """Surrounds the receiving of `paths`. When it ends, they are in their places for good."""
        yield

    # Deleting.

    def delete(self, entries: Sequence[tuple[str, Entry]], top: str | None = None) -> None:
        """Deletes those of `entries` that have not changed. `top` is a directory that has them all.

        Parents come first in `entries`. A directory that has gained a file stays, as a failure.
        """
        files = [pair for pair in entries if pair[1].kind != "directory"]
        self.job.each(lambda pair: self._delete_file(*pair), files, self.threads)
        for uri, entry in reversed(entries):
            if entry.kind == "directory":
                with self.job.attempt():
                    delete_emptied(self.mount.backend, uri)

    def delete_files(self, files: Sequence[str]) -> None:
        self.job.each(self.mount.backend.delete_file, files, self.threads)

    def _delete_file(self, uri: str, entry: Entry) -> None:
        if entry.kind == "file" and (now := self.find(uri)) and not _is_same_version(now, entry):
            raise kept(uri)
        self.mount.backend.delete_file(uri)


def _is_same_version(now: Entry, before: Entry) -> bool:
    if now.size != before.size:
        return False
    # A listing may give fractions of a second where a look at one file gives none.
    is_rounded = now.mtime_ns % 10**9 == 0 and now.mtime_ns // 10**9 == before.mtime_ns // 10**9
    return is_rounded or now.mtime_ns == before.mtime_ns


def _refuse_loop(top: str, link: str) -> None:
    destination = local.resolve(uris.join(top, link))
    above = link
    while above:
        above = uris.dirname(above)
        if uris.is_within(local.resolve(uris.join(top, above)), destination):
            raise FailedPreconditionError(f"{uris.join(top, link)}: links to a directory above it")
