"""Runs a graph's nodes one at a time as eager ops, so that tapes and traces see each of them.

A plain value may stand where the graph expects a variable's handle. Reading the variable then
gives that value. That is how a function is frozen, and how a gradient repeats the forward pass.
"""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Sequence
from functools import cache, partial
from typing import Any, NoReturn

from tfhost.eager.core.context import context
from tfhost.eager.core.conversion import convert
from tfhost.eager.core.dispatch import apply
from tfhost.eager.core.operations import Primitive
from tfhost.eager.core.providers import signature_of
from tfhost.eager.core.raw import raw_ops
from tfhost.eager.core.tensor import Symbolic, Tensor
from tfhost.eager.tracing import control_flow, custom_gradients
from tfhost.eager.tracing.trace import Library
from tfhost.errors import (
    FailedPreconditionError,
    InvalidArgumentError,
    TfhostWarning,
    UnimplementedError,
)
from tfhost.execute.runtime import MAX_CALL_DEPTH
from tfhost.graph import Function, Node, Ref, dtypes, traits
from tfhost.graph.attrs import FunctionAttr
from tfhost.graph.effects import Effects

# For each tensor of a graph its value, or None on a TF1 branch that was not taken.
Values = dict[Ref, Any]

_CUSTOM_GRADIENT_IGNORED = (
    "the model was built with tf.custom_gradient (as swish is); "
    "any gradient comes from its forward ops instead"
)


class Replay:
    def __init__(self, library: Library) -> None:
        self._library = library
        self._nodes_run_by = cache(Effects(library).nodes_run_by)
        self._depth = 0

    def function(self, function: Function, args: Sequence[Tensor]) -> list[Tensor]:
        if self._depth > MAX_CALL_DEPTH // 2:
            raise InvalidArgumentError(f"runaway recursion in function {function.name!r}")
        values: Values = dict(zip(map(Ref, function.args), args, strict=True))
        self._depth += 1
        try:
            self.nodes(self._nodes_run_by(function), values)
        finally:
            self._depth -= 1
        return [values[ref] for ref in function.results]

    def call(self, called: FunctionAttr, args: Sequence[Tensor]) -> list[Tensor]:
        return self.function(self._library[called.name], args)

    def nodes(self, order: Iterable[Node], values: Values) -> None:
        """Adds the nodes' outputs to `values`, which holds all else that they read."""
        dead: set[str] = set()
        for node in order:
            inputs = [None if ref.node in dead else values[ref] for ref in node.inputs]
            alive = [tensor for tensor in inputs if tensor is not None]
            if node.op in traits.MERGE and alive:
                taken = [tensor is not None for tensor in inputs].index(True)
                outputs: Sequence[Any] = [alive[0], convert(taken)]
            elif node.op == "ControlTrigger":
                continue
            elif len(alive) < len(inputs) or not dead.isdisjoint(node.controls):
                dead.add(node.name)
                continue
            else:
                outputs = self._outputs(node, alive)
            for port, output in enumerate(outputs):
                values.setdefault(node.output(port), output)

    def _outputs(self, node: Node, inputs: list[Tensor]) -> Sequence[Any]:
        attrs = node.attrs
        match node.op:
            case "Const":
                array, dtype, trace = attrs["value"], attrs["dtype"], context.trace
                return [trace.constant(array, dtype) if trace else Tensor(array, dtype)]
            case "IdentityN" if custom_gradients.GRADIENT_ATTR in attrs:
                return custom_gradients.restore_gradient(node, inputs, self.call)
            case op if op in traits.CALL:
                return self.call(attrs["f"], inputs)
            case op if op in traits.IF:
                if_true = partial(self.call, attrs["then_branch"], inputs[1:])
                if_false = partial(self.call, attrs["else_branch"], inputs[1:])
                is_boolean = inputs[0].dtype is dtypes.bool_ and inputs[0].shape == ()
                condition = inputs[0] if is_boolean else raw_ops.ToBool(inputs[0])
                return list(control_flow.cond(condition, if_true, if_false))
            case op if op in traits.CASE:
                return list(self._case(attrs["branches"], inputs[0], inputs[1:]))
            case op if op in traits.WHILE:
                return self._loop(attrs["cond"], attrs["body"], inputs)
            case op if op in traits.SWITCH:
                count, chosen = attrs.get("num_outs", 2), _known_choice(inputs[1])
                taken = chosen if 0 <= chosen < count else count - 1
                return [inputs[0] if port == taken else None for port in range(count)]
            case op if op in traits.ENTER:
                refuse_loop(node)
            case "IdentityN" if "_gradient_op_type" in attrs:
                warnings.warn(_CUSTOM_GRADIENT_IGNORED, TfhostWarning, stacklevel=1)
                return inputs
            # StopGradient and its like pass a value through, but not a gradient.
            case "Identity" | "IdentityN" | "PlaceholderWithDefault" | "NoOp":
                return inputs
        if node.op in self._library:
            return self.call(FunctionAttr(node.op), inputs)
        return _apply(node, inputs)

    def _case(self, branches: Sequence[FunctionAttr], index: Tensor, args: list[Tensor]) -> Any:
        first = partial(self.call, branches[0], args)
        if len(branches) == 1:
            return first()
        others = partial(self._case, branches[1:], index - 1, args)
        return control_flow.cond(index == 0, first, others)

    def _loop(self, test: FunctionAttr, body: FunctionAttr, inputs: list[Tensor]) -> list[Tensor]:
        varying = varying_positions(self._library[body.name])

        def step(*carried: Tensor) -> list[Tensor]:
            results = self.call(body, substituted(inputs, varying, carried))
            return [results[position] for position in varying]

        final = control_flow.while_loop(
            lambda *carried: self.call(test, substituted(inputs, varying, carried))[0],
            step,
            [inputs[position] for position in varying],
        )
        return substituted(inputs, varying, final)


def refuse_loop(node: Node | None, *_: object) -> NoReturn:
    raise UnimplementedError(f"{node} is part of a TF1 loop, which has no gradient and no trace")


def substituted(items: Sequence[Any], positions: Sequence[int], new: Sequence[Any]) -> list[Any]:
    changes = dict(zip(positions, new, strict=True))
    return [changes.get(position, item) for position, item in enumerate(items)]


def varying_positions(body: Function) -> list[int]:
    """The positions of the loop variables that the body changes."""

    def source(ref: Ref) -> Ref:
        while body.nodes[ref.node].op == "Identity":
            ref = body.nodes[ref.node].inputs[0]
        return ref

    pairs = enumerate(zip(body.args, body.results, strict=True))
    return [position for position, (arg, result) in pairs if source(result) != Ref(arg)]


def _known_choice(predicate: Tensor) -> int:
    if not isinstance(predicate, Symbolic):
        return int(predicate)
    if predicate.static.value is None:
        raise UnimplementedError("a TF1 branch on a computed value cannot be traced")
    return int(predicate.static.value)


def _apply(node: Node, inputs: list[Tensor]) -> Sequence[Tensor]:
    signature = signature_of(node.op)
    if signature is None:
        raise UnimplementedError(f"{node} is of an unknown op")
    if inputs and signature.inputs[0].dtype is dtypes.resource and not inputs[0].dtype.is_handle:
        return [_read_frozen(node, *inputs)]
    # Attributes of a node's own graph, such as colocation, would dangle in another.
    attrs = {name: value for name, value in node.attrs.items() if name in signature.attrs}
    return apply(
        Primitive(Node(node.name, node.op, (), attrs, (), "", node.defaulted), signature), inputs
    )


def _read_frozen(node: Node, value: Tensor, *others: Tensor) -> Any:
    match node.op:
        case "ReadVariableOp":
            return value
        case "VariableShape":
            return raw_ops.Shape(value, out_type=node.attrs["out_type"])
        case "ResourceGather":
            batch_dims = node.attrs["batch_dims"]
            return raw_ops.GatherV2(value, others[0], batch_dims, batch_dims=batch_dims)
        case "ResourceGatherNd":
            return raw_ops.GatherNd(value, others[0])
    raise FailedPreconditionError(f"{node} changes a variable, which cannot then be frozen")


def computed_now(tensor: Tensor) -> Tensor:
    """The value of a traced tensor that depends on no argument of its function."""
    if not isinstance(tensor, Symbolic):
        return tensor
    trace = tensor.trace
    outside = {inner.source: outer for outer, inner in trace.captures.values()}
    needed, pending = set(), [tensor.source]
    values: Values = {}
    while pending:
        ref = pending.pop()
        if ref in outside:
            values[ref] = computed_now(outside[ref])
        elif ref.node not in trace.nodes:
            raise InvalidArgumentError(
                f"a variable's initial value cannot depend on the argument {ref.node!r}"
            )
        elif ref.node not in needed:
            needed.add(ref.node)
            pending += trace.nodes[ref.node].inputs
    Replay(trace.functions).nodes([n for n in trace.nodes.values() if n.name in needed], values)
    result: Tensor = values[tensor.source]
    return result
