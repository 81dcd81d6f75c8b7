"""Recognises activations that are spelled out, and makes each a single elementwise step."""

from __future__ import annotations

import math

from tfhost.graph import Ref, traits
from tfhost.graph.dtypes import Array
from tfhost.ops.fused.host import ELEMENTWISE
from tfhost.optimize.fusions.terms import (
    inputs_of,
    is_float,
    is_near,
    plus_scalar,
    product,
    product_of,
)
from tfhost.rewrite import Replacement, Site, constant, op, rule


@rule(op(("Mul", "RealDiv")))
def self_gated(site: Site) -> Replacement:
    """Swish, hard swish and GELU are each `x * gate(x)`."""
    found = product_of(site, site.root) if is_float(site.root) else None
    if found is None or len(found.factors) != 2:
        return None
    for x, gate in (found.factors, found.factors[::-1]):
        name, coefficient = _step_with_gate(site, x, gate)
        if name and is_near(found.coefficient, coefficient):
            return site.emit(ELEMENTWISE, [x], N=1, steps=[name], operands=[0, 0])
    return None


def _step_with_gate(site: Site, x: Ref, gate: Ref) -> tuple[str | None, float]:
    """The activation that `x * gate` computes up to a constant factor, and that factor."""
    inner, offset = plus_scalar(site, gate)
    node = site.producer(inner)
    if node is None or len(node.inputs) != 1:
        return None, 0
    argument = node.inputs[0]
    match node.op, offset:
        case "Sigmoid", 0 if product(site, argument).is_(1, x):
            return "Swish", 1
        case "Relu6", 0 if plus_scalar(site, argument) == (x, 3):
            return "HardSwish", 1 / 6
        case "Erfc", 0 if product(site, argument).is_(-math.sqrt(0.5), x):
            return "Gelu", 0.5
        case "Erf", 1 if product(site, argument).is_(math.sqrt(0.5), x):
            return "Gelu", 0.5
        case "Tanh", 1 if _is_gelu_cubic(site, argument, x):
            return "GeluTanh", 0.5
    return None, 0


def _is_gelu_cubic(site: Site, ref: Ref, x: Ref) -> bool:
    coefficient, factors = product(site, ref)
    if len(factors) != 1 or not is_near(coefficient, math.sqrt(2 / math.pi)):
        return False
    terms = inputs_of(site, factors[0], *traits.ADD)
    return x in terms and any(product(site, term).is_(0.044715, x, x, x) for term in terms)


_SCALED = op("Mul", "x", constant("alpha"))


@rule(op("Maximum", _SCALED, "x"), op("Maximum", "x", _SCALED))
def leaky_relu(site: Site, x: Ref, alpha: Array) -> Replacement:
    if not is_float(site.root) or alpha.ndim or not 0 < alpha <= 1:
        return None
    return site.emit("LeakyRelu", [x], T=site.root.attrs["T"], alpha=float(alpha))


@rule(op("Maximum", op("Minimum", "x", constant("high")), constant("low")))
def relu6(site: Site, x: Ref, high: Array, low: Array) -> Replacement:
    """As `tf.clip_by_value` writes it."""
    if not is_float(site.root) or (low.tolist(), high.tolist()) != (0, 6):
        return None
    return site.emit("Relu6", [x], T=site.root.attrs["T"])


RULES = (self_gated, leaky_relu, relu6)
