"""Chooses each node's kernel, and holds what a plan and the functions that it calls share."""

from __future__ import annotations

import dataclasses
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from tfhost.errors import Error, InvalidArgumentError, NotFoundError, UnimplementedError
from tfhost.execute.access import FileAccess
from tfhost.execute.blas import with_blas_threads
from tfhost.execute.invariants import split_invariants
from tfhost.execute.native import NativeKernel, NativeKernels, Program
from tfhost.execute.plan import CallDepthError, Operation, Plan
from tfhost.execute.planner import Planner
from tfhost.execute.programs import as_program, single
from tfhost.execute.record import Decision, Event
from tfhost.execute.schedule import Schedule
from tfhost.graph import Function, Graph, Node, Ref, dtypes, traits
from tfhost.graph.attrs import FunctionAttr
from tfhost.graph.codec import decode_function, encode_function
from tfhost.graph.effects import Effects
from tfhost.graph.interface import find_tensor
from tfhost.graph.signature import OpSignature
from tfhost.ops.core.context import Resources, Value
from tfhost.ops.core.registry import BoundKernel, bind_kernel, find_op

MAX_CALL_DEPTH = 100
# Planning recurses into the functions that run natively. Deeper ones are planned when called.
_MAX_PLANNING_DEPTH = 12


@dataclass(frozen=True)
class SessionState:
    """What all plans of a session share. With no `kernels`, they are reference plans."""

    access: FileAccess = field(default_factory=FileAccess)
    kernels: NativeKernels | None = None
    # Otherwise native kernels run only the ops that have no other.
    prefer_native: bool = False
    resources: Resources = field(default_factory=Resources)
    # The most threads that NumPy's BLAS may use, or 0 to leave it as it is.
    blas_threads: int = 0


@dataclass(frozen=True)
class Executable:
    """A plan that is ready to run many times, from a request's feeds to its fetches."""

    run: BoundKernel
    decisions: list[Decision]
    # Says when the plan must be made again, if it ever must.
    is_stale: Callable[[], bool] | None = None


class _PerThread(threading.local):
    def __init__(self) -> None:
        self.call_depth = 0
        self.being_planned: list[str] = []


class SessionRuntime:
    """Implements `tfhost.ops.core.context.Runtime` and the planner's `Binder`, for one plan.

    The plan appends to `events`, if they are given, whenever it calls a kernel.
    """

    def __init__(
        self, graph: Graph, state: SessionState, events: list[Event] | None = None
    ) -> None:
        self.graph = graph
        self.effects = Effects(graph.functions)
        self.resources = state.resources
        self.read_file = state.access.read_file
        self.write_file = state.access.write_file
        self.open_checkpoint = state.access.open_checkpoint
        self.decisions: list[Decision] = []
        self._state = state
        self._events = events
        self._uses_numpy = False
        self._accepted: dict[Node, NativeKernel] = {}
        self._programs: dict[str, Program] = {}
        self._loop_bodies: dict[str, list[Program]] = {}
        self._functions: dict[str, BoundKernel] = {}
        self._thread = _PerThread()

    def plan(
        self, order: Sequence[Node], feeds: Sequence[Ref], fetches: Sequence[Ref]
    ) -> Executable:
        scheduled = Planner(self.graph, self.graph.nodes, self).plan(order, feeds, fetches)
        # The kernels have packed their weights by now, and the nodes would keep a second copy.
        self.graph = dataclasses.replace(self.graph, nodes={})
        self._accepted.clear()
        if kernels := self._state.kernels:
            run = self._link(as_program(kernels, scheduled, feeds))
        else:
            run = _reference_plan(scheduled, feeds)
        quiet = np.errstate(all="ignore")
        return Executable(quiet(run) if self._uses_numpy else run, self.decisions)

    def call(self, function: FunctionAttr, args: Sequence[Value]) -> Sequence[Value]:
        run = self._functions.get(function.name) or self._plan_function(function.name)
        thread = self._thread
        if thread.call_depth >= MAX_CALL_DEPTH:
            raise CallDepthError(
                f"runaway recursion in function {function.name!r}: "
                f"calls are nested more than {MAX_CALL_DEPTH} deep"
            )
        if len(args) != len(self.graph.functions[function.name].args):
            raise InvalidArgumentError(f"function {function.name!r} cannot take {len(args)} inputs")
        thread.call_depth += 1
        try:
            return run(*args)
        finally:
            thread.call_depth -= 1

    def refusal(self, node: Node, scope: str) -> str | None:
        """Why no plugin takes the node, or None if one does. The plan then uses that kernel."""
        try:
            self._accepted[node] = self._plugin_kernel(node, scope)
        except UnimplementedError as error:
            return str(error)
        return None

    def variable(self, node: Node, scope: str) -> Value:
        return bind_kernel(self._with_shared_state(node, scope), self)()[0]

    def native_kernel(self, node: Node, scope: str, *, built_ins: bool) -> NativeKernel | None:
        kernels, signature = self._state.kernels, self.graph.signature_of(node)
        has_python_kernel = node.op in self.graph.functions or find_op(node.op)
        if not (kernels and signature) or (has_python_kernel and not self._state.prefer_native):
            return None
        try:
            if self.effects.is_call(node):
                return kernels.create_control(node, signature, self._functions_of(node, signature))
            if built_ins and (kernel := kernels.create_built_in(node, signature)):
                return kernel
            return self._accepted.get(node) or self._plugin_kernel(node, scope)
        except UnimplementedError as error:
            if not has_python_kernel:
                raise
            self.decisions.append(Decision("numpy", node.name, node.op, str(error)))
            return None

    def python_kernel(self, node: Node, scope: str) -> BoundKernel:
        self._uses_numpy = True
        if node.op in self.graph.functions:
            function = FunctionAttr(node.op)
            return self._timed(node, lambda *args: self.call(function, args))
        kernel = bind_kernel(self._with_shared_state(node, scope), self)
        may_use_blas = traits.is_stateless(node.op) and node.op not in traits.ELEMENTWISE
        if self._state.blas_threads and may_use_blas:
            kernel = with_blas_threads(kernel, self._state.blas_threads)
        return self._timed(node, kernel)

    def call_singly(self, kernel: NativeKernel) -> BoundKernel:
        return self._link(single(kernel))

    def _plugin_kernel(self, node: Node, scope: str) -> NativeKernel:
        kernels, signature = self._state.kernels, self.graph.signature_of(node)
        if not (kernels and signature and node.op in kernels.ops):
            raise UnimplementedError("the op has no native kernel")
        return kernels.create(node, signature, scope)

    def _with_shared_state(self, node: Node, scope: str) -> Node:
        """Kernels keep their state by node, and each plan may have its own copy of this one."""
        if traits.is_stateless(node.op) or node.op in traits.DATAFLOW or self.effects.is_call(node):
            return node
        key = scope, node.name, node.op, repr(sorted(node.attrs.items()))
        return self.resources.get(key, partial(dataclasses.replace, node))

    def _link(self, program: Program) -> BoundKernel:
        kernels, events = self._state.kernels, self._events
        assert kernels, "only they make programs"
        if events is None:
            return kernels.link(program, None)

        def record(node: str, op: str, start: int, end: int) -> None:
            events.append(Event(node, op, start, end, is_native=True))

        return kernels.link(program, record)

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

    # --- Functions ---

    def _functions_of(self, node: Node, signature: OpSignature) -> list[Program]:
        """The programs of a call, branch or loop. `UnimplementedError` leaves it to Python."""
        attrs = {**signature.defaults, **node.attrs}
        signature.check_attrs(attrs)
        inputs, outputs = signature.input_dtypes(attrs), signature.output_dtypes(attrs)
        if node.op in traits.WHILE:
            calls = [(attrs["cond"], [dtypes.bool_]), (attrs["body"], outputs)]
        elif node.op in traits.BRANCH:
            if (selector := inputs.pop(0)) is not dtypes.bool_ and not selector.is_integer:
                raise UnimplementedError(f"its condition is {selector}")
            is_if = node.op in traits.IF
            branches = (attrs["then_branch"], attrs["else_branch"]) if is_if else attrs["branches"]
            calls = [(branch, outputs) for branch in branches]
        else:
            calls = [(attrs["f"] if node.op in traits.CALL else FunctionAttr(node.op), outputs)]
        try:
            for called, results in calls:
                function = self._find_function(called.name)
                if (
                    len(function.args) != len(inputs)
                    or self._types_of(function) != inputs + results
                ):
                    raise InvalidArgumentError(f"function {called.name!r} has other types")
            if node.op in traits.WHILE:
                return [self._program(attrs["cond"].name), *self._loop_body(attrs["body"].name)]
            return [self._program(called.name) for called, _ in calls]
        except Error as error:
            # The fault may be in a function that never runs, so it is only raised by a call.
            raise UnimplementedError(str(error)) from None

    def _program(self, name: str, scheduled: Schedule | None = None) -> Program:
        if name not in self._programs:
            assert self._state.kernels
            function = self._find_function(name)
            scheduled = scheduled or self._schedule(function)
            args = list(map(Ref, function.args))
            declared = zip([*args, *scheduled.results], self._types_of(function), strict=True)
            program = as_program(self._state.kernels, scheduled, args, declared)
            self._programs.setdefault(name, program)
        return self._programs[name]

    def _loop_body(self, name: str) -> list[Program]:
        """The body's program, and then one for its invariant steps if it has any."""
        if name not in self._loop_bodies:
            kernels, function = self._state.kernels, self._find_function(name)
            assert kernels
            scheduled, args = self._schedule(function), list(map(Ref, function.args))
            if parts := split_invariants(scheduled, args):
                once, repeated = parts
                types = list(
                    zip([*args, *scheduled.results], self._types_of(function), strict=True)
                )
                body = as_program(kernels, repeated, [*args, *once.results], types)
                handed = zip([*args, *once.results], body.input_types, strict=True)
                self._loop_bodies[name] = [body, as_program(kernels, once, args, handed)]
            else:
                self._loop_bodies[name] = [self._program(name, scheduled)]
        return self._loop_bodies[name]

    def _plan_function(self, name: str) -> BoundKernel:
        function = self._find_function(name)
        scheduled = None if name in self._programs else self._schedule(function)
        if scheduled and all(isinstance(step, Operation) for step in scheduled.steps):
            run: BoundKernel = _reference_plan(scheduled, list(map(Ref, function.args)))
        else:
            run = self._link(self._program(name, scheduled))
        return self._functions.setdefault(name, run)

    def _schedule(self, function: Function) -> Schedule:
        name, being_planned = function.name, self._thread.being_planned
        if name in being_planned:
            raise UnimplementedError(f"function {name!r} calls itself")
        if len(being_planned) >= _MAX_PLANNING_DEPTH:
            raise UnimplementedError(f"function {name!r} is nested too deeply to plan ahead")
        being_planned.append(name)
        try:
            return Planner(self.graph, function.nodes, self, name).plan(
                self.effects.nodes_run_by(function), list(map(Ref, function.args)), function.results
            )
        finally:
            being_planned.pop()

    def _find_function(self, name: str) -> Function:
        function = self.graph.functions.get(name)
        if function is None:
            raise NotFoundError(f"the graph's library has no function {name!r}")
        if any(node.output_names for node in function.nodes.values()):
            # An op that was unknown at load time has been declared since: number its ports.
            library = {name: known.signature for name, known in self.graph.functions.items()}
            return decode_function(encode_function(function, library), library)
        return function

    def _types_of(self, function: Function) -> list[dtypes.DType | None]:
        """Of the arguments and then the results, as the body has them: the header may differ."""
        body = Graph(function.nodes, self.graph.functions)
        refs = [*map(Ref, function.args), *function.results]
        return [find_tensor(body, ref).dtype for ref in refs]


def _reference_plan(scheduled: Schedule, inputs: Sequence[Ref]) -> Plan:
    operations = [step for step in scheduled.steps if isinstance(step, Operation)]
    return Plan(operations, scheduled.constants, inputs, scheduled.results)
