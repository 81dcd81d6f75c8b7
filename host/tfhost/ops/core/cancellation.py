"""What stops a run early: a deadline, the limit on loop iterations, or another thread."""

from __future__ import annotations

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from numbers import Integral, Real
from typing import NamedTuple

from tfhost.errors import CancelledError, DeadlineExceededError, InvalidArgumentError

_NEVER = (1 << 63) - 1


class Limits(NamedTuple):
    """The executor reads these by position. The deadline is in `time.monotonic_ns()`."""

    deadline: int = _NEVER
    max_iterations: int = 1_000_000
    # For sessions that were given no number of threads. 0 is the default number.
    threads: int = 0


class _Current(threading.local):
    limits = Limits()
    event: threading.Event | None = None


current = _Current()


@contextmanager
def run_limits(
    *, timeout: float | None = None, max_iterations: int | None = None
) -> Iterator[None]:
    """Limits the sessions, signatures and traced functions that this thread runs in the block.

    After `timeout` seconds, a run raises `DeadlineExceededError` before its next kernel. An inner
    block cannot extend that. `max_iterations` replaces the limit of 1,000,000 for each loop.
    """
    limits = current.limits
    if timeout is not None:
        if not (isinstance(timeout, Real) and timeout >= 0):
            raise InvalidArgumentError(f"timeout must be 0 or more seconds, not {timeout!r}")
        deadline = time.monotonic_ns() + int(min(timeout * 1e9, _NEVER))
        limits = limits._replace(deadline=min(limits.deadline, deadline))
    if max_iterations is not None:
        if not (isinstance(max_iterations, Integral) and max_iterations >= 0):
            raise InvalidArgumentError(f"max_iterations must be 0 or more, not {max_iterations!r}")
        limits = limits._replace(max_iterations=min(int(max_iterations), _NEVER - 1))
    with limited_by(limits):
        yield


@contextmanager
def limited_by(limits: Limits) -> Iterator[None]:
    before, current.limits = current.limits, limits
    try:
        yield
    finally:
        current.limits = before


@contextmanager
def cancelled_by(event: threading.Event) -> Iterator[None]:
    before, current.event = current.event, event
    try:
        yield
    finally:
        current.event = before


def current_event() -> threading.Event | None:
    return current.event


def may_be_cancelled() -> bool:
    return current.event is not None or current.limits.deadline != _NEVER


def raise_if_cancelled() -> None:
    if current.event and current.event.is_set():
        raise CancelledError("it was cancelled")
    if time.monotonic_ns() >= current.limits.deadline:
        raise DeadlineExceededError("the run did not finish within its timeout")
