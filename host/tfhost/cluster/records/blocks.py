"""What passes from a file's reader to the model, and from the model to the writer."""

from __future__ import annotations

import importlib.util
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tfhost.errors import FailedPreconditionError
from tfhost.graph.dtypes import Array

# A block ends at whichever comes first. Converting one costs the same for few rows as for many.
BLOCK_ROWS, BLOCK_BYTES = 4096, 1 << 20


@dataclass(frozen=True)
class Options:
    format: str = "jsonl"
    keep: Sequence[str] = ()
    # The columns of an input or a feature that has none of its own name.
    columns: Mapping[str, Sequence[str]] = field(default_factory=dict)
    batch_size: int = 256
    encoding: str | None = None
    decimal: str | None = None


class Batch(NamedTuple):
    """Inputs or outputs by name. The first axis of each has an item for each of the `rows`."""

    rows: Array
    arrays: dict[str, Array]


@dataclass
class Block:
    """Rows that follow each other in a file, counted from 0. Each is in a batch or has an error."""

    count: int
    batches: list[Batch] = field(default_factory=list)
    errors: dict[int, str] = field(default_factory=dict)
    # Each is a list, or an Arrow array.
    kept: dict[str, Any] = field(default_factory=dict)
    # The line on which each row starts, in a text file.
    lines: Array | None = None


@dataclass
class Tally:
    """How one file went."""

    rows: int = 0
    bad_rows: int = 0
    errors: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def require_pyarrow() -> None:
    if importlib.util.find_spec("pyarrow") is None:
        raise FailedPreconditionError(
            "CSV, JSON Lines and Parquet files need PyArrow: "
            "install tfhost with its 'tables' extra, or pip install pyarrow"
        )
