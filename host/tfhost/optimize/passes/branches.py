"""Keeps only the branch that a constant predicate chooses, for If, Case and TF1's Switch."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection

import numpy as np

from tfhost.graph import Graph, Node, Ref, make_node, traits
from tfhost.graph.attrs import FunctionAttr
from tfhost.graph.dtypes import Array
from tfhost.graph.structure import Nodes
from tfhost.graph.traversal import topological_order
from tfhost.optimize.passes.bodies import map_bodies
from tfhost.optimize.protocol import PassContext
from tfhost.optimize.rule_pass import GraphPass, Runs

_MAX_PREDICATE_DISTANCE = 16


def choose_branches(graph: Graph, context: PassContext) -> Graph | None:
    chosen = map_bodies(graph, context, _choose_functions)
    return map_bodies(chosen or graph, context, _remove_dead_branches) or chosen


def _scalar(nodes: Nodes, ref: Ref, fed: Collection[str]) -> Array | None:
    for _ in range(_MAX_PREDICATE_DISTANCE):
        node = nodes[ref.node]
        if node.name in fed:
            return None
        if node.op not in ("Identity", "Enter") or not node.inputs:
            value = node.attrs.get("value") if node.op == "Const" else None
            is_number = isinstance(value, np.ndarray) and value.dtype.kind in "biu"
            return value if is_number and value is not None and value.shape == () else None
        ref = node.inputs[0]
    return None


def _choose_functions(nodes: Nodes, context: PassContext) -> Nodes | None:
    fed = {ref.node for ref in context.feeds}
    calls = {}
    for node in nodes.values():
        if (node.op in traits.BRANCH) and node.inputs:
            selector = _scalar(nodes, node.inputs[0], fed)
            if selector is not None and (function := _branch(node, int(selector))):
                calls[node.name] = make_node(
                    "PartitionedCall" if "Stateless" in node.op else "StatefulPartitionedCall",
                    node.name,
                    node.inputs[1:],
                    controls=dict.fromkeys([*node.controls, node.inputs[0].node]),
                    device=node.device,
                    f=function,
                    Tin=node.attrs.get("Tin", ()),
                    Tout=node.attrs.get("Tout", ()),
                )
    return {**nodes, **calls} if calls else None


def _branch(node: Node, selector: int) -> FunctionAttr | None:
    function: FunctionAttr | None
    if node.op in traits.IF:
        function = node.attrs.get("then_branch" if selector else "else_branch")
    else:
        branches = node.attrs.get("branches") or (None,)
        function = branches[selector if 0 <= selector < len(branches) else -1]
    return function


def _remove_dead_branches(nodes: Nodes, context: PassContext) -> Nodes | None:
    fed = {ref.node for ref in context.feeds}
    dead_ports = set()
    for node in nodes.values():
        if node.op in ("Switch", "RefSwitch") and len(node.inputs) == 2 and node.name not in fed:
            predicate = _scalar(nodes, node.inputs[1], fed)
            if predicate is not None:
                dead_ports.add(node.output(0 if predicate else 1))
    if not dead_ports:
        return None
    dead = _dead_nodes(nodes, dead_ports)
    preserved = context.preserved
    if dead & preserved or dead_ports.intersection(context.fetches):
        return None

    live = [node for node in nodes.values() if node.name not in dead]
    used = {*context.fetches, *(ref for node in live for ref in node.inputs)}
    passing = {ref.node for ref in dead_ports if nodes[ref.node].op == "Switch"} - preserved
    result = {}
    for node in live:
        inputs = [ref for ref in node.inputs if ref.node not in dead and ref not in dead_ports]
        if dead.intersection(node.controls):
            return None
        if len(inputs) < len(node.inputs):
            # Only a Merge may lose inputs, and not if its index is used or it heads a loop.
            is_loop = any(nodes[ref.node].op in traits.NEXT_ITERATION for ref in node.inputs)
            if node.op not in traits.MERGE or node.output(1) in used or is_loop:
                return None
        inputs = [Ref(ref.node) if ref.node in passing else ref for ref in inputs]
        result[node.name] = _with_live_inputs(node, tuple(inputs), node.name in passing)
    is_unchanged = not dead and all(node is nodes[name] for name, node in result.items())
    return None if is_unchanged else result


def _dead_nodes(nodes: Nodes, dead_ports: Collection[Ref]) -> set[str]:
    dead: set[str] = set()
    for node in topological_order(nodes):
        forward = [ref for ref in node.inputs if nodes[ref.node].op not in traits.NEXT_ITERATION]
        verdicts = [ref.node in dead or ref in dead_ports for ref in forward]
        if node.op in traits.MERGE:
            is_dead = all(verdicts)
        else:
            is_dead = any(verdicts) or not dead.isdisjoint(node.controls)
        if is_dead and node.op != "ControlTrigger":
            dead.add(node.name)
    return dead


def _with_live_inputs(node: Node, inputs: tuple[Ref, ...], is_passing_switch: bool) -> Node:
    controls = node.controls
    if is_passing_switch:
        inputs, controls = inputs[:1], (*controls, inputs[1].node)
    elif len(inputs) == len(node.inputs):
        return node if inputs == node.inputs else dataclasses.replace(node, inputs=inputs)
    # It must stay a Merge: an Identity with a dead control input would be dead too.
    elif len(inputs) > 1 or controls or node.op == "RefMerge":
        return dataclasses.replace(node, inputs=inputs, attrs={**node.attrs, "N": len(inputs)})
    return make_node(
        "Identity", node.name, inputs, controls=controls, device=node.device, T=node.attrs["T"]
    )


PASS = GraphPass(
    "branches",
    choose_branches,
    "Keep only the branches that constants choose",
    runs=Runs.ALWAYS,
    switch="loop_optimization",
)
