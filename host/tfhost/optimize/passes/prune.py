"""Removes the nodes and functions that no output, input or target needs."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Iterable

from tfhost.errors import InvalidArgumentError
from tfhost.graph import Function, Graph, Node, Ref
from tfhost.graph.effects import Effects
from tfhost.graph.protos.graph_pb2 import FunctionDef, GraphDef
from tfhost.graph.structure import Nodes
from tfhost.graph.traversal import called_functions, find_node, topological_order
from tfhost.optimize.protocol import PassContext
from tfhost.optimize.rule_pass import GraphPass, Runs
from tfhost.rewrite.driver import is_template


def prune(graph: Graph, context: PassContext) -> Graph | None:
    nodes = needed_nodes(graph.nodes, context.preserved)
    called = {f.name: f for f in called_functions(nodes.values(), graph.functions)}
    effects = Effects(called)
    functions = {name: _prune_function(function, effects) for name, function in called.items()}
    extra = _keep_gradients(graph, functions) if graph.functions else graph.extra
    if len(nodes) == len(graph.nodes) and functions == graph.functions:
        return None
    ordered = {name: functions[name] for name in graph.functions if name in functions}
    return Graph(nodes, ordered, graph.producer, extra)


def pruned_to(graph: Graph, roots: Iterable[str]) -> Graph:
    return prune(graph, PassContext((), targets=tuple(roots))) or graph


def needed_nodes(nodes: Nodes, roots: Iterable[str], fed: Collection[Ref] = ()) -> dict[str, Node]:
    """The roots and every node that they depend on, in their original order."""
    pending = [find_node(nodes, name) for name in roots]
    needed = {node.name for node in pending}
    while pending:
        node = pending.pop()
        for name in (*[ref.node for ref in node.inputs if ref not in fed], *node.controls):
            if name not in needed:
                if name not in nodes:
                    raise InvalidArgumentError(f"{node} has the input {name!r}, which is missing")
                needed.add(name)
                pending.append(nodes[name])
    return {name: node for name, node in nodes.items() if name in needed}


def _prune_function(function: Function, effects: Effects) -> Function:
    if is_template(function):
        return function
    function = _without_idle_control_results(function, effects)
    roots = [*(ref.node for ref in function.results), *function.args, *effects.targets_of(function)]
    nodes = needed_nodes(function.nodes, roots)
    if len(nodes) == len(function.nodes):
        return function
    return dataclasses.replace(function, nodes=nodes)


def _without_idle_control_results(function: Function, effects: Effects) -> Function:
    """Drops the control results that depend on no op with an effect."""
    idle: set[str] = set()
    for node in topological_order(function.nodes, function.control_results.values()):
        sources = [*(ref.node for ref in node.inputs), *node.controls]
        if effects.is_stateless(node) and idle.issuperset(sources):
            idle.add(node.name)
    kept = {key: name for key, name in function.control_results.items() if name not in idle}
    if len(kept) == len(function.control_results):
        return function
    header = FunctionDef()
    header.CopyFrom(function.header)
    header.signature.control_output[:] = [k for k in header.signature.control_output if k in kept]
    return dataclasses.replace(function, header=header, control_results=kept)


def _keep_gradients(graph: Graph, functions: dict[str, Function]) -> bytes:
    """TensorFlow refuses a library whose table of gradients names a function that it lacks.

    Adds the gradients of `functions` to them, and returns `graph.extra` without the other entries.
    """
    rest = GraphDef.FromString(graph.extra)
    library = rest.library
    if not (library.gradient or library.registered_gradients):
        return graph.extra
    gradients = {entry.function_name: entry.gradient_func for entry in library.gradient}
    while absent := [
        Node("", gradients[name])
        for name in functions
        if gradients.get(name) in graph.functions and gradients[name] not in functions
    ]:
        for function in called_functions(absent, graph.functions):
            functions.setdefault(function.name, function)
    for index in reversed(range(len(library.gradient))):
        if library.gradient[index].function_name not in functions:
            del library.gradient[index]
    for index in reversed(range(len(library.registered_gradients))):
        if library.registered_gradients[index].gradient_func not in functions:
            del library.registered_gradients[index]
    return rest.SerializeToString(deterministic=True)


PASS = GraphPass(
    "prune",
    prune,
    "Remove the nodes and functions that no output needs",
    runs=Runs.ALWAYS,
    switch="disable_model_pruning",
)
