"""Writes each row's kept columns and outputs, or its error, in the order of the input."""

from __future__ import annotations

import contextlib
import json
import math
from collections.abc import Mapping, Sequence
from typing import IO, Any

import numpy as np

from tfhost.cluster.records.blocks import Batch, Block
from tfhost.errors import InvalidArgumentError
from tfhost.execute.array_files import json_value
from tfhost.graph import dtypes
from tfhost.graph.dtypes import Array
from tfhost.graph.model import TensorInfo

_ROW_GROUP_ROWS, _ROW_GROUP_BYTES = 1 << 16, 16 << 20


def _json_value(value: Any) -> Any:
    """A kept column may also hold dates and decimals."""
    return json_value(value) if isinstance(value, bytes | complex) else str(value)


_encode = json.JSONEncoder(default=_json_value).encode


class JsonLinesWriter:
    def __init__(
        self, stream: IO[bytes], keep: Sequence[str], outputs: Mapping[str, TensorInfo], error: str
    ) -> None:
        self._stream = stream
        self._good, self._bad = _template([*keep, *outputs]), _template([*keep, error])

    def write(self, block: Block, results: Sequence[Batch]) -> None:
        kept = [
            np.array(list(map(_encode, _as_list(each))), object) for each in block.kept.values()
        ]
        lines = np.empty(block.count, object)
        for rows, arrays in results:
            columns = [*(each[rows].tolist() for each in kept), *map(_encode_rows, arrays.values())]
            lines[rows] = [self._good % values for values in zip(*columns, strict=True)]
        for row, error in block.errors.items():
            lines[row] = self._bad % (*(each[row] for each in kept), _encode(error))
        self._stream.write("".join(lines.tolist()).encode())

    def finish(self) -> None:
        """Nothing is held back."""

    def close(self) -> None:
        """It holds nothing but the caller's stream."""


def _template(names: Sequence[str]) -> str:
    return "{" + ", ".join(_encode(name).replace("%", "%%") + ": %s" for name in names) + "}\n"


def _as_list(column: Any) -> list[Any]:
    return column if isinstance(column, list) else column.to_pylist()


def _encode_rows(array: Array) -> list[str]:
    # Python prints finite numbers, and lists of them, as JSON does and several times as fast.
    is_plain = array.dtype.kind in "iu" or (array.dtype.kind == "f" and np.isfinite(array).all())
    return list(map(repr if is_plain else _encode, array.tolist()))


class ParquetWriter:
    """The first row group sets the types. It waits for a row that has outputs."""

    def __init__(
        self, stream: IO[bytes], keep: Sequence[str], outputs: Mapping[str, TensorInfo], error: str
    ) -> None:
        self._stream, self._keep, self._outputs, self._error = stream, keep, outputs, error
        self._file: Any = None
        self._tables: list[Any] = []
        self._rows = self._bytes = 0
        self._has_outputs = False

    def write(self, block: Block, results: Sequence[Batch]) -> None:
        import pyarrow as pa

        places = np.full(block.count, -1)
        rows = np.concatenate([places[:0], *(each.rows for each in results)])
        places[rows] = np.arange(len(rows))
        order = pa.array(places, mask=places < 0)
        try:
            columns = {name: _as_column(each) for name, each in block.kept.items()}
            for name in self._outputs:
                parts = [_as_column(each.arrays[name]) for each in results]
                columns[name] = _joined(parts).take(order) if parts else pa.nulls(block.count)
            errors = list(map(block.errors.get, range(block.count)))
            self._tables.append(pa.table(columns | {self._error: pa.array(errors, pa.string())}))
            self._rows += block.count
            self._bytes += self._tables[-1].nbytes
            self._has_outputs |= bool(results)
        except (pa.ArrowException, OverflowError) as error:
            raise _unwritable(error) from None
        if self._has_outputs and (self._rows >= _ROW_GROUP_ROWS or self._bytes >= _ROW_GROUP_BYTES):
            self._flush()

    def finish(self) -> None:
        if not (self._file or self._tables):
            self.write(Block(0, kept={name: [] for name in self._keep}), [])
        if self._tables:
            self._flush()

    def close(self) -> None:
        if self._file:
            self._file.close()

    def _flush(self) -> None:
        import pyarrow as pa
        import pyarrow.parquet

        try:
            table = pa.concat_tables(self._tables, promote_options="permissive")
            self._file = self._file or pyarrow.parquet.ParquetWriter(self._stream, table.schema)
            self._file.write_table(table.cast(self._file.schema))
        except pa.ArrowException as error:
            raise _unwritable(error) from None
        self._tables, self._rows, self._bytes = [], 0, 0


def _unwritable(error: Exception) -> InvalidArgumentError:
    return InvalidArgumentError(
        f"its results do not fit Parquet's columns ({error}); give --format jsonl"
    )


def _joined(parts: list[Any]) -> Any:
    import pyarrow as pa

    if len({part.type for part in parts}) == 1:
        return pa.chunked_array(parts)
    tables = [pa.table({"": part}) for part in parts]
    return pa.concat_tables(tables, promote_options="permissive").column(0)


def _as_column(values: Any) -> Any:
    """An item for each row, in nested lists. Bytes become strings if they are UTF-8."""
    import pyarrow as pa

    if not isinstance(values, np.ndarray | list):
        return values
    shape: tuple[int, ...] = (len(values),)
    if isinstance(values, list):
        column = pa.array(values)
    elif values.dtype == object:
        shape, column = values.shape, pa.array(values.ravel(), pa.binary())
    else:
        dtype = dtypes.from_numpy(values.dtype)
        if dtype.is_complex:
            values = np.stack([values.real, values.imag], -1)
        elif dtype.is_floating and values.itemsize < 4:
            values = values.astype(np.float32)
        shape, column = values.shape, pa.array(values.ravel())
    if column.type == pa.binary():
        with contextlib.suppress(pa.ArrowInvalid):
            column = column.cast(pa.string())
    for axis in range(len(shape) - 1, 0, -1):
        offsets = np.arange(math.prod(shape[:axis]) + 1) * shape[axis]
        column = pa.ListArray.from_arrays(pa.array(offsets, pa.int32()), column)
    return column
