"""The passes that a user adds to a session. One that fails or changes the results is left out."""

from __future__ import annotations

import os
import threading
import warnings
from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np

from tfhost.errors import (
    CancelledError,
    DeadlineExceededError,
    Error,
    TfhostWarning,
    VerificationError,
)
from tfhost.execute.record import Decision
from tfhost.execute.runtime import Executable
from tfhost.graph import Graph
from tfhost.ops.core.context import Value
from tfhost.optimize.passes import batch_norm, prune
from tfhost.optimize.pipeline import run_until_settled
from tfhost.optimize.protocol import PassContext
from tfhost.optimize.schedule import ScheduledPass
from tfhost.optimize.verify.comparison import default_tolerance, difference
from tfhost.optimize.verify.validation import check_result

# Takes a graph through the stages that follow the passes.
Finish = Callable[[Graph], Executable]

_Outcome = TypeVar("_Outcome")
# These end a run for the caller's reasons, and say nothing about a pass.
_STOPPED = (CancelledError, DeadlineExceededError)


class SessionPasses:
    """Once a pass is left out of a plan, it is left out of the session's later plans too."""

    def __init__(self, steps: Sequence[ScheduledPass], *, folds_batch_norms: bool) -> None:
        self._steps = steps
        self._left_out: dict[ScheduledPass, str] = {}
        # The fields of TP_OptimizerConfigs with which the plugins turn built-in passes off.
        self.switched_off = {s for step in steps for s in getattr(step.work, "switched_off", ())}
        self._folds = folds_batch_norms and batch_norm.PASS.switch not in self.switched_off

    def plan(self, graph: Graph, context: PassContext, finish: Finish) -> Executable:
        """For a run with effects, which cannot be repeated for a comparison."""
        decisions: list[Decision] = []
        executable = self.search(graph, context, finish, decisions) or finish(graph)
        return Executable(executable.run, decisions + executable.decisions)

    def checked_plan(self, graph: Graph, context: PassContext, finish: Finish) -> Executable:
        """Its first run applies the passes, and compares their results with the plain graph's."""
        plan = _CheckedPlan(self, graph, context, finish)
        return Executable(plan.run, plan.decisions)

    def search(
        self,
        graph: Graph,
        context: PassContext,
        attempt: Callable[[Graph], _Outcome],
        decisions: list[Decision],
    ) -> _Outcome | None:
        """Leaves passes out until `attempt` takes their result. None if no change remains."""
        outcome = None
        while outcome is None and (stages := self._apply(graph, context)):
            try:
                outcome = attempt(stages[-1][1])
            except _STOPPED:
                raise
            except Error as error:
                self._leave_out(*_first_failure(stages[:-1], attempt) or (stages[-1][0], error))
        applied = {step for step, _ in stages}
        for step in self._steps:
            effect = "is applied" if step in applied else "changes nothing"
            reason = self._left_out.get(step) or f"{step.label} {effect}"
            decisions.append(Decision("pass", "", "", reason))
        return outcome

    def _apply(self, graph: Graph, context: PassContext) -> list[tuple[ScheduledPass, Graph]]:
        """Each pass that changes the graph, with its result."""
        steps = [step for step in self._steps if step not in self._left_out]
        if steps and self._folds:
            # Fusion would fold them later, but a pass expects what it would get from `optimize`.
            graph = run_until_settled(graph, context, [batch_norm.PASS, prune.PASS])
        stages = []
        for step in steps:
            assert step.work
            try:
                if (result := step.work.run(graph, context)) is not None:
                    graph = check_result(graph, result, context)
                    stages.append((step, graph))
            except _STOPPED:
                raise
            except Exception as error:
                self._leave_out(step, error)
        return stages

    def _leave_out(self, step: ScheduledPass, error: Exception) -> None:
        reason = str(error) if isinstance(error, Error) else repr(error)
        verb = "changes the results" if isinstance(error, VerificationError) else "failed"
        self._left_out[step] = f"{step.label} is left out, because it {verb}: {reason}"
        warnings.warn(self._left_out[step], TfhostWarning, stacklevel=2)


def _first_failure(
    stages: Sequence[tuple[ScheduledPass, Graph]], attempt: Callable[[Graph], object]
) -> tuple[ScheduledPass, Error] | None:
    for step, graph in stages:
        try:
            attempt(graph)
        except _STOPPED:
            raise
        except Error as error:
            return step, error
    return None


class _CheckedPlan:
    def __init__(
        self, passes: SessionPasses, graph: Graph, context: PassContext, finish: Finish
    ) -> None:
        self._passes, self._context, self._finish = passes, context, finish
        self._unchecked: Graph | None = graph
        self._executable = finish(graph)
        self.decisions = list(self._executable.decisions)
        # By process, since a forked child may inherit its parent's lock while that is held.
        self._locks: dict[int, threading.Lock] = {}

    def run(self, *inputs: Value) -> Sequence[Value]:
        if self._unchecked is not None:
            with self._locks.setdefault(os.getpid(), threading.Lock()):
                if self._unchecked is not None:
                    return self._check(self._unchecked, inputs)
        return self._executable.run(*inputs)

    def _check(self, graph: Graph, inputs: Sequence[Value]) -> Sequence[Value]:
        """If the plain graph refuses the inputs, or its results are empty, the next run counts."""
        expected = self._executable.run(*inputs)
        if all(isinstance(each, np.ndarray) and not each.size for each in expected):
            return expected

        def attempt(changed: Graph) -> tuple[Executable, Sequence[Value]]:
            executable = self._finish(changed)
            results = executable.run(*inputs)
            for ref, actual, wanted in zip(self._context.fetches, results, expected, strict=True):
                if isinstance(wanted, np.ndarray):
                    found = difference(actual, wanted)
                    if found.error > default_tolerance(wanted):
                        raise VerificationError(f"{str(ref)!r} {found.description}")
            return executable, results

        decisions: list[Decision] = []
        sound = self._passes.search(graph, self._context, attempt, decisions)
        self._executable, results = sound or (self._executable, expected)
        self.decisions[:] = decisions + self._executable.decisions
        self._unchecked = None
        return results
