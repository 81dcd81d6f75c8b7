"""Copying, listing and deleting: what goes where, on how many threads."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

from tfhost.errors import InvalidArgumentError
from tfhost.fs import uri as uris
from tfhost.fs.backends import local
from tfhost.fs.backends.objects import PART_SIZE
from tfhost.fs.failures import IsDirectoryError, NotDirectoryError, not_found
from tfhost.fs.layers.base import Listing
from tfhost.fs.transfer.bucket import Bucket
from tfhost.fs.transfer.disk import Disk
from tfhost.fs.transfer.entries import Entry, Task, Tree, uncopyable
from tfhost.fs.transfer.job import Job, Progress, no_progress
from tfhost.fs.transfer.place import Place, Purpose
from tfhost.fs.transfer.staging import is_directory

if TYPE_CHECKING:
    from tfhost.fs.router import Router

Pair = tuple[str, str]

_LARGE_FILES_AT_ONCE = 4


def _kind_of_place(router: Router, uri: str, *, opens_streams: bool = True) -> type[Place]:
    mount = router.mount(uri)
    if mount.client:
        return Bucket if Bucket.serves(uri) else Place
    # Another plugin for local paths may give them another meaning, and is not passed by.
    is_bundled = os.path.basename(mount.server.source) == "libposix_fs.so"
    is_disk = is_bundled and local.path_of(uri) and not (opens_streams and local.is_stream(uri))
    return Disk if is_disk else Place


def place_of(job: Job, uri: str, purpose: Purpose = "copy") -> Place:
    return _kind_of_place(job.router, uri)(job, uri, purpose)


def by_places(
    job: Job, pairs: Iterable[Pair], purpose: Purpose
) -> Iterator[tuple[Place, Place, list[Pair]]]:
    """Groups pairs by the stores that they go from and to."""
    groups = defaultdict(list)
    for source, target in pairs:
        with job.attempt():
            # A pipe is copied by reading it, but moves as itself.
            origin = _kind_of_place(job.router, source, opens_streams=purpose != "move")
            place = _kind_of_place(job.router, target)
            key = origin, place, uris.parse(source)[:2], uris.parse(target)[:2]
            groups[key].append((source, target))
    for (origin, place, *_hosts), group in groups.items():
        yield origin(job, group[0][0]), place(job, group[0][1], purpose), group


def look_up(origin: Place, pairs: Sequence[Pair], *, follow_links: bool = True) -> list[Task]:
    """Those of `pairs` whose source is there. The others are noted as failures."""
    found = {}

    def look(pair: Pair) -> None:
        found[pair] = Task(pair[0], origin.entry(pair[0], follow_links=follow_links), pair[1])

    origin.job.each(look, pairs, origin.threads)
    return [found[pair] for pair in pairs if pair in found]


def without_directories(router: Router, paths: list[str]) -> list[str]:
    directories = set()

    def look(uri: str) -> None:
        if router.is_directory(uri):
            directories.add(uri)

    if paths:
        with Job(router) as job:
            job.each(look, paths, place_of(job, paths[0]).threads)
    return [uri for uri in paths if uri not in directories]


def destinations(router: Router, sources: list[str], target: str) -> list[str]:
    """Where `cp` and `mv` put each source: inside `target` if that is or names a directory."""
    if not (target.endswith("/") or is_directory(router, target)):
        if len(sources) > 1:
            raise NotDirectoryError.at(target)
        return [target]
    # `d/.` and `..` stand for their contents, which must not land outside `target`.
    names = ["" if name in (".", "..") else name for name in map(uris.file_name, sources)]
    places = [uris.join(target, name) for name in names]
    taken: dict[str, str] = {}
    for source, place in zip(sources, places, strict=True):
        if place != target and taken.setdefault(place, source) != source:
            raise InvalidArgumentError(f"{taken[place]} and {source} would both become {place}")
    return places


def copy(router: Router, source: str, target: str, progress: Progress = no_progress) -> None:
    """Copies a file, or a directory into `target`, which is made if it is missing."""
    with Job(router, progress) as job:
        copy_all(job, [(source, target)])


def copy_file(router: Router, source: str, target: str, progress: Progress = no_progress) -> None:
    def refuse(task: Task) -> None:
        raise IsDirectoryError.at(task.source)

    with Job(router, progress) as job:
        copy_all(job, [(source, target)], on_directory=refuse)


def copy_all(
    job: Job,
    pairs: Sequence[Pair],
    *,
    on_directory: Callable[[Task], object] | None = None,
    make_parents: bool = False,
) -> None:
    """Copies each source to its target. A directory is copied whole, or given to `on_directory`."""
    for origin, place, group in by_places(job, pairs, "copy"):
        files = []
        for task in look_up(origin, group):
            with job.attempt():
                if task.entry.kind == "directory" and on_directory:
                    on_directory(task)
                    continue
                refuse_overlap(task.source, task.target)
                if task.entry.kind == "directory":
                    _copy_directory(origin, place, task)
                else:
                    files.append(task)
        if make_parents:
            place.make_parents(task.target for task in files)
        copy_files(origin, place, place.without_conflicts(files))


def _copy_directory(origin: Place, place: Place, task: Task) -> None:
    tree = origin.walk(task.source, task.entry)
    note_gaps(origin.job, tree)
    copy_tree(origin, place, tree, task.target)


def note_gaps(job: Job, tree: Tree) -> None:
    """Notes as failures the parts of a directory that its tree lacks."""
    job.failures += tree.failures
    with job.attempt():
        _as_listing(tree, ()).require_complete()


def copy_tree(origin: Place, place: Place, tree: Tree, target: str) -> list[Task]:
    with place.receiving_tree(target, tree):
        tasks = place.without_conflicts(tasks_of(tree, target), target)
        return copy_files(origin, place, tasks)


def tasks_of(tree: Tree, target: str) -> list[Task]:
    source, target = (uri if uri.endswith("/") else f"{uri}/" for uri in (tree.uri, target))
    return [
        Task(source + name, entry, target + name)
        for name, entry in tree.items()
        if entry.kind != "directory"
    ]


def copy_files(origin: Place, place: Place, tasks: Sequence[Task]) -> list[Task]:
    """Copies in parallel. Returns the tasks that are done, with the version that each copied."""
    if not tasks:
        return []
    job = origin.job
    done = []
    recreates = is_move_between_disks(origin, place)

    def copy_one(task: Task) -> None:
        source, entry, target = task
        if entry.kind != "file" and not recreates:
            raise uncopyable(source, entry)
        done.append(Task(source, place.receive(origin, source, entry, target), target))
        job.copied(task)

    job.on_found(tasks)
    threads = threads_between(origin, place)
    large = [task for task in tasks if task.entry.size > PART_SIZE]
    lanes = max(min(len(large), _LARGE_FILES_AT_ONCE, threads), 1)
    with place.changing([task.target for task in tasks]):
        job.window = 1
        job.each(copy_one, [task for task in tasks if task.entry.size <= PART_SIZE], threads)
        job.window = max(job.connections // _LARGE_FILES_AT_ONCE, 1)
        job.each(copy_one, large, lanes)
    return done


def threads_between(origin: Place, place: Place) -> int:
    """A store that takes one call at a time sets the pace, but a disk keeps up with any."""
    return min((end.threads for end in (origin, place) if not isinstance(end, Disk)), default=1)


def is_move_between_disks(origin: Place, place: Place) -> bool:
    return place.purpose == "move" and isinstance(origin, Disk) and isinstance(place, Disk)


def refuse_overlap(source: str, target: str) -> None:
    real_source, real_target = (uris.clean(local.resolve(uri)) for uri in (source, target))
    if real_source == real_target:
        raise InvalidArgumentError(f"{source} and {target} are the same file")
    if uris.is_within(real_target, real_source):
        raise InvalidArgumentError(f"cannot put {source} inside itself, at {target}")


def tree(router: Router, top: str) -> Listing:
    """Everything below `top` by relative name, parents first. Links are followed."""
    with Job(router) as job:
        found = place_of(job, top).walk(top, Entry("directory"))
        job.failures += found.failures
    return _as_listing(found, found)


def _as_listing(tree: Tree, names: Iterable[str]) -> Listing:
    listing = Listing()
    listing.update((name, tree[name].stat) for name in names)
    listing.omitted = list(tree.omitted)
    return listing


def usage(job: Job, uri: str) -> tuple[int, int]:
    """The bytes and the number of the files at or below `uri`. Links below are not followed."""
    place = place_of(job, uri)
    entry = place.entry(uri)
    if entry.kind != "directory":
        return entry.size, 1
    found = place.walk(uri, entry, follow_links=False)
    job.failures += found.failures
    sizes = [entry.size for entry in found.values() if entry.kind == "file"]
    sizes += found.omitted.values()
    return sum(sizes), len(sizes)


def remove_all(
    job: Job,
    paths: Sequence[str],
    check_directory: Callable[[str], object] = lambda _uri: None,
    *,
    force: bool = False,
) -> None:
    """Deletes files in batches, and then the directories for which `check_directory` does not
    raise. A link goes, and its target stays. With `force`, a path may be missing.
    """
    for place, _, group in by_places(job, [(uri, uri) for uri in paths], "copy"):
        _remove(place, [uri for uri, _ in group], check_directory, force)


def _remove(
    place: Place, paths: list[str], check_directory: Callable[[str], object], force: bool
) -> None:
    files, directories = [], []

    def classify(uri: str) -> None:
        if local.is_link(uris.trim(uri)):
            files.append(uris.trim(uri))
        elif (entry := place.find(uri)) is None:
            if not force:
                raise not_found(uri)
        elif entry.kind != "directory":
            files.append(uri)
        else:
            check_directory(uri)
            directories.append(uri)

    place.job.each(classify, paths, place.threads)
    place.delete_files(sorted(set(files), reverse=True))
    for uri in sorted(directories, reverse=True):
        with place.job.attempt():
            # On an object store a directory may have gone with its last file.
            if place.router.exists(uri):
                place.mount.backend.delete_recursively(uri)
