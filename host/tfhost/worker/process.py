"""One worker process, from its start to its end."""

from __future__ import annotations

import contextlib
import os
import socket
import threading
import warnings
from collections import deque
from collections.abc import Mapping
from typing import Any

from tfhost.errors import PluginError
from tfhost.plugins.channel import Channel
from tfhost.plugins.child import Child, ChildLostError
from tfhost.plugins.limits import CALL_LIMIT, LOAD_LIMIT
from tfhost.worker.messages import Action, Asked, Entered, Left, Raised, Request, Returned, Warned


class WorkerLostError(PluginError):
    """The worker crashed or hung during a call."""


class WorkerProcess:
    """Threads may call at once: each gets a channel, and with it a thread of the worker."""

    def __init__(
        self,
        label: str,
        *,
        real_names: bool,
        trace: bool,
        lent: object,
        variables: Mapping[str, str] | None = None,
    ) -> None:
        self._label = label
        self._lent = lent
        self._owner = os.getpid()
        self._child = Child(
            "tfhost.worker.server", real_names=real_names, echo=True, variables=variables
        )
        self._child.send(self._child.channel, {"trace": trace})
        # From here on, the first channel only carries the descriptors of new ones.
        self._control = socket.socket(fileno=os.dup(self._child.channel.fileno()))
        self._child.channel.close()
        self._lock = threading.RLock()
        self._idle: list[Channel] = []
        self._callers = 0
        self._closed = False
        self._has_abandoned_call = False
        self.fate = ""  # How it ended, once it has.
        self.released: deque[int] = deque()

    @property
    def pid(self) -> int:
        return self._child.pid

    @property
    def is_inherited(self) -> bool:
        """Whether this is a forked child's view of its parent's worker."""
        return os.getpid() != self._owner

    def is_usable(self) -> bool:
        return not self.fate and not self.is_inherited and self._child.is_alive()

    def request(
        self,
        target: int | None,
        action: Action,
        args: tuple[Any, ...],
        kwargs: Mapping[str, Any],
        keep_as: int | None = None,
    ) -> Any:
        if self.is_inherited:
            raise WorkerLostError(f"{self._label}: its worker stayed with the process that forked")
        calls: list[Entered] = []
        with self._lock:
            if self.fate:
                raise WorkerLostError(f"{self._label}: its worker {self.fate}")
            self._callers += 1
            released = [self.released.popleft() for _ in range(len(self.released))]
        try:
            request = Request(target, action, args, kwargs, keep_as, released, _directory())
            answer = self._exchange(request, calls)
        except ChildLostError as lost:
            self.fate = lost.fate
            culprit = calls[-1].library if calls else self._label
            activity = f"in {calls[-1].call}" if calls else "between calls to plugins"
            raise WorkerLostError(f"{culprit}: {lost.during(activity)}") from None
        finally:
            with self._lock:
                self._callers -= 1
                self._close_if_done()
        if isinstance(answer, Raised):
            raise answer.error
        return answer.value

    def stop(self) -> int | None:
        """Lets the worker close its files and exit. Returns its exit status."""
        if self.is_inherited:
            self._close_descriptors()
            return None
        if not self.fate:
            with contextlib.suppress(OSError):
                self._control.shutdown(socket.SHUT_WR)
            # After Ctrl-C, the call that was interrupted may well be one that never returns.
            self.fate = self._child.end(grace=2 if self._has_abandoned_call else CALL_LIMIT.seconds)
        with self._lock:
            self._close_if_done()
        return self._child.exit_status

    def exit_report(self, activity: str) -> str:
        """How the worker ended, with its last output."""
        return ChildLostError(self.fate, self._child.last_output()).during(activity)

    def _exchange(self, request: Request, calls: list[Entered]) -> Returned | Raised:
        channel = self._take_channel()
        warned = []
        try:
            self._child.send(channel, request)
            while True:
                # Only time inside a plugin counts: the host's own work may take what it needs.
                limit = (LOAD_LIMIT if calls[-1].loading else CALL_LIMIT) if calls else None
                match message := self._child.receive(channel, limit):
                    case Entered():
                        calls.append(message)
                    case Left():
                        calls.pop()
                    case Warned():
                        warned.append(message)
                    case Asked():
                        self._child.send(channel, self._answer(message))
                    case Returned() | Raised():
                        break
        except BaseException:
            self._has_abandoned_call = True
            channel.close()  # Its answer may still come, and must not meet the next request.
            raise
        self._idle.append(channel)
        for notice in warned:
            warnings.warn(notice.message, notice.category, stacklevel=2)
        return message

    def _answer(self, question: Asked) -> Returned | Raised:
        try:
            return Returned(question.function(self._lent, *question.args))
        except Exception as error:
            return Raised.of(error)

    def _take_channel(self) -> Channel:
        with contextlib.suppress(IndexError):
            return self._idle.pop()
        ours, theirs = Channel.pair()
        # If the worker is gone, the first use of the channel reports it.
        with theirs, contextlib.suppress(ConnectionError):
            socket.send_fds(self._control, [b"."], [theirs.fileno()], socket.MSG_NOSIGNAL)
        return ours

    def _close_if_done(self) -> None:
        """A descriptor that another thread still polls must not be closed and reused."""
        if self.fate and not self._callers:
            self._close_descriptors()

    def _close_descriptors(self) -> None:
        while self._idle:
            self._idle.pop().close()
        if not self._closed:
            self._closed = True
            self._control.close()
            self._child.close_descriptors()


def _directory() -> str | None:
    try:
        return os.getcwd()
    except FileNotFoundError:
        return None
