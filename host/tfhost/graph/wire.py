"""The parts of protobuf's wire format that are handled by hand, to keep weights out of messages."""

from __future__ import annotations

from collections.abc import Sequence
from typing import BinaryIO

from tfhost.errors import DataLossError

MAX_VARINT_BYTES = 10
MAX_MESSAGE_BYTES = (2 << 30) - 1

_VARINT, _DELIMITED = 0, 2
_FIXED_BYTES = {1: 8, 5: 4}


def read_varint(data: bytes, position: int) -> tuple[int, int]:
    """The number at `position`, and the position after it."""
    value = 0
    for index, byte in enumerate(data[position : position + MAX_VARINT_BYTES]):
        value |= (byte & 0x7F) << (7 * index)
        if byte < 0x80:
            return value, position + index + 1
    raise DataLossError("the data is truncated or corrupt: it ends inside a number")


def varint(value: int) -> bytes:
    encoded = bytearray()
    while value >= 0x80:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    encoded.append(value)
    return bytes(encoded)


def field_header(number: int, size: int) -> bytes:
    """What goes before a string or a message of `size` bytes."""
    return varint(number << 3 | _DELIMITED) + varint(size)


def next_varint(stream: BinaryIO) -> int:
    encoded = stream.read(1)
    while encoded[-1:] >= b"\x80" and len(encoded) < MAX_VARINT_BYTES and (byte := stream.read(1)):
        encoded += byte
    return read_varint(encoded, 0)[0]


def read_apart(stream: BinaryIO, size: int, path: Sequence[int]) -> tuple[bytes, list[bytes]]:
    """Reads a message, less the nested field with these numbers, whose values come separately."""
    message, values = bytearray(), []
    end = stream.tell() + size
    while stream.tell() < end:
        tag = next_varint(stream)
        number, kind = tag >> 3, tag & 7
        if kind == _VARINT:
            message += varint(tag) + varint(next_varint(stream))
            continue
        length = next_varint(stream) if kind == _DELIMITED else _FIXED_BYTES.get(kind)
        if length is None or stream.tell() + length > end:
            raise DataLossError(
                "the data is truncated or corrupt: a field passes its message's end"
            )
        if kind != _DELIMITED:
            message += varint(tag) + stream.read(length)
        elif number != path[0]:
            message += field_header(number, length) + stream.read(length)
        elif len(path) == 1:
            values.append(stream.read(length))
        else:
            inner, found = read_apart(stream, length, path[1:])
            message += field_header(number, len(inner)) + inner
            values += found
    return bytes(message), values
