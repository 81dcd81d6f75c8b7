"""Counting the values in each row of a sparse or ragged tensor, or into a sparse one."""

from __future__ import annotations

import numpy as np

from tfhost.errors import InvalidArgumentError
from tfhost.graph.dtypes import Array
from tfhost.graph.tensors import Shape
from tfhost.ops.core.context import KernelContext
from tfhost.ops.core.limits import checked_shape
from tfhost.ops.core.operands import require_shape
from tfhost.ops.core.registry import op
from tfhost.ops.core.static import Static
from tfhost.ops.sparse.layout import Sparse, check_bounds, check_sparse
from tfhost.ops.sparse.ragged import check_splits


def _check(values: Array, weights: Array) -> None:
    if weights.size:
        require_shape("weights", weights.shape, values.shape)
    if (values < 0).any():
        raise InvalidArgumentError("the values to count cannot be negative")


def _count_bins(
    rows: Array, values: Array, shape: tuple[int, int], weights: Array, binary: bool
) -> Array:
    counts = np.zeros(checked_shape(shape, weights.dtype), weights.dtype)
    _check(values, weights)
    inside = values < shape[1]
    if binary:
        counts[rows[inside], values[inside]] = 1
    else:
        np.add.at(counts, (rows[inside], values[inside]), weights[inside] if weights.size else 1)
    return counts


def _bincount_shape(_indices: Static, _values: Static, shape: Static, *rest: Static) -> Shape:
    dims = shape.as_shape()
    return dims and (*dims[:-1][:1], rest[0].as_int())


@op("SparseBincount", shape=_bincount_shape)
def sparse_bincount(
    indices: Array, values: Array, shape: Array, size: Array, weights: Array, *, binary_output: bool
) -> Array:
    check_sparse(indices, values, shape)
    check_bounds(indices, shape)
    if len(shape) > 1:
        return _count_bins(indices[:, 0], values, (shape[0], size.item()), weights, binary_output)
    counts = _count_bins(np.zeros_like(values), values, (1, size.item()), weights, binary_output)
    return counts.ravel()


@op("RaggedBincount", shape=lambda _splits, _values, size, _: (None, size.as_int()))
def ragged_bincount(
    splits: Array, values: Array, size: Array, weights: Array, *, binary_output: bool
) -> Array:
    check_splits(splits, values.size)
    shape = (len(splits) - 1, size.item())
    rows = np.repeat(np.arange(shape[0]), np.diff(splits))
    return _count_bins(rows, values.ravel(), shape, weights.ravel(), binary_output)


def _count_sparsely(
    rows: Array, row_count: int, values: Array, weights: Array, ctx: KernelContext
) -> Sparse:
    attrs = ctx.node.attrs
    _check(values, weights)
    values, limit = values.ravel(), attrs["maxlength"]
    inside = values < (limit if limit >= 0 else np.inf)
    pairs = np.stack([rows[inside], values[inside]], 1, dtype=np.int64)
    indices, places = np.unique(pairs, axis=0, return_inverse=True)
    counts = np.full(len(indices), attrs["binary_output"], weights.dtype)
    if not attrs["binary_output"]:
        np.add.at(counts, places, weights.ravel()[inside] if weights.size else 1)
    width = limit if limit >= 0 else max(int(values.max(initial=0)) + 1, attrs["minlength"])
    return indices, counts, np.array([row_count, width], np.int64)


def _without_rows(counted: Sparse) -> Sparse:
    indices, counts, shape = counted
    return indices[:, 1:], counts, shape[1:]


def _counts_shape(*_: Static) -> tuple[Shape, ...]:
    return (None, None), (None,), (None,)


@op("DenseCountSparseOutput", shape=_counts_shape)
def count_dense(values: Array, weights: Array, *, ctx: KernelContext) -> Sparse:
    if values.ndim not in (1, 2):
        raise InvalidArgumentError(f"the input must have rank 1 or 2, not {list(values.shape)}")
    count, width = np.atleast_2d(values).shape
    counted = _count_sparsely(np.arange(count).repeat(width), count, values, weights, ctx)
    return counted if values.ndim == 2 else _without_rows(counted)


@op("SparseCountSparseOutput", shape=_counts_shape)
def count_sparse(
    indices: Array, values: Array, shape: Array, weights: Array, *, ctx: KernelContext
) -> Sparse:
    check_sparse(indices, values, shape)
    check_bounds(indices, shape)
    if len(shape) == 1:
        return count_dense(values, weights, ctx=ctx)
    return _count_sparsely(indices[:, 0], shape[0], values, weights, ctx)


@op("RaggedCountSparseOutput", shape=_counts_shape)
def count_ragged(splits: Array, values: Array, weights: Array, *, ctx: KernelContext) -> Sparse:
    check_splits(splits, values.size)
    rows = np.repeat(np.arange(len(splits) - 1), np.diff(splits))
    return _count_sparsely(rows, len(splits) - 1, values, weights, ctx)
