"""Tracks a filesystem library's open files and calls, so that forks and the exit are safe."""

from __future__ import annotations

import functools
import os
import re
import threading
import warnings
import weakref
from collections.abc import Callable
from typing import Any, Literal, Protocol

from tfhost import lifecycle
from tfhost.abi.binding import is_tensorflow_library
from tfhost.abi.calls import Gate
from tfhost.abi.elf import SharedLibrary
from tfhost.abi.native import CData, lib
from tfhost.errors import Error, FailedPreconditionError, TfhostWarning

# A child inherits no threads, and must not talk over its parent's connections.
_STARTS_THREADS_OR_CONNECTS = re.compile(
    r"(pthread|thrd)_create|TF_StartThread|.*_M_start_thread.*|socket(pair)?|popen|fork"
    r"|posix_spawnp?|dlopen|TF_LoadSharedLibrary|aio_.*|TFHost_.*"
)
_LOCKS = re.compile(r"(pthread|mtx|sem)_.*|syscall|sched_yield|__cxa_guard_acquire|.*5mutex.*")
_SYSTEM_LIBRARY = re.compile(r"ld-.*|lib(c|m|dl|rt|pthread|gcc_s|stdc\+\+|z|asan|ubsan)\.so.*")


class Handle(Protocol):
    @property
    def is_busy(self) -> bool: ...
    def close(self) -> None: ...
    def forked(self) -> None:
        """Called in a forked child, where the threads that were using it are gone."""


class FilesystemGate(Gate):
    """Refuses calls once the process is exiting, and in a forked child where they may hang."""

    def __init__(self, library: str) -> None:
        super().__init__(library)
        self.fork_hazard = _fork_hazard(SharedLibrary.at(library))
        self.is_stranded = False
        self.refusal = ""
        self.lock = threading.Lock()
        self.cleanups: list[Callable[[Gate], None]] = []
        self.unreleased: set[CData] = set()  # Files and regions that have had no cleanup.
        self._handles: weakref.WeakValueDictionary[int, Handle] = weakref.WeakValueDictionary()
        self._calls: list[str] = []  # Appending and popping are atomic.
        self.real_path = os.path.realpath(library)
        _libraries.append(self)
        lifecycle.after_fork(self._forked)
        lifecycle.at_exit(lifecycle.Phase.PLUGINS, self._exit)

    def call(
        self, function: str, subject: str, trampoline: CData, *args: object, detail: str = ""
    ) -> Any:
        calls = self._calls
        calls.append(function)
        try:
            if self.refusal:
                raise FailedPreconditionError(f"{subject or self.library}: {self.refusal}")
            return super().call(function, subject, trampoline, *args, detail=detail)
        finally:
            calls.pop()

    def keep(self, handle: Handle, file: CData) -> None:
        self.unreleased.add(file)
        self._handles[id(handle)] = handle

    def _open_handles(self) -> list[Handle]:
        return [handle for reference in self._handles.valuerefs() if (handle := reference())]

    def _is_busy(self) -> bool:
        return bool(self._calls) or any(handle.is_busy for handle in self._open_handles())

    def _forked(self) -> None:
        if self.fork_hazard == "threads" or (self.fork_hazard == "locks" and self._is_busy()):
            self.is_stranded = True
            self.refusal = f"{self.library} was loaded before a fork, and could hang in the child"
        self.lock = threading.Lock()
        self._calls = []
        for handle in self._open_handles():
            handle.forked()

    def _exit(self) -> None:
        # An SDK's destructors abort, or wait for ever, unless everything was cleaned up.
        if not self.shut_down() and self.fork_hazard:
            lib.tfhost_skip_destructors_at_exit()

    def shut_down(self) -> bool:
        """Closes the files and then the filesystems. False if something is still in use."""
        if self.is_stranded:
            return False
        for handle in self._open_handles():
            if not handle.is_busy:
                _warning_on_failure(handle.close)
        self.refusal = "the process is exiting"
        if self._calls or self.unreleased:
            return False
        for cleanup in self.cleanups:
            _warning_on_failure(functools.partial(cleanup, Gate(self.library)))
        return True


def _warning_on_failure(finish: Callable[[], None]) -> None:
    try:
        finish()
    except Error as error:
        warnings.warn(f"at exit: {error}", TfhostWarning, stacklevel=1)


def _fork_hazard(library: SharedLibrary) -> Literal["threads", "locks"] | None:
    """What a fork could break, judged by the imports. An unknown dependency may have threads."""
    imports = [symbol.text for symbol in library.imports]
    linked = [name.text for name in library.needed if not is_tensorflow_library(name.text)]
    if any(map(_STARTS_THREADS_OR_CONNECTS.fullmatch, imports)):
        return "threads"
    if not all(map(_SYSTEM_LIBRARY.fullmatch, linked)):
        return "threads"
    return "locks" if any(map(_LOCKS.fullmatch, imports)) else None


_libraries: list[FilesystemGate] = []


def gate_of(path: str) -> FilesystemGate | None:
    """None unless the library is loaded in this process. A forked child inherits its gates."""
    real_path = os.path.realpath(path)
    return next((each for each in reversed(_libraries) if each.real_path == real_path), None)


def is_stranded(path: str) -> bool:
    """Whether a fork has left this process with a copy of the library that it cannot use."""
    gate = gate_of(path)
    return gate is not None and gate.is_stranded
