"""The lock for a session's state. A fork waits for its holder, so a child sees whole updates."""

from __future__ import annotations

from types import SimpleNamespace

from tfhost import lifecycle
from tfhost._program import Lock, after_fork, before_fork

__all__ = ["Lock"]

lifecycle.hold_during_fork(SimpleNamespace(acquire=before_fork, release=after_fork))
