"""A worker's side of a remote device: the tensors and variables that it holds for its clients."""

from __future__ import annotations

import asyncio
import itertools
import pickle
import threading
from collections import OrderedDict
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from distributed import Worker, WorkerPlugin

from tfhost.eager.core.operations import Operation
from tfhost.errors import Error, InvalidArgumentError, UnavailableError
from tfhost.graph.dtypes import Array, DType, from_numpy
from tfhost.ops.core.cancellation import cancelled_by, raise_if_cancelled
from tfhost.ops.core.context import Value
from tfhost.ops.state.variables import Variable

_MAX_OPERATIONS = 512


class Held(NamedTuple):
    """A reference to a value that is stored on the worker."""

    number: int
    shape: tuple[int, ...]


class Request(NamedTuple):
    id: int
    method: str
    args: tuple[Any, ...]
    # Values that the client has dropped since its last request.
    released: Sequence[int]


class ClientState:
    """One connection's values on one worker. Its public methods are the requests."""

    def __init__(self, client: str, variables: dict[str, Variable]) -> None:
        self.client = client
        self._variables = variables
        self._values: dict[int, Value] = {}
        self._numbers = itertools.count()
        self._operations: OrderedDict[str, Operation] = OrderedDict()
        self._cancellations: dict[int, threading.Event] = {}
        self._lock = threading.Lock()

    def execute(
        self, key: str, operation: Operation | None, inputs: Sequence[Held | Value]
    ) -> list[Held] | None:
        """Returns None if the operation is no longer cached, so that the client sends it again."""
        with self._lock:
            operation = self._operations.pop(key, operation)
            if operation is None:
                return None
            self._operations[key] = operation
            if len(self._operations) > _MAX_OPERATIONS:
                self._operations.popitem(last=False)
        values = [self.read(each) if isinstance(each, Held) else each for each in inputs]
        return list(map(self._hold, operation.run(values)))

    def read(self, held: Held) -> Value:
        return self._values[held.number]

    def variable(self, name: str, initial: Array) -> Held:
        dtype: DType = from_numpy(initial.dtype)
        new = Variable(name, dtype)
        new.assign(initial)
        found = self._variables.setdefault(name, new)
        if found.dtype is not dtype or found.read().shape != initial.shape:
            raise InvalidArgumentError(
                f"the variable {name!r} is {found.dtype} {list(found.read().shape)}, "
                f"not {dtype} {list(initial.shape)}"
            )
        return self._hold(found)

    def cancellation(self, request_id: int) -> threading.Event:
        return self._cancellations.setdefault(request_id, threading.Event())

    def answer(self, request: Request) -> Any:
        for number in request.released:
            self._values.pop(number, None)
        try:
            with cancelled_by(self.cancellation(request.id)):
                raise_if_cancelled()
                return getattr(self, request.method)(*request.args)
        finally:
            del self._cancellations[request.id]

    def _hold(self, value: Value) -> Held:
        held = Held(next(self._numbers), value.shape if isinstance(value, np.ndarray) else ())
        self._values[held.number] = value
        return held


class StatePlugin(WorkerPlugin):
    name = "tfhost-state"
    idempotent = True

    def setup(self, worker: Worker) -> None:
        self.connections: dict[str, ClientState] = {}
        self.shared_variables: dict[str, Variable] = {}


def _plugin(worker: Worker) -> StatePlugin:
    plugin = worker.plugins[StatePlugin.name]
    assert isinstance(plugin, StatePlugin)
    return plugin


# The functions below are for `Client.run`, which supplies `dask_worker`.


async def open_state(connection: str, client: str, share: bool, dask_worker: Worker) -> list[str]:
    """Returns the Dask clients that have state here."""
    # The scheduler announces a new worker just before that has set up its plugins.
    while StatePlugin.name not in dask_worker.plugins or dask_worker.status.name == "init":
        await asyncio.sleep(0.01)
    plugin = _plugin(dask_worker)
    plugin.connections.setdefault(
        connection, ClientState(client, plugin.shared_variables if share else {})
    )
    return [state.client for state in plugin.connections.values()]


def close_state(connection: str | None, clients: Iterable[str], dask_worker: Worker) -> None:
    """Frees what belongs to this connection, or to any of these Dask clients."""
    connections = _plugin(dask_worker).connections
    for name, state in list(connections.items()):
        if name == connection or state.client in clients:
            del connections[name]


def cancel(connection: str, request_id: int, dask_worker: Worker) -> None:
    if state := _plugin(dask_worker).connections.get(connection):
        state.cancellation(request_id).set()


async def serve(connection: str, pickled: bytes, dask_worker: Worker) -> bytes:
    """The pickled answer to a pickled request. An error is an answer too, as Dask would log it."""
    state = _plugin(dask_worker).connections.get(connection)

    def answer() -> bytes:
        try:
            if state is None:
                raise UnavailableError("the worker has lost this connection's state")
            return pickle.dumps(state.answer(pickle.loads(pickled)), pickle.HIGHEST_PROTOCOL)
        except Error as error:
            return pickle.dumps(error)

    # In a thread, so that the event loop keeps sending heartbeats.
    return await asyncio.to_thread(answer)
