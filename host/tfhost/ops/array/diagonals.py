"""Reading, writing and keeping the diagonals of matrices."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from tfhost.errors import InvalidArgumentError
from tfhost.graph.dtypes import Array
from tfhost.graph.tensors import Shape
from tfhost.ops.core.limits import checked_shape
from tfhost.ops.core.operands import ints, one_int, require_min_rank, require_scalar, zeros
from tfhost.ops.core.registry import op
from tfhost.ops.core.static import Static, unchanged

# The versions without an `align` attribute pack every diagonal to the left.
_LEFT = "LEFT_LEFT"


def _band(k: Array | None) -> tuple[int, int]:
    """The lowest and highest diagonal, counting up from the main one."""
    bounds = [0] if k is None else ints(k, "k")
    if len(bounds) not in (1, 2) or bounds[0] > bounds[-1]:
        raise InvalidArgumentError(f"k must be one diagonal or an ascending pair, not {bounds}")
    return bounds[0], bounds[-1]


def _packed_shape(shape: Sequence[int], low: int, high: int) -> tuple[int, ...]:
    """The last dimensions of the tensor that holds this band of a matrix."""
    rows, columns = shape[-2:]
    if not all(k == 0 or -rows < k < columns for k in (low, high)):
        raise InvalidArgumentError(f"a {rows}x{columns} matrix has no diagonals {low} to {high}")
    longest = min(rows + min(high, 0), columns - max(low, 0))
    return (longest,) if low == high else (high - low + 1, longest)


def _places(shape: Sequence[int], low: int, high: int, align: str) -> tuple[Array, Array, Array]:
    """A mask of the packed band's entries that are not padding, and their rows and columns."""
    packed = _packed_shape(shape, low, high)
    k = np.arange(high, low - 1, -1)[:, np.newaxis]
    lengths = np.minimum(shape[-2] + np.minimum(k, 0), shape[-1] - np.maximum(k, 0))
    above, below = (side == "RIGHT" for side in align.split("_"))
    steps = np.arange(packed[-1]) - np.where(k > 0, above, below) * (packed[-1] - lengths)
    held = (steps >= 0) & (steps < lengths)
    return held.reshape(packed), (steps - np.minimum(k, 0))[held], (steps + np.maximum(k, 0))[held]


def _filled(shape: Sequence[int], like: Array, padding_value: Array | None) -> Array:
    shape = checked_shape(shape, like.dtype)
    if padding_value is None:
        return zeros(shape, like.dtype)
    require_scalar(padding_value, "padding_value")
    return np.full(shape, padding_value, like.dtype)


def _diag_part_shape(input: Static, k: Static | None = None, *_: Static) -> Shape:
    if input.shape is None or (k is not None and k.value is None):
        return None
    low, high = _band(k.value if k else None)
    rows, columns = input.shape[-2:]
    if rows is None or columns is None:
        return (*input.shape[:-2], *([] if low == high else [high - low + 1]), None)
    return (*input.shape[:-2], *_packed_shape((rows, columns), low, high))


@op("MatrixDiagPart", "MatrixDiagPartV2", "MatrixDiagPartV3", shape=_diag_part_shape)
def matrix_diag_part(
    input: Array, k: Array | None = None, padding_value: Array | None = None, *, align: str = _LEFT
) -> Array:
    require_min_rank(input, "input", 2)
    held, rows, columns = _places(input.shape, *_band(k), align)
    result = _filled((*input.shape[:-2], *held.shape), input, padding_value)
    result[..., held] = input[..., rows, columns]
    return result


def _write_band(matrices: Array, diagonal: Array, k: Array | None, align: str) -> Array:
    held, rows, columns = _places(matrices.shape, *_band(k), align)
    expected = (*matrices.shape[:-2], *held.shape)
    if diagonal.shape != expected:
        raise InvalidArgumentError(
            f"the diagonal must have shape {list(expected)}, not {list(diagonal.shape)}"
        )
    matrices[..., rows, columns] = diagonal[..., held]
    return matrices


@op("MatrixSetDiag", "MatrixSetDiagV2", "MatrixSetDiagV3", shape=unchanged)
def matrix_set_diag(
    input: Array, diagonal: Array, k: Array | None = None, *, align: str = _LEFT
) -> Array:
    require_min_rank(input, "input", 2)
    return _write_band(input.copy(), diagonal, k, align)


def _matrix_size(longest: int, low: int, high: int, rows: int, columns: int) -> tuple[int, int]:
    """Replaces a size of -1 with the smallest that fits. If both are -1, the matrix is square."""
    least_rows, least_columns = longest - min(high, 0), longest + max(low, 0)
    if rows == columns == -1:
        return (max(least_rows, least_columns),) * 2
    return least_rows if rows == -1 else rows, least_columns if columns == -1 else columns


def _diag_shape(diagonal: Static, k: Static | None = None, *sizes: Static) -> Shape:
    if diagonal.shape is None or (k is not None and k.value is None):
        return None
    low, high = _band(k.value if k else None)
    batch, longest = diagonal.shape[: -1 if low == high else -2], diagonal.shape[-1]
    rows, columns = (size.as_int() for size in sizes[:2]) if sizes else (-1, -1)
    if longest is None or rows is None or columns is None:
        return (*batch, None, None)
    return (*batch, *_matrix_size(longest, low, high, rows, columns))


@op("MatrixDiag", "MatrixDiagV2", "MatrixDiagV3", shape=_diag_shape)
def matrix_diag(
    diagonal: Array,
    k: Array | None = None,
    num_rows: Array | None = None,
    num_cols: Array | None = None,
    padding_value: Array | None = None,
    *,
    align: str = _LEFT,
) -> Array:
    low, high = _band(k)
    packed_rank = 1 if low == high else 2
    require_min_rank(diagonal, "diagonal", packed_rank)
    rows = -1 if num_rows is None else one_int(num_rows, "num_rows")
    columns = -1 if num_cols is None else one_int(num_cols, "num_cols")
    size = _matrix_size(diagonal.shape[-1], low, high, rows, columns)
    matrices = _filled((*diagonal.shape[:-packed_rank], *size), diagonal, padding_value)
    return _write_band(matrices, diagonal, k, align)


@op("MatrixBandPart", shape=unchanged)
def matrix_band_part(input: Array, num_lower: Array, num_upper: Array) -> Array:
    require_min_rank(input, "input", 2)
    require_scalar(num_lower, "num_lower")
    require_scalar(num_upper, "num_upper")
    rows, columns = input.shape[-2:]
    if num_lower > rows or num_upper > columns:
        raise InvalidArgumentError(
            f"a band of {num_lower} below and {num_upper} above exceeds a {rows}x{columns} matrix"
        )
    if not input.size:
        return input
    kept = np.tri(rows, columns, columns if num_upper < 0 else int(num_upper), bool)
    if num_lower >= 0:
        kept &= ~np.tri(rows, columns, -1 - int(num_lower), bool)
    return np.where(kept, input, zeros((), input.dtype))


def _doubled_shape(diagonal: Static) -> Shape:
    return None if diagonal.shape is None else diagonal.shape * 2


@op("Diag", shape=_doubled_shape)
def diag(diagonal: Array) -> Array:
    require_min_rank(diagonal, "diagonal", 1)
    shape = checked_shape(diagonal.shape * 2, diagonal.dtype)
    return np.diagflat(diagonal).reshape(shape)


def _halved_shape(input: Static) -> Shape:
    return None if input.shape is None else input.shape[: len(input.shape) // 2]


@op("DiagPart", shape=_halved_shape)
def diag_part(input: Array) -> Array:
    half = input.shape[: input.ndim // 2]
    if not half or input.shape != half * 2:
        raise InvalidArgumentError(f"the shape {list(input.shape)} is not one shape twice over")
    return input.reshape(math.prod(half), math.prod(half)).diagonal().reshape(half)
