"""Building and rearranging sparse tensors, which are three arrays: indices, values and shape."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from tfhost.errors import InvalidArgumentError
from tfhost.graph.dtypes import Array
from tfhost.graph.tensors import Shape
from tfhost.ops.core.limits import checked_shape
from tfhost.ops.core.operands import require_shape
from tfhost.ops.core.registry import op
from tfhost.ops.core.static import Static

Sparse = tuple[Array, Array, Array]


def check_sparse(indices: Array, values: Array, shape: Array) -> None:
    require_shape("the sparse values", values.shape, (values.size,))
    require_shape("the dense shape", shape.shape, (shape.size,))
    require_shape("the sparse indices", indices.shape, (values.size, shape.size))


def check_bounds(indices: Array, shape: Sequence[int] | Array) -> None:
    outside = ((indices < 0) | (indices >= shape)).any(1)
    if outside.any():
        raise InvalidArgumentError(
            f"the index {indices[outside][0].tolist()} is outside {list(map(int, shape))}"
        )


def check_order(indices: Array) -> None:
    steps = np.diff(indices, axis=0)
    if not steps.size:
        return
    leading = steps[np.arange(len(steps)), (steps != 0).argmax(1)]
    for row in np.flatnonzero(leading <= 0)[:1]:
        fault = "out of order" if leading[row] else "repeated"
        raise InvalidArgumentError(f"the index {indices[row + 1].tolist()} is {fault}")


def row_major_order(indices: Array) -> Array:
    order: Array = np.lexsort(indices.T[::-1]) if indices.size else np.arange(len(indices))
    return order


def left_aligned(lengths: Sequence[int] | Array) -> tuple[Array, Array]:
    """The indices and shape of a sparse matrix whose rows have these lengths and no gaps."""
    counts = np.asarray(lengths, np.int64)
    rows = np.repeat(np.arange(len(counts)), counts)
    columns = np.arange(len(rows)) - (np.cumsum(counts) - counts)[rows]
    return np.stack([rows, columns], 1), np.array([len(counts), counts.max(initial=0)], np.int64)


def sparse_shapes(shape: Static) -> tuple[Shape, Shape, Shape]:
    """The shapes of the three parts, where only the rank is known."""
    return (None, *shape.dims(1)), (None,), shape.dims(1)


@op("SparseToDense", shape=lambda _indices, shape, *_: shape.as_shape())
def to_dense(
    indices: Array, shape: Array, values: Array, default: Array, *, validate_indices: bool
) -> Array:
    indices = indices.reshape(-1, 1) if indices.ndim < 2 else indices
    values = values if values.ndim else np.broadcast_to(values, len(indices))
    check_sparse(indices, values, shape)
    require_shape("default_value", default.shape, ())
    check_bounds(indices, shape)
    if validate_indices:
        check_order(indices)
    dense = np.full(checked_shape(shape, values.dtype), default, values.dtype)
    if len(values):
        dense[tuple(indices.T)] = values
    return dense


@op("SparseReorder", shape=lambda indices, values, _: (indices.dims(2), values.dims(1)))
def reorder(indices: Array, values: Array, shape: Array) -> tuple[Array, Array]:
    check_sparse(indices, values, shape)
    order = row_major_order(indices)
    return indices[order], values[order]


def _reshaped_shape(indices: Static, _shape: Static, new: Static) -> tuple[Shape, Shape]:
    return (indices.dims(2)[0], *new.dims(1)), new.dims(1)


@op("SparseReshape", shape=_reshaped_shape)
def reshape(indices: Array, shape: Array, new_shape: Array) -> tuple[Array, Array]:
    check_sparse(indices, np.empty(len(indices), bool), shape)
    require_shape("new_shape", new_shape.shape, (new_shape.size,))
    old, new = shape.tolist(), new_shape.tolist()
    if new.count(-1) == 1 and 0 not in new:
        new[new.index(-1)] = math.prod(old) // -math.prod(new)
    if min(old + new, default=0) < 0 or math.prod(old) != math.prod(new):
        raise InvalidArgumentError(f"cannot reshape {old} to {new_shape.tolist()}")
    if old == new:
        return indices, shape
    if len(indices) and 0 in old:
        raise InvalidArgumentError(f"a sparse tensor of shape {old} cannot have values")

    def strides(sizes: list[int]) -> Array:
        return np.array([math.prod(sizes[axis + 1 :]) for axis in range(len(sizes))], np.int64)

    moved = (indices @ strides(old))[:, None] // np.maximum(strides(new), 1)
    moved[:, 1:] %= np.array(new[1:], np.int64)
    return moved, np.array(new, np.int64)


def _filled_shape(indices: Static, values: Static, shape: Static, _: Static) -> list[Shape]:
    rows = (shape.as_ints() or (None,))[0]
    return [(None, indices.dims(2)[1]), (None,), (rows,), values.dims(1)]


@op("SparseFillEmptyRows", shape=_filled_shape)
def fill_empty_rows(
    indices: Array, values: Array, shape: Array, default: Array
) -> tuple[Array, ...]:
    check_sparse(indices, values, shape)
    require_shape("default_value", default.shape, ())
    if not shape.size:
        raise InvalidArgumentError("the dense shape cannot be empty")
    count, rank = checked_shape((shape[0], shape.size), indices.dtype)
    check_bounds(indices[:, :1], [count])
    is_empty = np.bincount(indices[:, 0], minlength=count) == 0
    added = np.zeros((is_empty.sum(), rank), np.int64)
    added[:, 0] = np.flatnonzero(is_empty)
    all_indices = np.concatenate([indices, added])
    all_values = np.concatenate([values, np.broadcast_to(default, len(added))])
    order = np.argsort(all_indices[:, 0], kind="stable")
    return all_indices[order], all_values[order], is_empty, np.argsort(order)[: len(values)]


@op("SparseConcat", shape=lambda _indices, _values, shapes: sparse_shapes(shapes[0]))
def concat(
    indices: list[Array], values: list[Array], shapes: list[Array], *, concat_dim: int
) -> Sparse:
    total = shapes[0].copy()
    total[concat_dim] = 0
    moved = []
    for part, part_values, shape in zip(indices, values, shapes, strict=True):
        check_sparse(part, part_values, shape)
        if not np.array_equal(np.delete(shape, concat_dim), np.delete(total, concat_dim)):
            raise InvalidArgumentError(f"cannot join {shapes[0].tolist()} and {shape.tolist()}")
        moved.append(part.copy())
        moved[-1][:, concat_dim] += total[concat_dim]
        total[concat_dim] += shape[concat_dim]
    return *reorder(np.concatenate(moved), np.concatenate(values), total), total


@op("SparseSlice", shape=lambda _indices, _values, shape, *_: sparse_shapes(shape))
def slice_(indices: Array, values: Array, shape: Array, start: Array, size: Array) -> Sparse:
    check_sparse(indices, values, shape)
    require_shape("start", start.shape, shape.shape)
    require_shape("size", size.shape, shape.shape)
    moved = indices - start
    inside = ((moved >= 0) & (moved < size)).all(1)
    return moved[inside], values[inside], np.minimum(shape - start, size).clip(0)


def _split_shape(*inputs: Static, num_split: int) -> list[list[Shape]]:
    return [[shape] * num_split for shape in sparse_shapes(inputs[-1])]


@op("SparseSplit", shape=_split_shape)
def split(
    axis: Array, indices: Array, values: Array, shape: Array, *, num_split: int
) -> list[list[Array]]:
    length = shape[axis.item()]
    if num_split > length:
        raise InvalidArgumentError(f"an axis of size {length} cannot be split {num_split} ways")
    start, size, parts = np.zeros_like(shape), shape.copy(), []
    for index in range(num_split):
        size[axis] = length // num_split + (index < length % num_split)
        parts.append(slice_(indices, values, shape, start, size))
        start[axis] += size[axis]
    return [list(arrays) for arrays in zip(*parts, strict=True)]
