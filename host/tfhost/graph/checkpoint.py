"""Reads V2 checkpoints: an index, and data shards that hold whole or partitioned tensors."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from google.protobuf.message import DecodeError

from tfhost.errors import (
    DataLossError,
    Error,
    InvalidArgumentError,
    NotFoundError,
    UnimplementedError,
)
from tfhost.graph import dtypes
from tfhost.graph.attrs import to_bytes
from tfhost.graph.dtypes import Array
from tfhost.graph.foreign import refuse_foreign_format
from tfhost.graph.protos.model_pb2 import BundleEntryProto, BundleHeaderProto, TensorSliceProto
from tfhost.graph.sorted_table import masked_crc32c, read_table
from tfhost.graph.tensors import decode_full_shape, read_only, split_strings
from tfhost.graph.wire import varint

if TYPE_CHECKING:
    from tfhost.fs.router import Router

Region = tuple[range, ...]

_WHOLE_DIMENSION = -1
_CHECKSUM_BYTES = 4


def v1_checkpoint_error() -> UnimplementedError:
    return UnimplementedError(
        "this is a V1 checkpoint, which is not read; restore it in TensorFlow and save it again"
    )


class Checkpoint:
    def __init__(self, files: Router, prefix: str) -> None:
        self._files = files
        self._prefix = prefix
        self._shard_sizes: dict[str, int] = {}
        index = f"{prefix}.index"
        if not files.exists(index):
            if files.exists(prefix) and not files.is_directory(prefix):
                raise v1_checkpoint_error().within(prefix)
            raise NotFoundError(f"the model's variables are missing: there is no {index}")
        data = files.read_bytes(index)
        try:
            if data.startswith(b"version "):
                refuse_foreign_format(data)
            self._table = read_table(data)
            header = BundleHeaderProto.FromString(self._table[b""])
        except (KeyError, DecodeError):
            raise DataLossError(f"{index}: it is corrupt: it has no header") from None
        except Error as error:
            raise error.within(index) from None
        if header.endianness != BundleHeaderProto.LITTLE:
            raise UnimplementedError(f"{index}: big-endian checkpoints are not supported")
        self._shard_count = header.num_shards

    def files(self) -> list[str]:
        return [f"{self._prefix}.index", *map(self._shard, range(self._shard_count))]

    def read(self, name: str, shape_and_slice: str = "") -> Array:
        """A tensor, or the part of it that a spec such as "4 6 0,2:-" names."""
        try:
            entry = self._entry(to_bytes(name))
            shape = decode_full_shape(entry.shape)
            wanted = _parse_region(shape_and_slice, shape)
            if entry.slices:
                return read_only(self._assemble(name, entry, shape, wanted))
            whole = self._read_entry(entry)
            return read_only(whole[_slices(wanted)].copy() if shape_and_slice else whole)
        except Error as error:
            raise error.within(f"variable {name!r} in {self._prefix}") from None

    def _shard(self, number: int) -> str:
        return f"{self._prefix}.data-{number:05}-of-{self._shard_count:05}"

    def _entry(self, key: bytes) -> BundleEntryProto:
        if not key or key not in self._table:
            raise NotFoundError("the checkpoint does not hold it")
        try:
            return BundleEntryProto.FromString(self._table[key])
        except DecodeError:
            raise DataLossError("its index entry is corrupt") from None

    def _read_entry(self, entry: BundleEntryProto) -> Array:
        dtype, shape = dtypes.from_number(entry.dtype), decode_full_shape(entry.shape)
        if dtype.is_handle:
            raise UnimplementedError(f"stored values of type {dtype} are not supported")
        count = math.prod(shape)
        if dtype is not dtypes.string and entry.size != count * dtype.numpy.itemsize:
            raise DataLossError(f"{entry.size} bytes do not make a {dtype} of shape {list(shape)}")
        data = self._read_range(self._shard(entry.shard_id), entry.offset, entry.size)
        if dtype is dtypes.string:
            values = split_strings(data, count, gap=_CHECKSUM_BYTES)
            # The checksum covers the lengths as fixed-size numbers, not as they are stored.
            lengths = [len(value) for value in values]
            after_lengths = data[sum(len(varint(length)) for length in lengths) :]
            checksum = masked_crc32c(np.array(lengths, "<u4").tobytes(), after_lengths)
        else:
            values, checksum = np.frombuffer(data, dtype.numpy), masked_crc32c(data)
        if checksum != entry.crc32c:
            raise DataLossError("its data is corrupt: it fails its checksum")
        return values.reshape(shape)

    def _read_range(self, shard: str, offset: int, size: int) -> bytes:
        if shard not in self._shard_sizes:
            self._shard_sizes[shard] = self._files.stat(shard).size
            with self._files.open(shard, "rb") as stream:
                if (head := stream.read(64)).startswith(b"version "):
                    refuse_foreign_format(head)
        if min(offset, size) < 0 or offset + size > self._shard_sizes[shard]:
            raise DataLossError(f"{shard} is truncated: the value lies past its end")
        with self._files.open(shard, "rb") as stream:
            stream.seek(offset)
            data: bytes = stream.read(size)
        return data

    def _assemble(
        self, name: str, entry: BundleEntryProto, shape: tuple[int, ...], wanted: Region
    ) -> Array:
        dtype = dtypes.from_number(entry.dtype).numpy
        parts = []
        for stored in {part.SerializeToString(): part for part in entry.slices}.values():
            region = _stored_region(stored, shape)
            overlap = _overlap(region, wanted)
            if all(overlap):
                part = self._read_entry(self._entry(_slice_key(name, stored)))
                if part.shape != _shape(region) or part.dtype != dtype:
                    raise DataLossError("a stored part does not match the index")
                parts.append((overlap, part[_slices(overlap, within=region)]))
        # Checked before allocating, as the index alone may claim any size.
        if sum(part.size for _, part in parts) != math.prod(_shape(wanted)):
            raise DataLossError("its stored parts do not cover it")
        result = np.zeros(_shape(wanted), dtype)
        for overlap, part in parts:
            result[_slices(overlap, within=wanted)] = part
        return result


def _shape(region: Region) -> tuple[int, ...]:
    return tuple(map(len, region))


def _overlap(first: Region, second: Region) -> Region:
    pairs = zip(first, second, strict=True)
    return tuple(range(max(a.start, b.start), min(a.stop, b.stop)) for a, b in pairs)


def _slices(region: Region, within: Region = ()) -> tuple[slice, ...]:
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


def _stored_region(stored: TensorSliceProto, shape: tuple[int, ...]) -> Region:
    return _region(_extents(stored), shape)


def _parse_region(spec: str, shape: tuple[int, ...]) -> Region:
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


def _slice_key(name: str, stored: TensorSliceProto) -> bytes:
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
