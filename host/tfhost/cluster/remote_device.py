"""A Dask worker as a device."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from tfhost.cluster.link import Link, Transport
from tfhost.cluster.worker_state import Held
from tfhost.eager.core.devices import Device, DeviceName, Handle
from tfhost.eager.core.operations import Operation
from tfhost.errors import Error, FailedPreconditionError, UnavailableError
from tfhost.graph.dtypes import Array
from tfhost.graph.tensors import Shape
from tfhost.ops.core.context import Value

JOB = "worker"


class _Remote:
    """A value on one worker process, which is freed there once this is dropped."""

    def __init__(self, link: Link, held: Held) -> None:
        self.link = link
        self.held = held

    def __del__(self) -> None:
        self.link.released.append(self.held.number)


class RemoteDevice(Device):
    """One TensorFlow task number, served by whichever worker has that number now.

    A handle is a `_Remote`, or a host value that travels with each op that reads it.
    """

    def __init__(self, transport: Transport, connection: str, number: int, share: bool) -> None:
        self.name = str(DeviceName(JOB, number))
        self._transport = transport
        self._connection = connection
        self.number = number
        self._share_state = share
        self._link: Link | None = None
        self._sent: weakref.WeakSet[Operation] = weakref.WeakSet()
        self._is_closed = False
        self._lock = threading.Lock()

    def execute(self, operation: Operation, inputs: Sequence[Handle]) -> Sequence[Handle]:
        with self._linked(inputs) as link:
            args = [each.held if isinstance(each, _Remote) else each for each in inputs]
            # A traced function may hold a whole model, so it is sent once and the worker caches it.
            results = None
            if operation in self._sent:
                results = link.request("execute", operation.key, None, args)
            if results is None:
                results = link.request("execute", operation.key, operation, args)
                self._sent.add(operation)
            return [_Remote(link, held) for held in results]

    def from_host(self, value: Value) -> Handle:
        return value

    def to_host(self, handle: Handle) -> Value:
        if not isinstance(handle, _Remote):
            return handle
        with self._linked([handle]) as link:
            return link.request("read", handle.held)

    def shape(self, handle: Handle) -> Shape:
        if isinstance(handle, _Remote):
            return handle.held.shape
        return handle.shape if isinstance(handle, np.ndarray) else ()

    def named_variable(self, name: str, initial: Array) -> Handle:
        with self._linked([]) as link:
            return _Remote(link, link.request("variable", name, initial))

    def close(self) -> None:
        self._is_closed = True
        if self._link:
            self._link.close()

    @contextmanager
    def _linked(self, inputs: Sequence[Handle]) -> Iterator[Link]:
        """The link to the task's current worker. Raises if an earlier worker held the inputs."""
        try:
            link = self._current_link()
            if any(isinstance(each, _Remote) and each.link is not link for each in inputs):
                raise UnavailableError("the worker that held this value is gone; another took over")
            yield link
        except Error as error:
            raise error.within(self.name) from None

    def _current_link(self) -> Link:
        if self._is_closed:
            raise FailedPreconditionError("the connection to the cluster is closed")
        task = self._transport.tasks().get(self.number)
        if task is None:
            raise UnavailableError("its worker is gone, and no other has joined")
        with self._lock:
            if self._link is None or self._link.incarnation != task.incarnation:
                self._link = Link(
                    self._transport, self._connection, self.number, task, self._share_state
                )
            return self._link
