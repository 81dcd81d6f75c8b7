"""Between strings and numbers: text, raw bytes, Base64, compression, CSV and tensor protos."""

from __future__ import annotations

import binascii
import math
import re
import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from tfhost.errors import InvalidArgumentError, ResourceExhaustedError
from tfhost.graph import dtypes
from tfhost.graph.attrs import to_bytes
from tfhost.graph.dtypes import Array, DType
from tfhost.graph.protos.graph_pb2 import TensorProto
from tfhost.graph.tensors import Shape, decode_tensor, encode_tensor
from tfhost.ops.core.limits import checked_shape
from tfhost.ops.core.operands import require_shape
from tfhost.ops.core.registry import op
from tfhost.ops.core.static import Static, scalar, unchanged
from tfhost.ops.text.strings import each

MAX_INFLATED_BYTES = 1 << 30
_PIECE_BYTES = 1 << 14

_BYTE = np.dtype(np.uint8)
_FROM_WEB_SAFE = bytes.maketrans(b"-_+/", b"+/!!")
_TO_WEB_SAFE = bytes.maketrans(b"+/", b"-_")


@op("AsString", shape=unchanged)
def as_string(
    input: Array,
    *,
    T: DType,
    precision: int,
    scientific: bool,
    shortest: bool,
    width: int,
    fill: str,
) -> Array:
    is_real = T.is_floating or T.is_complex
    if not is_real and (scientific or shortest or precision >= 0):
        raise InvalidArgumentError(f"precision, scientific and shortest do not apply to {T}")
    if scientific and shortest:
        raise InvalidArgumentError("scientific and shortest cannot both be set")
    if fill not in ("", " ", "+", "-", "0", "#"):
        raise InvalidArgumentError(f"fill must be one of ' +-0#', not {fill!r}")
    checked_shape((input.size, max(width, precision, 0)), _BYTE)
    if T is dtypes.bool_:
        return each(lambda flag: b"true" if flag else b"false", input)
    if T is dtypes.string:
        return each(lambda text: (text.ljust if fill == "-" else text.rjust)(width), input)
    letter = "g" if shortest else "e" if scientific else "f" if is_real else "d"
    size = f"{width if width > 0 else ''}{f'.{precision}' if precision >= 0 else ''}"
    template = f"%{fill}{size}{letter}".encode()
    # C pads "inf" and "nan" with spaces even when it is asked for zeros.
    for_words = template.replace(b"%0", b"%")

    def format_real(number: float) -> bytes:
        return (template if math.isfinite(number) else for_words) % number

    if T.is_complex:
        return each(lambda z: b"(%s,%s)" % (format_real(z.real), format_real(z.imag)), input)
    return each(format_real, input)


def parse_number(text: bytes, dtype: DType) -> Any:
    try:
        if b"_" in text:
            raise ValueError
        if dtype.is_floating:
            return float.fromhex(text.decode()) if b"0x" in text.lower() else float(text)
        return dtype.numpy.type(int(text))
    except (ValueError, OverflowError):
        raise InvalidArgumentError(f"{text[:80]!r} is not a valid {dtype}") from None


@op("StringToNumber", shape=unchanged)
def to_number(input: Array, *, out_type: DType) -> Array:
    return each(lambda text: parse_number(text, out_type), input, out_type.numpy)


def _from_raw(data: bytes, shape: tuple[int, ...], dtype: DType, little_endian: bool) -> Array:
    *outer, length = shape
    if length % dtype.numpy.itemsize:
        raise InvalidArgumentError(f"{length} bytes are not a whole number of {dtype} values")
    values = np.frombuffer(data, dtype.numpy).reshape(*outer, length // dtype.numpy.itemsize)
    return values if little_endian else values.byteswap()


def _raw_shape(input: Static, length: Static | None = None, *, out_type: DType) -> Shape:
    size = length.as_int() if length else None
    return None if input.shape is None else (*input.shape, size and size // out_type.numpy.itemsize)


@op("DecodeRaw", shape=_raw_shape)
def decode_raw(input: Array, *, out_type: DType, little_endian: bool) -> Array:
    lengths = set(map(len, input.flat)) or {0}
    if len(lengths) > 1:
        raise InvalidArgumentError(f"the strings differ in length: {sorted(lengths)[:8]}")
    shape = checked_shape((*input.shape, *lengths), _BYTE)
    return _from_raw(b"".join(input.flat), shape, out_type, little_endian)


@op("DecodePaddedRaw", shape=_raw_shape)
def decode_padded(input: Array, length: Array, *, out_type: DType, little_endian: bool) -> Array:
    require_shape("fixed_length", length.shape, ())
    if length < 1:
        raise InvalidArgumentError(f"fixed_length must be positive, not {length}")
    shape = checked_shape((*input.shape, length), _BYTE)
    data = b"".join(text[: shape[-1]].ljust(shape[-1], b"\0") for text in input.flat)
    return _from_raw(data, shape, out_type, little_endian)


def _from_base64(text: bytes) -> bytes:
    standard = text.translate(_FROM_WEB_SAFE)
    if b"=" not in standard:
        standard += b"=" * (-len(standard) % 4)
    try:
        if len(standard) % 4:
            raise binascii.Error("its padding is wrong")
        return binascii.a2b_base64(standard, strict_mode=True)
    except binascii.Error as error:
        raise InvalidArgumentError(f"the input is not web-safe Base64: {error}") from None


@op("DecodeBase64", shape=unchanged)
def decode_base64(input: Array) -> Array:
    return each(_from_base64, input)


@op("EncodeBase64", shape=unchanged)
def encode_base64(input: Array, *, pad: bool) -> Array:
    unwanted = b"\n" if pad else b"\n="
    return each(lambda text: binascii.b2a_base64(text).translate(_TO_WEB_SAFE, unwanted), input)


@op("DecodeCompressed", shape=unchanged)
def decompress(input: Array, *, compression_type: str) -> Array:
    if not compression_type:
        return input
    if compression_type not in ("ZLIB", "GZIP"):
        raise InvalidArgumentError(f"the compression type {compression_type!r} is not supported")
    room = MAX_INFLATED_BYTES

    def inflate(data: bytes) -> bytes:
        nonlocal room
        is_gzip, parts = compression_type == "GZIP", []
        stream = zlib.decompressobj(zlib.MAX_WBITS + 16 * is_gzip)
        # In pieces, since what follows each member of a gzip file is copied.
        for start in range(0, len(data), _PIECE_BYTES):
            piece = data[start : start + _PIECE_BYTES]
            while piece and (is_gzip or not stream.eof):
                if stream.eof:
                    stream = zlib.decompressobj(zlib.MAX_WBITS + 16)
                parts.append(stream.decompress(piece, room + 1))
                room -= len(parts[-1])
                if room < 0:
                    raise ResourceExhaustedError(
                        f"the data inflates past {MAX_INFLATED_BYTES:,} bytes"
                    )
                piece = stream.unused_data
        return b"".join(parts)

    return each(inflate, input)


def _csv_fields(record: bytes, delimiter: bytes, quoting: bool) -> Iterator[bytes]:
    mark = re.escape(delimiter)
    quoted = rb'"((?:[^"]|"")*+)"' if quoting else rb"(?!)()"
    plain = rb'([^\r\n"%s]*)' % mark if quoting else rb"([^\r\n%s]*)" % mark
    field = re.compile(rb"[\r\n]*+(?:%s|%s)(%s|\Z)" % (quoted, plain, mark))
    position, has_more = 0, bool(record)
    while has_more:
        match = field.match(record, position)
        if match is None:
            raise InvalidArgumentError(f"a quote or line break is out of place in {record[:80]!r}")
        yield match[2] if match[1] is None else match[1].replace(b'""', b'"')
        position, has_more = match.end(), bool(match[3])


@op("DecodeCSV", shape=lambda records, defaults: [records.shape] * len(defaults))
def decode_csv(
    records: Array,
    defaults: list[Array],
    *,
    OUT_TYPE: tuple[DType, ...],
    field_delim: str,
    use_quote_delim: bool,
    na_value: str,
    select_cols: tuple[int, ...],
) -> list[Array]:
    delimiter, absent = to_bytes(field_delim), (b"", to_bytes(na_value))
    if len(delimiter) != 1:
        raise InvalidArgumentError(f"field_delim must be one byte, not {field_delim!r}")
    if list(select_cols) != sorted(set(select_cols)) or min(select_cols, default=0) < 0:
        raise InvalidArgumentError(f"select_cols must rise from 0 or more: {list(select_cols)}")
    if any(default.size > 1 for default in defaults):
        raise InvalidArgumentError("a column cannot have more than one default")
    columns = [np.empty(records.shape, dtype.numpy) for dtype in OUT_TYPE]
    for row, record in enumerate(records.flat):
        fields = list(_csv_fields(record, delimiter, use_quote_delim))
        if select_cols:
            fields = [fields[index] for index in select_cols if index < len(fields)]
        if len(fields) != len(columns):
            raise InvalidArgumentError(f"record {row} has {len(fields)} fields, not {len(columns)}")
        for index, (field, dtype) in enumerate(zip(fields, OUT_TYPE, strict=True)):
            if field not in absent:
                value = field if dtype is dtypes.string else parse_number(field, dtype)
            elif defaults[index].size:
                value = defaults[index].item()
            else:
                raise InvalidArgumentError(f"field {index} is required, and record {row} lacks it")
            columns[index].flat[row] = value
    return columns


@op("ParseTensor", shape=lambda _: None)
def parse_tensor(serialized: Array, *, out_type: DType) -> Array:
    require_shape("serialized", serialized.shape, ())
    try:
        proto = TensorProto.FromString(serialized.item())
    except DecodeError:
        raise InvalidArgumentError("the input is not a serialized tensor") from None
    if proto.dtype != out_type.number:
        raise InvalidArgumentError(
            f"the tensor is {dtypes.from_number(proto.dtype)}, not {out_type}"
        )
    return decode_tensor(proto)


@op("SerializeTensor", shape=scalar)
def serialize_tensor(tensor: Array, *, T: DType) -> bytes:
    proto = TensorProto()
    encode_tensor(tensor.copy(), proto, T)
    return proto.SerializeToString()
