"""Merges a batch norm, or any other scale and offset for each channel, into a layer's own.

    (y * s + b) * t + o   becomes   y * (s * t) + (b * t + o)

The `batch_norm` pass multiplies the result into the weights. A session hands it to a fused op,
which does that as it packs them, and so needs no second copy.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tfhost.graph import Node, Ref, traits
from tfhost.graph.dtypes import Array
from tfhost.rewrite import Site
from tfhost.rewrite.pattern import is_commutative

OFFSETS = (*traits.ADD, "Sub", "BiasAdd")
SCALES = ("Mul", "RealDiv")
BATCH_NORMS = ("FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3")
# These take vectors along the axis that `data_format` names. The others broadcast their operand.
WITH_DATA_FORMAT = ("BiasAdd", *BATCH_NORMS)

# `(y - mean) * t` is exact near the mean, where `y * t - mean * t` cancels two rounded numbers.
MAX_SHIFT = 256
# Where `y` cancels the bias, only the offset is left, so adding the two must not round it away.
# The first limit is a share of the largest offset, and the second of each channel's own.
_MAX_OFFSET_LOSS = 1e-5
_MAX_CHANNEL_LOSS = 2.0**-7


class Affine(NamedTuple):
    """`y * scale + bias`, with a number for each channel. None leaves a step out."""

    scale: Array | None = None
    bias: Array | None = None


def split_inputs(site: Site, node: Node) -> tuple[Ref, list[Array]]:
    """The computed input, and the values of the others. No values unless each is constant."""
    inputs = node.inputs
    if is_commutative(node) and site.value(inputs[0]) is not None:
        inputs = inputs[::-1]
    values = [value for ref in inputs[1:] if (value := site.value(ref)) is not None]
    return inputs[0], values if len(values) == len(inputs) - 1 else []


def merge(
    before: Affine,
    node: Node,
    operands: list[Array],
    per_channel: Callable[[Array], Array | None],
    *,
    keeps_each_offset: bool = False,
) -> Affine | None:
    """`before` and then `node` as one step, or None if that would change the results.

    `per_channel` gives an operand as a vector, or None if it does not run along the channels.
    With `keeps_each_offset`, one channel whose offset would be rounded away is enough to decline.
    """
    vectors = [v.astype(np.float64) for v in map(per_channel, operands) if v is not None]
    if len(vectors) < len(operands) or node.attrs.get("is_training"):
        return None
    (scale, bias), dtype = before, operands[0].dtype
    with np.errstate(all="ignore"):
        if node.op in OFFSETS:
            offset = -vectors[0] if node.op == "Sub" else vectors[0]
            bias, loss = _add(bias, offset, dtype)
            if keeps_each_offset:
                is_kept = _keeps_each(offset, loss)
            else:
                is_kept = loss.max() <= _MAX_OFFSET_LOSS * np.abs(offset).max()
            return Affine(scale, bias) if is_kept else None

        if node.op in BATCH_NORMS:
            gamma, beta, mean, variance = vectors
            factor = gamma / np.sqrt(variance + node.attrs["epsilon"])
            bias = -mean if bias is None else bias - mean
        else:
            factor, beta = 1 / vectors[0] if node.op == "RealDiv" else vectors[0], np.zeros(1)
        if bias is not None:
            bias = bias * factor
            if not (np.abs(bias).max() <= MAX_SHIFT and np.isfinite(beta).all()):
                return None
            bias, loss = _add(bias, beta, dtype)
            if keeps_each_offset and not _keeps_each(beta, loss):
                return None
        scale = (factor if scale is None else scale * factor).astype(dtype)
    return Affine(scale, bias) if np.isfinite(scale).all() else None


def _add(bias: Array | None, offset: Array, dtype: np.dtype[np.floating]) -> tuple[Array, Array]:
    """The rounded sum, and how much of each channel's offset it has lost."""
    base = np.zeros(1) if bias is None else bias.astype(np.float64)
    total = (base + offset).astype(dtype)
    return total, np.abs(total - base - offset)


def _keeps_each(offset: Array, loss: Array) -> bool:
    return bool(((offset == 0) | (loss <= _MAX_CHANNEL_LOSS * np.abs(offset))).all())
