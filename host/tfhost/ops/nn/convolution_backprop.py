"""The gradients of convolutions. The one for the input is also the transposed convolution."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tfhost.errors import InvalidArgumentError
from tfhost.graph.dtypes import Array
from tfhost.graph.tensors import Shape
from tfhost.ops.core.context import KernelContext, RuleContext
from tfhost.ops.core.limits import checked_shape
from tfhost.ops.core.operands import require_shape, rounded, widened
from tfhost.ops.core.registry import op
from tfhost.ops.core.static import Dim, Static, unchanged
from tfhost.ops.nn.convolution import (
    by_group,
    depthwise_as_grouped,
    group_count,
    patch_blocks,
    sliding_of,
)
from tfhost.ops.nn.windows import Axis, Sliding, output_shape, taps, windows


def _checked_axes(
    input_shape: Sequence[int], filter_shape: Sequence[int], grad: Array, slide: Sliding
) -> list[Axis]:
    if len(filter_shape) != slide.rank:
        raise InvalidArgumentError(f"the filter must have rank {slide.rank}: {list(filter_shape)}")
    axes = slide.axes(input_shape[1:-1], filter_shape[:-2])
    require_shape("out_backprop", grad.shape, output_shape(input_shape[0], axes, filter_shape[-1]))
    return axes


def _to_input(sizes: Sequence[int], filter: Array, out_backprop: Array, slide: Sliding) -> Array:
    grad, filter = widened(slide.to_last(out_backprop)), widened(filter)
    shape = checked_shape(slide.dims_to_last(sizes), grad.dtype)
    axes = _checked_axes(shape, filter.shape, grad, slide)
    groups = group_count(shape[-1], filter.shape)
    result = np.zeros(shape, grad.dtype)
    if grad.size:
        grad = np.ascontiguousarray(grad)
        for tap, outputs, inputs in taps(axes):
            result[inputs] += _spread(grad, filter[tap], groups)[outputs]
    return slide.from_last(rounded(result, out_backprop))


def _spread(grad: Array, weights: Array, groups: int) -> Array:
    """The input gradient from one filter position, whose weights are [depth, filters]."""
    if weights.shape == (1, groups):
        return np.asarray(grad * weights[0])
    spread: Array = by_group(grad, groups) @ by_group(weights, groups).transpose(0, 2, 1)
    return spread.transpose(1, 0, 2).reshape(*grad.shape[:-1], -1)


def _to_filter(input: Array, sizes: Sequence[int], out_backprop: Array, slide: Sliding) -> Array:
    x, grad = widened(slide.to_last(input)), widened(slide.to_last(out_backprop))
    shape = checked_shape(sizes, x.dtype)
    axes = _checked_axes(x.shape, shape, grad, slide)
    groups = group_count(x.shape[-1], shape)
    result = np.zeros(shape, x.dtype)
    if not (x.size and grad.size):
        return rounded(result, input)
    if shape[-2:] == (1, groups):
        positions, window = "nxyz"[: len(axes) + 1], "ijk"[: len(axes)]
        formula = f"{positions}{window}c,{positions}c->{window}c"
        result[..., 0, :] = np.einsum(formula, windows(x, axes), grad)
    else:
        sums, grads = by_group(result, groups), by_group(grad, groups)
        for rows, patches in patch_blocks(x, axes, groups):
            sums += np.matmul(patches.transpose(0, 2, 1), grads[:, rows])
    return rounded(result, input)


def _sizes(name: str, sizes: Array) -> list[int]:
    if sizes.ndim != 1:
        raise InvalidArgumentError(f"{name} must be a vector, not of shape {list(sizes.shape)}")
    return [int(size) for size in sizes]


def _whole_sizes(sizes: Sequence[Any], batch: Any, depth: Any, slide: Sliding) -> Sequence[Any]:
    """Conv2DBackpropInput also takes just a height and a width."""
    if len(sizes) != 2:
        return sizes
    return (batch, depth, *sizes) if slide.channels_first else (batch, *sizes, depth)


def backprop_input_shape(
    sizes: Static, filter: Static, grad: Static, *, ctx: RuleContext
) -> tuple[Dim, ...]:
    slide = sliding_of(ctx)
    dims = _whole_sizes(sizes.as_shape() or (None,) * slide.rank, None, filter.dim(-2), slide)
    return (grad.dim(0) if dims[0] is None else dims[0], *dims[1:])


def _filter_shape(_input: Static, sizes: Static, _grad: Static, *, ctx: RuleContext) -> Shape:
    return sizes.as_shape() or (None,) * sliding_of(ctx).rank


def _same_as_filter(_input: Static, filter: Static, _grad: Static) -> Shape:
    return filter.shape


@op("Conv2DBackpropInput", "Conv3DBackpropInputV2", shape=backprop_input_shape)
def backprop_input(sizes: Array, filter: Array, grad: Array, *, ctx: KernelContext) -> Array:
    slide = sliding_of(ctx)
    whole = _whole_sizes(_sizes("input_sizes", sizes), len(grad), filter.shape[-2], slide)
    return _to_input(whole, filter, grad, slide)


@op("Conv2DBackpropInputV2", "Conv3DBackpropInput", shape=unchanged)
def backprop_like_input(input: Array, filter: Array, grad: Array, *, ctx: KernelContext) -> Array:
    return _to_input(input.shape, filter, grad, sliding_of(ctx))


@op("Conv2DBackpropFilter", "Conv3DBackpropFilterV2", shape=_filter_shape)
def backprop_filter(input: Array, sizes: Array, grad: Array, *, ctx: KernelContext) -> Array:
    return _to_filter(input, _sizes("filter_sizes", sizes), grad, sliding_of(ctx))


@op("Conv2DBackpropFilterV2", "Conv3DBackpropFilter", shape=_same_as_filter)
def backprop_like_filter(input: Array, filter: Array, grad: Array, *, ctx: KernelContext) -> Array:
    return _to_filter(input, filter.shape, grad, sliding_of(ctx))


@op("DepthwiseConv2dNativeBackpropInput", shape=backprop_input_shape)
def depthwise_backprop_input(
    sizes: Array, filter: Array, grad: Array, *, ctx: KernelContext
) -> Array:
    slide, shape = sliding_of(ctx), _sizes("input_sizes", sizes)
    grouped = depthwise_as_grouped(filter.shape, slide.dims_to_last(shape)[-1])
    return _to_input(shape, filter.reshape(grouped), grad, slide)


@op("DepthwiseConv2dNativeBackpropFilter", shape=_filter_shape)
def depthwise_backprop_filter(
    input: Array, sizes: Array, grad: Array, *, ctx: KernelContext
) -> Array:
    slide, shape = sliding_of(ctx), _sizes("filter_sizes", sizes)
    grouped = depthwise_as_grouped(shape, slide.to_last(input).shape[-1])
    return _to_filter(input, grouped, grad, slide).reshape(shape)
