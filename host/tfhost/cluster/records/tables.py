"""Reads the files whose values have types: JSON Lines and Parquet."""

from __future__ import annotations

import contextlib
import io
import json
import re
from collections.abc import Callable, Iterator
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from tfhost.cluster.records.blocks import BLOCK_BYTES, BLOCK_ROWS, Block
from tfhost.cluster.records.cells import read_json
from tfhost.cluster.records.columns import Columns
from tfhost.cluster.records.fields import find_column
from tfhost.errors import InvalidArgumentError

# PyArrow builds nested values by recursion, with no limit of its own.
_MAX_NESTING = 100
_JSON_STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"?')


def read_parquet(file: IO[bytes], columns: Columns) -> Iterator[Block]:
    fields = columns.fields
    parquet = pyarrow.parquet.ParquetFile(file, buffer_size=BLOCK_BYTES, pre_buffer=False)
    header = parquet.schema_arrow.names
    fields.check(header)
    used = {i for found in fields.match(header).values() for i in found}
    kept = {name: header[find_column(name, header) or 0] for name in fields.options.keep}
    names = [name for i, name in enumerate(header) if i in used or name in kept.values()]
    for group in range(parquet.num_row_groups):
        size = parquet.metadata.row_group(group)
        rows = min(BLOCK_ROWS, BLOCK_BYTES * size.num_rows // max(size.total_byte_size, 1) + 1)
        for batch in parquet.iter_batches(rows, [group], names, use_threads=False):
            block = Block(len(batch), kept={name: batch[own] for name, own in kept.items()})
            yield columns.fill(block, batch)


def read_json_lines(open_stream: Callable[[], Any], columns: Columns) -> Iterator[Block]:
    with open_stream() as stream:
        encoding = columns.fields.options.encoding or json.detect_encoding(stream.read(4))
    with io.TextIOWrapper(open_stream(), encoding, "surrogateescape") as text:
        first = 1
        while data := (text.read(BLOCK_BYTES) + text.readline()).encode(errors="surrogateescape"):
            chunk = io.BytesIO(data).readlines()
            if first == 1 and chunk[0].lstrip().startswith(b"["):
                raise InvalidArgumentError(
                    "it is a JSON array; JSON Lines has an object on each line"
                )
            numbers = [first + i for i, line in enumerate(chunk) if not line.isspace()]
            lines = [chunk[n - first] for n in numbers]
            first += len(chunk)
            if lines:
                yield from _json_blocks(lines, numbers, columns)


def _json_blocks(lines: list[bytes], numbers: list[int], columns: Columns) -> Iterator[Block]:
    """PyArrow reads all lines or none, so halving finds those that are bad or of other types."""
    block = Block(len(lines), lines=np.array(numbers))
    try:
        table = _parse_json(lines)
    except (pa.ArrowException, ValueError, OverflowError) as error:
        if half := len(lines) // 2:
            yield from _json_blocks(lines[:half], numbers[:half], columns)
            yield from _json_blocks(lines[half:], numbers[half:], columns)
            return
        reason = re.sub(r"^JSON parse error: |\.? in row \d+$", "", str(error))
        block.errors[0] = f"it is not a JSON object that can be read: {reason}"
        table = None
    header = table.schema.names if table else []
    for name in columns.fields.options.keep:
        position = find_column(name, header)
        kept: Any = [None] * len(lines) if position is None else table.column(position)
        if position is not None and pa.types.is_floating(kept.type):
            # PyArrow makes floats of whole numbers that are large, or stand among floats.
            with contextlib.suppress(ValueError):
                kept = [json.loads(line).get(header[position]) for line in lines]
        block.kept[name] = kept
    yield block if table is None else columns.fill(block, table)


def _parse_json(lines: list[bytes]) -> Any:
    if not all(line.lstrip().startswith(b"{") for line in lines):
        raise ValueError("it does not start with '{'")
    data = b"".join(lines)
    data.decode()
    if any(_nesting(lines[i]) > _MAX_NESTING for i in _with_many_brackets(data, lines)):
        raise ValueError(f"it is nested more than {_MAX_NESTING} deep")
    try:
        table = read_json(data)
    except pa.ArrowInvalid:
        if b"NaN" not in data and b"Infinity" not in data:
            raise
        # Python writes these, and PyArrow's parser may refuse them.
        return pa.RecordBatch.from_struct_array(pa.array(list(map(json.loads, lines))))
    # PyArrow takes a text that looks like a date for one, and its spelling would be lost.
    schema = pa.schema(_with_texts(pa.struct(table.schema)))
    table = table if schema == table.schema else read_json(data, explicit_schema=schema)
    if len(table) != len(lines):
        raise ValueError("it must hold one object")
    if not table.num_columns:
        return pa.record_batch({"": pa.nulls(len(lines))})
    return table.combine_chunks().to_batches()[0]


def _with_many_brackets(data: bytes, lines: list[bytes]) -> Any:
    """The positions of the lines that could be nested too deep."""
    marks = np.frombuffer(data, np.uint8)
    opened = np.flatnonzero((marks == ord("[")) | (marks == ord("{")))
    ends = np.cumsum([0, *map(len, lines)])
    return np.flatnonzero(np.diff(np.searchsorted(opened, ends)) > _MAX_NESTING)


def _nesting(line: bytes) -> int:
    marks = np.frombuffer(_JSON_STRING.sub(b"", line), np.uint8)
    steps = np.isin(marks, list(b"[{")).astype(int) - np.isin(marks, list(b"]}"))
    return int(np.cumsum(steps).max(initial=0))


def _with_texts(kind: Any) -> Any:
    if pa.types.is_list(kind):
        return pa.list_(_with_texts(kind.value_type))
    if pa.types.is_struct(kind):
        return pa.struct([(each.name, _with_texts(each.type)) for each in kind])
    return pa.string() if pa.types.is_timestamp(kind) else kind
