"""A worker that starts again after a fault, and objects that live in it."""

from __future__ import annotations

import itertools
import os
import threading
import warnings
import weakref
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from tfhost import lifecycle
from tfhost.errors import TfhostWarning
from tfhost.worker.messages import Action
from tfhost.worker.process import WorkerProcess

_numbers = itertools.count()


class Worker:
    """Its process starts with the first call, and ends when nothing refers to this any more.

    `lent` is what the functions that it asks this process to run receive first.
    `variables` are added to its environment.
    """

    def __init__(
        self,
        label: str,
        *,
        real_names: bool,
        trace: bool,
        lent: object = None,
        variables: Mapping[str, str] | None = None,
    ) -> None:
        self.label = label
        self._start = partial(
            WorkerProcess, label, real_names=real_names, trace=trace, lent=lent, variables=variables
        )
        self._process: WorkerProcess | None = None
        self.lock = threading.RLock()
        lifecycle.at_exit(lifecycle.Phase.WORKERS, self.stop)
        lifecycle.after_fork(self._leave_to_parent)

    def process(self) -> WorkerProcess:
        with self.lock:
            previous = self._process
            if previous and previous.is_usable():
                return previous
            unnoticed = previous and not previous.fate and not previous.is_inherited
            self.stop()
            process = self._process = self._start()
        if previous and unnoticed:
            message = f"{self.label}: its worker {previous.fate} while idle, and was started again"
            warnings.warn(message, TfhostWarning, stacklevel=2)
        return process

    def is_running(self) -> bool:
        process = self._process
        return process is not None and process.is_usable()

    def call(self, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """Runs a function, which must be importable by name, in the worker."""
        return self.process().request(None, function, args, kwargs)

    def stop(self) -> None:
        process, self._process = self._process, None
        if process:
            process.stop()

    def _leave_to_parent(self) -> None:
        self.lock = threading.RLock()
        self.stop()

    __del__ = stop


class RemoteObject:
    """The result of a call, kept in one worker process and lost with it."""

    def __init__(
        self, process: WorkerProcess, target: int | None, action: Action, *args: Any
    ) -> None:
        self.process = process
        self.number = next(_numbers)
        self._release = weakref.finalize(self, process.released.append, self.number)
        self._release.atexit = False
        process.request(target, action, args, {}, keep_as=self.number)

    def call(self, action: Action, *args: Any, **kwargs: Any) -> Any:
        return self.process.request(self.number, action, args, kwargs)

    def close(self) -> None:
        """Closes the object, unless it is lost. A garbage cycle may have released it already."""
        if self.process.is_usable():
            if self._release.alive:
                self.call("close")
            else:
                self.process.request(None, os.getpid, (), {})  # Any request delivers the release.

    def keep(self, action: Action, *args: Any) -> RemoteObject:
        return RemoteObject(self.process, self.number, action, *args)


class RecreatedObject:
    """An object in a worker that `make` makes now, and again in each new process."""

    def __init__(self, worker: Worker, make: Callable[[WorkerProcess], RemoteObject]) -> None:
        self._worker = worker
        self._make = make
        self.latest = make(worker.process())

    def current(self) -> RemoteObject:
        with self._worker.lock:
            process = self._worker.process()
            if self.latest.process is not process:
                self.latest = self._make(process)
            return self.latest

    def call(self, action: Action, *args: Any, **kwargs: Any) -> Any:
        return self.current().call(action, *args, **kwargs)
