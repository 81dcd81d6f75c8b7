"""Cancels and merges transposes and reshapes, and removes rearrangements that move nothing."""

from __future__ import annotations

import numpy as np

from tfhost.graph import Node, Ref, dtypes, traits
from tfhost.graph.dtypes import Array
from tfhost.graph.tensors import Shape
from tfhost.optimize.passes.algebra import keeps_shape
from tfhost.optimize.passes.shapes import reshape_argument
from tfhost.optimize.rule_pass import RulePass
from tfhost.rewrite import Replacement, Site, constant, op, rule

_TRANSPOSE_FLAGS = {
    "MatMul": ("transpose_a", "transpose_b"),
    "BatchMatMul": ("adj_x", "adj_y"),
    "BatchMatMulV2": ("adj_x", "adj_y"),
}


def _permutation(value: Array) -> list[int] | None:
    axes = value.tolist() if value.ndim == 1 else [-1]
    return axes if sorted(axes) == list(range(len(axes))) else None


def _composed(first: Array, second: Array) -> list[int] | None:
    inner, outer = _permutation(first), _permutation(second)
    if inner is None or outer is None or len(inner) != len(outer):
        return None
    return [inner[axis] for axis in outer]


@rule(op("Transpose", "x", constant("axes")))
def identity_transpose(site: Site, x: Ref, axes: Array) -> Replacement:
    return x if _permutation(axes) == list(range(axes.size)) else None


@rule(op("Transpose", op("Transpose", "x", constant("first"), shared=True), constant("second")))
def two_transposes(site: Site, x: Ref, first: Array, second: Array) -> Replacement:
    axes = _composed(first, second)
    if axes is None:
        return None
    if axes == sorted(axes):
        return x
    if not site.is_sole_use(site.root.inputs[0]):
        return None
    order = site.constant(np.array(axes, np.int32))
    return site.emit_like(site.root, [x, order], Tperm=dtypes.int32)


@rule(
    op(
        "Transpose",
        op(traits.UNARY, op("Transpose", "x", constant("first"), shared=True), name="between"),
        constant("second"),
    )
)
def transposes_around(
    site: Site, x: Ref, first: Array, between: Node, second: Array
) -> Replacement:
    axes = _composed(first, second)
    return site.emit_like(between, [x]) if axes is not None and axes == sorted(axes) else None


@rule(op(_TRANSPOSE_FLAGS))
def transposed_operand(site: Site) -> Replacement:
    """A product can read an operand transposed. For complex types, adj would conjugate it too."""
    root = site.root
    if not getattr(root.attrs.get("T"), "is_floating", False) or len(root.inputs) != 2:
        return None
    for index, flag in enumerate(_TRANSPOSE_FLAGS[root.op]):
        source = site.producer(root.inputs[index])
        if source is None or source.op != "Transpose" or len(source.inputs) != 2:
            continue
        axes = site.value(source.inputs[1])
        if axes is None or axes.size < 2 or site.value(source.inputs[0]) is not None:
            continue
        if axes.tolist() == [*range(axes.size - 2), axes.size - 1, axes.size - 2]:
            inputs = list(root.inputs)
            inputs[index] = source.inputs[0]
            return site.emit_like(root, inputs, **{flag: not root.attrs[flag]})
    return None


def _are_same_shape(first: Shape, second: Shape) -> bool:
    """Assumes equal element counts, so a single unknown dimension is equal too."""
    return first == second and reshape_argument(first) is not None


@rule(op(traits.RESHAPES))
def reshape_to_same_shape(site: Site) -> Replacement:
    root = site.root
    if not root.inputs:
        return None
    x, shape = root.inputs[0], site.static(root.output()).shape
    if _are_same_shape(site.static(x).shape, shape):
        return x
    inner = site.producer(x)
    if inner is None or inner.op not in traits.RESHAPES or not inner.inputs:
        return None
    source = inner.inputs[0]
    if _are_same_shape(site.static(source).shape, shape) or _undoes(site, root, inner):
        return source
    if root.op == "Reshape":
        return site.emit_like(root, [source, *root.inputs[1:]])
    sizes = reshape_argument(shape)
    if sizes is None or not site.is_sole_use(x):
        return None
    return site.emit("Reshape", [source, site.constant(sizes)], T=root.attrs["T"])


def _undoes(site: Site, outer: Node, inner: Node) -> bool:
    if (outer.op, inner.op) != ("Squeeze", "ExpandDims") or len(inner.inputs) != 2:
        return False
    axis = site.value(inner.inputs[1])
    return axis is not None and tuple(axis.flat) == outer.attrs.get("squeeze_dims")


@rule(
    op(("Pad", "MirrorPad"), "x", constant("amounts")),
    op("PadV2", "x", constant("amounts"), "_"),
)
def empty_pad(site: Site, x: Ref, amounts: Array) -> Replacement:
    return None if amounts.any() else x


@rule(op("Tile", "x", constant("multiples")))
def tile_once(site: Site, x: Ref, multiples: Array) -> Replacement:
    return x if (multiples == 1).all() else None


@rule(op("BroadcastTo", "x", constant("shape")))
def broadcast_to_own_shape(site: Site, x: Ref, shape: Array) -> Replacement:
    is_own = site.static(x).rank == shape.size and keeps_shape(site, x, tuple(shape.flat))
    return x if is_own else None


@rule(op("Slice", "x", constant("begin"), constant("size")))
def whole_slice(site: Site, x: Ref, begin: Array, size: Array) -> Replacement:
    shape = site.static(x).shape
    if shape is None or len(shape) != size.size or begin.any():
        return None
    return x if all(n in (-1, own) for n, own in zip(size.flat, shape, strict=True)) else None


@rule(op("Split", "_", "x"))
def split_into_one(site: Site, x: Ref) -> Replacement:
    return x if site.root.attrs.get("num_split") == 1 else None


PASS = RulePass(
    "layout",
    [
        identity_transpose,
        two_transposes,
        transposes_around,
        transposed_operand,
        reshape_to_same_shape,
        empty_pad,
        tile_once,
        broadcast_to_own_shape,
        whole_slice,
        split_into_one,
    ],
    "Cancel and merge transposes and reshapes",
    switch="layout_optimizer",
)
