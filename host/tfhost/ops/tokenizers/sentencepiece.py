"""SentencePiece, through its own library. A handle is the library's processor."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tfhost.errors import InvalidArgumentError
from tfhost.graph.attrs import to_bytes
from tfhost.graph.dtypes import Array, DType
from tfhost.graph.tensors import Shape
from tfhost.ops.core.context import KernelContext, Value
from tfhost.ops.core.operands import check_indices
from tfhost.ops.core.registry import op
from tfhost.ops.core.static import Static, scalar
from tfhost.ops.text.strings import each, strings_of
from tfhost.ops.tokenizers.results import (
    VECTOR,
    columns,
    ragged,
    rows_of,
    rows_shape,
    splits_shape,
)


@op("SentencepieceOp", shape=scalar, extra="text")
def processor(*, model: str, ctx: KernelContext) -> Value:
    def load() -> Value:
        import sentencepiece

        try:
            return sentencepiece.SentencePieceProcessor.from_proto(to_bytes(model))
        except (OSError, RuntimeError, ValueError) as error:
            raise InvalidArgumentError(f"its SentencePiece model cannot be read: {error}") from None

    return ctx.shared("sentencepiece", load)


def _encoded(
    handle: Value, input: Array, nbest_size: Array, alpha: Array, kind: object, return_nbest: bool
) -> list[Any]:
    """A result for each text, or with `return_nbest` for each of its best segmentations."""
    texts = input.ravel().tolist()
    if return_nbest:
        if nbest_size.ndim or nbest_size < 1:
            raise InvalidArgumentError("with return_nbest, nbest_size must be a positive scalar")
        found = handle.NBestEncode(texts, nbest_size=int(nbest_size), return_type=kind)
        return [best for results in found for best in getattr(results, "nbests", results)]
    sizes, alphas = (np.broadcast_to(x, len(texts)).tolist() for x in (nbest_size, alpha))
    return [
        handle.Encode(
            text, enable_sampling=n not in (0, 1), nbest_size=n, alpha=a, return_type=kind
        )
        for text, n, a in zip(texts, sizes, alphas, strict=True)
    ]


def _marks(handle: Value, flags: Sequence[Array], out_type: DType) -> list[list[Any]]:
    """The tokens to put before and after each row. The library adds them only without offsets."""
    marks = []
    for id, is_wanted in zip((handle.bos_id(), handle.eos_id()), flags, strict=True):
        if is_wanted and id < 0:
            raise InvalidArgumentError("the model has no token for a sentence's start or end")
        marks.append(
            [id if out_type.is_integer else handle.IdToPiece(id).encode()] if is_wanted else []
        )
    return marks


def _token_shapes(_handle: Static, input: Static, *_: Static, return_nbest: bool) -> list[Shape]:
    return [VECTOR, VECTOR if return_nbest else splits_shape(input)]


@op("SentencepieceTokenizeOp", shape=_token_shapes, extra="text")
def tokenize(
    *inputs: Value, out_type: DType, Tsplits: DType, return_nbest: bool
) -> tuple[Array, Array]:
    handle, input, nbest_size, alpha, *flags, reverse = inputs
    first, last = _marks(handle, flags, out_type)
    kind, order = int if out_type.is_integer else bytes, -1 if reverse else 1
    rows = _encoded(handle, input, nbest_size, alpha, kind, return_nbest)
    values, splits = ragged([(first + row + last)[::order] for row in rows], out_type.numpy)
    return values, splits.astype(Tsplits.numpy)


def _offset_shapes(*inputs: Static, return_nbest: bool) -> list[Shape]:
    return [*_token_shapes(*inputs, return_nbest=return_nbest), VECTOR, VECTOR]


@op("SentencepieceTokenizeWithOffsetsOp", shape=_offset_shapes, extra="text")
def tokenize_with_offsets(
    *inputs: Value, out_type: DType, Tsplits: DType, return_nbest: bool
) -> tuple[Array, ...]:
    handle, input, nbest_size, alpha, *flags, reverse = inputs
    first, last = _marks(handle, flags, out_type)
    rows = []
    for result in _encoded(handle, input, nbest_size, alpha, "proto", return_nbest):
        row = [(token, 0, 0) for token in first]
        for piece in result.pieces:
            token = piece.id if out_type.is_integer else _as_bytes(piece.piece)
            row.append((token, piece.begin, piece.end))
        row += [(token, 0, 0) for token in last]
        rows.append(row[::-1] if reverse else row)
    splits, values, starts, ends = columns(rows, out_type.numpy, np.int64, np.int64)
    return values, splits.astype(Tsplits.numpy), starts, ends


def _as_bytes(piece: str | bytes) -> bytes:
    """Protobuf gives bytes for a string field that is not UTF-8."""
    return piece if isinstance(piece, bytes) else piece.encode()


@op("SentencepieceDetokenizeOp", shape=lambda *inputs: rows_shape(inputs[2]), extra="text")
def detokenize(
    handle: Value, values: Array, splits: Array, _add_bos: Array, _add_eos: Array, reverse: Array
) -> Array:
    """The tokens that mark the start and the end have no text, so those options change nothing."""
    if values.dtype != object:
        check_indices(values, len(handle), "ids")
    rows = (row[::-1] if reverse else row for row in rows_of(values, splits))
    return strings_of(handle.Decode(row, return_type=bytes) for row in rows)


@op("SentencepieceVocabSizeOp", shape=scalar, extra="text")
def vocabulary_size(handle: Value) -> Array:
    return np.array(len(handle), np.int32)


@op("SentencepieceIdToStringOp", shape=lambda _, ids: ids.shape, extra="text")
def id_to_string(handle: Value, ids: Array) -> Array:
    check_indices(ids, len(handle), "ids")
    return each(lambda id: handle.IdToPiece(id).encode(), ids)


@op("SentencepieceStringToIdOp", shape=lambda _, pieces: pieces.shape, extra="text")
def string_to_id(handle: Value, pieces: Array) -> Array:
    return each(handle.PieceToId, pieces, np.int32)
