"""Folds a batch norm, fused or spelled out, into the weights and bias of the layer before it.

    (conv(x, w) + b) * s + o   becomes   conv(x, w * s) + (b * s + o)

`affine.py` merges the vectors. This pass also declines if a weight would overflow or underflow.
Shared weights change only if all their users scale them alike, so that they are stored once.
"""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from tfhost.graph import Ref
from tfhost.graph.dtypes import Array
from tfhost.graph.tensors import is_repeated_value
from tfhost.optimize.affine import (
    BATCH_NORMS,
    MAX_SHIFT,
    OFFSETS,
    SCALES,
    Affine,
    merge,
    split_inputs,
)
from tfhost.optimize.passes.linear_layers import Layer, find_layer
from tfhost.optimize.rule_pass import RulePass, Runs
from tfhost.optimize.sizes import compacted
from tfhost.rewrite import Replacement, Site, op, rule
from tfhost.rewrite.body import Body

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


@rule(op((*SCALES, *OFFSETS, *BATCH_NORMS)))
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
    x, operands = split_inputs(site, root)
    layer, before = _find_biased_layer(site, x) if operands else (None, None)
    if layer is None or before is None:
        return None
    if root.op in SCALES and root.name in site.memo(_before_large_offsets):
        return None
    if root.op in OFFSETS and before.bias is None:
        # A lone offset becomes a BiasAdd, the form that runtimes fuse, if that stores no more.
        is_own_vector = operands[0].size > 1 and all(map(site.is_sole_use, root.inputs))
        if root.op == "BiasAdd" or not is_own_vector:
            return None
    merged = merge(before, root, operands, partial(layer.per_channel, root), keeps_each_offset=True)
    return _Fold(layer, *merged) if merged else None


def _find_biased_layer(site: Site, ref: Ref) -> tuple[Layer | None, Affine | None]:
    node = site.producer(ref)
    if node is None or node.op not in OFFSETS:
        return find_layer(site, ref), Affine()
    x, operands = split_inputs(site, node)
    layer = find_layer(site, x) if operands and site.is_sole_use(ref) else None
    if layer is None:
        return None, None
    return layer, merge(Affine(), node, operands, partial(layer.per_channel, node))


def _before_large_offsets(body: Body) -> set[str]:
    """A large offset cancels a large mean, which would magnify the rounding of scaled weights."""
    found: set[str] = set()
    for node in [body.rewired(node) for node in body.nodes.values() if node.op in OFFSETS]:
        values = map(body.value, node.inputs)
        if any(
            x is not None and x.dtype.kind == "f" and (abs(x) > MAX_SHIFT).any() for x in values
        ):
            found.update(ref.node for ref in node.inputs)
    return found


def _new_weights(site: Site, fold: _Fold, factors: Array) -> Ref | None:
    made = site.memo(_scaled_so_far)
    if (earlier := made.get(fold.scaling)) and earlier.node in site.body.nodes:
        return earlier
    is_shared = not site.is_sole_use(fold.layer.node.inputs[1])
    if is_shared and fold.scaling not in site.memo(_common_scalings):
        return None
    with np.errstate(all="ignore"):
        weights = _scaled_weights(fold.layer, factors)
    if weights is None:
        return None
    made[fold.scaling] = site.constant(weights)
    return made[fold.scaling]


def _scaled_so_far(body: Body) -> dict[object, Ref]:
    return {}


def _common_scalings(body: Body) -> set[object]:
    """The scalings that every user of some weights wants, as in a siamese network."""
    votes: Counter[tuple[str, tuple[int, ...], bytes]] = Counter()
    memos: dict[object, Any] = {}
    body.nodes.update(body.snapshot())
    for node in body.nodes.values():
        is_candidate = node.op in SCALES or node.op in BATCH_NORMS
        if is_candidate and body.is_free(node.name) and not body.is_opaque(node):
            fold = _plan(Site(body, node, memos))
            if fold and not any(body.port_uses(node.output(port)) for port in range(1, 6)):
                votes[fold.scaling] += 1
    return {scaling for scaling, count in votes.items() if count == body.uses(scaling[0])}


def _scaled_weights(layer: Layer, factors: Array) -> Array | None:
    weights = layer.weights
    if ((factors != 0) & (np.abs(factors) < np.finfo(factors.dtype).tiny)).any():
        return None
    if is_repeated_value(weights):
        if (factors != factors[0]).any():
            return None
        element = _scaled(weights.flat[:1], factors[:1])
        return None if element is None else np.broadcast_to(element.reshape(()), weights.shape)

    factors = factors.reshape(layer.scale_shape)
    # The factors do not vary along the axes before the channels, so those are flattened.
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


PASS = RulePass(
    "batch_norm",
    [affine_after_layer],
    "Fold batch norms and other scales into the weights before them",
    # A session folds these into its fused ops, which needs no copy of the weights.
    runs=Runs.IN_OPTIMIZE,
    switch="remapping",
)
