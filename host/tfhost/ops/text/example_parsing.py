"""Parsing `Example` and `SequenceExample` records into dense, sparse and ragged tensors."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from tfhost.errors import InvalidArgumentError
from tfhost.graph import dtypes
from tfhost.graph.attrs import Attrs, ShapeAttr, to_text
from tfhost.graph.dtypes import Array, DType
from tfhost.graph.tensors import Shape, format_shape
from tfhost.ops.core.context import KernelContext, RuleContext
from tfhost.ops.core.limits import checked_shape
from tfhost.ops.core.registry import op
from tfhost.ops.core.static import Static
from tfhost.ops.sparse.layout import Sparse, left_aligned
from tfhost.ops.sparse.ragged import splits_of

_LISTS = {dtypes.string: "bytes_list", dtypes.float32: "float_list", dtypes.int64: "int64_list"}


def _parse(serialized: Array, message_name: str) -> list[Any]:
    from tfhost.graph.protos import example_pb2

    if serialized.ndim > 1:
        raise InvalidArgumentError(f"records must be a scalar or vector: {list(serialized.shape)}")
    records = []
    for index, data in enumerate(serialized.flat):
        try:
            records.append(getattr(example_pb2, message_name).FromString(data))
        except DecodeError:
            raise InvalidArgumentError(
                f"record {index} is not a serialized {message_name}: {data[:40]!r}"
            ) from None
    return records


def _values(feature: Any, key: str, dtype: DType) -> Sequence[Any] | None:
    kind = None if feature is None else feature.WhichOneof("kind")
    if kind is None:
        return None
    if kind != _LISTS[dtype]:
        raise InvalidArgumentError(f"feature {key!r} should hold {dtype}, and has a {kind}")
    values: Sequence[Any] = getattr(feature, kind).value
    return values


def _flat(rows: Iterable[Sequence[Any]], dtype: DType) -> Array:
    return np.array([value for row in rows for value in row], dtype.numpy)


def _zeros(shape: Iterable[int], dtype: DType) -> Array:
    blank = b"" if dtype is dtypes.string else 0
    return np.full(checked_shape(shape, dtype.numpy), blank, dtype.numpy)


def _check_count(values: Sequence[Any], shape: Sequence[int], key: str, record: int) -> None:
    if len(values) != math.prod(shape):
        raise InvalidArgumentError(
            f"feature {key!r} of record {record} has {len(values)} values, "
            f"and its shape is {list(shape)}"
        )


def _known(shape: Shape, key: str) -> tuple[int, ...]:
    if shape is None or None in shape:
        raise InvalidArgumentError(f"feature {key!r} cannot have shape {format_shape(shape)}")
    return tuple(size for size in shape if size is not None)


class _Features:
    """The feature maps of a batch of records, or of a single one if `batch` is ()."""

    def __init__(self, maps: list[Any], batch: tuple[int, ...]) -> None:
        self._maps, self._batch = maps, batch

    def _rows(self, key: str, dtype: DType) -> list[Sequence[Any]]:
        return [_values(features.get(key), key, dtype) or () for features in self._maps]

    def sparse(self, key: str, dtype: DType) -> Sparse:
        rows = self._rows(key, dtype)
        indices, shape = left_aligned([len(row) for row in rows])
        return indices[:, not self._batch :], _flat(rows, dtype), shape[not self._batch :]

    def ragged(self, key: str, dtype: DType, splits_dtype: DType) -> tuple[Array, Array]:
        rows = self._rows(key, dtype)
        splits = splits_of([len(row) for row in rows]).astype(splits_dtype.numpy)
        return _flat(rows, dtype), splits if self._batch else splits[:0]

    def dense(self, key: str, default: Array, declared: ShapeAttr) -> Array:
        if declared.dims and declared.dims[0] is None:
            return self._padded(key, default, _known(declared.dims[1:], key))
        dtype, shape = dtypes.from_numpy(default.dtype), _known(declared.dims, key)
        if default.size and default.shape != shape:
            raise InvalidArgumentError(f"the default of {key!r} must have shape {list(shape)}")
        rows: list[Sequence[Any]] = []
        for record, features in enumerate(self._maps):
            values = _values(features.get(key), key, dtype)
            if values is None and not default.size:
                raise InvalidArgumentError(f"feature {key!r} is required; record {record} lacks it")
            rows.append(default.ravel().tolist() if values is None else values)
            _check_count(rows[-1], shape, key, record)
        return _flat(rows, dtype).reshape(self._batch + shape)

    def _padded(self, key: str, padding: Array, element: tuple[int, ...]) -> Array:
        if padding.size != 1:
            raise InvalidArgumentError(f"feature {key!r} needs a single value to pad with")
        dtype, stride = dtypes.from_numpy(padding.dtype), math.prod(element)
        rows = self._rows(key, dtype)
        for record, row in enumerate(rows):
            _check_count(row, (len(row) // stride, *element), key, record)
        indices, shape = left_aligned([len(row) for row in rows])
        result = np.full(checked_shape(shape, padding.dtype), padding.reshape(()), padding.dtype)
        result[tuple(indices.T)] = _flat(rows, dtype)
        return result.reshape(*self._batch, shape[1] // stride, *element)


class _FeatureLists:
    """Likewise for the feature lists of sequence examples."""

    def __init__(self, maps: list[Any], batch: tuple[int, ...]) -> None:
        self._maps, self._batch = maps, batch

    def _steps(self, key: str, dtype: DType) -> tuple[list[Sequence[Any]], list[int]]:
        """The values at every step of every record, and each record's number of steps."""
        lists = [lists[key].feature if key in lists else () for lists in self._maps]
        steps = [_values(feature, key, dtype) or () for steps in lists for feature in steps]
        return steps, [len(steps) for steps in lists]

    def sparse(self, key: str, dtype: DType) -> Sparse:
        steps, lengths = self._steps(key, dtype)
        outer, outer_shape = left_aligned(lengths)
        inner, inner_shape = left_aligned([len(step) for step in steps])
        indices = np.concatenate([outer[inner[:, 0]], inner[:, 1:]], 1)
        shape = np.append(outer_shape, inner_shape[1])
        return indices[:, not self._batch :], _flat(steps, dtype), shape[not self._batch :]

    def ragged(self, key: str, dtype: DType, splits_dtype: DType) -> tuple[Array, ...]:
        steps, lengths = self._steps(key, dtype)
        splits = [splits_of(lengths), splits_of([len(step) for step in steps])]
        return _flat(steps, dtype), *[level.astype(splits_dtype.numpy) for level in splits]

    def dense(
        self, key: str, dtype: DType, declared: ShapeAttr, is_optional: bool
    ) -> tuple[Array, Array]:
        if not is_optional and any(key not in lists for lists in self._maps):
            raise InvalidArgumentError(f"feature list {key!r} is required, and a record lacks it")
        element = _known(declared.dims, key)
        steps, lengths = self._steps(key, dtype)
        indices, shape = left_aligned(lengths)
        for step, record in zip(steps, indices[:, 0], strict=True):
            _check_count(step, element, key, record)
        result = _zeros((*shape, *element), dtype)
        result[tuple(indices.T)] = _flat(steps, dtype).reshape(len(steps), *element)
        counts = np.array(lengths, np.int64).reshape(self._batch)
        return result.reshape(*self._batch, shape[1], *element), counts


def _keys(given: Any) -> list[str]:
    """Keys come as one tensor, a list of scalar tensors, or an attribute."""
    items = given.ravel() if isinstance(given, np.ndarray) else given
    return [
        key if isinstance(key, str) else to_text(np.asarray(key, object).item()) for key in items
    ]


def _for_each(parse: Any, keys: Any, *settings: Sequence[Any]) -> list[Any]:
    names = _keys(keys)
    if any(len(setting) != len(names) for setting in settings):
        raise InvalidArgumentError(f"the keys {names} do not match their types and shapes")
    return list(map(parse, names, *settings))


def _unzipped(results: Sequence[Sequence[Array]], width: int) -> list[list[Array]]:
    return [[result[part] for result in results] for part in range(width)]


def _feature_outputs(
    features: _Features, keys: Sequence[Any], defaults: list[Array], attrs: Attrs, prefix: str = ""
) -> list[list[Array]]:
    """`keys` are the sparse, the dense and, for the ops that have them, the ragged ones."""
    sparse = _for_each(features.sparse, keys[0], attrs[f"{prefix}sparse_types"])
    dense = _for_each(features.dense, keys[1], defaults, attrs[f"{prefix}dense_shapes"])
    outputs = [*_unzipped(sparse, 3), dense]
    if len(keys) > 2:
        types = attrs[f"{prefix}ragged_value_types"], attrs[f"{prefix}ragged_split_types"]
        outputs += _unzipped(_for_each(features.ragged, keys[2], *types), 2)
    return outputs


def _examples(serialized: Array) -> _Features:
    records = _parse(serialized, "Example")
    return _Features([record.features.feature for record in records], serialized.shape)


def _sparse_shapes(count: int, rank: int | None) -> list[list[Shape]]:
    return [[(None, rank)] * count, [(None,)] * count, [(rank,)] * count]


def _feature_shapes(batch: Shape, attrs: Attrs, prefix: str = "") -> list[list[Shape]]:
    rank = None if batch is None else len(batch) + 1
    shapes = _sparse_shapes(len(attrs[f"{prefix}sparse_types"]), rank)
    shapes.append(
        [None if batch is None else batch + s.dims for s in attrs[f"{prefix}dense_shapes"]]
    )
    if (ragged := attrs.get(f"{prefix}ragged_value_types")) is not None:
        shapes += [[(None,)] * len(ragged)] * 2
    return shapes


def _example_shape(serialized: Static, *_: object, ctx: RuleContext) -> list[list[Shape]]:
    return _feature_shapes(serialized.shape, ctx.node.attrs)


@op("ParseExample", "ParseExampleV2", shape=_example_shape)
def parse_example(
    serialized: Array, _names: Array, *inputs: Any, ctx: KernelContext
) -> list[list[Array]]:
    if ctx.node.op == "ParseExample" and serialized.ndim != 1:
        raise InvalidArgumentError(f"the records must be a vector, not {list(serialized.shape)}")
    *keys, defaults = inputs
    return _feature_outputs(_examples(serialized), keys, defaults, ctx.node.attrs)


@op("ParseSingleExample", shape=_example_shape)
def parse_single(
    serialized: Array, defaults: list[Array], *, ctx: KernelContext
) -> list[list[Array]]:
    if serialized.ndim:
        raise InvalidArgumentError(f"the record must be a scalar, not {list(serialized.shape)}")
    attrs = ctx.node.attrs
    keys = attrs["sparse_keys"], attrs["dense_keys"]
    return _feature_outputs(_examples(serialized), keys, defaults, attrs)


def _sequence_outputs(
    serialized: Array,
    context_keys: Sequence[Any],
    list_keys: Sequence[Any],
    optional: Sequence[bool],
    defaults: list[Array],
    attrs: Attrs,
) -> list[list[Array]]:
    records = _parse(serialized, "SequenceExample")
    context = _Features([record.context.feature for record in records], serialized.shape)
    lists = _FeatureLists([r.feature_lists.feature_list for r in records], serialized.shape)
    outputs = _feature_outputs(context, context_keys, defaults, attrs, "context_")
    sparse = _for_each(lists.sparse, list_keys[0], attrs["feature_list_sparse_types"])
    settings = attrs["feature_list_dense_types"], attrs["feature_list_dense_shapes"], optional
    outputs += _unzipped(sparse, 3) + _unzipped(_for_each(lists.dense, list_keys[1], *settings), 2)
    if len(list_keys) > 2:
        types = attrs["feature_list_ragged_value_types"], attrs["feature_list_ragged_split_types"]
        outputs += _unzipped(_for_each(lists.ragged, list_keys[2], *types), 3)
    return outputs


def _sequence_shape(serialized: Static, *_: object, ctx: RuleContext) -> list[list[Shape]]:
    attrs, batch = ctx.node.attrs, serialized.shape
    shapes = _feature_shapes(batch, attrs, "context_")
    rank = None if batch is None else len(batch) + 2
    shapes += _sparse_shapes(len(attrs["feature_list_sparse_types"]), rank)
    elements = attrs["feature_list_dense_shapes"]
    shapes.append([None if batch is None else (*batch, None, *shape.dims) for shape in elements])
    if ctx.node.op != "ParseSingleSequenceExample":
        shapes.append([batch] * len(elements))
    if (ragged := attrs.get("feature_list_ragged_value_types")) is not None:
        shapes += [[(None,)] * len(ragged)] * 3
    return shapes


@op("ParseSequenceExampleV2", shape=_sequence_shape)
def parse_sequence_v2(
    serialized: Array, _names: Array, *inputs: Any, ctx: KernelContext
) -> list[list[Array]]:
    *keys, optional, defaults = inputs
    flags = optional.ravel().tolist()
    return _sequence_outputs(serialized, keys[:3], keys[3:], flags, defaults, ctx.node.attrs)


@op("ParseSequenceExample", shape=_sequence_shape)
def parse_sequence(
    serialized: Array, _names: Array, defaults: list[Array], *, ctx: KernelContext
) -> list[list[Array]]:
    attrs = ctx.node.attrs
    context_keys = attrs["context_sparse_keys"], attrs["context_dense_keys"]
    list_keys = attrs["feature_list_sparse_keys"], attrs["feature_list_dense_keys"]
    optional = [key in attrs["feature_list_dense_missing_assumed_empty"] for key in list_keys[1]]
    return _sequence_outputs(serialized, context_keys, list_keys, optional, defaults, attrs)


@op("ParseSingleSequenceExample", shape=_sequence_shape)
def parse_single_sequence(
    serialized: Array, optional_keys: Array, *inputs: Any, ctx: KernelContext
) -> list[list[Array]]:
    *keys, defaults, _name = inputs
    optional = [key in _keys(optional_keys) for key in _keys(keys[3])]
    outputs = _sequence_outputs(serialized, keys[:2], keys[2:], optional, defaults, ctx.node.attrs)
    return outputs[:-1]
