"""The part of a tensor that one piece of a partitioned variable holds."""

from __future__ import annotations

from collections.abc import Sequence

from tfhost.errors import InvalidArgumentError
from tfhost.graph.attrs import to_bytes
from tfhost.graph.protos.model_pb2 import TensorSliceProto

Region = tuple[range, ...]

_WHOLE_DIMENSION = -1


def region_shape(region: Region) -> tuple[int, ...]:
    return tuple(map(len, region))


def overlap(first: Region, second: Region) -> Region:
    pairs = zip(first, second, strict=True)
    return tuple(range(max(a.start, b.start), min(a.stop, b.stop)) for a, b in pairs)


def as_slices(region: Region, within: Region = ()) -> tuple[slice, ...]:
    origins = [extent.start for extent in within] or [0] * len(region)
    return tuple(slice(r.start - at, r.stop - at) for r, at in zip(region, origins, strict=True))


def _region(extents: Sequence[tuple[int, int]], shape: tuple[int, ...]) -> Region:
    if len(extents) != len(shape):
        raise InvalidArgumentError(f"a slice of rank {len(extents)} does not fit {list(shape)}")
    region = []
    for (start, length), size in zip(extents, shape, strict=True):
        stop = size if length == _WHOLE_DIMENSION else start + length
        if not 0 <= start <= stop <= size:
            raise InvalidArgumentError(f"a slice lies outside the shape {list(shape)}")
        region.append(range(start, stop))
    return tuple(region)


def _extents(stored: TensorSliceProto) -> list[tuple[int, int]]:
    return [
        (extent.start, extent.length if extent.HasField("length") else _WHOLE_DIMENSION)
        for extent in stored.extent
    ]


def stored_region(stored: TensorSliceProto, shape: tuple[int, ...]) -> Region:
    return _region(_extents(stored), shape)


def parse_region(spec: str, shape: tuple[int, ...]) -> Region:
    if not spec:
        return tuple(map(range, shape))
    try:
        *sizes, parts = spec.split()
        expected = tuple(map(int, sizes))
        pairs = [part.split(",") if part != "-" else ("0", "-1") for part in parts.split(":")]
        extents = [(int(start), int(length)) for start, length in pairs]
    except ValueError:
        raise InvalidArgumentError(f"{spec!r} is not a shape and a slice") from None
    if expected != shape:
        raise InvalidArgumentError(f"it is stored with shape {list(shape)}, not {list(expected)}")
    return _region(extents, shape)


def slice_key(name: str, stored: TensorSliceProto) -> bytes:
    """The index key of one part: 0, the name, the rank and the extents, in an ordered code."""
    escapes = {0x00: b"\x00\xff", 0xFF: b"\xff\x00"}
    escaped = b"".join(escapes.get(byte, bytes([byte])) for byte in to_bytes(name))
    rank = bytes([1, len(stored.extent)]) if stored.extent else b"\x00"
    numbers = (number for extent in _extents(stored) for number in extent)
    return b"\x00" + escaped + b"\x00\x01" + rank + b"".join(map(_ordered_signed, numbers))


def _ordered_signed(number: int) -> bytes:
    """Two's complement in n bytes, with the top n bits flipped to give the length."""
    size = (~number if number < 0 else number).bit_length() // 7 + 1
    flipped = ((1 << size) - 1) << (7 * size)
    return ((number ^ flipped) % (1 << 8 * size)).to_bytes(size, "big")
