"""Reads and writes the sorted key-value table (LevelDB's file format) that indexes a checkpoint."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping

from tfhost.errors import DataLossError
from tfhost.graph.wire import read_varint, varint

MAGIC = (0xDB4775248B80FB57).to_bytes(8, "little")
_FOOTER_BYTES = 48
_TRAILER_BYTES = 5
_MAX_SNAPPY_RATIO = 32
_ENTRIES_PER_BLOCK = 16


def masked_crc32c(pieces: Iterable[bytes]) -> int:
    """The checksum as stored: rotated and offset, since data may itself hold checksums."""
    import google_crc32c

    crc = 0
    for piece in pieces:
        crc = google_crc32c.extend(crc, piece)
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


def read_table(data: bytes) -> dict[bytes, bytes]:
    if len(data) < _FOOTER_BYTES or not data.endswith(MAGIC):
        raise DataLossError("it is truncated, or is not a checkpoint index")
    _, _, position = _read_handle(data, len(data) - _FOOTER_BYTES)
    index_offset, index_size, _ = _read_handle(data, position)
    table: dict[bytes, bytes] = {}
    end_of_previous = 0
    for _, handle in _entries(_block(data, index_offset, index_size)):
        offset, size, _ = _read_handle(handle, 0)
        if offset < end_of_previous:
            raise DataLossError("it is corrupt: its blocks overlap")
        end_of_previous = offset + size
        table.update(_entries(_block(data, offset, size)))
    return table


def _read_handle(data: bytes, position: int) -> tuple[int, int, int]:
    offset, position = read_varint(data, position)
    size, position = read_varint(data, position)
    return offset, size, position


def _block(data: bytes, offset: int, size: int) -> bytes:
    end = offset + size
    if end + _TRAILER_BYTES > len(data):
        raise DataLossError("it is corrupt: a block lies past the end of the file")
    stored = int.from_bytes(data[end + 1 : end + _TRAILER_BYTES], "little")
    if masked_crc32c([data[offset : end + 1]]) != stored:
        raise DataLossError("it is corrupt: a block fails its checksum")
    is_compressed = data[end] != 0
    return _decompress(data[offset:end]) if is_compressed else data[offset:end]


def _decompress(block: bytes) -> bytes:
    import cramjam

    if read_varint(block, 0)[0] > _MAX_SNAPPY_RATIO * len(block):
        raise DataLossError("it is corrupt: a block claims an impossible size")
    try:
        return bytes(cramjam.snappy.decompress_raw(block))
    except cramjam.DecompressionError as error:
        raise DataLossError(f"it is corrupt: {error}") from None


def _entries(block: bytes) -> Iterator[tuple[bytes, bytes]]:
    """Each key shares a prefix with the one before. Offsets for binary search end the block."""
    restarts = int.from_bytes(block[-4:], "little")
    end = len(block) - 4 * (restarts + 1)
    if end < 0:
        raise DataLossError("it is corrupt: a block is shorter than its own index")
    key, position = b"", 0
    while position < end:
        shared, position = read_varint(block, position)
        added, position = read_varint(block, position)
        value_size, position = read_varint(block, position)
        value_start = position + added
        if shared > len(key) or value_start + value_size > end:
            raise DataLossError("it is corrupt: an entry lies outside its block")
        key = key[:shared] + block[position:value_start]
        position = value_start + value_size
        yield key, block[value_start:position]


def format_table(table: Mapping[bytes, bytes]) -> bytes:
    output = bytearray()

    def add_block(entries: Iterable[tuple[bytes, bytes]]) -> bytes:
        """Returns its handle. No key shares a prefix, so a search can start at any of them."""
        block, starts = bytearray(), []
        for key, value in entries:
            starts.append(len(block))
            block += varint(0) + varint(len(key)) + varint(len(value)) + key + value
        for number in (*(starts or [0]), len(starts) or 1):
            block += number.to_bytes(4, "little")
        handle = varint(len(output)) + varint(len(block))
        uncompressed = bytes(block) + b"\0"
        output.extend(uncompressed + masked_crc32c([uncompressed]).to_bytes(4, "little"))
        return handle

    items, index = sorted(table.items()), []
    for start in range(0, len(items), _ENTRIES_PER_BLOCK):
        entries = items[start : start + _ENTRIES_PER_BLOCK]
        index.append((entries[-1][0], add_block(entries)))
    handles = add_block([]) + add_block(index)
    return bytes(output) + handles.ljust(_FOOTER_BYTES - len(MAGIC), b"\0") + MAGIC
