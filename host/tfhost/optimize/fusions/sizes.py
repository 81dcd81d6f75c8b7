"""Reads a size where it comes from, so that asking for it keeps no tensor from being fused away."""

from __future__ import annotations

import functools

import numpy as np

from tfhost.graph import Node, Ref, dtypes, traits
from tfhost.optimize.fusions.contractions import subscripts
from tfhost.optimize.fusions.slices import joined_axis
from tfhost.optimize.fusions.terms import inputs_of, scalar
from tfhost.rewrite import Replacement, Site, constant, op, rule
from tfhost.rewrite.body import Body

_MAX_DEPTH = 8
_INT = dtypes.int32


def _has_softmax(body: Body) -> bool:
    return any(node.op == "Softmax" for node in body.nodes.values())


def _size(site: Site, ref: Ref, axis: int, depth: int) -> Ref:
    if (known := site.static(ref).dim(axis)) is not None:
        return site.constant(np.int32(known))
    if found := _size_upstream(site, ref, axis, depth):
        return found
    shape = site.emit("Shape", [ref], T=site.static(ref).dtype, out_type=_INT)
    return site.emit("Gather", [shape, site.constant(np.int32(axis))], Tparams=_INT, Tindices=_INT)


def _size_upstream(site: Site, ref: Ref, axis: int, depth: int) -> Ref | None:
    """The size of an axis, computed from the inputs of the tensor's node."""
    node = site.producer(ref)
    if node is None or depth == 0 or any(site.static(x).rank is None for x in node.inputs):
        return None

    def of(source: Ref, its_axis: int = axis) -> Ref:
        return _size(site, source, its_axis, depth - 1)

    def add(first: Ref, second: Ref) -> Ref:
        return site.emit("AddV2", [first, second], T=_INT)

    if node.op in traits.ELEMENTWISE:
        tensors = [x for x in node.inputs if scalar(site, x) is None]
        return of(tensors[0]) if len(tensors) == 1 else None
    if node.op == "Transpose" and (order := site.value(node.inputs[1])) is not None:
        is_plain = order.ndim == 1 and sorted(order) == list(range(order.size))
        return of(node.inputs[0], int(order[axis])) if is_plain else None
    if node.op == "Unpack" and node.attrs["axis"] == 0:
        return of(node.inputs[0], axis + 1)
    if (joined := joined_axis(site, node)) is not None and len(node.inputs) == 3:
        return functools.reduce(add, map(of, node.inputs[: 2 if joined == axis else 1]))
    if terms := subscripts(site, node):
        label = terms.result[axis]
        operands = zip(node.inputs, terms[:2], strict=True)
        first, *others = [of(x, term.index(label)) for x, term in operands if label in term]
        if not others or node.op != "BatchMatMulV2":
            return first
        is_one = site.emit("Equal", [first, site.constant(np.int32(1))], T=_INT)
        return site.emit("SelectV2", [is_one, others[0], first], T=_INT)
    return None


@rule(op("StridedSlice", op("Shape", "x", name="shape", shared=True), constant("begin"), "_", "_"))
def size_of_scores(site: Site, x: Ref, shape: Node, begin: dtypes.Array) -> Replacement:
    """Causal masks and position biases are built from the sizes of the scores or the keys."""
    attrs, rank = site.root.attrs, site.static(x).rank
    if attrs["shrink_axis_mask"] != 1 or attrs["ellipsis_mask"] or attrs["new_axis_mask"]:
        return None
    if not rank or begin.size != 1 or not -rank <= begin.item() < rank or attrs["begin_mask"]:
        return None
    if shape.attrs["out_type"] is not _INT or not site.memo(_has_softmax):
        return None
    return _size_upstream(site, x, int(begin.item()) % rank, _MAX_DEPTH)


@rule(op("SelectV2", op("LogicalAnd", op("Fill", "sizes", "value"), "mask"), "x", "other"))
def mask_at_full_size(
    site: Site, sizes: Ref, value: Ref, mask: Ref, x: Ref, other: Ref
) -> Replacement:
    """Keras 3 broadcasts a mask to the shape of the scores, which SelectV2 does anyway."""
    if inputs_of(site, sizes, "Shape") != (x,) or scalar(site, value) != 1:
        return None
    return site.emit_like(site.root, [mask, x, other])


RULES = (size_of_scores, mask_at_full_size)
