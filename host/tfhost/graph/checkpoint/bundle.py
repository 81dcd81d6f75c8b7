"""V2 checkpoints: an index, and data shards that hold whole or partitioned tensors."""

from __future__ import annotations

import math
import weakref
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import IO, TYPE_CHECKING

import numpy as np
from google.protobuf.message import DecodeError

from tfhost.errors import DataLossError, Error, UnimplementedError
from tfhost.graph import dtypes
from tfhost.graph.attrs import to_bytes
from tfhost.graph.checkpoint.sorted_table import format_table, masked_crc32c, read_table
from tfhost.graph.codec import check_consumer
from tfhost.graph.dtypes import Array, DType
from tfhost.graph.foreign import refuse_foreign_format
from tfhost.graph.protos.model_pb2 import BundleEntryProto, BundleHeaderProto
from tfhost.graph.tensors import byte_chunks, decode_full_shape, encode_shape, split_strings
from tfhost.graph.wire import varint

if TYPE_CHECKING:
    from tfhost.fs.backend import FileStat
    from tfhost.fs.router import Router

_CHECKSUM_BYTES = 4

# Tensors that are still in use, so that a model which is opened twice holds its weights once.
_loaded: weakref.WeakValueDictionary[Hashable, Array] = weakref.WeakValueDictionary()

_VERSION = 1


class Bundle:
    def __init__(self, files: Router, prefix: str) -> None:
        self._files = files
        self._shard_stats: dict[str, FileStat] = {}
        path = f"{prefix}.index"
        data = files.read_bytes(path)
        try:
            if data.startswith(b"version "):
                refuse_foreign_format(data)
            # A serialized BundleEntryProto for each key.
            self.index = read_table(data)
            header = BundleHeaderProto.FromString(self.index[b""])
        except (KeyError, DecodeError):
            raise DataLossError(f"{path}: it is corrupt: it has no header") from None
        except Error as error:
            raise error.within(path) from None
        check_consumer(header.version, _VERSION, path)
        if header.endianness != BundleHeaderProto.LITTLE:
            raise UnimplementedError(f"{path}: big-endian checkpoints are not supported")
        self._prefix, self.shard_count = prefix, header.num_shards

    def shard(self, number: int) -> str:
        return _shard_name(self._prefix, number, self.shard_count)

    def read(self, key: bytes) -> Array:
        try:
            entry = BundleEntryProto.FromString(self.index[key])
        except (KeyError, DecodeError):
            raise DataLossError("its index entry is missing or corrupt") from None
        dtype, shape = dtypes.from_number(entry.dtype), decode_full_shape(entry.shape)
        if dtype.is_handle:
            raise UnimplementedError(f"stored values of type {dtype} are not supported")
        count = math.prod(shape)
        if dtype is not dtypes.string and entry.size != count * dtype.numpy.itemsize:
            raise DataLossError(f"{entry.size} bytes do not make a {dtype} of shape {list(shape)}")
        shard = self.shard(entry.shard_id)
        stat = self._stat(shard)
        if min(entry.offset, entry.size) < 0 or entry.offset + entry.size > stat.size:
            raise DataLossError(f"{shard} is truncated: the value lies past its end")
        identity = self._files, shard, stat.mtime_ns, self.index[key]
        values = _loaded.get(identity)
        if values is None:
            values = _loaded[identity] = self._read_values(shard, entry, dtype, count)
        return values.reshape(shape)

    def _stat(self, shard: str) -> FileStat:
        if shard not in self._shard_stats:
            stat = self._files.stat(shard)
            with self._files.open(shard, "rb") as stream:
                if (head := stream.read(64)).startswith(b"version "):
                    refuse_foreign_format(head)
            self._shard_stats[shard] = stat
        return self._shard_stats[shard]

    def _read_values(self, shard: str, entry: BundleEntryProto, dtype: DType, count: int) -> Array:
        with self._files.open(shard, "rb") as stream:
            stream.seek(entry.offset)
            data: bytes = stream.read(entry.size)
        if dtype is dtypes.string:
            values = split_strings(data, count, gap=_CHECKSUM_BYTES)
            stored, checked = _lengths(values)
            checksum = masked_crc32c([checked, data[len(stored) :]])
        else:
            values, checksum = np.frombuffer(data, dtype.numpy), masked_crc32c([data])
        if checksum != entry.crc32c:
            raise DataLossError("its data is corrupt: it fails its checksum")
        values.flags.writeable = False
        return values


def _shard_name(prefix: str, number: int, count: int) -> str:
    return f"{prefix}.data-{number:05}-of-{count:05}"


def _lengths(strings: Array) -> tuple[bytes, bytes]:
    """As they are stored, and as the checksum covers them: in numbers of a fixed size."""
    lengths = [len(value) for value in strings.flat]
    return b"".join(map(varint, lengths)), np.array(lengths, "<u4").tobytes()


def write_bundle(
    files: Router,
    prefix: str,
    tensors: Iterable[tuple[str, DType, Array]],
    base: Bundle | None,
    copy: Callable[[str, str], None],
) -> None:
    """Writes the tensors, and all of `base` but for those that they replace, using `copy`."""
    index, number = (dict(base.index), base.shard_count) if base else ({}, 0)
    for old in range(number):
        assert base
        copy(base.shard(old), _shard_name(prefix, old, number + 1))
    with files.open(_shard_name(prefix, number, number + 1), "wb") as stream:
        offset = 0
        for name, dtype, value in tensors:
            entry = BundleEntryProto(dtype=dtype.number, shard_id=number, offset=offset)  # type: ignore[arg-type]
            encode_shape(value.shape, entry.shape)
            entry.crc32c = masked_crc32c(_write_tensor(stream, value, entry))
            index[to_bytes(name)] = entry.SerializeToString()
            offset += entry.size
    header = BundleHeaderProto(num_shards=number + 1)
    header.version.producer = _VERSION
    index[b""] = header.SerializeToString()
    with files.open(f"{prefix}.index", "wb") as stream:
        stream.write(format_table(index))


def _write_tensor(stream: IO[bytes], value: Array, entry: BundleEntryProto) -> Iterator[bytes]:
    """Yields what the checksum covers, and counts the bytes in `entry`."""
    chunks: Iterable[bytes]
    if value.dtype == object:
        stored, checked = _lengths(value)
        stream.write(stored)
        entry.size = len(stored)
        yield checked
        chunks = [masked_crc32c([checked]).to_bytes(_CHECKSUM_BYTES, "little"), *value.flat]
    else:
        chunks = byte_chunks(value)
    for chunk in chunks:
        stream.write(chunk)
        entry.size += len(chunk)
        yield chunk
