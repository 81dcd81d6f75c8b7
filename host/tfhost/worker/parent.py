"""In a worker: the process that it works for, which listens while a request is being served."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Iterator
from typing import Any

from tfhost.errors import FailedPreconditionError
from tfhost.plugins.channel import Channel
from tfhost.worker.messages import Asked, Entered, Left, Raised, Warned

_thread = threading.local()
# The channels whose requests are being served, with locks: a plugin's own threads share them.
_open: dict[Channel, threading.RLock] = {}


@contextlib.contextmanager
def attending(channel: Channel) -> Iterator[None]:
    """For as long as this thread serves a request."""
    _thread.channel = channel
    lock = _open[channel] = threading.RLock()
    try:
        yield
    finally:
        with lock:
            del _open[channel]


def notify(notice: Entered | Left | Warned) -> None:
    """Tells whoever waits for this thread, if anyone does."""
    channel = getattr(_thread, "channel", None)
    if channel in _open:
        with _open[channel], contextlib.suppress(OSError):
            channel.send(notice)


def ask(function: Callable[..., Any], *args: Any) -> Any:
    """Has the parent call `function(lent, *args)`, where `lent` is what it lends this worker."""
    own = getattr(_thread, "channel", None)
    for channel, lock in sorted(_open.copy().items(), key=lambda item: item[0] is not own):
        with lock:
            if _open.get(channel) is not lock:
                continue
            channel.send(Asked(function, args))
            answer = channel.recv()
        if isinstance(answer, Raised):
            raise answer.error
        return answer.value
    raise FailedPreconditionError("a worker can reach its parent only during a call from it")
