"""Fuses chains of elementwise ops, so that the data is read and written only once."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tfhost.graph import Node, Ref
from tfhost.graph.dtypes import Array
from tfhost.ops.fused.host import BINARY_STEPS, ELEMENTWISE, UNARY_STEPS
from tfhost.optimize.fusions.terms import is_float, scalar
from tfhost.rewrite import Replacement, Site, constant, op, rule

_MAX_INPUTS = 8
_MAX_STEPS = 16

_STEP_OF_OP = {name: name for name in BINARY_STEPS | UNARY_STEPS} | {"AddV2": "Add"}
_OPS = (*_STEP_OF_OP, "BiasAdd", "LeakyRelu", "Pow", ELEMENTWISE)

# A tensor, a constant, or the number of an earlier step.
_Value = Ref | float | int


@dataclass
class Chain:
    site: Site
    steps: list[tuple[str, _Value, _Value]] = field(default_factory=list)

    def add_step(self, name: str, x: _Value, y: _Value) -> int:
        self.steps.append((name, x, y))
        return len(self.steps) - 1

    def add_node(self, node: Node, computed: dict[Ref, int]) -> int:
        values = [computed.get(ref, self._operand(ref)) for ref in node.inputs]
        x, y = values[0], values[-1]
        match node.op:
            case "LeakyRelu":
                return self.add_step(node.op, x, float(node.attrs["alpha"]))
            case "Pow":
                square = self.add_step("Square", x, x)
                return square if y == 2 else self.add_step("Mul", square, x)
            case "BiasAdd":
                return self.add_step("Add", x, y)
            case name if name != ELEMENTWISE:
                return self.add_step(_STEP_OF_OP[name], x, y)
        values.extend(node.attrs["constants"])
        operands = iter(node.attrs["operands"])
        for name in node.attrs["steps"]:
            values.append(self.add_step(name, values[next(operands)], values[next(operands)]))
        return len(self.steps) - 1

    def _operand(self, ref: Ref) -> _Value:
        number = scalar(self.site, ref)
        return ref if number is None else number

    def numbered(self, first: Sequence[Ref] = ()) -> tuple[list[Ref], dict[str, Any]] | None:
        """The inputs, which begin with `first`, and the attributes. None if it is too long."""
        read = [value for _, *values in self.steps for value in values]
        inputs = list(dict.fromkeys(value for value in (*first, *read) if isinstance(value, Ref)))
        if not 0 < len(inputs) <= _MAX_INPUTS or len(self.steps) > _MAX_STEPS:
            return None
        constants = [value for value in read if isinstance(value, float)]
        first_result = len(inputs) + len(constants)
        next_constant = iter(range(len(inputs), first_result))

        def number(value: _Value) -> int:
            if isinstance(value, Ref):
                return inputs.index(value)
            return next(next_constant) if isinstance(value, float) else first_result + value

        steps, operands = [name for name, *_ in self.steps], [number(value) for value in read]
        return inputs, {"constants": constants, "steps": steps, "operands": operands}

    def emit(self) -> Replacement:
        if not (numbered := self.numbered()):
            return None
        inputs, attrs = numbered
        return self.site.emit(ELEMENTWISE, inputs, N=len(inputs), **attrs)


def is_link(site: Site, node: Node) -> bool:
    if node.op == ELEMENTWISE:
        return True
    if node.op not in _OPS or not is_float(node):
        return False
    if node.op == "Pow":
        return scalar(site, node.inputs[1]) in (2, 3)
    if node.op == "BiasAdd":
        value, bias = (site.static(ref).shape or () for ref in node.inputs)
        fits = len(value) >= 2 and bias == value[-1:] != (None,)
        return fits and node.attrs["data_format"] == "NHWC"
    return True


@rule(op(_OPS))
def join(site: Site) -> Replacement:
    root = site.root
    if not is_link(site, root):
        return None
    for ref in dict.fromkeys(root.inputs):
        node = site.producer(ref)
        if not node or site.body.uses(ref.node) != root.inputs.count(ref):
            continue
        # An input that is broadcast stays separate: fused, it would be recomputed for each repeat.
        if not is_link(site, node) or site.static(ref).shape != site.static(root.output()).shape:
            continue
        chain = Chain(site)
        chain.add_node(root, {ref: chain.add_node(node, {})})
        if (joined := chain.emit()) is not None:
            return joined
    if root.op != "Pow":
        return None
    chain = Chain(site)
    chain.add_node(root, {})
    return chain.emit()


@rule(
    op(
        ("FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3"),
        "x",
        *map(constant, ("gamma", "beta", "mean", "variance")),
    )
)
def lone_batch_norm(
    site: Site, x: Ref, gamma: Array, beta: Array, mean: Array, variance: Array
) -> Replacement:
    """A batch norm with no convolution before it to fold into, as in DenseNet."""
    attrs, shape = site.root.attrs, site.static(x).shape or ()
    if attrs["is_training"] or attrs["data_format"] != "NHWC" or not is_float(site.root):
        return None
    if len(shape) != 4 or any(v.shape != shape[3:] for v in (gamma, beta, mean, variance)):
        return None
    with np.errstate(all="ignore"):
        factor = gamma / np.sqrt(variance + np.float32(attrs["epsilon"]))
    chain = Chain(site)
    centered = chain.add_step("Sub", x, site.constant(mean))
    scaled = chain.add_step("Mul", centered, site.constant(factor))
    chain.add_step("Add", scaled, site.constant(beta))
    return chain.emit()


RULES = (lone_batch_norm, join)
