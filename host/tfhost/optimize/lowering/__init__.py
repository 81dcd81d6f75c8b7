"""Restates a session's graph in the terms of the fast kernels: float32, with the channels last."""

from __future__ import annotations

from tfhost.graph import Graph
from tfhost.graph.traversal import bodies
from tfhost.optimize.lowering import channels_last, dilation, half_precision
from tfhost.optimize.passes import constants, duplicates, layout
from tfhost.optimize.protocol import PassContext
from tfhost.rewrite import Rewriter

_LOWERINGS = (half_precision, dilation, channels_last)


def lower(graph: Graph, context: PassContext) -> Graph:
    """The result has only stock ops. Most graphs need none of this, and are not even analysed."""
    nodes = [node for _, body in bodies(graph) for node in body.values()]
    needed = [each for each in _LOWERINGS if each.is_needed(nodes)]
    if not needed:
        return graph
    rewriter = Rewriter(graph, context.fetches, context.feeds, context.targets)
    tidying = [*constants.SESSION_PASS.rules, *layout.PASS.rules]
    changes = [rewriter.apply([*tidying, *each.RULES]) for each in needed]
    if any(changes):
        rewriter.apply(duplicates.PASS.rules)
    return rewriter.graph
