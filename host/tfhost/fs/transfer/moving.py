"""Moves. A source is deleted only once its copy is confirmed, and only if it has not changed."""

from __future__ import annotations

import errno
import os
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Literal

from tfhost.errors import (
    Error,
    FailedPreconditionError,
    InvalidArgumentError,
    PermissionDeniedError,
    UnimplementedError,
)
from tfhost.fs import uri as uris
from tfhost.fs.backends import durable, local
from tfhost.fs.failures import IsDirectoryError, NotDirectoryError, NotEmptyError
from tfhost.fs.transfer import operations, staging
from tfhost.fs.transfer.comparing import TIME_SLACK_NS, have_same_content
from tfhost.fs.transfer.disk import Disk
from tfhost.fs.transfer.entries import Entry, Task, Tree, kept, uncopyable
from tfhost.fs.transfer.job import Job, Progress, no_progress
from tfhost.fs.transfer.operations import Pair
from tfhost.fs.transfer.place import Place

if TYPE_CHECKING:
    from tfhost.fs.router import Router

# What to do where a directory's target has something in it. To "resume" is to go on only if
# that is what an interrupted move of the same source would have left.
Occupied = Literal["refuse", "merge", "resume"]


def move(
    router: Router,
    source: str,
    target: str,
    progress: Progress = no_progress,
    *,
    merge: bool = False,
) -> None:
    """Gives a file or directory the name `target`."""
    with Job(router, progress) as job:
        move_all(job, [(source, target)], "merge" if merge else "refuse")


def move_all(job: Job, pairs: Sequence[Pair], occupied: Occupied) -> None:
    for origin, place, group in operations.by_places(job, pairs, "move"):
        _Mover(origin, place, occupied).move(group)


class _Mover:
    def __init__(self, origin: Place, place: Place, occupied: Occupied) -> None:
        self._origin = origin
        self._place = place
        self._occupied = occupied
        self._job = origin.job
        self._router = origin.router
        self._between_disks = operations.is_move_between_disks(origin, place)
        self._distinct_directories: set[Pair] = set()
        self._renamed: list[str] = []
        self._started_ns = time.time_ns()

    def move(self, pairs: list[Pair]) -> None:
        files = []
        tasks = operations.look_up(self._origin, pairs, follow_links=not self._between_disks)
        if self._between_disks:
            # A rename could reach the disk before the data of a file that has just been written.
            local.sync_files([task.source for task in tasks if task.entry.kind == "file"])
        for task in tasks:
            with self._job.attempt():
                if self._is_done_by_renaming(task):
                    continue
                self._refuse_alias(task.source, task.target)
                if task.entry.kind == "directory":
                    self._move_directory(task)
                else:
                    files.append(task)
        local.sync_parents(*self._renamed)
        files = self._place.without_conflicts(files)
        self._origin.delete(self._copied(operations.copy_files(self._origin, self._place, files)))

    def _is_done_by_renaming(self, task: Task) -> bool:
        source, entry, target = task
        if uris.clean(source) == uris.clean(target):
            return True
        # A link moves as itself, whatever it leads to, and may replace another link.
        if local.is_link(source) and (local.is_link(target) or not self._router.exists(target)):
            return self._rename(source, target)
        operations.refuse_overlap(source, target)
        if entry.kind != "directory":
            if not self._place.mount.is_object_store and self._router.is_directory(target):
                raise IsDirectoryError.at(target)
        elif found := self._find_target(target):
            if found.kind != "directory":
                raise NotDirectoryError.at(target)
            if self._occupied != "merge" and self._router.children(target):
                if self._occupied == "refuse" or not self._was_interrupted(task, found):
                    raise NotEmptyError.at(target)
                return False
        return self._rename(source, target)

    def _find_target(self, target: str) -> Entry | None:
        with suppress(PermissionDeniedError):
            return self._place.find(target, follow_links=not self._between_disks)
        return None

    def _rename(self, source: str, target: str) -> bool:
        """Tries the store's own rename, which may decline a directory or another disk."""
        mount = self._origin.mount
        paths = local.path_of(source), local.path_of(target)
        same_place = all(paths) or uris.parse(source)[:2] == uris.parse(target)[:2]
        # An object store would only copy and delete, with none of our checks between the two.
        if not same_place or mount.is_object_store or local.is_stream(target):
            return False
        if isinstance(self._origin, Disk):
            try:
                os.rename(*map(str, paths))
            except OSError as error:
                if error.errno in (errno.EXDEV, errno.ENOTEMPTY, errno.EEXIST):
                    return False
                raise local.failure(error, f"{source} -> {target}") from None
        elif "rename_file" in mount.native:
            try:
                mount.backend.rename_file(source, target)
            except (FailedPreconditionError, UnimplementedError):
                return False
        else:
            return False
        self._renamed += [source, target]
        return True

    def _was_interrupted(self, task: Task, found: Entry) -> bool:
        """Whether one of the two holds nothing but some of the other's files."""
        ours = self._walk(task)
        theirs = self._place.walk(task.target, found, follow_links=False)
        fewer, more = sorted((_files(ours), _files(theirs)), key=len)
        return fewer <= more and all(
            ours[name].kind == theirs[name].kind
            and have_same_content(
                (self._origin, uris.join(task.source, name), ours[name]),
                (self._place, uris.join(task.target, name), theirs[name]),
            )
            for name in fewer
        )

    def _walk(self, task: Task) -> Tree:
        return self._origin.walk(task.source, task.entry, follow_links=not self._between_disks)

    def _refuse_alias(self, source: str, target: str) -> None:
        """Two URIs can name one place, and deleting the source would then delete the only copy."""
        ends = self._origin, self._place
        directories = uris.dirname(source), uris.dirname(target)
        if any(end.mount.is_object_store for end in ends) and (
            any(isinstance(end, Disk) for end in ends)
            or uris.parse(source)[:2] == uris.parse(target)[:2]
        ):
            return
        if uris.basename(source) != uris.basename(target):
            return
        if directories in self._distinct_directories or not self._find_target(target):
            return
        probe = staging.sibling(target)
        self._router.open(probe, "wb").close()
        try:
            if self._router.exists(uris.join(directories[0], uris.basename(probe))):
                raise InvalidArgumentError(f"{source} and {target} are the same file")
        finally:
            staging.remove_quietly(self._router, probe)
        self._distinct_directories.add(directories)

    def _move_directory(self, task: Task) -> None:
        source, _entry, target = task
        tree = self._walk(task)
        _refuse_landing_on_itself(tree, target)
        # Failures of this directory alone, of which any one keeps all of it where it is.
        with self._job.apart():
            operations.note_gaps(self._job, tree)
            if not self._between_disks:
                self._job.failures += [
                    uncopyable(uris.join(source, name), entry)
                    for name, entry in tree.items()
                    if entry.kind in ("link", "special")
                ]
            self._job.require_success()
            is_new = not isinstance(self._place, Disk) and not self._find_target(target)
            try:
                done = operations.copy_tree(self._origin, self._place, tree, target)
                self._job.require_success()
            except BaseException:
                if is_new:
                    self._withdraw(tree, target)
                raise
        self._delete_tree(tree, dict(self._copied(done)))

    def _withdraw(self, tree: Tree, target: str) -> None:
        """Deletes a partial copy of `tree`, and nothing that others have put beside it."""
        with suppress(Error), self._job.apart():
            found = self._place.walk(target, tree.top, follow_links=False)
            ours = [(uris.join(target, name), found[name]) for name in found if name in tree]
            self._place.delete([(target, Entry("directory")), *ours], target)

    def _copied(self, done: list[Task]) -> list[tuple[str, Entry]]:
        """The sources that may be deleted, each with the version that was copied."""
        safe = []

        def check(task: Task) -> None:
            source, entry, target = task
            # Where a time is all that marks a version, a rewrite in the same second would not show.
            is_old = 0 < entry.mtime_ns < self._started_ns - TIME_SLACK_NS
            is_doubtful = type(self._origin) is Place and not is_old
            if is_doubtful and not (local.is_stream(target) or durable.is_temporary(source)):
                copy = self._place, target, self._place.entry(target)
                if not have_same_content((self._origin, source, entry), copy):
                    raise kept(source)
            safe.append((source, entry))

        threads = operations.threads_between(self._origin, self._place)
        self._job.each(check, done, threads)
        return safe

    def _delete_tree(self, tree: Tree, copied: dict[str, Entry]) -> None:
        """Deletes only what was copied. A link goes as itself, and what it leads to stays."""
        top = uris.trim(tree.uri)
        if local.leads_elsewhere(top, tree.top.stat):
            self._origin.delete_files([top])
            return
        entries = [(top, tree.top)]
        linked = tuple(f"{name}/" for name in tree.links)
        for name, entry in tree.items():
            uri = uris.join(tree.uri, name)
            if name.startswith(linked):
                continue
            if name in tree.links:
                entries.append((uri, Entry("link")))
            elif entry.kind == "directory" or uri in copied:
                entries.append((uri, copied.get(uri, entry)))
        self._origin.delete(entries, top)


def _files(tree: Tree) -> set[str]:
    return {
        name
        for name, entry in tree.items()
        if entry.kind != "directory" and not durable.is_temporary(name)
    }


def _refuse_landing_on_itself(tree: Tree, target: str) -> None:
    """Merging `d/a` into `d` would put `d/a/a/x` over `d/a/x`, which has yet to be copied."""
    inner, outer = (uris.clean(local.resolve(uri)) for uri in (tree.uri, target))
    if uris.is_within(inner, outer) and inner[len(outer) :].lstrip("/") in tree:
        raise InvalidArgumentError(
            f"cannot merge {tree.uri} into {target}: it would overwrite itself"
        )
