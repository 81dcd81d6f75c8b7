"""What is known about a library without loading it into this process."""

from __future__ import annotations

import os
from typing import Literal, NamedTuple


class Fingerprint(NamedTuple):
    """Tells one version of a file from another."""

    path: str
    size: int
    mtime_ns: int

    @classmethod
    def of(cls, path: str) -> Fingerprint:
        found = os.stat(path)
        return cls(os.path.realpath(path), found.st_size, found.st_mtime_ns)


class Findings(NamedTuple):
    """The outcome of trying a library in a child process."""

    provides: dict[str, list[str]]  # The names that it registers, by kind.
    warnings: list[str]
    needs_worker: bool = False  # It loads only under TensorFlow's real names.
    refusal: str = ""
    hung_for: float = 0  # Seconds, so that a longer time limit earns it another try.


class Library(NamedTuple):
    path: str
    state: Literal["ready", "loaded", "refused", "skipped"]
    chosen: bool  # The user named it or its directory.
    provides: dict[str, list[str]]
    needs_worker: bool = False
    reason: str = ""  # Why it was refused or skipped.
    version: Fingerprint | None = None  # Of the file when it was examined.

    @property
    def name(self) -> str:
        """What its pass is called: `fuser` for libfuser.so."""
        return os.path.basename(self.path).removeprefix("lib").partition(".so")[0]
