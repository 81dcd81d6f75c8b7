"""Static dtypes, shapes and small constant values, for a graph or a function body.

What it reports holds on every run that succeeds, given the declared shapes of the inputs. Where
a rule fails or an op is unknown, it reports less.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from typing import Any

import numpy as np

from tfhost.errors import Error
from tfhost.graph import traits
from tfhost.graph.attrs import Attrs, FunctionAttr
from tfhost.graph.dtypes import DType
from tfhost.graph.signature import OpSignature
from tfhost.graph.structure import Function, Graph, Node, Nodes, Ref
from tfhost.graph.traversal import topological_order
from tfhost.ops.core.context import RuleContext
from tfhost.ops.core.evaluate import evaluate, is_pure
from tfhost.ops.core.registry import Op, bind, find_declared_rule, find_op, flatten
from tfhost.ops.core.static import MAX_PROPAGATED_ELEMENTS, UNKNOWN, Static, either

# A session gives a function's arguments this attribute, with what its one caller passes.
ARGUMENT_FACTS = "_facts"

_MAX_LOOP_ROUNDS = 8
_MAX_CALL_DEPTH = 32
# Calls that branch can multiply without bound; past this many nodes in bodies they are unknown.
_MAX_CALLED_NODES = 500_000


class Inferred(dict[Ref, Static]):
    """What is known of each tensor. Looking up any other gives `UNKNOWN`."""

    def __missing__(self, ref: Ref) -> Static:
        return UNKNOWN


def infer(graph: Graph, given: Mapping[Ref, Static] | None = None) -> Inferred:
    """`given` replaces what would be inferred, as it must for tensors that will be fed."""
    return Inference(graph).of_nodes(graph.nodes, given or {})


# A key has the id of a node's attributes, which the entry keeps alive.
_remembered: ContextVar[dict[Hashable, tuple[Attrs, list[Static]]] | None] = ContextVar(
    "remembered", default=None
)


@contextlib.contextmanager
def remembering() -> Iterator[None]:
    """Infers each node only once for the same inputs, however often one graph is analysed."""
    token = _remembered.set({})
    try:
        yield
    finally:
        _remembered.reset(token)


def _key(node: Node, inputs: Sequence[Static]) -> Hashable:
    """None for a node that depends on functions or handles, or whose entry would hold weights."""
    if node.op in traits.FUNCTIONAL or node.op in traits.FUSED or not find_op(node.op):
        return None
    key: list[Hashable] = [node.op, id(node.attrs)]
    for tensor in inputs:
        value, elements = tensor.value, tensor.elements
        if tensor.content or (
            value is not None and (value.size > MAX_PROPAGATED_ELEMENTS or value.dtype == object)
        ):
            return None
        bits = None if value is None else value.tobytes()
        key += tensor.dtype, tensor.shape, bits, None if elements is None else tuple(elements.flat)
    return tuple(key)


class Inference:
    """Inference with a graph's function library and producer version at hand."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._calls: list[str] = []
        self._called_nodes = 0

    def of_nodes(self, nodes: Nodes, given: Mapping[Ref, Static]) -> Inferred:
        order = topological_order(nodes)
        loops = [node for node in order if node.op in traits.MERGE and _back_edges(node, nodes)]
        # A loop variable's shape starts as its input's, and is relaxed until it stops changing.
        carried: dict[Ref, Static] = {}
        for _ in range(_MAX_LOOP_ROUNDS):
            known = self._sweep(order, nodes, given, carried)
            widened = [_widen(merge, nodes, known, carried) for merge in loops]
            if not any(widened):
                return known
        unknown = {ref: UNKNOWN for merge in loops for ref in _back_edges(merge, nodes)}
        return self._sweep(order, nodes, given, unknown)

    def of_function(self, function: Function, args: Sequence[Static] = ()) -> Inferred:
        given = {Ref(name): arg for name, arg in zip(function.args, args, strict=False)}
        return self.of_nodes(function.nodes, given)

    def _sweep(
        self,
        order: Sequence[Node],
        nodes: Nodes,
        given: Mapping[Ref, Static],
        carried: Mapping[Ref, Static],
    ) -> Inferred:
        known = Inferred(given)
        for node in order:
            inputs = [known[ref] for ref in node.inputs]
            if node.op in traits.MERGE and (back := _back_edges(node, nodes)):
                entering = next((known[ref] for ref in node.inputs if ref not in back), UNKNOWN)
                inputs = [carried.get(r, entering) if r in back else known[r] for r in node.inputs]
            for port, output in enumerate(self.of_node(node, inputs)):
                known.setdefault(Ref(node.name, port), output)
        return known

    def of_node(self, node: Node, inputs: Sequence[Static]) -> list[Static]:
        """One entry for each output; none at all where the op or its attributes are unknown."""
        if node.op == "Const" and isinstance(value := node.attrs.get("value"), np.ndarray):
            return [Static(node.attrs.get("dtype"), value.shape, value)]
        if node.op == "_Arg" and isinstance(known := node.attrs.get(ARGUMENT_FACTS), Static):
            return [known]
        remembered = _remembered.get()
        if remembered is None or (key := _key(node, inputs)) is None:
            return self._of_op(node, inputs)
        if (entry := remembered.get(key)) is None:
            entry = remembered[key] = node.attrs, self._of_op(node, inputs)
        return list(entry[1])

    def _of_op(self, node: Node, inputs: Sequence[Static]) -> list[Static]:
        signature = self._graph.signature_of(node)
        try:
            types = signature.output_dtypes(node.attrs) if signature else []
        except Error:
            return []
        found = find_op(node.op)
        results: Sequence[Any] = ()
        if node.op in self._graph.functions:
            results = self._of_call(FunctionAttr(node.op), inputs)
        elif found and signature:
            results = self._apply_rule(found, signature, node, inputs)
        elif rule := find_declared_rule(node.op):
            with contextlib.suppress(Error):
                results = rule(node, inputs)
        if len(results) != len(types):
            return [Static(dtype) for dtype in types]
        outputs = list(map(_with_dtype, results, types))
        if found and outputs and all(map(_is_worth_computing, outputs)):
            return _propagate_values(found, node, inputs, outputs)
        return outputs

    def _apply_rule(
        self, found: Op, signature: OpSignature, node: Node, inputs: Sequence[Static]
    ) -> Sequence[Any]:
        if found.shape_rule is None:
            return ()
        context = RuleContext(node, self._graph.producer, self._of_call)
        try:
            signature.check_attrs({**signature.defaults, **node.attrs})
            rule = bind(found.shape_rule, signature, node.attrs, context)
            return flatten(signature.outputs, rule(*inputs))
        except (Error, ArithmeticError, LookupError, TypeError, ValueError, AttributeError):
            # The node is malformed. Its kernel reports that, if it ever runs.
            return ()

    def _of_call(self, called: FunctionAttr, args: Sequence[Static]) -> Sequence[Static]:
        function = self._graph.functions.get(called.name)
        if function is None:
            return ()
        self._called_nodes += len(function.nodes)
        if (
            called.name in self._calls
            or len(self._calls) >= _MAX_CALL_DEPTH
            or self._called_nodes > _MAX_CALLED_NODES
        ):
            return [UNKNOWN] * len(function.results)
        self._calls.append(called.name)
        try:
            known = self.of_function(function, args)
        finally:
            self._calls.pop()
        return [known[ref] for ref in function.results]


def _back_edges(merge: Node, nodes: Nodes) -> list[Ref]:
    return [ref for ref in merge.inputs if nodes[ref.node].op in traits.NEXT_ITERATION]


def _widen(merge: Node, nodes: Nodes, known: Inferred, carried: dict[Ref, Static]) -> bool:
    before, changed = known[merge.output()], False
    for ref in _back_edges(merge, nodes):
        carried[ref] = either(before, known[ref])
        changed |= not have_same_shapes(carried[ref], before)
    return changed


def have_same_shapes(first: Static, second: Static) -> bool:
    if first.content and second.content:
        return first.shape == second.shape and have_same_shapes(first.content, second.content)
    return first.shape == second.shape and first.content is second.content


def _with_dtype(result: Any, dtype: DType) -> Static:
    if not isinstance(result, Static):
        return Static(dtype, None if result is None else tuple(result))
    if result.dtype is dtype:
        return result
    return Static(dtype, result.shape, result.value, result.elements, result.content)


def _is_worth_computing(output: Static) -> bool:
    shape = output.full_shape
    return (
        output.value is None
        and output.elements is None
        and shape is not None
        and math.prod(shape) <= MAX_PROPAGATED_ELEMENTS
        and output.dtype is not None
        and output.dtype.kind in "biufc"
    )


def _propagate_values(
    found: Op, node: Node, inputs: Sequence[Static], outputs: list[Static]
) -> list[Static]:
    values = [tensor.value for tensor in inputs]
    dtype = outputs[0].dtype
    is_partial = any(value is None for value in values)
    if is_partial:
        if not (found.moves_data and dtype and dtype.is_integer):
            return outputs
        values = [_partial_value(tensor, dtype) for tensor in inputs]
    if any(value is None for value in values) or not is_pure(node):
        return outputs
    try:
        results = evaluate(node, values)
    except Error:
        # This includes an unknown element where the kernel needs a number, such as an axis.
        return outputs
    if is_partial and dtype:
        return [Static.of_elements(dtype, result) for result in results]
    return [Static(o.dtype, r.shape, r) for o, r in zip(outputs, results, strict=True)]


def _partial_value(tensor: Static, dtype: DType) -> Any:
    if tensor.value is not None or tensor.dtype is not dtype:
        return tensor.value
    elements, shape = tensor.as_ints(), tensor.full_shape
    return None if elements is None or shape is None else np.array(elements, object).reshape(shape)
