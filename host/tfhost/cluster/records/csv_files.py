"""Reads CSV files as people save them. The header is the row that names what the model takes."""

from __future__ import annotations

import codecs
import contextlib
import csv
import heapq
import io
import itertools
import json
import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from tfhost.cluster.records.blocks import BLOCK_BYTES, Block
from tfhost.cluster.records.cells import UNDECODED, Spelling, as_text, may_hold
from tfhost.cluster.records.columns import Columns
from tfhost.cluster.records.fields import Fields, find_column
from tfhost.errors import InvalidArgumentError
from tfhost.graph import dtypes

_DELIMITERS = ",;\t|"
# For a file of one column, where a comma belongs to the cell.
_NO_DELIMITER = "\x1f"
_ROWS_ABOVE_HEADER, _SAMPLED_ROWS = 50, 2000
_NUMBERS_THAT_DECIDE = 200
_NUMERAL = re.compile(r"[-+\N{MINUS SIGN}]?(\d[\d.,]*|[.,]\d+)([eE][-+]?\d+)?")
# 1.234 and 1,234 are each a thousand times more in one country than in another.
_AMBIGUOUS = re.compile(r"\D?[1-9]\d{0,2}[.,]\d{3}")


class _Layout(NamedTuple):
    header: list[str]
    delimiter: str
    # Down to the header's last.
    lines: int


def read_csv(open_stream: Callable[[], Any], columns: Columns) -> Iterator[Block]:
    fields = columns.fields
    with open_stream() as stream:
        start = stream.read(BLOCK_BYTES)
    # It tells UTF-8, UTF-16 and UTF-32 apart by the first bytes of any text.
    encoding = fields.options.encoding or json.detect_encoding(start)
    sample = start.decode(encoding, "replace").removeprefix("\ufeff")
    if not sample.strip():
        raise InvalidArgumentError("it is empty, and needs a header that names its columns")
    layout = _find_layout(sample, fields)
    fields.check(layout.header)
    body = [
        cells
        for cells, line in _rows(sample, layout.delimiter, _SAMPLED_ROWS)
        if line > layout.lines
    ]
    if not body and len(start) < BLOCK_BYTES and len(sample.splitlines()) <= layout.lines:
        return
    spelling = Spelling(
        fields.options.decimal
        or _decimal_mark(body[: -1 if len(start) == BLOCK_BYTES else None], layout, fields),
        len(layout.header) > 1 and all(name.startswith(" ") for name in layout.header[1:]),
    )
    kept = {name: find_column(name, layout.header) for name in fields.options.keep}
    with open_stream() as stream:
        for block, table in _tables(_as_utf8(stream, encoding), layout):
            # A kept column stays text, so that an id such as 007 is not changed.
            block.kept = {name: as_text(table.column(i), spelling) for name, i in kept.items()}
            yield columns.fill(block, table, spelling)


def _rows(sample: str, delimiter: str, count: int) -> Iterator[tuple[list[str], int]]:
    """The first rows, each with the line on which it ends."""
    reader = csv.reader(io.StringIO(sample, newline=""), delimiter=delimiter)
    # PyArrow reports whatever is wrong when it gets there.
    with contextlib.suppress(csv.Error):
        for cells in itertools.islice(reader, count):
            yield cells, reader.line_num


def _find_layout(sample: str, fields: Fields) -> _Layout:
    candidates = [
        _Layout(cells, delimiter, line)
        for delimiter in _DELIMITERS
        for cells, line in _rows(sample, delimiter, _ROWS_ABOVE_HEADER)
    ]

    def merit(each: _Layout) -> tuple[int, int, int]:
        return fields.score(each.header), sum(map(bool, each.header)), -each.lines

    best = max(candidates, key=merit, default=_Layout([], ",", 0))
    if not fields.score(best.header):
        # The message lists the first row, which is most likely meant as the header.
        best = min(
            candidates or [best],
            key=lambda each: (not any(each.header), each.lines, -len(each.header)),
        )
    return best._replace(delimiter=_NO_DELIMITER) if len(best.header) == 1 else best


def _decimal_mark(rows: list[list[str]], layout: _Layout, fields: Fields) -> str | None:
    """What the numbers in the first rows show, if they agree."""
    matched = fields.match(layout.header)
    positions = [i for f, found in matched.items() if f.dtype is not dtypes.string for i in found]
    cells = (row[i].strip() for row in rows if len(row) == len(layout.header) for i in positions)
    marks, doubtful = {".": 0, ",": 0}, None
    for cell in filter(_NUMERAL.fullmatch, cells):
        found = [mark for mark in cell if mark in marks]
        if _AMBIGUOUS.fullmatch(cell):
            is_usual = found == ["."] and layout.delimiter != ";"
            doubtful = doubtful or (None if is_usual else cell)
        elif found:
            # A mark that comes twice groups digits, so the other is the decimal one.
            marks[found[-1] if found.count(found[-1]) == 1 else ",."[found[-1] == ","]] += 1
            if sum(marks.values()) == _NUMBERS_THAT_DECIDE:
                break
    if any(marks.values()):
        return max(marks, key=marks.__getitem__)
    if doubtful:
        raise InvalidArgumentError(
            f"in a number such as {doubtful}, the mark may come before decimals or thousands; "
            "give --decimal . or --decimal ,"
        )
    return None


def _tables(stream: Any, layout: _Layout) -> Iterator[tuple[Block, Any]]:
    """Without the empty rows, and with a row of nulls for each that has too few or many cells."""
    names = [str(i) for i in range(len(layout.header))]
    # PyArrow leaves these out, and may report them before it yields the rows above them.
    uneven: list[tuple[int, int, str]] = []

    def set_aside(row: Any) -> str:
        heapq.heappush(uneven, (row.number, row.actual_columns, row.text))
        return "skip"

    def batches() -> Iterator[Any]:
        try:
            yield from pyarrow.csv.open_csv(
                stream,
                pyarrow.csv.ReadOptions(
                    use_threads=False,
                    block_size=BLOCK_BYTES,
                    skip_rows=layout.lines,
                    column_names=names,
                ),
                pyarrow.csv.ParseOptions(
                    delimiter=layout.delimiter,
                    newlines_in_values=True,
                    ignore_empty_lines=False,
                    invalid_row_handler=set_aside,
                ),
                pyarrow.csv.ConvertOptions(
                    column_types=dict.fromkeys(names, pa.string()),
                    check_utf8=False,
                    null_values=[""],
                    strings_can_be_null=True,
                    quoted_strings_can_be_null=False,
                ),
            )
        except pa.ArrowInvalid as error:
            if "straddl" not in str(error):
                raise
            raise InvalidArgumentError(
                f"a row after line {line - 1} has a quote that is never closed, "
                f"or is longer than {BLOCK_BYTES >> 20} MiB"
            ) from None
        yield pa.record_batch([pa.array([], pa.string())] * len(names), names)

    number = line = layout.lines + 1
    for batch in batches():
        count, refused = len(batch), {}
        while uneven and uneven[0][0] <= number + count:
            at, cells, text = heapq.heappop(uneven)
            refused[at - number] = cells, text
            count += 1
        if refused:
            is_refused = np.isin(np.arange(count), list(refused))
            batch = batch.take(pa.array(np.cumsum(~is_refused) - 1, mask=is_refused))
        heights, is_empty = _survey(batch)
        for row, (_, text) in refused.items():
            heights[row] += text.count("\n")
            is_empty[row] = not text.replace(layout.delimiter, "").strip()
        places = np.cumsum(~is_empty) - 1
        errors = {
            int(places[row]): f"it has {cells} cells, and the header has {len(names)}"
            for row, (cells, _) in refused.items()
            if not is_empty[row]
        }
        lines = (line + np.cumsum(heights) - heights)[~is_empty]
        number, line = number + count, line + heights.sum()
        if len(lines):
            batch = batch.filter(~is_empty) if is_empty.any() else batch
            yield Block(len(lines), errors=errors, lines=lines), batch.rename_columns(layout.header)


def _survey(batch: Any) -> tuple[Any, Any]:
    """How many lines each row takes, and whether it is empty."""
    heights, is_empty = np.ones(len(batch), int), np.ones(len(batch), bool)
    # Where there is one column, "" is how a writer tells an empty text from an empty row.
    blank = r"^\s*$" if batch.num_columns > 1 else r"^\s+$"
    for column in batch.columns:
        if may_hold(column, "\n"):
            heights += pc.count_substring(column, "\n").fill_null(0).to_numpy()
        if is_empty.any():
            is_empty &= pc.match_substring_regex(column, blank).fill_null(True).to_numpy(False)
    return heights, is_empty


def _as_utf8(stream: Any, encoding: str) -> Any:
    """PyArrow's own decoding would fail the whole file for one bad byte."""
    codecs.register_error("tfhost.mark", lambda error: (UNDECODED, getattr(error, "end", 0)))
    decoder = codecs.getincrementaldecoder(encoding)("tfhost.mark")
    return pa.TransformInputStream(
        stream, lambda data: decoder.decode(bytes(data), not data).encode()
    )
