"""The ops that a tape has seen, and the walk back over them that gives gradients."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any, NamedTuple

from tfhost.eager.core.context import context
from tfhost.eager.core.tensor import Tensor, VariableHandle

# From the outputs' gradients, and which inputs need one, to the inputs' gradients.
Backward = Callable[[Sequence[Tensor | None], Sequence[bool]], Sequence[Any]]


class TapeEntry(NamedTuple):
    inputs: Sequence[Tensor]
    outputs: Sequence[Tensor]
    backward: Backward


def carries_gradient(tensor: Tensor) -> bool:
    return tensor.dtype.kind in "fc" or tensor.dtype.is_handle


class Recording:
    """Tensors go by `id`, which is safe because the recording keeps them alive."""

    def __init__(self, watch_variables: bool) -> None:
        self._watch_variables = watch_variables
        self.tracked: dict[int, Tensor] = {}
        self.steps: list[TapeEntry] = []

    def watch(self, tensor: Tensor) -> None:
        self.tracked[id(tensor)] = tensor

    def follows(self, inputs: Iterable[Tensor]) -> bool:
        """Whether an op on these inputs must be recorded. Starts watching trainable variables."""
        found = False
        for tensor in inputs:
            if type(tensor) is VariableHandle and tensor.trainable and self._watch_variables:
                self.watch(tensor)
            found = found or id(tensor) in self.tracked
        return found

    def add(self, step: TapeEntry) -> None:
        outputs = {id(tensor): tensor for tensor in step.outputs if carries_gradient(tensor)}
        if outputs:
            self.tracked.update(outputs)
            self.steps.append(step)

    def gradients(
        self, seeds: Iterable[tuple[Tensor, Tensor]], sources: Collection[Tensor]
    ) -> list[Tensor | None]:
        """Each seed is a target and the gradient that starts from it."""
        relevant = {id(source) for source in sources} & self.tracked.keys()
        kept = set(relevant)
        path = []
        for step in self.steps:
            if any(id(tensor) in relevant for tensor in step.inputs):
                relevant.update(id(tensor) for tensor in step.outputs if carries_gradient(tensor))
                path.append(step)

        totals: dict[int, Tensor] = {}

        def accumulate(tensor: Tensor, gradient: Tensor | None) -> None:
            key = id(tensor)
            if gradient is not None and key in relevant:
                totals[key] = totals[key] + gradient if key in totals else gradient

        for target, seed in seeds:
            accumulate(target, seed)
        for step in reversed(path):
            keys = list(map(id, step.outputs))
            upstream = [totals.get(key) if key in kept else totals.pop(key, None) for key in keys]
            if any(gradient is not None for gradient in upstream):
                wanted = [id(tensor) in relevant for tensor in step.inputs]
                for pair in zip(step.inputs, step.backward(upstream, wanted), strict=True):
                    accumulate(*pair)
        return [totals.get(id(source)) for source in sources]


def is_recorded(inputs: Sequence[Tensor]) -> bool:
    return any(tape.follows(inputs) for tape in context.tapes)


def record(inputs: Sequence[Tensor], outputs: Sequence[Tensor], backward: Backward) -> None:
    step = TapeEntry(inputs, outputs, backward)
    for tape in context.tapes:
        if tape.follows(inputs):
            tape.add(step)
