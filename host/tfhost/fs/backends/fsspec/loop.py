"""Lets an asynchronous filesystem save the files that are still open when Python exits."""

from __future__ import annotations

import functools
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop


class InlineAtExit(ThreadPoolExecutor):
    """Thread pools refuse work before exit handlers run, and an upload needs the loop's."""

    def submit(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        try:
            return super().submit(function, *args, **kwargs)
        except RuntimeError:
            future: Future[Any] = Future()
        try:
            future.set_result(function(*args, **kwargs))
        except Exception as error:
            future.set_exception(error)
        return future


@functools.cache
def keep_working_at_exit(loop: AbstractEventLoop | None) -> None:
    if loop is not None:
        loop.set_default_executor(InlineAtExit())
