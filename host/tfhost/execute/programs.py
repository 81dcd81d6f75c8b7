"""Turns a schedule into a program for the executor. NumPy kernels become steps that call back."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

from tfhost.errors import InvalidArgumentError
from tfhost.execute.native import NativeKernel, NativeKernels, Program, Types
from tfhost.execute.plan import Operation, Plan, blame
from tfhost.execute.schedule import NativeOperation, Schedule
from tfhost.graph import Ref
from tfhost.graph.dtypes import DType
from tfhost.ops.core.context import Value


def as_program(
    kernels: NativeKernels,
    scheduled: Schedule,
    inputs: Sequence[Ref],
    declared: Iterable[tuple[Ref, DType | None]] = (),
) -> Program:
    """`declared` has the types of a function's arguments and results, which its callers rely on."""
    types = _native_types(scheduled, declared)
    needed_later = set(scheduled.results)
    steps: list[NativeOperation] = []
    for kind, members in itertools.groupby(reversed(scheduled.steps), type):
        group: list[Any] = list(members)
        if kind is Operation:
            group = [_callback(kernels, group[::-1], scheduled.constants, needed_later, types)]
        steps += group
        needed_later.update(ref for step in group for ref in step.inputs)
    steps.reverse()

    constants = {ref: value for ref, value in scheduled.constants.items() if ref in needed_later}
    values = [*inputs, *constants, *(ref for step in steps for ref in step.outputs)]
    number_of = {ref: number for number, ref in enumerate(values)}
    return Program(
        [types.get(ref) for ref in inputs],
        [(value, types.get(ref)) for ref, value in constants.items()],
        [step.kernel for step in steps],
        [number_of[ref] for step in steps for ref in step.inputs],
        [number_of[ref] for ref in scheduled.results],
    )


def _native_types(
    scheduled: Schedule, declared: Iterable[tuple[Ref, DType | None]]
) -> dict[Ref, DType]:
    """The values that must have a native form."""
    reads = [
        zip(step.inputs, step.kernel.input_types, strict=True)
        for step in scheduled.steps
        if isinstance(step, NativeOperation)
    ]
    types: dict[Ref, DType] = {}
    for ref, dtype in itertools.chain(declared, *reads):
        # Only the fed output of an unknown op gets this far with two types.
        if dtype and types.setdefault(ref, dtype) is not dtype:
            raise InvalidArgumentError(f"{str(ref)!r} is used as both {types[ref]} and {dtype}")
    return types


def _callback(
    kernels: NativeKernels,
    operations: Sequence[Operation],
    constants: Mapping[Ref, Value],
    needed_later: Collection[Ref],
    types: Mapping[Ref, DType],
) -> NativeOperation:
    """One step for operations that follow each other, so that they share one hand-over."""
    last = operations[-1]
    explain = None
    if len(operations) == 1:
        # A plan of one operation would cost more than many a kernel does.
        run, inputs, outputs = last.run, last.inputs, last.outputs
        explain = partial(blame, last)
    else:
        made = {ref: None for each in operations for ref in each.outputs}
        read = {ref: None for each in operations for ref in each.inputs}
        inputs = [ref for ref in read if ref not in made and ref not in constants]
        outputs = [ref for ref in made if ref in needed_later]
        run = Plan(operations, constants, inputs, outputs)
    output_types: Types = [types.get(ref) for ref in outputs]
    kernel = kernels.create_callback(last.node, run, explain, len(inputs), output_types)
    return NativeOperation(last.node, kernel, inputs, outputs, is_stateful=True)


def single(kernel: NativeKernel) -> Program:
    """The program that has only this kernel, and its inputs and outputs."""
    inputs, outputs = len(kernel.input_types), len(kernel.output_types)
    return Program(kernel.input_types, [], [kernel], range(inputs), range(inputs, inputs + outputs))
