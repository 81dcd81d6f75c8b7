"""Turns convolutions and products with constant weights into fused ops with no epilogue yet."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

import numpy as np

from tfhost.graph import Node, Ref, dtypes
from tfhost.graph.dtypes import Array
from tfhost.ops.fused.host import (
    CONV,
    CONV_3D,
    DENSE,
    DEPTHWISE,
    EXPANDED_DEPTHWISE,
    TRANSPOSED,
    TRANSPOSED_3D,
)
from tfhost.optimize.fusions.contractions import subscripts
from tfhost.optimize.fusions.reshapes import restores_leading_dims
from tfhost.optimize.fusions.terms import inputs_of, is_float
from tfhost.optimize.fusions.weights import channel_scale, stored_weights
from tfhost.optimize.passes.padding import PAD, total_padding
from tfhost.rewrite import Replacement, Site, constant, op, rule

# A fused convolution packs its own copy of shared weights, and an unrolled loop may have hundreds.
_MAX_DUPLICATED_BYTES = 32 << 20

_MIN_NARROW_FILTER = 1 << 16

_WINDOW_ATTRS = ("strides", "padding", "explicit_paddings", "dilations")
_EXPANSION_ATTRS = ("filter", "scale", "bias", "activation", "alpha")


def _can_pack(site: Site, weights: Array) -> bool:
    copies = site.body.uses(site.root.inputs[1].node) - 1
    if copies * weights.nbytes > _MAX_DUPLICATED_BYTES:
        return False
    has_its_type = weights.dtype == np.float32 or site.value(site.root.inputs[1]) is None
    return is_float(site.root) and has_its_type and weights.size > 0


def _neutral(channels: int) -> dict[str, Array]:
    return {"scale": np.ones(channels, np.float32), "bias": np.zeros(channels, np.float32)}


def _window(site: Site, filter: Array) -> dict[str, Any] | None:
    attrs = site.root.attrs
    layout = ("NDHWC", 5) if "3D" in site.root.op else ("NHWC", 4)
    if not _can_pack(site, filter) or (attrs["data_format"], filter.ndim) != layout:
        return None
    return {name: attrs[name] for name in _WINDOW_ATTRS if name in attrs}


def _groups(site: Site, x: Ref, filter: Array) -> int | None:
    shape = site.static(x).shape
    if not shape or not shape[-1]:
        return None
    groups, left_over = divmod(shape[-1], filter.shape[-2])
    return None if left_over or filter.shape[-1] % groups else groups


def _convolution(fused: str, site: Site, x: Ref, filter: Array, **affine: Array) -> Replacement:
    if not (window := _window(site, filter)) or not (groups := _groups(site, x, filter)):
        return None
    sizes = site.static(site.root.output()).dims(filter.ndim)[1:-1]
    attrs = {"groups": groups, "pixels_hint": math.prod(size or 0 for size in sizes), **window}
    return site.emit(fused, [x], filter=filter, **attrs, **_neutral(filter.shape[-1]) | affine)


@rule(op("Conv2D", "x", "right"))
def narrow_convolution(site: Site, x: Ref, right: Ref) -> Replacement:
    """A small filter is widened instead, since the fastest kernels for those need float32."""
    stored = None if site.value(right) is not None else stored_weights(site, right)
    if stored is None or stored.values.ndim != 4:
        return None
    filter, scale = stored.values, channel_scale(stored.scale, 3)
    least = _MIN_NARROW_FILTER * (4 if filter.shape[:2] == (3, 3) else 1)
    if scale is None or filter.size < least or filter.shape[2] == 1:
        return None
    return _convolution(CONV, site, x, filter, scale=scale)


def _transposed(fused: str, site: Site, sizes: Ref, filter: Array, x: Ref) -> Replacement:
    if not (window := _transposed_window(site, filter)):
        return None
    if site.static(sizes).dtype is not dtypes.int32:
        return None
    return site.emit(fused, [x, sizes], filter=filter, **window, **_neutral(filter.shape[-2]))


def _transposed_window(site: Site, filter: Array) -> dict[str, Any] | None:
    """Only with one group, and with weights that give no NaN when they meet the padding."""
    window = _window(site, filter)
    if not window or site.static(site.root.output()).dim(-1) != filter.shape[-2]:
        return None
    return window if np.isfinite(filter).all() else None


_WEIGHTED = "x", constant("filter")
_BACKWARDS = "sizes", constant("filter"), "x"
convolution = rule(op("Conv2D", *_WEIGHTED))(partial(_convolution, CONV))
convolution_3d = rule(op("Conv3D", *_WEIGHTED))(partial(_convolution, CONV_3D))
transposed = rule(op("Conv2DBackpropInput", *_BACKWARDS))(partial(_transposed, TRANSPOSED))
transposed_3d = rule(op("Conv3DBackpropInputV2", *_BACKWARDS))(partial(_transposed, TRANSPOSED_3D))


@rule(op("Conv2DBackpropInput", "_", constant("filter"), "x"))
def transposed_as_plain(site: Site, filter: Array, x: Ref) -> Replacement:
    """Without a stride it is a convolution with a flipped filter, which Winograd can take."""
    window = _transposed_window(site, filter)
    if not window or window["strides"] != (1, 1, 1, 1) or window["padding"] == "EXPLICIT":
        return None
    margins: list[int] = []
    for extent, dilation in zip(filter.shape[:2], window["dilations"][1:3], strict=False):
        reach = (extent - 1) * dilation
        margins += [reach - reach // 2, reach // 2] if window["padding"] == "SAME" else [reach] * 2
    window |= {"padding": "EXPLICIT", "explicit_paddings": (0, 0, *margins, 0, 0)}
    turned = site.constant(filter[::-1, ::-1].swapaxes(2, 3).copy())
    return site.emit("Conv2D", [x, turned], T=dtypes.float32, **window)


@rule(op("Conv2D", "x", constant("filter")))
def grouped_as_depthwise(site: Site, x: Ref, filter: Array) -> Replacement:
    """A grouped convolution with one input channel in each group is a depthwise one."""
    if not (window := _window(site, filter)) or not (groups := _groups(site, x, filter)):
        return None
    if groups == 1 or filter.shape[2] > 1:
        return None
    each = filter.reshape(*filter.shape[:2], groups, -1)
    return site.emit(DEPTHWISE, [x], filter=each, **window, **_neutral(filter.shape[3]))


@rule(op("DepthwiseConv2dNative", "x", constant("filter")))
def depthwise(site: Site, x: Ref, filter: Array) -> Replacement:
    if (window := _window(site, filter)) is None:
        return None
    channels = math.prod(filter.shape[2:])
    return site.emit(DEPTHWISE, [x], filter=filter, **window, **_neutral(channels))


@rule(op((CONV, DEPTHWISE), PAD))
def padding(site: Site, x: Ref, amounts: Array, fill: Array | None = None) -> Replacement:
    """Takes in a Pad that the `padding` pass left, because TensorFlow's kernels need it."""
    if (total := total_padding(site.root, site.root.attrs["filter"], amounts, fill)) is None:
        return None
    explicit = tuple(total.ravel().tolist())
    return site.emit_like(site.root, [x], padding="EXPLICIT", explicit_paddings=explicit)


def _dense(site: Site, x: Ref, weights: Array, scale: Array, **attrs: Any) -> Replacement:
    """`scale` has the shape of the weights, with the summed axes first."""
    factors = channel_scale(scale, attrs.get("axes", 1)) if weights.size else None
    if factors is None or not is_float(site.root):
        return None
    # Dense layers share their packed weights, if those lie together in memory.
    if not (weights.flags.c_contiguous or _can_pack(site, weights)):
        return None
    return site.emit(
        DENSE, [x], weights=weights, **attrs, **_neutral(len(factors)) | {"scale": factors}
    )


@rule(op(("MatMul", "BatchMatMulV2"), "x", "right"))
def dense(site: Site, x: Ref, right: Ref) -> Replacement:
    attrs, is_batched = site.root.attrs, site.root.op != "MatMul"
    flips_x, flips = ("adj_x", "adj_y") if is_batched else ("transpose_a", "transpose_b")
    if attrs[flips_x] or not (stored := stored_weights(site, right)):
        return None
    # The fused op takes any rank, and must not hide that the stock one would not.
    rank, shape = site.static(x).rank, stored.values.shape
    if rank is None or not 2 <= len(shape) <= rank or (rank > 2 and not is_batched):
        return None
    if math.prod(shape[:-2]) != 1:
        return None
    weights, scale = (array.reshape(shape[-2:]) for array in stored)
    if attrs[flips]:
        weights, scale = weights.T, scale.T
    is_transposed = weights.flags.f_contiguous and not weights.flags.c_contiguous
    return _dense(site, x, weights.T if is_transposed else weights, scale, transpose=is_transposed)


@rule(op("Einsum", "x", "right"))
def einsum_dense(site: Site, x: Ref, right: Ref) -> Replacement:
    """Keras's EinsumDense, as in "abc,cde->abde" and "...cd,cde->...e", and "abc,dc->abd"."""
    if not (stored := stored_weights(site, right)):
        return None
    weights, scale = stored
    terms = subscripts(site, site.root)
    if terms is None:
        return None
    axes = sum(label in terms.left for label in terms.right)
    leading, summed = terms.left[:-axes], terms.left[-axes:]
    if not 0 < axes < weights.ndim or not terms.result.startswith(leading):
        return None
    made = terms.result[len(leading) :]
    if terms.right == summed + made:
        return _dense(site, x, weights, scale, axes=axes)
    if terms.right == made + summed and weights.ndim == 2:
        return _dense(site, x, weights, scale.T, transpose=True)
    return None


@rule(op("Reshape", op(DENSE, op("Reshape", "x", "_", shared=True), name="layer"), "sizes"))
def tensordot(site: Site, x: Ref, layer: Node, sizes: Ref) -> Replacement:
    """`tf.tensordot` flattens its operand to a matrix, and computes the shape to restore."""
    weights = layer.attrs["weights"]
    if weights.ndim != 2:
        return None
    depth, channels = weights.shape[::-1] if layer.attrs["transpose"] else weights.shape
    before, after = site.static(x).shape, site.static(site.root.output()).shape
    if not before or not after or (before[-1], after[-1]) != (depth, channels):
        return None
    return site.emit_like(layer, [x]) if restores_leading_dims(site, x, sizes) else None


@rule(op(CONV, "product"))
def gate(site: Site, product: Ref) -> Replacement:
    """Squeeze-and-excite scales the channels of each image just before a pointwise convolution."""
    attrs, operands = site.root.attrs, inputs_of(site, product, "Mul")
    if attrs["filter"].shape[:2] != (1, 1) or attrs["groups"] != 1:
        return None
    if not site.is_sole_use(product):
        return None
    for x, factors in zip(operands, reversed(operands), strict=True):
        shape = site.static(factors).shape
        is_gate = shape is not None and shape[1:] == (1, 1, attrs["filter"].shape[2])
        if is_gate and site.static(x).rank == 4 and site.value(factors) is None:
            return site.emit_like(site.root, [x, factors], num_gates=1)
    return None


@rule(op(DEPTHWISE, op(CONV, "x", name="expansion")))
def expanded_depthwise(site: Site, x: Ref, expansion: Node) -> Replacement:
    """Joins a 1x1 and a depthwise convolution, so the wide tensor between them is not stored."""
    first, second = expansion.attrs, site.root.attrs
    if first["filter"].shape[:2] != (1, 1) or first["groups"] != 1:
        return None
    if first["filter"].dtype != np.float32:
        return None
    if set(first["strides"]) != {1} or any(first["explicit_paddings"]):
        return None
    if second["filter"].shape[3] != 1 or not np.isfinite(second["filter"]).all():
        return None
    carried = {f"expansion_{name}": first[name] for name in _EXPANSION_ATTRS}
    return site.emit(EXPANDED_DEPTHWISE, [x], **second, **carried)
