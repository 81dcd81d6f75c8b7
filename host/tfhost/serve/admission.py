"""What every request goes through, on either protocol: limits, its deadline, and the metrics."""

from __future__ import annotations

import asyncio
import math
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING, ParamSpec, TypeVar

from tfhost.errors import Code, DeadlineExceededError, ResourceExhaustedError
from tfhost.serve.failures import as_error

if TYPE_CHECKING:
    from tfhost.serve.manager import Manager

_P = ParamSpec("_P")
_T = TypeVar("_T")

# All requests in flight may hold this many times the size of the largest.
_LARGEST_REQUESTS_AT_ONCE = 4
# More than this is converted on a thread, so that other requests are not held up.
_SMALL_BYTES = 64 << 10


class TooLargeError(ResourceExhaustedError):
    """HTTP's 413: unlike a busy server's refusal, trying again will not help."""


class Call:
    """One request. Its `deadline` is in `time.monotonic()`."""

    def __init__(self, deadline: float = math.inf, admission: Admission | None = None) -> None:
        self.deadline = deadline
        self.size = 0
        self.max_size = admission.max_request_bytes if admission else math.inf
        self._admission = admission

    def hold(self, size: int) -> None:
        """Counts bytes that the request keeps in memory until it is answered."""
        self.size += size
        if admission := self._admission:
            admission.held_bytes += size
            if admission.held_bytes > _LARGEST_REQUESTS_AT_ONCE * self.max_size:
                raise ResourceExhaustedError("the server holds too many large requests; try again")

    def expand_to(self, size: int) -> None:
        """Announces what the inputs will take. A few bytes may ask for a value to be repeated."""
        if size > self.max_size:
            raise TooLargeError(
                f"the inputs would take {size:,} bytes, and the limit is {self.max_size:,}"
            )
        self.hold(max(0, size - self.size))


class Admission:
    def __init__(self, manager: Manager, max_request_bytes: int) -> None:
        self._manager = manager
        self.max_request_bytes = max_request_bytes
        self.held_bytes = 0
        self.in_flight = 0
        manager.metrics.in_flight.set_function(lambda: self.in_flight)

    @asynccontextmanager
    async def admit(
        self, model: str, method: str, protocol: str, timeout: float | None
    ) -> AsyncIterator[Call]:
        """Whatever the block raises comes out as an `Error` that is fit to send."""
        start = time.monotonic()
        call = Call(math.inf if timeout is None else start + timeout, self)
        code = Code.CANCELLED
        self.in_flight += 1
        try:
            async with asyncio.timeout(timeout) as timer:
                yield call
            code = Code.OK
        except Exception as cause:
            late = DeadlineExceededError("the request was not answered within its deadline")
            error = late if timer.expired() else as_error(cause)
            code = error.code
            raise error from None
        finally:
            self.in_flight -= 1
            self.held_bytes -= call.size
            # A client must not be able to make a series for each name that it thinks of.
            labels = model if model in self._manager.models else "", method, protocol
            self._manager.metrics.requests.labels(*labels, code.name).inc()
            self._manager.metrics.latency.labels(*labels).observe(time.monotonic() - start)


async def convert(size: int, work: Callable[_P, _T], *args: _P.args, **kwargs: _P.kwargs) -> _T:
    """Calls `work`, which decodes or encodes about `size` bytes."""
    if size < _SMALL_BYTES:
        return work(*args, **kwargs)
    return await asyncio.to_thread(work, *args, **kwargs)
