"""Ops that read a shape, or give the same elements a new one."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from tfhost.errors import InvalidArgumentError
from tfhost.graph import dtypes
from tfhost.graph.dtypes import Array, DType
from tfhost.graph.tensors import Shape, format_shape, shapes_are_compatible
from tfhost.ops.core.context import Value
from tfhost.ops.core.limits import checked_shape
from tfhost.ops.core.operands import (
    ints,
    one_int,
    positive_axis,
    product,
    require_rank,
    unknown_sizes,
)
from tfhost.ops.core.registry import op
from tfhost.ops.core.static import Dim, Static, broadcast_shapes, merge_shapes


def _sizes(value: Value) -> tuple[int, ...]:
    """A handle, such as a tensor list, is a scalar."""
    return value.shape if isinstance(value, np.ndarray) else ()


def _shape_rule(input: Static, *, out_type: DType) -> Static | Shape:
    return (None,) if input.shape is None else Static.of_elements(out_type, input.shape)


@op("Shape", shape=_shape_rule)
def shape_of(input: Value, *, out_type: DType) -> Array:
    return np.array(_sizes(input), out_type.numpy)


def _shape_n_rule(input: list[Static], *, out_type: DType) -> list[Static | Shape]:
    return [_shape_rule(tensor, out_type=out_type) for tensor in input]


@op("ShapeN", shape=_shape_n_rule)
def shape_n(input: list[Value], *, out_type: DType) -> list[Array]:
    return [shape_of(tensor, out_type=out_type) for tensor in input]


def _size_rule(input: Static, *, out_type: DType) -> Static:
    return Static.of_elements(out_type, None if input.shape is None else product(input.shape))


@op("Size", shape=_size_rule)
def size_of(input: Value, *, out_type: DType) -> Array:
    return np.array(math.prod(_sizes(input)), out_type.numpy)


def _rank_rule(input: Static) -> Static:
    return Static.of_elements(dtypes.int32, input.rank)


@op("Rank", shape=_rank_rule)
def rank_of(input: Value) -> Array:
    return np.array(len(_sizes(input)), np.int32)


def _ensured_shape(input: Static, *, shape: Shape) -> Shape:
    return merge_shapes(input.shape, shape)


@op("EnsureShape", shape=_ensured_shape, moves_data=True)
def ensure_shape(input: Value, *, shape: Shape) -> Value:
    if not shapes_are_compatible(_sizes(input), shape):
        raise InvalidArgumentError(
            f"the shape is {format_shape(_sizes(input))}, and must be {format_shape(shape)}"
        )
    return input


def _reshaped(tensor: Static, shape: Static) -> Shape:
    sizes = shape.as_ints()
    if sizes is None:
        return None
    result = [None if size is None or size < 0 else size for size in sizes]
    count = None if tensor.shape is None else product(tensor.shape)
    if result.count(None) == 1 and count is not None:
        rest = math.prod(size for size in result if size is not None)
        if rest:
            result[result.index(None)] = count // rest
    return tuple(result)


@op("Reshape", shape=_reshaped, moves_data=True)
def reshape(tensor: Array, shape: Array) -> Array:
    sizes = ints(shape, "shape")
    if sizes and min(sizes) < -1:
        raise InvalidArgumentError(f"the shape {sizes} has a negative dimension")
    if not tensor.size and sizes.count(-1) == 1 and 0 in sizes:
        # For an empty tensor, -1 is inferred from the dimensions that are not zero.
        held = math.prod(size for size in tensor.shape if size)
        sizes[sizes.index(-1)] = held // math.prod(size for size in sizes if size > 0)
    try:
        return tensor.reshape(sizes)
    except ValueError:
        raise InvalidArgumentError(
            f"a tensor of shape {list(tensor.shape)} cannot be given the shape {sizes}"
        ) from None


def _with_new_axis(shape: Sequence[Dim], axis: int) -> tuple[Dim, ...]:
    axis = positive_axis(axis, len(shape) + 1)
    return (*shape[:axis], 1, *shape[axis:])


def _expanded_shape(input: Static, dim: Static) -> Shape:
    axis = dim.as_int()
    if input.shape is None or axis is None:
        return unknown_sizes(input.rank, +1)
    return _with_new_axis(input.shape, axis)


@op("ExpandDims", shape=_expanded_shape, moves_data=True)
def expand_dims(input: Array, dim: Array) -> Array:
    axis = positive_axis(one_int(dim.ravel(), "dim"), input.ndim + 1)
    return input.reshape((*input.shape[:axis], 1, *input.shape[axis:]))


def _squeezed_shape(input: Static, *, squeeze_dims: tuple[int, ...]) -> Shape:
    if input.shape is None:
        return None
    if not squeeze_dims:
        return None if None in input.shape else tuple(size for size in input.shape if size != 1)
    axes = {positive_axis(axis, len(input.shape)) for axis in squeeze_dims}
    return tuple(size for axis, size in enumerate(input.shape) if axis not in axes)


@op("Squeeze", shape=_squeezed_shape, moves_data=True)
def squeeze(input: Array, *, squeeze_dims: tuple[int, ...]) -> Array:
    axes = {positive_axis(axis, input.ndim) for axis in squeeze_dims}
    if any(input.shape[axis] != 1 for axis in axes):
        raise InvalidArgumentError(
            f"the axes {list(squeeze_dims)} of the shape {list(input.shape)} are not all of size 1"
        )
    return input.squeeze(tuple(axes) or None)


def _transposed_shape(x: Static, perm: Static) -> Shape:
    axes = perm.as_ints()
    if axes is None:
        return unknown_sizes(x.rank)
    sizes = x.dims(len(axes))
    return tuple(None if axis is None else sizes[axis] for axis in axes)


@op("Transpose", shape=_transposed_shape, moves_data=True)
def transpose(x: Array, perm: Array) -> Array:
    require_rank(perm, "perm", 1)
    axes = ints(perm, "perm")
    try:
        return x.transpose(axes)
    except ValueError:
        raise InvalidArgumentError(f"{axes} is not a permutation of {x.ndim} axes") from None


@op("ConjugateTranspose", shape=_transposed_shape)
def conjugate_transpose(x: Array, perm: Array) -> Array:
    return transpose(np.asarray(x.conj()) if x.dtype.kind == "c" else x, perm)


def _broadcast_to_shape(input: Static, shape: Static) -> Shape:
    return shape.as_shape()


@op("BroadcastTo", shape=_broadcast_to_shape, moves_data=True)
def broadcast_to(input: Array, shape: Array) -> Array:
    sizes = checked_shape(ints(shape, "shape"), input.dtype)
    try:
        return np.broadcast_to(input, sizes)
    except ValueError:
        raise InvalidArgumentError(
            f"the shape {list(input.shape)} does not broadcast to {list(sizes)}"
        ) from None


def _broadcast_args_rule(s0: Static, s1: Static, *, T: DType) -> Static | Shape:
    shape = broadcast_shapes(s0.as_ints(), s1.as_ints())
    return (None,) if shape is None else Static.of_elements(T, shape)


@op("BroadcastArgs", shape=_broadcast_args_rule)
def broadcast_args(s0: Array, s1: Array) -> Array:
    return np.array(broadcast_shapes(tuple(ints(s0, "s0")), tuple(ints(s1, "s1"))), s0.dtype)


def _two_vectors(*_: Static) -> tuple[Shape, Shape]:
    return (None,), (None,)


@op("BroadcastGradientArgs", shape=_two_vectors)
def broadcast_gradient_args(s0: Array, s1: Array) -> tuple[Array, Array]:
    """For each of two shapes, the axes along which broadcasting may have repeated it."""
    first, second = ints(s0, "s0"), ints(s1, "s1")
    rank = len(broadcast_args(s0, s1))

    def repeated(sizes: list[int]) -> Array:
        padded = [1] * (rank - len(sizes)) + sizes
        axes = [axis for axis, size in enumerate(padded) if size == 1 and first != second]
        return np.array(axes, s0.dtype)

    return repeated(first), repeated(second)
