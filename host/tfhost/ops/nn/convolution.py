"""Convolutions: plain, grouped and depthwise, in two and three dimensions."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

import numpy as np

from tfhost.errors import InvalidArgumentError
from tfhost.graph.dtypes import Array
from tfhost.graph.tensors import Shape
from tfhost.ops.core.context import KernelContext, RuleContext
from tfhost.ops.core.limits import checked_shape
from tfhost.ops.core.operands import product, rounded, widened
from tfhost.ops.core.registry import op
from tfhost.ops.core.static import Static
from tfhost.ops.nn.windows import Axis, Ints, Sliding, output_shape, sliding, windows

# Patches are copied out for BLAS this much at a time, which keeps them in the cache.
_PATCH_BYTES = 2 << 20
# BLAS packs the filter on each call, which is too costly for fewer rows than this.
_MIN_ROWS = 256


def group_count(channels: int, filter_shape: Sequence[int]) -> int:
    *_, depth, filters = filter_shape
    if depth == 0 or channels == 0 or channels % depth:
        raise InvalidArgumentError(
            f"the input's {channels} channels are not a multiple of the filter's depth, {depth}"
        )
    groups = channels // depth
    if filters % groups:
        raise InvalidArgumentError(f"{filters} filters cannot be shared among {groups} groups")
    return groups


def patch_blocks(x: Array, axes: Sequence[Axis], groups: int) -> Iterator[tuple[slice, Array]]:
    """Yields runs of output positions with their patches: [groups, positions, window * depth]."""
    view = windows(x, axes)
    view = np.moveaxis(view.reshape(*view.shape[:-1], groups, -1), -2, 0)
    positions = view.shape[1 : len(axes) + 2]
    width = math.prod(view.shape[len(axes) + 2 :])
    rows = max(_PATCH_BYTES // (groups * width * x.itemsize), _MIN_ROWS)
    split = next(i for i in range(len(positions)) if math.prod(positions[i + 1 :]) <= rows)
    step = rows // math.prod(positions[split + 1 :])
    done = 0
    for outer in np.ndindex(*positions[:split]):
        for start in range(0, positions[split], step):
            block = view[(slice(None), *outer, slice(start, start + step))]
            block = np.ascontiguousarray(block).reshape(groups, -1, width)
            yield slice(done, done + block.shape[1]), block
            done += block.shape[1]


def by_group(x: Array, groups: int) -> Array:
    """[..., groups * n] as [groups, rows, n]."""
    return x.reshape(-1, groups, x.shape[-1] // groups).transpose(1, 0, 2)


def convolve(input: Array, filter: Array, slide: Sliding) -> Array:
    """The result is a new array, left in float32 if the input has half precision."""
    x, filter = widened(slide.to_last(input)), widened(filter)
    if filter.ndim != slide.rank or not filter.size:
        raise InvalidArgumentError(
            f"the filter must have rank {slide.rank} and not be empty: {list(filter.shape)}"
        )
    groups = group_count(x.shape[-1], filter.shape)
    axes = slide.axes(x.shape[1:-1], filter.shape[:-2])
    shape = checked_shape(output_shape(len(x), axes, filter.shape[-1]), x.dtype)
    if not x.size or 0 in shape:
        return slide.from_last(np.zeros(shape, x.dtype))
    if groups == x.shape[-1] > 1:
        return slide.from_last(_convolve_each_channel(x, filter, axes))
    output = np.empty(shape, x.dtype)
    weights, results = by_group(filter, groups), by_group(output, groups)
    for rows, patches in patch_blocks(x, axes, groups):
        np.matmul(patches, weights, out=results[:, rows])
    return slide.from_last(output)


def _convolve_each_channel(x: Array, filter: Array, axes: Sequence[Axis]) -> Array:
    multiplier = filter.shape[-1] // x.shape[-1]
    x = np.repeat(x, multiplier, -1) if multiplier > 1 else np.ascontiguousarray(x)
    view, weights, window = windows(x, axes), filter[..., 0, :], "ijk"[: len(axes)]
    if axes[-1].stride == 1:
        # A whole row is then contiguous, which makes einsum's inner loop far longer.
        view = np.moveaxis(view, len(axes), -2)
        view, weights = view.reshape(*view.shape[:-2], -1), np.tile(weights, axes[-1].outputs)
    result: Array = np.einsum(f"...{window}c,{window}c->...c", view, weights)
    return result.reshape(output_shape(len(x), axes, x.shape[-1]))


def depthwise_as_grouped(filter_shape: Sequence[int], channels: int) -> Ints:
    """A depthwise filter is a grouped one with a group for each channel."""
    if len(filter_shape) != 4 or filter_shape[2] != channels:
        raise InvalidArgumentError(
            f"a depthwise filter for {channels} channels cannot have shape {list(filter_shape)}"
        )
    return (*filter_shape[:2], 1, channels * filter_shape[3])


def convolve_depthwise(input: Array, filter: Array, slide: Sliding) -> Array:
    grouped = depthwise_as_grouped(filter.shape, slide.to_last(input).shape[-1])
    return convolve(input, filter.reshape(grouped), slide)


def sliding_of(ctx: KernelContext | RuleContext, rank: int | None = None) -> Sliding:
    """The strides, dilations and padding, from the attributes that all convolutions share."""
    attrs = ctx.node.attrs
    return sliding(
        rank or (5 if "3D" in ctx.node.op else 4),
        attrs["strides"],
        attrs["padding"],
        attrs.get("data_format", "NDHWC"),
        attrs["dilations"],
        attrs.get("explicit_paddings", ()),
    )


def conv_shape(input: Static, filter: Static, *_: object, ctx: RuleContext) -> Shape:
    slide = sliding_of(ctx)
    *extents, _depth, filters = filter.dims(slide.rank)
    return slide.output_dims(input.dims(slide.rank), extents, filters)


@op("Conv2D", "Conv3D", shape=conv_shape)
def conv(input: Array, filter: Array, *, ctx: KernelContext) -> Array:
    return rounded(convolve(input, filter, sliding_of(ctx)), input)


def depthwise_shape(input: Static, filter: Static, *_: object, ctx: RuleContext) -> Shape:
    dims = filter.dims(4)
    return sliding_of(ctx).output_dims(input.dims(4), dims[:2], product(dims[2:]))


@op("DepthwiseConv2dNative", shape=depthwise_shape)
def depthwise_conv(input: Array, filter: Array, *, ctx: KernelContext) -> Array:
    return rounded(convolve_depthwise(input, filter, sliding_of(ctx)), input)


def _generic_shape(input: Static, filter: Static, *, batch_dims: int, ctx: RuleContext) -> Shape:
    if input.shape is None:
        return None
    dims = (None, *input.shape[batch_dims:])
    *extents, _, filters = filter.dims(len(dims))
    output = sliding_of(ctx, len(dims)).output_dims(dims, extents, filters)
    return (*input.shape[:batch_dims], *output[1:])


@op("Conv", shape=_generic_shape)
def generic_conv(input: Array, filter: Array, *, batch_dims: int, ctx: KernelContext) -> Array:
    if batch_dims < 0 or input.ndim - batch_dims not in (3, 4):
        raise InvalidArgumentError(
            f"{list(input.shape)} has neither 2 nor 3 spatial axes after {batch_dims} batch axes"
        )
    batch = input.shape[:batch_dims]
    x = input.reshape(math.prod(batch), *input.shape[batch_dims:])
    output = convolve(x, filter, sliding_of(ctx, x.ndim))
    return rounded(output, input).reshape(*batch, *output.shape[1:])
