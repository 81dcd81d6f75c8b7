"""Max and average pooling and morphological dilation, with their gradient ops."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tfhost.errors import InvalidArgumentError
from tfhost.graph.dtypes import Array, DType
from tfhost.graph.tensors import Shape
from tfhost.ops.core.context import KernelContext, RuleContext
from tfhost.ops.core.limits import checked_shape
from tfhost.ops.core.operands import extremes, require_shape, rounded, widened
from tfhost.ops.core.registry import op
from tfhost.ops.core.static import Static, unchanged
from tfhost.ops.nn.windows import Axis, Ints, Sliding, output_shape, sliding, spatial_part, taps


class _Pool:
    """A node's window. The V2 ops take `ksize` and `strides` as their last two inputs."""

    def __init__(self, ctx: KernelContext | RuleContext, given: Sequence[Array] = ()) -> None:
        attrs = ctx.node.attrs
        rank = 5 if "3D" in ctx.node.op else 4
        for vector in given:
            require_shape("ksize and strides", vector.shape, (rank,))
        ksize, strides = [tuple(v.tolist()) for v in given] or (attrs["ksize"], attrs["strides"])
        padding, layout = attrs["padding"], attrs.get("data_format", "NHWC")
        # MaxPool can pool across channels instead. That is a pool along one more spatial axis.
        self.across_channels = ctx.node.op in ("MaxPool", "MaxPoolV2") and (
            layout == "NHWC" and ksize[-1] > 1
        )
        if self.across_channels:
            if ksize != strides or ksize[:-1] != (1, 1, 1):
                raise InvalidArgumentError("a pool across channels must tile the channels alone")
            rank, ksize, strides, padding = 5, (*ksize, 1), (*strides, 1), "VALID"
        self.slide = sliding(rank, strides, padding, layout, (), attrs.get("explicit_paddings", ()))
        self.extents = spatial_part("ksize", ksize, rank, self.slide.channels_first)
        for extent, amounts in zip(self.extents, self.slide.explicit, strict=True):
            if max(amounts) >= extent:
                raise InvalidArgumentError(f"padding must be smaller than the window, {extent}")

    def axes(self, shape: Sequence[int]) -> list[Axis]:
        return self.slide.axes(shape[1:-1], self.extents)


def _reduce(x: Array, axes: Sequence[Axis], combine: np.ufunc, initial: Any) -> Array:
    """Pools one axis after another, looping over the window or the outputs if they are fewer."""
    for index, axis in enumerate(axes, 1):
        shape = (*x.shape[:index], axis.outputs, *x.shape[index + 1 :])
        pooled = np.full(checked_shape(shape, x.dtype), initial, x.dtype)
        source, target = x.swapaxes(0, index), pooled.swapaxes(0, index)
        if axis.outputs < axis.extent:
            for output in range(axis.outputs):
                start = output * axis.stride - axis.before
                window = source[max(start, 0) : start + axis.extent]
                combine.reduce(window, 0, out=target[output], initial=initial)
        else:
            for _, outputs, inputs in axis.taps():
                combine(target[outputs], source[inputs], out=target[outputs])
        x = pooled
    return x


def _window_counts(axes: Sequence[Axis], dtype: np.dtype[Any]) -> Array:
    """How many inputs each output averages: padding does not count."""
    return _reduce(np.ones((1, *[axis.size for axis in axes], 1), dtype), axes, np.add, 0)


def _pool_shape(input: Static, *given: Static, ctx: RuleContext) -> Shape:
    values = [tensor.value for tensor in given if tensor.value is not None]
    if len(values) < len(given):
        return (input.dim(0), None, None, None)
    pool = _Pool(ctx, values)
    if pool.across_channels:
        return pool.slide.output_dims((*input.dims(4), 1), pool.extents, 1)[:-1]
    dims = input.dims(pool.slide.rank)
    return pool.slide.output_dims(dims, pool.extents, pool.slide.dims_to_last(dims)[-1])


@op("MaxPool", "MaxPoolV2", "MaxPool3D", shape=_pool_shape)
def max_pool(input: Array, *given: Array, ctx: KernelContext) -> Array:
    pool = _Pool(ctx, given)
    x = widened(pool.slide.to_last(input[..., None] if pool.across_channels else input))
    if pool.across_channels and x.shape[3] % pool.extents[2]:
        raise InvalidArgumentError(f"{pool.extents[2]} does not divide {x.shape[3]} channels")
    # As in TensorFlow, NaN is ignored, and a 2-D pool starts from the lowest finite value.
    lowest = -np.inf if input.ndim == 5 else x.dtype.type(extremes(input)[0])
    pooled = rounded(_reduce(x, pool.axes(x.shape), np.fmax, lowest), input)
    return pooled[..., 0] if pool.across_channels else pool.slide.from_last(pooled)


@op("AvgPool", "AvgPool3D", shape=_pool_shape)
def average_pool(input: Array, *, ctx: KernelContext) -> Array:
    pool = _Pool(ctx)
    x = widened(pool.slide.to_last(input))
    axes = pool.axes(x.shape)
    pooled = _reduce(x, axes, np.add, 0)
    if pooled.size:
        pooled /= _window_counts(axes, x.dtype)
    return pool.slide.from_last(rounded(pooled, input))


def _average_grad_shape(sizes: Static, grad: Static) -> Shape:
    return sizes.as_shape() or (None if grad.shape is None else (None,) * len(grad.shape))


@op("AvgPoolGrad", "AvgPool3DGrad", shape=_average_grad_shape)
def average_pool_grad(sizes: Array, gradient: Array, *, ctx: KernelContext) -> Array:
    pool = _Pool(ctx)
    grad = widened(pool.slide.to_last(gradient))
    require_shape("orig_input_shape", sizes.shape, (grad.ndim,))
    shape = checked_shape(pool.slide.dims_to_last(sizes.tolist()), grad.dtype)
    axes = pool.axes(shape)
    require_shape("grad", grad.shape, output_shape(shape[0], axes, shape[-1]))
    result = np.zeros(shape, grad.dtype)
    if result.size:
        shares = grad / _window_counts(axes, grad.dtype)
        for _, outputs, inputs in taps(axes):
            result[inputs] += shares[outputs]
    return pool.slide.from_last(rounded(result, gradient))


def _argmax_indices(x: Array, axes: Sequence[Axis]) -> Array:
    """The flat index into `x` of the first maximum of each window."""
    shape = checked_shape(output_shape(len(x), axes, x.shape[-1]), np.dtype(np.int64))
    best, winners = np.zeros(shape, x.dtype), np.full(shape, -1)
    indices = np.arange(x.size).reshape(x.shape)
    for _, outputs, inputs in taps(axes):
        better = (x[inputs] > best[outputs]) | (winners[outputs] < 0)
        np.copyto(best[outputs], x[inputs], where=better)
        np.copyto(winners[outputs], indices[inputs], where=better)
    return winners


def _scatter(grad: Array, winners: Array, shape: Ints) -> Array:
    require_shape("grad", grad.shape, winners.shape)
    values = widened(grad).ravel()
    result = np.zeros(math.prod(shape), values.dtype)
    np.add.at(result, winners.ravel(), values)
    return rounded(result.reshape(shape), grad)


@op("MaxPoolGrad", "MaxPoolGradV2", "MaxPool3DGrad", shape=unchanged)
def max_pool_grad(
    input: Array, output: Array, grad: Array, *given: Array, ctx: KernelContext
) -> Array:
    pool = _Pool(ctx, given)
    require_shape("orig_output", output.shape, grad.shape)
    x = widened(pool.slide.to_last(input))
    winners = _argmax_indices(x, pool.axes(x.shape))
    return pool.slide.from_last(_scatter(pool.slide.to_last(grad), winners, x.shape))


def _same_as_second(_first: Static, second: Static, *_: Static) -> Shape:
    return second.shape


@op("MaxPoolGradGrad", "MaxPoolGradGradV2", "MaxPool3DGradGrad", shape=_same_as_second)
def max_pool_grad_grad(
    input: Array, output: Array, grad: Array, *given: Array, ctx: KernelContext
) -> Array:
    pool = _Pool(ctx, given)
    require_shape("grad", grad.shape, input.shape)
    x = widened(pool.slide.to_last(input))
    winners = _argmax_indices(x, pool.axes(x.shape))
    result = pool.slide.from_last(pool.slide.to_last(grad).ravel()[winners])
    require_shape("orig_output", output.shape, result.shape)
    return result


def _image_starts(x: Array) -> Array:
    return np.arange(len(x)).reshape(-1, 1, 1, 1) * math.prod(x.shape[1:])


def _argmax_shape(input: Static, *, ctx: RuleContext) -> tuple[Shape, Shape]:
    shape = _pool_shape(input, ctx=ctx)
    return shape, shape


@op("MaxPoolWithArgmax", shape=_argmax_shape)
def max_pool_with_argmax(
    input: Array, *, Targmax: DType, include_batch_in_index: bool, ctx: KernelContext
) -> tuple[Array, Array]:
    pool = _Pool(ctx)
    x = widened(pool.slide.to_last(input))
    winners = _argmax_indices(x, pool.axes(x.shape))
    argmax = winners if include_batch_in_index else winners - _image_starts(x)
    return input.ravel()[winners], argmax.astype(Targmax.numpy)


@op("MaxPoolGradWithArgmax", shape=unchanged)
def max_pool_grad_with_argmax(
    input: Array, grad: Array, argmax: Array, *, include_batch_in_index: bool
) -> Array:
    winners = argmax if include_batch_in_index else argmax + _image_starts(input)
    if winners.min(initial=0) < 0:
        raise InvalidArgumentError("argmax cannot be negative")
    return _scatter(grad, winners, input.shape)


def _dilation_shape(
    input: Static, filter: Static, *, strides: Ints, rates: Ints, padding: str
) -> Shape:
    *extents, channels = filter.dims(3)
    return _dilating(strides, rates, padding).output_dims(input.dims(4), extents, channels)


def _dilating(strides: Ints, rates: Ints, padding: str) -> Sliding:
    return sliding(4, strides, padding, "NHWC", rates)


@op("Dilation2D", shape=_dilation_shape)
def dilation(input: Array, filter: Array, *, strides: Ints, rates: Ints, padding: str) -> Array:
    slide = _dilating(strides, rates, padding)
    x, heights = widened(slide.to_last(input)), widened(filter)
    require_shape("the filter", filter.shape, (*filter.shape[:2], x.shape[-1]))
    axes = slide.axes(x.shape[1:-1], filter.shape[:2])
    result = np.full(output_shape(len(x), axes, x.shape[-1]), extremes(input)[0], x.dtype)
    for tap, outputs, inputs in taps(axes):
        np.fmax(result[outputs], x[inputs] + heights[tap], out=result[outputs])
    return rounded(result, input)
