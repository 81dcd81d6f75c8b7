"""Reads the models of the fast tokenizers: FlatBuffers that hold a double-array trie."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from tfhost.errors import InvalidArgumentError
from tfhost.graph.dtypes import Array
from tfhost.ops.core.context import KernelContext

T = TypeVar("T")


class FlatTable:
    """A table's fields, by their position in its schema."""

    def __init__(self, data: bytes, position: int | None = None) -> None:
        import flatbuffers

        self._types = flatbuffers.number_types
        start = int.from_bytes(data[:4], "little") if position is None else position
        self._data, self._table = data, flatbuffers.table.Table(data, start)

    def _offset(self, field: int) -> int:
        return int(self._table.Offset(4 + 2 * field))

    def number(self, field: int, kind: str = "Int32", default: int = 0) -> Any:
        return self._table.GetSlot(4 + 2 * field, default, getattr(self._types, f"{kind}Flags"))

    def vector(self, field: int, kind: str = "Uint8") -> memoryview:
        if not (offset := self._offset(field)):
            return memoryview(b"")
        items = self._table.GetVectorAsNumpy(getattr(self._types, f"{kind}Flags"), offset)
        return memoryview(items).cast("B").cast(items.dtype.char)

    def string(self, field: int) -> bytes:
        return bytes(self.vector(field))

    def strings(self, field: int) -> list[bytes]:
        count = len(self.vector(field, "Uint32"))
        start = self._table.Vector(self._offset(field)) if count else 0
        return [self._table.String(start + 4 * index) for index in range(count)]

    def table(self, field: int) -> FlatTable | None:
        offset = self._offset(field)
        return (
            FlatTable(self._data, self._table.Indirect(self._table.Pos + offset))
            if offset
            else None
        )


class Trie:
    """In the layout of darts-clone: a unit holds a label, a leaf flag and its children's offset."""

    def __init__(self, units: memoryview) -> None:
        self._units = units

    def prefixes(self, text: bytes, start: int = 0, node: int = 0) -> Iterator[tuple[int, int]]:
        """The end and the value of each key that is in the text at `start`, shortest first."""
        units, size = self._units, len(self._units)
        node ^= _children(units[node])
        for end in range(start, len(text)):
            label = text[end]
            node ^= label
            if node >= size or (unit := units[node]) & 0x800000FF != label:
                return
            node ^= _children(unit)
            if unit & 0x100:
                yield end + 1, units[node] & 0x7FFFFFFF

    def longest(self, text: bytes, start: int = 0, node: int = 0) -> tuple[int, int] | None:
        return max(self.prefixes(text, start, node), default=None)


def _children(unit: int) -> int:
    return unit >> 10 << ((unit & 0x200) >> 6)


def parsed(model: Array, parse: Callable[[FlatTable], T], ctx: KernelContext) -> T:
    """The node keeps its last model, which is nearly always a constant."""
    last: list[tuple[bytes, T]] = ctx.state(list)
    data = model.tobytes()
    for known, result in last:
        if known == data:
            return result
    try:
        result = parse(FlatTable(data))
    except Exception as error:
        raise InvalidArgumentError(f"the tokenizer's model is corrupt: {error}") from None
    last[:] = [(data, result)]
    return result
