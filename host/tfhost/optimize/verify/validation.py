"""Checks a graph's form: the one that is given, and each that a plugin or a user's pass returns."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from functools import cache

from tfhost.errors import InvalidArgumentError
from tfhost.graph import Graph, Node
from tfhost.graph.attrs import functions_named
from tfhost.graph.catalog import find_signature, on_redefinition
from tfhost.graph.signature import Attr
from tfhost.graph.structure import Nodes
from tfhost.graph.traversal import check_structure
from tfhost.optimize.protocol import PassContext
from tfhost.rewrite.driver import is_template


def check_nodes(graph: Graph) -> None:
    """Raises on a node of a known op that does not fit its signature, as TensorFlow would."""
    _check_body(graph.nodes)
    for function in graph.functions.values():
        try:
            if not is_template(function):
                _check_body(function.nodes)
        except InvalidArgumentError as error:
            raise error.within(f"function {function.name!r}") from None


def _check_body(nodes: Nodes) -> None:
    for node in nodes.values():
        try:
            _check_node(node, nodes)
        except InvalidArgumentError as error:
            raise error.within(str(node)) from None


def _check_node(node: Node, nodes: Nodes) -> None:
    signature = find_signature(node.op)
    if signature is None:
        return
    for attr in _attr_kinds(node.op):
        attr.check(node.attrs.get(attr.name))
    expected = sum(len(arg.dtypes(node.attrs)) if arg.is_list else 1 for arg in signature.inputs)
    if len(node.inputs) != expected:
        raise InvalidArgumentError(f"it needs {expected} inputs, and has {len(node.inputs)}")
    for ref in node.inputs:
        if ref.port and ref.port >= _output_count(nodes[ref.node], ref.port + 1):
            raise InvalidArgumentError(f"its input {str(ref)!r} does not exist")


@cache
def _attr_kinds(op: str) -> tuple[Attr, ...]:
    """Without their lists of allowed values, which a later TensorFlow may have lengthened."""
    signature = find_signature(op)
    attrs = signature.attrs.values() if signature else ()
    return tuple(dataclasses.replace(attr, allowed=(), minimum=None) for attr in attrs)


on_redefinition(lambda _: _attr_kinds.cache_clear())


def _output_count(node: Node, if_unknown: int) -> int:
    signature = find_signature(node.op)
    if signature is None:
        return if_unknown
    return sum(len(arg.dtypes(node.attrs)) if arg.is_list else 1 for arg in signature.outputs)


def check_result(before: Graph, after: object, context: PassContext) -> Graph:
    if not isinstance(after, Graph):
        raise InvalidArgumentError(f"it is a {type(after).__name__}, not a Graph")
    if before.nodes and not after.nodes:
        raise InvalidArgumentError("it is empty")
    if lost := sorted(context.preserved - after.nodes.keys()):
        raise InvalidArgumentError(f"the preserved node {lost[0]!r} is gone")
    if misfiled := [name for name, node in after.nodes.items() if name != node.name]:
        raise InvalidArgumentError(f"{after.nodes[misfiled[0]]} is kept under another name")
    check_structure(after)
    check_nodes(after)
    for ref in (*context.fetches, *context.feeds):
        if ref.port >= _output_count(after.nodes[ref.node], ref.port + 1):
            raise InvalidArgumentError(f"the preserved tensor {str(ref)!r} is gone")
    dropped = before.functions.keys() - after.functions.keys()
    for node in all_nodes(after) if dropped else ():
        for name in dropped.intersection([node.op, *functions_named(node.attrs)]):
            raise InvalidArgumentError(f"{node} calls the function {name!r}, which is gone")
    return after


def all_nodes(graph: Graph) -> Iterator[Node]:
    yield from graph.nodes.values()
    for function in graph.functions.values():
        yield from (node for node in function.nodes.values() if node.op != "_Arg")
