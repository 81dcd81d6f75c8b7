"""Unicode normalization through ICU, and BERT's normalization from a table.

Bytes that are not UTF-8 pass through unchanged.
"""

from __future__ import annotations

import bisect
import itertools
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from tfhost.errors import InvalidArgumentError
from tfhost.graph.attrs import to_bytes, to_text
from tfhost.graph.dtypes import Array
from tfhost.graph.tensors import Shape
from tfhost.ops.core.context import KernelContext
from tfhost.ops.core.registry import op
from tfhost.ops.core.static import Static, unchanged
from tfhost.ops.text.strings import each
from tfhost.ops.tokenizers.flat_models import FlatTable, Trie, parsed
from tfhost.ops.tokenizers.results import VECTOR, ragged, rows_of

_FORMS = ("NFC", "NFD", "NFKC", "NFKD")
_IS_CHANGED = 1 << 30


@cache
def _normalizer(form: str) -> Any:
    import icu

    return getattr(icu.Normalizer2, f"get{form}Instance")()


def _of_form(form: str) -> Any:
    if form.upper() not in _FORMS:
        raise InvalidArgumentError(f"the form must be one of {', '.join(_FORMS)}, not {form!r}")
    return _normalizer(form.upper())


@op("CaseFoldUTF8", shape=unchanged, extra="text")
def case_fold(input: Array) -> Array:
    fold = _normalizer("NFKCCasefold").normalize
    return each(lambda x: x.lower() if x.isascii() else to_bytes(fold(to_text(x))), input)


@op("NormalizeUTF8", shape=unchanged, extra="text")
def normalize(input: Array, *, normalization_form: str) -> Array:
    change = _of_form(normalization_form).normalize
    return each(lambda x: x if x.isascii() else to_bytes(change(to_text(x))), input)


@dataclass(frozen=True, slots=True)
class OffsetsMap:
    """The stretches of a text that normalize independently: their offsets before and after."""

    sources: list[int]
    results: list[int]
    is_changed: list[bool]

    def source_of(self, offset: int) -> int:
        """An offset inside a changed stretch maps to the stretch's end."""
        if offset >= self.results[-1]:
            return self.sources[-1]
        index = max(bisect.bisect_right(self.results, offset) - 1, 0)
        inside = max(offset - self.results[index], 0)
        if inside and self.is_changed[index]:
            return self.sources[index + 1]
        return self.sources[index] + inside


def _normalized_with_map(data: bytes, normalizer: Any) -> tuple[bytes, OffsetsMap]:
    text = to_text(data)
    cuts = [
        index
        for index, (last, first) in enumerate(itertools.pairwise(text), 1)
        if normalizer.hasBoundaryBefore(first) or normalizer.hasBoundaryAfter(last)
    ]
    stretches = [text[start:end] for start, end in itertools.pairwise([0, *cuts, len(text)])]
    before = list(map(to_bytes, stretches))
    after = [to_bytes(normalizer.normalize(stretch)) for stretch in stretches]
    sources, results = (list(itertools.accumulate(map(len, x), initial=0)) for x in (before, after))
    return b"".join(after), OffsetsMap(sources, results, list(map(bytes.__ne__, before, after)))


@op("NormalizeUTF8WithOffsetsMap", shape=lambda input: (input.shape, input.shape), extra="text")
def normalize_with_map(input: Array, *, normalization_form: str) -> tuple[Array, ...]:
    normalizer = _of_form(normalization_form)
    pairs = [_normalized_with_map(data, normalizer) for data in input.flat]
    return tuple(np.fromiter((x[i] for x in pairs), object).reshape(input.shape) for i in (0, 1))


@op("FindSourceOffsets", shape=lambda _maps, offsets, _splits: offsets.shape)
def find_source_offsets(maps: Array, offsets: Array, splits: Array) -> Array:
    if np.size(maps) != splits.size - 1:
        raise InvalidArgumentError(f"{np.size(maps)} maps cannot serve {splits.size - 1} rows")
    rows = zip(np.ravel(maps), rows_of(offsets, splits), strict=True)
    return np.array([known.source_of(x) for known, row in rows for x in row], np.int64)


class _BertNormalizer(dict[int, str]):
    """A table for `str.translate`, filled from the model as characters are met."""

    def __init__(self, model: FlatTable) -> None:
        self._trie = Trie(model.vector(1, "Uint32"))
        self._nul_entry: int = model.number(2)
        self._pool = model.string(3)

    def __missing__(self, point: int) -> str:
        key = to_bytes(chr(point))
        end, entry = (self._trie.longest(key) or (0, 0)) if point else (1, self._nul_entry)
        if end == len(key) and entry & _IS_CHANGED:
            start, size = divmod(entry & _IS_CHANGED - 1, 64)
            key = self._pool[start : start + size]
        return self.setdefault(point, to_text(key))

    def offsets(self, data: bytes) -> list[int]:
        """Where each byte of the result, and its end, is in the input."""
        offsets: list[int] = []
        position = 0
        for character in to_text(data):
            size, result = len(to_bytes(character)), self[ord(character)]
            is_same = result == character
            offsets += (
                range(position, position + size) if is_same else [position] * len(to_bytes(result))
            )
            position += size
        return [*offsets, position]


def _bert_shapes(input: Static, _model: Static) -> tuple[Shape, ...]:
    return input.shape, VECTOR, VECTOR


@op("FastBertNormalize", shape=_bert_shapes, extra="text")
def bert_normalize(
    input: Array, model: Array, *, get_offsets: bool, ctx: KernelContext
) -> tuple[Array, ...]:
    table = parsed(model, _BertNormalizer, ctx)
    output = each(lambda data: to_bytes(to_text(data).translate(table)), input)
    if get_offsets:
        return output, *ragged(list(map(table.offsets, input.flat)), np.int64)
    return output, np.zeros(0, np.int64), np.zeros(input.size + 1, np.int64)
