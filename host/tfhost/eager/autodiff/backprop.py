"""The walk back over a tape's entries that gives gradients."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from functools import singledispatch
from typing import Any

from tfhost.eager.core.raw import raw_ops
from tfhost.eager.core.recording import Recording, TapeEntry, carries_gradient
from tfhost.eager.core.tensor import Tensor
from tfhost.graph import Node
from tfhost.ops.gradients import Applied, differentiate

Gradients = Sequence[Tensor | None]


@singledispatch
def input_gradients(
    source: Any, entry: TapeEntry, upstream: Gradients, wanted: Sequence[bool]
) -> Gradients:
    """From the gradients of an entry's outputs to those of its `wanted` inputs."""
    gradients: Gradients = source(upstream, wanted)
    return gradients


@input_gradients.register(Node)
def _of_op(node: Node, entry: TapeEntry, upstream: Gradients, wanted: Sequence[bool]) -> Gradients:
    applied = Applied(node.op, node.attrs, entry.inputs, entry.outputs, wanted)
    return differentiate(raw_ops, applied, upstream)


def backpropagate(
    recording: Recording, seeds: Iterable[tuple[Tensor, Tensor]], sources: Collection[Tensor]
) -> list[Tensor | None]:
    """Each seed is a target and the gradient that starts from it."""
    relevant = {id(source) for source in sources} & recording.tracked.keys()
    requested = set(relevant)
    path = []
    for entry in recording.entries:
        if any(id(tensor) in relevant for tensor in entry.inputs):
            relevant.update(id(tensor) for tensor in entry.outputs if carries_gradient(tensor))
            path.append(entry)

    totals: dict[int, Tensor] = {}

    def accumulate(tensor: Tensor, gradient: Tensor | None) -> None:
        key = id(tensor)
        if gradient is not None and key in relevant:
            totals[key] = totals[key] + gradient if key in totals else gradient

    for target, seed in seeds:
        accumulate(target, seed)
    for entry in reversed(path):
        keys = list(map(id, entry.outputs))
        upstream = [totals.get(key) if key in requested else totals.pop(key, None) for key in keys]
        if any(gradient is not None for gradient in upstream):
            wanted = [id(tensor) in relevant for tensor in entry.inputs]
            for pair in zip(
                entry.inputs, input_gradients(entry.source, entry, upstream, wanted), strict=True
            ):
                accumulate(*pair)
    return [totals.get(id(source)) for source in sources]
