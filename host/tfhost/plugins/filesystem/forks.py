"""Lets a forked child go on with a plugin whose threads and connections stayed with the parent."""

from __future__ import annotations

import os
from collections.abc import Callable

from tfhost.fs.backend import Backend
from tfhost.plugins.filesystem.gate import gate_of
from tfhost.plugins.filesystem.reopening import Reopening


def surviving_forks(open_backend: Callable[[], Backend], library: str) -> Backend:
    """In a child that cannot call the library, `open_backend` runs again, and uses a worker."""
    backend = open_backend()
    gate = gate_of(library)
    if gate is None or not gate.fork_hazard:
        return backend
    return Reopening(open_backend, lambda: gate.is_stranded and os.getpid(), first=backend)
