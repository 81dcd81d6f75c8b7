"""The threads, progress and failures of one transfer."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, TypeVar

from tfhost.errors import Code, OpError
from tfhost.fs.failures import as_os_error
from tfhost.fs.window import Window

if TYPE_CHECKING:
    from tfhost.fs.router import Router
    from tfhost.fs.transfer.entries import Task

Item = TypeVar("Item")

# Told a number of bytes.
Progress = Callable[[int], object]

CONNECTIONS = 32

# After one of these, the other files would only fail in the same way.
_FATAL = {Code.RESOURCE_EXHAUSTED, Code.UNAVAILABLE, Code.DEADLINE_EXCEEDED, Code.UNAUTHENTICATED}
_MOST_FAILURES_IN_A_ROW = 100
_MOST_FAILURES_SHOWN = 20


def no_progress(_count: int) -> None:
    pass


class _Stopped(BaseException):
    """Ends a thread's work because another thread has failed, or the user has interrupted."""


class Job:
    """Goes on past a file that fails, and raises when its `with` block ends.

    `progress` is told of bytes as they are copied, `on_found` of files that are to be copied, and
    `on_copied` of each that has been. They are called by one thread at a time.
    """

    def __init__(
        self,
        router: Router,
        progress: Progress = no_progress,
        *,
        on_found: Callable[[Sequence[Task]], object] = lambda _tasks: None,
        on_copied: Callable[[Task], object] | None = None,
        connections: int = CONNECTIONS,
    ) -> None:
        self.router = router
        self.on_found = on_found
        self._on_copied = on_copied
        self.enters_links = True
        self.connections = connections
        # How many parts of one file may be in flight.
        self.window = 1
        self.failures: list[OpError] = []
        self._progress = progress
        self._lock = threading.Lock()
        self._failures_in_a_row = 0
        self._stopped = False

    def __enter__(self) -> Job:
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        if isinstance(error, OpError):
            self.failures.append(error)
        elif error is not None:
            return
        self.require_success()

    def require_success(self) -> None:
        messages = list(dict.fromkeys(map(str, self.failures)))
        if len(messages) == 1:
            raise as_os_error(self.failures[0])
        if messages:
            lines = messages[:_MOST_FAILURES_SHOWN]
            if more := len(messages) - len(lines):
                lines.append(f"and {more} more")
            text = "\n  ".join([f"{len(messages)} failures:", *lines])
            raise as_os_error(type(self.failures[0])(text))

    def advance(self, count: int) -> None:
        if self._stopped:
            raise _Stopped
        with self._lock:
            self._progress(count)

    def copied(self, task: Task) -> None:
        if self._on_copied:
            with self._lock:
                self._on_copied(task)

    @contextmanager
    def attempt(self) -> Iterator[None]:
        """Notes a failure of the block, and lets the job go on."""
        try:
            yield
        except OpError as error:
            self._note(error)

    @contextmanager
    def apart(self) -> Iterator[None]:
        """Gives the block a list of failures of its own, which it must raise or lose."""
        earlier, self.failures = self.failures, []
        try:
            yield
        finally:
            self.failures = earlier

    def _note(self, error: OpError) -> None:
        if error.code in _FATAL:
            raise error
        self.failures.append(error)

    def each(self, action: Callable[[Item], object], items: Sequence[Item], threads: int) -> None:
        """Attempts `action` on every item. Nothing is still running when this returns or raises."""
        remaining = iter(items)
        fatal: list[BaseException] = []

        def work() -> None:
            try:
                for item in remaining:
                    if self._stopped:
                        return
                    try:
                        action(item)
                        self._failures_in_a_row = 0
                    except OpError as error:
                        self._failures_in_a_row += error.code != Code.NOT_FOUND
                        if self._failures_in_a_row > _MOST_FAILURES_IN_A_ROW:
                            raise
                        self._note(error)
            except BaseException as error:
                fatal.append(error)
                self._stopped = True

        try:
            if min(threads, len(items)) > 1:
                self._on_threads(work, min(threads, len(items)))
            else:
                work()
        finally:
            self._stopped = False
        if fatal:
            raise fatal[0]

    def _on_threads(self, work: Callable[[], None], count: int) -> None:
        from concurrent.futures import wait

        with Window[None](count) as window:
            try:
                for _ in range(count):
                    window.start(work)
                wait(window.running)
            except BaseException:
                self._stopped = True
                raise
