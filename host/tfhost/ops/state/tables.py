"""Lookup tables. A table's handle is the table itself."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from tfhost.errors import FailedPreconditionError, InvalidArgumentError, UnimplementedError
from tfhost.graph import dtypes
from tfhost.graph.attrs import Attrs, to_bytes, to_text
from tfhost.graph.dtypes import Array, DType
from tfhost.graph.tensors import Shape
from tfhost.ops.core.context import KernelContext, RuleContext, Value
from tfhost.ops.core.limits import checked_shape
from tfhost.ops.core.locks import Lock
from tfhost.ops.core.operands import require_shape
from tfhost.ops.core.registry import op
from tfhost.ops.core.static import Static, no_outputs, scalar
from tfhost.ops.text.codecs import parse_number
from tfhost.ops.text.strings import one_string

_LINE_NUMBER = -1
_WHOLE_LINE = -2


class Table:
    """A table that can change at any time."""

    def __init__(self, attrs: Attrs, reserved_keys: tuple[Any, ...] = ()) -> None:
        self.key_dtype: DType = attrs["key_dtype"]
        self.value_dtype: DType = attrs["value_dtype"]
        self.value_shape = attrs["value_shape"].dims if "value_shape" in attrs else ()
        if self.value_shape is None or None in self.value_shape:
            raise InvalidArgumentError("a table's value_shape must be fully known")
        # The keys that mark unused buckets, in a checkpoint of TensorFlow's dense table.
        self._reserved_keys = reserved_keys
        self._entries: dict[Any, Any] = {}
        self._lock = Lock()

    def size(self) -> int:
        return len(self._entries)

    def find(self, keys: Array, default: Array) -> Array:
        self._check_types(keys, default)
        shape = checked_shape(keys.shape + self.value_shape, default.dtype)
        if default.shape != shape:
            require_shape("default_value", default.shape, self.value_shape)
        fallbacks = np.broadcast_to(default, shape).reshape(keys.size, *self.value_shape).tolist()
        with self._lock:
            found = list(map(self._entries.get, keys.ravel().tolist(), fallbacks))
        return np.array(found, default.dtype).reshape(shape)

    def export(self) -> tuple[Array, Array]:
        with self._lock:
            keys, values = list(self._entries), list(self._entries.values())
        shape = (len(keys), *self.value_shape)
        return np.array(keys, self.key_dtype.numpy), np.array(
            values, self.value_dtype.numpy
        ).reshape(shape)

    def load(self, keys: Array, values: Array) -> None:
        if self._reserved_keys:
            keys, values = keys.ravel(), values.reshape(keys.size, *self.value_shape)
        entries = dict(self._pairs(keys, values))
        for key in self._reserved_keys:
            entries.pop(key, None)
        with self._lock:
            self._entries = entries

    def insert(self, keys: Array, values: Array) -> None:
        with self._lock:
            self._entries.update(self._pairs(keys, values))

    def remove(self, keys: Array) -> None:
        self._check_types(keys)
        with self._lock:
            for key in keys.ravel().tolist():
                self._entries.pop(key, None)

    def _pairs(self, keys: Array, values: Array) -> Iterator[tuple[Any, Any]]:
        self._check_types(keys, values)
        require_shape("the values", values.shape, keys.shape + self.value_shape)
        rows = values.reshape(keys.size, *self.value_shape)
        return zip(keys.ravel().tolist(), rows.tolist(), strict=True)

    def _check_types(self, *keys_and_values: Array) -> None:
        expected = (("keys", self.key_dtype), ("values", self.value_dtype))
        for given, (name, dtype) in zip(keys_and_values, expected, strict=False):
            if given.dtype != dtype.numpy:
                raise InvalidArgumentError(
                    f"the table's {name} are {dtype}, not {dtypes.from_numpy(given.dtype)}"
                )


class StaticTable(Table):
    """A table that is filled once."""

    _is_filled = False

    def find(self, keys: Array, default: Array) -> Array:
        if not self._is_filled:
            raise FailedPreconditionError("the table is not initialized")
        return super().find(keys, default)

    def load(self, keys: Array, values: Array) -> None:
        entries: dict[Any, Any] = {}
        for key, value in self._pairs(keys, values):
            earlier = entries.setdefault(key, value)
            if earlier is not value and earlier != value:
                raise FailedPreconditionError(f"the key {key!r} has {earlier!r} and also {value!r}")
        with self._lock:
            if not self._is_filled:
                self._entries, self._is_filled = entries, True
            elif len(entries) != len(self._entries):
                raise FailedPreconditionError("the table is already initialized with other data")

    def insert(self, keys: Array, values: Array) -> None:
        raise UnimplementedError("a static table cannot be changed")

    def remove(self, keys: Array) -> None:
        raise UnimplementedError("a static table cannot be changed")


def _table(handle: Value) -> Table:
    if not isinstance(handle, Table):
        raise InvalidArgumentError("the handle is not a lookup table")
    return handle


def _handle_shape(*_: Static, value_shape: Shape = (), ctx: RuleContext) -> Static:
    """The handle's content is one value. An old handle is a container's and a table's name."""
    is_resource = ctx.node.op.endswith("V2") or ctx.node.op.startswith("Anonymous")
    return Static(shape=() if is_resource else (2,), content=Static(shape=value_shape))


@op(
    "HashTable",
    "HashTableV2",
    "AnonymousHashTable",
    "MutableHashTable",
    "MutableHashTableV2",
    "AnonymousMutableHashTable",
    "MutableHashTableOfTensors",
    "MutableHashTableOfTensorsV2",
    "AnonymousMutableHashTableOfTensors",
    "MutableDenseHashTable",
    "MutableDenseHashTableV2",
    "AnonymousMutableDenseHashTable",
    shape=_handle_shape,
)
def table(*reserved_keys: Array, ctx: KernelContext) -> Table:
    if any(key.ndim for key in reserved_keys):
        raise UnimplementedError("a table's keys must be scalars")

    def create() -> Table:
        kind = Table if "Mutable" in ctx.node.op else StaticTable
        return kind(ctx.node.attrs, tuple(key.item() for key in reserved_keys))

    return create() if ctx.node.op.startswith("Anonymous") else ctx.shared("table", create)


def _found_shape(handle: Static, keys: Static, default: Static) -> Shape:
    value_shape = handle.content.shape if handle.content else () if default.shape == () else None
    return None if keys.shape is None or value_shape is None else keys.shape + value_shape


@op("LookupTableFind", "LookupTableFindV2", shape=_found_shape)
def find(handle: Value, keys: Array, default: Array) -> Array:
    return _table(handle).find(keys, default)


@op("LookupTableSize", "LookupTableSizeV2", shape=scalar)
def size(handle: Value) -> np.int64:
    return np.int64(_table(handle).size())


@op("LookupTableExport", "LookupTableExportV2", shape=lambda _: ((None,), None))
def export(handle: Value) -> tuple[Array, Array]:
    return _table(handle).export()


@op(
    "LookupTableImport",
    "LookupTableImportV2",
    "InitializeTable",
    "InitializeTableV2",
    shape=no_outputs,
)
def load(handle: Value, keys: Array, values: Array) -> None:
    _table(handle).load(keys, values)


@op("LookupTableInsert", "LookupTableInsertV2", shape=no_outputs)
def insert(handle: Value, keys: Array, values: Array) -> None:
    _table(handle).insert(keys, values)


@op("LookupTableRemoveV2", shape=no_outputs)
def remove(handle: Value, keys: Array) -> None:
    _table(handle).remove(keys)


def _column(lines: list[bytes], index: int, dtype: DType, delimiter: bytes, offset: int) -> Array:
    if index == _LINE_NUMBER:
        return np.arange(len(lines), dtype=np.int64) + offset
    fields = lines
    if index != _WHOLE_LINE:
        rows = [line.split(delimiter) for line in lines]
        for number, row in enumerate(rows, 1):
            if len(row) <= index:
                raise InvalidArgumentError(f"line {number} has no column {index}")
        fields = [row[index] for row in rows]
    if dtype is dtypes.string:
        return np.array(fields, object)
    return np.array([parse_number(field, dtype) for field in fields], dtype.numpy)


@op("InitializeTableFromTextFile", "InitializeTableFromTextFileV2", shape=no_outputs)
def load_text_file(
    handle: Value,
    filename: Array,
    *,
    key_index: int,
    value_index: int,
    vocab_size: int,
    delimiter: str,
    offset: int,
    ctx: KernelContext,
) -> None:
    target, uri = _table(handle), to_text(one_string("filename", filename))
    text = ctx.runtime.read_file(uri).replace(b"\r\n", b"\n").removesuffix(b"\r")
    lines = text.removesuffix(b"\n").split(b"\n") if text else []
    if len(lines) < vocab_size:
        raise InvalidArgumentError(f"{uri} has {len(lines)} lines, and vocab_size is {vocab_size}")
    lines = lines if vocab_size == -1 else lines[:vocab_size]
    if b"" in lines:
        raise InvalidArgumentError(f"line {lines.index(b'') + 1} of {uri} is empty")
    try:
        keys = _column(lines, key_index, target.key_dtype, to_bytes(delimiter), offset)
        values = _column(lines, value_index, target.value_dtype, to_bytes(delimiter), offset)
    except InvalidArgumentError as error:
        raise error.within(uri) from None
    target.load(keys, values)
