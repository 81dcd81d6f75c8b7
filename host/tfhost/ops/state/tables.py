"""Lookup tables. A table's handle is the table itself."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Self

import numpy as np

from tfhost import _program
from tfhost.errors import FailedPreconditionError, InvalidArgumentError, UnimplementedError
from tfhost.graph import dtypes
from tfhost.graph.attrs import to_bytes, to_text
from tfhost.graph.dtypes import Array, DType
from tfhost.graph.tensors import Shape
from tfhost.ops.core.context import KernelContext, RuleContext, Value
from tfhost.ops.core.limits import checked_shape
from tfhost.ops.core.registry import op
from tfhost.ops.core.static import Static, no_outputs, scalar
from tfhost.ops.text.codecs import parse_number
from tfhost.ops.text.strings import one_string

_LINE_NUMBER = -1
_WHOLE_LINE = -2


class Table(_program.Table):
    """The executor holds its entries, and looks keys up without calling Python."""

    key_dtype: DType
    value_dtype: DType
    _value_shape: tuple[int, ...]
    _is_static: bool
    # The keys that mark unused buckets, in a checkpoint of TensorFlow's dense table.
    reserved_keys: Sequence[Array] = ()

    def __new__(
        cls, key_dtype: DType, value_dtype: DType, value_shape: tuple[int, ...], is_static: bool
    ) -> Self:
        if key_dtype.is_handle or value_dtype.is_handle:
            raise UnimplementedError("a table can hold only numbers and strings")
        checked_shape(value_shape, value_dtype.numpy)
        table = super().__new__(cls, key_dtype.number, value_dtype.number, value_shape, is_static)
        table.key_dtype, table.value_dtype = key_dtype, value_dtype
        table._value_shape, table._is_static = value_shape, is_static
        return table

    def find(self, keys: Array, default: Array) -> Array:
        self._check_types(keys, default)
        checked_shape(keys.shape + self._value_shape, default.dtype)
        return self._find(keys, default)

    def export(self) -> tuple[Array, Array]:
        with self.lock:
            return self._keys(), self._values()

    def load(self, keys: Array, values: Array) -> None:
        if self.reserved_keys:
            keys, values = keys.ravel(), values.reshape(keys.size, *self._value_shape)
        loaded = Table(self.key_dtype, self.value_dtype, self._value_shape, False)
        loaded.insert(keys, values)
        for key in self.reserved_keys:
            loaded.remove(key)
        size = loaded.size()
        if self._is_static and size < keys.size:
            _refuse_conflicts(keys, values, loaded.find(keys, values))
        if not self._take(loaded) and size != self.size():
            raise FailedPreconditionError("the table is already initialized with other data")

    def insert(self, keys: Array, values: Array) -> None:
        self._check_change(keys, values)
        self._insert(keys, values)

    def remove(self, keys: Array) -> None:
        self._check_change(keys)
        self._remove(keys)

    def _check_change(self, *keys_and_values: Array) -> None:
        if self._is_static:
            raise UnimplementedError("a static table cannot be changed")
        self._check_types(*keys_and_values)

    def _check_types(self, *keys_and_values: Array) -> None:
        expected = (("keys", self.key_dtype), ("values", self.value_dtype))
        for given, (name, dtype) in zip(keys_and_values, expected, strict=False):
            if given.dtype != dtype.numpy:
                raise InvalidArgumentError(
                    f"the table's {name} are {dtype}, not {dtypes.from_numpy(given.dtype)}"
                )


def _refuse_conflicts(keys: Array, values: Array, stored: Array) -> None:
    # A NaN differs from itself.
    for i in np.flatnonzero((values != stored) & ((values == values) | (stored == stored)))[:1]:
        raise FailedPreconditionError(
            f"the key {keys.item(i)!r} has {values.item(i)!r} and also {stored.item(i)!r}"
        )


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
        attrs = ctx.node.attrs
        shape = attrs["value_shape"].dims if "value_shape" in attrs else ()
        if shape is None or None in shape:
            raise InvalidArgumentError("a table's value_shape must be fully known")
        made = Table(attrs["key_dtype"], attrs["value_dtype"], shape, "Mutable" not in ctx.node.op)
        made.reserved_keys = [key.copy() for key in reserved_keys]
        return made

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
