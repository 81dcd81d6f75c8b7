"""The first thing that a child process runs."""

from __future__ import annotations

import importlib
import os
import signal
import socket
import threading
import time

from tfhost.abi import installed
from tfhost.plugins.channel import Channel


def main(module: str, descriptor: str, parent: str, real_names: str) -> None:
    threading.Thread(target=_end_with_parent, args=[int(parent)], daemon=True).start()
    if real_names:
        import ctypes

        # Before tfhost._native, which would bring in the runtime with private names alone.
        ctypes.CDLL(installed.REAL_RUNTIME, os.RTLD_GLOBAL)
    connection = socket.socket(fileno=int(descriptor))
    connection.set_inheritable(False)
    importlib.import_module(module).serve(Channel(connection))


def _end_with_parent(parent: int) -> None:
    """Works while a plugin hangs. PR_SET_PDEATHSIG would follow a thread, not the process."""
    while os.getppid() == parent:
        time.sleep(0.25)
    os.killpg(0, signal.SIGKILL)
