"""Finds files to check a read-only store on."""

from __future__ import annotations

from collections import deque
from contextlib import closing
from typing import NamedTuple

from tfhost.errors import OpError
from tfhost.fs import uri as uris
from tfhost.fs.backend import Backend

_MOST_ENTRIES = 300
_MOST_FILES = 8
LARGE = 8 << 20  # No more of a file is read.


class File(NamedTuple):
    uri: str
    size: int
    data: bytes  # All of it, or the start of a large one.


class Directory(NamedTuple):
    uri: str
    children: list[str]


class Survey(NamedTuple):
    files: list[File]
    directories: list[Directory]
    # What was listed and could then not be looked at or read, and why.
    failures: list[str]


def survey(fs: Backend, root: str) -> Survey:
    """A few files of all sizes under `root`, which may itself be one. Nothing is written."""
    found = Survey([], [], [])
    sizes: dict[str, int | None] = {}
    pending = deque([root])
    for _ in range(_MOST_ENTRIES):
        if not pending:
            break
        uri = pending.popleft()
        try:
            stat = fs.stat(uri) if fs.capabilities & {"stat", "get_file_size"} else None
            if stat is None or not stat.is_directory:
                sizes[uri] = stat.size if stat else None
            elif "get_children" in fs.capabilities:
                found.directories.append(Directory(uri, children := fs.get_children(uri)))
                pending += [uris.join(uri, name) for name in sorted(children)[: _MOST_ENTRIES // 3]]
        except OpError as error:
            if uri != root:
                found.failures.append(f"{error.code.name}: {error}")
    by_size = sorted(sizes, key=lambda uri: sizes[uri] or 0)
    step = max(1, len(by_size) // (_MOST_FILES - 1))
    for uri in dict.fromkeys([*by_size[::step][: _MOST_FILES - 1], *by_size[-1:]]):
        size = sizes[uri]
        try:
            with closing(fs.open_reader(uri)) as reader:
                data = reader.read(0, LARGE if size is None else min(size + 1, LARGE))
        except OpError as error:
            if size is not None:
                found.failures.append(f"{error.code.name}: {error}")
            continue
        if size is not None or len(data) < LARGE:
            found.files.append(File(uri, len(data) if size is None else size, data))
    return found
