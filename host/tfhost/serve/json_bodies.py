"""REST bodies: the limits on a request's JSON, and Serving's forms of a response."""

from __future__ import annotations

import base64
import json
import re
from typing import Any

import numpy as np
import orjson

from tfhost.errors import InvalidArgumentError, UnimplementedError
from tfhost.execute.array_files import parse_json
from tfhost.graph import dtypes
from tfhost.serve.admission import TooLargeError
from tfhost.serve.endpoint import Arrays

MAX_NESTING = 100
# Parsed, a value takes up to a hundred bytes, however short its text. So a body may hold only
# one value for this many bytes of the limit on its size.
BYTES_PER_VALUE = 16

# An unclosed string matches too, or the search would start again at each quote within it.
_STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"?', re.DOTALL)
_NOT_STRUCTURE = bytes(set(range(256)) - set(b"[]{},"))
_DEPTH_STEPS = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")


def parse_body(data: bytes, max_bytes: int) -> Any:
    limit = max(max_bytes // BYTES_PER_VALUE, 1 << 16)
    # Brackets and commas inside strings do not count, but it takes time to tell them apart.
    marks = data.translate(None, _NOT_STRUCTURE)
    if _count_values(marks) > limit or _depth(marks) > MAX_NESTING:
        marks = _STRING.sub(b"", data, count=2 * limit).translate(None, _NOT_STRUCTURE)
        if _depth(marks[: 2 * limit]) > MAX_NESTING:
            raise InvalidArgumentError(f"the request is nested more than {MAX_NESTING} deep")
        if _count_values(marks) > limit:
            raise TooLargeError(f"the request has more than {limit:,} values; send fewer at once")
    try:
        return parse_json(data)
    except InvalidArgumentError as error:
        raise error.within("the request's body") from None


def _count_values(marks: bytes) -> int:
    return len(marks) - marks.count(b"]") - marks.count(b"}")


def _depth(marks: bytes) -> int:
    steps = np.frombuffer(marks.translate(_DEPTH_STEPS, b","), np.int8)
    return int(steps.cumsum(dtype=np.int32).max()) if len(steps) > MAX_NESTING else 0


def dumps(value: Any) -> bytes:
    return orjson.dumps(value, option=orjson.OPT_SERIALIZE_NUMPY)


def encode_columns(outputs: Arrays) -> bytes:
    values = {key: as_json(array, key) for key, array in outputs.items()}
    return dumps({"outputs": values if len(values) != 1 else values.popitem()[1]})


def encode_rows(outputs: Arrays) -> bytes:
    lengths = {key: array.shape[:1] for key, array in outputs.items()}
    if len(set(lengths.values())) != 1 or () in lengths.values():
        shapes = ", ".join(f"{key!r} is {list(array.shape)}" for key, array in outputs.items())
        raise InvalidArgumentError(
            f"the outputs cannot be split into rows, as {shapes}; send 'inputs', not 'instances'"
        )
    if len(outputs) == 1:
        ((key, array),) = outputs.items()
        return dumps({"predictions": as_json(array, key)})
    columns = [[as_json(row, key) for row in array] for key, array in outputs.items()]
    rows = [dict(zip(outputs, row, strict=True)) for row in zip(*columns, strict=True)]
    return dumps({"predictions": rows})


def as_json(value: Any, key: str = "") -> Any:
    """An output, or a row or an element of one, in a form that `dumps` writes as Serving would."""
    if isinstance(value, bytes):
        return _string(value, key)
    if value.dtype == object:
        return as_json(value.item(), key) if value.ndim == 0 else [as_json(v, key) for v in value]
    if value.dtype.kind == "c":
        raise UnimplementedError(f"the output {key!r} is complex, which JSON cannot hold; use gRPC")
    if value.dtype.type.__module__ != "numpy":
        value = value.astype(np.float32 if dtypes.from_numpy(value.dtype).is_floating else np.int8)
    if value.dtype.kind == "f" and not np.isfinite(value).all():
        # orjson would write null for NaN and Infinity.
        return orjson.Fragment(json.dumps(value.tolist()))
    return np.ascontiguousarray(value) if value.ndim else value[()]


def _string(value: bytes, key: str) -> Any:
    if not key.endswith("_bytes"):
        try:
            return value.decode()
        except UnicodeDecodeError:
            pass
    return {"b64": base64.b64encode(value).decode()}
