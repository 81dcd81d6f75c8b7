"""Takes a model through its passes, and keeps the record that reports and verification need."""

from __future__ import annotations

import itertools
import time
from collections.abc import Callable, Sequence
from dataclasses import replace

from tfhost.errors import Error, InvalidArgumentError, PluginError
from tfhost.graph import Graph, traits
from tfhost.graph.catalog import is_stock_op
from tfhost.graph.model import ModelDef
from tfhost.optimize.passes import built_in, prune
from tfhost.optimize.pipeline import run_until_settled
from tfhost.optimize.protocol import Pass, PassContext
from tfhost.optimize.report.summary import PassRecord
from tfhost.optimize.rule_pass import Runs
from tfhost.optimize.schedule import ScheduledPass, switched_off
from tfhost.optimize.state import CannotFreezeError, OpenModel, freeze_model
from tfhost.optimize.verify.validation import all_nodes, check_nodes, check_result
from tfhost.optimize.verify.verification import Stage


class UnportablePluginError(Exception):
    """A plugin that the user did not ask for has added ops that TensorFlow lacks."""

    def __init__(self, step: ScheduledPass, ops: str) -> None:
        super().__init__(
            f"{step.label} is left out, because it adds ops that TensorFlow lacks ({ops}); "
            "to keep it, name it among the passes or give its directory"
        )
        self.step = step


class Manager:
    def __init__(
        self,
        model: ModelDef,
        context_of: Callable[[ModelDef], PassContext],
        open_model: OpenModel,
        *,
        keeps_stages: bool,
    ) -> None:
        self.model = model
        self.records: dict[str, PassRecord] = {}
        self.stages: list[Stage] = []
        self.warnings: list[str] = []
        self._context_of = context_of
        self._open_model = open_model
        self._keeps_stages = keeps_stages

    def run(self, steps: Sequence[ScheduledPass]) -> None:
        off = switched_off(steps)
        for plugin in dict.fromkeys(off.values()):
            names = [step.name for step in steps if off.get(step) is plugin]
            self.warnings.append(f"{plugin.label} turns off: {', '.join(names)}")
        steps = [step for step in steps if step not in off]

        freezing = [step for step in steps if step.work is None]
        steps = [step for step in steps if step not in freezing]
        # Freezing comes first wherever it is listed, since it decides what the others must keep.
        if freezing:
            # A variable that only a dead branch writes, as in a TF1 batch norm, can be frozen.
            if self.model.restore and _has_branches(self.model.graph):
                early = built_in(Runs.BEFORE_FREEZING)
                self._run_in_order([step for step in steps if step.work in early])
            self._freeze(freezing[0])
        self._run_in_order(steps)

    def _run_in_order(self, steps: Sequence[ScheduledPass]) -> None:
        context = self._context_of(self.model)
        # A malformed node does no harm if it is about to be pruned.
        is_pruned = bool(steps) and steps[0].work is prune.PASS
        check_nodes((is_pruned and prune.prune(self.model.graph, context)) or self.model.graph)
        for is_built_in, group in itertools.groupby(steps, lambda step: step.kind == "built-in"):
            if is_built_in:
                self._run_built_in(list(group), context)
            else:
                for step in group:
                    self._run_foreign(step, context)

    def _freeze(self, step: ScheduledPass) -> None:
        started, model = time.perf_counter(), self.model
        if model.restore:
            context = self._context_of(replace(model, restore=None))
            try:
                model = freeze_model(model, context, self._open_model)
            except CannotFreezeError as reason:
                self.warnings.append(f"the model's variables are not frozen: {reason}")
        self._advance(step, model, time.perf_counter() - started)

    def _run_built_in(self, steps: Sequence[ScheduledPass], context: PassContext) -> None:
        by_name = {step.name: step for step in steps}

        def observe(work: Pass, graph: Graph, seconds: float) -> None:
            self._advance(by_name[work.name], self._with_graph(graph), seconds)

        passes = [step.work for step in steps if step.work]
        self.model = self._with_graph(run_until_settled(self.model.graph, context, passes, observe))

    def _run_foreign(self, step: ScheduledPass, context: PassContext) -> None:
        assert step.work
        started, before = time.perf_counter(), self.model.graph
        try:
            result = step.work.run(before, context)
        except Error as error:
            # A plugin's own errors name its file already.
            raise error if step.kind == "plugin" else error.within(step.label) from None
        try:
            after = before if result is None else check_result(before, result, context)
        except InvalidArgumentError as error:
            kind = PluginError if step.kind == "plugin" else InvalidArgumentError
            raise kind(f"{step.label} returned an invalid graph: {error}") from None
        if foreign := ", ".join(sorted(_foreign_ops(after) - _foreign_ops(before))):
            if not step.is_chosen:
                raise UnportablePluginError(step, foreign)
            self.warnings.append(
                f"{step.label} adds ops that TensorFlow lacks ({foreign}), "
                "so the result runs only where they are loaded"
            )
        self._advance(step, self._with_graph(after), time.perf_counter() - started)

    def _with_graph(self, graph: Graph) -> ModelDef:
        return self.model if graph is self.model.graph else replace(self.model, graph=graph)

    def _advance(self, step: ScheduledPass, model: ModelDef, seconds: float) -> None:
        record = self.records.setdefault(step.name, PassRecord(step.name))
        record.seconds += seconds
        if model is not self.model:
            record.note_changes(self.model.graph, model.graph)
            if self._keeps_stages:
                self.stages.append(Stage(step.label, model))
            self.model = model


def _has_branches(graph: Graph) -> bool:
    branching = traits.SWITCH | traits.BRANCH
    return any(node.op in branching for node in all_nodes(graph))


def _foreign_ops(graph: Graph) -> set[str]:
    ops = {node.op for node in all_nodes(graph)}
    return {op for op in ops if not is_stock_op(op) and op not in graph.functions}
