"""The ragged results that tokenizers share."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from tfhost.graph.dtypes import Array
from tfhost.graph.tensors import Shape
from tfhost.ops.core.operands import require_rank
from tfhost.ops.core.static import Static
from tfhost.ops.sparse.ragged import check_splits, splits_of

VECTOR: Shape = (None,)

# A token's text, and where it starts and ends in the input.
Token = tuple[bytes, int, int]


def splits_shape(input: Static) -> Shape:
    """Of the splits with a row for each element."""
    shape = input.full_shape
    return VECTOR if shape is None else (math.prod(shape) + 1,)


def rows_shape(splits: Static) -> Shape:
    (count,) = splits.dims(1)
    return (count and count - 1,)


def ragged(rows: Sequence[Sequence[Any]], dtype: DTypeLike) -> tuple[Array, Array]:
    """The flat values, and the row splits."""
    return np.fromiter(itertools.chain.from_iterable(rows), dtype), splits_of(list(map(len, rows)))


def columns(rows: Sequence[Sequence[tuple[Any, ...]]], *types: DTypeLike) -> list[Array]:
    """The row splits, and then a flat array for each field of the rows' tuples."""
    fields = list(zip(*itertools.chain.from_iterable(rows), strict=True)) or [()] * len(types)
    return [splits_of(list(map(len, rows))), *map(np.fromiter, fields, types)]


def rows_of(values: Array, splits: Array) -> Iterator[list[Any]]:
    require_rank(values, "the values", 1)
    check_splits(splits, len(values))
    items = values.tolist()
    return (items[start:end] for start, end in itertools.pairwise(splits.tolist()))
