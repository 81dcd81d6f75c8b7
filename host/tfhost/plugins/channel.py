"""Pickled messages over a socket between a process and its child."""

from __future__ import annotations

import pickle
import socket
import struct
from typing import Any

_LENGTH = struct.Struct("=Q")


class Channel:
    """For one thread at a time. A lost peer is an `EOFError` or a `ConnectionError`."""

    def __init__(self, connection: socket.socket) -> None:
        connection.settimeout(None)
        self.socket = connection

    def send(self, message: object) -> None:
        data = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
        if len(data) < 1 << 16:
            self.socket.sendall(_LENGTH.pack(len(data)) + data, socket.MSG_NOSIGNAL)
        else:
            self.socket.sendall(_LENGTH.pack(len(data)), socket.MSG_NOSIGNAL)
            self.socket.sendall(data, socket.MSG_NOSIGNAL)

    def receive(self) -> Any:
        return pickle.loads(self.receive_pickled())

    def receive_pickled(self) -> bytearray:
        (length,) = _LENGTH.unpack(self._receive_exactly(_LENGTH.size))
        return self._receive_exactly(length)

    def _receive_exactly(self, size: int) -> bytearray:
        data = bytearray(size)
        rest = memoryview(data)
        while rest:
            count = self.socket.recv_into(rest)
            if not count:
                raise EOFError
            rest = rest[count:]
        return data

    def close(self) -> None:
        self.socket.close()
