"""What one session's plans share: kernels, state, files and the function library."""

from __future__ import annotations

import threading
from collections.abc import Collection, Sequence

from tfhost.errors import InvalidArgumentError, NotFoundError, UnimplementedError
from tfhost.execute.access import FileAccess
from tfhost.execute.plan import CallDepthError, Plan
from tfhost.execute.planner import Planner, needed_nodes
from tfhost.graph import Function, Graph, Node, Ref
from tfhost.graph.attrs import FunctionAttr
from tfhost.graph.codec import decode_function, encode_function
from tfhost.graph.interface import PLACEHOLDER_OPS, find_tensor
from tfhost.graph.tensors import format_shape
from tfhost.graph.traversal import called_functions
from tfhost.ops.context import Resources, Value
from tfhost.ops.control_flow import DEAD
from tfhost.ops.registry import BoundKernel, bind_kernel, find_op

MAX_CALL_DEPTH = 100


class _CallDepth(threading.local):
    value = 0


class SessionRuntime:
    """Implements `tfhost.ops.context.Runtime`."""

    def __init__(
        self, graph: Graph, access: FileAccess, resources: Resources | None = None
    ) -> None:
        self.graph = graph
        self.resources = resources or Resources()
        self.read_file = access.read_file
        self.write_file = access.write_file
        self.open_checkpoint = access.open_checkpoint
        self._access = access
        self._function_plans: dict[str, Plan] = {}
        self._depth = _CallDepth()

    def plan(self, feeds: Sequence[Ref], fetches: Sequence[Ref], targets: Collection[str]) -> Plan:
        order = needed_nodes(self.graph.nodes, feeds, fetches, targets)
        functions = called_functions(order, self.graph.functions)
        everything = order + [node for f in functions for node in self._needed_in(f)]
        self._access.check_ops(everything)
        self._check_kernels(everything)
        self._check_placeholders(order)
        return Planner(self.graph, self.graph.nodes, self._bind).plan(order, feeds, fetches)

    def can_run(self, op: str) -> bool:
        return op in self.graph.functions or op == "_Arg" or find_op(op) is not None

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

    def _bind(self, node: Node) -> BoundKernel:
        if node.op in self.graph.functions:
            function = FunctionAttr(node.op)
            return lambda *args: self.call(function, args)
        return bind_kernel(node, self)

    def _needed_in(self, function: Function) -> list[Node]:
        # Functions from before control results existed run all their stateful nodes.
        targets = list(function.control_results.values()) or [
            node.name
            for node in function.nodes.values()
            if (signature := self.graph.signature_of(node)) and signature.is_stateful
        ]
        return needed_nodes(
            function.nodes, list(map(Ref, function.args)), function.results, targets
        )

    def _plan_function(self, name: str) -> Plan:
        function = self.graph.functions.get(name)
        if function is None:
            raise NotFoundError(f"the graph's library has no function {name!r}")
        if any(node.output_names for node in function.nodes.values()):
            # An op that was unknown at load time has been declared since: number its ports.
            library = {name: known.signature for name, known in self.graph.functions.items()}
            function = decode_function(encode_function(function, library), library)
        planner = Planner(self.graph, function.nodes, self._bind)
        plan = planner.plan(
            self._needed_in(function), list(map(Ref, function.args)), function.results
        )
        return self._function_plans.setdefault(name, plan)

    def _check_kernels(self, nodes: Sequence[Node]) -> None:
        first_use = {node.op: node.name for node in reversed(nodes)}
        if missing := sorted(op for op in first_use if not self.can_run(op)):
            listed = ", ".join(f"{op} (node {first_use[op]!r})" for op in missing)
            raise UnimplementedError(f"this host has no kernel for: {listed}")

    def _check_placeholders(self, nodes: Sequence[Node]) -> None:
        unfed = [find_tensor(self.graph, n.output()) for n in nodes if n.op in PLACEHOLDER_OPS]
        if unfed:
            listed = ", ".join(f"{str(t.ref)!r} ({t.dtype} {format_shape(t.shape)})" for t in unfed)
            raise InvalidArgumentError(f"no value was given for the input {listed}")
