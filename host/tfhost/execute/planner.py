"""Checks the part of a graph that a run needs, and turns it into a schedule of kernels."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Protocol

from tfhost.errors import Error, InvalidArgumentError
from tfhost.execute.frames import fold_loops, with_deadness
from tfhost.execute.native import NativeKernel
from tfhost.execute.plan import Operation, Port
from tfhost.execute.runs import NativeOperation, Passage, Schedule, Step, schedule
from tfhost.graph import Graph, Node, Ref, traits
from tfhost.graph.dtypes import Array, DType
from tfhost.graph.interface import output_dtypes
from tfhost.graph.signature import Arg, OpSignature
from tfhost.graph.structure import Nodes
from tfhost.ops.array.sources import constant
from tfhost.ops.core.context import Value
from tfhost.ops.core.registry import BoundKernel
from tfhost.ops.state.variables import Variable


class Binder(Protocol):
    """Chooses each node's kernel. `scope` is the name of the node's function, if it is in one."""

    def native_kernel(self, node: Node, scope: str) -> NativeKernel | None: ...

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
        mortal = _may_be_dead(order, fed)
        steps: list[Step] = []
        constants: dict[Ref, tuple[Array, DType]] = {}
        for node in order:
            try:
                if node.op == "Const" and node.name not in mortal:
                    outputs = [] if node.output() in fed else [node.output()]
                    constants.update(dict.fromkeys(outputs, self._constant(node)))
                    steps.append(Passage(node, (), outputs))
                else:
                    steps.append(self._step(node, fed, references, mortal))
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
        return schedule(steps, constants, results)

    def _constant(self, node: Node) -> tuple[Array, DType]:
        self._check_inputs(node)
        value, dtype = node.attrs.get("value"), node.attrs.get("dtype")
        if isinstance(dtype, DType):
            return constant(value=value, dtype=dtype), dtype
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

    def _step(
        self, node: Node, fed: Collection[Ref], references: Collection[Ref], mortal: Collection[str]
    ) -> Step:
        args = self._check_inputs(node)
        reads = []
        if references and not (node.op == "Identity" and node.output() in references):
            reads = [i for i, r in enumerate(node.inputs) if r in references and not args[i].is_ref]
        outputs = [node.output(port) for port in range(len(self._output_dtypes(node.name) or ()))]
        # A node may run for one output while another is fed; the fed value wins.
        outputs = [Ref(ref.node, Port.UNUSED) if ref in fed else ref for ref in outputs]
        needs_python = bool(reads) or node.name in mortal
        if node.op in traits.PASSES_THROUGH and not needs_python:
            return Passage(node, node.inputs, outputs)

        native = self._binder.native_kernel(node, self._scope)
        if native is None:
            kernel = self._binder.python_kernel(node, self._scope)
        elif needs_python or native.runs_alone:
            kernel = self._binder.call_singly(native)
        else:
            return NativeOperation(node, native, node.inputs, outputs)
        kernel = _reading(kernel, reads) if reads else kernel
        operation = Operation(node, kernel, node.inputs, outputs, is_native=native is not None)
        if node.name in mortal:
            return with_deadness(operation, [name for name in node.controls if name in mortal])
        return operation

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


def _may_be_dead(order: Sequence[Node], fed: Collection[Ref]) -> set[str]:
    mortal: set[str] = set()
    for node in order:
        if node.op in traits.DATAFLOW or (
            mortal
            and (
                any(ref.node in mortal and ref not in fed for ref in node.inputs)
                or not mortal.isdisjoint(node.controls)
            )
        ):
            mortal.add(node.name)
    return mortal


def _refuse_back_edges(order: Sequence[Node]) -> None:
    for node in order:
        if node.op in traits.NEXT_ITERATION:
            raise InvalidArgumentError(f"{node} is not inside a loop")


def _reading(kernel: BoundKernel, positions: Sequence[int]) -> BoundKernel:
    """The kernel, given the values of the variables at these positions."""

    def run(*inputs: Value) -> Sequence[Value]:
        values = list(inputs)
        for position in positions:
            if isinstance(values[position], Variable):
                values[position] = values[position].read()
        return kernel(*values)

    return run
