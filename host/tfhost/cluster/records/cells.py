"""Converts one column of an Arrow table to a field's type, and finds the cells that do not fit."""

from __future__ import annotations

import base64
import binascii
import contextlib
import json
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from tfhost.cluster.records.fields import Field
from tfhost.errors import InvalidArgumentError
from tfhost.execute.array_files import parse_literal
from tfhost.graph import dtypes
from tfhost.graph.arrays import as_array
from tfhost.graph.dtypes import Array, DType
from tfhost.graph.model import TensorInfo
from tfhost.graph.structure import Ref

# Stands for bytes of a CSV file that could not be decoded. Unicode keeps it out of all text.
UNDECODED = "\ufffe"
_NO_VALUE = ["", "NA", "N/A", "n/a", "#N/A", "#NA", "NULL", "null", "None"]
_LISTS = (pa.ListType, pa.LargeListType, pa.FixedSizeListType)
_TEXTS = (pa.string(), pa.large_string(), pa.string_view())
_BYTES = (pa.binary(), pa.large_binary(), pa.binary_view())
_decode_json = json.JSONDecoder().decode


class Spelling(NamedTuple):
    """How a CSV file writes its values. All its cells arrive as strings."""

    # None if nothing has shown which. A point is then taken as one, and a comma is refused.
    decimal: str | None = None
    # Whether a space follows each delimiter.
    is_spaced: bool = False


class Cells(NamedTuple):
    """The values of a column, flat. A row that has none is empty, absent or bad."""

    # Strings stay in an Arrow array, since a Python object for each costs more than all the rest.
    values: Any
    counts: Array
    # Each row's shape, padded with -1.
    shapes: Array

    @property
    def splits(self) -> Array:
        return np.concatenate([[0], np.cumsum(self.counts)])

    def buffers(self) -> tuple[Any, ...]:
        """The column as `_records.pack` takes it."""
        if isinstance(self.values, np.ndarray):
            return self.splits, self.values
        _validity, offsets, data = self.values.buffers()
        start, count = self.values.offset, len(self.values)
        return self.splits + start, data, np.frombuffer(offsets, np.int64, start + count + 1)


def read_cells(
    column: Any, name: str, field: Field, spelling: Spelling | None, errors: dict[int, str]
) -> Cells:
    """Arrow converts all cells or none, so the bad ones are found by halving."""

    def parts(start: int, count: int) -> list[Cells]:
        array = column.slice(start, count)
        try:
            return [_flatten(_parse(array, field, spelling) if spelling else array, field.dtype)]
        except (pa.ArrowException, InvalidArgumentError, binascii.Error) as error:
            if count > 1:
                return parts(start, count // 2) + parts(start + count // 2, count - count // 2)
            errors.setdefault(start, f"column {name!r}: {_explain(array, field, spelling, error)}")
            return [_flatten(pa.nulls(1), field.dtype)]

    found = parts(0, len(column))
    if len(found) == 1:
        return found[0]
    depth = max(each.shapes.shape[1] for each in found)
    shapes = [np.pad(s, [(0, 0), (0, depth - s.shape[1])], constant_values=-1) for *_, s in found]
    values, counts, _ = zip(*found, strict=True)
    return Cells(_joined(values), np.concatenate(counts), np.concatenate(shapes))


def side_by_side(columns: Sequence[Cells]) -> Cells:
    """A vector for each row, of its values in all the columns."""
    rows = np.concatenate([np.repeat(np.arange(len(c.counts)), c.counts) for c in columns])
    values = _joined([each.values for each in columns]).take(np.argsort(rows, kind="stable"))
    counts = np.sum([each.counts for each in columns], 0)
    return Cells(values, counts, np.where(counts, counts, -1)[:, None])


def _joined(parts: Sequence[Any]) -> Any:
    return np.concatenate(parts) if isinstance(parts[0], np.ndarray) else pa.concat_arrays(parts)


def may_hold(column: Any, text: str) -> bool:
    """Looks for the first byte of `text` in all cells at once, far quicker than in each."""
    return text.encode()[:1] in bytes(column.buffers()[2] or b"")


def as_text(column: Any, spelling: Spelling) -> Any:
    """The cells of a CSV column that is used as text."""
    if may_hold(column, UNDECODED) and pc.any(pc.match_substring(column, UNDECODED)).as_py():
        raise InvalidArgumentError(
            "its bytes are not in the expected encoding; give --encoding, such as cp1252"
        )
    return pc.utf8_ltrim(column, " ") if spelling.is_spaced else column


def _explain(cell: Any, field: Field, spelling: Spelling | None, error: Exception) -> str:
    if not isinstance(error, pa.ArrowException):
        return str(error)
    value, hint = cell[0].as_py(), ""
    if spelling and field.dtype.is_floating and ("." if spelling.decimal == "," else ",") in value:
        hint = f" with the decimal mark {spelling.decimal or '.'!r}, which --decimal sets"
    return f"{repr(value)[:80]} is not a valid {field.dtype}{hint}"


# --- The cells of a CSV file ---


def _parse(column: Any, field: Field, spelling: Spelling) -> Any:
    if field.dtype is not dtypes.string:
        return _parse_numbers(column, field, spelling.decimal)
    text = as_text(column, spelling)
    is_one = set(field.shape or ()) <= {1}
    if is_one and not field.is_sequence:
        # An empty cell is a text too, unless the model has a default for it.
        return text.fill_null("") if field.is_required else _without(text, [""])
    return _parse_lists(_without(text, [""]), field)


def _parse_numbers(text: Any, field: Field, decimal: str | None) -> Any:
    if decimal != ",":
        try:
            return text.cast(_arrow_type(field.dtype))
        except pa.ArrowInvalid:
            pass
    text = _without(pc.utf8_trim_whitespace(text), _NO_VALUE)
    if pc.any(pc.starts_with(text, "[")).as_py():
        return _parse_lists(text, field, decimal)
    grouping = {",": r"[. \x{a0}\x{202f}']", ".": r"[, \x{a0}\x{202f}']"}.get(decimal or "")
    if grouping:
        is_grouped = rf"^[-+]?[1-9]\d{{0,2}}({grouping}\d{{3}})+([{decimal}]\d*)?$"
        plain = pc.replace_substring_regex(text, grouping, "")
        text = pc.if_else(pc.match_substring_regex(text, is_grouped), plain, text)
    if decimal == ",":
        # A point that is left is no decimal mark, and must not be read as one.
        text = pc.replace_substring(pc.replace_substring(text, ".", "?"), ",", ".")
    text = pc.replace_substring(text, "\N{MINUS SIGN}", "-")
    if field.dtype is not dtypes.bool_:
        for word, digit in (("true", "1"), ("false", "0")):
            text = pc.replace_substring_regex(text, f"(?i)^{word}$", digit)
    if not field.dtype.is_floating:
        # A spreadsheet or pandas writes 3.0 for a whole number.
        text = pc.replace_substring_regex(text, r"^\+?(-?\d+)(\.0*)?$", r"\1")
    return text.cast(_arrow_type(field.dtype))


def _parse_lists(text: Any, field: Field, decimal: str | None = None) -> Any:
    """A cell such as [1, 2] or ['a', 'b'] is a list, and any other is a list of one."""
    with contextlib.suppress(pa.ArrowInvalid):
        return _parse_flat_lists(text, field.dtype)
    info = TensorInfo(Ref(field.name), field.dtype, ())

    def parse(cell: str | None) -> Any:
        if cell is None:
            return None
        if cell.startswith("["):
            try:
                return _decode_json(cell)
            except (ValueError, RecursionError):
                value = parse_literal(cell, info)
            return value if isinstance(value, list) else [value]
        if field.dtype is dtypes.string:
            return [cell]
        return _parse_numbers(pa.array([cell]), field, decimal).to_pylist()

    try:
        return pa.array(list(map(parse, text.to_pylist())))
    except OverflowError as error:
        raise InvalidArgumentError(str(error)) from None


def _parse_flat_lists(text: Any, dtype: DType) -> Any:
    """The usual case, in which each cell is a JSON list: Arrow reads them all as one file."""
    if not pc.all(pc.starts_with(text, "[")).as_py():
        raise pa.ArrowInvalid("a cell is not a list")
    lines = pc.binary_join_element_wise('{"":', text.fill_null("null"), "}\n", "")
    data = lines.buffers()[2].slice(0, pc.sum(pc.binary_length(lines)).as_py())
    schema = pa.schema(
        {"": pa.list_(pa.string() if dtype is dtypes.string else _arrow_type(dtype))}
    )
    table = read_json(data, explicit_schema=schema, unexpected_field_behavior="error")
    if len(table) != len(text):
        raise pa.ArrowInvalid("a cell holds more than a list")
    return table.column(0).combine_chunks()


def read_json(data: Any, **parsing: Any) -> Any:
    reading = pyarrow.json.ReadOptions(use_threads=False, block_size=len(data) + 1)
    return pyarrow.json.read_json(pa.py_buffer(data), reading, pyarrow.json.ParseOptions(**parsing))


def _without(text: Any, blanks: list[str]) -> Any:
    is_blank = pc.is_in(text, pa.array(blanks))
    return pc.if_else(is_blank, None, text) if is_blank.true_count else text


# --- Typed columns ---


def _flatten(array: Any, dtype: DType) -> Cells:
    count = len(array)
    owners = np.arange(count)
    if array.null_count:
        owners, array = owners[array.is_valid().to_numpy(False)], array.drop_null()
    sizes = []
    while isinstance(array.type, _LISTS):
        lengths = pc.list_value_length(array).to_numpy()
        sizes.append(np.full(count, -1))
        sizes[-1][owners] = lengths
        if (sizes[-1][owners] != lengths).any():
            raise InvalidArgumentError("its rows differ in length")
        owners, array = np.repeat(owners, lengths), array.flatten()
        if array.null_count:
            raise InvalidArgumentError("its list holds a null")
    shapes = np.array(sizes, np.int64).reshape(len(sizes), count).T
    return Cells(_convert(array, dtype), np.bincount(owners, minlength=count), shapes)


def _convert(array: Any, dtype: DType) -> Any:
    if not len(array):
        return (
            pa.array([], pa.large_binary()) if dtype is dtypes.string else np.empty(0, dtype.numpy)
        )
    if isinstance(array.type, pa.DictionaryType):
        array = array.dictionary_decode()
    kind = array.type
    is_text = kind in _TEXTS or pa.types.is_decimal(kind)
    is_number = pa.types.is_integer(kind) or pa.types.is_boolean(kind)
    if dtype is not dtypes.string:
        if is_text:
            array = array.cast(pa.string()).cast(_arrow_type(dtype))
        if is_text or is_number or pa.types.is_floating(kind):
            return as_array(array.to_numpy(False), dtype)
    elif isinstance(kind, pa.StructType) and kind == pa.struct({"b64": pa.string()}):
        encoded = array.flatten()[0].fill_null("?").cast(pa.binary()).to_pylist()
        return pa.array(
            [base64.b64decode(each, validate=True) for each in encoded], pa.large_binary()
        )
    elif kind in _BYTES or isinstance(kind, pa.FixedSizeBinaryType) or kind in _TEXTS:
        return array.cast(pa.large_binary())
    elif is_text or is_number or pa.types.is_date(kind):
        return _convert(array.cast(pa.string()), dtype)
    raise InvalidArgumentError(f"it needs {dtype} values, and holds {kind}")


def _arrow_type(dtype: DType) -> Any:
    is_plain = dtype.numpy.kind in "biu" or dtype is dtypes.float32
    return pa.from_numpy_dtype(dtype.numpy) if is_plain else pa.float64()
