"""Attention, with the rearrangements and masks around its two products."""

from __future__ import annotations

from collections.abc import Sequence
from string import ascii_lowercase

import numpy as np

from tfhost.errors import InvalidArgumentError
from tfhost.graph.dtypes import Array
from tfhost.graph.tensors import Shape
from tfhost.ops.core.context import KernelContext
from tfhost.ops.core.registry import op
from tfhost.ops.core.static import Dim, Static, broadcast_shapes
from tfhost.ops.fused.host import declare_fused, elementwise

ATTENTION = "_HostAttention"

declare_fused(
    ATTENTION,
    [
        *("queries: float", "keys: num_pieces * float", "values: num_pieces * float"),
        *("terms: num_terms * float", "keep: num_masks * bool"),
    ],
    *("layouts: list(string)", "broadcast: bool = true", "fill: float = 0"),
    *("constants: list(float) = []", "steps: list(string) = []", "operands: list(int) = []"),
    *("num_pieces: int >= 1 = 1", "num_terms: int >= 0 = 0", "num_masks: int >= 0 = 0"),
)


def _batch_labels(layouts: Sequence[str]) -> str:
    return ascii_lowercase[: len(layouts[-1]) - 2]


def _shape(
    queries: Static,
    keys: list[Static],
    values: list[Static],
    terms: list[Static],
    keep: list[Static],
    *,
    layouts: Sequence[str],
) -> Shape:
    def sizes(tensor: Static, layout: str, labels: str) -> tuple[Dim, ...]:
        return tuple(tensor.dims(len(layout))[layout.index(label)] for label in labels)

    batch = _batch_labels(layouts)
    rows = broadcast_shapes(
        sizes(queries, layouts[0], batch + "T"),
        (*sizes(keys[-1], layouts[len(keys)], batch), 1),
        (*sizes(values[-1], layouts[-2], batch), 1),
        *[mask.shape and mask.shape[:-1] for mask in (*terms, *keep)],
    )
    assert rows is not None, "every rank is known when the node is made"
    result = (*rows, *sizes(values[-1], layouts[-2], "E"))
    return tuple(result[(batch + "TE").index(label)] for label in layouts[-1])


def _arranged(tensor: Array, layout: str, labels: str) -> Array:
    kept = [label for label in layout if not label.isdigit()]
    if tensor.ndim != len(layout) or sorted(kept) != sorted(labels):
        raise InvalidArgumentError(
            f"the shape {list(tensor.shape)} does not fit the layout {layout}"
        )
    picked = tensor[tuple(int(label) if label.isdigit() else slice(None) for label in layout)]
    return picked.transpose([kept.index(label) for label in labels])


@op(ATTENTION, shape=_shape)
def attention(
    queries: Array,
    keys: list[Array],
    values: list[Array],
    terms: list[Array],
    keep: list[Array],
    *,
    layouts: Sequence[str],
    broadcast: bool,
    fill: float,
    ctx: KernelContext,
) -> Array:
    if len(layouts) != 2 * len(keys) + 2:
        raise InvalidArgumentError(
            "there must be a layout for the queries, each piece and the output"
        )
    batch, remaining = _batch_labels(layouts), iter(layouts)
    q, k, v = (
        np.concatenate([_arranged(piece, next(remaining), batch + matrix) for piece in pieces], -2)
        for pieces, matrix in (([queries], "TD"), (keys, "SD"), (values, "SE"))
    )
    scores = q @ k.swapaxes(-1, -2)
    if ctx.node.attrs["steps"]:
        chain = {name: ctx.node.attrs[name] for name in ("constants", "steps", "operands")}
        scores = elementwise([scores, *terms], **chain)
    for mask in keep:
        scores = np.where(mask, scores, np.float32(fill))
    batches_agree = q.shape[:-2] == k.shape[:-2] and scores.shape[:-2] == v.shape[:-2]
    if scores.shape[-1] != v.shape[-2] or not (broadcast or batches_agree):
        shapes = f"queries {list(q.shape)}, keys {list(k.shape)} and values {list(v.shape)}"
        raise InvalidArgumentError(f"{shapes} do not fit each other")
    weights = np.exp(scores - scores.max(-1, keepdims=True, initial=-np.inf))
    result = weights / weights.sum(-1, keepdims=True) @ v
    return np.asarray(result).transpose([(batch + "TE").index(label) for label in layouts[-1]])
