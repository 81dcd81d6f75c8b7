"""Orders a plan's steps so that it passes between native and NumPy kernels as seldom as it can."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from tfhost.execute.native import NativeKernel
from tfhost.execute.plan import Operation
from tfhost.graph import Node, Ref
from tfhost.ops.core.context import Value


class NativeOperation(NamedTuple):
    node: Node
    kernel: NativeKernel
    inputs: Sequence[Ref]
    outputs: Sequence[Ref]
    is_stateful: bool


class Alias(NamedTuple):
    """A node that computes nothing. It orders others, and gives its inputs or a constant."""

    node: Node
    inputs: Sequence[Ref]
    outputs: Sequence[Ref]


Step = Operation | NativeOperation | Alias


class Schedule(NamedTuple):
    steps: Sequence[Operation | NativeOperation]
    constants: Mapping[Ref, Value]
    results: Sequence[Ref]


def schedule(
    steps: Sequence[Step], constants: Mapping[Ref, Value], results: Sequence[Ref]
) -> Schedule:
    """Takes steps in a valid order. The stateful ones keep it, and so do those that run in Python.

    Each gets the earliest phase that follows its predecessors: even for Python, odd for native.
    """
    phase_of: dict[str, int] = {}
    aliases: dict[Ref, Ref] = {}
    phases: dict[int, list[Operation | NativeOperation]] = {}
    python_phase = stateful_phase = 0
    for step in steps:
        sources = [*(ref.node for ref in step.inputs), *step.node.controls]
        phase = max([phase_of.get(name, 0) for name in sources], default=0)
        if not aliases.keys().isdisjoint(step.inputs):
            step = step._replace(inputs=[aliases.get(ref, ref) for ref in step.inputs])
        if isinstance(step, Alias):
            aliases.update(zip(step.outputs, step.inputs, strict=False))
        else:
            if step.is_stateful:
                phase = max(phase, stateful_phase)
            if isinstance(step, Operation):
                phase = python_phase = max(python_phase, phase + phase % 2)
            else:
                phase |= 1
            if step.is_stateful:
                stateful_phase = phase
            phases.setdefault(phase, []).append(step)
        # A TF1 loop is one step that gives the outputs of several nodes.
        for name in (step.node.name, *(ref.node for ref in step.outputs)):
            phase_of[name] = max(phase, phase_of.get(name, 0))
    ordered = [step for phase in sorted(phases) for step in phases[phase]]
    return Schedule(ordered, constants, [aliases.get(ref, ref) for ref in results])
