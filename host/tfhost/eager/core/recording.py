"""The ops that a tape has seen. `autodiff.backprop` turns them into gradients."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from tfhost.eager.core.context import context
from tfhost.eager.core.tensor import Tensor, VariableHandle


class TapeEntry(NamedTuple):
    inputs: Sequence[Tensor]
    outputs: Sequence[Tensor]
    # What ran: an op's node, traced control flow, or else a function that gives its gradient.
    source: object


def carries_gradient(tensor: Tensor) -> bool:
    return tensor.dtype.kind in "fc" or tensor.dtype.is_handle


class Recording:
    """Tensors are keyed by `id`, which is safe because the recording keeps them alive."""

    def __init__(self, watch_variables: bool) -> None:
        self._watch_variables = watch_variables
        self.tracked: dict[int, Tensor] = {}
        self.entries: list[TapeEntry] = []

    def watch(self, tensor: Tensor) -> None:
        self.tracked[id(tensor)] = tensor

    def watches_any(self, inputs: Iterable[Tensor]) -> bool:
        """Whether an op on these inputs must be recorded. Starts watching trainable variables."""
        found = False
        for tensor in inputs:
            if type(tensor) is VariableHandle and tensor.trainable and self._watch_variables:
                self.watch(tensor)
            found = found or id(tensor) in self.tracked
        return found

    def add(self, entry: TapeEntry) -> None:
        outputs = {id(tensor): tensor for tensor in entry.outputs if carries_gradient(tensor)}
        if outputs:
            self.tracked.update(outputs)
            self.entries.append(entry)


def is_recorded(inputs: Sequence[Tensor]) -> bool:
    return any(tape.watches_any(inputs) for tape in context.tapes)


def record(inputs: Sequence[Tensor], outputs: Sequence[Tensor], source: object) -> None:
    entry = TapeEntry(inputs, outputs, source)
    for tape in context.tapes:
        if tape.watches_any(inputs):
            tape.add(entry)
