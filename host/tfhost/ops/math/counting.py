"""Sorted search, unique elements, bin counts and histograms."""

from __future__ import annotations

from typing import Any

import numpy as np

from tfhost.errors import InvalidArgumentError
from tfhost.graph.dtypes import Array, DType
from tfhost.graph.tensors import Shape
from tfhost.ops.core.limits import checked_shape
from tfhost.ops.core.operands import (
    ints,
    positive_axis,
    replaced,
    require_rank,
    require_same_shape,
    require_scalar,
    unknown_sizes,
    widened,
)
from tfhost.ops.core.registry import op
from tfhost.ops.core.static import Static, known_count, unchanged


def _searched(sorted_inputs: Array, values: Array, side: Any, out_type: DType) -> Array:
    require_rank(sorted_inputs, "sorted_inputs", 2)
    require_rank(values, "values", 2)
    if len(sorted_inputs) != len(values):
        raise InvalidArgumentError("sorted_inputs and values must have as many rows as each other")
    rows = zip(widened(sorted_inputs), widened(values), strict=True)
    places = [np.searchsorted(row, sought, side) for row, sought in rows]
    return np.array(places, out_type.numpy).reshape(values.shape)


def _bound_shape(sorted_inputs: Static, values: Static) -> Shape:
    return values.shape


@op("LowerBound", shape=_bound_shape)
def lower_bound(sorted_inputs: Array, values: Array, *, out_type: DType) -> Array:
    return _searched(sorted_inputs, values, "left", out_type)


@op("UpperBound", shape=_bound_shape)
def upper_bound(sorted_inputs: Array, values: Array, *, out_type: DType) -> Array:
    return _searched(sorted_inputs, values, "right", out_type)


@op("Bucketize", shape=unchanged)
def bucketize(input: Array, *, boundaries: tuple[float, ...]) -> Any:
    edges = np.array(boundaries, np.float32)
    if (edges[1:] < edges[:-1]).any():
        raise InvalidArgumentError("the boundaries must be sorted")
    # C++ compares an integer with a float as floats.
    values = input if input.dtype.kind == "f" else input.astype(np.float32)
    return np.searchsorted(edges, values, "right").astype(np.int32)


def _groups(x: Array, axis: int) -> tuple[Array, Array, Array]:
    """Unique slices in order of appearance: their first indices, the inverse, and counts."""
    codes = np.unique(widened(x).ravel(), return_inverse=True, equal_nan=False)[1]
    if x.ndim > 1:
        slices = np.moveaxis(codes.reshape(x.shape), axis, 0)
        codes = np.unique(slices, return_inverse=True, axis=0)[1].ravel()
    _, first, counts = np.unique(codes, return_index=True, return_counts=True)
    order = np.argsort(first)
    return first[order], np.argsort(order)[codes], counts[order]


def _counted_shapes(x: Static, axis: Static | None = None) -> tuple[Shape, Shape, Shape]:
    axes = () if axis is None else axis.as_ints()
    along = None if axes is None else axes[0] if axes else 0
    if x.shape is None or along is None:
        return unknown_sizes(x.rank), (None,), (None,)
    return replaced(x.shape, along, None), (x.shape[along],), (None,)


@op("UniqueWithCounts", "UniqueWithCountsV2", shape=_counted_shapes)
def unique_with_counts(x: Array, axis: Array | None = None, *, out_idx: DType) -> tuple[Array, ...]:
    axes = [] if axis is None else ints(axis, "axis")
    if len(axes) > 1:
        raise InvalidArgumentError(f"axis can name one dimension at most, not {axes}")
    if not axes:
        require_rank(x, "x", 1)
    along = positive_axis(axes[0], x.ndim) if axes else 0
    first, groups, counts = _groups(x, along)
    return x.take(first, along), groups.astype(out_idx.numpy), counts.astype(out_idx.numpy)


def _unique_shapes(x: Static, axis: Static | None = None) -> tuple[Shape, ...]:
    return _counted_shapes(x, axis)[:2]


@op("Unique", "UniqueV2", shape=_unique_shapes)
def unique(x: Array, axis: Array | None = None, *, out_idx: DType) -> tuple[Array, ...]:
    return unique_with_counts(x, axis, out_idx=out_idx)[:2]


def _list_diff_shapes(x: Static, y: Static) -> tuple[Shape, Shape]:
    return (None,), (None,)


@op("ListDiff", shape=_list_diff_shapes)
def list_diff(x: Array, y: Array, *, out_idx: DType) -> tuple[Array, Array]:
    require_rank(x, "x", 1)
    require_rank(y, "y", 1)
    removed = set(y.tolist())
    kept = np.array([i for i, item in enumerate(x.tolist()) if item not in removed], out_idx.numpy)
    return x[kept], kept


def _binned(rows: Array, size: Array, weights: Array) -> Array:
    """For each row, the total weight of each value below `size`. No weights means ones."""
    require_scalar(size, "size")
    bins = np.zeros(checked_shape([len(rows), int(size)], weights.dtype), weights.dtype)
    if rows.min(initial=0) < 0:
        raise InvalidArgumentError("the values to count cannot be negative")
    counted = rows < size
    places = np.nonzero(counted)[0] * int(size) + rows[counted]
    added = weights.reshape(rows.shape)[counted] if weights.size else weights.dtype.type(1)
    np.add.at(bins.reshape(-1), places, added)
    return bins


def _bincount_shape(arr: Static, size: Static, weights: Static) -> Shape:
    return (known_count(size),)


@op("Bincount", shape=_bincount_shape)
def bincount(arr: Array, size: Array, weights: Array) -> Any:
    if weights.size:
        require_same_shape(arr, weights)
    return _binned(arr.reshape(1, arr.size), size, weights)[0]


def _dense_bincount_shape(input: Static, size: Static, weights: Static) -> Shape:
    return None if input.shape is None else (*input.shape[:-1], known_count(size))


@op("DenseBincount", shape=_dense_bincount_shape)
def dense_bincount(input: Array, size: Array, weights: Array, *, binary_output: bool) -> Any:
    if input.ndim > 2:
        raise InvalidArgumentError(f"input must have rank 2 at most, not {input.ndim}")
    if weights.size:
        require_same_shape(input, weights)
    bins = _binned(np.atleast_2d(input), size, weights.ravel()[:0] if binary_output else weights)
    if binary_output:
        bins = np.minimum(bins, 1)
    return bins if input.ndim == 2 else bins[0]


def _histogram_shape(values: Static, value_range: Static, nbins: Static) -> Shape:
    return (known_count(nbins),)


@op("HistogramFixedWidth", shape=_histogram_shape)
def histogram(values: Array, value_range: Array, nbins: Array, *, dtype: DType) -> Array:
    require_scalar(nbins, "nbins")
    (count,) = checked_shape([nbins], np.dtype(np.int64))
    if value_range.shape != (2,) or not value_range[0] < value_range[1] or not count:
        raise InvalidArgumentError(f"{count} bins cannot divide the range {value_range.tolist()}")
    if np.isnan(values).any():
        raise InvalidArgumentError("the values cannot include NaN")
    low, high = value_range.tolist()
    places = (values.astype(np.float64).ravel() - low) / ((high - low) / count)
    bins = places.clip(0, count - 1).astype(np.int64)
    return np.bincount(bins, minlength=count).astype(dtype.numpy)
