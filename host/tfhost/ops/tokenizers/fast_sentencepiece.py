"""The unigram tokenizer for TensorFlow Lite. Its models are not in SentencePiece's own format."""

from __future__ import annotations

import re

import numpy as np

from tfhost.errors import UnimplementedError
from tfhost.graph.dtypes import Array, DType
from tfhost.ops.core.context import KernelContext
from tfhost.ops.core.operands import check_indices
from tfhost.ops.core.registry import op
from tfhost.ops.text.strings import strings_of
from tfhost.ops.tokenizers.flat_models import FlatTable, Trie, parsed
from tfhost.ops.tokenizers.results import VECTOR, ragged, rows_of, rows_shape, splits_shape

_SPACE = "\N{LOWER ONE EIGHTH BLOCK}".encode()


def _trie(table: FlatTable | None) -> Trie | None:
    return Trie(units) if table and (units := table.vector(0, "Uint32")) else None


class _Encoder:
    def __init__(self, model: FlatTable) -> None:
        self.start_id, self.end_id = model.number(1), model.number(2)
        self._unknown_id: int = model.number(3, default=-1)
        self._penalty = np.float32(model.number(4, "Float32"))
        self._first_id: int = model.number(5)
        self._pieces = _trie(model.table(6))
        # As float32 scalars, whose rounding decides near ties.
        self._scores = list(np.asarray(model.vector(7, "Float32")))
        self._trims, self._adds_space, self._escapes = (model.number(n, "Bool") for n in (8, 9, 10))
        self._rules, self._replacements = _trie(model.table(11)), model.string(12)

    def _replaced(self, text: bytes, rules: Trie) -> bytes:
        parts, start = [], 0
        while start < len(text):
            if found := rules.longest(text, start):
                start, offset = found
                parts.append(self._replacements[offset : self._replacements.index(0, offset)])
            else:
                parts.append(text[start : start + 1])
                start += 1
        return b"".join(parts)

    def _normalized(self, text: bytes) -> bytes:
        if text and self._adds_space:
            text = b" " + text
        if self._rules:
            text = self._replaced(text, self._rules)
        if self._trims:
            text = re.sub(rb"[ \t\r\n]\Z", b"", re.sub(rb"[ \t\r\n]{2,}", b" ", text))
        return re.sub(rb"[ \t\r\n]", _SPACE, text) if self._escapes else text

    def encode(self, text: bytes) -> list[int]:
        """The segmentation with the best score. Neighbouring unknown bytes are one token."""
        text = self._normalized(text)
        # For each position that can be reached: the score, and the last token's id and start.
        best = {0: (np.float32(0), -1, 0)}
        for start in range(len(text)):
            if start not in best:
                continue
            score, last_id, last_start = best[start]
            found = self._pieces.prefixes(text, start) if self._pieces else ()
            steps = [(end, score + self._scores[n], n + self._first_id, start) for end, n in found]
            if self._unknown_id >= 0:
                origin = last_start if last_id == self._unknown_id else start
                steps.insert(0, (start + 1, score + self._penalty, self._unknown_id, origin))
            for end, total, id, origin in steps:
                if end not in best or best[end][0] < total:
                    best[end] = total, id, origin
        ids, end = [], len(text)
        while end and end in best:
            _, id, end = best[end]
            ids.append(id)
        return ids[::-1]


@op(
    "TFText>FastSentencepieceTokenize",
    shape=lambda _model, input, *_: (VECTOR, splits_shape(input)),
    extra="text",
)
def tokenize(
    model: Array, input: Array, *options: Array, out_type: DType, Tsplits: DType, ctx: KernelContext
) -> tuple[Array, Array]:
    if not out_type.is_integer:
        raise UnimplementedError("this tokenizer gives only ids")
    add_bos, add_eos, reverse = map(bool, options[2:])
    encoder = parsed(model, _Encoder, ctx)
    first, last = [encoder.start_id] * add_bos, [encoder.end_id] * add_eos
    rows = [[*first, *encoder.encode(text), *last] for text in input.flat]
    ids, splits = ragged([row[::-1] for row in rows] if reverse else rows, np.int32)
    return ids, splits.astype(Tsplits.numpy)


def _decoder(model: FlatTable) -> tuple[int, list[bytes], bool]:
    return model.number(1), model.strings(2), model.number(5, "Bool")


@op("TFText>FastSentencepieceDetokenize", shape=lambda *x: rows_shape(x[2]), extra="text")
def detokenize(model: Array, ids: Array, splits: Array, *, ctx: KernelContext) -> Array:
    first_id, pieces, drops_space = parsed(model, _decoder, ctx)
    check_indices(ids - first_id, len(pieces), "ids")
    texts = []
    for row in rows_of(ids - first_id, splits):
        head, *rest = [pieces[index] for index in row] or [b""]
        texts.append(b"".join([head.removeprefix(b" ") if drops_space else head, *rest]))
    return strings_of(texts)
