"""Feature crosses: for each row, every combination of one value from each column."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import NamedTuple

import numpy as np

from tfhost.errors import InvalidArgumentError
from tfhost.graph.dtypes import Array, DType
from tfhost.graph.tensors import Shape
from tfhost.ops.core.limits import checked_shape
from tfhost.ops.core.operands import require_shape
from tfhost.ops.core.registry import op
from tfhost.ops.sparse.layout import check_sparse, left_aligned
from tfhost.ops.sparse.ragged import check_splits, splits_of
from tfhost.ops.text.hashing import buckets, chain_fingerprints, fingerprints, keyed_hashes
from tfhost.ops.text.strings import each, one_string, strings_of

_SEPARATOR = b"_X_"


class _Column(NamedTuple):
    values: Array
    # How many of the values belong to each row.
    counts: Array


def _sparse_column(indices: Array, values: Array, shape: Array) -> _Column:
    require_shape("a sparse input's shape", shape.shape, (2,))
    check_sparse(indices, values, shape)
    (rows,) = checked_shape(shape[:1], indices.dtype)
    if ((indices[:, 0] < 0) | (indices[:, 0] >= rows)).any():
        raise InvalidArgumentError(f"a sparse input has a row outside [0, {rows})")
    return _Column(values, np.bincount(indices[:, 0], minlength=rows))


def _dense_column(values: Array) -> _Column:
    if values.ndim != 2:
        raise InvalidArgumentError(f"a dense input must be a matrix, not {list(values.shape)}")
    return _Column(values.ravel(), np.full(len(values), values.shape[1]))


def _ragged_column(values: Array, splits: Array) -> _Column:
    require_shape("a ragged input's values", values.shape, (values.size,))
    check_splits(splits, len(values))
    return _Column(values, np.diff(splits).astype(np.int64))


def _columns(
    indices: list[Array], values: list[Array], shapes: list[Array], dense: list[Array]
) -> list[_Column]:
    sparse = [_sparse_column(*parts) for parts in zip(indices, values, shapes, strict=True)]
    return [*sparse, *map(_dense_column, dense)]


def _combinations(
    columns: Sequence[_Column], convert: Callable[[Array], Array]
) -> tuple[Array, list[Array]]:
    """How many combinations each row has, and each column's converted part in all of them."""
    if len({len(column.counts) for column in columns}) != 1:
        raise InvalidArgumentError("there must be inputs, all with the same number of rows")
    factors = np.stack([column.counts for column in columns])
    checked_shape((factors.prod(0, float).sum(), len(columns)), factors.dtype)
    counts = factors.prod(0)
    rows, remainder = left_aligned(counts)[0].T
    parts = []
    for column in reversed(columns):
        remainder, place = np.divmod(remainder, column.counts[rows])
        parts.append(convert(column.values)[splits_of(column.counts)[rows] + place])
    return counts, parts[::-1]


def _as_text(values: Array) -> Array:
    return values if values.dtype == object else each(b"%d".__mod__, values)


def _as_hashes(values: Array) -> Array:
    return fingerprints(values) if values.dtype == object else values.astype(np.uint64)


def _named(columns: Sequence[_Column], separator: bytes) -> tuple[Array, Array]:
    counts, parts = _combinations(columns, _as_text)
    return counts, strings_of(map(separator.join, zip(*parts, strict=True)))


def _in_buckets(parts: Sequence[Array], count: int) -> Array:
    return buckets(reduce(chain_fingerprints, parts), count or np.iinfo(np.int64).max)


def _hashed(columns: Sequence[_Column], key: int, count: int) -> tuple[Array, Array]:
    counts, parts = _combinations(columns, _as_hashes)
    return counts, _in_buckets([np.array([key], np.int64).view(np.uint64), *parts], count)


def _as_sparse(counts: Array, values: Array) -> tuple[Array, Array, Array]:
    indices, shape = left_aligned(counts)
    return indices, values, shape


def _crossed_shape(*_: object) -> tuple[Shape, ...]:
    return (None, 2), (None,), (2,)


def _check_output_type(hashed: bool, dtype: DType) -> None:
    if hashed != dtype.is_integer:
        raise InvalidArgumentError(f"hashed_output={hashed} does not suit an output of {dtype}")


@op("SparseCross", shape=_crossed_shape)
def sparse_cross(
    *inputs: list[Array], hashed_output: bool, num_buckets: int, hash_key: int, out_type: DType
) -> tuple[Array, ...]:
    _check_output_type(hashed_output, out_type)
    if hashed_output:
        return _as_sparse(*_hashed(_columns(*inputs), hash_key, num_buckets))
    return _as_sparse(*_named(_columns(*inputs), _SEPARATOR))


@op("SparseCrossV2", shape=_crossed_shape)
def sparse_cross_v2(
    indices: list[Array], values: list[Array], shapes: list[Array], dense: list[Array], sep: Array
) -> tuple[Array, ...]:
    return _as_sparse(*_named(_columns(indices, values, shapes, dense), one_string("sep", sep)))


@op("SparseCrossHashed", shape=_crossed_shape)
def sparse_cross_hashed(
    indices: list[Array],
    values: list[Array],
    shapes: list[Array],
    dense: list[Array],
    num_buckets: Array,
    strong_hash: Array,
    salt: Array,
) -> tuple[Array, ...]:
    def low_bytes(column: Array) -> Array:
        """Of an integer, TensorFlow hashes only the first four bytes."""
        if column.dtype == object:
            return column
        return each(lambda number: (number & 0xFFFFFFFF).to_bytes(4, "little"), column)

    hasher = partial(keyed_hashes, key=salt.tolist()) if strong_hash else _as_hashes
    sparse = [low_bytes(column) for column in values]
    dense = [low_bytes(column) for column in dense] if strong_hash else dense
    counts, parts = _combinations(_columns(indices, sparse, shapes, dense), hasher)
    return _as_sparse(counts, _in_buckets(parts, max(num_buckets.item(), 0)))


@op("RaggedCross", shape=lambda *_: ((None,), (None,)))
def ragged_cross(
    ragged_values: list[Array],
    ragged_splits: list[Array],
    indices: list[Array],
    values: list[Array],
    shapes: list[Array],
    dense: list[Array],
    *,
    input_order: str,
    hashed_output: bool,
    num_buckets: int,
    hash_key: int,
    out_values_type: DType,
    out_row_splits_type: DType,
) -> tuple[Array, Array]:
    _check_output_type(hashed_output, out_values_type)
    if sorted(input_order) != list("D" * len(dense) + "R" * len(ragged_values) + "S" * len(values)):
        raise InvalidArgumentError(f"input_order {input_order!r} does not match the inputs")
    kinds = {
        "R": map(_ragged_column, ragged_values, ragged_splits),
        "S": map(_sparse_column, indices, values, shapes),
        "D": map(_dense_column, dense),
    }
    columns = [next(kinds[kind]) for kind in input_order]
    counts, crossed = (
        _hashed(columns, hash_key, num_buckets) if hashed_output else _named(columns, _SEPARATOR)
    )
    return crossed, splits_of(counts).astype(out_row_splits_type.numpy)
