"""Rows of tokens: trimming several segments to one budget, and joining n-grams."""

from __future__ import annotations

import numpy as np

from tfhost.errors import InvalidArgumentError, UnimplementedError
from tfhost.graph.attrs import to_bytes
from tfhost.graph.dtypes import Array
from tfhost.graph.tensors import Shape
from tfhost.ops.core.operands import one_int, require_min_rank, require_rank
from tfhost.ops.core.registry import op
from tfhost.ops.core.static import Static
from tfhost.ops.sparse.ragged import check_splits, splits_of
from tfhost.ops.tokenizers.results import VECTOR, ragged, rows_of


def _shares(budget: Array, values: list[Array], splits: list[Array]) -> Array:
    """How many items each segment keeps in each row, if the segments take turns to keep one."""
    for segment, its_splits in zip(values, splits, strict=True):
        require_rank(segment, "the values", 1)
        check_splits(its_splits, len(segment))
    if len(set(map(len, splits))) > 1:
        raise InvalidArgumentError("the segments must have the same number of rows")
    total = max(one_int(budget, "max_sequence_length"), 0)
    lengths = np.diff(np.array(splits, np.int64))
    ordered = np.sort(lengths, 0)
    shorter = ordered.cumsum(0) - ordered
    # Once the k shortest segments are whole, the others share what is left.
    rounds = ((total - shorter) // np.arange(len(lengths), 0, -1)[:, None]).max(0)
    shares, wants_more = np.minimum(lengths, rounds), lengths > rounds
    result: Array = shares + (wants_more & (wants_more.cumsum(0) <= total - shares.sum(0)))
    return result


def _mask(splits: Array, shares: Array) -> Array:
    return np.arange(splits[-1]) < np.repeat(splits[:-1] + shares, np.diff(splits))


@op("TFText>RoundRobinGenerateMasks", shape=lambda _, values, _s: [x.shape for x in values])
def round_robin_masks(budget: Array, values: list[Array], splits: list[Array]) -> list[Array]:
    return list(map(_mask, splits, _shares(budget, values, splits)))


def _trimmed_shapes(_: Static, values: list[Static], splits: list[Static]) -> list[list[Shape]]:
    return [[VECTOR] * len(values), [each.shape for each in splits]]


@op("TFText>RoundRobinTrim", shape=_trimmed_shapes)
def round_robin_trim(budget: Array, values: list[Array], splits: list[Array]) -> list[list[Array]]:
    shares = _shares(budget, values, splits)
    kept = [x[mask] for x, mask in zip(values, map(_mask, splits, shares), strict=True)]
    return [kept, [splits_of(share).astype(splits[0].dtype) for share in shares]]


def _ngram_shapes(values: Static, splits: list[Static]) -> tuple[Shape, list[Shape]]:
    return values.shape and (*values.shape[:-1], None), [each.shape for each in splits]


@op("TFText>NgramsStringJoin", shape=_ngram_shapes)
def join_ngrams(
    values: Array, splits: list[Array], *, width: int, axis: int, string_separator: str
) -> tuple[Array, list[Array]]:
    require_min_rank(values, "the values", 1)
    if axis != -1:
        raise UnimplementedError("n-grams are joined only along the last axis")
    if width < 1:
        raise InvalidArgumentError(f"the width must be positive, not {width}")
    size, join = values.shape[-1], to_bytes(string_separator).join
    innermost = splits[-1] if splits else np.arange(0, values.size + 1, max(size, 1))
    rows = [
        [join(row[start : start + width]) for start in range(len(row) - width + 1)]
        for row in rows_of(values.ravel(), innermost)
    ]
    grams, new_splits = ragged(rows, object)
    if splits:
        return grams, [*splits[:-1], new_splits]
    return grams.reshape(*values.shape[:-1], max(size - width + 1, 0)), []
