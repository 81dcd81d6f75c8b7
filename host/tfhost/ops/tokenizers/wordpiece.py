"""WordPiece: a word becomes its longest known prefix, and then the longest known suffixes."""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache

import numpy as np

from tfhost.errors import FailedPreconditionError
from tfhost.graph.attrs import to_bytes, to_text
from tfhost.graph.dtypes import Array
from tfhost.graph.tensors import Shape
from tfhost.ops.core.context import KernelContext, Value
from tfhost.ops.core.operands import check_indices
from tfhost.ops.core.registry import op
from tfhost.ops.core.static import Static
from tfhost.ops.state import tables
from tfhost.ops.text.strings import strings_of
from tfhost.ops.tokenizers.flat_models import FlatTable, Trie, parsed
from tfhost.ops.tokenizers.results import (
    VECTOR,
    Token,
    columns,
    rows_of,
    rows_shape,
    splits_shape,
)
from tfhost.ops.tokenizers.splitting import WHITE_SPACE, matches

_ABSENT = np.array(-1, np.int64)
_CACHED_WORDS = 1 << 15
# BERT makes a word of each of these: punctuation, ASCII's symbols, and CJK ideographs.
_SINGLES = (
    r"[[:P:]\u0021-\u002F\u003A-\u0040\u005B-\u0060\u007B-\u007E\u3400-\u4DBF\u4E00-\u9FFF"
    r"\uF900-\uFAFF\U00020000-\U0002A6DF\U0002A700-\U0002CEAF\U0002F800-\U0002FA1F]"
)


@dataclass(frozen=True, slots=True)
class _Options:
    suffix: bytes
    max_bytes: int
    max_characters: int
    # None keeps the text of what is unknown.
    unknown: bytes | None
    splits_unknown: bool

    def candidates(self, word: bytes, start: int) -> list[Token]:
        """The pieces that could start here, shortest first."""
        rest, prefix = word[start:], self.suffix if start else b""
        sizes: Iterable[int] = range(1, len(rest) + 1)
        if not rest.isascii():
            sizes = itertools.accumulate(map(len, map(to_bytes, to_text(rest))))
        limited = itertools.islice(sizes, self.max_characters if self.max_characters > 0 else None)
        return [(prefix + rest[:size], start, start + size) for size in limited]

    def unknown_or(self, text: bytes) -> bytes:
        return text if self.unknown is None else self.unknown


def _split_words(
    words: Iterable[bytes], known_among: Callable[[Iterable[bytes]], set[bytes]], options: _Options
) -> dict[bytes, list[Token]]:
    """Each round adds a piece to every unfinished word, so the table is asked in batches."""
    pieces: dict[bytes, list[Token]] = {word: [] for word in words}
    whole = known_among(pieces) if options.max_characters <= 0 else set()
    starts = {}
    for word in filter(None, pieces):
        if len(word) > options.max_bytes:
            text = options.unknown_or(word)
            pieces[word] = [(text, 0, len(text))]
        elif word in whole:
            pieces[word] = [(word, 0, len(word))]
        else:
            starts[word] = 0
    while starts:
        choices = {word: options.candidates(word, start) for word, start in starts.items()}
        known = known_among(token[0] for tokens in choices.values() for token in tokens)
        starts = {}
        for word, tokens in choices.items():
            token = next((token for token in reversed(tokens) if token[0] in known), None)
            if token is None and options.splits_unknown:
                _, start, end = tokens[0]
                prefix = options.suffix if start else b""
                token = prefix + options.unknown_or(word[start:end]), start, end
            if token is None:
                pieces[word] = [(options.unknown_or(word), 0, len(word))]
                continue
            pieces[word].append(token)
            if token[2] < len(word):
                starts[word] = token[2]
    return pieces


@op("WordpieceTokenizeWithOffsets", shape=lambda *_: [VECTOR] * 4)
def tokenize(
    input: Array,
    table: Value,
    *,
    suffix_indicator: str,
    max_bytes_per_word: int,
    max_chars_per_token: int,
    use_unknown_token: bool,
    unknown_token: str,
    split_unknown_characters: bool,
    output_row_partition_type: str,
) -> tuple[Array, ...]:
    def known_among(texts: Iterable[bytes]) -> set[bytes]:
        keys = strings_of(texts)
        return set(keys[tables.find(table, keys, _ABSENT) != _ABSENT].tolist())

    options = _Options(
        to_bytes(suffix_indicator),
        max_bytes_per_word,
        max_chars_per_token,
        to_bytes(unknown_token) if use_unknown_token else None,
        split_unknown_characters,
    )
    words = input.ravel().tolist()
    pieces = _split_words(words, known_among, options)
    splits, tokens, starts, ends = columns([pieces[w] for w in words], object, np.int64, np.int64)
    partition = splits if output_row_partition_type == "row_splits" else np.diff(splits)
    return tokens, partition, starts, ends


@cache
def _bert_words() -> re.Pattern[str]:
    import icu

    ranges = icu.UnicodeSet(_SINGLES).ranges()
    singles = "".join(f"{re.escape(first)}-{re.escape(last)}" for first, last in ranges)
    return re.compile(f"[{singles}]|[^{singles}{WHITE_SPACE}]+")


def _id_of(entry: int) -> int:
    """Below a piece's id is its length, and above it a flag for suffixes."""
    return entry >> 8 & 0x3FFFFF


class _FastModel:
    """Longest matches in the model's trie. A cache of words stands in for its failure links."""

    def __init__(self, model: FlatTable) -> None:
        self._model = model
        self._trie = Trie(model.vector(0, "Uint32"))
        self._suffix_root: int = model.number(3, "Uint32")
        self._max_bytes: int = model.number(4)
        self._suffix, self._unknown = model.string(5), model.string(6)
        self._unknown_id: int = model.number(7)
        self._splits_words: bool = model.number(10, "Bool")
        self._pieces = lru_cache(_CACHED_WORDS)(self._find_pieces)

    def tokenize(self, text: bytes) -> list[tuple[bytes, int, int, int]]:
        words = matches(_bert_words(), text) if self._splits_words else [(text, 0, 0)]
        return [
            (token, id, offset + start, offset + end)
            for word, offset, _ in words
            for token, id, start, end in (
                self._pieces(word) if len(word) <= self._max_bytes else self._as_unknown(word)
            )
        ]

    def _as_unknown(self, word: bytes) -> list[tuple[bytes, int, int, int]]:
        return [(self._unknown, self._unknown_id, 0, len(word))]

    def _find_pieces(self, word: bytes) -> list[tuple[bytes, int, int, int]]:
        # The suffix indicator is not in the trie as a word, so the model has its pieces ready.
        if word == self._suffix and len(ready := self._model.vector(8, "Int32")) == 1:
            id = _id_of(ready[0])
            return self._as_unknown(word) if id == self._unknown_id else [(word, id, 0, len(word))]
        pieces, start = [], 0
        # A word that starts like a suffix must start with a suffix from the vocabulary.
        least = len(self._suffix) if word.startswith(self._suffix) and word != self._suffix else 0
        while start < len(word):
            found = self._trie.longest(word, start, self._suffix_root if start else 0)
            if found is None or found[0] <= least:
                return self._as_unknown(word)
            end, entry = found
            id = _id_of(entry)
            text = self._unknown if id == self._unknown_id else word[start:end]
            pieces.append((self._suffix + text if start else text, id, start, end))
            start = end
        return pieces

    @cached_property
    def vocabulary(self) -> list[tuple[bytes, bool]]:
        """Each piece without its suffix indicator, and whether it is a suffix."""
        if not self._model.number(11, "Bool"):
            raise FailedPreconditionError("the tokenizer was built without support_detokenization")
        return list(zip(self._model.strings(12), map(bool, self._model.vector(13)), strict=True))

    def detokenize(self, ids: list[int]) -> bytes:
        parts: list[bytes] = []
        for text, is_suffix in map(self.vocabulary.__getitem__, ids):
            before = (b"" if is_suffix else b" ") if parts else self._suffix * is_suffix
            parts.append(before + text)
        return b"".join(parts)


def _fast_shapes(input: Static, _model: Static) -> tuple[Shape, ...]:
    return VECTOR, VECTOR, splits_shape(input), VECTOR, VECTOR


@op("FastWordpieceTokenizeWithOffsets", shape=_fast_shapes, extra="text")
def fast_tokenize(input: Array, model: Array, *, ctx: KernelContext) -> tuple[Array, ...]:
    rows = list(map(parsed(model, _FastModel, ctx).tokenize, input.flat))
    splits, tokens, ids, starts, ends = columns(rows, object, np.int64, np.int64, np.int64)
    return tokens, ids, splits, starts, ends


@op("TFText>FastWordpieceDetokenize", shape=lambda _, splits, _m: rows_shape(splits), extra="text")
def fast_detokenize(ids: Array, splits: Array, model: Array, *, ctx: KernelContext) -> Array:
    tokenizer = parsed(model, _FastModel, ctx)
    check_indices(ids, len(tokenizer.vocabulary), "ids")
    return strings_of(map(tokenizer.detokenize, rows_of(ids, splits)))
