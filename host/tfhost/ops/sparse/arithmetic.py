"""Arithmetic on sparse tensors, and the segment reductions that embedding look-ups use."""

from __future__ import annotations

import numpy as np

from tfhost.errors import InvalidArgumentError
from tfhost.graph.dtypes import Array
from tfhost.graph.tensors import Shape
from tfhost.ops.core.context import KernelContext
from tfhost.ops.core.limits import checked_shape
from tfhost.ops.core.operands import require_shape, rounded, widened
from tfhost.ops.core.registry import op
from tfhost.ops.core.static import Static
from tfhost.ops.sparse.layout import Sparse, check_bounds, check_sparse, sparse_shapes

_PRODUCT_BLOCK_ELEMENTS = 1 << 20


def _values_shape(_indices: Static, values: Static, *_: Static) -> Shape:
    return values.dims(1)


def _grouped(indices: Array, values: Array, combine: np.ufunc) -> tuple[Array, Array, Array]:
    """The distinct indices in order, their values combined, and the group of each value."""
    distinct, first, groups = np.unique(indices, axis=0, return_index=True, return_inverse=True)
    combined = np.zeros(len(first), values.dtype) if combine is np.add else values[first]
    combine.at(combined, groups, values)
    return distinct, combined, groups


def _segments_shape(data: Static, _indices: Static, _ids: Static, *count: Static) -> Shape:
    return data.shape and (count[0].as_int() if count else None, *data.shape[1:])


@op(
    *[
        f"SparseSegment{reduction}{variant}"
        for reduction in ("Sum", "Mean", "SqrtN")
        for variant in ("", "WithNumSegments")
    ],
    shape=_segments_shape,
)
def segment_reduce(
    data: Array, indices: Array, ids: Array, count: Array | None = None, *, ctx: KernelContext
) -> Array:
    require_shape("indices", indices.shape, (indices.size,))
    require_shape("segment_ids", ids.shape, indices.shape)
    check_bounds(indices[:, None], [len(data)])
    if (np.diff(ids, prepend=0) < 0).any():
        raise InvalidArgumentError("the segment ids must be sorted, and not negative")
    segments = int(ids.max(initial=-1)) + 1 if count is None else count.item()
    result = np.zeros(checked_shape((segments, *data.shape[1:]), data.dtype), data.dtype)
    check_bounds(ids[-1:, None], [segments])
    used, starts, sizes = np.unique(ids, return_index=True, return_counts=True)
    sums = np.add.reduceat(widened(data[indices]), starts, 0)
    if "Sum" not in ctx.node.op:
        divisors = sizes if "Mean" in ctx.node.op else np.sqrt(sizes)
        sums /= divisors.reshape(-1, *[1] * (data.ndim - 1))
    result[used] = sums
    return result


def _product_shape(
    _indices: Static, _values: Static, a: Static, b: Static, *, adjoint_a: bool, adjoint_b: bool
) -> Shape:
    return (a.as_shape() or (None, None))[adjoint_a], b.dims(2)[not adjoint_b]


@op("SparseTensorDenseMatMul", shape=_product_shape)
def matmul(
    indices: Array, values: Array, shape: Array, b: Array, *, adjoint_a: bool, adjoint_b: bool
) -> Array:
    check_sparse(indices, values, shape)
    left, right = widened(values), widened(b).conj().T if adjoint_b else widened(b)
    if adjoint_a:
        indices, left, shape = indices[:, ::-1], left.conj(), shape[::-1]
    if len(shape) != 2 or b.ndim != 2 or shape[1] != len(right):
        raise InvalidArgumentError(f"cannot multiply {shape.tolist()} by {list(right.shape)}")
    check_bounds(indices, shape)
    product = np.zeros(checked_shape((shape[0], right.shape[1]), left.dtype), left.dtype)
    step = _PRODUCT_BLOCK_ELEMENTS // max(right.shape[1], 1) + 1
    for start in range(0, len(left), step):
        rows, columns = indices[start : start + step].T
        np.add.at(product, rows, left[start : start + step, None] * right[columns])
    return rounded(product, b)


@op("SparseTensorDenseAdd", shape=lambda *inputs: inputs[-1].shape)
def add_to_dense(indices: Array, values: Array, shape: Array, dense: Array) -> Array:
    check_sparse(indices, values, shape)
    require_shape("the dense operand", dense.shape, shape.tolist())
    check_bounds(indices, shape)
    result = dense.copy()
    np.add.at(result, tuple(indices.T), values)
    return result


@op("SparseDenseCwiseAdd", "SparseDenseCwiseMul", "SparseDenseCwiseDiv", shape=_values_shape)
def with_dense(
    indices: Array, values: Array, shape: Array, dense: Array, *, ctx: KernelContext
) -> Array:
    check_sparse(indices, values, shape)
    check_bounds(indices, shape)
    others = np.broadcast_to(dense, shape.tolist())[tuple(indices.T)]
    if not ctx.node.op.endswith("Div"):
        return rounded(values + others if ctx.node.op.endswith("Add") else values * others, values)
    if values.dtype.kind not in "iu":
        return rounded(values / others, values)
    if not others.all():
        raise InvalidArgumentError("integer division by zero")
    return rounded((values - np.fmod(values, others)) // others, values)


def _aligned(a: Sparse, b: Sparse) -> tuple[Array, Array, Array]:
    """The union of two tensors' indices, both values at each, and how many have each index."""
    check_sparse(*a)
    check_sparse(*b)
    require_shape("the second operand", b[2].tolist(), a[2].tolist())
    indices, places, counts = np.unique(
        np.concatenate([a[0], b[0]]), axis=0, return_inverse=True, return_counts=True
    )
    values = np.zeros((2, len(indices)), a[1].dtype)
    values[0, places[: len(a[1])]], values[1, places[len(a[1]) :]] = a[1], b[1]
    return indices, values, counts


@op("SparseAdd", shape=lambda _indices, _values, shape, *_: sparse_shapes(shape))
def add(indices: Array, values: Array, shape: Array, *others: Array) -> Sparse:
    other_indices, other_values, other_shape, threshold = others
    a, b = (indices, values, shape), (other_indices, other_values, other_shape)
    all_indices, (first, second), counts = _aligned(a, b)
    kept = (counts == 1) | (np.abs(first + second) >= threshold)
    return all_indices[kept], (first + second)[kept], shape


@op(
    "SparseSparseMaximum",
    "SparseSparseMinimum",
    shape=lambda _indices, _values, shape, *_: sparse_shapes(shape)[:2],
)
def extreme(*parts: Array, ctx: KernelContext) -> tuple[Array, Array]:
    indices, values, _ = _aligned((parts[0], parts[1], parts[2]), (parts[3], parts[4], parts[5]))
    return indices, values.max(0) if ctx.node.op.endswith("Maximum") else values.min(0)


@op("SparseSoftmax", shape=_values_shape)
def softmax(indices: Array, values: Array, shape: Array) -> Array:
    check_sparse(indices, values, shape)
    if len(shape) < 2:
        raise InvalidArgumentError(f"the input must have rank 2 or more, not {shape.tolist()}")
    _, peaks, rows = _grouped(indices[:, :-1], widened(values), np.maximum)
    powers = np.exp(widened(values) - peaks[rows])
    return rounded(powers / np.bincount(rows, powers)[rows], values)


def _reduced_sparse_shape(*_: Static) -> tuple[Shape, ...]:
    return (None, None), (None,), (None,)


@op("SparseReduceSumSparse", "SparseReduceMaxSparse", shape=_reduced_sparse_shape)
def reduce_to_sparse(
    indices: Array, values: Array, shape: Array, axes: Array, *, keep_dims: bool, ctx: KernelContext
) -> Sparse:
    check_sparse(indices, values, shape)
    kept = np.ones(len(shape), bool)
    kept[axes] = False
    combine = np.add if "Sum" in ctx.node.op else np.maximum
    distinct, combined, _ = _grouped(indices * kept, widened(values), combine)
    if keep_dims:
        return distinct, rounded(combined, values), np.where(kept, shape, 1)
    return distinct[:, kept], rounded(combined, values), shape[kept]


def _reduced_shape(
    _indices: Static, _values: Static, shape: Static, axes: Static, *, keep_dims: bool
) -> Shape:
    dims = shape.as_shape()
    if dims is None or axes.value is None:
        return None
    gone = {axis % len(dims) for axis in axes.value.flat}
    return tuple(1 if i in gone else n for i, n in enumerate(dims) if keep_dims or i not in gone)


@op("SparseReduceSum", "SparseReduceMax", shape=_reduced_shape)
def reduce_to_dense(*inputs: Array, keep_dims: bool, ctx: KernelContext) -> Array:
    indices, values, shape = reduce_to_sparse(*inputs, keep_dims=keep_dims, ctx=ctx)
    check_bounds(indices, shape)
    dense = np.zeros(checked_shape((1, *shape), values.dtype), values.dtype)
    dense[(np.zeros(len(values), int), *indices.T)] = values
    return dense[0, ...]
