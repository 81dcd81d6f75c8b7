"""The graph type, op signatures, and TensorFlow's model formats."""

from tfhost.graph.codec import parse_graph, serialize_graph
from tfhost.graph.structure import Function, Graph, Node, Ref, make_constant, make_node

__all__ = [
    "Function",
    "Graph",
    "Node",
    "Ref",
    "make_constant",
    "make_node",
    "parse_graph",
    "serialize_graph",
]
