"""Joining tensors along an axis, and taking them apart again."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from itertools import accumulate, pairwise

import numpy as np

from tfhost.errors import InvalidArgumentError
from tfhost.graph.dtypes import Array
from tfhost.graph.tensors import Shape
from tfhost.ops.core.limits import checked_shape
from tfhost.ops.core.operands import (
    ints,
    one_int,
    positive_axis,
    product,
    replaced,
    require_rank,
    total,
    unknown_sizes,
)
from tfhost.ops.core.registry import op
from tfhost.ops.core.static import Static, merge_shapes


def _concat_shape(values: list[Static], axis: Static) -> Shape:
    shapes = [tensor.shape for tensor in values if tensor.shape is not None]
    along = axis.as_int()
    if not shapes or along is None:
        return unknown_sizes(len(shapes[0])) if shapes else None
    others: list[Shape] = [replaced(shape, along, None) for shape in shapes]
    rest = reduce(merge_shapes, others) or ()
    return replaced(rest, along, total(tensor.dim(along) for tensor in values))


@op("ConcatV2", shape=_concat_shape, moves_data=True)
def concat(values: list[Array], axis: Array) -> Array:
    along = positive_axis(one_int(axis, "axis"), values[0].ndim)
    checked_shape([sum([tensor.size for tensor in values])], values[0].dtype)
    try:
        return np.concatenate(values, along)
    except ValueError:
        shapes = ", ".join(str(list(tensor.shape)) for tensor in values)
        raise InvalidArgumentError(f"shapes {shapes} cannot be joined on axis {along}") from None


def _concat_v1_shape(concat_dim: Static, values: list[Static]) -> Shape:
    return _concat_shape(values, concat_dim)


@op("Concat", shape=_concat_v1_shape, moves_data=True)
def concat_v1(concat_dim: Array, values: list[Array]) -> Array:
    return concat(values, concat_dim)


def _concat_offset_shapes(concat_dim: Static, shape: list[Static]) -> list[Shape]:
    return [tensor.shape for tensor in shape]


@op("ConcatOffset", shape=_concat_offset_shapes)
def concat_offset(concat_dim: Array, shape: list[Array]) -> list[Array]:
    sizes = np.stack(shape)
    axis = positive_axis(one_int(concat_dim, "concat_dim"), len(shape[0]))
    if np.delete(sizes != sizes[0], axis, 1).any():
        raise InvalidArgumentError(f"shapes {sizes.tolist()} cannot be joined on axis {axis}")
    offsets = np.zeros_like(sizes)
    offsets[1:, axis] = np.cumsum(sizes[:-1, axis])
    return list(offsets)


def _pack_shape(values: list[Static], *, axis: int) -> Shape:
    shape = reduce(merge_shapes, [tensor.shape for tensor in values])
    if shape is None:
        return None
    axis = positive_axis(axis, len(shape) + 1)
    return (*shape[:axis], len(values), *shape[axis:])


@op("Pack", shape=_pack_shape, moves_data=True)
def pack(values: list[Array], *, axis: int) -> Array:
    first = values[0]
    axis = positive_axis(axis, first.ndim + 1)
    checked_shape([len(values), first.size], first.dtype)
    new_axis = (slice(None),) * axis + (np.newaxis,)
    if len(values) == 1:
        return np.asarray(first[new_axis])
    try:
        return np.concatenate([tensor[new_axis] for tensor in values], axis)
    except (ValueError, IndexError):
        shapes = ", ".join(str(list(tensor.shape)) for tensor in values)
        raise InvalidArgumentError(f"shapes {shapes} must all be the same") from None


def _unpack_shapes(value: Static, *, num: int, axis: int) -> list[Shape]:
    return [None if value.shape is None else replaced(value.shape, axis)] * num


@op("Unpack", shape=_unpack_shapes, moves_data=True)
def unpack(value: Array, *, num: int, axis: int) -> list[Array]:
    axis = positive_axis(axis, value.ndim)
    if value.shape[axis] != num:
        raise InvalidArgumentError(f"axis {axis} of the shape {list(value.shape)} must be {num}")
    rows = value.transpose(axis, *range(axis), *range(axis + 1, value.ndim))
    return [rows[index, ...] for index in range(num)]


def _pieces(value: Array, axis: int, sizes: Sequence[int]) -> list[Array]:
    before = (slice(None),) * axis
    return [value[(*before, slice(*ends))] for ends in pairwise(accumulate(sizes, initial=0))]


def _split_shapes(split_dim: Static, value: Static, *, num_split: int) -> list[Shape]:
    axis = split_dim.as_int()
    if value.shape is None or axis is None:
        return [unknown_sizes(value.rank)] * num_split
    size = value.shape[axis]
    return [replaced(value.shape, axis, size and size // num_split)] * num_split


@op("Split", shape=_split_shapes, moves_data=True)
def split(split_dim: Array, value: Array, *, num_split: int) -> list[Array]:
    axis = positive_axis(one_int(split_dim, "split_dim"), value.ndim)
    size, left_over = divmod(value.shape[axis], num_split)
    if left_over:
        raise InvalidArgumentError(
            f"axis {axis} of the shape {list(value.shape)} does not split evenly in {num_split}"
        )
    return _pieces(value, axis, [size] * num_split)


def _split_v_shapes(
    value: Static, size_splits: Static, split_dim: Static, *, num_split: int
) -> list[Shape]:
    axis, sizes = split_dim.as_int(), size_splits.as_ints() or (None,) * num_split
    if value.shape is None or axis is None:
        return [unknown_sizes(value.rank)] * num_split
    whole, others = value.shape[axis], total(size for size in sizes if size != -1)
    rest = None if whole is None or others is None or others > whole else whole - others
    return [replaced(value.shape, axis, rest if size == -1 else size) for size in sizes]


@op("SplitV", shape=_split_v_shapes, moves_data=True)
def split_v(value: Array, size_splits: Array, split_dim: Array, *, num_split: int) -> list[Array]:
    axis = positive_axis(one_int(split_dim, "split_dim"), value.ndim)
    sizes, whole = ints(size_splits, "size_splits"), value.shape[axis]
    if -1 in sizes:
        sizes[sizes.index(-1)] = whole - (sum(sizes) + 1)
    if len(sizes) != num_split or min(sizes) < 0 or sum(sizes) != whole:
        raise InvalidArgumentError(
            f"sizes {size_splits.tolist()} do not split a dimension of {whole} in {num_split}"
        )
    return _pieces(value, axis, sizes)


def _tiled_shape(input: Static, multiples: Static) -> Shape:
    counts = multiples.as_shape()
    if counts is None:
        return unknown_sizes(input.rank)
    return tuple(map(product, zip(input.dims(len(counts)), counts, strict=True)))


@op("Tile", shape=_tiled_shape, moves_data=True)
def tile(input: Array, multiples: Array) -> Array:
    require_rank(multiples, "multiples", 1)
    counts = ints(multiples, "multiples")
    if len(counts) != input.ndim or min(counts, default=0) < 0:
        raise InvalidArgumentError(f"the shape {list(input.shape)} cannot be tiled by {counts}")
    shape = checked_shape(map(int.__mul__, input.shape, counts), input.dtype)
    return np.empty(shape, input.dtype) if 0 in shape else np.tile(input, counts)
