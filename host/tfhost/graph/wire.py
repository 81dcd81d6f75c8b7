"""The varints of protobuf's wire format, which checkpoints use too."""

from __future__ import annotations

from tfhost.errors import DataLossError

MAX_VARINT_BYTES = 10
MAX_MESSAGE_BYTES = (2 << 30) - 1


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
