"""In a worker: the process that it works for, as seen from the thread that serves a request."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable
from typing import Any

from tfhost.errors import FailedPreconditionError
from tfhost.plugins.channel import Channel
from tfhost.worker.messages import Asked, Entered, Left, Raised, Warned

_thread = threading.local()


def attend(channel: Channel) -> None:
    _thread.channel = channel


def notify(notice: Entered | Left | Warned) -> None:
    """Tells whoever waits for this thread, if anyone does."""
    if channel := getattr(_thread, "channel", None):
        with contextlib.suppress(OSError):
            channel.send(notice)


def ask(function: Callable[..., Any], *args: Any) -> Any:
    """Has the parent call `function(lent, *args)`, where `lent` is what it lends this worker."""
    channel = getattr(_thread, "channel", None)
    if channel is None:
        raise FailedPreconditionError("only the thread that serves a request can reach the parent")
    channel.send(Asked(function, args))
    answer = channel.receive()
    if isinstance(answer, Raised):
        raise answer.error
    return answer.value
