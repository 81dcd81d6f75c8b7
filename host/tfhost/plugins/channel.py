"""Pickled messages between a process and its child."""

from __future__ import annotations

import pickle
import signal
import socket
from multiprocessing.connection import Connection


class Channel(Connection):
    """For one thread at a time. A lost peer is an `EOFError` or an `OSError`."""

    @classmethod
    def pair(cls) -> tuple[Channel, Channel]:
        first, second = socket.socketpair()
        for end in (first, second):
            end.setblocking(True)
        return cls(first.detach()), cls(second.detach())

    def send(self, obj: object) -> None:
        """Survives a lost peer even in a program that has restored SIGPIPE's default action."""
        data = pickle.dumps(obj, pickle.HIGHEST_PROTOCOL)  # The default would copy arrays twice.
        blocked = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGPIPE])
        try:
            self.send_bytes(data)
        except BrokenPipeError:
            signal.sigtimedwait([signal.SIGPIPE], 0)
            raise
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, blocked)

    # The inherited finalizer keeps the closed descriptor, which a later `close` would close again.
    __del__ = Connection.close
