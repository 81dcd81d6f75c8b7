"""The worker's side: a thread for each channel that the parent hands over."""

from __future__ import annotations

import contextlib
import os
import pickle
import socket
import threading
import warnings
from collections.abc import Iterator
from typing import Any

from tfhost.abi import calls
from tfhost.plugins import requests
from tfhost.plugins.channel import Channel
from tfhost.plugins.trace import trace_while_alive
from tfhost.worker import parent
from tfhost.worker.messages import Entered, Left, Raised, Request, Returned, Warned


class _Server:
    def __init__(self) -> None:
        self._objects: dict[int, Any] = {}
        self._directory: str | None = None

    def answer_all(self, channel: Channel) -> None:
        with contextlib.closing(channel), contextlib.suppress(EOFError, OSError):
            while True:
                self._answer_one(channel)

    def _answer_one(self, channel: Channel) -> None:
        data = channel.recv_bytes()
        try:
            with parent.attending(channel):
                result = self._perform(pickle.loads(data))
            channel.send(Returned(result))
        except Exception as error:
            channel.send(Raised.of(error))

    def _perform(self, request: Request) -> Any:
        for number in request.released:
            self._objects.pop(number, None)
        if request.directory and request.directory != self._directory:
            os.chdir(request.directory)
            self._directory = request.directory
        action, args = request.action, request.args
        if request.target is not None:
            args = self._objects[request.target], *args
        if isinstance(action, str):
            action, args = getattr(args[0], action), args[1:]
        result = action(*args, **request.kwargs)
        if request.keep_as is None:
            return result
        self._objects[request.keep_as] = result
        return None


@contextlib.contextmanager
def _announce(call: calls.Call) -> Iterator[None]:
    loading = call.function == "dlopen" or call.function.startswith("TF_Init")
    parent.notify(Entered(call.library, str(call), loading))
    try:
        yield
    finally:
        parent.notify(Left())


def _pass_on_warning(message: Warning | str, category: type[Warning], *_: Any, **__: Any) -> None:
    parent.notify(Warned(category, str(message)))


def serve(control: Channel) -> None:
    """Returns when the parent hangs up, so that the process exits as any other would."""
    server = _Server()
    calls.watchers.append(_announce)
    requests.ask_parent = parent.ask
    warnings.showwarning = _pass_on_warning
    warnings.simplefilter("always")  # The parent's filters decide.
    if control.recv()["trace"]:
        trace_while_alive(server)
    receiver = socket.socket(fileno=os.dup(control.fileno()))
    with receiver, contextlib.suppress(ConnectionError):
        while descriptors := socket.recv_fds(receiver, 1, 1)[1]:
            os.set_inheritable(descriptors[0], False)
            channel = Channel(descriptors[0])
            threading.Thread(target=server.answer_all, args=[channel], daemon=True).start()
