"""Reading and writing elements by index: gather, scatter, partition and stitch."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tfhost.errors import InvalidArgumentError
from tfhost.graph.dtypes import Array
from tfhost.graph.tensors import Shape
from tfhost.ops.core.limits import checked_shape
from tfhost.ops.core.operands import (
    check_indices,
    ints,
    one_int,
    positive_axis,
    replaced,
    require_min_rank,
    require_rank,
    unknown_sizes,
    zeros,
)
from tfhost.ops.core.registry import op
from tfhost.ops.core.static import Static, unchanged


def gathered_shape(
    params: Static, indices: Static, axis: Static | None = None, *, batch_dims: int = 0
) -> Shape:
    if params.shape is None or indices.shape is None:
        return None
    if batch_dims < 0:
        batch_dims += len(indices.shape)
    along = 0 if axis is None else axis.as_int()
    if along is None:
        return unknown_sizes(len(params.shape) + len(indices.shape) - batch_dims - 1)
    return replaced(params.shape, along, *indices.shape[batch_dims:])


@op("Gather", "GatherV2", shape=gathered_shape, moves_data=True)
def gather(
    params: Array, indices: Array, axis: Array | None = None, *, batch_dims: int = 0
) -> Array:
    along = positive_axis(0 if axis is None else one_int(axis, "axis"), params.ndim)
    batch = batch_dims + indices.ndim if batch_dims < 0 else batch_dims
    if not 0 <= batch <= min(along, indices.ndim) or params.shape[:batch] != indices.shape[:batch]:
        raise InvalidArgumentError(
            f"batch_dims {batch_dims} does not suit axis {along}, params of shape "
            f"{list(params.shape)} and indices of shape {list(indices.shape)}"
        )
    before, size, after = params.shape[:along], params.shape[along], params.shape[along + 1 :]
    shape = checked_shape((*before, *indices.shape[batch:], *after), params.dtype)
    if 0 in shape:
        return np.empty(shape, params.dtype)
    check_indices(indices, size)
    if not batch:
        return params.take(indices.ravel(), along).reshape(shape)
    batches = math.prod(before[:batch])
    source = params.reshape(batches, -1, size, math.prod(after))
    picked = source[np.arange(batches)[:, np.newaxis], :, indices.reshape(batches, -1)]
    return picked.swapaxes(1, 2).reshape(shape)


def _coordinates(indices: Array, shape: tuple[int, ...], policy: str) -> tuple[Array, Any]:
    """Each index tuple as a row number in the flattened leading axes, and which are in range."""
    if policy not in ("", "DEFAULT", "ERROR", "IGNORE"):
        raise InvalidArgumentError(f"{policy!r} is not a bad_indices_policy")
    depth = indices.shape[-1]
    if depth > len(shape):
        raise InvalidArgumentError(f"{depth} coordinates cannot index the shape {list(shape)}")
    tuples = indices.reshape(math.prod(indices.shape[:-1]), depth).astype(np.int64, copy=False)
    valid = ((tuples >= 0) & (tuples < shape[:depth])).all(1)
    strides = np.array([math.prod(shape[axis + 1 : depth]) for axis in range(depth)], np.int64)
    if valid.all():
        return tuples @ strides, slice(None)
    if policy != "IGNORE":
        first = tuples[~valid][0].tolist()
        raise InvalidArgumentError(f"the index {first} is not within the shape {list(shape)}")
    return tuples[valid] @ strides, valid


def _as_rows(tensor: Array, leading: int) -> Array:
    return tensor.reshape(math.prod(tensor.shape[:leading]), math.prod(tensor.shape[leading:]))


def gather_nd_shape(params: Static, indices: Static) -> Shape:
    if params.shape is None or indices.shape is None or indices.shape[-1] is None:
        return None
    return (*indices.shape[:-1], *params.shape[indices.shape[-1] :])


@op("GatherNd", shape=gather_nd_shape)
def gather_nd(params: Array, indices: Array, *, bad_indices_policy: str = "") -> Array:
    require_min_rank(params, "params", 1)
    require_min_rank(indices, "indices", 1)
    rows, valid = _coordinates(indices, params.shape, bad_indices_policy)
    depth = indices.shape[-1]
    shape = checked_shape((*indices.shape[:-1], *params.shape[depth:]), params.dtype)
    picked = _as_rows(params, depth).take(rows, 0)
    if isinstance(valid, slice):
        return picked.reshape(shape)
    result = zeros(shape, params.dtype)
    _as_rows(result, indices.ndim - 1)[valid] = picked
    return result


Combine = Callable[[Array, Array, Array], None]


def scatter_into(
    target: Array, indices: Array, updates: Array, combine: Combine, policy: str = ""
) -> Array:
    """Applies updates at index tuples, in order, to a contiguous array that the caller owns."""
    require_min_rank(target, "the output", 1)
    require_min_rank(indices, "indices", 1)
    if indices.ndim == 1 and updates.shape != target.shape[len(indices) :]:
        indices = indices[:, np.newaxis]
    depth = indices.shape[-1]
    expected = (*indices.shape[:-1], *target.shape[depth:])
    if updates.shape != expected and (updates.size or indices.size):
        raise InvalidArgumentError(
            f"updates must have shape {list(expected)}, not {list(updates.shape)}"
        )
    if updates.size or indices.size:
        rows, valid = _coordinates(indices, target.shape, policy)
        combine(_as_rows(target, depth), rows, _as_rows(updates, indices.ndim - 1)[valid])
    return target


def _scatter_nd_shape(indices: Static, updates: Static, shape: Static) -> Shape:
    return shape.as_shape()


@op("ScatterNd", shape=_scatter_nd_shape)
def scatter_nd(indices: Array, updates: Array, shape: Array, *, bad_indices_policy: str) -> Array:
    require_rank(shape, "shape", 1)
    result = zeros(checked_shape(ints(shape, "shape"), updates.dtype), updates.dtype)
    return scatter_into(result, indices, updates, np.add.at, bad_indices_policy)


def _tensor_scatter(combine: Combine) -> Callable[..., Array]:
    def kernel(tensor: Array, indices: Array, updates: Array, *, bad_indices_policy: str) -> Array:
        return scatter_into(tensor.copy(), indices, updates, combine, bad_indices_policy)

    return kernel


SCATTER_VERBS: dict[str, Combine] = {
    "Add": np.add.at,
    "Max": np.maximum.at,
    "Min": np.minimum.at,
    "Sub": np.subtract.at,
    "Update": np.ndarray.__setitem__,
}
for _verb, _combine in SCATTER_VERBS.items():
    op(f"TensorScatter{_verb}", shape=unchanged)(_tensor_scatter(_combine))


def require_prefix(data: Array, indices: Array, name: str) -> None:
    if data.shape[: indices.ndim] != indices.shape:
        raise InvalidArgumentError(
            f"the shape of the data, {list(data.shape)}, must start with that of {name}, "
            f"{list(indices.shape)}"
        )


def _partition_shapes(data: Static, partitions: Static, *, num_partitions: int) -> list[Shape]:
    if data.shape is None or partitions.rank is None:
        return [None] * num_partitions
    return [(None, *data.shape[partitions.rank :])] * num_partitions


@op("DynamicPartition", shape=_partition_shapes)
def dynamic_partition(data: Array, partitions: Array, *, num_partitions: int) -> list[Array]:
    require_prefix(data, partitions, "partitions")
    check_indices(partitions, num_partitions, "partitions")
    return [data[partitions == number] for number in range(num_partitions)]


def _stitched_shape(indices: list[Static], data: list[Static]) -> Shape:
    values = [index.value for index in indices if index.value is not None]
    length = _stitched_length(values) if len(values) == len(indices) else None
    for index, part in zip(indices, data, strict=True):
        if index.rank is not None and part.shape is not None:
            return (length, *part.shape[index.rank :])
    return None


def _stitched_length(indices: list[Array]) -> int:
    return 1 + max(int(index.max(initial=-1)) for index in indices)


@op("DynamicStitch", "ParallelDynamicStitch", shape=_stitched_shape)
def dynamic_stitch(indices: list[Array], data: list[Array]) -> Array:
    row_shape, dtype = data[0].shape[indices[0].ndim :], data[0].dtype
    result = zeros(checked_shape((_stitched_length(indices), *row_shape), dtype), dtype)
    for index, part in zip(indices, data, strict=True):
        if part.shape != (*index.shape, *row_shape):
            raise InvalidArgumentError(
                f"data for indices of shape {list(index.shape)} must have shape "
                f"{[*index.shape, *row_shape]}, not {list(part.shape)}"
            )
        check_indices(index, len(result))
        result[index.ravel()] = part.reshape(index.size, *row_shape)
    return result


def _where_shape(input: Static) -> Shape:
    return (None, input.rank)


@op("Where", shape=_where_shape)
def where(input: Array) -> Array:
    return np.argwhere(input).astype(np.int64, copy=False)


@op("InvertPermutation", shape=unchanged)
def invert_permutation(x: Array) -> Array:
    require_rank(x, "x", 1)
    check_indices(x, len(x), "x")
    inverse = np.full_like(x, -1)
    inverse[x] = np.arange(len(x))
    if (inverse < 0).any():
        raise InvalidArgumentError("x repeats an element, so it is not a permutation")
    return inverse


def _unravelled_shape(indices: Static, dims: Static) -> Shape:
    return None if indices.shape is None else (*dims.dims(1), *indices.shape)


@op("UnravelIndex", shape=_unravelled_shape)
def unravel_index(indices: Array, dims: Array) -> Array:
    return np.array(np.unravel_index(indices, ints(dims, "dims")), indices.dtype)
