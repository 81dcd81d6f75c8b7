"""Runs a model before and after optimization, and names the pass that changed its results."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tfhost.errors import Error, PluginError, UnimplementedError, VerificationError
from tfhost.execute.model import Model
from tfhost.graph import Graph, Node, Ref, traits
from tfhost.graph.dtypes import Array
from tfhost.graph.effects import Effects
from tfhost.graph.model import ModelDef
from tfhost.graph.traversal import topological_order
from tfhost.optimize.report.summary import OutputCheck, Verification
from tfhost.optimize.state import OpenModel, state_behind
from tfhost.optimize.verify.comparison import default_tolerance, difference
from tfhost.optimize.verify.trials import Trial, plan_trials
from tfhost.rewrite.body import Body

# For each trial, the value of each output.
Results = list[dict[str, Array]]


@dataclass(frozen=True)
class Stage:
    """The model as a pass left it."""

    # How an error names the pass.
    label: str
    model: ModelDef


def verify(
    original: ModelDef,
    stages: Sequence[Stage],
    open_model: OpenModel,
    inputs: Mapping[str, Any] | None,
    tolerance: float | None,
) -> Verification:
    """Raises VerificationError if the last stage does not give the original's results."""
    try:
        model = open_model(original)
    except Error as error:
        reason = f"the original cannot run: {error}"
        return Verification(
            tuple(
                OutputCheck(name, key, reason=reason)
                for name, signature in original.signatures.items()
                for key in signature.outputs
            )
        )
    verifier = _Verifier(open_model, model, inputs, tolerance)
    return verifier.verify([Stage("", original), *stages])


class _Verifier:
    def __init__(
        self,
        open_model: OpenModel,
        model: Model,
        inputs: Mapping[str, Any] | None,
        tolerance: float | None,
    ) -> None:
        self._open_model = open_model
        self._tolerance = tolerance
        self._trials = plan_trials(model, inputs)
        self._runs = self._trials.runs
        self._obstacles = dict(self._trials.obstacles)
        self._near_ties: dict[tuple[str, str], float] = {}

    def verify(self, stages: Sequence[Stage]) -> Verification:
        original, final = stages[0].model, stages[-1].model
        if not self._runs:
            return self._summary(original, [], [])
        expected = [trial.expected for trial in self._runs]
        # Planning may have changed state, and both models have to go through the same runs.
        if state_behind(final.graph, final.graph.nodes):
            expected = self._replay(original)
        try:
            actual = self._replay(final)
            if not self._mismatches(actual, expected):
                return self._summary(original, actual, expected)
        except PluginError:
            raise
        except Error:
            pass
        return self._summary(original, self._walk(stages, expected), expected)

    def _replay(self, definition: ModelDef) -> Results:
        model = self._open_model(definition)
        return [trial.run(model) for trial in self._runs]

    def _allowed(self, expected: Array) -> float:
        return default_tolerance(expected) if self._tolerance is None else self._tolerance

    def _mismatches(self, actual: Results, expected: Results) -> list[tuple[int, str]]:
        found = []
        for index, trial in enumerate(self._runs):
            for key, wanted in expected[index].items():
                if not isinstance(wanted, np.ndarray):
                    continue
                error = difference(actual[index][key], wanted).error
                if error <= self._allowed(wanted):
                    continue
                if (trial.signature, key) in self._trials.random:
                    self._obstacles[trial.signature, key] = "it is random"
                else:
                    found.append((index, key))
        return found

    def _walk(self, stages: Sequence[Stage], expected: Results) -> Results:
        """Goes through the stages to the first that is wrong, and raises. Or finds none."""
        reference, actual = [dict(results) for results in expected], expected
        for before, stage in itertools.pairwise(stages):
            try:
                actual = self._replay(stage.model)
            except UnimplementedError as error:
                reason = f"the graph cannot run after {stage.label}, so only the passes before it "
                for trial in self._runs:
                    for key in trial.fetches:
                        self._obstacles[trial.signature, key] = f"{reason}were checked: {error}"
                break
            except Error as error:
                raise VerificationError(f"{stage.label} broke the graph: {error}") from None
            for index, key in self._mismatches(actual, reference):
                trial, wanted = self._runs[index], reference[index][key]
                drift = self._drift_at_ties(trial, key, before.model, stage.model)
                if drift is None:
                    raise self._blame(stage, trial, key, actual[index][key], wanted)
                place = trial.signature, key
                self._near_ties[place] = max(drift, self._near_ties.get(place, 0))
                reference[index][key] = actual[index][key]
        return actual

    def _blame(
        self, stage: Stage, trial: Trial, key: str, actual: Array, expected: Array
    ) -> VerificationError:
        found = difference(actual, expected)
        several = len(stage.model.signatures) > 1
        place = f"{key!r} of the signature {trial.signature!r}" if several else repr(key)
        limit = (
            f"; the tolerance is {self._allowed(expected):g}" if np.isfinite(found.error) else ""
        )
        return VerificationError(
            f"{stage.label} changed the results: the output {place} {found.description}{limit}"
        )

    def _drift_at_ties(
        self, trial: Trial, key: str, before: ModelDef, after: ModelDef
    ) -> float | None:
        """The error in the floats behind an index or a comparison, if that is all that differs.

        It is, if they are within the tolerance, and feeding the old ones gives the old result.
        """
        fetch = trial.fetches[key]
        old, new = (_deciding_tensors(model.graph, fetch, trial) for model in (before, after))
        deciding = [ref for ref in old if ref in new]
        if not deciding:
            return None
        try:
            result, *floats = self._open_model(before).run([fetch, *deciding], trial.feeds)
            model = self._open_model(after)
            drifted = model.run(deciding, trial.feeds)
            feeds = trial.feeds | dict(zip(deciding, floats, strict=True))
            (corrected,) = model.run([fetch], feeds)
        except Error:
            return None
        pairs = list(zip([*drifted, corrected], [*floats, result], strict=True))
        errors = [difference(actual, wanted).error for actual, wanted in pairs]
        limits = [self._allowed(wanted) for _, wanted in pairs]
        return max(errors) if np.less_equal(errors, limits).all() else None

    def _summary(self, model: ModelDef, actual: Results, expected: Results) -> Verification:
        checks = {
            (name, key): OutputCheck(name, key, reason=self._obstacles.get((name, key), ""))
            for name, signature in model.signatures.items()
            for key in signature.outputs
        }
        for trial, found, wanted in zip(self._runs, actual, expected, strict=True):
            for key in trial.fetches:
                place = trial.signature, key
                if checks[place].reason:
                    continue
                is_tied = place in self._near_ties
                error = self._near_ties.get(place, difference(found[key], wanted[key]).error)
                checks[place] = replace(
                    checks[place],
                    error=max(error, checks[place].error or 0),
                    tolerance=self._allowed(wanted[key]),
                    inputs="given" if trial.signature in self._trials.given else "seeded",
                    has_near_ties=is_tied,
                )
        return Verification(tuple(checks.values()))


def _deciding_tensors(graph: Graph, fetch: Ref, trial: Trial) -> list[Ref]:
    """The computed floats that lead to the fetch through a jump, outside loops."""
    nodes = {node.name: node for node in topological_order(graph.nodes, [fetch.node])}
    body = Body(graph, nodes, Effects(graph.functions), results=(), named=())
    inputs = [ref for node in nodes.values() if _decides(node) for ref in node.inputs]
    return [
        ref
        for ref in dict.fromkeys(inputs)
        if ref not in trial.feeds
        and body.value(ref) is None
        and not body.is_in_loop(ref.node)
        and getattr(body.static(ref).dtype, "is_floating", False)
    ]


def _decides(node: Node) -> bool:
    is_truncation = node.op == "Cast" and not node.attrs["DstT"].is_floating
    return is_truncation or node.op in traits.DISCONTINUOUS
