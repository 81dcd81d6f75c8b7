"""Applies a transformation of nodes to a graph and to each of its functions."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable

from tfhost.graph import Graph, Ref
from tfhost.graph.structure import Nodes
from tfhost.optimize.protocol import PassContext
from tfhost.rewrite.driver import is_template


def map_bodies(
    graph: Graph, context: PassContext, transform: Callable[[Nodes, PassContext], Nodes | None]
) -> Graph | None:
    """For a function, the context has its results as fetches and its arguments as feeds."""
    changed = {}
    for name, function in graph.functions.items():
        arguments = tuple(map(Ref, function.args))
        own = PassContext(function.results, arguments, tuple(function.control_results.values()))
        if not is_template(function) and (body := transform(function.nodes, own)) is not None:
            changed[name] = dataclasses.replace(function, nodes=body)
    nodes = transform(graph.nodes, context)
    if nodes is None and not changed:
        return None
    return dataclasses.replace(
        graph,
        nodes=graph.nodes if nodes is None else nodes,
        functions={**graph.functions, **changed},
    )
