"""What Intel's and AMD's passes need in order to give a graph that is worth saving."""

from __future__ import annotations

import dataclasses

from tfhost.graph import Graph, make_node
from tfhost.optimize.protocol import PassContext
from tfhost.plugins import vendors
from tfhost.plugins.discovery.record import Library
from tfhost.plugins.graph.plugin_pass import GraphRegistration, PluginPass

_READER_PREFIX = "tfhost_second_reader/"


def vendor_pass(registration: GraphRegistration, library: Library) -> PluginPass:
    kind = _IntelPass if vendors.vendor_of(library.path) == vendors.INTEL else PluginPass
    found = kind(registration, library)
    # They turn remapping off to keep TensorFlow's fused ops out. Ours emits none, and folds the
    # batch norms that would otherwise stand between a convolution and what they fuse it with.
    found.switched_off = tuple(name for name in found.switched_off if name != "remapping")
    return found


class _IntelPass(PluginPass):
    """Keeps the plugin from packing MatMul weights.

    It would store a pointer to their layout in the graph, which crashes any other process. It
    leaves alone a constant that has a second reader, and its kernel then packs them on first use.
    """

    def _optimize(self, graph: Graph, context: PassContext, facts: Graph) -> Graph | None:
        readers = {
            (name := _READER_PREFIX + node.name): make_node(
                "Identity", name, [node.output()], T=node.attrs["dtype"]
            )
            for node in graph.nodes.values()
            if node.op == "Const" and getattr(node.attrs.get("value"), "ndim", 0) == 2
        }
        result = super()._optimize(
            dataclasses.replace(graph, nodes={**graph.nodes, **readers}),
            dataclasses.replace(context, targets=(*context.targets, *readers)),
            dataclasses.replace(facts, nodes={**facts.nodes, **readers}),
        )
        if result is None:
            return None
        nodes = {name: node for name, node in result.nodes.items() if name not in readers}
        return dataclasses.replace(result, nodes=nodes)
