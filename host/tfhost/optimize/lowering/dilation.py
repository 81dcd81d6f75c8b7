"""Finds the dilated convolutions that TensorFlow writes as plain ones over a larger batch."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from tfhost.graph import Node, Ref, dtypes, traits
from tfhost.graph.dtypes import Array
from tfhost.ops.core.evaluate import evaluate
from tfhost.rewrite import Replacement, Site, constant, one_of, op, rule

_CONVOLUTIONS = ("Conv2D", "Conv3D", "DepthwiseConv2dNative")
_TO_BATCH = op("SpaceToBatchND", "x", constant("inner_blocks"), "paddings", shared=True)
_AS_IMAGE = op("ExpandDims", _TO_BATCH, constant("axis"), name="expand", shared=True)

_LINEAR = {*traits.RESHAPES, *traits.ADD, "Pack", "ConcatV2", "StridedSlice"}
# Each amount that is known only at run time stands as its own multiple of this.
_UNKNOWN = 1 << 32
_MAX_DEPTH = 8
_MAX_UNKNOWNS = 24


def is_needed(nodes: Sequence[Node]) -> bool:
    return any(node.op == "BatchToSpaceND" for node in nodes)


def _amounts(site: Site, ref: Ref, unknowns: dict[Ref, Array], depth: int = 0) -> Array | None:
    """The value of a tensor of paddings or crops."""
    if (value := site.value(ref)) is not None:
        return value.astype(np.int64)
    node, shape = site.producer(ref), site.static(ref).full_shape
    if node and node.op in _LINEAR and depth < _MAX_DEPTH:
        # Only what is moved or added may be unknown, and not where it is taken from.
        moved = {"Pack": None, "ConcatV2": -1, "Add": None, "AddV2": None}.get(node.op, 1)
        inputs = [_amounts(site, each, unknowns, depth + 1) for each in node.inputs[:moved]]
        inputs += map(site.value, node.inputs[len(inputs) :])
        if shape is not None and all(each is not None for each in inputs):
            return np.asarray(evaluate(node, inputs)[0])
    first = sum(each.size for each in unknowns.values())
    if shape is None or first + math.prod(shape) > _MAX_UNKNOWNS:
        return None
    # Powers of two, so that no sum of two unknowns is taken for a third.
    numbers = 2 ** (first + np.arange(math.prod(shape)).reshape(shape))
    return unknowns.setdefault(ref, np.asarray(numbers * _UNKNOWN))


def _net_padding(site: Site, paddings: Ref, crops: Ref, axes: int) -> Array | None:
    """What is padded and not cropped again. The rest only fills the blocks."""
    unknowns: dict[Ref, Array] = {}
    padded, cropped = (_amounts(site, ref, unknowns) for ref in (paddings, crops))
    if padded is None or cropped is None or not padded.shape == cropped.shape == (axes, 2):
        return None
    net: Array = padded - cropped
    return net if 0 <= net.min() <= net.max() < _UNKNOWN // 2 else None


@rule(
    op(
        "BatchToSpaceND",
        one_of(
            op(_CONVOLUTIONS, _TO_BATCH, "filter", name="conv"),
            op("Squeeze", op("Conv2D", _AS_IMAGE, "filter", name="conv"), name="squeeze"),
        ),
        constant("blocks"),
        "crops",
    )
)
def dilated_convolution(
    site: Site,
    x: Ref,
    inner_blocks: Array,
    paddings: Ref,
    filter: Ref,
    conv: Node,
    blocks: Array,
    crops: Ref,
    expand: Node | None = None,
    axis: Array | None = None,
    squeeze: Node | None = None,
) -> Replacement:
    attrs, rank = conv.attrs, len(conv.attrs["strides"])
    if attrs["T"] is not dtypes.float32 or not attrs["data_format"].endswith("C"):
        return None
    if attrs["padding"] != "VALID" or {*attrs["strides"], *attrs["dilations"]} != {1}:
        return None
    axes = rank - 2 - (expand is not None)
    if blocks.shape != (axes,) or not np.array_equal(blocks, inner_blocks) or blocks.min() < 1:
        return None
    if (net := _net_padding(site, paddings, crops, axes)) is None:
        return None
    if expand and squeeze and axis is not None:
        if any(
            tuple(each) not in [(1,), (-3,)] for each in (axis.flat, squeeze.attrs["squeeze_dims"])
        ):
            return None
        x = site.emit_like(expand, [x, expand.inputs[1]])
    leading = rank - 1 - axes
    amounts = site.constant(np.pad(net, [(leading, 1), (0, 0)]))
    x = site.emit("Pad", [x, amounts], T=dtypes.float32, Tpaddings=dtypes.int64)
    result = site.emit_like(conv, [x, filter], dilations=(*[1] * leading, *blocks.tolist(), 1))
    return site.emit_like(squeeze, [result]) if squeeze else result


RULES = (dilated_convolution,)
