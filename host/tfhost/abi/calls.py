"""The one place where Python calls a plugin: a status becomes an exception, and watchers see it."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

from tfhost.abi.native import CData, ffi, lib
from tfhost.errors import Error, PluginError, from_code


class Call(NamedTuple):
    library: str
    function: str
    arguments: str

    def __str__(self) -> str:
        return f"{self.function}({self.arguments})"


Watcher = Callable[[Call], contextlib.AbstractContextManager[None]]

# Context managers that wrap every plugin call in the process, for tracing and for workers.
watchers: list[Watcher] = []


class _Answers(threading.local):
    """What a plugin last gave this thread, before the host made anything of it."""

    latest: tuple[int, object] | None = None  # The status code and the returned value.


# Set only while there are watchers, who can read it as a call ends.
answers = _Answers()


@contextlib.contextmanager
def watched(call: Call) -> Iterator[None]:
    """Shows the watchers a call that does not go through `Gate.call`."""
    with contextlib.ExitStack() as stack:
        for watcher in tuple(watchers):
            stack.enter_context(watcher(call))
        yield


class Gate:
    """Makes the calls into one library, and names it when they go wrong."""

    def __init__(self, library: str) -> None:
        self.library = library

    def call(
        self, function: str, subject: str, trampoline: CData, *args: object, detail: str = ""
    ) -> Any:
        """Returns `trampoline(*args, status)`, or raises what the status says.

        `function` is the name of the slot. `subject`, such as a URI, goes in front of the plugin's
        message. Watchers get it as the call's arguments, followed by `detail`.
        """
        if not watchers:
            return self._call(function, subject, trampoline, args)
        arguments = ", ".join(filter(None, (subject, detail)))
        with watched(Call(self.library, function, arguments)):
            return self._call(function, subject, partial(_recording, trampoline), args)

    def _call(self, function: str, subject: str, trampoline: CData, args: tuple[Any, ...]) -> Any:
        status = lib.TF_NewStatus()
        try:
            result = trampoline(*args, status)
            if lib.TF_GetCode(status):
                raise self.error(function, subject, status)
            return result
        finally:
            lib.TF_DeleteStatus(status)

    def error(self, function: str, subject: str, status: CData) -> Error:
        """The exception for a status that is not OK."""
        message = status_message(status) or f"{function} failed"
        if lib.tfhost_status_threw(status):
            return self.breach(function, subject, f"threw {message}")
        # TF_SetStatusFromIOError starts with the path, which the subject has already.
        context, separator, reason = message.rpartition("; ")
        if separator and subject.endswith(context):
            message = reason
        return from_code(lib.TF_GetCode(status), f"{subject}: {message}" if subject else message)

    def breach(self, function: str, subject: str, what: str) -> PluginError:
        """The exception for a call that broke the ABI's contract."""
        return PluginError(f"{self.library}: {function}({subject}) {what}")


def _recording(trampoline: CData, *args: object) -> Any:
    result = trampoline(*args)
    answers.latest = lib.TF_GetCode(args[-1]), result
    return result


def status_message(status: CData) -> str:
    return str(ffi.string(lib.TF_Message(status)), "utf-8", "backslashreplace")
