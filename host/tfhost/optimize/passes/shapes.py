"""Turns shapes that inference knows, and what is computed from them, into constants."""

from __future__ import annotations

import math

import numpy as np

from tfhost.graph import Ref, dtypes
from tfhost.graph.tensors import Shape
from tfhost.optimize.passes.constants import MAX_EXPANDED_BYTES
from tfhost.optimize.rule_pass import RulePass
from tfhost.rewrite import Replacement, Site, op, rule

_SHAPE_ARITHMETIC_OPS = (
    *("Shape", "Size", "Rank", "StridedSlice", "Slice", "Gather", "GatherV2", "Pack", "ConcatV2"),
    *("Squeeze", "Reshape", "ExpandDims", "Cast", "Prod", "Add", "AddV2", "Sub", "Mul", "FloorDiv"),
    *("FloorMod", "Maximum", "Minimum", "Range", "Equal", "NotEqual", "Less", "LessEqual"),
    *("Greater", "GreaterEqual", "LogicalAnd", "LogicalOr", "LogicalNot", "All", "Any"),
)


@rule(op(_SHAPE_ARITHMETIC_OPS))
def known_value(site: Site) -> Replacement:
    """A tensor whose value follows from shapes. Constant folding handles all-constant inputs."""
    if all(site.value(ref) is not None for ref in site.root.inputs):
        return None
    known = site.static(site.root.output())
    if known.value is None or known.dtype is None or known.dtype.kind not in "ib":
        return None
    return site.constant(known.value) if known.value.size <= 64 else None


@rule(op("ShapeN"))
def several_shapes(site: Site) -> Replacement:
    root = site.root
    values = [site.static(root.output(port)).value for port in range(len(root.inputs))]
    if all(value is None for value in values) or not site.body.is_free(root.name):
        return None
    return [
        site.emit("Shape", [x], T=root.attrs["T"], out_type=root.attrs["out_type"])
        if value is None
        else site.constant(value)
        for x, value in zip(root.inputs, values, strict=True)
    ]


@rule(op("Unpack", "x"))
def unpacked_shape(site: Site, x: Ref) -> Replacement:
    """Known dimensions become constants, and the others are picked out one by one."""
    packed = site.static(x)
    if packed.rank != 1 or packed.dtype not in (dtypes.int32, dtypes.int64):
        return None
    sizes = packed.as_ints()
    if not sizes or site.value(x) is not None or not site.body.is_free(x.node):
        return None
    is_used = [site.body.port_uses(site.root.output(port)) > 0 for port in range(len(sizes))]
    if not any(used and size is not None for used, size in zip(is_used, sizes, strict=True)):
        return None
    index_types = {"Tparams": packed.dtype, "Tindices": dtypes.int32}
    return [
        site.emit("Gather", [x, site.constant(np.int32(port))], **index_types)
        if size is None
        else site.constant(np.array(size, packed.dtype.numpy))
        for port, size in enumerate(sizes)
    ]


@rule(op("Reshape", "x", "shape"))
def computed_target_shape(site: Site, x: Ref, shape: Ref) -> Replacement:
    """A shape with one unknown dimension needs no computing: -1 stands for it."""
    if site.value(shape) is not None:
        return None
    sizes = reshape_argument(site.static(site.root.output()).shape)
    if sizes is None:
        return None
    return site.emit_like(site.root, [x, site.constant(sizes)], Tshape=dtypes.int32)


def reshape_argument(shape: Shape) -> dtypes.Array | None:
    """The constant with which Reshape gives this shape, if there is one."""
    if shape is None or any(size is not None and size >= 2**31 for size in shape):
        return None
    if None in shape and (shape.count(None) > 1 or 0 in shape):
        return None
    return np.array([-1 if size is None else size for size in shape], np.int32)


@rule(op(("ZerosLike", "OnesLike"), "x"))
def filled_like(site: Site, x: Ref) -> Replacement:
    known = site.static(x)
    shape, dtype = known.full_shape, known.dtype
    if shape is None or dtype is None or dtype.kind not in "biufc":
        return None
    if math.prod(shape) * dtype.numpy.itemsize > MAX_EXPANDED_BYTES:
        return None
    element = np.array(site.root.op == "OnesLike").astype(dtype.numpy)
    return site.constant(np.broadcast_to(element, shape))


@rule(op("EnsureShape", "x"))
def proven_shape(site: Site, x: Ref) -> Replacement:
    shape = site.static(x).shape
    wanted = getattr(site.root.attrs.get("shape"), "dims", ())
    if wanted is None:
        return x
    if shape is None or len(shape) != len(wanted):
        return None
    return (
        x if all(want in (None, size) for want, size in zip(wanted, shape, strict=True)) else None
    )


PASS = RulePass(
    "shapes",
    [known_value, several_shapes, unpacked_shape, computed_target_shape, filled_like, proven_shape],
    "Turn known shapes into constants",
    switch="shape_optimization",
)
