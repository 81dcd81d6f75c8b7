"""Identities of arithmetic that hold for every value, NaN and infinity included.

So `x * 0`, `x - x` and `log(exp(x))` stay, and no sum or product is regrouped.
"""

from __future__ import annotations

import numpy as np

from tfhost.graph import Node, Ref, traits
from tfhost.graph.dtypes import Array, DType
from tfhost.graph.tensors import is_repeated_value
from tfhost.optimize.passes.signed_zeros import nodes_insensitive_to_zero_sign
from tfhost.optimize.rule_pass import RulePass
from tfhost.rewrite import Replacement, Site, constant, op, rule


def _is_real(node: Node) -> bool:
    """Complex products turn an infinite part into NaN, so even `x * 1` is not x there."""
    dtype = node.attrs.get("T")
    return isinstance(dtype, DType) and dtype.kind in "fiu"


def _is_all(value: Array, number: int) -> bool:
    if value.size == 0 or value.dtype == object or value.flat[0] != number:
        return False
    return is_repeated_value(value) or bool((value == number).all())


def keeps_shape(site: Site, x: Ref, operand: tuple[int | None, ...] | None) -> bool:
    """Whether broadcasting x against an operand of this shape is sure to give x's shape."""
    if operand == ():
        return True
    shape = site.static(x).shape
    if operand is None or shape is None or len(operand) > len(shape):
        return False
    pairs = zip(reversed(operand), reversed(shape), strict=False)
    return all(size == 1 or (size is not None and size == own) for size, own in pairs)


@rule(op(("Mul", "Div", "RealDiv", "Pow"), "x", constant("one")))
def multiply_by_one(site: Site, x: Ref, one: Array) -> Replacement:
    return (
        x if _is_real(site.root) and _is_all(one, 1) and keeps_shape(site, x, one.shape) else None
    )


@rule(op((*traits.ADD, "Sub", "BiasAdd"), "x", constant("zero")))
def add_zero(site: Site, x: Ref, zero: Array) -> Replacement:
    """-0.0 + 0.0 is 0.0, so the addition stays if a later op depends on the sign of zero."""
    root = site.root
    if not (_is_real(root) and _is_all(zero, 0)):
        return None
    if root.op != "BiasAdd" and not keeps_shape(site, x, zero.shape):
        return None
    if root.attrs["T"].is_floating:
        negative = np.signbit(zero.astype(np.float32))
        is_exact = not negative.any() if root.op == "Sub" else negative.all()
        if not is_exact and root.name not in site.memo(nodes_insensitive_to_zero_sign):
            return None
    return x


@rule(op(("LogicalAnd", "LogicalOr"), "x", constant("other")))
def logical_identity(site: Site, x: Ref, other: Array) -> Replacement:
    is_neutral = _is_all(other, site.root.op == "LogicalAnd")
    return x if is_neutral and keeps_shape(site, x, other.shape) else None


@rule(op(("LogicalAnd", "LogicalOr"), "x", "x"))
def logic_with_itself(site: Site, x: Ref) -> Replacement:
    return x


@rule(*(op(name, op(name, "x", shared=True)) for name in ("Neg", "LogicalNot", "Invert", "Conj")))
def involution(site: Site, x: Ref) -> Replacement:
    return x


@rule(
    *(
        op(name, op(name, name="inner", shared=True))
        for name in ("Abs", "Relu", "Relu6", "Floor", "Ceil", "Round", "Rint")
    ),
    op("Relu", op("Relu6", name="inner", shared=True)),
)
def idempotent(site: Site, inner: Node) -> Replacement:
    return inner.output()


@rule(op(traits.ADD, "x", op("Neg", "y")))
def plus_negative(site: Site, x: Ref, y: Ref) -> Replacement:
    return site.emit("Sub", [x, y], T=site.root.attrs["T"]) if _is_wide_float(site.root) else None


@rule(op("Sub", "x", op("Neg", "y")))
def minus_negative(site: Site, x: Ref, y: Ref) -> Replacement:
    return site.emit("AddV2", [x, y], T=site.root.attrs["T"]) if _is_wide_float(site.root) else None


@rule(op(traits.ADD, "x", op("Mul", op("Neg", "y"), "z", name="product")))
def plus_negative_product(site: Site, x: Ref, y: Ref, z: Ref, product: Node) -> Replacement:
    if not _is_wide_float(site.root):
        return None
    return site.emit("Sub", [x, site.emit_like(product, [y, z])], T=site.root.attrs["T"])


@rule(op("Square", op("Sub", "x", "y")))
def squared_difference(site: Site, x: Ref, y: Ref) -> Replacement:
    if not _is_wide_float(site.root):
        return None
    return site.emit("SquaredDifference", [x, y], T=site.root.attrs["T"])


def _is_wide_float(node: Node) -> bool:
    """Rules that introduce a new op are limited to types that every op has a kernel for."""
    return getattr(node.attrs.get("T"), "name", "") in ("float32", "float64")


@rule(op("AddN", "x"))
def add_n_of_one_input(site: Site, x: Ref) -> Replacement:
    return x if _is_real(site.root) else None


@rule(op("Cast", "x"))
def cast_to_same_type(site: Site, x: Ref) -> Replacement:
    attrs = site.root.attrs
    return x if attrs.get("SrcT") is attrs.get("DstT") else None


@rule(op("Cast", op("Cast", "x", name="widening", shared=True)))
def cast_round_trip(site: Site, x: Ref, widening: Node) -> Replacement:
    narrow, wide = widening.attrs["SrcT"], widening.attrs["DstT"]
    if site.root.attrs["DstT"] is not narrow or site.root.attrs["Truncate"]:
        return None
    holds_all = (narrow.name, wide.name) in (("float16", "float32"), ("float32", "float64")) or (
        narrow.is_integer and wide.is_integer and np.can_cast(narrow.numpy, wide.numpy)
    )
    return x if holds_all else None


@rule(op(("Select", "SelectV2"), constant("condition"), "if_true", "if_false"))
def constant_select(site: Site, condition: Array, if_true: Ref, if_false: Ref) -> Replacement:
    if not (_is_all(condition, True) or _is_all(condition, False)):
        return None
    chosen, other = (if_true, if_false) if condition.flat[0] else (if_false, if_true)
    # Select, unlike SelectV2, never broadcasts its choices.
    if site.root.op == "Select" or (
        keeps_shape(site, chosen, condition.shape)
        and keeps_shape(site, chosen, site.static(other).shape)
    ):
        return chosen
    return None


PASS = RulePass(
    "algebra",
    [
        multiply_by_one,
        add_zero,
        logical_identity,
        logic_with_itself,
        involution,
        idempotent,
        plus_negative,
        minus_negative,
        plus_negative_product,
        squared_difference,
        add_n_of_one_input,
        cast_to_same_type,
        cast_round_trip,
        constant_select,
    ],
    "Apply identities of arithmetic that hold for every value",
    switch="arithmetic_optimization",
)
