"""Between encoded strings and Unicode code points."""

from __future__ import annotations

import codecs
import itertools
from collections.abc import Iterator

import numpy as np

from tfhost.errors import InvalidArgumentError
from tfhost.graph.dtypes import Array, DType
from tfhost.graph.tensors import Shape
from tfhost.ops.core.context import KernelContext
from tfhost.ops.core.registry import op
from tfhost.ops.core.static import Static, unchanged
from tfhost.ops.sparse.ragged import check_splits, splits_of
from tfhost.ops.text.strings import each, strings_of

_LAST_CODE_POINT = 0x10FFFF


def _codec(encoding: str, text: bytes) -> tuple[str, int]:
    """Python's name for the encoding, and how long a byte order mark it takes from `text`."""
    try:
        name = codecs.lookup(encoding).name
    except LookupError:
        raise InvalidArgumentError(f"the encoding {encoding!r} is unknown") from None
    if name not in ("utf-16", "utf-32"):
        return name, 0
    for ordered in (f"{name}-le", f"{name}-be"):
        if text.startswith(mark := "\ufeff".encode(ordered)):
            return ordered, len(mark)
    return f"{name}-be", 0


def _characters(text: bytes, ctx: KernelContext) -> Iterator[tuple[int, int]]:
    """Each code point with its offset in bytes, under the node's policy for errors."""
    attrs = ctx.node.attrs
    codec, offset = _codec(attrs["input_encoding"], text)

    def on_error(at: int) -> Iterator[tuple[int, int]]:
        if attrs["errors"] == "strict":
            raise InvalidArgumentError(f"the input is not valid {codec} at byte {at}")
        if attrs["errors"] == "replace":
            yield attrs["replacement_char"], at

    view = memoryview(text)
    while offset < len(text):
        try:
            valid, resume = str(view[offset:], codec), None
        except UnicodeDecodeError as error:
            valid, resume = str(view[offset : offset + error.start], codec), offset + error.end
        for character in valid:
            if attrs["replace_control_characters"] and character < " ":
                yield from on_error(offset)
            else:
                yield ord(character), offset
            offset += len(character.encode(codec))
        if resume is None:
            return
        yield from on_error(offset)
        offset = resume


def _decoded_shape(input: Static) -> list[Shape]:
    shape = input.full_shape
    return [(None if shape is None else int(np.prod(shape)) + 1,), (None,)]


@op("UnicodeDecodeWithOffsets", shape=lambda input: [*_decoded_shape(input), (None,)])
def decode_with_offsets(input: Array, *, Tsplits: DType, ctx: KernelContext) -> tuple[Array, ...]:
    rows = [list(_characters(text, ctx)) for text in input.flat]
    pairs = np.array([pair for row in rows for pair in row], np.int64).reshape(-1, 2)
    splits = splits_of([len(row) for row in rows]).astype(Tsplits.numpy)
    return splits, pairs[:, 0].astype(np.int32), pairs[:, 1]


@op("UnicodeDecode", shape=_decoded_shape)
def decode(input: Array, *, Tsplits: DType, ctx: KernelContext) -> tuple[Array, ...]:
    return decode_with_offsets(input, Tsplits=Tsplits, ctx=ctx)[:2]


@op("UnicodeTranscode", shape=unchanged)
def transcode(input: Array, *, output_encoding: str, ctx: KernelContext) -> Array:
    def convert(text: bytes) -> bytes:
        return "".join(chr(point) for point, _ in _characters(text, ctx)).encode(output_encoding)

    return each(convert, input)


def _encoded_shape(_values: Static, splits: Static) -> Shape:
    (count,) = splits.dims(1)
    return (None if count is None else count - 1,)


@op("UnicodeEncode", shape=_encoded_shape)
def encode(
    values: Array, splits: Array, *, errors: str, output_encoding: str, replacement_char: int
) -> Array:
    check_splits(splits, len(values))
    is_surrogate = (values >= 0xD800) & (values <= 0xDFFF)
    is_invalid = (values < 0) | (values > _LAST_CODE_POINT) | is_surrogate
    if errors == "strict" and is_invalid.any():
        raise InvalidArgumentError(f"{values[is_invalid][0]} is not a Unicode code point")
    points = np.where(is_invalid, replacement_char if errors == "replace" else -1, values).tolist()
    return strings_of(
        "".join(chr(point) for point in points[start:end] if point >= 0).encode(output_encoding)
        for start, end in itertools.pairwise(splits.tolist())
    )
