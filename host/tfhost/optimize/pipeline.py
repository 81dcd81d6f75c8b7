"""Runs passes in order. Built-in ones that follow each other repeat until nothing changes."""

from __future__ import annotations

import dataclasses
import itertools
import time
from collections.abc import Callable, Collection, Sequence

from tfhost.collector import collector_paused
from tfhost.graph import Graph
from tfhost.graph.structure import Nodes
from tfhost.optimize.passes import built_in
from tfhost.optimize.passes.bodies import map_bodies
from tfhost.optimize.passes.freeze import ValueOf, freeze
from tfhost.optimize.passes.prune import prune
from tfhost.optimize.protocol import Pass, PassContext
from tfhost.optimize.rule_pass import RulePass, Runs
from tfhost.optimize.verify.validation import check_nodes
from tfhost.rewrite import Rewriter

# Called after each run of a pass, with the new graph and the seconds that it took.
Observer = Callable[[Pass, Graph, float], None]

_MAX_ROUNDS = 16


@collector_paused()
def simplify(
    graph: Graph,
    context: PassContext,
    *,
    value_of: ValueOf | None = None,
    switched_off: Collection[str] = (),
) -> Graph:
    """The built-in passes as a session wants them: unverified, with checks and prints left in.

    `value_of` gives the value of a variable's node, or None. Those that the graph only reads become
    constants, so it must give only values that nothing else will change. `switched_off` has
    fields of TP_OptimizerConfigs.
    """
    graph = prune(graph, context) or graph
    check_nodes(graph)
    if value_of:
        graph = freeze(graph, context, value_of) or graph
    return run_until_settled(
        graph,
        context,
        [each for each in built_in(Runs.IN_SESSION) if each.switch not in switched_off],
    )


def run_until_settled(
    graph: Graph, context: PassContext, passes: Sequence[Pass], observe: Observer | None = None
) -> Graph:
    rewriter: Rewriter | None = None
    unchanged = 0
    for step, current in zip(range(_MAX_ROUNDS * len(passes)), itertools.cycle(passes)):
        started = time.perf_counter()
        # Shapes are inferred again for each round, since the rewritten graph may reveal more.
        if step % len(passes) == 0:
            rewriter = None
        if isinstance(current, RulePass):
            rewriter = rewriter or Rewriter(graph, context.fetches, context.feeds, context.targets)
            result = rewriter.graph if rewriter.apply(current.rules) else None
        elif (result := current.run(graph, context)) is not None:
            rewriter = None
        graph = result or graph
        if observe:
            observe(current, graph, time.perf_counter() - started)
        unchanged = 0 if result else unchanged + 1
        if unchanged >= len(passes) and step % len(passes) == len(passes) - 1:
            break
    return map_bodies(graph, context, _without_stale_colocations) or graph


def _without_stale_colocations(nodes: Nodes, _: PassContext) -> Nodes | None:
    """TensorFlow refuses a node that asks to be placed with one that is gone."""
    mended = {}
    for node in nodes.values():
        groups = node.attrs.get("_class")
        if not isinstance(groups, tuple):
            continue
        kept = tuple(group for group in groups if str(group).removeprefix("loc:@") in nodes)
        if kept != groups:
            attrs = {key: value for key, value in node.attrs.items() if key != "_class"}
            mended[node.name] = dataclasses.replace(
                node, attrs=attrs | {"_class": kept} if kept else attrs
            )
    return {**nodes, **mended} if mended else None
