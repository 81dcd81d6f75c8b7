"""Makes a model's inputs from the columns of an Arrow table."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from tfhost import _records
from tfhost.cluster.records.blocks import Batch, Block
from tfhost.cluster.records.cells import Cells, Spelling, read_cells, side_by_side
from tfhost.cluster.records.fields import Field, Fields, listed
from tfhost.errors import InvalidArgumentError
from tfhost.execute.examples import pack_example
from tfhost.graph.attrs import to_bytes
from tfhost.graph.dtypes import Array
from tfhost.graph.tensors import format_shape, shapes_are_compatible


class Columns:
    """Converts the tables of one file."""

    def __init__(self, fields: Fields) -> None:
        self.fields = fields
        self._header: list[str] | None = None
        self._matched: dict[Field, list[int]] = {}
        self._has_column: dict[Field, bool] = {}

    def never_found(self) -> list[str]:
        """The features that no table had, and so got the model's defaults."""
        return [each.name for each, had in self._has_column.items() if each.feature_of and not had]

    def fill(self, block: Block, table: Any, spelling: Spelling | None = None) -> Block:
        """Gives the block its batches, and the errors of the rows that are in none."""
        if (header := table.schema.names) != self._header:
            self._header, self._matched = header, self.fields.match(header)
            for field, found in self._matched.items():
                self._has_column[field] = self._has_column.get(field, False) or bool(found)
        errors, matched = block.errors, self._matched
        missing = [each.name for each, found in matched.items() if each.is_required and not found]
        if missing or not any(matched.values()):
            names = listed(missing or [each.name for each in matched])
            _refuse(errors, np.ones(block.count, bool), f"it has no value for {names}")
            return block

        cells: dict[Field, Cells] = {}
        steps: dict[Field, list[Any]] = {}
        for field, found in matched.items():
            if field.is_sequence and found and not spelling:
                steps[field] = table.column(found[0]).to_pylist()
            elif found:
                parts = [
                    read_cells(table.column(i), header[i], field, spelling, errors) for i in found
                ]
                cells[field] = parts[0] if len(parts) == 1 else side_by_side(parts)
                _check_counts(field, cells[field], errors)
                if field.is_sequence:
                    steps[field] = _nested(cells.pop(field))
        for key in dict.fromkeys(field.feature_of for field in matched):
            if key:
                field, cells[field] = self._pack(key, block, cells, steps)
        direct = {field: each for field, each in cells.items() if not field.feature_of}
        block.batches = list(_batches(direct, block))
        return block

    def _pack(
        self, key: str, block: Block, cells: Mapping[Field, Cells], steps: Mapping[Field, list[Any]]
    ) -> tuple[Field, Cells]:
        """The input's records, as if a column held them."""
        features, info = self.fields.inputs.features[key], self.fields.inputs[key]
        columns = [
            (to_bytes(f.name), *c.buffers()) for f, c in cells.items() if f.feature_of == key
        ]
        records = np.fromiter(_records.pack(tuple(columns), block.count), object, block.count)
        if lists := {name: each for name, each in features.items() if each.is_sequence}:
            for row in range(block.count):
                values = {f.name: column[row] for f, column in steps.items() if f.feature_of == key}
                try:
                    # Two messages that follow each other are read as one.
                    records[row] += pack_example(values, lists)
                except InvalidArgumentError as error:
                    block.errors.setdefault(row, str(error))
        assert info.dtype
        field = Field(key, info.dtype, info.shape and info.shape[1:], True)
        return field, Cells(records, np.ones(block.count, int), np.empty((block.count, 0), int))


def _refuse(errors: dict[int, str], is_bad: Array, message: str) -> None:
    for row in np.flatnonzero(is_bad).tolist():
        errors.setdefault(row, message)


def _check_counts(field: Field, cells: Cells, errors: dict[int, str]) -> None:
    is_absent = cells.counts == 0
    if not field.feature_of:
        _refuse(errors, is_absent & (cells.shapes < 0).all(1), f"the {field} has no value")
        return
    if field.is_required:
        _refuse(errors, is_absent, f"the {field} has no value")
    if not field.is_sequence and field.shape is not None and None not in field.shape:
        size = math.prod(each or 0 for each in field.shape)
        for row in np.flatnonzero(~is_absent & (cells.counts != size)).tolist():
            errors.setdefault(row, f"the {field} needs {size} values, not {cells.counts[row]}")


def _nested(cells: Cells) -> list[Any]:
    rows = zip(np.split(np.asarray(cells.values), cells.splits[1:-1]), cells.shapes, strict=True)
    return [row.reshape(shape[shape >= 0]).tolist() if row.size else None for row, shape in rows]


def _batches(columns: Mapping[Field, Cells], block: Block) -> Iterator[Batch]:
    """Rows of one shape go together. Padding the others would change what a model computes."""
    rows = np.delete(np.arange(block.count), list(block.errors))
    if not rows.size:
        return
    shapes = np.concatenate([each.shapes[rows] for each in columns.values()], 1)
    groups = [rows]
    if (shapes != shapes[0]).any():
        kinds = np.unique(shapes, axis=0, return_inverse=True)[1].ravel()
        groups = np.split(
            rows[np.argsort(kinds, kind="stable")], np.cumsum(np.bincount(kinds))[:-1]
        )
    flat = {field: (np.asarray(cells.values), cells.splits) for field, cells in columns.items()}
    for group in groups:
        arrays = {}
        try:
            for field, cells in columns.items():
                given = tuple(size for size in cells.shapes[group[0]].tolist() if size >= 0)
                values, splits = flat[field]
                if len(group) < block.count:
                    values = values[splits[group, None] + np.arange(math.prod(given))]
                arrays[field.name] = values.reshape(len(group), *_fitted(given, field))
        except InvalidArgumentError as error:
            block.errors.update(dict.fromkeys(group.tolist(), str(error)))
        else:
            yield Batch(group, arrays)


def _fitted(given: tuple[int, ...], field: Field) -> tuple[int, ...]:
    """A row's shape as the input takes it. A flat list fills any shape of its size."""
    if field.shape is None or shapes_are_compatible(given, field.shape):
        return given
    count, known = math.prod(given), math.prod(size for size in field.shape if size is not None)
    shape = tuple(count // max(known, 1) if size is None else size for size in field.shape)
    is_flat = len(given) <= 1 and field.shape.count(None) <= 1
    if is_flat and math.prod(shape) == count:
        return shape
    if field.shape[-1:] == (1,) and shapes_are_compatible(given, field.shape[:-1]):
        return (*given, 1)
    raise InvalidArgumentError(
        f"the {field} needs shape {format_shape(field.shape)} in each row, not {list(given)}"
    )
