"""Weights that stay as narrow as they are stored, or that are quantized."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from tfhost.errors import Error
from tfhost.graph import Ref, dtypes
from tfhost.graph.dtypes import Array
from tfhost.ops.core.evaluate import evaluate
from tfhost.ops.fused.host import CONV, DENSE, NARROW_CONV
from tfhost.ops.fused.quantized import NARROW_DENSE
from tfhost.optimize.passes.constants import is_view, widens_weights
from tfhost.rewrite import Replacement, Site, op, rule

_MAX_DEPTH = 6
# A smaller product would spend more on quantizing its input than it saves.
MIN_QUANTIZED_WEIGHTS = 1 << 16
_MIN_QUANTIZED_SIDE = 64


class Stored(NamedTuple):
    """The float32 tensor `values * scale`. The scale is broadcast to the shape of the values."""

    values: Array
    scale: Array


def stored_weights(site: Site, ref: Ref, depth: int = _MAX_DEPTH) -> Stored | None:
    """A float32 constant, or a narrow one behind the ops that widen and rearrange it."""
    if (value := site.value(ref)) is not None:
        return _unscaled(value) if value.dtype == np.float32 else None
    node = site.producer(ref)
    if node is None or not node.inputs or depth == 0:
        return None
    values = [site.value(each) for each in node.inputs]
    if values[0] is not None and widens_weights(node, values[0]):
        return _unscaled(values[0])
    if node.op == "Mul" and (values[0] is None) != (values[1] is None):
        position = int(values[0] is not None)
        inner, factor = stored_weights(site, node.inputs[position], depth - 1), values[1 - position]
        if inner and factor is not None and site.static(ref).shape == inner.values.shape:
            scale = np.broadcast_to(_compact(inner.scale) * factor, inner.values.shape)
            return Stored(inner.values, scale)
    if not is_view(node) or any(value is None for value in values[1:]):
        return None
    inner = stored_weights(site, node.inputs[0], depth - 1)
    try:
        return inner and Stored(*[evaluate(node, [array, *values[1:]])[0] for array in inner])
    except Error:
        return None


def _unscaled(values: Array) -> Stored:
    return Stored(values, np.broadcast_to(np.float32(1), values.shape))


def _compact(array: Array) -> Array:
    """Undoes broadcasting."""
    return array[tuple(slice(None if stride else 1) for stride in array.strides)]


def channel_scale(scale: Array, summed_axes: int) -> Array | None:
    """The scale of each output channel, unless it varies along the leading axes that are summed."""
    first = scale[(0,) * summed_axes]
    return first.flatten() if (_compact(scale) == _compact(first)).all() else None


@rule(op(("Gather", "GatherV2")))
def narrow_table(site: Site) -> Replacement:
    """Only the rows that are looked up are widened."""
    root = site.root
    table, *others = root.inputs
    if site.value(table) is not None or not (stored := stored_weights(site, table)):
        return None
    if root.attrs.get("batch_dims") or any(
        site.static(axis).as_ints() != (0,) for axis in others[1:]
    ):
        return None
    narrow, scale = dtypes.from_numpy(stored.values.dtype), _compact(stored.scale)
    rows = site.emit_like(root, [site.constant(stored.values), *others], Tparams=narrow)
    wide = site.emit("Cast", [rows], SrcT=narrow, DstT=dtypes.float32)
    if (scale == 1).all():
        return wide
    factors = (
        site.emit_like(root, [site.constant(scale), *others])
        if len(scale) > 1
        else site.constant(scale[0])
    )
    return site.emit("Mul", [wide, factors], T=dtypes.float32)


@rule(op((CONV, DENSE)))
def narrow_layer(site: Site) -> Replacement:
    """Until here, a layer has had one op for any weights, so that the same rules apply."""
    root = site.root
    narrow, name = (NARROW_DENSE, "weights") if root.op == DENSE else (NARROW_CONV, "filter")
    return (
        None
        if root.attrs[name].dtype == np.float32
        else site.emit(narrow, root.inputs, **root.attrs)
    )


@rule(op((DENSE, NARROW_DENSE)))
def quantize(site: Site) -> Replacement:
    root, weights = site.root, site.root.attrs["weights"]
    side = math.prod(weights.shape[: root.attrs["axes"]])
    if root.attrs.get("quantize"):
        return None
    if (
        weights.size < MIN_QUANTIZED_WEIGHTS
        or min(side, weights.size // side) < _MIN_QUANTIZED_SIDE
    ):
        return None
    return site.emit(NARROW_DENSE, root.inputs, **{**root.attrs, "quantize": True})
