"""What tfhost does when the process exits or forks. No other module registers with Python for it.

A hook that is a bound method does not keep its object alive, and goes when the object does.
"""

from __future__ import annotations

import atexit
import contextlib
import enum
import os
import types
import weakref
from collections.abc import Callable
from typing import Protocol

Hook = Callable[[], object]


class Phase(enum.Enum):
    """The steps of an exit, in order. Each may still use what the later ones shut down."""

    BRIDGE = enum.auto()  # TensorFlow stops calling Python.
    FILES = enum.auto()  # Files that were left open are saved.
    WORKERS = enum.auto()  # Worker processes exit.
    PLUGINS = enum.auto()  # Filesystem plugins in this process are cleaned up.
    REQUESTS = enum.auto()  # Plugins stop calling Python.


class _Lock(Protocol):
    def acquire(self) -> bool: ...
    def release(self) -> None: ...


class _Hooks:
    def __init__(self) -> None:
        self._hooks: dict[object, Hook] = {}

    def add(self, hook: Hook) -> None:
        hooks, key = self._hooks, object()
        if isinstance(hook, types.MethodType):
            # Not weakref.WeakMethod, whose callback fails noisily as the interpreter shuts down.
            owner, function = weakref.ref(hook.__self__, lambda _: hooks.pop(key)), hook.__func__
            hooks[key] = lambda: (alive := owner()) is not None and function(alive)
        else:
            hooks[key] = hook

    def __call__(self) -> None:
        """The newest goes first, since it may use what an older one shuts down."""
        _call_all(list(reversed(self._hooks.copy().values())))


def _call_all(hooks: list[Hook]) -> None:
    """Calls them in order. One that raises does not stop the rest."""
    with contextlib.ExitStack() as stack:
        for hook in reversed(hooks):
            stack.callback(hook)


_exit_hooks = {phase: _Hooks() for phase in Phase}
_child_hooks = _Hooks()


def at_exit(phase: Phase, hook: Hook) -> None:
    """Calls `hook` in its phase, after all of the program's own `atexit` handlers."""
    _exit_hooks[phase].add(hook)


def run_early(phase: Phase) -> None:
    """Also runs a phase before the `atexit` handlers that exist now, so its hooks run twice.

    This is for a phase that needs a library, such as s3fs, which has its own exit handler.
    """
    atexit.unregister(_exit_hooks[phase])
    atexit.register(_exit_hooks[phase])


def after_fork(hook: Hook) -> None:
    """Calls `hook` in each forked child, which has none of its parent's other threads."""
    _child_hooks.add(hook)


def hold_during_fork(lock: _Lock) -> None:
    """Makes a fork wait for a lock, so that the child never sees what it guards half changed."""
    os.register_at_fork(
        before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release
    )


class _AfterAllHandlers:
    """Runs the phases. `atexit` cannot put a handler last, but frees them all when it is done."""

    def __init__(self) -> None:
        self._process = os.getpid()

    def __call__(self) -> None:
        self._process = os.getpid()

    def __del__(self) -> None:
        # multiprocessing also frees the handlers, uncalled, when it starts a forked child.
        if self._process == os.getpid():
            _call_all(list(_exit_hooks.values()))


atexit.register(_AfterAllHandlers())
os.register_at_fork(after_in_child=_child_hooks)
