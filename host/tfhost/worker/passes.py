"""A plugin's pass in a worker, and a parent's pass in a worker's session."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any

from tfhost.graph import Graph, parse_graph, serialize_graph
from tfhost.graph.catalog import redefine
from tfhost.graph.signature import OpSignature
from tfhost.optimize.protocol import Pass, PassContext
from tfhost.optimize.schedule import ScheduledPass
from tfhost.worker.borrowed import borrow_op, python_ops
from tfhost.worker.parent import ask
from tfhost.worker.remote import RecreatedObject, RemoteObject, Worker


class RemotePass:
    """Has the public attributes of the pass that `make_pass` makes in the worker."""

    name: str

    def __init__(self, worker: Worker, make_pass: Callable[[], Pass]) -> None:
        self._remote = RecreatedObject(
            worker, lambda process: RemoteObject(process, None, make_pass)
        )
        vars(self).update(self._remote.call(_public_attributes))

    def run(self, graph: Graph, context: PassContext) -> Graph | None:
        result = self.run_serialized(serialize_graph(graph), context)
        return None if result is None else parse_graph(result)

    def run_serialized(self, graph: bytes, context: PassContext) -> bytes | None:
        result: bytes | None = self._remote.call(_run, graph, context, python_ops())
        return result


def lend_passes(steps: Iterable[ScheduledPass]) -> list[ScheduledPass]:
    """The same steps, in a form that can be sent to a worker."""
    return [replace(step, work=_LentPass(step.work)) for step in steps if step.work]


class _LentPass:
    """Pickles as a pass that asks this process to run `work`, for as long as this object lives.

    A Python pass may be no more than an object in memory, and a plugin's keeps its own worker, so
    that its crash does not end the session.
    """

    def __init__(self, work: Pass) -> None:
        self.name, self.work = work.name, work
        _lent[id(self)] = self

    def run(self, graph: Graph, context: PassContext) -> Graph | None:
        return self.work.run(graph, context)

    def __reduce__(self) -> tuple[Any, ...]:
        return _BorrowedPass, (id(self), self.name, getattr(self.work, "switched_off", ()))


_lent: weakref.WeakValueDictionary[int, _LentPass] = weakref.WeakValueDictionary()


@dataclass
class _BorrowedPass:
    number: int
    name: str
    switched_off: tuple[str, ...]

    def run(self, graph: Graph, context: PassContext) -> Graph | None:
        result, ops = ask(_run_lent, self.number, serialize_graph(graph), context)
        for signature in ops:
            borrow_op(signature)
        return None if result is None else parse_graph(result)


def _run_lent(
    _: object, number: int, graph: bytes, context: PassContext
) -> tuple[bytes | None, list[OpSignature]]:
    """The result, and those of its ops that have their kernels in this process."""
    work = _lent[number].work
    if isinstance(work, RemotePass):
        return work.run_serialized(graph, context), python_ops()
    result = work.run(parse_graph(graph), context)
    return (None, []) if result is None else (serialize_graph(result), python_ops(result))


def _public_attributes(rule: Pass) -> dict[str, Any]:
    return {name: value for name, value in vars(rule).items() if not name.startswith("_")}


def _run(rule: Pass, graph: bytes, context: PassContext, ops: list[OpSignature]) -> bytes | None:
    for signature in ops:
        redefine(signature)
    result = rule.run(parse_graph(graph), context)
    return None if result is None else serialize_graph(result)
