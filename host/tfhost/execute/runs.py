"""Orders operations so that native kernels lie side by side, and joins each run into one call."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from tfhost.execute.native import NativeKernel, Program
from tfhost.execute.plan import Operation
from tfhost.graph import Node, Ref
from tfhost.graph.dtypes import Array, DType
from tfhost.ops.core.registry import BoundKernel

Constants = Mapping[Ref, tuple[Array, DType]]


class NativeOperation(NamedTuple):
    node: Node
    kernel: NativeKernel
    inputs: Sequence[Ref]
    outputs: Sequence[Ref]


class Passage(NamedTuple):
    """A node that computes nothing. It orders others, and gives its inputs or a constant."""

    node: Node
    inputs: Sequence[Ref]
    outputs: Sequence[Ref]


Step = Operation | NativeOperation | Passage


class Schedule(NamedTuple):
    steps: Sequence[Operation | NativeOperation]
    constants: Constants
    results: Sequence[Ref]


def schedule(steps: Sequence[Step], constants: Constants, results: Sequence[Ref]) -> Schedule:
    """Takes steps in a valid order. Those that run in Python keep theirs, and so do their effects.

    Each gets the earliest phase that follows its predecessors: even for Python, odd for native.
    """
    phase_of: dict[str, int] = {}
    aliases: dict[Ref, Ref] = {}
    phases: dict[int, list[Operation | NativeOperation]] = {}
    python_phase = 0
    for step in steps:
        sources = [*(ref.node for ref in step.inputs), *step.node.controls]
        phase = max([phase_of.get(name, 0) for name in sources], default=0)
        if not aliases.keys().isdisjoint(step.inputs):
            step = step._replace(inputs=[aliases.get(ref, ref) for ref in step.inputs])
        if isinstance(step, Passage):
            aliases.update(zip(step.outputs, step.inputs, strict=False))
        else:
            if isinstance(step, Operation):
                phase = python_phase = max(python_phase, phase + phase % 2)
            else:
                phase |= 1
            phases.setdefault(phase, []).append(step)
        # A TF1 loop is one step that gives the outputs of several nodes.
        for name in (step.node.name, *(ref.node for ref in step.outputs)):
            phase_of[name] = max(phase, phase_of.get(name, 0))
    ordered = [step for phase in sorted(phases) for step in phases[phase]]
    return Schedule(ordered, constants, [aliases.get(ref, ref) for ref in results])


def join_runs(scheduled: Schedule, link: Callable[[Program], BoundKernel]) -> list[Operation]:
    """The steps, with each run of native ones as a single operation."""
    groups = itertools.groupby(scheduled.steps, lambda step: isinstance(step, NativeOperation))
    needed_later = set(scheduled.results)
    operations: list[Operation] = []
    for group in reversed([list(steps) for _, steps in groups]):
        run = [step for step in group if isinstance(step, NativeOperation)]
        if not run:
            operations += [step for step in reversed(group) if isinstance(step, Operation)]
            needed_later.update(ref for step in group for ref in step.inputs)
            continue
        made = {ref: None for step in run for ref in step.outputs}
        inputs = {
            ref: dtype
            for step in run
            for ref, dtype in zip(step.inputs, step.kernel.input_types, strict=True)
            if ref not in made and ref not in scheduled.constants
        }
        results = [ref for ref in made if ref in needed_later]
        call = link(as_program(run, scheduled.constants, inputs, results))
        first = Node(run[0].node.name, run[0].node.op)  # Without its weights.
        operations.append(Operation(first, call, list(inputs), results, is_native=True))
        needed_later.update(inputs)
    return operations[::-1]


def as_program(
    run: Sequence[NativeOperation],
    constants: Constants,
    inputs: Mapping[Ref, DType],
    results: Sequence[Ref],
) -> Program:
    reads = [ref for step in run for ref in step.inputs]
    used = {ref: constants[ref] for ref in [*reads, *results] if ref in constants}
    values = [*inputs, *used, *(ref for step in run for ref in step.outputs)]
    number_of = {ref: number for number, ref in enumerate(values)}
    return Program(
        list(inputs.values()),
        list(used.values()),
        [step.kernel for step in run],
        [number_of[ref] for ref in reads],
        [number_of[ref] for ref in results],
    )


def single(kernel: NativeKernel) -> Program:
    """The program that has only this kernel, and its inputs and outputs."""
    inputs, outputs = len(kernel.input_types), len(kernel.output_types)
    return Program(kernel.input_types, [], [kernel], range(inputs), range(inputs, inputs + outputs))
