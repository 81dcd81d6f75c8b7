"""Requests that run side by side, with a bound on how many are in flight."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from typing import TYPE_CHECKING, Generic, TypeVar

if TYPE_CHECKING:
    from concurrent.futures import Future, ThreadPoolExecutor

Item = TypeVar("Item")


class Window(Generic[Item]):
    """Calls that run on other threads, and whose results are taken in order."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._pool: ThreadPoolExecutor | None = None
        self.running: deque[Future[Item]] = deque()

    def __enter__(self) -> Window[Item]:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def is_full(self) -> bool:
        return len(self.running) >= self._size

    def start(self, function: Callable[..., Item], *arguments: object) -> None:
        if self._pool is None:
            from tfhost.fs.backends.fsspec.loop import InlineAtExit

            self._pool = InlineAtExit(self._size, "tfhost-transfer")
        self.running.append(self._pool.submit(function, *arguments))

    def take(self) -> Item:
        return self.running.popleft().result()

    def close(self) -> None:
        self.running.clear()
        if self._pool:
            self._pool.shutdown(cancel_futures=True)
