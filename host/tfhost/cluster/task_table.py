"""Which Dask worker is which TensorFlow task. It lives on the scheduler, so all clients agree."""

from __future__ import annotations

import itertools
import time
from typing import NamedTuple

from distributed import Scheduler, SchedulerPlugin


class Task(NamedTuple):
    address: str
    # Differs for each worker process, even one that reuses a name and an address.
    incarnation: str
    silent_seconds: float


class TaskTable(SchedulerPlugin):
    name = "tfhost-tasks"
    idempotent = True

    def __init__(self) -> None:
        self._numbers: dict[str, int] = {}
        self._last_number_of_name: dict[object, int] = {}

    async def start(self, scheduler: Scheduler) -> None:
        # Shorter first, so that LocalCluster's worker 10 comes after its worker 9.
        names = {address: str(worker.name) for address, worker in scheduler.workers.items()}
        for address in sorted(names, key=lambda each: (len(names[each]), names[each])):
            self.add_worker(scheduler, address)

    def add_worker(self, scheduler: Scheduler, worker: str) -> None:
        """A restarted worker gets its old task number back. A new one gets the lowest free one."""
        name = scheduler.workers[worker].name
        taken = set(self._numbers.values())
        choices = itertools.chain([self._last_number_of_name.get(name, 0)], itertools.count())
        number = next(choice for choice in choices if choice not in taken)
        self._numbers[worker] = self._last_number_of_name[name] = number

    def remove_worker(self, scheduler: Scheduler, worker: str, **_: object) -> None:
        self._numbers.pop(worker, None)

    def tasks(self, scheduler: Scheduler) -> dict[int, Task]:
        now = time.time()
        return {
            number: Task(address, worker.server_id, now - worker.last_seen)
            for address, number in self._numbers.items()
            if (worker := scheduler.workers.get(address))
        }


def current_tasks(dask_scheduler: Scheduler) -> dict[int, Task]:
    """For `Client.run_on_scheduler`."""
    table = dask_scheduler.plugins[TaskTable.name]
    assert isinstance(table, TaskTable)
    return table.tasks(dask_scheduler)


def live_clients(dask_scheduler: Scheduler) -> list[str]:
    """For `Client.run_on_scheduler`."""
    return list(dask_scheduler.clients)
