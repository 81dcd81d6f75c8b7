"""What one plan and the functions that it calls have in common: kernels, state and files."""

from __future__ import annotations

import dataclasses
import threading
import time
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from tfhost.errors import Error, InvalidArgumentError, NotFoundError, UnimplementedError
from tfhost.execute.access import FileAccess
from tfhost.execute.lists import NATIVE_LIST_OPS, lists_can_be_native
from tfhost.execute.native import NativeKernel, NativeKernels, Program
from tfhost.execute.plan import CallDepthError, Plan
from tfhost.execute.planner import Planner
from tfhost.execute.runs import NativeOperation, Schedule, as_program, join_runs, single
from tfhost.graph import Graph, Node, Ref, dtypes, traits
from tfhost.graph.attrs import FunctionAttr
from tfhost.graph.catalog import find_signature
from tfhost.graph.codec import decode_function, encode_function
from tfhost.graph.dtypes import DType
from tfhost.graph.effects import Effects
from tfhost.graph.interface import find_tensor
from tfhost.graph.tensors import format_shape
from tfhost.graph.traversal import called_functions
from tfhost.ops.core.context import Resources, Value
from tfhost.ops.core.registry import BoundKernel, bind_kernel, find_op
from tfhost.ops.state.control_flow import DEAD

MAX_CALL_DEPTH = 100
_MAX_NATIVE_NESTING = 8


class Event(NamedTuple):
    """One call of a kernel, in nanoseconds. That of a loop or a function spans those inside it."""

    node: str
    op: str
    start: int
    end: int
    is_native: bool


class _CallDepth(threading.local):
    value = 0


class SessionState(NamedTuple):
    """What all plans of a session share."""

    access: FileAccess
    resources: Resources
    kernels: NativeKernels | None
    # Otherwise native kernels run only the ops that have no other.
    prefer_native: bool


class SessionRuntime:
    """Implements `tfhost.ops.core.context.Runtime` and the planner's `Binder`, for one plan.

    The plan appends to `events`, if they are given, whenever it calls a kernel.
    """

    def __init__(
        self, graph: Graph, state: SessionState, events: list[Event] | None = None
    ) -> None:
        self.graph = graph
        self.resources = state.resources
        self.read_file = state.access.read_file
        self.write_file = state.access.write_file
        self.open_checkpoint = state.access.open_checkpoint
        # The ops of nodes that plugins had kernels for, and left to NumPy.
        self.declined: set[str] = set()
        self._state = state
        self._effects = Effects(graph.functions)
        self._events = events
        self._has_native_lists = False
        self._schedules: dict[str, Schedule] = {}
        self._function_plans: dict[str, Plan] = {}
        self._open_loops = 0
        self._depth = _CallDepth()

    def check(self, order: Sequence[Node]) -> list[Node]:
        """Raises if the nodes cannot run. Returns them, and those of the functions they call."""
        everything = self._with_functions(order)
        self._state.access.check_ops(everything)
        self._check_kernels(everything)
        self._check_placeholders(order)
        return everything

    def plan(self, order: Sequence[Node], feeds: Sequence[Ref], fetches: Sequence[Ref]) -> Plan:
        ends = [find_tensor(self.graph, ref).dtype for ref in (*feeds, *fetches)]
        planner = Planner(self.graph, self.graph.nodes, self)
        if self._state.kernels and self._state.prefer_native and dtypes.variant not in ends:
            self._has_native_lists = lists_can_be_native(self.graph, self._with_functions(order))
        scheduled = planner.plan(order, feeds, fetches)
        if self._has_native_lists and self._loops_over_lists_in_python(order, scheduled):
            # Each iteration would copy the whole list, since Python still holds the old one.
            self._has_native_lists = False
            self._schedules.clear()
            scheduled = planner.plan(order, feeds, fetches)
        # Weights that preparation made are packed by now, and this would keep them.
        self.graph = dataclasses.replace(self.graph, nodes={})
        return self._link(scheduled, feeds)

    def call(self, function: FunctionAttr, args: Sequence[Value]) -> Sequence[Value]:
        plan = self._function_plans.get(function.name) or self._plan_function(function.name)
        depth = self._depth
        if depth.value >= MAX_CALL_DEPTH:
            raise CallDepthError(
                f"runaway recursion in function {function.name!r}: "
                f"calls are nested more than {MAX_CALL_DEPTH} deep"
            )
        if len(args) != len(self.graph.functions[function.name].args):
            raise InvalidArgumentError(f"function {function.name!r} cannot take {len(args)} inputs")
        depth.value += 1
        try:
            results = plan.run(args)
        finally:
            depth.value -= 1
        for result in results:
            if result is DEAD:
                raise InvalidArgumentError(f"function {function.name!r} returns a dead tensor")
        return results

    def native_kernel(self, node: Node, scope: str) -> NativeKernel | None:
        kernels, signature = self._state.kernels, self.graph.signature_of(node)
        if kernels is None or signature is None or node.op in self.graph.functions:
            return None
        if node.op in NATIVE_LIST_OPS and self._has_native_lists:
            return kernels.create_list_op(node, signature)
        if node.op in traits.WHILE and self._state.prefer_native:
            signature.check_attrs({**signature.defaults, **node.attrs})
            programs = self._loop_programs(node)
            return kernels.create_loop(node, signature, *programs) if programs else None
        if node.op not in kernels.ops:
            return None
        if not self._state.prefer_native and find_op(node.op):
            return None
        try:
            return kernels.create(node, signature, scope)
        except UnimplementedError:
            self.declined.add(node.op)
            if find_op(node.op):
                return None
            raise

    def python_kernel(self, node: Node, scope: str) -> BoundKernel:
        signature = self.graph.signature_of(node)
        if node.op in self.graph.functions:
            function = FunctionAttr(node.op)
            return self._timed(node, lambda *args: self.call(function, args))
        if signature and signature.is_stateful and node.op not in traits.FUNCTIONAL:
            # Kernels keep their state by node, and each plan may have its own copy of this one.
            key = scope, node.name, node.op, repr(sorted(node.attrs.items()))
            node = self.resources.get(key, partial(dataclasses.replace, node))
        return self._timed(node, bind_kernel(node, self))

    def call_singly(self, kernel: NativeKernel) -> BoundKernel:
        return self._link_program(single(kernel))

    def _link_program(self, program: Program) -> BoundKernel:
        kernels, events = self._state.kernels, self._events
        assert kernels, "only they make native operations"
        if events is None:
            return kernels.link(program, None)

        def record(node: str, op: str, start: int, end: int) -> None:
            events.append(Event(node, op, start, end, is_native=True))

        return kernels.link(program, record)

    def _link(self, scheduled: Schedule, inputs: Sequence[Ref]) -> Plan:
        constants = {ref: value for ref, (value, _) in scheduled.constants.items()}
        return Plan(join_runs(scheduled, self._link_program), constants, inputs, scheduled.results)

    def _timed(self, node: Node, kernel: BoundKernel) -> BoundKernel:
        events = self._events
        if events is None:
            return kernel

        def run(*inputs: Value) -> Sequence[Value]:
            start = time.monotonic_ns()
            results = kernel(*inputs)
            events.append(Event(node.name, node.op, start, time.monotonic_ns(), is_native=False))
            return results

        return run

    def _loops_over_lists_in_python(self, order: Sequence[Node], main: Schedule) -> bool:
        try:
            called = called_functions(order, self.graph.functions)
            schedules = [main, *(self._schedule_function(function.name) for function in called)]
        except Error:
            return True
        return any(
            step.node.op in traits.WHILE and dtypes.variant in step.node.attrs["T"]
            for scheduled in schedules
            for step in scheduled.steps
            if not isinstance(step, NativeOperation)
        )

    def _loop_programs(self, loop: Node) -> tuple[Program, Program] | None:
        """The condition and the body, if both are native throughout."""
        types = list(loop.attrs["T"])
        if self._open_loops >= _MAX_NATIVE_NESTING or not all(map(self._is_native_type, types)):
            return None
        self._open_loops += 1
        try:
            condition = self._as_program(loop.attrs["cond"].name, types, [dtypes.bool_])
            body = condition and self._as_program(loop.attrs["body"].name, types, types)
        except Error:
            return None  # The fault may be in a body that never runs.
        finally:
            self._open_loops -= 1
        return (condition, body) if condition and body else None

    def _is_native_type(self, dtype: DType) -> bool:
        if dtype is dtypes.variant:
            return self._has_native_lists
        return dtype is not dtypes.resource and dtype.kind != "?"

    def _as_program(self, name: str, inputs: list[DType], results: list[DType]) -> Program | None:
        scheduled = self._schedule_function(name)
        function = self.graph.functions[name]
        body = Graph(function.nodes, self.graph.functions)
        args = list(map(Ref, function.args))
        run = [step for step in scheduled.steps if isinstance(step, NativeOperation)]
        actual = [find_tensor(body, ref).dtype for ref in (*args, *function.results)]
        if (
            len(run) < len(scheduled.steps)
            or len(args) != len(inputs)
            or actual != inputs + results
        ):
            return None
        typed = dict(zip(args, inputs, strict=True))
        return as_program(run, scheduled.constants, typed, scheduled.results)

    def _with_functions(self, order: Sequence[Node]) -> list[Node]:
        functions = called_functions(order, self.graph.functions)
        return [
            *order,
            *(node for function in functions for node in self._effects.nodes_run_by(function)),
        ]

    def _plan_function(self, name: str) -> Plan:
        scheduled = self._schedule_function(name)
        plan = self._link(scheduled, list(map(Ref, self.graph.functions[name].args)))
        return self._function_plans.setdefault(name, plan)

    def _schedule_function(self, name: str) -> Schedule:
        if name in self._schedules:
            return self._schedules[name]
        function = self.graph.functions.get(name)
        if function is None:
            raise NotFoundError(f"the graph's library has no function {name!r}")
        if any(node.output_names for node in function.nodes.values()):
            # An op that was unknown at load time has been declared since: number its ports.
            library = {name: known.signature for name, known in self.graph.functions.items()}
            function = decode_function(encode_function(function, library), library)
        scheduled = Planner(self.graph, function.nodes, self, name).plan(
            self._effects.nodes_run_by(function), list(map(Ref, function.args)), function.results
        )
        return self._schedules.setdefault(name, scheduled)

    def _can_run(self, op: str) -> bool:
        kernels = self._state.kernels
        if op in self.graph.functions or op == "_Arg":
            return True
        return bool((kernels and op in kernels.ops and find_signature(op)) or find_op(op))

    def _check_kernels(self, nodes: Sequence[Node]) -> None:
        first_use = {node.op: node.name for node in reversed(nodes)}
        if missing := sorted(op for op in first_use if not self._can_run(op)):
            listed = ", ".join(f"{op} (node {first_use[op]!r})" for op in missing)
            raise UnimplementedError(f"this host has no kernel for: {listed}")

    def _check_placeholders(self, nodes: Sequence[Node]) -> None:
        unfed = [find_tensor(self.graph, n.output()) for n in nodes if n.op in traits.PLACEHOLDER]
        if unfed:
            listed = ", ".join(f"{str(t.ref)!r} ({t.dtype} {format_shape(t.shape)})" for t in unfed)
            raise InvalidArgumentError(f"no value was given for the input {listed}")
