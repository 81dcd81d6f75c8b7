"""Tells each function the shapes that its caller gives it, which fusion needs."""

from __future__ import annotations

import dataclasses

from tfhost.graph import Graph, traits
from tfhost.graph.attrs import functions_named
from tfhost.graph.structure import Nodes
from tfhost.ops.core.inference import ARGUMENT_FACTS, Inference
from tfhost.ops.core.static import either
from tfhost.optimize.passes.shared_constants import count_callers
from tfhost.rewrite.body import facts_of_resized_variables


def describe_arguments(graph: Graph) -> Graph:
    """Only for functions that have one caller. The result cannot be saved."""
    if not graph.functions:
        return graph
    library = dict(graph.functions)
    callers = count_callers(graph)
    inference = Inference(graph)
    pending: list[Nodes] = [graph.nodes]
    while pending:
        nodes = pending.pop()
        calls = [node for node in nodes.values() if node.op in traits.FUNCTIONAL]
        facts = inference.of_nodes(nodes, facts_of_resized_variables(nodes)) if calls else {}
        for call in calls:
            # What is inferred of a loop's outputs holds at the start of every iteration too.
            outputs = [call.output(port) for port in range(len(call.inputs))]
            given = outputs if call.op in traits.WHILE else call.inputs[call.op in traits.BRANCH :]
            for name in functions_named(call.attrs):
                if callers[name] > 1 or name not in library:
                    continue
                body = dict(library[name].nodes)
                for argument, ref in zip(library[name].args, given, strict=False):
                    attrs = {**body[argument].attrs, ARGUMENT_FACTS: either(facts[ref], facts[ref])}
                    body[argument] = dataclasses.replace(body[argument], attrs=attrs)
                library[name] = dataclasses.replace(library[name], nodes=body)
                pending.append(body)
    return dataclasses.replace(graph, functions=library)
