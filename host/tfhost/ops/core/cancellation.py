"""Lets one thread stop what another is computing. Loops look between iterations."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from tfhost.errors import CancelledError


class _Current(threading.local):
    event: threading.Event | None = None


_current = _Current()


@contextmanager
def cancelled_by(event: threading.Event) -> Iterator[None]:
    before, _current.event = _current.event, event
    try:
        yield
    finally:
        _current.event = before


def current_event() -> threading.Event | None:
    return _current.event


def raise_if_cancelled() -> None:
    if _current.event and _current.event.is_set():
        raise CancelledError("it was cancelled")
