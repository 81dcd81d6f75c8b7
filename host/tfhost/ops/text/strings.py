"""Joining, splitting and cutting strings. A string is `bytes`, held in an object array."""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from tfhost.errors import InvalidArgumentError
from tfhost.graph.attrs import to_bytes, to_text
from tfhost.graph.dtypes import Array
from tfhost.graph.tensors import Shape
from tfhost.ops.core.limits import checked_shape
from tfhost.ops.core.operands import kind_of, require_shape
from tfhost.ops.core.registry import op
from tfhost.ops.core.static import Static, broadcast, unchanged
from tfhost.ops.sparse.layout import left_aligned
from tfhost.ops.sparse.ragged import check_splits, splits_of

_BYTE = np.dtype(np.uint8)
_ESCAPES = str.maketrans({"\n": r"\n", "\r": r"\r", "\t": r"\t", '"': r"\"", "\\": r"\\"})
_CHARACTER_START = re.compile(rb"[^\x80-\xbf]")


def strings_of(items: Iterable[bytes], shape: Sequence[int] = (-1,)) -> Array:
    return np.fromiter(items, object).reshape(shape)


def each(function: Callable[[Any], Any], input: Array, dtype: DTypeLike = object) -> Array:
    return np.fromiter(map(function, input.ravel().tolist()), dtype).reshape(input.shape)


def one_string(name: str, tensor: Array) -> bytes:
    require_shape(name, tensor.shape, ())
    text: bytes = tensor.item()
    return text


def _joined(rows: Sequence[Sequence[bytes]], separator: str, shape: Sequence[int]) -> Array:
    glue = to_bytes(separator)
    # A string joined to itself doubles, so a short chain of nodes could fill the memory.
    checked_shape([sum(sum(map(len, row)) + len(glue) * len(row) for row in rows)], _BYTE)
    return strings_of(map(glue.join, rows), shape)


def _change_case(input: Array, encoding: str, method: str) -> Array:
    if encoding not in ("", "utf-8"):
        raise InvalidArgumentError(f"the encoding must be 'utf-8' or empty, not {encoding!r}")
    if not encoding:
        return each(getattr(bytes, method), input)

    def convert(text: bytes) -> Any:
        # TensorFlow hands the text to ICU as a C string, which ends at the first NUL.
        return getattr(text.partition(b"\0")[0].decode(errors="replace"), method)().encode()

    return each(convert, input)


@op("StringLower", shape=unchanged)
def lower(input: Array, *, encoding: str) -> Array:
    return _change_case(input, encoding, "lower")


@op("StringUpper", shape=unchanged)
def upper(input: Array, *, encoding: str) -> Array:
    return _change_case(input, encoding, "upper")


@op("StringStrip", shape=unchanged)
def strip(input: Array) -> Array:
    return each(bytes.strip, input)


@op("StringLength", shape=unchanged)
def length(input: Array, *, unit: str) -> Array:
    if unit == "BYTE":
        return each(len, input, np.int32)
    return each(lambda text: len(_CHARACTER_START.findall(text)), input, np.int32)


def _substring(text: bytes, position: int, count: int, unit: str) -> bytes:
    starts: Sequence[int] = range(len(text) + 1)
    if unit != "BYTE":
        starts = [*(match.start() for match in _CHARACTER_START.finditer(text)), len(text)]
    size = len(starts) - 1
    if not -size <= position <= size:
        raise InvalidArgumentError(f"the position {position} is outside the string {text[:80]!r}")
    first = position + size if position < 0 else position
    if count < 0:
        return text[starts[first] :] if unit == "BYTE" else b""
    return text[starts[first] : starts[min(first + count, size)]]


@op("Substr", shape=broadcast)
def substring(input: Array, positions: Array, counts: Array, *, unit: str) -> Array:
    require_shape("len", counts.shape, positions.shape)
    together = np.broadcast(input, positions, counts)
    parts = (_substring(text, int(start), int(count), unit) for text, start, count in together)
    return strings_of(parts, together.shape)


@op("StringJoin", shape=lambda inputs: broadcast(*inputs))
def join(inputs: list[Array], *, separator: str) -> Array:
    shapes = {input.shape for input in inputs} - {()}
    if len(shapes) > 1:
        raise InvalidArgumentError(f"the inputs' shapes differ: {sorted(map(list, shapes))}")
    shape = shapes.pop() if shapes else ()
    columns = [np.broadcast_to(input, shape).ravel().tolist() for input in inputs]
    return _joined(list(zip(*columns, strict=True)) if inputs else [()], separator, shape)


def _reduced_dims(dims: Sequence[Any], axes: Sequence[int], keep: bool) -> tuple[Any, ...]:
    reduced = {axis % len(dims) for axis in axes}
    return tuple(1 if i in reduced else n for i, n in enumerate(dims) if keep or i not in reduced)


def _reduce_join_shape(inputs: Static, axes: Static, *, keep_dims: bool) -> Shape:
    if inputs.shape is None or axes.value is None:
        return None
    return _reduced_dims(inputs.shape, axes.value.ravel().tolist(), keep_dims)


@op("ReduceJoin", shape=_reduce_join_shape)
def reduce_join(inputs: Array, indices: Array, *, keep_dims: bool, separator: str) -> Array:
    axes = indices.ravel().tolist()
    # The first axis named varies fastest.
    moved = np.moveaxis(inputs, axes[::-1], range(-len(axes), 0))
    shape = _reduced_dims(inputs.shape, axes, keep_dims)
    rows = moved.reshape(math.prod(shape), math.prod(inputs.shape[axis] for axis in axes))
    return _joined(rows.tolist(), separator, shape)


def _segment_join_shape(inputs: Static, segment_ids: Static, count: Static) -> Shape:
    if inputs.shape is None or segment_ids.rank is None:
        return None
    return count.as_int(), *inputs.shape[segment_ids.rank :]


@op("UnsortedSegmentJoin", shape=_segment_join_shape)
def segment_join(inputs: Array, segment_ids: Array, count: Array, *, separator: str) -> Array:
    require_shape("segment_ids", segment_ids.shape, inputs.shape[: segment_ids.ndim])
    shape = checked_shape((count.item(), *inputs.shape[segment_ids.ndim :]), inputs.dtype)
    if ((segment_ids < 0) | (segment_ids >= shape[0])).any():
        raise InvalidArgumentError(f"a segment id is not in [0, {shape[0]})")
    width = math.prod(shape[1:])
    targets = (segment_ids.reshape(-1, 1) * width + np.arange(width)).ravel()
    used, places = np.unique(targets, return_inverse=True)
    rows: list[list[bytes]] = [[] for _ in used]
    for place, text in zip(places.tolist(), inputs.flat, strict=True):
        # As in TensorFlow, no separator is added while the result is still empty.
        if text or rows[place]:
            rows[place].append(text)
    result = np.full(shape, b"", object)
    result.ravel()[used] = _joined(rows, separator, used.shape)
    return result


def _tokens_shape(*_: Static) -> tuple[Shape, ...]:
    return (None, 2), (None,), (2,)


def _tokenized(input: Array, tokenize: Callable[[bytes], list[bytes]]) -> tuple[Array, ...]:
    require_shape("the input", input.shape, (input.size,))
    rows = [tokenize(text) for text in input.tolist()]
    indices, shape = left_aligned([len(row) for row in rows])
    return indices, strings_of(itertools.chain.from_iterable(rows)), shape


@op("StringSplit", shape=_tokens_shape)
def split_at_any(input: Array, delimiter: Array, *, skip_empty: bool) -> tuple[Array, ...]:
    delimiters = one_string("the delimiter", delimiter)
    as_first = bytes.maketrans(delimiters, delimiters[:1] * len(delimiters))

    def tokenize(text: bytes) -> list[bytes]:
        if not delimiters or not text:
            return [bytes([byte]) for byte in text]
        tokens = text.translate(as_first).split(delimiters[:1])
        return [token for token in tokens if token or not skip_empty]

    return _tokenized(input, tokenize)


@op("StringSplitV2", shape=_tokens_shape)
def split(input: Array, sep: Array, *, maxsplit: int) -> tuple[Array, ...]:
    separator = one_string("sep", sep)

    def tokenize(text: bytes) -> list[bytes]:
        if maxsplit == 0:
            return [text]
        tokens = text.split(separator or None, maxsplit)
        # Unlike Python, TensorFlow keeps an empty remainder after the last split at whitespace.
        return [*tokens, b""] if not separator and len(tokens) == maxsplit else tokens

    return _tokenized(input, tokenize)


@op("StringNGrams", shape=lambda _, splits: ((None,), splits.dims(1)))
def ngrams(
    data: Array,
    splits: Array,
    *,
    separator: str,
    ngram_widths: tuple[int, ...],
    left_pad: str,
    right_pad: str,
    pad_width: int,
    preserve_short_sequences: bool,
) -> tuple[Array, Array]:
    if min(ngram_widths, default=1) < 1:
        raise InvalidArgumentError(f"ngram_widths must be positive, not {list(ngram_widths)}")
    if not splits.size:
        return strings_of(()), splits
    check_splits(splits, data.size)
    if not data.size:
        return strings_of(()), np.zeros_like(splits)
    left, right = [to_bytes(left_pad)], [to_bytes(right_pad)]

    def grams(tokens: list[bytes], width: int) -> list[list[bytes]]:
        pads = width - 1 if pad_width < 0 else min(pad_width, width - 1)
        count = max(len(tokens) + 2 * pads - width + 1, 0)
        checked_shape((count, width), data.dtype)
        padded = left * pads + tokens + right * pads if count else []
        return [padded[start : start + width] for start in range(count)]

    rows, words = [], data.ravel().tolist()
    for start, end in itertools.pairwise(splits.tolist()):
        row = [gram for width in ngram_widths for gram in grams(words[start:end], width)]
        if preserve_short_sequences and not row and end > start:
            row = grams(words[start:end], end - start + 2 * max(pad_width, 0))
        rows.append(row)
    joined = _joined([gram for row in rows for gram in row], separator, (-1,))
    return joined, splits_of([len(row) for row in rows]).astype(splits.dtype)


def _format_item(item: Any) -> str:
    if isinstance(item, bytes):
        return '"' + to_text(item).translate(_ESCAPES) + '"'
    if kind_of(item) != "f":
        return str(int(item))
    short, full = (15, 17) if item.itemsize == 8 else (6, 9)
    is_exact = item.dtype.type(f"{float(item):.{short}g}") == item
    return f"{float(item):.{short if is_exact else full}g}"


def _summary(tensor: Array, edge: int, depth: int = 1) -> str:
    if tensor.ndim == 0:
        return _format_item(tensor[()])
    count = len(tensor)
    shown = [*range(edge), None, *range(count - edge, count)] if count > 2 * edge >= 0 else None
    parts = [
        "..." if index is None else _summary(tensor[index, ...], edge, depth + 1)
        for index in shown or range(count)
    ]
    gap = " " if tensor.ndim == 1 else "\n" * (tensor.ndim - 1) + " " * depth
    return f"[{gap.join(parts)}]"


@op("StringFormat", shape=lambda _: ())
def format_tensors(
    inputs: list[Array], *, template: str, placeholder: str, summarize: int
) -> bytes:
    first, *pieces = template.split(placeholder)
    if len(pieces) != len(inputs):
        raise InvalidArgumentError(f"{len(pieces)} placeholders cannot take {len(inputs)} inputs")
    filled = (_summary(x, summarize) + piece for x, piece in zip(inputs, pieces, strict=True))
    return to_bytes(first + "".join(filled))
