"""Gives a graph's functions other names."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from tfhost.graph.attrs import FunctionAttr
from tfhost.graph.structure import Graph, Nodes


def with_functions_renamed(graph: Graph, names: Mapping[str, str]) -> Graph:
    """`names` has one for each function. The table of gradients is left as it is."""

    def in_attr(value: Any) -> Any:
        if isinstance(value, FunctionAttr):
            attrs = {key: in_attr(each) for key, each in value.attrs.items()}
            return FunctionAttr(names.get(value.name, value.name), attrs)
        is_list = isinstance(value, tuple) and value and isinstance(value[0], FunctionAttr)
        return tuple(map(in_attr, value)) if is_list else value

    def in_body(nodes: Nodes) -> Nodes:
        return {
            name: replace(
                node,
                op=names.get(node.op, node.op),
                attrs={key: in_attr(value) for key, value in node.attrs.items()},
            )
            for name, node in nodes.items()
        }

    functions = {
        names[name]: replace(function, name=names[name], nodes=in_body(function.nodes))
        for name, function in graph.functions.items()
    }
    return replace(graph, nodes=in_body(graph.nodes), functions=functions)
