"""Stores float32 weights as float16, or as int8 with a scale for each channel.

Stock ops widen them again when the graph runs. This changes results, so it is never a default.
"""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from tfhost.graph import Ref, dtypes, traits
from tfhost.graph.dtypes import Array
from tfhost.graph.tensors import is_repeated_value
from tfhost.optimize.passes.linear_layers import output_channel_axes
from tfhost.optimize.rule_pass import RulePass
from tfhost.rewrite import Replacement, Site, op, rule
from tfhost.rewrite.body import Body

# Smaller tensors would not pay for the nodes that widen them.
_MIN_ELEMENTS = 256
_MIN_ELEMENTS_PER_SCALE = 4
# A constant that only these ops read is a mask or a table, not weights: its small values matter.
_TABLE_READERS = traits.ELEMENTWISE | {"ConcatV2", "Tile", "BroadcastTo"}


@dataclass
class _Survey:
    # The axes along the channels of each tensor that a known op takes as its weights.
    channel_axes: dict[str, tuple[int, ...]] = field(default_factory=dict)
    candidates: set[str] = field(default_factory=set)


def _survey(body: Body) -> _Survey:
    survey = _Survey()
    for node in body.snapshot().values():
        if node.op not in _TABLE_READERS:
            survey.candidates.update(ref.node for ref in node.inputs if ref.node not in body.named)
        for index, ref in enumerate(node.inputs[:2]):
            if (value := body.value(ref)) is None or value.ndim < 2:
                continue
            if index == 1:
                survey.channel_axes.setdefault(ref.node, output_channel_axes(node, value.ndim))
            elif node.op.startswith("Gather") or node.op == "MatMul":
                axis = int(bool(node.attrs.get("transpose_a")))
                survey.channel_axes.setdefault(ref.node, (axis,))
    return survey


def _weights(site: Site) -> Array | None:
    value = site.value(site.root.output())
    if value is None or value.dtype != np.float32 or value.ndim < 2:
        return None
    if value.size < _MIN_ELEMENTS or is_repeated_value(value) or not np.isfinite(value).all():
        return None
    return value if site.root.name in site.memo(_survey).candidates else None


def _widened(site: Site, stored: Array) -> Ref:
    narrow = dtypes.from_numpy(stored.dtype)
    return site.emit("Cast", [site.constant(stored)], SrcT=narrow, DstT=dtypes.float32)


@rule(op("Const"))
def as_float16(site: Site) -> Replacement:
    """A tensor stays if its largest value would overflow, or be too small to keep its digits."""
    weights, half = _weights(site), np.finfo(np.float16)
    if weights is None or not half.tiny <= np.abs(weights).max() <= half.max:
        return None
    return _widened(site, weights.astype(np.float16))


@rule(op("Const"))
def as_int8(site: Site) -> Replacement:
    weights = _weights(site)
    if weights is None:
        return None
    channels = site.memo(_survey).channel_axes.get(site.root.name, (weights.ndim - 1,))
    others = tuple(axis for axis in range(weights.ndim) if axis not in channels)
    largest = np.abs(weights).max(axis=others, keepdims=True)
    if largest.size * _MIN_ELEMENTS_PER_SCALE > weights.size:
        return None
    scales = np.maximum(largest / np.float32(127), np.finfo(np.float32).tiny)
    steps = np.rint(weights / scales).clip(-127, 127).astype(np.int8)
    return site.emit("Mul", [_widened(site, steps), site.constant(scales)], T=dtypes.float32)


PASSES = {"float16": RulePass("weights", [as_float16]), "int8": RulePass("weights", [as_int8])}
# The error that verification allows by default, as a share of an output's largest magnitude.
TOLERANCES = {"float16": 1e-2, "int8": 1e-1}
