"""Remembers between runs what each library registers, so that it need not be loaded to be known."""

from __future__ import annotations

import contextlib
import functools
import json
import os
import stat
import zlib

from tfhost.abi import installed
from tfhost.plugins.discovery.record import Findings, Fingerprint
from tfhost.plugins.discovery.search import user_directory

_in_memory: dict[Fingerprint, Findings] = {}


def look_up(library: Fingerprint) -> Findings | None:
    if library in _in_memory:
        return _in_memory[library]
    for folder in _folders():
        with contextlib.suppress(OSError, ValueError, TypeError):
            if _is_private(folder):
                with open(_entry_path(folder, library), "rb") as file:
                    key, findings = json.load(file)
                if key == _key(library):
                    return _in_memory.setdefault(library, Findings(**findings))
    return None


def remember(library: Fingerprint, findings: Findings, *, between_runs: bool) -> None:
    _in_memory[library] = findings
    for folder in _folders() if between_runs else ():
        with contextlib.suppress(OSError):
            os.makedirs(folder, 0o700, exist_ok=True)
            if _is_private(folder):
                # A reader that meets half an entry takes it for a miss.
                with open(_entry_path(folder, library), "w") as file:
                    json.dump([_key(library), findings._asdict()], file)
                return


def forget_refusals() -> None:
    """Only in this process: those that were kept between runs stand until their file changes."""
    for library, findings in list(_in_memory.items()):
        if findings.refusal:
            _in_memory.pop(library, None)


def _folders() -> list[str]:
    """The user's cache, and a place for those who have no home that they can write to."""
    spare = os.path.join(os.environ.get("TMPDIR", "/tmp"), f"tfhost-{os.geteuid()}")
    cache = user_directory("XDG_CACHE_HOME", ".cache")
    return [f"{cache}/plugins", spare] if cache else [spare]


def _is_private(folder: str) -> bool:
    found = os.lstat(folder)
    return stat.S_ISDIR(found.st_mode) and found.st_uid == os.geteuid() and not found.st_mode & 0o22


def _entry_path(folder: str, library: Fingerprint) -> str:
    checksum = zlib.crc32(os.fsencode(library.path + installed.PREFIX))
    return f"{folder}/{os.path.basename(library.path)[:100]}-{checksum:08x}.json"


def _key(library: Fingerprint) -> list[object]:
    return [*library, *_runtime()]


@functools.cache
def _runtime() -> Fingerprint:
    """Another version of the host may judge a library differently."""
    return Fingerprint.of(installed.PRIVATE_RUNTIME)
