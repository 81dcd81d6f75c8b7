"""Finds the convolution or matrix product, with constant weights, that a tensor comes from."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from tfhost.graph import Node, Ref, traits
from tfhost.graph.dtypes import Array
from tfhost.optimize.affine import WITH_DATA_FORMAT
from tfhost.rewrite import Site

_CONVOLUTION_RANKS = {
    "Conv2D": 4,
    "DepthwiseConv2dNative": 4,
    "Conv2DBackpropInput": 4,
    "Conv3D": 5,
}
_PRODUCT_FLAGS = {"MatMul": "transpose_b", "BatchMatMulV2": "adj_y"}
_MAX_WRAPPERS = 3


def output_channel_axes(node: Node, rank: int) -> tuple[int, ...]:
    """The axes of a node's weights, its second input, that run along its output channels."""
    if node.op == "DepthwiseConv2dNative":
        return (rank - 2, rank - 1)
    is_transposed = node.op == "Conv2DBackpropInput" or node.attrs.get(
        _PRODUCT_FLAGS.get(node.op, "")
    )
    return (rank - 2,) if is_transposed else (rank - 1,)


@dataclass(frozen=True)
class Layer:
    node: Node
    weights: Array
    # Nodes after it, in order, that rearrange its result and leave the channels last.
    wrappers: tuple[Node, ...]
    # Of the result, after the wrappers.
    rank: int
    channels_first: bool

    @property
    def scale_shape(self) -> tuple[int, ...]:
        """The shape in which one number for each channel broadcasts against the weights."""
        axes = output_channel_axes(self.node, self.weights.ndim)
        return tuple(size if axis in axes else 1 for axis, size in enumerate(self.weights.shape))

    @property
    def channels(self) -> int:
        return int(np.prod(self.scale_shape))

    def per_channel(self, user: Node, operand: Array) -> Array | None:
        """An operand of `user` as a vector along the channels, if it varies in no other way."""
        if user.op in WITH_DATA_FORMAT:
            is_first = str(user.attrs.get("data_format")).startswith("NC")
            same_axis = is_first == self.channels_first or self.rank == 2
            fits = operand.shape == (self.channels,) and operand.dtype == self.weights.dtype
            return operand if same_axis and fits else None
        if operand.ndim > self.rank or operand.dtype != self.weights.dtype:
            return None
        shape = (1,) * (self.rank - operand.ndim) + operand.shape
        size = shape[1 if self.channels_first else -1]
        if operand.size != size or size not in (1, self.channels):
            return None
        return np.broadcast_to(operand.reshape(size), (self.channels,))


def find_layer(site: Site, ref: Ref) -> Layer | None:
    """Only where nothing else uses the layer's result, so that it can be changed."""
    wrappers: list[Node] = []
    node = site.producer(ref) if site.is_sole_use(ref) else None
    while node and node.op in (*traits.RESHAPES, "BatchToSpaceND") and node.inputs:
        if len(wrappers) == _MAX_WRAPPERS or not site.is_sole_use(node.inputs[0]):
            return None
        wrappers.insert(0, node)
        node = site.producer(node.inputs[0])
    if node is None or (node.op not in _CONVOLUTION_RANKS and node.op not in _PRODUCT_FLAGS):
        return None
    weights = site.value(node.inputs[1]) if len(node.inputs) > 1 else None
    if weights is None or weights.ndim != _CONVOLUTION_RANKS.get(node.op, 2):
        return None
    data_format = node.attrs.get("data_format", "NHWC")
    if weights.dtype not in (np.float32, np.float64) or "VECT" in data_format or not weights.size:
        return None
    rank = site.static(ref).rank if wrappers or node.op == "BatchMatMulV2" else weights.ndim
    if rank is None or rank < 2:
        return None
    layer = Layer(node, weights, tuple(wrappers), rank, data_format.startswith("NC"))
    return layer if all(_keeps_channels(site, layer, wrapper) for wrapper in wrappers) else None


def _keeps_channels(site: Site, layer: Layer, wrapper: Node) -> bool:
    shape = site.static(wrapper.output()).shape
    if layer.channels_first or not shape or shape[-1] != layer.channels:
        return False
    if wrapper.op != "BatchToSpaceND":
        return True
    blocks = site.value(wrapper.inputs[1])
    return blocks is not None and blocks.size <= len(shape) - 2
