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
from tfhost.optimize.verify.comparison import default_tolerance, difference, top_class_changes
from tfhost.optimize.verify.saved import Expectation, OutOfMemoryError, reporting_memory
from tfhost.optimize.verify.trials import Trial, Trials, plan_trials
from tfhost.rewrite.body import Body

# For each trial, the value of each output.
Results = list[dict[str, Array]]
# A signature's name and an output's key.
Output = tuple[str, str]

# What gives a class, probabilities, or logits: a last layer with no activation, or its pooling.
_CLASSIFYING_OPS = frozenset(
    {"ArgMax", "Softmax", "LogSoftmax", "Sigmoid", "MatMul", "BiasAdd", "Add", "AddV2", "Mean"}
)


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
    counts_classes: bool,
) -> tuple[Verification, list[Expectation]]:
    """Raises VerificationError if the last stage does not give the original's results.

    Also returns the runs to repeat once the result is written.
    """
    with reporting_memory():
        try:
            model = _open(open_model, original)
        except OutOfMemoryError:
            raise
        except Error as error:
            reason = f"the original cannot run: {error}"
            checks = [
                OutputCheck(name, key, reason=reason)
                for name, signature in original.signatures.items()
                for key in signature.outputs
            ]
            return Verification(tuple(checks)), []
        trials = plan_trials(model, inputs)
        # Its plans may hold weights of their own.
        del model
        verifier = _Verifier(open_model, trials, tolerance)
        actual, expected = verifier.compare([Stage("", original), *stages])
    classifiers = _classifiers(original) if counts_classes else set()
    summary = verifier.summary(original, actual, expected, classifiers)
    return summary, verifier.expectations(actual, expected)


def _open(open_model: OpenModel, definition: ModelDef) -> Model:
    with reporting_memory():
        return open_model(definition)


class _Verifier:
    def __init__(self, open_model: OpenModel, trials: Trials, tolerance: float | None) -> None:
        self._open_model = open_model
        self._tolerance = tolerance
        self._trials = trials
        self._runs = trials.runs
        self._obstacles = dict(trials.obstacles)
        self._near_ties: dict[Output, float] = {}
        # Outputs whose values may differ, each with the reason.
        self._unsteady = dict.fromkeys(trials.random, "it is random")
        self._is_runnable = True

    def compare(self, stages: Sequence[Stage]) -> tuple[Results, Results]:
        """The results of the last stage, and those of the original."""
        original, final = stages[0].model, stages[-1].model
        if not self._runs:
            return [], []
        expected = [trial.expected for trial in self._runs]
        # Planning may have changed state, and both models have to go through the same runs.
        if state_behind(final.graph, final.graph.nodes):
            expected = self._replay(original)
        try:
            actual = self._replay(final)
            if not self._mismatches(actual, expected):
                return actual, expected
        except (PluginError, OutOfMemoryError):
            raise
        except Error:
            pass
        # A pass is only to blame where the original agrees with itself.
        for index, key in self._mismatches(self._replay(original), expected):
            output = self._runs[index].signature, key
            self._unsteady[output] = self._obstacles[output] = (
                "the original gives other results each time that it is loaded and run"
            )
        return self._walk(stages, expected), expected

    def expectations(self, actual: Results, expected: Results) -> list[Expectation]:
        runs = []
        for trial, found, wanted in zip(self._runs, actual, expected, strict=True):
            results = {
                key: (found[key] if output in self._near_ties else value, self._allowed(value))
                for key, value in wanted.items()
                if (output := (trial.signature, key)) not in self._unsteady.keys() & self._obstacles
                and isinstance(value, np.ndarray)
            }
            runs.append(Expectation(trial.signature, trial.feeds, trial.fetches, results))
        return runs if self._is_runnable else []

    def _replay(self, definition: ModelDef) -> Results:
        model = _open(self._open_model, definition)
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
                if reason := self._unsteady.get((trial.signature, key)):
                    self._obstacles[trial.signature, key] = reason
                else:
                    found.append((index, key))
        return found

    def _walk(self, stages: Sequence[Stage], expected: Results) -> Results:
        """Goes through the stages to the first that is wrong, and raises. Or finds none."""
        reference, actual = [dict(results) for results in expected], expected
        for before, stage in itertools.pairwise(stages):
            try:
                actual = self._replay(stage.model)
            except OutOfMemoryError:
                raise
            except UnimplementedError as error:
                self._is_runnable = False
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

    def summary(
        self, model: ModelDef, actual: Results, expected: Results, classifiers: set[Output]
    ) -> Verification:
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
                if place in classifiers:
                    changed, total = top_class_changes(found[key], wanted[key])
                    checks[place] = replace(
                        checks[place],
                        changed_classes=checks[place].changed_classes + changed,
                        examples=checks[place].examples + total,
                    )
        return Verification(tuple(checks.values()))


def _classifiers(model: ModelDef) -> set[Output]:
    """The outputs that look like a class, or like a score for each class."""
    return {
        (name, key)
        for name, signature in model.signatures.items()
        for key, info in signature.outputs.items()
        if _producer(model.graph, info.ref).op in _CLASSIFYING_OPS
    }


def _producer(graph: Graph, ref: Ref) -> Node:
    """The node that computes a tensor, looking through calls and changes of shape or type."""
    nodes, entered = graph.nodes, set()
    while True:
        node = nodes[ref.node]
        function = graph.functions.get(node.attrs["f"].name) if node.op in traits.CALL else None
        if function and function.name not in entered:
            entered.add(function.name)
            nodes, ref = function.nodes, function.results[ref.port]
        elif node.op in traits.PASSES_THROUGH | traits.RESHAPES | {"Cast"}:
            ref = node.inputs[ref.port]
        else:
            return node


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
