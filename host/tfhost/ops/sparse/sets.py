"""Set operations, where the last axis of a tensor holds the members of a set."""

from __future__ import annotations

import operator
from collections import defaultdict
from typing import Any

import numpy as np

from tfhost.errors import InvalidArgumentError
from tfhost.graph.dtypes import Array
from tfhost.graph.tensors import Shape
from tfhost.ops.core.limits import checked_shape
from tfhost.ops.core.registry import op
from tfhost.ops.core.static import Static
from tfhost.ops.sparse.layout import Sparse, check_bounds, check_order, check_sparse

# The set at each index, and the shape of the whole tensor.
_Sets = tuple[defaultdict[tuple[int, ...], set[Any]], list[int]]

_OPERATIONS = {
    "a-b": operator.sub,
    "b-a": lambda a, b: b - a,
    "intersection": operator.and_,
    "union": operator.or_,
}


def _collect(indices: Array, values: Array, shape: list[int]) -> _Sets:
    if len(shape) < 2:
        raise InvalidArgumentError(f"sets must have rank 2 or more, not shape {shape}")
    sets = defaultdict(set)
    for index, value in zip(indices[:, :-1].tolist(), values.tolist(), strict=True):
        sets[tuple(index)].add(value)
    return sets, shape


def _dense_sets(values: Array) -> _Sets:
    return _collect(np.argwhere(np.ones(values.shape, bool)), values.ravel(), list(values.shape))


def _sparse_sets(indices: Array, values: Array, shape: Array, validate: bool) -> _Sets:
    check_sparse(indices, values, shape)
    check_bounds(indices, shape)
    if validate:
        check_order(indices)
    return _collect(indices, values, shape.tolist())


def _combine(first: _Sets, second: _Sets, operation: str, like: Array) -> Sparse:
    (a, shape), (b, other_shape) = first, second
    if operation.lower() not in _OPERATIONS:
        raise InvalidArgumentError(f"set_operation {operation!r} is not one of {list(_OPERATIONS)}")
    if shape[:-1] != other_shape[:-1]:
        raise InvalidArgumentError(f"shapes {shape} and {other_shape} differ before the last axis")
    indices: list[tuple[int, ...]] = []
    values, longest = [], 0
    for index in sorted(a.keys() | b.keys()):
        members = sorted(_OPERATIONS[operation.lower()](a[index], b[index]))
        indices += [(*index, place) for place in range(len(members))]
        values += members
        longest = max(longest, len(members))
    return (
        np.array(indices, np.int64).reshape(-1, len(shape)),
        np.array(values, like.dtype),
        np.array([*shape[:-1], longest], np.int64),
    )


def _result_shape(first: Static, *_: Static) -> tuple[Shape, ...]:
    return (None, first.rank), (None,), (first.rank,)


@op("DenseToDenseSetOperation", shape=_result_shape)
def dense_to_dense(first: Array, second: Array, *, set_operation: str) -> Sparse:
    return _combine(_dense_sets(first), _dense_sets(second), set_operation, first)


@op("DenseToSparseSetOperation", shape=_result_shape)
def dense_to_sparse(
    first: Array,
    indices: Array,
    values: Array,
    shape: Array,
    *,
    set_operation: str,
    validate_indices: bool,
) -> Sparse:
    second = _sparse_sets(indices, values, shape, validate_indices)
    return _combine(_dense_sets(first), second, set_operation, first)


@op("SparseToSparseSetOperation", shape=lambda *_: ((None, None), (None,), (None,)))
def sparse_to_sparse(*parts: Array, set_operation: str, validate_indices: bool) -> Sparse:
    first = _sparse_sets(parts[0], parts[1], parts[2], validate_indices)
    second = _sparse_sets(parts[3], parts[4], parts[5], validate_indices)
    return _combine(first, second, set_operation, parts[1])


def _size_shape(_indices: Static, _values: Static, shape: Static) -> Shape:
    dims = shape.as_shape()
    return dims and dims[:-1]


@op("SetSize", shape=_size_shape)
def set_size(indices: Array, values: Array, shape: Array, *, validate_indices: bool) -> Array:
    sets, _ = _sparse_sets(indices, values, shape, validate_indices)
    sizes = np.zeros(checked_shape(shape[:-1], np.dtype(np.int32)), np.int32)
    for index, members in sets.items():
        sizes[index] = len(members)
    return sizes
