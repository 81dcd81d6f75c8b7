"""Cuts out the part of a graph that a request needs, as a graph that passes can rewrite."""

from __future__ import annotations

import dataclasses

from tfhost.errors import UnimplementedError
from tfhost.execute.request import Request
from tfhost.graph import Graph, Ref, make_node, traits
from tfhost.graph.traversal import called_functions
from tfhost.optimize.protocol import PassContext


def cut_out(request: Request) -> tuple[Graph, PassContext]:
    """Each feed becomes a placeholder. Raises where that would change what the feed means."""
    graph, order = request.graph, request.order
    nodes = {node.name: node for node in order}
    moved: dict[Ref, Ref] = {}
    for info in request.feeds:
        source = graph.nodes[info.ref.node]
        if source.op in traits.PLACEHOLDER and not source.controls:
            nodes[source.name] = source
            continue
        if info.dtype is None:
            raise UnimplementedError(f"the fed tensor {str(info.ref)!r} has no known type")
        if any(node.op in traits.DATAFLOW for node in order):
            raise UnimplementedError(f"the fed tensor {str(info.ref)!r} may be in a TF1 branch")
        name = source.name
        while name in nodes:
            name += f"/fed_{info.ref.port}"
        nodes[name] = make_node("Placeholder", name, dtype=info.dtype, shape=info.shape)
        moved[info.ref] = Ref(name)
    for node in order if moved else ():
        if not moved.keys().isdisjoint(node.inputs):
            inputs = tuple([moved.get(ref, ref) for ref in node.inputs])
            nodes[node.name] = dataclasses.replace(node, inputs=inputs)
    functions = {function.name: function for function in called_functions(order, graph.functions)}
    for node in (node for f in functions.values() for node in f.nodes.values()):
        if node.output_names:
            raise UnimplementedError(f"the op {node.op} was declared after the model was loaded")
    context = PassContext(
        tuple([moved.get(ref, ref) for ref in request.fetches]),
        tuple([moved.get(ref, ref) for ref in request.fed]),
        tuple(request.targets),
    )
    return Graph(nodes, functions, graph.producer, graph.extra), context
