"""Folds a batch norm, fused or spelled out, into the weights and bias of the layer before it.

    (conv(x, w) + b) * s + o   becomes   conv(x, w * s) + (b * s + o)

It declines if a number would overflow or underflow, if `o` would be lost beside `b * s`, or if a
large shift would magnify the rounding. Shared weights change only if all their users scale them
alike, since they would else be stored twice.
"""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np

from tfhost.graph import Node, Ref, traits
from tfhost.graph.dtypes import Array
from tfhost.graph.tensors import is_repeated_value
from tfhost.optimize.passes.linear_layers import Layer, find_layer
from tfhost.optimize.rule_pass import RulePass
from tfhost.optimize.sizes import compacted
from tfhost.rewrite import Replacement, Site, op, rule
from tfhost.rewrite.body import Body
from tfhost.rewrite.pattern import is_commutative

_OFFSET_OPS = (*traits.ADD, "Sub", "BiasAdd")
_SCALE_OPS = ("Mul", "RealDiv")
_FUSED_OPS = ("FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3")
# The share of an offset that may be rounded away when it is added to the bias.
_MAX_OFFSET_LOSS = 2.0**-7
# A shift this large is there to cancel as large a mean, which would magnify any new rounding.
_MAX_SHIFT = 256
# Scaled in pieces that stay in the cache while they are checked.
_PIECE_ELEMENTS = 1 << 16


@dataclass(frozen=True)
class _Fold:
    """A node's result as `layer * scale + bias`."""

    layer: Layer
    scale: Array | None
    bias: Array | None

    @property
    def scaling(self) -> tuple[str, tuple[int, ...], bytes]:
        """Equal for folds that make the same weights."""
        assert self.scale is not None
        return self.layer.node.inputs[1].node, self.layer.scale_shape, self.scale.tobytes()


@rule(op((*_SCALE_OPS, *_OFFSET_OPS, *_FUSED_OPS)))
def affine_after_layer(site: Site) -> Replacement:
    fold = _plan(site)
    if fold is None:
        return None
    layer = fold.layer
    result = (layer.node, *layer.wrappers)[-1].output()
    if fold.scale is not None:
        weights = _new_weights(site, fold, fold.scale)
        if weights is None:
            return None
        first, _, *rest = layer.node.inputs
        result = site.emit_like(layer.node, [first, weights, *rest])
        for wrapper in layer.wrappers:
            result = site.emit_like(wrapper, [result, *wrapper.inputs[1:]])
    if fold.bias is None:
        return result
    inputs = [result, site.constant(compacted(fold.bias))]
    data_format = "NCHW" if layer.channels_first else "NHWC"
    return site.emit("BiasAdd", inputs, T=layer.node.attrs["T"], data_format=data_format)


def _plan(site: Site) -> _Fold | None:
    root = site.root
    x, operands = _split_inputs(site, root)
    layer, bias = _find_biased_layer(site, x) if operands else (None, None)
    if layer is None:
        return None
    with np.errstate(all="ignore"):
        if root.op in _FUSED_OPS:
            return _plan_fused(root, layer, bias, operands)
        if root.op in _SCALE_OPS:
            scale = layer.per_channel(operands[0])
            if scale is None or root.name in site.memo(_shifted_far):
                return None
            wide = scale.astype(np.float64)
            return _combine(layer, bias, 1 / wide if root.op == "RealDiv" else wide, None)
        offset = _offset(layer, root, operands[0])
        # A lone offset becomes a BiasAdd, the form that runtimes fuse, if that stores no more.
        is_own_vector = operands[0].size > 1 and all(map(site.is_sole_use, root.inputs))
        if offset is None or (bias is None and (root.op == "BiasAdd" or not is_own_vector)):
            return None
        return _combine(layer, bias, None, offset)


def _plan_fused(node: Node, layer: Layer, bias: Array | None, vectors: list[Array]) -> _Fold | None:
    if node.attrs["is_training"] or not layer.has_format(node):
        return None
    if any(vector.shape != (layer.channels,) for vector in vectors):
        return None
    gamma, beta, mean, variance = (vector.astype(np.float64) for vector in vectors)
    scale = gamma / np.sqrt(variance + node.attrs["epsilon"])
    return _combine(layer, -mean if bias is None else bias - mean, scale, beta)


def _split_inputs(site: Site, node: Node) -> tuple[Ref, list[Array]]:
    """The computed input, and the values of the others. No values unless each is constant."""
    inputs = node.inputs
    if is_commutative(node) and site.value(inputs[0]) is not None:
        inputs = inputs[::-1]
    values = [value for ref in inputs[1:] if (value := site.value(ref)) is not None]
    return inputs[0], values if len(values) == len(inputs) - 1 else []


def _find_biased_layer(site: Site, ref: Ref) -> tuple[Layer | None, Array | None]:
    node = site.producer(ref)
    if node is None or node.op not in _OFFSET_OPS:
        return find_layer(site, ref), None
    x, operands = _split_inputs(site, node)
    layer = find_layer(site, x) if operands and site.is_sole_use(ref) else None
    bias = _offset(layer, node, operands[0]) if layer else None
    return (None, None) if bias is None else (layer, bias)


def _offset(layer: Layer, node: Node, operand: Array) -> Array | None:
    """What the node adds to each channel, in float64."""
    if node.op == "BiasAdd":
        fits = layer.has_format(node) and operand.shape == (layer.channels,)
        return operand.astype(np.float64) if fits else None
    vector = layer.per_channel(operand)
    return None if vector is None else vector.astype(np.float64) * (-1 if node.op == "Sub" else 1)


def _combine(
    layer: Layer, bias: Array | None, scale: Array | None, offset: Array | None
) -> _Fold | None:
    """`(layer + bias) * scale + offset`, from vectors in float64."""
    dtype = layer.weights.dtype
    factors = None if scale is None else scale.astype(dtype)
    if factors is not None and not ((scale == 0) | _is_normal(factors)).all():
        return None
    if bias is not None and factors is not None:
        bias = _scaled(bias.astype(dtype), factors)
        if bias is None or np.abs(bias).max() > _MAX_SHIFT:
            return None
    if offset is not None:
        bias = offset.astype(dtype) if bias is None else _sum_keeping(offset, bias, dtype)
        if bias is None:
            return None
    return _Fold(layer, factors, bias)


def _shifted_far(body: Body) -> set[str]:
    shifted: set[str] = set()
    for node in [body.rewired(node) for node in body.nodes.values() if node.op in _OFFSET_OPS]:
        values = map(body.value, node.inputs)
        if any(
            x is not None and x.dtype.kind == "f" and (abs(x) > _MAX_SHIFT).any() for x in values
        ):
            shifted.update(ref.node for ref in node.inputs)
    return shifted


def _sum_keeping(offset: Array, bias: Array, dtype: np.dtype[np.floating]) -> Array | None:
    """Where the layer's result cancels its bias, the offset is all that is left, however small."""
    total: Array = (bias + offset).astype(dtype)
    loss = np.abs(total.astype(np.float64) - bias - offset)
    survives = (offset == 0) | (loss <= _MAX_OFFSET_LOSS * np.abs(offset))
    return total if survives.all() else None


def _new_weights(site: Site, fold: _Fold, factors: Array) -> Ref | None:
    made = site.memo(_scaled_so_far)
    if (earlier := made.get(fold.scaling)) and earlier.node in site.body.nodes:
        return earlier
    is_shared = not site.is_sole_use(fold.layer.node.inputs[1])
    if is_shared and fold.scaling not in site.memo(_unanimous_scalings):
        return None
    with np.errstate(all="ignore"):
        weights = _scaled_weights(fold.layer, factors)
    if weights is None:
        return None
    made[fold.scaling] = site.constant(weights)
    return made[fold.scaling]


def _scaled_so_far(body: Body) -> dict[object, Ref]:
    return {}


def _unanimous_scalings(body: Body) -> set[object]:
    """Two signatures of one model, or the halves of a siamese network, share weights like this."""
    votes: Counter[tuple[str, tuple[int, ...], bytes]] = Counter()
    memos: dict[object, Any] = {}
    body.nodes.update(body.snapshot())
    for node in body.nodes.values():
        is_candidate = node.op in _SCALE_OPS or node.op in _FUSED_OPS
        if is_candidate and body.is_free(node.name) and not body.is_opaque(node):
            fold = _plan(Site(body, node, memos))
            if fold and not any(body.port_uses(node.output(port)) for port in range(1, 6)):
                votes[fold.scaling] += 1
    return {scaling for scaling, count in votes.items() if count == body.uses(scaling[0])}


def _scaled_weights(layer: Layer, factors: Array) -> Array | None:
    weights = layer.weights
    if is_repeated_value(weights):
        if (factors != factors[0]).any():
            return None
        element = _scaled(weights.flat[:1], factors[:1])
        return None if element is None else np.broadcast_to(element.reshape(()), weights.shape)

    factors = factors.reshape(layer.scale_shape)
    # The axes before the channels' are all alike, so they can be one.
    leading = next((axis for axis, size in enumerate(factors.shape) if size > 1), weights.ndim - 1)
    rows = weights.reshape(-1, *weights.shape[leading:])
    factors = factors.reshape(factors.shape[leading:])
    scaled = np.empty(rows.shape, rows.dtype)
    step = max(1, _PIECE_ELEMENTS // rows[0].size)
    for start in range(0, len(rows), step):
        piece = slice(start, start + step)
        if _scaled(rows[piece], factors, scaled[piece]) is None:
            return None
    return scaled.reshape(weights.shape)


def _scaled(values: Array, factors: Array, out: Array | None = None) -> Array | None:
    """The product, unless an element is not finite or has underflowed."""
    product: Array = np.multiply(values, factors, out=out)
    magnitudes = np.abs(product)
    if not np.isfinite(magnitudes.max()):
        return None
    tiny = np.finfo(product.dtype).tiny
    if magnitudes.min() < tiny and ((magnitudes < tiny) & (values != 0) & (factors != 0)).any():
        return None
    return product


def _is_normal(values: Array) -> Array:
    is_normal: Array = np.isfinite(values) & (np.abs(values) >= np.finfo(values.dtype).tiny)
    return is_normal


PASS = RulePass(
    "batch_norm",
    [affine_after_layer],
    "Fold batch norms and other scales into the weights before them",
)
