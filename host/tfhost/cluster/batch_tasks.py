"""Spreads a batch over Dask workers, with a bounded number of tasks in flight."""

from __future__ import annotations

import itertools
import threading
import time
from collections.abc import Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import suppress
from typing import TYPE_CHECKING

from distributed import Client, Future, KilledWorker, get_worker
from distributed.comm.core import CommClosedError

from tfhost.cluster.batch import Job, Outcome, Runner
from tfhost.cluster.shipping import host_on, ship
from tfhost.errors import UnavailableError
from tfhost.host import Host

# Long enough to hide Dask's cost for a task, and short enough to keep the workers level.
_SECONDS_A_TASK = 0.25
_MAX_FILES_A_TASK = 64
_TASKS_A_THREAD = 2
_SECONDS_WITHOUT_WORKERS = 60
_SCHEDULER_GONE = "the scheduler is gone or dropped the work; the same command will go on from here"

if TYPE_CHECKING:
    _Task = Future[tuple[list[Outcome], float]]

_runners: dict[str, Runner] = {}
_runners_lock = threading.Lock()


def _process(host_name: str, job: Job, sources: list[str]) -> tuple[list[Outcome], float]:
    """Runs on a worker. Also returns the seconds that a file took."""
    with _runners_lock:
        if job.id not in _runners:
            _runners[job.id] = Runner(host_on(get_worker(), host_name), job)
        runner = _runners[job.id]
    started = time.monotonic()
    outcomes = list(filter(None, map(runner.process, sources)))
    return outcomes, (time.monotonic() - started) / len(sources)


def _forget(job_id: str) -> None:
    _runners.pop(job_id, None)


class _Dispatcher:
    def __init__(self, client: Client, host: Host, job: Job) -> None:
        self._client = client
        self._job = job
        self._host_name = ship(client, host)
        self._files_a_task = 1
        self._threads = 0
        self._counted_at = self._workers_seen_at = time.monotonic()
        self._in_flight: dict[_Task, list[str]] = {}
        self._progressed = threading.Event()
        # Files whose task was on a worker each time that one died.
        self._suspects: list[str] = []

    def run(self, sources: Iterable[str]) -> Iterator[Outcome]:
        remaining = iter(sources)
        try:
            while self._fill(remaining):
                for future in self._finished():
                    chunk = self._in_flight.pop(future)
                    try:
                        yield from self._outcomes(future)
                    except KilledWorker:
                        self._suspects += chunk
            yield from self._try_suspects_alone()
        except (CancelledError, CommClosedError):
            raise UnavailableError(_SCHEDULER_GONE) from None
        finally:
            self._release()

    def _release(self) -> None:
        if self._client.status == "running":
            with suppress(OSError):
                self._client.cancel(list(self._in_flight))
                self._client.run(_forget, self._job.id, on_error="ignore")

    def _fill(self, remaining: Iterator[str]) -> bool:
        """Submits tasks until the workers are busy, and says whether any is in flight."""
        while len(self._in_flight) < _TASKS_A_THREAD * max(self._thread_count(), 1):
            chunk = list(itertools.islice(remaining, self._files_a_task))
            if not chunk:
                break
            self._submit(chunk)
        return bool(self._in_flight)

    def _submit(self, chunk: list[str]) -> None:
        future = self._client.submit(_process, self._host_name, self._job, chunk, pure=False)
        self._in_flight[future] = chunk
        future.add_done_callback(lambda _: self._progressed.set())

    def _thread_count(self) -> int:
        now = time.monotonic()
        if not self._threads or now - self._counted_at > 1:
            self._threads, self._counted_at = sum(self._client.nthreads().values()), now
        if self._threads:
            self._workers_seen_at = now
        elif now - self._workers_seen_at > _SECONDS_WITHOUT_WORKERS:
            raise UnavailableError(
                f"the cluster has had no worker for {_SECONDS_WITHOUT_WORKERS} s; "
                "the same command will go on from here"
            )
        return self._threads

    def _finished(self) -> list[_Task]:
        if self._client.status != "running":
            raise UnavailableError(_SCHEDULER_GONE)
        self._progressed.wait(timeout=1)
        self._progressed.clear()
        return [future for future in self._in_flight if future.done()]

    def _outcomes(self, future: _Task) -> list[Outcome]:
        outcomes, seconds = future.result()
        fitting = int(_SECONDS_A_TASK / max(seconds, 1e-6))
        self._files_a_task = max(1, min(fitting, 2 * self._files_a_task, _MAX_FILES_A_TASK))
        return outcomes

    def _try_suspects_alone(self) -> Iterator[Outcome]:
        """Alone, a file that kills its worker takes no other down with it."""
        for source in self._suspects:
            self._submit([source])
            while not (finished := self._finished()):
                self._thread_count()
            self._in_flight.clear()
            try:
                yield from self._outcomes(finished[0])
            except KilledWorker:
                yield Outcome(source, "failed", "each worker that tried it died")


def run_on_cluster(
    client: Client, host: Host, job: Job, sources: Iterable[str]
) -> Iterator[Outcome]:
    return _Dispatcher(client, host, job).run(sources)
