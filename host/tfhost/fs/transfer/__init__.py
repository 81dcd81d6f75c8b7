"""Copies, moves, syncs and saves that never leave a destination half written.

`operations` decides what goes where. A `Place` does the work on one kind of store: `Disk` with
system calls, `Bucket` with an object store's own requests, and `Place` itself on any other.
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tfhost.fs.transfer.entries import Task
    from tfhost.fs.transfer.job import CONNECTIONS, Job, Progress, no_progress
    from tfhost.fs.transfer.moving import move, move_all
    from tfhost.fs.transfer.operations import (
        copy,
        copy_all,
        copy_file,
        destinations,
        remove_all,
        tree,
        usage,
        without_directories,
    )
    from tfhost.fs.transfer.saving import replacing_directory
    from tfhost.fs.transfer.staging import is_directory, replacing_file, staged_file
    from tfhost.fs.transfer.syncing import sync

__all__ = [
    "CONNECTIONS",
    "Job",
    "Progress",
    "Task",
    "copy",
    "copy_all",
    "copy_file",
    "destinations",
    "is_directory",
    "move",
    "move_all",
    "no_progress",
    "remove_all",
    "replacing_directory",
    "replacing_file",
    "staged_file",
    "sync",
    "tree",
    "usage",
    "without_directories",
]

# Each name loads on first use, since a program that only reads needs none of them.
_MODULES = ("job", "entries", "staging", "operations", "moving", "saving", "syncing")


def __getattr__(name: str) -> Any:
    if name in __all__:
        for module in _MODULES:
            members = vars(importlib.import_module(f"{__name__}.{module}"))
            if name in members:
                return globals().setdefault(name, members[name])
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
