"""Lets a loop read just one of several variables that are always equal.

A recurrent layer counts its steps, and `tf.while_loop` counts them again and tests both counts.
`duplicates` then merges the sums and the tests.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Hashable, Mapping

from tfhost.graph import Function, Graph, Ref, traits
from tfhost.graph.traversal import all_nodes
from tfhost.optimize.passes.shared_constants import count_callers, is_invariant
from tfhost.optimize.protocol import PassContext
from tfhost.optimize.rule_pass import GraphPass, Runs


def merge_loop_variables(graph: Graph, context: PassContext) -> Graph | None:
    if not graph.functions:
        return None
    callers = count_callers(graph)
    changed: dict[str, Function] = {}
    for loop in (node for node in all_nodes(graph) if node.op in traits.WHILE):
        names = loop.attrs["cond"].name, loop.attrs["body"].name
        functions = [graph.functions[n] for n in names if n in graph.functions and callers[n] == 1]
        if [len(function.args) for function in functions] != [len(loop.inputs)] * 2:
            continue
        firsts: dict[Hashable, int] = {}
        twins = {}
        for index, start in enumerate(loop.inputs):
            if step := _step(functions[1], index):
                twins[index] = firsts.setdefault((start, step), index)
        changed |= {f.name: new for f in functions if (new := _reading_twins(f, twins))}
    return dataclasses.replace(graph, functions={**graph.functions, **changed}) if changed else None


def _step(body: Function, index: int) -> Hashable:
    """How the variable changes, if it is only passed on or counted. Otherwise None."""
    if index >= len(body.results) or body.nodes[body.args[index]].attrs["T"].is_handle:
        return None
    if is_invariant(body, index):
        return "unchanged"
    node = body.nodes[body.results[index].node]
    while node.op == "Identity":
        node = body.nodes[node.inputs[0].node]
    if node.op != "AddV2" or node.inputs[0] != Ref(body.args[index]):
        return None
    return node.inputs[1] if body.nodes[node.inputs[1].node].op == "Const" else None


def _reading_twins(function: Function, twins: Mapping[int, int]) -> Function | None:
    args = function.args
    moved = {Ref(args[index]): Ref(args[twin]) for index, twin in twins.items() if index != twin}
    changed = {
        node.name: dataclasses.replace(node, inputs=tuple([moved.get(r, r) for r in node.inputs]))
        for node in function.nodes.values()
        # An Identity may be passing the variable on, which shows that it is invariant.
        if node.op != "Identity" and not moved.keys().isdisjoint(node.inputs)
    }
    return dataclasses.replace(function, nodes={**function.nodes, **changed}) if changed else None


PASS = GraphPass(
    "duplicates", merge_loop_variables, runs=Runs.IN_SESSION, switch="loop_optimization"
)
