"""Moves the constants and shapes that a loop or branch is given into its functions, for fusion."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence

from tfhost.graph import Graph, Node, Ref
from tfhost.graph.attrs import FunctionAttr
from tfhost.graph.protos.graph_pb2 import FunctionDef
from tfhost.graph.structure import Nodes
from tfhost.ops.inference import ARGUMENT_FACTS, Inference, Inferred
from tfhost.ops.static import Static, either
from tfhost.rewrite.effects import CASE_OPS, IF_OPS, WHILE_OPS
from tfhost.rewrite.names import Names

# Each call gets copies of its functions, and a recursive one would never stop.
_MAX_COPIES = 256


def sink_constants(graph: Graph) -> Graph | None:
    """The functions keep their arguments, and no longer read those that were constant."""
    if not graph.functions:
        return None
    sinker = _Sinker(graph)
    nodes = sinker.in_body(graph.nodes)
    if len(sinker.library) == len(graph.functions):
        return None
    return dataclasses.replace(graph, nodes=nodes, functions=sinker.library)


class _Sinker:
    def __init__(self, graph: Graph) -> None:
        self.library = dict(graph.functions)
        self._inference = Inference(graph)
        self._names = Names(self.library)
        self._copies = 0

    def in_body(self, nodes: Nodes) -> Nodes:
        facts = functools.cache(lambda: self._inference.of_nodes(nodes, {}))
        return {name: self._in_call(node, nodes, facts) for name, node in nodes.items()}

    def _in_call(self, node: Node, nodes: Nodes, facts: Callable[[], Inferred]) -> Node:
        if node.op in WHILE_OPS:
            keys, arguments = ["cond", "body"], node.inputs
        elif node.op in IF_OPS or node.op in CASE_OPS:
            keys = ["then_branch", "else_branch"] if node.op in IF_OPS else ["branches"]
            arguments = node.inputs[1:]
        else:
            return node
        constants = {
            index: source
            for index, ref in enumerate(arguments)
            if (source := nodes[_origin(nodes, ref).node]).op == "Const"
            and (node.op not in WHILE_OPS or self._is_invariant(node.attrs["body"], index))
        }
        if not constants or self._copies >= _MAX_COPIES:
            return node
        # What is inferred of a loop's outputs holds at the start of every iteration too.
        seen = map(node.output, range(len(arguments))) if node.op in WHILE_OPS else arguments
        shapes = [either(facts()[ref], facts()[ref]) for ref in seen]
        attrs = dict(node.attrs)
        for key in keys:
            if isinstance(attrs[key], tuple):
                attrs[key] = tuple([self._copy(called, constants, shapes) for called in attrs[key]])
            else:
                attrs[key] = self._copy(attrs[key], constants, shapes)
        return dataclasses.replace(node, attrs=attrs)

    def _is_invariant(self, called: FunctionAttr, index: int) -> bool:
        body = self.library.get(called.name)
        if body is None or index >= min(len(body.args), len(body.results)):
            return False
        return _origin(body.nodes, body.results[index]) == Ref(body.args[index])

    def _copy(
        self, called: FunctionAttr, constants: Mapping[int, Node], shapes: Sequence[Static]
    ) -> FunctionAttr:
        function = self.library.get(called.name)
        if function is None or len(function.args) != len(shapes):
            return called
        self._copies += 1
        names = Names(function.nodes)
        added = {
            Ref(function.args[index]): Node(names.fresh(source.name), "Const", (), source.attrs)
            for index, source in constants.items()
        }
        nodes = {node.name: node for node in added.values()}
        for name, node in function.nodes.items():
            inputs = tuple([added[ref].output() if ref in added else ref for ref in node.inputs])
            nodes[name] = dataclasses.replace(node, inputs=inputs)
        for name, shape in zip(function.args, shapes, strict=True):
            attrs = {**nodes[name].attrs, ARGUMENT_FACTS: shape}
            nodes[name] = dataclasses.replace(nodes[name], attrs=attrs)
        header = FunctionDef()
        header.CopyFrom(function.header)
        name = header.signature.name = self._names.fresh(f"{function.name}_with_constants")
        self.library[name] = dataclasses.replace(
            function, name=name, nodes=self.in_body(nodes), header=header
        )
        return FunctionAttr(name, called.attrs)


def _origin(nodes: Nodes, ref: Ref) -> Ref:
    while nodes[ref.node].op == "Identity":
        ref = nodes[ref.node].inputs[0]
    return ref
