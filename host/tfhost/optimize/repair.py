"""Repairs what old freezing tools left: ops that take a variable, and now get a constant.

TensorFlow refuses to import such a graph. An update becomes the value that it would have stored.
"""

from __future__ import annotations

from dataclasses import replace

from tfhost.graph import Graph, Node, dtypes, make_node, traits
from tfhost.graph.interface import output_dtypes
from tfhost.graph.structure import Nodes
from tfhost.graph.traversal import topological_order
from tfhost.optimize.protocol import PassContext
from tfhost.optimize.rule_pass import GraphPass

_UPDATES = {"AssignAdd": "Add", "AssignSub": "Sub"}
_PASSING = {f"Ref{op}" for op in ("Switch", "Enter", "Exit", "Merge", "NextIteration", "Identity")}
_REPAIRED = {*_UPDATES, *_PASSING, "Assign", "ReadVariableOp"}


def is_needed(graph: Graph) -> bool:
    return any(_lacks_variable(graph, graph.nodes, node) for node in graph.nodes.values())


def repair(graph: Graph, context: PassContext) -> Graph | None:
    if not is_needed(graph):
        return None
    nodes = dict(graph.nodes)
    for node in topological_order(graph.nodes):
        if _lacks_variable(graph, nodes, node):
            nodes[node.name] = _on_values(node)
    return replace(graph, nodes=nodes)


def _lacks_variable(graph: Graph, nodes: Nodes, node: Node) -> bool:
    if node.op not in _REPAIRED or not node.inputs or node.inputs[0].node not in nodes:
        return False
    source = nodes[node.inputs[0].node]
    types = output_dtypes(graph, source)
    if types is None:
        return False
    if node.op == "ReadVariableOp":
        return dtypes.resource not in types
    return not traits.gives_reference(source.op)


def _on_values(node: Node) -> Node:
    dtype = node.attrs["dtype" if node.op == "ReadVariableOp" else "T"]
    if node.op in _PASSING:
        return replace(node, op=node.op.removeprefix("Ref"))
    op, inputs = _UPDATES.get(node.op, "Identity"), node.inputs
    inputs = inputs[-1:] if op == "Identity" else inputs
    return make_node(op, node.name, inputs, controls=node.controls, device=node.device, T=dtype)


PASS = GraphPass("repair", repair, "Repair updates of variables that were frozen")
