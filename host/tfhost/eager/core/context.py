"""One thread's current trace, tapes, device and asynchronous queue."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tfhost.eager.core.devices import Device
    from tfhost.eager.core.recording import Recording
    from tfhost.eager.tracing.trace import Trace


class _Context(threading.local):
    # While it is set, ops are added to it instead of being run.
    trace: Trace | None = None
    tapes: tuple[Recording, ...] = ()
    device: Device | None = None
    # In asynchronous mode, what runs the ops of this process.
    queue: Device | None = None


context = _Context()


@contextmanager
def changed(**fields: object) -> Iterator[None]:
    before = {name: getattr(context, name) for name in fields}
    vars(context).update(fields)
    try:
        yield
    finally:
        vars(context).update(before)
