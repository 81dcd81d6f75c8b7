"""Finds the dilated convolutions that TensorFlow writes as plain ones over a larger batch."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tfhost.graph import Node, Ref, dtypes, traits
from tfhost.graph.dtypes import Array
from tfhost.rewrite import Replacement, Site, constant, one_of, op, rule

_CONVOLUTIONS = ("Conv2D", "Conv3D", "DepthwiseConv2dNative")
_TO_BATCH = op("SpaceToBatchND", "x", constant("inner_blocks"), "paddings", shared=True)
_AS_IMAGE = op("ExpandDims", _TO_BATCH, constant("axis"), name="expand", shared=True)

# A number, plus a tensor if it is known only at run time.
_Amount = tuple[int, Ref | None]


def is_needed(nodes: Sequence[Node]) -> bool:
    return any(node.op == "BatchToSpaceND" for node in nodes)


def _amounts(site: Site, ref: Ref) -> list[_Amount]:
    """The elements of a tensor of paddings or crops, in order."""
    if (value := site.value(ref)) is not None:
        return [(number, None) for number in value.ravel().tolist()]
    node = site.producer(ref)
    if node and node.op in traits.RESHAPES:
        return _amounts(site, node.inputs[0])
    if node and node.op == "Pack" and node.attrs["axis"] == 0:
        return [amount for part in node.inputs for amount in _amounts(site, part)]
    if node and node.op in traits.ADD:
        for term, other in zip(node.inputs, reversed(node.inputs), strict=True):
            if (value := site.value(other)) is not None and value.ndim == 0:
                return [(int(value), term)]
    return [(0, ref)]


def _net_padding(site: Site, paddings: Ref, crops: Ref, axes: int) -> Array | None:
    """What is padded and not cropped again. The rest only fills the blocks."""
    padded, cropped = _amounts(site, paddings), _amounts(site, crops)
    if len(padded) != 2 * axes or [term for _, term in padded] != [term for _, term in cropped]:
        return None
    net = np.array([a - b for (a, _), (b, _) in zip(padded, cropped, strict=True)])
    return net.reshape(axes, 2) if net.min() >= 0 else None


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
