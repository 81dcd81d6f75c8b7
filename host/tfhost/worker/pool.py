"""A host's workers. Each library has its own, so that one's fault costs the others nothing."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

from tfhost.fs.backend import Backend
from tfhost.plugins.discovery.record import Fingerprint, Library
from tfhost.plugins.placement import InProcess
from tfhost.worker.filesystem import RemoteBackend
from tfhost.worker.remote import Worker

if TYPE_CHECKING:
    from tfhost.optimize.protocol import Pass


class InWorkers:
    """A `Placement` that runs `InProcess` inside one worker for each library."""

    def __init__(self, *, trace: bool = False) -> None:
        self._trace = trace
        # A library's older version keeps its worker only for as long as that is in use.
        self._workers: dict[str, tuple[Fingerprint | None, Worker]] = {}
        self._lock = threading.Lock()

    def worker_for(self, library: Library) -> Worker:
        with self._lock:
            version, worker = self._workers.get(library.path, (None, None))
            if worker is None or version != library.version:
                worker = Worker(library.path, real_names=library.needs_worker, trace=self._trace)
                self._workers[library.path] = library.version, worker
            return worker

    def load(self, library: Library) -> None:
        self.worker_for(library).call(InProcess().load, library)

    def is_loaded(self, library: Library) -> bool:
        version, worker = self._workers.get(library.path, (None, None))
        return worker is not None and version == library.version and worker.is_running()

    def filesystem(self, library: Library, scheme: str, workarounds: bool = False) -> Backend:
        opener = partial(InProcess().filesystem, library, scheme, workarounds)
        return RemoteBackend(self.worker_for(library), opener)

    def graph_pass(self, library: Library, kernels: Sequence[Library] = ()) -> Pass:
        from tfhost.worker.passes import RemotePass

        make_pass = partial(InProcess().graph_pass, library, kernels)
        return RemotePass(self.worker_for(library), make_pass)
