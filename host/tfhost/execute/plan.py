"""A plan: a flat list of steps over numbered slots, and the loop that runs it."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from tfhost.errors import Error, ResourceExhaustedError
from tfhost.graph import Node, Ref
from tfhost.ops.core.context import Value
from tfhost.ops.core.registry import BoundKernel, kernel_error


class Port:
    """Ports that no node has, which name the values that planning adds."""

    # Tells control edges whether the node ran or was dead.
    FINISHED = -1
    # The value of a fetched TF1 variable.
    READ = -2
    # What a NextIteration wrote one iteration earlier.
    PREVIOUS = -3
    # Where a computed output goes when a fed value takes its place.
    UNUSED = -4


class Operation(NamedTuple):
    """One call, on named tensors. `node` is the one that an error names."""

    node: Node
    run: BoundKernel
    inputs: Sequence[Ref]
    outputs: Sequence[Ref]
    # It runs native kernels, whose errors name their own nodes.
    is_native: bool = False


class CallDepthError(ResourceExhaustedError):
    """Passes up through the callers unchanged: naming each of them would bury the message."""


class _Step(NamedTuple):
    node: Node
    run: BoundKernel
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    # Slots that no later step reads.
    released: tuple[int, ...]
    is_native: bool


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
        constant_slots = number(constants)
        needed_later = {*self._outputs, *constant_slots}
        self._steps: list[_Step] = []
        for node, run, reads, writes, is_native in reversed(operations):
            read, written = number(reads), number(writes)
            released = tuple({*read, *written} - needed_later)
            needed_later.update(read)
            self._steps.append(_Step(node, run, read, written, released, is_native))
        self._steps.reverse()
        self.is_native = all(step.is_native for step in self._steps)
        # A model that is one native run needs none of the slots.
        ends = [(step.inputs, step.outputs) for step in self._steps]
        self._only_call: BoundKernel | None = None
        if self.is_native and ends == [(self._inputs, self._outputs)]:
            self._only_call = self._steps[0].run
        self._initial: list[Value] = [None] * len(slots)
        for slot, value in zip(constant_slots, constants.values(), strict=True):
            self._initial[slot] = value

    def run(self, inputs: Sequence[Value]) -> list[Value]:
        if self._only_call:
            return list(self._only_call(*inputs))
        slots = self._initial.copy()
        for slot, value in zip(self._inputs, inputs, strict=True):
            slots[slot] = value
        for node, run, reads, writes, released, is_native in self._steps:
            try:
                for slot, value in zip(writes, run(*[slots[i] for i in reads]), strict=True):
                    slots[slot] = value
            except CallDepthError:
                raise
            except Exception as error:
                if is_native and isinstance(error, Error):
                    raise
                cause = error.__cause__ if isinstance(error, Error) else error
                raise kernel_error(node, error) from cause
            value = None
            for slot in released:
                slots[slot] = None
        return [slots[slot] for slot in self._outputs]
