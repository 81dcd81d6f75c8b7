"""Checks the part of a graph that a run needs, and turns it into a schedule of kernels."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Protocol

from tfhost.errors import Error, InvalidArgumentError
from tfhost.execute.frames import fold_loops, with_deadness
from tfhost.execute.native import NativeKernel
from tfhost.execute.plan import Operation, Port
from tfhost.execute.schedule import Alias, NativeOperation, Schedule, Step, schedule
from tfhost.graph import Graph, Node, Ref, make_node, traits
from tfhost.graph.dtypes import DType
from tfhost.graph.effects import Effects
from tfhost.graph.interface import output_dtypes
from tfhost.graph.signature import Arg, OpSignature
from tfhost.graph.structure import Nodes
from tfhost.graph.traversal import predecessors
from tfhost.ops.array.sources import constant
from tfhost.ops.core.context import Value
from tfhost.ops.core.registry import BoundKernel
from tfhost.ops.state.control_flow import DEAD
from tfhost.ops.state.variables import Variable


class Binder(Protocol):
    """Chooses each node's kernel. `scope` is the name of the node's function, if it is in one."""

    effects: Effects

    def variable(self, node: Node, scope: str) -> Value: ...

    def native_kernel(self, node: Node, scope: str, *, built_ins: bool) -> NativeKernel | None: ...

    def python_kernel(self, node: Node, scope: str) -> BoundKernel: ...

    def call_singly(self, kernel: NativeKernel) -> BoundKernel: ...


class Planner:
    """Plans the main graph or one function body."""

    def __init__(self, graph: Graph, nodes: Nodes, binder: Binder, scope: str = "") -> None:
        self._graph = graph
        self._nodes = nodes
        self._binder = binder
        self._scope = scope
        self._dtypes: dict[str, list[DType] | None] = {}

    def plan(self, order: Sequence[Node], feeds: Sequence[Ref], fetches: Sequence[Ref]) -> Schedule:
        fed = frozenset(feeds)
        references = self._references(order, fed)
        may_be_dead = _after_dataflow_ops(order, fed)
        steps: list[Step] = []
        constants: dict[Ref, Value] = {}
        for node in order:
            try:
                is_constant = node.op == "Const" or _is_handle(node)
                if is_constant and node.name not in may_be_dead:
                    outputs = [] if node.output() in fed else [node.output()]
                    constants.update(dict.fromkeys(outputs, self._constant(node)))
                    steps.append(Alias(node, (), outputs))
                else:
                    steps += self._steps(node, fed, references, may_be_dead)
            except Error as error:
                raise error.within(str(node)) from None
        if any(node.op in traits.ENTER for node in order):
            steps = fold_loops(steps, fetches)
        else:
            _refuse_back_edges(order)

        # A fetched variable is read last, when the run has made its updates.
        results = [Ref(ref.node, Port.READ) if ref in references else ref for ref in fetches]
        for ref in references.intersection(fetches):
            read = _reading(lambda value: (value,), [0])
            steps.append(Operation(self._nodes[ref.node], read, [ref], [Ref(ref.node, Port.READ)]))
        if self._scope and any(ref.node in may_be_dead for ref in results):
            check = Node(self._scope, "function")
            checked = [Ref(f"{self._scope}:results", port) for port in range(len(results))]
            steps.append(Operation(check, _refuse_dead, results, checked))
            results = checked
        return schedule(steps, constants, results)

    def _constant(self, node: Node) -> Value:
        """The handle of a variable or a table is a constant too: only its contents change."""
        self._check_inputs(node)
        if _is_handle(node):
            return self._binder.variable(node, self._scope)
        value, dtype = node.attrs.get("value"), node.attrs.get("dtype")
        if isinstance(dtype, DType):
            return constant(value=value, dtype=dtype)
        raise InvalidArgumentError("attribute 'dtype' is missing")

    def _signature(self, node: Node) -> OpSignature:
        signature = self._graph.signature_of(node)
        assert signature, "unknown ops are reported before planning"
        return signature

    def _output_dtypes(self, name: str) -> list[DType] | None:
        if name not in self._dtypes:
            self._dtypes[name] = output_dtypes(self._graph, self._nodes[name])
        return self._dtypes[name]

    def _references(self, order: Sequence[Node], fed: Collection[Ref]) -> set[Ref]:
        """The tensors that carry a TF1 variable itself, to be read by whoever needs its value."""
        references: set[Ref] = set()
        for node in order:
            outputs = self._signature(node).outputs
            # In TensorFlow this Identity shares the variable's memory, and sees later updates.
            if node.op == "Identity" and not references.isdisjoint(node.inputs):
                references.add(node.output())
            elif outputs and outputs[0].is_ref:
                references.update(node.output(p) for p, arg in enumerate(outputs) if arg.is_ref)
            if node.output() in fed:
                references.discard(node.output())
        return references

    def _steps(
        self,
        node: Node,
        fed: Collection[Ref],
        references: Collection[Ref],
        may_be_dead: Collection[str],
    ) -> list[Step]:
        args = self._check_inputs(node)
        reads = []
        if references and not (node.op == "Identity" and node.output() in references):
            reads = [i for i, r in enumerate(node.inputs) if r in references and not args[i].is_ref]
        outputs = [node.output(port) for port in range(len(self._output_dtypes(node.name) or ()))]
        # A node may run for one output while another is fed; the fed value wins.
        outputs = [Ref(ref.node, Port.UNUSED) if ref in fed else ref for ref in outputs]
        # Only Python knows dead values, so there a native kernel is called by itself.
        is_alive = node.name not in may_be_dead
        if node.op in traits.PASSES_THROUGH and is_alive and not reads:
            return [Alias(node, node.inputs, outputs)]

        is_stateful = not self._binder.effects.is_stateless(node)
        native = self._binder.native_kernel(node, self._scope, built_ins=is_alive)
        if native is None:
            kernel = self._binder.python_kernel(node, self._scope)
        elif is_alive and not native.runs_alone:
            steps, inputs = self._native_reads(node, reads)
            return [*steps, NativeOperation(node, native, inputs, outputs, is_stateful)]
        else:
            kernel = self._binder.call_singly(native)
        kernel = _reading(kernel, reads) if reads else kernel
        operation = Operation(
            node, kernel, node.inputs, outputs, native is not None, is_stateful or bool(reads)
        )
        if is_alive:
            return [operation]
        return [with_deadness(operation, [name for name in node.controls if name in may_be_dead])]

    def _native_reads(self, node: Node, positions: Sequence[int]) -> tuple[list[Step], list[Ref]]:
        """Steps that read the TF1 variables among the node's inputs, and its inputs after them."""
        steps: list[Step] = []
        inputs = list(node.inputs)
        for position in positions:
            # The node reads its variables when all that it waits for has run, and not before.
            read = make_node(
                "ReadVariableOp",
                f"{node.name}:input_{position}",
                [inputs[position]],
                controls=predecessors(node),
                dtype=self._signature(node).input_dtypes(node.attrs)[position],
            )
            operands = read.inputs, [read.output()]
            if native := self._binder.native_kernel(read, self._scope, built_ins=True):
                steps.append(NativeOperation(read, native, *operands, is_stateful=True))
            else:
                steps.append(
                    Operation(read, self._binder.python_kernel(read, self._scope), *operands)
                )
            inputs[position] = read.output()
        return steps, inputs

    def _check_inputs(self, node: Node) -> list[Arg]:
        """Returns the argument that each input belongs to."""
        expected = [(a, t) for a in self._signature(node).inputs for t in a.dtypes(node.attrs)]
        if len(expected) != len(node.inputs):
            raise InvalidArgumentError(f"it takes {len(expected)} inputs, not {len(node.inputs)}")
        for (arg, dtype), ref in zip(expected, node.inputs, strict=True):
            types = self._output_dtypes(ref.node)
            if types is not None and ref.port >= len(types):
                raise InvalidArgumentError(f"its input {str(ref)!r} does not exist")
            if types is not None and types[ref.port] is not dtype:
                raise InvalidArgumentError(
                    f"its input {arg.name!r} must be {dtype}, but {str(ref)!r} is {types[ref.port]}"
                )
        return [arg for arg, _ in expected]


def _is_handle(node: Node) -> bool:
    return node.op in traits.VARIABLE or node.op in traits.NAMES_RESOURCE


def _after_dataflow_ops(order: Sequence[Node], fed: Collection[Ref]) -> set[str]:
    """The nodes that a TF1 branch or loop may leave dead."""
    may_be_dead: set[str] = set()
    for node in order:
        if node.op in traits.DATAFLOW or (
            may_be_dead
            and (
                any(ref.node in may_be_dead and ref not in fed for ref in node.inputs)
                or not may_be_dead.isdisjoint(node.controls)
            )
        ):
            may_be_dead.add(node.name)
    return may_be_dead


def _refuse_back_edges(order: Sequence[Node]) -> None:
    for node in order:
        if node.op in traits.NEXT_ITERATION:
            raise InvalidArgumentError(f"{node} is not inside a loop")


def _refuse_dead(*results: Value) -> Sequence[Value]:
    if any(result is DEAD for result in results):
        raise InvalidArgumentError("it returns a dead tensor")
    return results


def _reading(kernel: BoundKernel, positions: Sequence[int]) -> BoundKernel:
    """The kernel, given the values of the variables at these positions."""

    def run(*inputs: Value) -> Sequence[Value]:
        values = list(inputs)
        for position in positions:
            if isinstance(values[position], Variable):
                values[position] = values[position].read()
        return kernel(*values)

    return run
