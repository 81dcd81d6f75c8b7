"""Bounded retries, with exponential back-off, of failures that may pass."""

from __future__ import annotations

import random
import time
from collections.abc import Callable
from typing import cast

from tfhost.errors import (
    AlreadyExistsError,
    DeadlineExceededError,
    NotFoundError,
    OpError,
    UnavailableError,
)
from tfhost.fs.backend import Backend, Reader
from tfhost.fs.failures import StalledError
from tfhost.fs.layers.base import Arguments, Layer, Result, stat_of, tag_of

_FIRST_DELAY = 0.1
_LONGEST_DELAY = 5.0
# A failure that took this many seconds has been through the store's own retries already.
_PATIENCE = 15.0

# On a retry these mean that the first attempt worked, and only its answer was lost.
_ALREADY_DONE: dict[str, type[OpError]] = {
    "delete_file": NotFoundError,
    "delete_dir": NotFoundError,
    "delete_recursively": NotFoundError,
    "create_dir": AlreadyExistsError,
}


def retried(
    request: Callable[[], Result],
    retries: int,
    sleep: Callable[[float], None] = time.sleep,
    already_done: type[OpError] | tuple[()] = (),
) -> Result:
    """Makes a request, and up to `retries` more while its failure is of a kind that may pass."""
    give_up_at = time.monotonic() + _PATIENCE
    attempt = 0
    while True:
        try:
            return request()
        except StalledError:
            raise
        except (UnavailableError, DeadlineExceededError) as error:
            if attempt == retries or time.monotonic() > give_up_at:
                if attempt:
                    raise type(error)(f"{error} (tried {attempt + 1} times)") from error
                raise
        except OpError as error:
            if attempt and isinstance(error, already_done):
                return cast(Result, None)
            raise
        delay = min(_FIRST_DELAY * 2**attempt, _LONGEST_DELAY) * _jitter.uniform(0.5, 1)
        give_up_at += delay
        attempt += 1
        sleep(delay)


class Retrying(Layer):
    """Retries reads and operations on paths. An append is never repeated: it may have landed."""

    def __init__(
        self, inner: Backend, retries: int, sleep: Callable[[float], None] = time.sleep
    ) -> None:
        super().__init__(inner)
        self._retries = retries
        self._sleep = sleep

    def _call(
        self, operation: str, method: Callable[[*Arguments], Result], *arguments: *Arguments
    ) -> Result:
        already_done = _ALREADY_DONE.get(operation, ())
        return retried(lambda: method(*arguments), self._retries, self._sleep, already_done)

    def open_reader(self, uri: str) -> Reader:
        return _RetryingReader(self, super().open_reader(uri))


# Not the shared generator, which a program may have seeded for results of its own.
_jitter = random.SystemRandom()


class _RetryingReader:
    def __init__(self, layer: Retrying, inner: Reader) -> None:
        self._call = layer._call
        self._inner = inner
        self.stat = stat_of(inner)
        self.tag = tag_of(inner)

    def read(self, offset: int, size: int) -> bytes:
        return self._call("read", self._inner.read, offset, size)

    def read_into(self, offset: int, buffer: memoryview) -> int:
        return self._call("read", self._inner.read_into, offset, buffer)

    def close(self) -> None:
        self._inner.close()
