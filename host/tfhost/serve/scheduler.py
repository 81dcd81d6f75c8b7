"""The bounded queue of one model version, which forms batches and runs them on threads."""

from __future__ import annotations

import asyncio
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from tfhost.errors import UnavailableError
from tfhost.ops.core.cancellation import Limits, cancelled_by, limited_by
from tfhost.serve.config import Queueing, cores
from tfhost.serve.endpoint import Arrays, Endpoint

# Seconds for which a batch may run before one of its requests is suspected of stalling it.
_LEAST_PATIENCE = 1.0


class _Job(NamedTuple):
    feeds: Arrays
    deadline: float
    # Cancelled when its request stops waiting.
    result: asyncio.Future[Arrays]


@dataclass(eq=False)
class _Batch:
    endpoint: Endpoint
    jobs: list[_Job] = field(default_factory=list)
    # What a request must have in common with these to join them. None if none may.
    shapes: object = None
    rows: int = 0
    is_ready: bool = True
    abandoned: threading.Event = field(default_factory=threading.Event)

    def prune(self) -> bool:
        """Drops the jobs that nobody waits for, and tells whether any are left."""
        self.jobs = [job for job in self.jobs if not job.result.done()]
        return bool(self.jobs)

    def stop_if_abandoned(self, result: asyncio.Future[Arrays]) -> None:
        """A run that changes state goes on, so that a client cannot leave the change half made."""
        is_last = result.cancelled() and all(job.result.done() for job in self.jobs)
        if is_last and not self.endpoint.changes_state:
            self.abandoned.set()


class Scheduler:
    def __init__(self, options: Queueing, observe_batch: Callable[[int], None]) -> None:
        self._options = options
        self._observe_batch = observe_batch
        self._threads = ThreadPoolExecutor(options.threads, "tfhost-run")
        self._waiting: list[_Batch] = []
        self._running = 0
        self._cores = cores()

    def submit(self, endpoint: Endpoint, feeds: Arrays, deadline: float) -> asyncio.Future[Arrays]:
        """The run stops at `deadline`, in `time.monotonic()`. Cancel the result to withdraw it."""
        limit = self._options.max_batch_size
        rows = endpoint.rows_of(feeds) if limit else 0
        shapes = None
        if 0 < rows < limit:
            shapes = endpoint, [(array.dtype, array.shape[1:]) for array in feeds.values()]
        batch = self._batch_with_room(shapes, rows) or self._new_batch(endpoint, shapes)
        job = _Job(feeds, deadline, asyncio.get_running_loop().create_future())
        batch.jobs.append(job)
        batch.rows += rows
        batch.is_ready |= batch.rows == limit
        self._dispatch()
        return job.result

    def close(self) -> None:
        """Blocks until the runs in progress have ended."""
        self._threads.shutdown()

    def _batch_with_room(self, shapes: object, rows: int) -> _Batch | None:
        for batch in self._waiting if shapes else ():
            if batch.shapes == shapes:
                if batch.rows + rows <= self._options.max_batch_size:
                    return batch
                batch.is_ready = True
        return None

    def _new_batch(self, endpoint: Endpoint, shapes: object) -> _Batch:
        limit, timeout = self._options.max_enqueued_batches, self._options.batch_timeout
        if len(self._waiting) >= limit:
            self._waiting = list(filter(_Batch.prune, self._waiting))
        if len(self._waiting) >= limit:
            self._dispatch()
            raise UnavailableError(f"the model's queue is full, with {limit} waiting; try again")
        batch = _Batch(endpoint, shapes=shapes, is_ready=not (shapes and timeout))
        self._waiting.append(batch)
        if not batch.is_ready:
            asyncio.get_running_loop().call_later(timeout, self._release, batch)
        return batch

    def _release(self, batch: _Batch) -> None:
        batch.is_ready = True
        self._dispatch()

    def _dispatch(self) -> None:
        while self._running < self._options.threads:
            batch = next((each for each in self._waiting if each.is_ready), None)
            if batch is None:
                return
            self._waiting.remove(batch)
            if batch.prune():
                self._running += 1
                self._observe_batch(len(batch.jobs))
                for job in batch.jobs:
                    job.result.add_done_callback(batch.stop_if_abandoned)
                # Runs that share the cores get more done than runs that each want them all.
                threads = max(1, self._cores // self._running) if self._running > 1 else 0
                loop = asyncio.get_running_loop()
                run = loop.run_in_executor(self._threads, self._run_on, threads, batch)
                run.add_done_callback(partial(self._finish, batch))

    def _run_on(self, threads: int, batch: _Batch) -> list[Arrays] | None:
        with limited_by(Limits(threads=threads)), cancelled_by(batch.abandoned):
            return self._run(batch)

    def _run(self, batch: _Batch) -> list[Arrays] | None:
        jobs, allowed = batch.jobs, self._options.allowed_batch_sizes
        rows = sum(len(next(iter(job.feeds.values()))) for job in jobs) if batch.shapes else 0
        padded = next((size for size in allowed if size >= rows > 0), rows)
        deadline = max(job.deadline for job in jobs)
        if len(jobs) > 1:
            # In case one request never finishes, each that has the time keeps half to run alone.
            now = time.monotonic()
            halves = ((job.deadline - now) / 2 for job in jobs)
            patience = min((half for half in halves if half > _LEAST_PATIENCE / 2), default=0)
            deadline = min(deadline, now + max(_LEAST_PATIENCE, patience))
        elif padded == rows:
            return [batch.endpoint.run(jobs[0].feeds, deadline)]
        return batch.endpoint.run_together([job.feeds for job in jobs], padded, deadline)

    def _finish(self, batch: _Batch, run: asyncio.Future[list[Arrays] | None]) -> None:
        self._running -= 1
        # A timer may still refer to the batch, and should not keep its arrays alive.
        jobs, batch.jobs = batch.jobs, []
        if error := run.exception():
            for job in jobs:
                if not job.result.done():
                    job.result.set_exception(error)
        elif (results := run.result()) is None:
            self._waiting[:0] = [_Batch(batch.endpoint, [job]) for job in jobs]
        else:
            for job, outputs in zip(jobs, results, strict=True):
                if not job.result.done():
                    job.result.set_result(outputs)
        self._dispatch()
