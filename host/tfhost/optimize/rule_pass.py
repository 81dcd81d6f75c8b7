"""The two kinds of built-in pass: a set of rules, and a function of the whole graph."""

from __future__ import annotations

import enum
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tfhost.graph import Graph
from tfhost.optimize.protocol import PassContext
from tfhost.rewrite import Rewriter, Rule


class Runs(enum.Flag):
    """Where a pass runs."""

    IN_OPTIMIZE = enum.auto()
    IN_SESSION = enum.auto()
    # An extra round of `optimize`, which removes dead branches that seem to write to variables.
    BEFORE_FREEZING = enum.auto()
    NORMALLY = IN_OPTIMIZE | IN_SESSION
    ALWAYS = NORMALLY | BEFORE_FREEZING


@dataclass(frozen=True, kw_only=True)
class BuiltInPass:
    runs: Runs = Runs.NORMALLY
    # The field of TP_OptimizerConfigs with which a plugin turns it off.
    switch: str = ""


@dataclass(frozen=True)
class RulePass(BuiltInPass):
    """A pass that tries its rules on every node, in the graph and in its functions."""

    name: str
    rules: Sequence[Rule]
    summary: str = ""

    def run(self, graph: Graph, context: PassContext) -> Graph | None:
        rewriter = Rewriter(graph, context.fetches, context.feeds, context.targets)
        return rewriter.graph if rewriter.apply(self.rules) else None


@dataclass(frozen=True)
class GraphPass(BuiltInPass):
    name: str
    function: Callable[[Graph, PassContext], Graph | None]
    summary: str = ""

    def run(self, graph: Graph, context: PassContext) -> Graph | None:
        return self.function(graph, context)
