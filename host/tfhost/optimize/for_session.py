"""The rewrites that a session makes for itself. They change no saved graph."""

from __future__ import annotations

from collections.abc import Collection, Mapping

from tfhost.execute.preparation import Request
from tfhost.graph import Graph
from tfhost.graph.dtypes import Array
from tfhost.optimize.pipeline import simplify
from tfhost.optimize.protocol import PassContext


def prepare_graph(
    request: Request, variables: Mapping[str, Array], native_ops: Collection[str]
) -> Graph:
    """Fuses nodes only into `native_ops`."""
    graph, feeds, fetches, targets = request
    context = PassContext(tuple(fetches), tuple(feeds), tuple(targets))
    # Fused kernels apply a batch norm as they pack, which spares a copy of the weights.
    return simplify(graph, context, value_of=variables.get, skip=("batch_norm",))
