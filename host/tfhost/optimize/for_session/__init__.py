"""The rewrites that a session makes for itself. They change no saved graph."""

from __future__ import annotations

from collections.abc import Collection, Mapping

from tfhost.execute.preparation import Request
from tfhost.graph import Graph
from tfhost.graph.dtypes import Array
from tfhost.optimize.for_session.arguments import describe_arguments
from tfhost.optimize.for_session.loops import raise_loops
from tfhost.optimize.fusions import fuse
from tfhost.optimize.pipeline import simplify
from tfhost.optimize.protocol import PassContext

# Fused kernels apply a batch norm as they pack, which spares a copy of the weights.
_SKIPPED = ("batch_norm",)


def prepare_graph(
    request: Request, variables: Mapping[str, Array], native_ops: Collection[str]
) -> Graph:
    """Fuses nodes only into `native_ops`."""
    graph, feeds, fetches, targets = request
    context = PassContext(tuple(fetches), tuple(feeds), tuple(targets))
    graph = raise_loops(graph, context.preserved)
    graph = simplify(graph, context, value_of=variables.get, skip=_SKIPPED)
    return fuse(describe_arguments(graph), fetches, feeds, targets, available=native_ops)
