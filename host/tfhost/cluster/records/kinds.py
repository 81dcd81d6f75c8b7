"""Tells a file of rows by its name."""

from __future__ import annotations

import re

from tfhost.fs import uri as uris

# A name may go on, as in train.csv.gz or train.tfrecord-00000-of-00008.
_SUFFIX = re.compile(r".*\.(csv|tsv|jsonl|ndjson|json|parquet|tfrecords?)(?![a-z])", re.IGNORECASE)


def named_kind(source: str) -> str | None:
    match = _SUFFIX.match(uris.file_name(source))
    return match[1].lower() if match else None
