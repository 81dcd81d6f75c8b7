"""Asynchronous mode: a device that runs ops in order on a thread of its own."""

from __future__ import annotations

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from queue import Queue
from typing import NamedTuple

from tfhost.eager.core.context import changed, context
from tfhost.eager.core.devices import HOST, Device, Handle
from tfhost.eager.core.operations import Operation
from tfhost.errors import CancelledError
from tfhost.ops.core.context import Value
from tfhost.ops.state.variables import Variable

# Past this many waiting ops the caller waits too, so that their inputs cannot fill the memory.
_MAX_PENDING = 4096


class _Future:
    """The outputs of one op, or its error, once it has run."""

    def __init__(self, values: Sequence[Value] | None = None) -> None:
        self.values = values
        self.error: BaseException | None = None
        self._done = None if values else threading.Event()

    def finish(self, values: Sequence[Value] | None, error: BaseException | None) -> None:
        self.values, self.error = values, error
        assert self._done
        self._done.set()

    def get(self, port: int) -> Value:
        if self._done:
            self._done.wait()
        if self.error:
            raise self.error
        assert self.values
        return self.values[port]


class _Task(NamedTuple):
    operation: Operation
    inputs: Sequence[tuple[_Future, int]]
    future: _Future
    # How many times the queue had been cancelled when the task joined it.
    epoch: int


class AsyncQueue(Device):
    """Made by `tfhost.async_scope`."""

    name = HOST.name
    is_local = True

    def __init__(self) -> None:
        self._tasks: Queue[_Task | None] = Queue(_MAX_PENDING)
        self._epoch = 0
        self._first_error: BaseException | None = None
        # Variables that missed an update, and why.
        self._poisoned: dict[Variable, BaseException] = {}
        threading.Thread(target=self._work, name="tfhost-async", daemon=True).start()

    def wait(self) -> None:
        """Blocks until every queued op has run, and raises the first error since the last wait."""
        self._tasks.join()
        error, self._first_error = self._first_error, None
        self._poisoned.clear()
        if error:
            raise error

    def cancel(self) -> None:
        """Drops the ops that have not started. Reading their results raises `CancelledError`."""
        self._epoch += 1

    def execute(self, operation: Operation, inputs: Sequence[Handle]) -> Sequence[Handle]:
        future = _Future()
        self._tasks.put(_Task(operation, inputs, future, self._epoch))
        return [(future, port) for port in range(len(operation.output_dtypes))]

    def from_host(self, value: Value) -> Handle:
        return _Future([value]), 0

    def to_host(self, handle: Handle) -> Value:
        future, port = handle
        return future.get(port)

    def _work(self) -> None:
        while task := self._tasks.get():
            self._run(task)
            del task
            self._tasks.task_done()
        self._tasks.task_done()

    def _run(self, task: _Task) -> None:
        if task.epoch != self._epoch:
            task.future.finish(None, CancelledError(f"{task.operation.name} was cancelled"))
            return
        ready = [future.values[port] for future, port in task.inputs if future.values]
        variables = [value for value in ready if isinstance(value, Variable)]
        try:
            for variable in variables:
                if variable in self._poisoned:
                    raise self._poisoned[variable]
            task.future.finish(task.operation.run(list(map(self.to_host, task.inputs))), None)
        except BaseException as error:
            self._first_error = self._first_error or error
            self._poisoned.update(dict.fromkeys(variables, error))
            task.future.finish(None, error)

    def _close(self) -> None:
        self._tasks.put(None)
        self._tasks.join()


@contextmanager
def async_scope() -> Iterator[AsyncQueue]:
    """A `with` block whose ops return at once, and run in order in the background.

    Reading a result waits for it. An op's error poisons the tensors and variables that depend on
    it, and is raised by the queue's `wait`, or at the end of the block, which waits too.
    """
    if isinstance(context.queue, AsyncQueue):
        yield context.queue
        context.queue.wait()
        return
    queue = AsyncQueue()
    try:
        with changed(queue=queue):
            yield queue
        queue.wait()
    finally:
        queue.cancel()
        queue._close()
