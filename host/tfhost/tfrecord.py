"""TFRecord files on any URI: plain, gzip or zlib.

    with tfhost.tfrecord.Writer("s3://bucket/part-0.tfrecord", compression="gzip") as writer:
        writer.write(b"a record")
    for record in tfhost.tfrecord.read("s3://bucket/part-*.tfrecord"):
        ...

A record is its length (8 bytes), a checksum of the length (4), the data, and a checksum of the
data (4). Numbers are little-endian, and a checksum is a masked CRC-32C.
"""

from __future__ import annotations

import io
import itertools
import os
import struct
import warnings
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from types import TracebackType
from typing import TYPE_CHECKING, Any, Self

from google_crc32c import value as crc32c

from tfhost.errors import (
    DataLossError,
    FailedPreconditionError,
    InvalidArgumentError,
    TfhostWarning,
)
from tfhost.fs.failures import as_os_error
from tfhost.fs.patterns import expand
from tfhost.host import Host, default_host, environment_of

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer

    from tfhost.fs.router import Router

__all__ = ["Writer", "read"]

_Path = str | os.PathLike[str]
_OnBadData = Callable[[str], None] | None

_HEADER = struct.Struct("<QI")
_LENGTH = struct.Struct("<Q")
_CHECKSUM = struct.Struct("<I")
# zlib's `wbits` for each format.
_WINDOW_BITS = {"gzip": 31, "zlib": 15}
_INFLATED_CHUNK = 1 << 20
_LONGEST_SINGLE_READ = 64 << 20
_SHORT_RECORD = 4096


def read(
    paths: _Path | Iterable[_Path], compression: str | None = "auto", *, host: Host | None = None
) -> Iterator[bytes]:
    """Yields the records of a file, of the files that match a pattern, or of a list of either.

    `compression` is "gzip", "zlib", None, or "auto" to tell each file's by its first bytes.
    A damaged record raises `DataLossError` with its offset, after the records before it.
    """
    kind = "auto" if compression == "auto" else _compression(compression)
    router = _router(host)
    patterns = [paths] if isinstance(paths, str | bytes | os.PathLike) else paths
    uris = [uri for pattern in patterns for uri in expand(router, os.fsdecode(pattern))]
    return (record for uri in uris for record in read_file(router, uri, kind))


class Writer:
    """Writes records to `uri`, which is replaced on `close`, and not if a `with` block fails."""

    def __init__(
        self, uri: _Path, compression: str | None = None, *, host: Host | None = None
    ) -> None:
        kind = _compression(compression)
        self._uri = os.fsdecode(uri)
        self._compressor = zlib.compressobj(wbits=_WINDOW_BITS[kind]) if kind else None
        self._stack = ExitStack()
        self._file = self._stack.enter_context(_router(host).replacing_file(self._uri))
        self._closed, self._process = False, os.getpid()

    def write(self, record: ReadableBuffer) -> None:
        if self._closed:
            raise as_os_error(FailedPreconditionError(f"{self._uri}: the file is closed"))
        data = record if isinstance(record, bytes) else memoryview(record).tobytes()
        length = _LENGTH.pack(len(data))
        framed = b"".join(
            (length, _CHECKSUM.pack(_checksum(length)), data, _CHECKSUM.pack(_checksum(data)))
        )
        self._file.write(self._compressor.compress(framed) if self._compressor else framed)

    def close(self) -> None:
        if not self._closed:
            self._closed = True
            with self._stack:
                if self._compressor:
                    self._file.write(self._compressor.flush())

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        if error is None:
            self.close()
        else:
            self._closed = True
            self._stack.__exit__(kind, error, traceback)

    def __del__(self) -> None:
        if not getattr(self, "_closed", True) and self._process == os.getpid():
            message = f"{self._uri} was not saved: its Writer was never closed"
            warnings.warn(message, TfhostWarning, stacklevel=1)


def _router(host: Host | None) -> Router:
    return environment_of(host or default_host()).router


def _compression(name: str | None) -> str | None:
    """Takes TensorFlow's spellings too: "GZIP", "ZLIB" and ""."""
    if name and str(name).lower() not in _WINDOW_BITS:
        raise InvalidArgumentError(f"unknown compression {name!r}: use 'gzip', 'zlib' or None")
    return name.lower() if name else None


def _checksum(data: bytes) -> int:
    crc: int = crc32c(data)
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


def _is_header(data: bytes) -> bool:
    return len(data) >= _HEADER.size and _checksum(data[:8]) == _HEADER.unpack_from(data)[1]


def could_start_with(start: bytes) -> bool:
    """Whether these 12 bytes may be the first of a TFRecord file."""
    return _is_header(start) or _compression_of(start) is not None


def read_file(
    router: Router, uri: str, compression: str | None, on_bad_data: _OnBadData = None
) -> Iterator[bytes]:
    """`on_bad_data` is told of a record whose data alone is damaged, which is then yielded."""
    with router.chunks(uri) as chunks:
        start = b""
        while len(start) < _HEADER.size and (chunk := next(chunks, b"")):
            start += chunk
        if compression == "auto":
            compression = _compression_of(start)
        chunks = itertools.chain([start], chunks)
        if compression:
            chunks = _inflate(chunks, _WINDOW_BITS[compression])
        stream = io.BufferedReader(_ChunkStream(chunks), 64 << 10)
        yield from _records(
            stream, uri, f" of the {compression} data" if compression else "", on_bad_data
        )


def _compression_of(start: bytes) -> str | None:
    # A length may begin like a compressed stream, but its checksum settles that.
    if len(start) < 2 or _is_header(start):
        return None
    if start.startswith(b"\x1f\x8b"):
        return "gzip"
    return "zlib" if start[0] & 0x0F == 8 and int.from_bytes(start[:2]) % 31 == 0 else None


def _inflate(chunks: Iterator[bytes], window_bits: int) -> Iterator[bytes]:
    """Reads on past the end of a stream, as `cat a.gz b.gz` makes a valid file."""
    inflater = None
    for chunk in chunks:
        while chunk:
            if inflater is None or inflater.eof:
                inflater = zlib.decompressobj(window_bits)
            yield inflater.decompress(chunk, _INFLATED_CHUNK)
            chunk = inflater.unused_data if inflater.eof else inflater.unconsumed_tail
    if inflater and not inflater.eof:
        yield inflater.flush()
        if not inflater.eof:
            raise zlib.error("the compressed stream is cut short")


class _ChunkStream(io.RawIOBase):
    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks = filter(None, chunks)
        self._rest = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        rest = self._rest or memoryview(next(self._chunks, b""))
        count = min(len(buffer), len(rest))
        buffer[:count] = rest[:count]
        self._rest = rest[count:]
        return count


def _records(
    stream: io.BufferedReader[_ChunkStream], uri: str, where: str, on_bad_data: _OnBadData
) -> Iterator[bytes]:
    offset = 0

    def damaged(cause: str) -> Exception:
        message = f"{uri}: damaged record at offset {offset}{where}: {cause}"
        return as_os_error(DataLossError(message))

    take = stream.read
    # The headers that have passed their check. For a short record, that is half of the work.
    lengths: dict[bytes, int] = {}
    try:
        while header := take(_HEADER.size):
            if (length := lengths.get(header)) is None:
                if len(header) < _HEADER.size:
                    raise damaged("the file ends inside its header")
                if not _is_header(header):
                    hint = "" if offset else "; is this a TFRecord file, with this compression?"
                    raise damaged(f"its length fails the checksum{hint}")
                length = _HEADER.unpack(header)[0]
                if length < _SHORT_RECORD:
                    lengths[header] = length
            data = take(length) if length < _LONGEST_SINGLE_READ else _read_long(stream, length)
            footer = take(_CHECKSUM.size)
            if len(footer) < _CHECKSUM.size:
                raise damaged(f"the file ends inside its {length} bytes")
            if _checksum(data) != _CHECKSUM.unpack(footer)[0]:
                if not on_bad_data:
                    raise damaged("its data fails the checksum")
                on_bad_data("its data fails the checksum")
            yield data
            offset += _HEADER.size + length + _CHECKSUM.size
    except zlib.error as error:
        raise damaged(str(error)) from None


def _read_long(stream: io.BufferedReader[_ChunkStream], length: int) -> bytes:
    """Memory grows with what the file holds, and not with the length that it claims."""
    data = io.BytesIO()
    while piece := stream.read(min(length - data.tell(), _LONGEST_SINGLE_READ)):
        data.write(piece)
    return data.getvalue()
