"""Ragged tensors: flat values, and for each ragged axis the splits where its rows start."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tfhost.errors import InvalidArgumentError
from tfhost.graph.dtypes import Array, DType
from tfhost.graph.tensors import Shape
from tfhost.ops.core.context import Value
from tfhost.ops.core.limits import checked_shape
from tfhost.ops.core.operands import require_shape, rounded, widened
from tfhost.ops.core.registry import op
from tfhost.ops.core.static import Static
from tfhost.ops.sparse.layout import Sparse, check_bounds, fill_empty_rows, left_aligned

_INDEX = np.dtype(np.int64)


def splits_of(lengths: Sequence[int] | Array) -> Array:
    return np.concatenate([np.zeros(1, _INDEX), np.cumsum(lengths, dtype=_INDEX)])


def check_splits(splits: Array, count: int) -> None:
    if splits.ndim != 1 or not splits.size or splits[0] != 0 or (np.diff(splits) < 0).any():
        raise InvalidArgumentError("row splits must be a sorted vector that starts at 0")
    if splits[-1] != count:
        raise InvalidArgumentError(f"the row splits end at {splits[-1]}, and {count} values follow")


def _check_nested(splits: Sequence[Array], values: Array) -> None:
    counts = [inner.size - 1 for inner in splits[1:]] + [len(values)] if splits else []
    for level, count in zip(splits, counts, strict=True):
        check_splits(level, count)


@op("RaggedRange", shape=lambda *_: ((None,), (None,)))
def ragged_range(*bounds: Array, Tsplits: DType) -> tuple[Array, Array]:
    shapes = {bound.shape for bound in bounds} - {()}
    if len(shapes) > 1 or any(len(shape) > 1 for shape in shapes):
        raise InvalidArgumentError("starts, limits and deltas must be scalars or equal vectors")
    starts, limits, deltas = np.broadcast_arrays(*[widened(bound).ravel() for bound in bounds])
    if not deltas.all():
        raise InvalidArgumentError("a delta cannot be 0")
    spans = limits.astype(float) - starts if starts.dtype.kind == "i" else limits - starts
    lengths = np.ceil(spans / deltas).clip(0)
    checked_shape((lengths.sum(dtype=float), 2), _INDEX)
    rows, places = left_aligned(lengths)[0].T
    values = rounded(starts[rows] + places * deltas[rows], bounds[0])
    return splits_of(lengths.astype(_INDEX)).astype(Tsplits.numpy), values


def _take_rows(splits: Sequence[Array], values: Array, rows: Array) -> tuple[list[Array], Array]:
    taken = []
    for level in splits:
        lengths = level[rows + 1] - level[rows]
        checked_shape((lengths.sum(), 2), _INDEX)
        owners, places = left_aligned(lengths)[0].T
        rows = level[rows][owners] + places
        taken.append(splits_of(lengths).astype(level.dtype))
    checked_shape((len(rows), *values.shape[1:]), values.dtype)
    return taken, values[rows]


def _gathered_shape(
    _splits: object, values: Static, _indices: Static, *, OUTPUT_RAGGED_RANK: int
) -> tuple[list[Shape], Shape]:
    return [(None,)] * OUTPUT_RAGGED_RANK, values.shape and (None, *values.shape[1:])


@op("RaggedGather", shape=_gathered_shape)
def gather(
    splits: list[Array], values: Array, indices: Array, *, OUTPUT_RAGGED_RANK: int
) -> tuple[list[Array], Array]:
    _check_nested(splits, values)
    check_bounds(indices.reshape(-1, 1), [len(splits[0]) - 1])
    outer = [
        np.arange(np.prod(indices.shape[:axis]) + 1, dtype=splits[0].dtype) * indices.shape[axis]
        for axis in range(1, indices.ndim)
    ]
    inner, taken = _take_rows(splits, values, indices.ravel())
    levels = [*outer, *inner][indices.ndim == 0 :]
    if len(levels) != OUTPUT_RAGGED_RANK:
        raise InvalidArgumentError(f"OUTPUT_RAGGED_RANK must be {len(levels)} for these inputs")
    return levels, taken


def _filled_shape(_ids: Static, values: Static, rows: Static, _: Static) -> list[Shape]:
    return [(None,), (None,), (rows.as_int(),), values.dims(1)]


@op("RaggedFillEmptyRows", shape=_filled_shape)
def fill_empty(row_ids: Array, values: Array, rows: Array, default: Array) -> tuple[Array, ...]:
    indices, *others = fill_empty_rows(row_ids[:, None], values, rows[None], default)
    return indices[:, 0], *others


def _coordinates(splits: Sequence[Array]) -> tuple[Array, list[int]]:
    """The index of each flat value, and the smallest dense shape that holds them all."""
    indices, shape = np.arange(len(splits[0]) - 1)[:, None], [len(splits[0]) - 1]
    for level in splits:
        pairs, (_, longest) = left_aligned(np.diff(level))
        indices = np.concatenate([indices[pairs[:, 0]], pairs[:, 1:]], 1)
        shape.append(int(longest))
    return indices, shape


@op("RaggedTensorToSparse", shape=lambda *_: ((None, None), (None,), (None,)))
def to_sparse(splits: list[Array], values: Array) -> Sparse:
    _check_nested(splits, values)
    outer, shape = _coordinates(splits)
    inner = np.argwhere(np.ones(values.shape, bool))
    indices = np.concatenate([outer[inner[:, 0]], inner[:, 1:]], 1)
    return indices, values.ravel(), np.array([*shape, *values.shape[1:]], _INDEX)


def _as_splits(partitions: Sequence[Array], kinds: Sequence[str]) -> list[Array]:
    splits, rows = [], None
    for partition, kind in zip(partitions, kinds, strict=True):
        if kind == "FIRST_DIM_SIZE" and rows is None:
            (rows,) = checked_shape([partition.item()], _INDEX)
        elif kind == "VALUE_ROWIDS" and rows is not None:
            if (np.diff(partition, prepend=0, append=rows - 1) < 0).any() and partition.size:
                raise InvalidArgumentError(f"row ids must be sorted and in [0, {rows})")
            splits.append(splits_of(np.bincount(partition, minlength=rows)))
            rows = len(partition)
        elif kind == "ROW_SPLITS" and partition.size:
            splits.append(partition)
            rows = partition[-1]
        else:
            raise InvalidArgumentError(f"the row partitions {list(kinds)} are invalid")
    return splits


def _dense_shape(
    shape: Static, values: Static, *_: object, row_partition_types: tuple[str, ...]
) -> Shape:
    ragged_rank = sum(kind != "FIRST_DIM_SIZE" for kind in row_partition_types)
    if values.shape is None or shape.rank is None:
        return None
    natural = (None,) * (ragged_rank + 1) + values.shape[1:]
    if shape.rank == 0:
        return natural
    wanted = shape.as_ints() or (None,) * len(natural)
    return tuple(own if size == -1 else size for size, own in zip(wanted, natural, strict=True))


@op("RaggedTensorToTensor", shape=_dense_shape)
def to_tensor(
    shape: Array,
    values: Array,
    default: Array,
    partitions: list[Array],
    *,
    row_partition_types: tuple[str, ...],
) -> Array:
    splits = _as_splits(partitions, row_partition_types)
    _check_nested(splits, values)
    indices, sizes = _coordinates(splits)
    sizes += values.shape[1:]
    if shape.ndim:
        require_shape("shape", shape.shape, (len(sizes),))
        sizes = [own if size == -1 else size for size, own in zip(shape, sizes, strict=True)]
    require_shape("the values", values.shape[1:], sizes[len(splits) + 1 :])
    dense = np.empty(checked_shape(sizes, values.dtype), values.dtype)
    dense[...] = np.broadcast_to(default, values.shape[1:])
    inside = (indices < sizes[: len(splits) + 1]).all(1)
    dense[tuple(indices[inside].T)] = values[inside]
    return dense


@dataclass(frozen=True, slots=True)
class _Boxed:
    """A ragged tensor as one variant, so that a loop can carry it in a tensor list."""

    splits: list[Array]
    values: Array


@op("RaggedTensorToVariant", shape=lambda *_, batched_input: (None,) if batched_input else ())
def to_variant(splits: list[Array], values: Array, *, batched_input: bool) -> Value:
    _check_nested(splits, values)
    if not batched_input:
        return np.array(_Boxed(splits, values), object)
    if not splits:
        return np.fromiter((_Boxed([], values[row, ...]) for row in range(len(values))), object)
    rows = (_take_rows(splits, values, np.array([row])) for row in range(len(splits[0]) - 1))
    return np.fromiter((_Boxed(levels[1:], part) for levels, part in rows), object)


def _unboxed_shape(_: Static, *, output_ragged_rank: int) -> tuple[list[Shape], Shape]:
    return [(None,)] * output_ragged_rank, None


@op("RaggedTensorFromVariant", shape=_unboxed_shape)
def from_variant(
    encoded: Value, *, output_ragged_rank: int, Tvalues: DType, Tsplits: DType
) -> tuple[list[Array], Array]:
    boxes = np.asarray(encoded, object)
    depth = output_ragged_rank - boxes.ndim
    # A batch of dense rows needs no splits for its last axis.
    is_dense = depth == -1
    for box in boxes.flat:
        if not isinstance(box, _Boxed) or len(box.splits) != max(depth, 0):
            raise InvalidArgumentError(f"the variants are not of ragged rank {max(depth, 0)}")
        if box.values.dtype != Tvalues.numpy:
            raise InvalidArgumentError(f"the variants hold {box.values.dtype}, not {Tvalues}")
    if boxes.ndim == 0:
        return [level.astype(Tsplits.numpy) for level in boxes.item().splits], boxes.item().values
    parts: list[_Boxed] = list(boxes.flat)
    lengths = [np.full(np.prod(boxes.shape[:i]), boxes.shape[i]) for i in range(1, boxes.ndim)]
    if not is_dense:
        lengths.append(np.array([len(p.splits[0]) - 1 if depth else len(p.values) for p in parts]))
    for level in range(depth):
        lengths.append(np.array([n for part in parts for n in np.diff(part.splits[level])]))
    splits = [splits_of(level).astype(Tsplits.numpy) for level in lengths]
    if not parts:
        return splits, np.empty(0, Tvalues.numpy)
    arrays = [part.values for part in parts]
    if is_dense:
        return splits, np.stack(arrays)
    return splits, np.concatenate([array for array in arrays if len(array)] or arrays[:1])
