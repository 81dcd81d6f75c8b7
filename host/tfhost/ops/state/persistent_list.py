"""An immutable sequence that is cheap to change in one place."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from tfhost.ops.core.context import Value

_CHUNK = 256


@dataclass(frozen=True, slots=True)
class Items:
    """Versions share all chunks but one, so a loop that sets every item never copies them all."""

    _chunks: tuple[tuple[Value, ...], ...] = ()
    _length: int = 0

    @classmethod
    def of(cls, values: Iterable[Value]) -> Items:
        flat = tuple(values)
        return cls(tuple(flat[at : at + _CHUNK] for at in range(0, len(flat), _CHUNK)), len(flat))

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[Value]:
        return itertools.chain.from_iterable(self._chunks)

    def __getitem__(self, index: int) -> Value:
        return self._chunks[index // _CHUNK][index % _CHUNK]

    def with_item(self, index: int, value: Value) -> Items:
        """An index equal to the length appends."""
        number, offset = divmod(index, _CHUNK)
        old = self._chunks[number] if number < len(self._chunks) else ()
        new = (*old[:offset], value, *old[offset + 1 :])
        chunks = (*self._chunks[:number], new, *self._chunks[number + 1 :])
        return Items(chunks, max(self._length, index + 1))

    def without_last(self) -> Items:
        *full, last = self._chunks
        return Items((*full, last[:-1]) if len(last) > 1 else tuple(full), self._length - 1)
