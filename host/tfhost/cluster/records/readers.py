"""Chooses the reader for a file, and reads TFRecord files."""

from __future__ import annotations

from collections.abc import Generator, Iterator
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from tfhost import tfrecord
from tfhost.cluster.records.blocks import BLOCK_BYTES, BLOCK_ROWS, Batch, Block, require_pyarrow
from tfhost.cluster.records.fields import Fields, find_column
from tfhost.cluster.records.kinds import named_kind
from tfhost.errors import Error, InvalidArgumentError
from tfhost.fs import uri as uris
from tfhost.fs.router import Router
from tfhost.graph import dtypes

_COMPRESSIONS = {"gz": "gzip", "bz2": "bz2", "zst": "zstd", "lz4": "lz4"}


class Reader:
    """Reads one file."""

    def __init__(self, files: Router, source: str, fields: Fields) -> None:
        self._files, self._source, self._fields = files, source, fields
        self._columns: Any = None

    def never_found(self) -> list[str]:
        """The features that the file has no column for."""
        return self._columns.never_found() if self._columns else []

    def blocks(self) -> Generator[Block]:
        kind = named_kind(self._source) or self._kind_by_content()
        if kind.startswith("tfrecord"):
            yield from self._read_tfrecords()
            return
        columns = self._open_columns()
        import pyarrow as pa

        from tfhost.cluster.records import csv_files, tables

        def open_stream() -> Any:
            compression = _COMPRESSIONS.get(uris.file_name(self._source).rpartition(".")[2].lower())
            return pa.input_stream(self._files.open(self._source), compression)

        try:
            if kind == "parquet":
                with self._files.open(self._source) as file:
                    yield from tables.read_parquet(file, columns)
            elif kind in ("csv", "tsv"):
                yield from csv_files.read_csv(open_stream, columns)
            else:
                yield from tables.read_json_lines(open_stream, columns)
        except Error:
            raise
        except (pa.ArrowException, UnicodeError, OSError) as error:
            # PyArrow raises a plain OSError for damaged or wrongly compressed data.
            raise InvalidArgumentError(f"it cannot be read as {kind}: {error}") from None

    def _kind_by_content(self) -> str:
        start = self._files.read_file(self._source, 0, 12)
        if start.startswith(b"PAR1"):
            return "parquet"
        if start and not tfrecord.could_start_with(start):
            raise InvalidArgumentError(
                "it is not Parquet or TFRecord, and its name does not end in .csv, .tsv or .jsonl"
            )
        return "tfrecord"

    def _open_columns(self) -> Any:
        require_pyarrow()
        from tfhost.cluster.records.columns import Columns

        self._columns = self._columns or Columns(self._fields)
        return self._columns

    def _read_tfrecords(self) -> Iterator[Block]:
        """A model's only input takes the records as they are, unless they hold it as a feature."""
        inputs, keep = self._fields.inputs, self._fields.options.keep
        needed = [key for key in inputs if key not in inputs.defaults] or list(inputs)
        is_raw = len(needed) == 1 and inputs[needed[0]].dtype is dtypes.string
        for number, (block, records) in enumerate(self._tfrecord_blocks()):
            if is_raw and number == 0 and needed[0] not in inputs.features:
                is_raw = not any(self._fields.match(list(_features(records[0]) or ())).values())
            examples = list(map(_features, records)) if keep or not is_raw else []
            header = list(dict.fromkeys(name for each in examples for name in each or ()))
            for name in keep:
                position = find_column(name, header)
                own = name if position is None else header[position]
                found = [(each or {}).get(own) for each in examples]
                block.kept[name] = [each[0] if each and len(each) == 1 else each for each in found]
            if is_raw:
                rows = np.delete(np.arange(block.count), list(block.errors))
                shape = [1] * (len(inputs[needed[0]].shape or [None]) - 1)
                array = np.array(records, object)[rows].reshape(len(rows), *shape)
                block.batches = [Batch(rows, {needed[0]: array})]
            else:
                self._fill_by_name(block, examples, header)
            yield block

    def _fill_by_name(self, block: Block, examples: list[Any], header: list[str]) -> None:
        columns = self._open_columns()
        import pyarrow as pa

        for row, example in enumerate(examples):
            if example is None:
                block.errors.setdefault(row, "it is not a serialized tf.Example")
        table = {"": pa.nulls(block.count)}
        for position in sorted({i for found in self._fields.match(header).values() for i in found}):
            name = header[position]
            values = [(example or {}).get(name) for example in examples]
            kinds = [type(each[0]) for each in values if each]
            usual = max(dict.fromkeys(kinds), key=kinds.count, default=None)
            for row, each in enumerate(values):
                if each and type(each[0]) is not usual:
                    block.errors.setdefault(
                        row, f"its feature {name!r} is of another type than the others'"
                    )
                    values[row] = None
            table[name] = pa.array(values)
        columns.fill(block, pa.record_batch(table))

    def _tfrecord_blocks(self) -> Iterator[tuple[Block, list[bytes]]]:
        records: list[bytes] = []
        errors: dict[int, str] = {}
        size = 0

        def mark(cause: str) -> None:
            errors[len(records)] = cause

        for record in tfrecord.read_file(self._files, self._source, "auto", mark):
            records.append(record)
            size += len(record)
            if size >= BLOCK_BYTES or len(records) == BLOCK_ROWS:
                yield Block(len(records), errors=errors), records
                records, errors, size = [], {}, 0
        if records:
            yield Block(len(records), errors=errors), records


def _features(record: bytes) -> dict[str, list[Any]] | None:
    """None unless it is a tf.Example."""
    from tfhost.graph.protos.example_pb2 import Example

    try:
        features = Example.FromString(record).features.feature
    except DecodeError:
        return None
    kinds = {name: each.WhichOneof("kind") for name, each in features.items()}
    return {
        name: getattr(features[name], kind).value[:] for name, kind in sorted(kinds.items()) if kind
    }
