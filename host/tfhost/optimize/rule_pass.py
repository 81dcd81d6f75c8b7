"""The two kinds of built-in pass: a set of rules, and a function of the whole graph."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tfhost.graph import Graph
from tfhost.optimize.protocol import PassContext
from tfhost.rewrite import Rewriter, Rule


@dataclass(frozen=True)
class RulePass:
    """A pass that tries its rules on every node, in the graph and in its functions."""

    name: str
    rules: Sequence[Rule]
    summary: str = ""

    def run(self, graph: Graph, context: PassContext) -> Graph | None:
        rewriter = Rewriter(graph, context.fetches, context.feeds, context.targets)
        return rewriter.graph if rewriter.apply(self.rules) else None


@dataclass(frozen=True)
class GraphPass:
    name: str
    function: Callable[[Graph, PassContext], Graph | None]
    summary: str = ""

    def run(self, graph: Graph, context: PassContext) -> Graph | None:
        return self.function(graph, context)
