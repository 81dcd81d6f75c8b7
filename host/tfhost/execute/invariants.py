"""Splits off the steps of a loop's body that give the same result in every iteration."""

from __future__ import annotations

from collections.abc import Sequence

from tfhost.execute.schedule import Schedule
from tfhost.graph import Ref


def split_invariants(body: Schedule, args: Sequence[Ref]) -> tuple[Schedule, Schedule] | None:
    """The steps to run once, and the others. Those take the results of the first as more inputs."""
    invariant = {arg for arg, result in zip(args, body.results, strict=True) if arg == result}
    invariant.update(body.constants)
    once, repeated = [], []
    for step in body.steps:
        if not (step.is_stateful or step.node.controls) and invariant.issuperset(step.inputs):
            once.append(step)
            invariant.update(step.outputs)
        else:
            repeated.append(step)
    if not once:
        return None
    needed = {*body.results, *(ref for step in repeated for ref in step.inputs)}
    handed_over = [ref for step in once for ref in step.outputs if ref in needed]
    return Schedule(once, body.constants, handed_over), body._replace(steps=repeated)
