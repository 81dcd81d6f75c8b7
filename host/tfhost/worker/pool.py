"""A host's workers. Each library has its own, so that one's fault costs the others nothing."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

from tfhost.fs.backend import Backend
from tfhost.plugins.placement import InProcess
from tfhost.plugins.record import Fingerprint, Library
from tfhost.worker.filesystem import RemoteBackend
from tfhost.worker.remote import Worker

if TYPE_CHECKING:
    from tfhost.optimize.protocol import Pass


class InWorkers:
    """A `Placement` that has each worker do what `InProcess` would do here."""

    def __init__(self, *, trace: bool = False) -> None:
        self._trace = trace
        self._workers: dict[Fingerprint, Worker] = {}

    def worker_for(self, library: Library) -> Worker:
        worker = Worker(library.path, real_names=library.needs_worker, trace=self._trace)
        return self._workers.setdefault(Fingerprint.of(library.path), worker)

    def load(self, library: Library) -> None:
        self.worker_for(library).call(InProcess().load, library)

    def is_loaded(self, library: Library) -> bool:
        return self.worker_for(library).is_running()

    def filesystem(self, library: Library, scheme: str) -> Backend:
        opener = partial(InProcess().filesystem, library, scheme)
        return RemoteBackend(self.worker_for(library), opener)

    def graph_pass(self, library: Library) -> Pass:
        from tfhost.worker.passes import RemotePass

        return RemotePass(self.worker_for(library), partial(InProcess().graph_pass, library))
