"""fsspec's `put`, `get` and `copy`: its rules for what goes where, and one parallel transfer.

Its own methods would take a name such as `a[1]` for a pattern, and copy one file at a time.
"""

from __future__ import annotations

import os
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

from fsspec.utils import other_paths

from tfhost.errors import Code
from tfhost.fs import transfer
from tfhost.fs import uri as uris
from tfhost.fs.backends import local
from tfhost.fs.failures import already_exists
from tfhost.fs.glob import has_wildcard
from tfhost.fs.router import Router

if TYPE_CHECKING:
    from tfhost.fs.view.operations import RoutedFileSystem

Pair = tuple[str, str]


def copy(
    fs: RoutedFileSystem,
    source: Any,
    target: Any,
    recursive: bool,
    maxdepth: int | None,
    callback: Any,
    *,
    may_be_missing: bool = False,
    may_replace: bool = True,
) -> None:
    """`source` is a path, a pattern or a list. `callback` counts files, and its branches bytes."""
    router = fs._router
    source, target = (
        os.fsdecode(each) if isinstance(each, str | bytes | os.PathLike) else list(each)
        for each in (source, target)
    )
    tree = _tree(fs, source, target) if recursive and maxdepth is None and may_replace else None
    pairs = [tree] if tree else _pairs(fs, source, target, recursive, maxdepth)
    for _source, destination in () if may_replace else pairs:
        if router.exists(destination):
            raise already_exists(destination)

    if len(pairs) == 1 and not (tree or may_be_missing):
        callback.set_size(1)
        with callback.branched(*pairs[0]) as branch:
            copy_entry(router, *pairs[0], branch)
        callback.relative_update(1)
        return

    total = 0

    def expect(tasks: Any) -> None:
        nonlocal total
        callback.set_size(total := total + len(tasks))

    def report(task: transfer.Task) -> None:
        with callback.branched(task.source, task.target) as branch:
            branch.set_size(task.entry.size)
            branch.relative_update(task.entry.size)
        callback.relative_update(1)

    # Where a name comes up twice, the order matters.
    names = [name for pair in pairs for name in pair]
    for batch in [pairs] if len(set(names)) == len(names) else [[pair] for pair in pairs]:
        with transfer.Job(router, on_found=expect, on_copied=report) as job:
            # As in fsspec's own walk, a link to a directory becomes an empty directory.
            job.enters_links = False
            on_directory = None if tree else partial(_make_directory, router)
            transfer.copy_all(job, batch, on_directory=on_directory, make_parents=True)
            if may_be_missing and not tree:
                job.failures = [each for each in job.failures if each.code != Code.NOT_FOUND]


def copy_entry(router: Router, source: str, target: str, callback: Any) -> None:
    """A file, or a directory without its contents. `callback` counts bytes."""

    def expect(tasks: Any) -> None:
        callback.set_size(tasks[0].entry.size)

    with transfer.Job(router, callback.relative_update, on_found=expect) as job:
        on_directory = partial(_make_directory, router)
        transfer.copy_all(job, [(source, target)], on_directory=on_directory, make_parents=True)


def _make_directory(router: Router, task: transfer.Task) -> None:
    if local.path_of(task.source) is None:
        router.backend(task.source).scan(task.source).require_complete()
    router.make_dirs(task.target)


def _tree(fs: RoutedFileSystem, source: str | list[Any], target: str | list[Any]) -> Pair | None:
    """Where `source` goes if it is one directory. With a slash at its end, it is its contents."""
    if not (isinstance(source, str) and isinstance(target, str) and source and target):
        return None
    top = fs._strip_protocol(source)
    if uris.is_web(top) or not fs.isdir(top):
        return None
    return top, fs._strip_protocol(target) if source.endswith("/") else _place(fs, top, target)


def _place(fs: RoutedFileSystem, source: str, target: str) -> str:
    """`target`, or a name in it if it is a directory or ends in a slash."""
    uri = fs._strip_protocol(target)
    uri += "/" if target.endswith("/") and not uri.endswith("/") else ""
    return transfer.destinations(fs._router, [source], uri)[0]


def _pairs(
    fs: RoutedFileSystem,
    source: str | list[Any],
    target: str | list[Any],
    recursive: bool,
    maxdepth: int | None,
) -> list[Pair]:
    strip: Callable[[Any], Any] = fs._strip_protocol
    if isinstance(source, list) and isinstance(target, list):
        return list(zip(strip(source), strip(target), strict=True))
    found = fs.expand_path(source, recursive, maxdepth)
    if isinstance(source, str) and (not recursive or maxdepth is not None):
        found = transfer.without_directories(fs._router, found)
    if isinstance(target, list):
        return list(zip(found, strip(target), strict=True))
    if isinstance(source, list) or not found:
        return [(uri, uris.join(strip(target), uris.file_name(uri))) for uri in found]
    top = strip(source)
    if found == [top]:
        return [(top, _place(fs, top, target))]
    # Names are kept from below the sources' common directory, or from that directory on.
    if has_wildcard(top) and not fs.exists(top):
        keeps_directory = len(found) == 1
    else:
        keeps_directory = not source.endswith("/") and _place(fs, top, target) != strip(target)
    return list(zip(found, other_paths(found, strip(target), keeps_directory), strict=True))
