"""Chooses the runs by which a model is verified, and finds the outputs that they cannot check."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tfhost.errors import Error, InvalidArgumentError, UnimplementedError
from tfhost.execute.feeds import convert_feed
from tfhost.execute.model import Model, Signature
from tfhost.graph import Graph, Node, Ref
from tfhost.graph.dtypes import Array
from tfhost.graph.model import SignatureDef, TensorInfo
from tfhost.graph.traversal import called_functions, predecessors, suggestions, topological_order
from tfhost.optimize.verify.comparison import difference, is_inexact
from tfhost.optimize.verify.samples import sample, shape_guesses, with_likely_shapes
from tfhost.optimize.verify.saved import OutOfMemoryError, reporting_memory

_SEEDS = 8


@dataclass
class Trial:
    signature: str
    feeds: dict[Ref, Array]
    fetches: dict[str, Ref]
    expected: dict[str, Array]

    def run(self, model: Model) -> dict[str, Array]:
        with reporting_memory():
            results = model.run(list(self.fetches.values()), self.feeds)
        return dict(zip(self.fetches, results, strict=True))


@dataclass
class Trials:
    runs: list[Trial] = field(default_factory=list)
    # By signature and output: why no run checks it. A constant one is compared all the same.
    obstacles: dict[tuple[str, str], str] = field(default_factory=dict)
    # Outputs that a random op leads to, whose agreement is not to be expected.
    random: set[tuple[str, str]] = field(default_factory=set)
    # The signatures that ran on the user's inputs.
    given: set[str] = field(default_factory=set)


def plan_trials(model: Model, given: Mapping[str, Any] | None) -> Trials:
    trials = Trials()
    signatures = model.definition.signatures
    usable = _match_inputs(model, given) if given else {}
    for name, signature in signatures.items():
        planner = _Planner(model, name, signature, usable.get(name), trials)
        if planner.add_runs(list(signature.outputs)):
            continue
        # One output that cannot run need not stop the others.
        for key in signature.outputs if len(signature.outputs) > 1 else ():
            del trials.obstacles[name, key]
            planner.add_runs([key])
    trials.given = set(usable)
    return trials


def _match_inputs(model: Model, given: Mapping[str, Any]) -> dict[str, dict[str, Array]]:
    """The user's inputs, converted for each signature that they fit. They must fit one."""
    usable, failures = {}, []
    for name, definition in model.definition.signatures.items():
        inputs = Signature(model, definition).inputs
        values = {**definition.defaults, **given}
        try:
            for key in given.keys() - inputs.keys():
                raise InvalidArgumentError(f"there is no input {key!r}{suggestions(key, inputs)}")
            for key in inputs.keys() - values.keys():
                raise InvalidArgumentError(f"no value was given for the input {key!r}")
            usable[name] = {key: convert_feed(key, values[key], inputs[key]) for key in inputs}
        except InvalidArgumentError as error:
            failures.append((len(given.keys() - inputs.keys()), error))
    if not usable:
        raise min(failures, key=lambda failure: failure[0])[1].within("the inputs to verify with")
    return usable


class _Planner:
    def __init__(
        self,
        model: Model,
        name: str,
        signature: SignatureDef,
        given: dict[str, Array] | None,
        trials: Trials,
    ) -> None:
        self._model, self._name, self._given, self._trials = model, name, given, trials
        self._outputs = signature.outputs
        self._inputs = {
            key: _most_specific(info, signature.inputs[key])
            for key, info in Signature(model, signature).inputs.items()
        }

    def add_runs(self, keys: Sequence[str]) -> bool:
        try:
            runs = (
                self._seeded_runs(keys) if self._given is None else [self._run(self._given, keys)]
            )
        except OutOfMemoryError:
            raise
        except Error as error:
            is_misfed = isinstance(error, InvalidArgumentError)
            if is_misfed and self._given is not None:
                raise error.within("the original graph fails on the given inputs") from None
            problem = "fails on made-up inputs, so give real ones" if is_misfed else "cannot run"
            for key in keys:
                self._trials.obstacles[self._name, key] = f"the original {problem}: {error}"
            return False
        self._find_obstacles(runs)
        self._trials.runs.extend(runs)
        return True

    def _run(self, values: Mapping[str, Array], keys: Sequence[str]) -> Trial:
        feeds = {self._inputs[key].ref: value for key, value in values.items()}
        trial = Trial(self._name, feeds, {key: self._outputs[key].ref for key in keys}, {})
        trial.expected = trial.run(self._model)
        return trial

    def _seeded_runs(self, keys: Sequence[str]) -> list[Trial]:
        failures: list[Error] = []
        likely = with_likely_shapes(self._model.definition.graph, self._inputs)
        for shapes in shape_guesses(likely):
            runs: list[Trial] = []
            for seed in range(_SEEDS if self._inputs else 1):
                try:
                    runs.append(self._run(sample(self._inputs, shapes, seed), keys))
                except InvalidArgumentError as error:
                    failures.append(error)
                if seed and (not runs or not any(_vacuity(key, runs) for key in keys)):
                    break
            if runs:
                return runs
        raise failures[0] if failures else UnimplementedError("its inputs are too large to make up")

    def _find_obstacles(self, runs: list[Trial]) -> None:
        first = runs[0]
        influences = _Influences(self._model.definition.graph, first)
        random = {key for key, ref in first.fetches.items() if influences.is_random(ref)}
        self._trials.random.update((self._name, key) for key in random)
        # A random op may be on a branch that is not taken, as dropout is.
        again = first.run(self._model) if random else {}
        for key, value in first.expected.items():
            if not isinstance(value, np.ndarray):
                obstacle: str | None = "it is a handle, not an array"
            elif key in random and (not is_inexact(value) or difference(again[key], value).error):
                obstacle = "it is random"
            elif not (obstacle := _vacuity(key, runs)) and not influences.is_fed(
                first.fetches[key]
            ):
                obstacle = "it is constant: no input leads to it"
            if obstacle:
                self._trials.obstacles[self._name, key] = obstacle


def _most_specific(in_graph: TensorInfo, declared: TensorInfo) -> TensorInfo:
    shape = declared.shape if in_graph.shape is None else in_graph.shape
    return TensorInfo(in_graph.ref, in_graph.dtype, shape)


def _vacuity(key: str, runs: Sequence[Trial]) -> str | None:
    """Why a wrong graph might well give these same results."""
    values = [x for run in runs if isinstance(x := run.expected[key], np.ndarray) and x.size]
    if not values:
        return "it is empty for the inputs tried"
    if all(is_inexact(value) and not np.isfinite(value).any() for value in values):
        return "it is all NaN or infinity for the inputs tried"
    if len(runs) > 1:
        is_constant = len(values) == len(runs) and not any(
            difference(value, values[0]).error for value in values[1:]
        )
    else:
        is_constant = values[0].size > 1 and bool((values[0] == values[0].flat[0]).all())
    return "it is constant for the inputs tried" if is_constant else None


class _Influences:
    """The tensors that a feed leads to, and those that a random op does."""

    def __init__(self, graph: Graph, trial: Trial) -> None:
        self._feeds = trial.feeds
        self._fed: set[str] = set()
        self._random: set[str] = set()
        roots = [ref.node for ref in trial.fetches.values() if ref not in trial.feeds]
        order = topological_order(graph.nodes, roots, trial.feeds)
        random_functions = {
            function.name
            for function in called_functions(order, graph.functions)
            if any(map(_is_random, function.nodes.values()))
        }
        users: dict[str, list[str]] = {}
        for node in order:
            for name in predecessors(node, trial.feeds):
                users.setdefault(name, []).append(node.name)
            if not trial.feeds.keys().isdisjoint(node.inputs):
                self._fed.add(node.name)
            called = called_functions([node], graph.functions) if random_functions else ()
            if _is_random(node) or any(function.name in random_functions for function in called):
                self._random.add(node.name)
        for reached in (self._fed, self._random):
            pending = list(reached)
            while pending:
                fresh = set(users.get(pending.pop(), ())) - reached
                reached |= fresh
                pending.extend(fresh)

    def is_fed(self, ref: Ref) -> bool:
        return ref in self._feeds or ref.node in self._fed

    def is_random(self, ref: Ref) -> bool:
        return ref not in self._feeds and ref.node in self._random


def _is_random(node: Node) -> bool:
    return "seed2" in node.attrs or node.op in ("Timestamp", "NonDeterministicInts")
