"""Gives a function its own node for each constant that it is passed, where it can be fused.

The nodes share one array, so this costs no memory. It would in a saved graph, where `captures`
moves only the constants that have no other use. That pass then drops the idle arguments.
"""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Mapping, Sequence

from tfhost.graph import Function, Graph, Node, Ref, traits
from tfhost.graph.attrs import FunctionAttr, functions_named
from tfhost.graph.effects import Effects
from tfhost.graph.protos.graph_pb2 import FunctionDef
from tfhost.graph.structure import Nodes
from tfhost.graph.traversal import all_nodes, called_functions
from tfhost.optimize.passes.constants import is_view
from tfhost.optimize.protocol import PassContext
from tfhost.optimize.rule_pass import GraphPass, Runs
from tfhost.optimize.sizes import NODE_BYTES
from tfhost.rewrite.driver import is_template
from tfhost.rewrite.names import Names

_MAX_DEPTH = 6
# A function with several callers is copied for each, until the copies have this many nodes.
_MAX_COPIED_NODES = 20_000


def constant_nodes(nodes: Nodes, ref: Ref, depth: int = _MAX_DEPTH) -> list[Node]:
    """A Const, or the nodes that widen one, in order. Empty for any other tensor."""
    node = nodes[ref.node]
    if node.controls or ref.port or depth == 0:
        return []
    if node.op == "Const":
        return [node] if hasattr(node.attrs.get("value"), "nbytes") else []
    if node.op not in ("Cast", "Mul") and not is_view(node):
        return []
    parts = [constant_nodes(nodes, source, depth - 1) for source in node.inputs]
    return [*(each for part in parts for each in part), node] if parts and all(parts) else []


def copy_into(target: dict[str, Node], source: Sequence[Node], names: Names) -> Ref:
    """Adds the result of `constant_nodes` to another body, and gives its tensor there."""
    renamed = {name: names.fresh(name) for name in dict.fromkeys(node.name for node in source)}
    for node in source:
        inputs = tuple([Ref(renamed[ref.node]) for ref in node.inputs])
        target[renamed[node.name]] = dataclasses.replace(
            node, name=renamed[node.name], inputs=inputs
        )
    return Ref(renamed[source[-1].name])


def is_invariant(body: Function, index: int) -> bool:
    """Whether a loop's body returns this argument as it got it."""
    ref = body.results[index] if index < len(body.results) else None
    while ref and (node := body.nodes[ref.node]).op in ("Identity", "IdentityN"):
        ref = node.inputs[ref.port]
    return ref == Ref(body.args[index])


def count_callers(graph: Graph) -> Counter[str]:
    return Counter(
        name for node in all_nodes(graph) for name in (node.op, *functions_named(node.attrs))
    )


class _Sharer:
    def __init__(self, graph: Graph) -> None:
        self.library = dict(graph.functions)
        self._effects = Effects(graph.functions)
        self._callers = count_callers(graph)
        self._names = Names(graph.functions)
        self._room = _MAX_COPIED_NODES - sum(len(f.nodes) for f in graph.functions.values())

    def share_from(self, nodes: Nodes, context: PassContext) -> Nodes | None:
        fed = {ref.node for ref in context.feeds}
        changed = {}
        for call in nodes.values():
            if call.op in traits.FUNCTIONAL and self._effects.is_call(call):
                trees = (
                    constant_nodes(nodes, ref) for ref in call.inputs[call.op in traits.BRANCH :]
                )
                constants = {
                    i: t for i, t in enumerate(trees) if t and fed.isdisjoint(n.name for n in t)
                }
                if constants and (new := self._specialized(call, constants)):
                    changed[call.name] = new
        return {**nodes, **changed} if changed else None

    def _specialized(self, call: Node, constants: Mapping[int, list[Node]]) -> Node | None:
        functions = [self.library.get(name) for name in dict.fromkeys(functions_named(call.attrs))]
        count = len(call.inputs) - (call.op in traits.BRANCH)
        if not all(f and len(f.args) == count and not is_template(f) for f in functions):
            return None
        if call.op in traits.WHILE:
            body = self.library[call.attrs["body"].name]
            constants = {i: tree for i, tree in constants.items() if is_invariant(body, i)}
        renamed = {}
        for function in filter(None, functions):
            is_shared = self._callers[function.name] > 1
            read = _arguments_read(function)
            wanted = {i: tree for i, tree in constants.items() if function.args[i] in read}
            if not wanted or (is_shared and not self._may_copy(function, wanted)):
                continue
            name = renamed[function.name] = (
                self._names.fresh(function.name) if is_shared else function.name
            )
            self.library[name] = _with_constants(function, name, wanted)
        if not renamed:
            return None
        attrs = {key: _calling(value, renamed) for key, value in call.attrs.items()}
        return dataclasses.replace(call, attrs=attrs)

    def _may_copy(self, function: Function, constants: Mapping[int, list[Node]]) -> bool:
        """Only weights are worth it. A copy would have its own state, such as a random stream."""
        has_weights = any(tree[0].attrs["value"].nbytes > NODE_BYTES for tree in constants.values())
        has_state = any(
            "seed2" in node.attrs or "shared_name" in node.attrs for node in function.nodes.values()
        )
        if not has_weights or has_state or len(function.nodes) > self._room:
            return False
        self._room -= len(function.nodes)
        self._callers.update(
            name for n in function.nodes.values() for name in functions_named(n.attrs)
        )
        return True


def _arguments_read(function: Function) -> set[str]:
    return {ref.node for node in function.nodes.values() for ref in node.inputs}


def _calling(value: object, renamed: Mapping[str, str]) -> object:
    if isinstance(value, tuple):
        return tuple([_calling(item, renamed) for item in value])
    if isinstance(value, FunctionAttr) and value.name in renamed:
        return dataclasses.replace(value, name=renamed[value.name])
    return value


def _with_constants(function: Function, name: str, constants: Mapping[int, list[Node]]) -> Function:
    nodes, names = dict(function.nodes), Names(function.nodes)
    moved = {Ref(function.args[i]): copy_into(nodes, tree, names) for i, tree in constants.items()}
    for node in function.nodes.values():
        if not moved.keys().isdisjoint(node.inputs):
            inputs = tuple([moved.get(ref, ref) for ref in node.inputs])
            nodes[node.name] = dataclasses.replace(node, inputs=inputs)
    header = FunctionDef()
    header.CopyFrom(function.header)
    header.signature.name = name
    return dataclasses.replace(function, name=name, nodes=nodes, header=header)


def share_constants(graph: Graph, context: PassContext) -> Graph | None:
    if not graph.functions:
        return None
    sharer = _Sharer(graph)
    nodes = sharer.share_from(graph.nodes, context)
    is_changed = nodes is not None
    # Callers mostly come first. Any that does not passes its constants on in the next round.
    for function in called_functions(graph.nodes.values(), graph.functions):
        current = sharer.library[function.name]
        if not is_template(current) and (body := sharer.share_from(current.nodes, PassContext(()))):
            sharer.library[function.name] = dataclasses.replace(
                sharer.library[function.name], nodes=body
            )
            is_changed = True
    return (
        dataclasses.replace(graph, nodes=nodes or graph.nodes, functions=sharer.library)
        if is_changed
        else None
    )


PASS = GraphPass("captures", share_constants, runs=Runs.IN_SESSION, switch="loop_optimization")
