"""The reference plan: a flat list of operations over numbered slots, run by a Python loop."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple, NoReturn

from tfhost.errors import Error, ResourceExhaustedError
from tfhost.graph import Node, Ref
from tfhost.ops.core.cancellation import may_be_cancelled, raise_if_cancelled
from tfhost.ops.core.context import Value
from tfhost.ops.core.registry import BoundKernel, kernel_error


class Port:
    """Ports that no node has, which name the values that planning adds."""

    # Tells control edges whether the node ran or was dead.
    FINISHED = -1
    # The value of a TF1 variable.
    READ = -2
    # What a NextIteration wrote one iteration earlier.
    PREVIOUS = -3
    # Where a computed output goes when a fed value takes its place.
    UNUSED = -4


class Operation(NamedTuple):
    """One call from Python, on named tensors. `node` is the one that an error names."""

    node: Node
    run: BoundKernel
    inputs: Sequence[Ref]
    outputs: Sequence[Ref]
    # It runs native kernels, whose errors name their own nodes.
    is_native: bool = False
    is_stateful: bool = True


class CallDepthError(ResourceExhaustedError):
    """Passes up through the callers unchanged: naming each of them would bury the message."""


def blame(operation: Operation, error: Exception) -> NoReturn:
    if isinstance(error, CallDepthError) or (operation.is_native and isinstance(error, Error)):
        raise error
    cause = error.__cause__ if isinstance(error, Error) else error
    raise kernel_error(operation.node, error) from cause


class Plan:
    """Holds no state of a run, so many threads may run one plan."""

    def __init__(
        self,
        operations: Sequence[Operation],
        constants: Mapping[Ref, Value],
        inputs: Iterable[Ref],
        outputs: Iterable[Ref],
    ) -> None:
        slots: dict[Ref, int] = {}

        def number(refs: Iterable[Ref]) -> tuple[int, ...]:
            return tuple([slots.setdefault(ref, len(slots)) for ref in refs])

        self._inputs = number(inputs)
        self._outputs = number(outputs)
        needed_later = set(self._outputs)
        self._steps = []
        for operation in reversed(operations):
            reads, writes = number(operation.inputs), number(operation.outputs)
            released = tuple({*reads, *writes} - needed_later)
            needed_later.update(reads)
            self._steps.append((operation, operation.run, reads, writes, released))
        self._steps.reverse()
        self._initial: list[Value] = [constants.get(ref) for ref in slots]

    def __call__(self, *inputs: Value) -> list[Value]:
        slots = self._initial.copy()
        for slot, value in zip(self._inputs, inputs, strict=True):
            slots[slot] = value
        is_watched = may_be_cancelled()
        for operation, run, reads, writes, released in self._steps:
            if is_watched:
                raise_if_cancelled()
            try:
                for slot, value in zip(writes, run(*[slots[i] for i in reads]), strict=True):
                    slots[slot] = value
            except Exception as error:
                blame(operation, error)
            value = None
            for slot in released:
                slots[slot] = None
        return [slots[slot] for slot in self._outputs]
