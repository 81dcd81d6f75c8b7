"""The first thing that a child process runs."""

from __future__ import annotations

import importlib
import os
import signal
import threading
import time

from tfhost.plugins.channel import Channel


def main(module: str, descriptor: int, parent: int) -> None:
    threading.Thread(target=_end_with_parent, args=[parent], daemon=True).start()
    os.set_inheritable(descriptor, False)
    importlib.import_module(module).serve(Channel(descriptor))


def _end_with_parent(parent: int) -> None:
    """Works while a plugin hangs. PR_SET_PDEATHSIG would follow a thread, not the process."""
    while os.getppid() == parent:
        time.sleep(0.25)
    os.killpg(0, signal.SIGKILL)
