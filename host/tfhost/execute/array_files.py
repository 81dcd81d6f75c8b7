"""Named arrays in .npz and JSON files. Nothing is ever unpickled."""

from __future__ import annotations

import base64
import io
import json
import re
from collections.abc import Mapping
from typing import IO, TYPE_CHECKING, Any

import numpy as np

from tfhost.errors import Error, InvalidArgumentError
from tfhost.graph import dtypes
from tfhost.graph.dtypes import Array
from tfhost.graph.formats import make_parent
from tfhost.graph.model import TensorInfo

if TYPE_CHECKING:
    from tfhost.fs.router import Router

NPY_MAGIC = b"\x93NUMPY"
OUTPUT_SUFFIXES = (".npz", ".json")
# Padding is refused only where it is both large and most of the file.
_MAX_PADDED_BYTES, _MAX_PADDING_FACTOR = 1 << 30, 16
_JSON_SPECIALS = {"nan": "NaN", "inf": "Infinity"}


def read_arrays(files: Router, uri: str) -> dict[str, Any]:
    """An .npz file's arrays, or a JSON object's values, told from the content."""
    data = files.read_bytes(uri)
    try:
        return parse_arrays(data)
    except Error as error:
        raise error.within(uri) from None


def parse_arrays(data: bytes) -> dict[str, Any]:
    if data.startswith(NPY_MAGIC):
        raise InvalidArgumentError("an .npy file has no input name; give it as --feed NAME=@FILE")
    values = parse_numpy(data) if data.startswith(b"PK") else parse_json(data)
    if not isinstance(values, dict):
        raise InvalidArgumentError('it must be a JSON object such as {"input name": [1, 2]}')
    return values


def parse_input(data: bytes, info: TensorInfo) -> Any:
    """One input from a file: an .npy array, the bytes themselves for a string, or else JSON."""
    if data.startswith(NPY_MAGIC):
        return parse_numpy(data)
    if info.dtype is dtypes.string:
        return as_batch(data, info)
    try:
        return parse_json(data)
    except InvalidArgumentError:
        raise InvalidArgumentError(
            f"the input is {info.dtype}, and the file is neither an .npy array nor JSON"
        ) from None


def parse_literal(text: str, info: TensorInfo) -> Any:
    """One input as typed: JSON, or as Python or NumPy print it. Any other text is a string."""
    if info.dtype is not dtypes.string:
        spelled = re.sub(r"\b(nan|inf)\b", lambda word: _JSON_SPECIALS[word[1]], text)
        separated = re.sub(r"(?<=[\w.\])])\s+(?=[-\w.\[(])", ",", spelled.strip())
        value = _literal(re.sub(r"(?<=\d)\.(?!\d)", ".0", separated))
        if value is None:
            raise InvalidArgumentError(
                f"{text!r} is not a number or a list such as [[1, 2]]; for a file, write @{text}"
            )
        return value
    value = _literal(text) if text.startswith(("[", '"')) else None
    return as_batch(text if value is None else value, info)


def _literal(text: str) -> Any:
    try:
        return parse_json(text)
    except InvalidArgumentError:
        import ast

    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return None


def as_batch(value: Any, info: TensorInfo) -> Any:
    """A single string, given for an input that takes a batch of them, is a batch of one."""
    if isinstance(value, str | bytes):
        for _ in info.shape or ():
            value = [value]
    return value


def parse_numpy(data: bytes) -> Any:
    """An array for an .npy file, and a dict of them for an .npz file."""
    try:
        loaded = np.load(io.BytesIO(data), allow_pickle=False)
        return loaded if isinstance(loaded, np.ndarray) else dict(loaded)
    except Exception as error:  # zipfile, zlib and NumPy's header parser each have their own.
        if "allow_pickle" in str(error):
            raise InvalidArgumentError(
                "it holds pickled objects, which are never loaded; "
                "save strings with dtype 'S' or 'U'"
            ) from None
        raise InvalidArgumentError(f"it is a damaged NumPy file: {error}") from None


def parse_json(data: bytes | str) -> Any:
    """`{"b64": "..."}` stands for a string of any bytes, as in TensorFlow Serving."""
    try:
        return json.loads(data, object_pairs_hook=_json_object)
    except (ValueError, RecursionError) as error:
        raise InvalidArgumentError(f"it is not valid JSON: {error}") from None


def _json_object(pairs: list[tuple[str, Any]]) -> Any:
    values: dict[str, Any] = {}
    for key, value in pairs:
        if key in values:
            raise ValueError(f"the key {key!r} is given twice")
        values[key] = value
    if values.keys() == {"b64"} and isinstance(values["b64"], str):
        # The `base64` command wraps its lines, and some encoders leave the padding off.
        text = "".join(values["b64"].split())
        return base64.b64decode(text + "=" * (-len(text) % 4), validate=True)
    return values


def write_arrays(files: Router, uri: str, arrays: Mapping[str, Array]) -> None:
    """Writes JSON if the name ends in .json, and otherwise .npz. The write is atomic."""
    for name, array in arrays.items():
        if not isinstance(array, np.ndarray):
            raise InvalidArgumentError(f"output {name!r} is a handle, which cannot be saved")
    make_parent(files, uri)
    with files.replacing_file(uri) as stream:
        if uri.lower().endswith(".json"):
            values = {name: array.tolist() for name, array in arrays.items()}
            stream.write(json.dumps(values, default=json_value).encode() + b"\n")
        else:
            _write_npz(stream, arrays)


def json_value(value: bytes | complex) -> Any:
    if isinstance(value, complex):
        return [value.real, value.imag]
    try:
        return value.decode()
    except UnicodeDecodeError:
        return {"b64": base64.b64encode(value).decode()}


def _write_npz(stream: IO[bytes], arrays: Mapping[str, Array]) -> None:
    """`np.savez` cannot take the names "file" and "allow_pickle"."""
    import zipfile

    with zipfile.ZipFile(stream, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, _storable(name, array), allow_pickle=False)


def _storable(name: str, array: Array) -> Array:
    if array.dtype == object:
        lengths = [len(item) for item in array.flat]
        padded = max(lengths, default=0) * len(lengths)
        if padded > max(_MAX_PADDED_BYTES, _MAX_PADDING_FACTOR * sum(lengths)):
            raise InvalidArgumentError(
                f"output {name!r} holds {sum(lengths):,} bytes of strings, which .npz would pad "
                f"to the longest, making {padded:,} bytes; write .json instead"
            )
        if any(item.endswith(b"\0") for item in array.flat):
            raise InvalidArgumentError(
                f"output {name!r} has a string that ends in a zero byte, "
                "which .npz would drop; write .json instead"
            )
        return array.astype("S")
    if array.dtype.type.__module__ != "numpy":
        # NumPy's format has no bfloat16 and its kin; these hold each of their values exactly.
        return array.astype(np.float32 if dtypes.from_numpy(array.dtype).is_floating else np.int8)
    return array
