"""The k largest elements of each row."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from tfhost.errors import InvalidArgumentError
from tfhost.graph.dtypes import Array, DType
from tfhost.graph.tensors import Shape
from tfhost.ops.core.operands import (
    replaced,
    require_min_rank,
    require_rank,
    require_scalar,
    widened,
)
from tfhost.ops.core.registry import op
from tfhost.ops.core.static import Dim, Static, known_count


def _largest(rows: Array, k: int) -> Array:
    """For each row, the columns of its k largest elements, best first. NaN ranks last."""
    keys = -rows if rows.dtype.kind == "f" else ~rows
    if 0 < 4 * k < rows.shape[1]:
        kept = ~(keys > np.partition(keys, k - 1)[:, k - 1, np.newaxis])
        # Unless there is a tie for the last place, only these need sorting.
        if np.count_nonzero(kept) == k * len(rows):
            columns = np.nonzero(kept)[1].reshape(-1, k)
            order = np.argsort(np.take_along_axis(keys, columns, 1), kind="stable")
            return np.take_along_axis(columns, order, 1)
    return np.argsort(keys, kind="stable")[:, :k]


def _top_k_v1_shapes(input: Static, *, k: Dim) -> tuple[Shape, Shape]:
    shape = None if input.shape is None else replaced(input.shape, -1, k)
    return shape, shape


@op("TopK", shape=_top_k_v1_shapes)
def top_k_v1(input: Array, *, k: int) -> tuple[Array, Array]:
    require_min_rank(input, "input", 1)
    *batch, size = input.shape
    if not 0 <= k <= size:
        raise InvalidArgumentError(f"k is {k}, and must be in [0, {size}]")
    indices = _largest(widened(input).reshape(math.prod(batch), size), k).reshape(*batch, k)
    return np.take_along_axis(input, indices, -1), indices.astype(np.int32)


def _top_k_shapes(input: Static, k: Static) -> tuple[Shape, Shape]:
    return _top_k_v1_shapes(input, k=known_count(k))


@op("TopKV2", shape=_top_k_shapes)
def top_k(input: Array, k: Array, *, index_type: DType) -> tuple[Array, Array]:
    require_scalar(k, "k")
    values, indices = top_k_v1(input, k=int(k))
    return values, indices.astype(index_type.numpy, copy=False)


def _nth_element_shape(input: Static, n: Static) -> Shape:
    return None if input.shape is None else input.shape[:-1]


@op("NthElement", shape=_nth_element_shape)
def nth_element(input: Array, n: Array, *, reverse: bool) -> Array:
    require_min_rank(input, "input", 1)
    require_scalar(n, "n")
    if not 0 <= n < input.shape[-1]:
        raise InvalidArgumentError(f"n is {n}, and must be in [0, {input.shape[-1]})")
    place = -1 - int(n) if reverse else int(n)
    return np.partition(widened(input), place)[..., place].astype(input.dtype)


def _in_top_k_shape(predictions: Static, targets: Static, *_: Static) -> Shape:
    return targets.dims(1)


@op("InTopK", shape=_in_top_k_shape)
def in_top_k_v1(predictions: Array, targets: Array, *, k: int) -> Any:
    require_rank(predictions, "predictions", 2)
    if targets.shape != predictions.shape[:1]:
        raise InvalidArgumentError(f"targets must have shape [{len(predictions)}]")
    valid = (targets >= 0) & (targets < predictions.shape[1]) & np.isfinite(predictions).all(1)
    scores = np.take_along_axis(predictions, np.where(valid, targets, 0)[:, np.newaxis], 1)
    return valid & ((predictions > scores).sum(1) < k)


@op("InTopKV2", shape=_in_top_k_shape)
def in_top_k(predictions: Array, targets: Array, k: Array) -> Any:
    require_scalar(k, "k")
    return in_top_k_v1(predictions, targets, k=int(k))
