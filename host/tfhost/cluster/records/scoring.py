"""Runs a model over the rows of a file. A bad row never fails its neighbours."""

from __future__ import annotations

from collections.abc import Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from typing import IO

import numpy as np

from tfhost.cluster.records.blocks import Batch, Block, Options, Tally, require_pyarrow
from tfhost.cluster.records.fields import Fields, listed
from tfhost.cluster.records.readers import Reader
from tfhost.cluster.records.writers import JsonLinesWriter, ParquetWriter
from tfhost.errors import InvalidArgumentError, OutOfRangeError, ResourceExhaustedError
from tfhost.execute.model import Signature
from tfhost.fs.router import Router
from tfhost.graph.dtypes import Array

_BAD_ROWS_REPORTED = 1000
# Any other error is not the fault of a row, and fails the file.
_ROW_ERRORS = InvalidArgumentError, OutOfRangeError, ResourceExhaustedError


class Scorer:
    def __init__(self, signature: Signature, options: Options, *, reads_ahead: bool) -> None:
        self._signature, self._options, self._reads_ahead = signature, options, reads_ahead
        self._fields = Fields(signature.inputs, options)
        if options.format == "parquet":
            require_pyarrow()
        for name in options.keep:
            if name in signature.outputs:
                raise InvalidArgumentError(
                    f"{name!r} cannot be kept, since an output has that name"
                )
        for name, info in signature.outputs.items():
            if info.dtype and info.dtype.is_handle:
                raise InvalidArgumentError(f"output {name!r} is a handle, which cannot be saved")
        self._error_column = "error"
        while self._error_column in [*signature.outputs, *options.keep]:
            self._error_column = f"_{self._error_column}"

    def score(self, files: Router, source: str, stream: IO[bytes]) -> Tally:
        tally, reader = Tally(), Reader(files, source, self._fields)
        kind = ParquetWriter if self._options.format == "parquet" else JsonLinesWriter
        runs = _Runs(self._signature, self._options.batch_size)
        unseen = set(self._options.keep)
        with (
            closing(
                kind(stream, self._options.keep, self._signature.outputs, self._error_column)
            ) as writer,
            closing(
                _read_ahead(reader.blocks()) if self._reads_ahead else reader.blocks()
            ) as blocks,
        ):
            for block in blocks:
                results = [
                    each for batch in block.batches for each in runs.run(batch, block.errors)
                ]
                writer.write(block, results)
                _count(block, tally)
                unseen = {
                    n
                    for n in unseen
                    if isinstance(block.kept[n], list) and block.kept[n].count(None) == block.count
                }
            if unseen and tally.rows > tally.bad_rows:
                raise InvalidArgumentError(
                    f"no row has a value for {listed(sorted(unseen))} to keep"
                )
            writer.finish()
        if tally.bad_rows > len(tally.errors):
            more = tally.bad_rows - len(tally.errors)
            tally.errors.append(f"{more:,} more rows are bad; the output marks them all")
        if absent := reader.never_found():
            tally.warnings.append(f"it has no column for the optional {listed(absent)}")
        return tally


def _read_ahead(blocks: Generator[Block]) -> Generator[Block]:
    """Reads the next block while the model, which does not hold the GIL, runs on this one."""
    with closing(blocks), ThreadPoolExecutor(1) as pool:
        pending = pool.submit(next, blocks, None)
        while block := pending.result():
            pending = pool.submit(next, blocks, None)
            yield block


def _count(block: Block, tally: Tally) -> None:
    for row in sorted(block.errors)[: _BAD_ROWS_REPORTED - len(tally.errors)]:
        line = "" if block.lines is None else f" (line {block.lines[row]})"
        tally.errors.append(f"row {tally.rows + row + 1}{line}: {block.errors[row]}")
    tally.rows += block.count
    tally.bad_rows += len(block.errors)


class _Runs:
    """Cuts a batch to the size that the model takes, and gives each row its part of the results."""

    def __init__(self, signature: Signature, batch_size: int) -> None:
        self._signature, self._batch_size = signature, batch_size
        # The outputs whose first axis is not the batch's. Each row then needs a run of its own.
        self._whole: set[str] = set()
        # The inputs that have no batch axis.
        self._single = {key for key, info in signature.inputs.items() if info.shape == ()}
        self._is_probed = False

    def run(self, batch: Batch, errors: dict[int, str]) -> Iterator[Batch]:
        shapes = [self._signature.inputs[key].shape for key in batch.arrays]
        fixed = next((shape[0] for shape in shapes if shape and shape[0]), 0)
        if not (self._is_probed or fixed) and len(batch.rows):
            self._is_probed = self._probe(_part(batch, 0, 1))
        if not self._single.isdisjoint(batch.arrays):
            fixed = 1
            outputs = self._signature.outputs.items()
            self._whole = {name for name, info in outputs if (info.shape or ())[:1] != (1,)}
        start = 0
        while start < len(batch.rows):
            size = 1 if self._whole else fixed or self._batch_size
            yield from self._run_or_halve(_part(batch, start, start + size), fixed, errors)
            start += size

    def _probe(self, row: Batch) -> bool:
        """Learns from one row what the model's shapes leave open. Says whether the row ran."""
        # An output may be as long as one batch by chance, but hardly as long as two.
        if list(self._run_or_halve(row, 0, {})):
            return True
        # An input of unknown rank may want a scalar, as DecodeJpeg does.
        known = self._single
        self._single = known | {k for k in row.arrays if self._signature.inputs[k].shape is None}
        if self._single != known and list(self._run_or_halve(row, 0, {})):
            return True
        self._single = known
        return False

    def _run_or_halve(self, batch: Batch, fixed: int, errors: dict[int, str]) -> Iterator[Batch]:
        count = len(batch.rows)
        try:
            outputs = self._call(batch, fixed or count)
        except _ROW_ERRORS as error:
            if count == 1:
                errors[int(batch.rows[0])] = str(error)
                return
        else:
            self._whole.update(
                name for name, a in outputs.items() if a.shape[:1] != (fixed or count,)
            )
            if count == 1 or not self._whole:
                parts = {
                    name: a[None] if name in self._whole else a[:count]
                    for name, a in outputs.items()
                }
                yield Batch(batch.rows, parts)
                return
        yield from self._run_or_halve(_part(batch, 0, count // 2), fixed, errors)
        yield from self._run_or_halve(_part(batch, count // 2, count), fixed, errors)

    def _call(self, batch: Batch, size: int) -> dict[str, Array]:
        inputs = {}
        for key, array in batch.arrays.items():
            if key in self._single:
                inputs[key] = array[0, ...]
            else:
                # A model whose batch has a fixed size gets the rows over again.
                inputs[key] = (
                    array if len(array) == size else np.resize(array, (size, *array.shape[1:]))
                )
        return self._signature(**inputs)


def _part(batch: Batch, start: int, end: int) -> Batch:
    return Batch(batch.rows[start:end], {key: a[start:end] for key, a in batch.arrays.items()})
