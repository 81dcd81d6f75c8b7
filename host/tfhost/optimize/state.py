"""Freezes a model's variables, and decides what becomes of the state that remains."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cache

import numpy as np

from tfhost.errors import FailedPreconditionError, UnimplementedError
from tfhost.execute.model import Model
from tfhost.graph import Graph, Node, dtypes, make_constant, traits
from tfhost.graph.catalog import find_signature
from tfhost.graph.dtypes import Array
from tfhost.graph.model import ModelDef
from tfhost.graph.restoring import (
    ASSIGNMENTS,
    assignment,
    initialiser_of,
    state_key,
    variables_without_value,
)
from tfhost.graph.traversal import called_functions
from tfhost.optimize.passes.freeze import ValueOf, freeze
from tfhost.optimize.passes.prune import needed_nodes, prune, pruned_to
from tfhost.optimize.protocol import PassContext
from tfhost.optimize.verify.validation import all_nodes, check_nodes
from tfhost.rewrite.names import Names

OpenModel = Callable[[ModelDef], Model]


class CannotFreezeError(Exception):
    """The model has to keep its checkpoint, which would then hold frozen weights a second time."""


def freeze_model(model: ModelDef, context: PassContext, open_model: OpenModel) -> ModelDef:
    """The model with no checkpoint. `context` is what it will have to serve then.

    A variable that the model writes stays one, and gets its first value from a constant.
    """
    assert model.restore
    graph = prune(model.graph, context) or model.graph
    check_nodes(graph)
    try:
        value_of = _value_reader(open_model(replace(model, init_targets=())))
    except UnimplementedError as error:
        raise CannotFreezeError(f"its checkpoint cannot be restored here: {error}") from None
    graph = freeze(graph, context, value_of) or graph

    restored = state_behind(model.graph, [model.restore.target])
    initialised = state_behind(graph, model.init_targets)
    served = state_behind(graph, context.preserved.difference(model.init_targets))
    nodes, names, targets = dict(graph.nodes), Names(graph.nodes), []
    for key, node in served.items():
        if key not in restored:
            continue
        is_plain = node.op in traits.VARIABLE and nodes.get(node.name) is node
        value = value_of(node.name) if is_plain and key not in initialised else None
        if value is None:
            raise CannotFreezeError(f"{node} gets its contents from the checkpoint")
        added = _initialiser(node, value, names)
        nodes |= {each.name: each for each in added}
        targets.append(added[-1].name)

    return replace(
        model,
        graph=replace(graph, nodes=nodes),
        restore=None,
        init_targets=(*model.init_targets, *targets),
    )


def _value_reader(model: Model) -> ValueOf:
    @cache
    def value_of(name: str) -> Array | None:
        try:
            value = model.variable_value(name)
        except FailedPreconditionError:
            return None
        return value if isinstance(value, np.ndarray) else None

    return value_of


def _initialiser(variable: Node, value: Array, names: Names) -> list[Node]:
    dtype = variable.attrs["dtype"]
    first = make_constant(names.fresh(f"{variable.name}/initial_value"), value, dtype)
    return [first, assignment(names.fresh(f"{variable.name}/initialize"), variable, first.output())]


def _written_by(nodes: Iterable[Node], graph: Graph) -> set[str]:
    """The nodes whose variables these assign, or pass to a function that assigns one."""
    written: set[str] = set()
    for node in nodes:
        if node.op in ASSIGNMENTS:
            written.update(ref.node for ref in node.inputs[:1])
        elif node.op in traits.FUNCTIONAL:
            functions = called_functions([node], graph.functions)
            if any(n.op.startswith("Assign") for f in functions for n in f.nodes.values()):
                written.update(ref.node for ref in node.inputs)
    return written


def check_weights(model: ModelDef, context: PassContext) -> None:
    """Raises if the outputs read a variable that has no value but, at most, its initial one."""
    nodes = model.graph.nodes
    missing = variables_without_value(model)
    fed = frozenset(context.feeds)
    roots = [*(ref.node for ref in context.fetches), *context.targets]
    needed = needed_nodes(nodes, roots, fed) if missing else {}
    written = _written_by(needed.values(), model.graph)
    # Without an initialiser, a variable that the run itself assigns may be scratch space.
    scratch = {
        state_key(node)
        for node in missing
        if node.name in written
        and ((first := initialiser_of(nodes, node)) is None or first.name in needed)
    }
    names = [
        node.name
        for node in missing
        if node.name in needed and node.output() not in fed and state_key(node) not in scratch
    ]
    if not names:
        return
    others = f" and {len(names) - 1:,} more" * (len(names) > 1)
    prefix = model.restore and model.restore.prefix
    reason = f"{prefix} does not hold it" if prefix else "no checkpoint that holds it was found"
    raise FailedPreconditionError(
        f"the variable {names[0]!r}{others} has no trained value: {reason}. "
        "Name a checkpoint with --checkpoint, or pass --initialize to use the initial value "
        "(`checkpoint` and `initialize` of load_graph in Python)"
    )


def state_behind(graph: Graph, roots: Iterable[str]) -> dict[tuple[str, str], Node]:
    """The variables and tables that these nodes use: what outlives a run."""
    nodes = all_nodes(pruned_to(graph, roots))
    return {state_key(node): node for node in nodes if _holds_state(node)}


def _holds_state(node: Node) -> bool:
    signature = find_signature(node.op)
    if signature is None or "shared_name" not in signature.attrs or not signature.outputs:
        return False
    return signature.outputs[0].is_ref or signature.outputs[0].dtype is dtypes.resource


def without_state(model: ModelDef, context: PassContext) -> ModelDef:
    """The model as a bare graph. Refuses one whose outputs need more than a GraphDef holds."""
    graph = pruned_to(model.graph, context.preserved)
    needs = [str(node) for node in state_behind(graph, context.preserved).values()]
    needs += [f"the asset {uri}" for ref, uri in model.assets.items() if ref.node in graph.nodes]
    if needs:
        raise FailedPreconditionError(
            f"a GraphDef cannot hold tables, assets or mutable state, and the model needs "
            f"{needs[0]}; save it as a SavedModel, to a name that does not end in .pb or .pbtxt"
        )
    return ModelDef(graph, model.signatures, model.tags, origin=model.origin)
