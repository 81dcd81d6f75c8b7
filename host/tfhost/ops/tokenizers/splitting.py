"""Tokenizers that need no vocabulary: by a pattern, at white space, by script, and into bytes."""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable, Hashable, Iterator
from functools import cache, lru_cache
from typing import Any

import numpy as np

from tfhost.errors import InvalidArgumentError
from tfhost.graph.attrs import to_bytes, to_text
from tfhost.graph.dtypes import Array
from tfhost.graph.tensors import Shape
from tfhost.ops.core.operands import require_same_shape
from tfhost.ops.core.registry import op
from tfhost.ops.core.static import Static
from tfhost.ops.rare.scripts import unicode_script
from tfhost.ops.sparse.ragged import splits_of
from tfhost.ops.text.regex import compiled_pattern
from tfhost.ops.text.strings import one_string
from tfhost.ops.tokenizers.results import VECTOR, Token, columns, ragged, rows_of, splits_shape

# Unicode's White_Space property. Python's `isspace` also takes four separators below U+0020.
WHITE_SPACE = (
    "\t\n\v\f\r \x85\xa0\u1680\u2000\u2001\u2002\u2003\u2004\u2005\u2006\u2007\u2008\u2009\u200a"
    "\u2028\u2029\u202f\u205f\u3000"
)


def matches(pattern: re.Pattern[str], data: bytes) -> Iterator[Token]:
    """Each match in UTF-8 text, with its offsets in bytes."""
    text = to_text(data)
    last, end = 0, 0
    for match in pattern.finditer(text):
        token = to_bytes(match[0])
        start = end + len(to_bytes(text[last : match.start()]))
        last, end = match.end(), start + len(token)
        yield token, start, end


def _split(text: bytes, delimiter: Any, is_kept: Callable[[bytes], bool]) -> list[Token]:
    tokens: list[Token] = []
    # tensorflow-text reads the text as a C string, and searches each remainder by itself.
    rest = memoryview(text.partition(b"\0")[0])
    position = 0
    while rest and (match := delimiter.search(rest)):
        first, last = match.span()
        if not last:
            raise InvalidArgumentError("the delimiter's pattern matches the empty string")
        start, end = position + first, position + last
        if first:
            tokens.append((text[position:start], position, start))
        if is_kept(text[start:end]):
            tokens.append((text[start:end], start, end))
        position, rest = end, rest[last:]
    if rest:
        tokens.append((bytes(rest), position, position + len(rest)))
    return tokens


@op("RegexSplitWithOffsets", shape=lambda x, *_: (VECTOR, VECTOR, VECTOR, splits_shape(x)))
def regex_split(input: Array, delimiter: Array, kept: Array) -> list[Array]:
    splitter = compiled_pattern(one_string("delim_regex_pattern", delimiter))
    keep = one_string("keep_delim_regex_pattern", kept)
    keeper = compiled_pattern(keep)
    is_kept = cache(lambda found: bool(keep and keeper.fullmatch(found)))
    rows = [_split(text, splitter, is_kept) for text in input.flat]
    splits, *fields = columns(rows, object, np.int64, np.int64)
    return [*fields, splits]


@lru_cache(maxsize=8)
def _words_between(spaces: bytes) -> re.Pattern[str]:
    """`spaces` has a bit for each code point."""
    points = np.flatnonzero(np.unpackbits(np.frombuffer(spaces, np.uint8), bitorder="little"))
    listed = re.escape("".join(map(chr, points)))
    return re.compile(f"[^{listed}]+" if listed else "(?s).+")


def _overrun(text: bytes, _word: bytes, start: int, end: int) -> Token:
    """In tensorflow-text a word ends at the last byte of the space after it, not at the first."""
    end += max(len(to_bytes(to_text(text[end : end + 4])[:1])) - 1, 0)
    return text[start:end], start, end


def _token_shapes(input: Static, *_: Static) -> tuple[Shape, ...]:
    return VECTOR, splits_shape(input), VECTOR, VECTOR


@op("TFText>WhitespaceTokenizeWithOffsetsV2", shape=_token_shapes)
def whitespace_tokenize(input: Array, config: Array) -> tuple[Array, ...]:
    words = _words_between(one_string("the configuration", config))
    rows = [[_overrun(text, *word) for word in matches(words, text)] for text in input.flat]
    splits, tokens, starts, ends = columns(rows, object, np.int32, np.int32)
    return tokens, splits, starts, ends


def _runs(points: Array, splits: Array, kinds: list[Hashable], kept: Array) -> tuple[Array, ...]:
    """A token is the kept code points of a run of one kind."""
    is_kept, rows = kept.tolist(), []
    for row in rows_of(np.arange(len(points)), splits):
        runs = (
            [index for index in run if is_kept[index]]
            for _, run in itertools.groupby(row, kinds.__getitem__)
        )
        rows.append([(len(run), run[0] - row[0], run[-1] + 1 - row[0]) for run in runs if run])
    outer, sizes, starts, ends = columns(rows, np.int64, np.int64, np.int64)
    inner = splits_of(sizes).astype(splits.dtype)
    return points[kept], inner, starts, ends, outer.astype(splits.dtype)


def _is_space(points: Array) -> Array:
    return np.isin(points, list(map(ord, WHITE_SPACE)))


def _run_shapes(_points: Static, splits: Static) -> tuple[Shape, ...]:
    return VECTOR, VECTOR, VECTOR, VECTOR, splits.shape


@op("WhitespaceTokenizeWithOffsets", shape=_run_shapes)
def whitespace_runs(points: Array, splits: Array) -> tuple[Array, ...]:
    is_space = _is_space(points)
    return _runs(points, splits, is_space.tolist(), ~is_space)


@op("UnicodeScriptTokenizeWithOffsets", shape=_run_shapes)
def script_runs(points: Array, splits: Array, *, keep_whitespace: bool) -> tuple[Array, ...]:
    is_space = _is_space(points)
    kinds = 2 * unicode_script(points) + (is_space & keep_whitespace)
    return _runs(points, splits, kinds.tolist(), ~is_space | keep_whitespace)


@op("TFText>ByteSplitWithOffsets", shape=_token_shapes)
def byte_split(input: Array) -> tuple[Array, ...]:
    starts, splits = ragged([range(len(text)) for text in input.flat], np.int32)
    return np.frombuffer(b"".join(input.flat), np.uint8), splits, starts, starts + 1


@op("TFText>ByteSplitByOffsets", shape=lambda *inputs: (VECTOR, inputs[-1].shape))
def split_by_offsets(input: Array, starts: Array, ends: Array, splits: Array) -> tuple[Array, ...]:
    require_same_shape(starts, ends)
    rows = []
    for text, row in zip(input.flat, rows_of(np.arange(starts.size), splits), strict=True):
        spans = list(zip(starts[row].tolist(), ends[row].tolist(), strict=True))
        if not all(0 <= start <= end <= len(text) for start, end in spans):
            raise InvalidArgumentError(f"the spans {spans} are not within {len(text)} bytes")
        rows.append([text[start:end] for start, end in spans])
    return ragged(rows, object)
