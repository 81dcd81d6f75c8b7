"""The types of a function's arguments and results: dense, sparse and ragged tensors."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from tfhost.errors import InvalidArgumentError
from tfhost.graph import dtypes
from tfhost.graph.dtypes import DType
from tfhost.graph.tensors import Shape, format_shape


class TensorShape(tuple[int | None, ...]):
    """A tuple that also equals a list of the same sizes, as TensorFlow's shapes do."""

    __slots__ = ()

    @classmethod
    def of(cls, shape: Shape) -> TensorShape | None:
        return None if shape is None else cls(shape)

    @property
    def rank(self) -> int:
        return len(self)

    ndims = rank

    def num_elements(self) -> int | None:
        return None if None in self else math.prod(size or 0 for size in self)

    def is_fully_defined(self) -> bool:
        return None not in self

    def as_list(self) -> list[int | None]:
        return list(self)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, list | tuple) and tuple(self) == tuple(other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = tuple.__hash__


@dataclass(frozen=True, init=False)
class TensorSpec:
    """The type and shape of a function's argument. None in the shape allows any size."""

    shape: Shape
    dtype: DType
    name: str | None

    def __init__(
        self, shape: Iterable[int | None] | None, dtype: Any = "float32", name: str | None = None
    ) -> None:
        sizes = None if shape is None else tuple(shape)
        for size in sizes or ():
            if size is not None and not (isinstance(size, int | np.integer) and size >= 0):
                raise InvalidArgumentError(f"a dimension must be None or a size, not {size!r}")
        vars(self).update(shape=TensorShape.of(sizes), dtype=dtypes.as_dtype(dtype), name=name)


@dataclass(frozen=True, eq=False)
class SparseValue:
    indices: Any
    values: Any
    dense_shape: Any


@dataclass(frozen=True, eq=False)
class RaggedValue:
    flat_values: Any
    # From the outermost dimension inwards.
    nested_row_splits: tuple[Any, ...]

    def to_list(self) -> list[Any]:
        rows: list[Any] = np.asarray(self.flat_values).tolist()
        for splits in reversed(self.nested_row_splits):
            rows = [rows[start:end] for start, end in pairwise(np.asarray(splits).tolist())]
        return rows


@dataclass(frozen=True)
class CompositeSpec:
    """A value that is made of several tensors."""

    # "sparse", "ragged", or the name of a class that tfhost does not know.
    kind: str
    shape: Shape
    dtype: DType | None
    # For an unknown class, only their number is known.
    parts: tuple[TensorSpec | None, ...]

    def split(self, value: Any) -> list[Any]:
        """The parts of a value with TensorFlow's attributes. A ragged one may be nested lists."""
        parts = None
        if self.kind == "sparse" and hasattr(value, "dense_shape"):
            parts = [value.indices, value.values, value.dense_shape]
        elif self.kind == "ragged" and hasattr(value, "nested_row_splits"):
            parts = [value.flat_values, *value.nested_row_splits]
        elif self.kind == "ragged":
            parts = _ragged_parts(value, len(self.parts) - 1)
        elif self.kind != "sparse" and isinstance(value, list | tuple):
            parts = list(value)
        if parts is None or len(parts) != len(self.parts):
            raise InvalidArgumentError(f"it needs a value that is {self}")
        return parts

    def join(self, parts: Sequence[Any]) -> Any:
        if self.kind == "ragged":
            return RaggedValue(parts[0], tuple(parts[1:]))
        return SparseValue(*parts) if self.kind == "sparse" else tuple(parts)

    def __str__(self) -> str:
        if self.dtype is None:
            return f"the {len(self.parts)} tensors of a {self.kind}"
        return f"{self.kind} {self.dtype} {format_shape(self.shape)}"


def _ragged_parts(rows: Any, ragged_rank: int) -> list[Any] | None:
    splits = []
    for _ in range(ragged_rank):
        if not (_has_items(rows) and all(map(_has_items, rows))):
            return None
        splits.append(np.cumsum([0, *map(len, rows)]).tolist())
        rows = [item for row in rows for item in row]
    return [rows, *splits]


def _has_items(value: Any) -> bool:
    return isinstance(value, list | tuple) or bool(getattr(value, "ndim", 0))
