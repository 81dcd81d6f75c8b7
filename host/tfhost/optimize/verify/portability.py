"""Finds, without running it, why a graph would not load in TensorFlow or run anywhere."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterator

from tfhost.errors import InvalidArgumentError
from tfhost.graph import Graph, Node, Ref, traits
from tfhost.graph.attrs import functions_named
from tfhost.graph.catalog import is_stock_op, library_of
from tfhost.graph.interface import output_dtypes
from tfhost.graph.model import ModelDef
from tfhost.graph.structure import Nodes
from tfhost.graph.traversal import bodies, op_names
from tfhost.ops.core.registry import advice_for
from tfhost.optimize.passes.prune import needed_nodes
from tfhost.rewrite.driver import is_template

_NODE_NAME = re.compile(r"[A-Za-z0-9.][A-Za-z0-9_./>\\-]*")
_PROBLEMS_SHOWN = 3


def find_problems(model: ModelDef, known: Collection[str]) -> list[str]:
    """The user has been told of the `known` ops already."""
    graph, notes = model.graph, []
    unnoted = _ops_run(graph).difference(known)
    foreign = sorted(op for op in unnoted if not (is_stock_op(op) or library_of(op)))
    if foreign:
        notes.append(
            f"the result has ops that TensorFlow lacks ({', '.join(foreign)}), "
            "so it runs only where they are loaded"
        )
    problems = [
        problem
        for scope, nodes in bodies(graph)
        if not (scope and is_template(graph.functions[scope]))
        for node in nodes.values()
        for problem in _rejections(graph, nodes, node)
    ]
    if problems:
        more = len(problems) - _PROBLEMS_SHOWN
        listed = "; ".join(problems[:_PROBLEMS_SHOWN]) + f"; and {more:,} more" * (more > 0)
        notes.append(f"TensorFlow will reject the result: {listed}")
    return notes + list(_unfed_inputs(model))


def missing_kernels(graph: Graph, can_run: Callable[[str], bool]) -> list[str]:
    ops = sorted(op for op in _ops_run(graph) if not can_run(op))
    listed = ", ".join(ops) + advice_for(ops)
    return [f"tfhost cannot run the result: it has no kernel for {listed}"] * bool(ops)


def _ops_run(graph: Graph) -> set[str]:
    return op_names(graph) - graph.functions.keys() - {"_Arg"}


def _rejections(graph: Graph, nodes: Nodes, node: Node) -> Iterator[str]:
    if not _NODE_NAME.fullmatch(node.name):
        yield f"{node.name!r} is not a valid name for a node"
    if node.op in traits.FUNCTIONAL:
        for name in set(functions_named(node.attrs)) - graph.functions.keys():
            yield f"{node} calls the function {name!r}, which is missing"
    signature = graph.signature_of(node)
    try:
        args = signature.inputs if signature else ()
        wanted = [(arg, dtype) for arg in args for dtype in arg.dtypes(node.attrs)]
        for (arg, dtype), ref in zip(wanted, node.inputs, strict=False):
            source = nodes[ref.node]
            given = (output_dtypes(graph, source) or [])[ref.port : ref.port + 1]
            if given and given[0] is not dtype:
                yield f"{node} needs {dtype} values, and {str(ref)!r} is {given[0]}"
            elif given and arg.is_ref and not traits.gives_reference(source.op):
                yield f"{node} needs a variable, and gets {source}"
    except InvalidArgumentError as error:
        yield f"{node}: {error}"


def _unfed_inputs(model: ModelDef) -> Iterator[str]:
    for name, signature in model.signatures.items():
        fed = {*(info.ref for info in signature.inputs.values()), *model.assets}
        roots = [info.ref.node for info in signature.outputs.values() if info.ref not in fed]
        for node in needed_nodes(model.graph.nodes, roots, fed).values():
            if node.op in traits.PLACEHOLDER and Ref(node.name) not in fed:
                yield f"the signature {name!r} cannot run: it needs {node}, and has no such input"
