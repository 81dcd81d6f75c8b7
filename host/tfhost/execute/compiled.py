"""One combination of feeds, fetches and targets, planned and ready to run many times."""

from __future__ import annotations

import warnings
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tfhost.errors import Error, InvalidArgumentError, TfhostWarning
from tfhost.execute.feeds import convert_feed
from tfhost.execute.plan import Plan
from tfhost.execute.preparation import Prepare, Request, Snapshot, cut_out
from tfhost.execute.runtime import Event, SessionRuntime, SessionState
from tfhost.graph import Graph, Ref
from tfhost.graph.effects import Effects
from tfhost.graph.interface import find_input, find_tensor
from tfhost.graph.model import TensorInfo
from tfhost.graph.traversal import find_node, needed_nodes
from tfhost.ops.core.context import Value
from tfhost.ops.state.control_flow import DEAD
from tfhost.ops.state.variables import Variable

Name = str | Ref


class Feed:
    """Converts the values of one input. An array like the last one needs no second look."""

    def __init__(self, name: str, info: TensorInfo) -> None:
        self.name = name
        self.info = info
        is_plain = info.dtype and info.dtype.kind not in "O?"
        self._dtype = info.dtype.numpy if info.dtype and is_plain else None
        self._accepted: tuple[int, ...] | None = None

    def convert(self, value: Any) -> Value:
        if type(value) is np.ndarray and value.dtype is self._dtype:
            if value.shape != self._accepted:
                self._accepted = convert_feed(self.name, value, self.info).shape
            return value
        return convert_feed(self.name, value, self.info)


class Compiler(NamedTuple):
    """What a session compiles with."""

    graph: Graph
    state: SessionState
    prepare: Prepare | None
    # How often each variable has changed under a plan that took it for a constant.
    changes: Counter[Variable]


class Compiled:
    def __init__(
        self,
        compiler: Compiler,
        fetches: Sequence[Name],
        feeds: Iterable[Name],
        targets: Iterable[str],
        events: list[Event] | None = None,
    ) -> None:
        graph = compiler.graph
        self._compiler = compiler
        self._events = events
        self._names = fetches
        self._feeds = [Feed(str(name), find_input(graph, name)) for name in feeds]
        self._fed = [feed.info.ref for feed in self._feeds]
        for ref, count in Counter(self._fed).items():
            if count > 1:
                raise InvalidArgumentError(f"the input {str(ref)!r} is given twice")
        self._fetches = [find_tensor(graph, name).ref for name in fetches]
        self._targets = [_find_target(graph, name) for name in targets]
        kernels = compiler.state.kernels
        self._memory_type = kernels.memory_type if kernels else None

        runtime = SessionRuntime(graph, compiler.state, events)
        order = needed_nodes(graph.nodes, self._fed, self._fetches, self._targets)
        self.has_effects = bool(Effects(graph.functions).first_unrepeatable(runtime.check(order)))
        self.snapshot: Snapshot | None = None
        self._is_prepared = False
        # What only has targets, such as a restore, is seldom run twice.
        if compiler.prepare and fetches and len(order) > 1:
            infos = [feed.info for feed in self._feeds]
            request = cut_out(graph, order, infos, self._fetches, self._targets)
            self._is_prepared = bool(request and self._plan_prepared(request, runtime))
        if not self._is_prepared:
            self._plan = runtime.plan(order, self._fed, self._fetches)

    def run(self, values: Iterable[Any]) -> list[Value]:
        inputs = list(map(Feed.convert, self._feeds, values))
        try:
            results = _run(self._plan, inputs)
        except InvalidArgumentError:
            if self._is_prepared and not self.has_effects and (error := self._plain_error(inputs)):
                raise error from error.__cause__
            raise
        return self._owned(results, inputs)

    def _plan_prepared(self, request: Request, plain: SessionRuntime) -> bool:
        """Whatever goes wrong, the plain graph still runs, or says best why it cannot."""
        declined: set[str] = set()
        try:
            snapshot = Snapshot(request, plain, self._compiler.changes)
            while not declined.issuperset(left := self._plan_fused(request, snapshot, declined)):
                declined |= left
        except Error:
            return False
        except Exception as error:
            message = f"the graph runs without being optimized, since that failed with {error!r}"
            warnings.warn(message, TfhostWarning, stacklevel=5)
            return False
        self.snapshot = snapshot if snapshot.values else None
        return True

    def _plan_fused(self, request: Request, snapshot: Snapshot, unwanted: set[str]) -> set[str]:
        """Returns the fused ops that plugins declined, whose parts they may yet take."""
        assert self._compiler.prepare
        graph = self._compiler.prepare(request, snapshot.values, unwanted)
        runtime = SessionRuntime(graph, self._compiler.state, self._events)
        order = needed_nodes(graph.nodes, request.feeds, request.fetches, request.targets)
        runtime.check(order)
        self._plan = runtime.plan(order, request.feeds, request.fetches)
        return {op for op in runtime.declined if op.startswith("_Host")}

    def _plain_error(self, inputs: Sequence[Value]) -> Error | None:
        """Preparation fuses and renames nodes, so a failure is repeated on the user's own."""
        graph = self._compiler.graph
        order = needed_nodes(graph.nodes, self._fed, self._fetches, self._targets)
        try:
            runtime = SessionRuntime(graph, self._compiler.state)
            _run(runtime.plan(order, self._fed, self._fetches), inputs)
        except Error as error:
            return error
        return None

    def _owned(self, results: list[Value], inputs: Sequence[Value]) -> list[Value]:
        """Copies each result that is a constant, a variable, a feed, a view or another result."""
        taken = set(map(id, inputs))
        for index, result in enumerate(results):
            if isinstance(result, np.ndarray):
                is_view = result.base is not None and type(result.base) is not self._memory_type
                if is_view or id(result) in taken or not result.flags.writeable:
                    results[index] = result.copy()
                taken.add(id(result))
            elif result is DEAD:
                name = str(self._names[index])
                raise InvalidArgumentError(
                    f"{name!r} has no value: it is on a branch that was not taken"
                )
        return results


def _find_target(graph: Graph, name: object) -> str:
    if not isinstance(name, str):
        raise InvalidArgumentError(f"targets are named by strings, not by {name!r}")
    return find_node(graph.nodes, Ref.parse(name.removeprefix("^")).node).name


def _run(plan: Plan, inputs: Sequence[Value]) -> list[Value]:
    if plan.is_native:
        return plan.run(inputs)
    with np.errstate(all="ignore"):
        return plan.run(inputs)
