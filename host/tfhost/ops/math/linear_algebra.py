"""Determinants, inverses, linear systems and factorisations, on batches of matrices."""

from __future__ import annotations

from typing import Any

import numpy as np

from tfhost.errors import InvalidArgumentError
from tfhost.graph.dtypes import Array
from tfhost.graph.tensors import Shape
from tfhost.ops.core.operands import require_min_rank, widened
from tfhost.ops.core.registry import op
from tfhost.ops.core.static import Dim, Static, broadcast_shapes, unchanged
from tfhost.ops.math.matmul import adjoint_of


def _square(input: Array) -> Array:
    if input.ndim < 2 or input.shape[-1] != input.shape[-2]:
        raise InvalidArgumentError(f"expected square matrices, not the shape {list(input.shape)}")
    return widened(input)


def _batch_shape(input: Static) -> Shape:
    return None if input.shape is None else input.shape[:-2]


@op("MatrixDeterminant", shape=_batch_shape)
def determinant(input: Array) -> Any:
    return np.linalg.det(_square(input)).astype(input.dtype)


def _log_determinant_shapes(input: Static) -> tuple[Shape, Shape]:
    return _batch_shape(input), _batch_shape(input)


@op("LogMatrixDeterminant", shape=_log_determinant_shapes)
def log_determinant(input: Array) -> tuple[Any, ...]:
    return tuple(part.astype(input.dtype) for part in np.linalg.slogdet(_square(input)))


@op("MatrixInverse", shape=unchanged)
def inverse(input: Array, *, adjoint: bool) -> Array:
    matrix = _square(input)
    return np.linalg.inv(adjoint_of(matrix) if adjoint else matrix).astype(input.dtype)


def _solution_shape(matrix: Static, rhs: Static) -> Shape:
    if matrix.shape is None or rhs.shape is None:
        return None
    return (*(broadcast_shapes(matrix.shape[:-2], rhs.shape[:-2]) or ()), *rhs.shape[-2:])


@op("MatrixSolve", shape=_solution_shape)
def solve(matrix: Array, rhs: Array, *, adjoint: bool) -> Array:
    require_min_rank(rhs, "rhs", 2)
    square = _square(matrix)
    solution = np.linalg.solve(adjoint_of(square) if adjoint else square, widened(rhs))
    return solution.astype(rhs.dtype)


@op("MatrixTriangularSolve", shape=_solution_shape)
def triangular_solve(matrix: Array, rhs: Array, *, lower: bool, adjoint: bool) -> Array:
    square = _square(matrix)
    return solve(np.tril(square) if lower else np.triu(square), rhs, adjoint=adjoint)


@op("Cholesky", shape=unchanged)
def cholesky(input: Array) -> Array:
    matrices = _square(input)
    try:
        return np.linalg.cholesky(matrices).astype(input.dtype)
    except np.linalg.LinAlgError:
        # A matrix that is not positive definite gives NaN. The rest of the batch is kept.
        if input.ndim == 2:
            return np.tril(np.full_like(input, np.nan))
        return np.stack([cholesky(matrix) for matrix in input])


def _factor_shapes(shape: tuple[Dim, ...], full_matrices: bool) -> tuple[Shape, Shape, Shape]:
    """The shapes of the singular values, and of the left and right singular vectors."""
    *batch, rows, columns = shape
    least = None if rows is None or columns is None else min(rows, columns)
    left, right = (rows, columns) if full_matrices else (least, least)
    return (*batch, least), (*batch, rows, left), (*batch, columns, right)


def _qr_shapes(input: Static, *, full_matrices: bool) -> tuple[Shape, Shape]:
    q = None if input.shape is None else _factor_shapes(input.shape, full_matrices)[1]
    return q, None if q is None else (*q[:-2], q[-1], input.dim(-1))


@op("Qr", shape=_qr_shapes)
def qr(input: Array, *, full_matrices: bool) -> tuple[Array, ...]:
    factors = np.linalg.qr(widened(input), "complete" if full_matrices else "reduced")
    return tuple(factor.astype(input.dtype) for factor in factors)


def _svd_shapes(input: Static, *, compute_uv: bool, full_matrices: bool) -> tuple[Shape, ...]:
    if input.shape is None:
        return None, None, None
    s, u, v = _factor_shapes(input.shape, full_matrices)
    return (s, u, v) if compute_uv else (s, (), ())


@op("Svd", shape=_svd_shapes)
def svd(input: Array, *, compute_uv: bool, full_matrices: bool) -> tuple[Array, ...]:
    """The sign of each pair of singular vectors is arbitrary, here as in TensorFlow."""
    if not compute_uv:
        unused = np.zeros((), input.dtype)
        return np.linalg.svdvals(widened(input)).astype(input.dtype), unused, unused
    u, s, vh = np.linalg.svd(widened(input), full_matrices)
    return tuple(factor.astype(input.dtype) for factor in (s, u, adjoint_of(vh)))


def _eigen_shapes(input: Static, *, compute_v: bool) -> tuple[Shape, Shape]:
    return None if input.shape is None else input.shape[:-1], input.shape if compute_v else ()


@op("SelfAdjointEigV2", shape=_eigen_shapes)
def self_adjoint_eig(input: Array, *, compute_v: bool) -> tuple[Array, Array]:
    values, vectors = np.linalg.eigh(_square(input))
    return values.astype(input.dtype), np.array(vectors if compute_v else 0, input.dtype)
