"""Reductions over the rows that share a segment id."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from tfhost.errors import InvalidArgumentError
from tfhost.graph.dtypes import Array
from tfhost.graph.tensors import Shape
from tfhost.ops.array.gather_scatter import require_prefix
from tfhost.ops.core.limits import checked_shape
from tfhost.ops.core.operands import check_indices, extremes, one_int, require_rank, widened
from tfhost.ops.core.registry import op
from tfhost.ops.core.static import Static

_REDUCERS: dict[str, np.ufunc] = {
    "Sum": np.add,
    "Prod": np.multiply,
    "Max": np.maximum,
    "Min": np.minimum,
}


def _reduced(ufunc: np.ufunc, rows: Array, ids: Array, count: int, empty: Any) -> Array:
    """`ids` is sorted and within `count`; a segment without rows holds `empty`."""
    result = np.full(checked_shape((count, *rows.shape[1:]), rows.dtype), empty, rows.dtype)
    if rows.size:
        starts = np.flatnonzero(np.diff(ids, prepend=-1))
        result[ids[starts]] = ufunc.reduceat(widened(rows), starts)
    return result


def _sorted_count(data: Array, segment_ids: Array) -> int:
    require_rank(segment_ids, "segment_ids", 1)
    require_prefix(data, segment_ids, "segment_ids")
    if (np.diff(segment_ids, prepend=0) < 0).any():
        raise InvalidArgumentError("segment ids must be sorted, and not negative")
    return int(segment_ids[-1]) + 1 if segment_ids.size else 0


def _sorted_shape(data: Static, segment_ids: Static) -> Shape:
    return None if data.shape is None else (None, *data.shape[1:])


def _sorted_kernel(ufunc: np.ufunc) -> Callable[..., Array]:
    def kernel(data: Array, segment_ids: Array) -> Array:
        count = _sorted_count(data, segment_ids)
        return _reduced(ufunc, data, segment_ids, count, ufunc.identity or 0)

    return kernel


@op("SegmentMean", shape=_sorted_shape)
def segment_mean(data: Array, segment_ids: Array) -> Any:
    sums = _reduced(np.add, widened(data), segment_ids, _sorted_count(data, segment_ids), 0)
    counts = np.bincount(segment_ids).clip(1).reshape(-1, *[1] * (data.ndim - 1))
    if data.dtype.kind in "iu":
        counts = counts.astype(np.uint64 if data.dtype.kind == "u" else np.int64)
        return ((sums - np.fmod(sums, counts)) // counts).astype(data.dtype)
    return (sums / counts).astype(data.dtype)


def _counted_shape(data: Static, segment_ids: Static, num_segments: Static) -> Shape:
    if data.shape is None or segment_ids.rank is None:
        return None
    return (*(num_segments.as_shape() or (None,)), *data.shape[segment_ids.rank :])


@op("SegmentSumV2", shape=_counted_shape)
def counted_segment_sum(data: Array, segment_ids: Array, num_segments: Array) -> Array:
    count, needed = one_int(num_segments, "num_segments"), _sorted_count(data, segment_ids)
    if count < needed:
        raise InvalidArgumentError(f"the ids need {needed} segments, and there are {count}")
    return _reduced(np.add, data, segment_ids, count, 0)


def _unsorted_kernel(ufunc: np.ufunc) -> Callable[..., Array]:
    def kernel(data: Array, segment_ids: Array, num_segments: Array) -> Array:
        require_prefix(data, segment_ids, "segment_ids")
        count = one_int(num_segments, "num_segments")
        ids = segment_ids.ravel()
        # A negative id drops its row.
        order = np.argsort(ids, kind="stable")[np.count_nonzero(ids < 0) :]
        check_indices(ids[order], count, "segment_ids")
        rows = data.reshape(ids.size, *data.shape[segment_ids.ndim :])
        if ufunc.identity is not None:
            return _reduced(ufunc, rows[order], ids[order], count, ufunc.identity)
        # TensorFlow starts from the extreme finite value, so max(-inf) is the lowest finite one.
        start = np.array(extremes(data)[ufunc is np.minimum], data.dtype)
        return np.asarray(ufunc(_reduced(ufunc, rows[order], ids[order], count, start), start))

    return kernel


for _name, _ufunc in _REDUCERS.items():
    op(f"Segment{_name}", shape=_sorted_shape)(_sorted_kernel(_ufunc))
    op(f"UnsortedSegment{_name}", shape=_counted_shape)(_unsorted_kernel(_ufunc))
