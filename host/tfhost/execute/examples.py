"""Makes serialized `tf.Example`s from features given by name."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from tfhost.errors import InvalidArgumentError
from tfhost.execute.feeds import Feed
from tfhost.graph import Graph, dtypes
from tfhost.graph.arrays import as_array, copy_as_constant
from tfhost.graph.dtypes import DType
from tfhost.graph.features import Feature, Features, find_features
from tfhost.graph.model import TensorInfo
from tfhost.ops.core.context import Value

# For each type: the field of a Feature that holds it, and the Python type that needs no check.
_LISTS = {
    dtypes.string: ("bytes_list", bytes),
    dtypes.float32: ("float_list", float),
    dtypes.int64: ("int64_list", bool),
}


def pack_example(values: Mapping[str, Any], features: Features) -> bytes:
    """One record. A value is a scalar or nested lists; None leaves the feature out.

    Each value gets the type that the model parses, or its own if the model does not parse it.
    """
    from tfhost.graph.protos.example_pb2 import SequenceExample

    # Without feature lists, its bytes are an Example's.
    record = SequenceExample()
    for name, value in values.items():
        if value is None:
            continue
        feature = features.get(name)
        dtype = feature.dtype if feature else None
        try:
            if not (feature and feature.is_sequence):
                _fill(record.context.feature[name], value, dtype)
                continue
            if not isinstance(value, list | tuple | np.ndarray):
                raise InvalidArgumentError(f"it needs a list of steps, and was given {value!r}")
            steps = record.feature_lists.feature_list[name].feature
            for step in value:
                _fill(steps.add(), step, dtype)
        except InvalidArgumentError as error:
            raise error.within(f"feature {name!r}") from None
    for name, feature in features.items():
        if feature.is_required and values.get(name) is None:
            unknown = sorted(values.keys() - features.keys())[:5]
            hint = f"; the model does not read {', '.join(map(repr, unknown))}" if unknown else ""
            raise InvalidArgumentError(f"the feature {name!r} is required{hint}")
    return record.SerializeToString(deterministic=True)


def _fill(into: Any, value: Any, dtype: DType | None) -> None:
    if dtype is None:
        kind = copy_as_constant(value).dtype.kind
        dtype = {"O": dtypes.string, "f": dtypes.float32}.get(kind, dtypes.int64)
    field, plain = _LISTS[dtype]
    items = [value] if type(value) is plain else as_array(value, dtype).ravel().tolist()
    getattr(into, field).SetInParent()
    getattr(into, field).value.extend(items)


class StringFeed(Feed):
    """An input of strings. If the graph parses them as records, it also takes features by name."""

    def __init__(self, name: str, info: TensorInfo, graph: Graph) -> None:
        super().__init__(name, info)
        self._graph = graph

    @cached_property
    def features(self) -> Features:
        return find_features(self._graph, self.info.ref)

    def convert(self, value: Any) -> Value:
        first = value[0] if isinstance(value, list | tuple) and value else value
        if isinstance(first, Mapping) and self.features:
            value = self._pack(value)
        return super().convert(value)

    def _pack(self, value: Mapping[str, Any] | Sequence[Any]) -> Any:
        rows = _as_rows(value, self.features) if isinstance(value, Mapping) else value
        records = np.empty(len(rows), object)
        for index, row in enumerate(rows):
            try:
                is_named = isinstance(row, Mapping)
                records[index] = pack_example(row, self.features) if is_named else row
            except InvalidArgumentError as error:
                raise error.within(f"input {self.name!r}, example {index}") from None
        shape = self.info.shape
        if len(rows) == 1 and (shape == () or (shape is None and rows[0] is value)):
            return records.reshape(())
        return records.reshape(-1, *[1] * (len(shape or [None]) - 1))


def _as_rows(values: Mapping[str, Any], features: Features) -> list[Mapping[str, Any]]:
    """One example, unless the features of a fixed size show that each value is a column."""
    lengths = {len(v) if isinstance(v, list | tuple) else 1 for v in values.values()}
    count = lengths.pop() if len(lengths) == 1 else 1
    sizes = {name: _size(features[name]) for name in values if name in features}
    fixed = [np.array(values[n], object).size == count * size for n, size in sizes.items() if size]
    if count < 2 or not fixed or not all(fixed):
        return [values]
    return [dict(zip(values, row, strict=True)) for row in zip(*values.values(), strict=True)]


def _size(feature: Feature) -> int:
    """0 if the number of values is not fixed."""
    if feature.is_sequence or feature.shape is None:
        return 0
    return math.prod(size or 0 for size in feature.shape)
