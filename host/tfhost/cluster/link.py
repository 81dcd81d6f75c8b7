"""Calls to the scheduler and to one worker process, none of which can hang."""

from __future__ import annotations

import asyncio
import itertools
import pickle
from collections import deque
from collections.abc import Callable
from concurrent.futures import CancelledError, Future, wait
from contextlib import suppress
from typing import Any

from distributed import Client

from tfhost.cluster import worker_state
from tfhost.cluster.task_table import Task, current_tasks, live_clients
from tfhost.errors import Error, UnavailableError
from tfhost.ops.core.cancellation import current_event

_SECONDS_BETWEEN_CHECKS = 0.2


class Transport:
    """A Dask client, with a time limit on the scheduler."""

    def __init__(self, client: Client, timeout: float) -> None:
        self.client = client
        self.timeout = timeout

    def start(self, call: Callable[[], Any]) -> Future[Any]:
        """Runs `call` on the client's event loop, where Dask's methods return coroutines."""

        async def run() -> Any:
            return await call()

        if self.client.status != "running":
            raise UnavailableError("the Dask client is closed, or has lost its scheduler")
        loop: Any = self.client.loop
        return asyncio.run_coroutine_threadsafe(run(), loop.asyncio_loop)

    def ask_scheduler(self, function: Callable[..., Any]) -> Any:
        future = self.start(lambda: self.client.run_on_scheduler(function))
        try:
            return future.result(self.timeout)
        except (OSError, CancelledError):
            future.cancel()
            raise UnavailableError(
                f"the scheduler did not answer within {self.timeout:g} s"
            ) from None

    def tasks(self) -> dict[int, Task]:
        tasks: dict[int, Task] = self.ask_scheduler(current_tasks)
        return tasks


class Link:
    """One cluster connection's calls to one worker process. A restarted worker needs a new one."""

    def __init__(
        self, transport: Transport, connection: str, number: int, task: Task, share_state: bool
    ) -> None:
        self._transport = transport
        self._connection = connection
        self._number = number
        self._address = task.address
        self.incarnation = task.incarnation
        # Appended to by finalizers, which may run on any thread at any time.
        self.released: deque[int] = deque()
        self._request_ids = itertools.count()
        holders = self._wait(
            self._start(worker_state.open_state, connection, transport.client.id, share_state)
        )
        if departed := set(holders) - set(transport.ask_scheduler(live_clients)):
            self._wait(self._start(worker_state.close_state, None, departed))

    def request(self, method: str, *args: Any) -> Any:
        """Calls a method of the worker's `ClientState`."""
        released = []
        with suppress(IndexError):
            while True:
                released.append(self.released.popleft())
        request = worker_state.Request(next(self._request_ids), method, args, released)
        pickled = pickle.dumps(request, pickle.HIGHEST_PROTOCOL)

        def cancel() -> None:
            self._start(worker_state.cancel, self._connection, request.id)

        try:
            future = self._start(worker_state.serve, self._connection, pickled)
            answer = pickle.loads(self._wait(future, cancel))
        except KeyboardInterrupt:
            cancel()
            raise
        if isinstance(answer, Error):
            raise answer
        return answer

    def close(self) -> None:
        with suppress(UnavailableError):
            self._check_alive()
            self._wait(self._start(worker_state.close_state, self._connection, ()))

    def _start(self, function: Callable[..., Any], *args: Any) -> Future[Any]:
        run = self._transport.client.run
        return self._transport.start(lambda: run(function, *args, workers=[self._address]))

    def _wait(self, future: Future[Any], cancel: Callable[[], None] | None = None) -> Any:
        """Waits without a time limit, for as long as the worker keeps sending heartbeats."""
        event = current_event()
        try:
            while not wait([future], _SECONDS_BETWEEN_CHECKS).done:
                self._check_alive()
                if cancel and event and event.is_set():
                    cancel()
                    cancel = None
            return future.result()[self._address]
        except Error:
            future.cancel()
            raise
        except (OSError, CancelledError):
            raise UnavailableError(f"the connection to the worker {self._address} broke") from None

    def _check_alive(self) -> None:
        task = self._transport.tasks().get(self._number)
        if task is None or task.incarnation != self.incarnation:
            raise UnavailableError(f"the worker {self._address} is gone, and its state with it")
        if task.silent_seconds > self._transport.timeout:
            raise UnavailableError(
                f"the worker {self._address} has been silent for {self._transport.timeout:g} s"
            )
