"""Makes a target like its source, and copies only what differs."""

from __future__ import annotations

from collections.abc import Callable
from typing import Literal

from tfhost.errors import FailedPreconditionError, InvalidArgumentError
from tfhost.fs import uri as uris
from tfhost.fs.backends import durable, local
from tfhost.fs.failures import IsDirectoryError, NotDirectoryError, as_os_error
from tfhost.fs.transfer import operations
from tfhost.fs.transfer.comparing import is_up_to_date
from tfhost.fs.transfer.disk import Disk
from tfhost.fs.transfer.entries import Entry, Task, Tree, uncopyable
from tfhost.fs.transfer.job import Job

Report = Callable[[Literal["copy", "mkdir", "delete"], str], object]


def sync(
    job: Job,
    source: str,
    target: str,
    *,
    delete: bool = False,
    dry_run: bool = False,
    checksum: bool = False,
    report: Report = lambda _action, _uri: None,
) -> None:
    """`report` is told of each change to the target, before it is made."""
    origin = operations.place_of(job, source)
    entry = origin.entry(source)
    if entry.kind != "directory":
        (target,) = operations.destinations(job.router, [source], target)
    place = operations.place_of(job, target, "sync")
    operations.refuse_overlap(source, target)
    found = place.find(target)
    if found and (found.kind == "directory") != (entry.kind == "directory"):
        raise (IsDirectoryError if found.kind == "directory" else NotDirectoryError).at(target)

    def outdated(tasks: list[Task], old: dict[str, Entry]) -> list[Task]:
        stale = []

        def check(task: Task) -> None:
            if task.entry.kind != "file":
                raise uncopyable(task.source, task.entry)
            if task.target in old:
                pair = (origin, task.source, task.entry), (place, task.target, old[task.target])
                if is_up_to_date(*pair, trust_times=not checksum, dry_run=dry_run):
                    return
            stale.append(task)

        job.each(check, tasks, operations.threads_between(origin, place))
        stale.sort(key=lambda task: task.target)
        for task in stale:
            report("copy", task.target)
        return stale

    def remove(names: list[str]) -> None:
        entries = [(uris.join(target, name), old[name]) for name in names]
        for uri, each in entries:
            report("delete", uri + "/" * (each.kind == "directory"))
        if entries and not dry_run:
            place.delete(entries, target)
        for name in names:
            del old[name]

    if entry.kind != "directory":
        tasks = outdated([Task(source, entry, target)], {target: found} if found else {})
        if not dry_run:
            place.make_parents([target])
            operations.copy_files(origin, place, tasks)
        return

    if uris.is_within(*(uris.clean(local.resolve(uri)) for uri in (source, target))):
        raise InvalidArgumentError(f"cannot sync {source} to {target}, which holds it")
    tree = origin.walk(source, entry)
    operations.note_gaps(job, tree)
    old = place.walk(target, found, follow_links=False) if found else Tree(target, entry)
    job.failures += old.failures
    if isinstance(place, Disk):
        _forget_temporary_files(old, sweep=not dry_run)

    # A file where a directory is to be, or the reverse, and all below it.
    clashes = [n for n in old if n in tree and _is_directory(old[n]) != _is_directory(tree[n])]
    if delete and not job.failures:
        remove(_with_descendants(old, clashes))
    else:
        for name in clashes:
            what = "a directory" if _is_directory(old[name]) else "not a directory"
            message = f"{uris.join(target, name)}: is {what}; --delete would replace it"
            job.failures.append(as_os_error(FailedPreconditionError(message)))
        for name in _with_descendants(tree, clashes):
            del tree[name]

    for name in tree.empty_directories():
        if name and name not in old:
            report("mkdir", uris.join(target, name) + "/")
    by_uri = {uris.join(target, name): each for name, each in old.items()}
    tasks = outdated(operations.tasks_of(tree, target), by_uri)
    if not dry_run:
        with place.receiving_tree(target, tree, old):
            operations.copy_files(origin, place, tasks)
    extra = [name for name in old if name not in tree]
    if delete and extra and job.failures:
        message = f"{target}: nothing more was deleted, because of the failures above"
        job.failures.append(FailedPreconditionError(message))
    elif delete:
        remove(extra)
        if extra and place.mount.is_object_store and not dry_run:
            # A directory may have gone with its last file.
            for name in tree.empty_directories():
                job.router.make_dirs(uris.join(target, name))


def _is_directory(entry: Entry) -> bool:
    return entry.kind == "directory"


def _with_descendants(tree: Tree, names: list[str]) -> list[str]:
    prefixes = tuple(f"{name}/" for name in names)
    return [name for name in tree if f"{name}/".startswith(prefixes)] if names else []


def _forget_temporary_files(tree: Tree, *, sweep: bool) -> None:
    """They are a running transfer's, which must keep them, or a killed one's, to be swept away."""
    for name in [name for name in tree if durable.is_temporary(name)]:
        del tree[name]
        if sweep:
            durable.sweep(durable.parent(uris.parse(uris.join(tree.uri, name))[2]))
