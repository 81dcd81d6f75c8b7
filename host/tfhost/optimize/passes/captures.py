"""Moves a constant into the loop or branch that it is passed to, where other passes can use it.

Frozen weights arrive this way. One that would then be stored twice stays outside.
"""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from tfhost.graph import Function, Graph, Node, Ref, traits
from tfhost.graph.attrs import functions_named
from tfhost.graph.protos.graph_pb2 import FunctionDef
from tfhost.graph.structure import Nodes
from tfhost.graph.traversal import bodies
from tfhost.optimize.passes.bodies import map_bodies
from tfhost.optimize.protocol import PassContext
from tfhost.optimize.rule_pass import GraphPass, Runs
from tfhost.optimize.sizes import NODE_BYTES, stored_bytes
from tfhost.rewrite.driver import is_template

T = TypeVar("T")

# These attributes refer to inputs and outputs by position, so removing one outdates them.
_POSITIONAL_HINTS = ("_output_shapes", "_read_only_resource_inputs", "_num_original_outputs")


def move_constants_in(graph: Graph, context: PassContext) -> Graph | None:
    entered = map_bodies(graph, context, _into_frames)
    graph = entered or graph
    if not graph.functions:
        return entered
    mover = _Mover(graph)
    outer = map_bodies(graph, context, mover.out_of)
    if outer is None:
        return entered
    functions = {name: mover.receive(function) for name, function in outer.functions.items()}
    return dataclasses.replace(outer, functions=functions)


class _Constants:
    """The constants of one body, and the number of uses of each tensor."""

    def __init__(self, nodes: Nodes, context: PassContext) -> None:
        self._nodes = nodes
        self._fed = {ref.node for ref in context.feeds}
        self.uses = Counter(ref for node in nodes.values() for ref in node.inputs)
        self.uses.update(context.fetches)

    def movable(self, ref: Ref, users: int, copies: int = 1) -> Node | None:
        node = self._nodes[ref.node]
        value = node.attrs.get("value")
        if node.op != "Const" or node.controls or node.name in self._fed:
            return None
        if not isinstance(value, np.ndarray):
            return None
        is_stored_once = copies == 0 or (copies == 1 and self.uses[ref] == users)
        return node if is_stored_once or stored_bytes(value) <= NODE_BYTES else None


def _into_frames(nodes: Nodes, context: PassContext) -> Nodes | None:
    """Moves constants into TF1 loops, with a control edge that runs them in each iteration."""
    pivots = {
        nodes[ref.node].attrs["frame_name"]: node.name
        for node in nodes.values()
        if node.op == "Merge" and not node.controls
        if any(nodes[ref.node].op in traits.NEXT_ITERATION for ref in node.inputs)
        for ref in node.inputs
        if nodes[ref.node].op == "Enter" and not nodes[ref.node].attrs["is_constant"]
    }
    if not pivots:
        return None
    constants, preserved, moved = _Constants(nodes, context), context.preserved, {}
    for name, node in nodes.items():
        if node.op != "Enter" or not node.attrs["is_constant"] or node.controls:
            continue
        pivot, constant = pivots.get(node.attrs["frame_name"]), constants.movable(node.inputs[0], 1)
        if pivot and constant and name not in preserved:
            moved[name] = dataclasses.replace(constant, name=name, controls=(pivot,))
    return {**nodes, **moved} if moved else None


class _Mover:
    """Removes constant arguments from calls, and puts the constants in the function bodies."""

    def __init__(self, graph: Graph) -> None:
        self._functions = graph.functions
        self._callers = Counter(
            name
            for _, nodes in bodies(graph)
            for node in nodes.values()
            for name in {node.op, *functions_named(node.attrs)}
        )
        self._moved: dict[str, dict[int, Node]] = {}
        self._loop_bodies: set[str] = set()

    def out_of(self, nodes: Nodes, context: PassContext) -> Nodes | None:
        # Two signatures of a model call the same functions with the same constants.
        groups: dict[tuple[str, ...], list[Node]] = {}
        for node in nodes.values():
            if node.op in traits.WHILE:
                key = ("loop", node.attrs["cond"].name, node.attrs["body"].name)
                groups.setdefault(key, []).append(node)
            elif node.op in traits.BRANCH:
                groups.setdefault(("branch", *functions_named(node.attrs)), []).append(node)
        if not groups:
            return None
        constants, result = _Constants(nodes, context), dict(nodes)
        ports: dict[Ref, Ref] = {}
        fixed = {ref.node for ref in (*context.fetches, *context.feeds)}
        for (kind, *names), calls in groups.items():
            is_loop = kind == "loop"
            if is_loop and any(call.name in fixed for call in calls):
                continue
            moved = self._movable(names, calls, constants, is_loop)
            if not moved:
                continue
            self._moved |= dict.fromkeys(names, moved)
            self._loop_bodies.update(names[1:] if is_loop else ())
            for call in calls:
                result[call.name] = _without_inputs(call, moved, is_loop)
                kept = _without(range(len(call.inputs)), moved) if is_loop else ()
                ports |= {call.output(old): call.output(new) for new, old in enumerate(kept)}
        if all(node is nodes[name] for name, node in result.items()):
            return None
        return {name: _redirected(node, ports) for name, node in result.items()}

    def _movable(
        self, names: Sequence[str], calls: Sequence[Node], constants: _Constants, is_loop: bool
    ) -> dict[int, Node]:
        if any(name not in self._functions or self._callers[name] > len(calls) for name in names):
            return {}
        functions = [self._functions[name] for name in dict.fromkeys(names)]
        arguments = [call.inputs[not is_loop :] for call in calls]
        counts = {*map(len, arguments), *(len(function.args) for function in functions)}
        if len(counts) > 1 or any(map(is_template, functions)):
            return {}
        reads = [{ref for n in f.nodes.values() for ref in n.inputs} for f in functions]
        moved = {}
        for index, ref in enumerate(arguments[0]):
            own = [Ref(function.args[index]) for function in functions]
            if any(others[index] != ref for others in arguments):
                continue
            if is_loop and (
                functions[-1].results[index : index + 1] != (own[-1],)
                or any(constants.uses[call.output(index)] for call in calls)
            ):
                continue
            copies = sum(
                arg in read or arg in _without(function.results, [index] * is_loop)
                for arg, read, function in zip(own, reads, functions, strict=True)
            )
            if constant := constants.movable(ref, len(calls), copies):
                moved[index] = constant
        return moved if len(moved) < len(arguments[0]) or not is_loop else {}

    def receive(self, function: Function) -> Function:
        moved = self._moved.get(function.name)
        if not moved:
            return function
        args, nodes = _without(function.args, moved), dict(function.nodes)
        for index, constant in moved.items():
            name = function.args[index]
            nodes[name] = dataclasses.replace(constant, name=name)
        for index, name in enumerate(args):
            nodes[name] = dataclasses.replace(
                nodes[name], attrs={**nodes[name].attrs, "index": index}
            )
        is_loop_body = function.name in self._loop_bodies
        return dataclasses.replace(
            function,
            args=args,
            nodes=nodes,
            results=_without(function.results, moved) if is_loop_body else function.results,
            header=_header_without(function.header, sorted(moved), is_loop_body),
        )


def _without(items: Sequence[T], positions: Mapping[int, Any] | Sequence[int]) -> tuple[T, ...]:
    return tuple(item for index, item in enumerate(items) if index not in positions)


def _without_inputs(call: Node, moved: Mapping[int, Node], is_loop: bool) -> Node:
    attrs = {key: value for key, value in call.attrs.items() if key not in _POSITIONAL_HINTS}
    for key in ("T", "output_shapes") if is_loop else ("Tin",):
        attrs[key] = _without(attrs[key], moved)
    selector = call.inputs[: not is_loop]
    inputs = (*selector, *_without(call.inputs[len(selector) :], moved))
    return dataclasses.replace(call, inputs=inputs, attrs=attrs, extra=b"")


def _redirected(node: Node, ports: Mapping[Ref, Ref]) -> Node:
    inputs = tuple([ports.get(ref, ref) for ref in node.inputs])
    return node if inputs == node.inputs else dataclasses.replace(node, inputs=inputs)


def _header_without(old: FunctionDef, positions: Sequence[int], results_too: bool) -> FunctionDef:
    header = FunctionDef()
    header.CopyFrom(old)
    header.ClearField("arg_attr")
    header.ClearField("resource_arg_unique_id")
    for index, before in enumerate(_without(range(len(old.signature.input_arg)), positions)):
        if before in old.arg_attr:
            header.arg_attr[index].CopyFrom(old.arg_attr[before])
        if before in old.resource_arg_unique_id:
            header.resource_arg_unique_id[index] = old.resource_arg_unique_id[before]
    for index in reversed(positions):
        del header.signature.input_arg[index]
        if results_too:
            del header.signature.output_arg[index]
        if "_input_shapes" in header.attr:
            del header.attr["_input_shapes"].list.shape[index : index + 1]
    return header


PASS = GraphPass(
    "captures",
    move_constants_in,
    "Move constants into the loops and branches that use them",
    runs=Runs.ALWAYS,
    switch="loop_optimization",
)
