"""fsspec's `put`, `get` and `copy` of many files as one parallel transfer."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from tfhost.errors import Code
from tfhost.fs import transfer
from tfhost.fs.backends import local
from tfhost.fs.router import Router

# fsspec works out where each file goes and copies it at once. While this is set, it is put off.
pending: ContextVar[list[tuple[str, str]] | None] = ContextVar("pending", default=None)


def copy_tree(router: Router, source: str, target: str, callback: Any) -> None:
    """As in fsspec's own walk, a link to a directory becomes an empty directory."""

    def report(task: transfer.Task) -> None:
        with callback.branched(task.source, task.target) as child:
            child.set_size(task.entry.size)
            child.relative_update(task.entry.size)
        callback.relative_update(1)

    with transfer.Job(
        router, on_found=lambda tasks: callback.set_size(len(tasks)), on_copied=report
    ) as job:
        job.enters_links = False
        transfer.copy_all(job, [(source, target)])


@contextmanager
def batched(router: Router, *, may_be_missing: bool = False) -> Iterator[None]:
    pairs: list[tuple[str, str]] = []
    token = pending.set(pairs)
    try:
        yield
    finally:
        pending.reset(token)
    # Where a name comes up twice, the order matters.
    names = [name for pair in pairs for name in pair]
    for batch in [pairs] if len(set(names)) == len(names) else [[pair] for pair in pairs]:
        with transfer.Job(router) as job:
            transfer.copy_all(
                job,
                batch,
                on_directory=lambda task: make_directory(router, task.source, task.target),
                make_parents=True,
            )
            if may_be_missing:
                job.failures = [each for each in job.failures if each.code != Code.NOT_FOUND]


def make_directory(router: Router, source: str, target: str) -> None:
    """One step of fsspec's recursive copy: a directory without its contents."""
    if local.path_of(source) is None:
        router.backend(source).scan(source).require_complete()
    router.make_dirs(target)
