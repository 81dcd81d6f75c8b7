"""A session in a worker."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from typing import Any

from tfhost.errors import FailedPreconditionError
from tfhost.execute.model import Model
from tfhost.execute.session import Session
from tfhost.fs.router import Router
from tfhost.graph import Graph, parse_graph, serialize_graph
from tfhost.graph.model import ModelDef
from tfhost.graph.signature import OpSignature
from tfhost.ops.core.cancellation import Limits, current, limited_by
from tfhost.worker.borrowed import borrow_op, borrowed_files, python_ops
from tfhost.worker.process import WorkerProcess
from tfhost.worker.remote import RecreatedObject, RemoteObject, Worker

# Runs in the worker, so it must be picklable.
OpenSession = Callable[[Router, Graph], Session]


def open_model(worker: Worker, model: ModelDef, open_session: OpenSession, files: Router) -> Model:
    """After a fault, its variables and tables are restored as they were when it was loaded."""
    session = RemoteSession(worker, model.graph, open_session)
    opened = Model(model, session, files)
    session.end_setup()
    return opened


class RemoteSession(Session):
    """Runs made before `end_setup` are repeated in each new worker process."""

    def __init__(self, worker: Worker, graph: Graph, open_session: OpenSession) -> None:
        setup: list[tuple[Any, ...]] = []
        extensions: list[tuple[Any, ...]] = []

        def make(process: WorkerProcess) -> RemoteObject:
            arguments = open_session, serialize_graph(graph), python_ops(graph)
            session = RemoteObject(process, None, _open, *arguments)
            for run in setup:
                session.call("run", *run)
            for added in extensions:
                session.call(_extend, *added)
            return session

        self.graph = graph
        self._extensions = extensions
        self._setup: list[tuple[Any, ...]] | None = setup
        self._remote: RecreatedObject | None = RecreatedObject(worker, make)

    def end_setup(self) -> None:
        self._setup = None

    def _run(self, fetches: Any, feeds: Any, targets: Any) -> Any:
        arguments = fetches, dict(feeds or {}), targets
        results = self._call("run", *arguments)
        if self._setup is not None:
            self._setup.append(arguments)
        return results

    def close(self) -> None:
        remote, self._remote = self._remote, None
        if remote:
            remote.latest.close()

    def profile(self, fetches: Any, feeds: Any = None, targets: Any = ()) -> Any:
        return self._call("profile", fetches, dict(feeds or {}), targets)

    def _extend(
        self, added: Graph, own_files: Collection[str] = (), set_up: Sequence[str] = ()
    ) -> None:
        arguments = serialize_graph(added), own_files, tuple(set_up)
        self._remote_session().call(_extend, *arguments)
        self._extensions.append(arguments)
        self.graph = self.graph.joined(added)

    def _variable_value(self, node_name: str) -> Any:
        return self._call("_variable_value", node_name)

    def _call(self, method: str, *args: object) -> Any:
        return self._remote_session().call(_call_within, current.limits, method, *args)

    def _remote_session(self) -> RecreatedObject:
        remote = self._remote
        if remote is None:
            raise FailedPreconditionError("the session is closed")
        return remote


def _extend(session: Session, added: bytes, *rest: Any) -> None:
    session._extend(parse_graph(added), *rest)


def _call_within(session: Session, limits: Limits, method: str, *args: object) -> Any:
    """The monotonic clock is the machine's, so a deadline means the same in the worker."""
    with limited_by(limits):
        return getattr(session, method)(*args)


def _open(open_session: OpenSession, graph: bytes, ops: list[OpSignature]) -> Session:
    for signature in ops:
        borrow_op(signature)
    return open_session(borrowed_files(), parse_graph(graph))
