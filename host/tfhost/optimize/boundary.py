"""Settles a model's inputs and outputs before it is optimized."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace

from tfhost.errors import InvalidArgumentError
from tfhost.graph import Graph, Node, Ref, make_node, traits
from tfhost.graph.interface import find_input, find_tensor, guess_outputs, output_dtypes
from tfhost.graph.model import DEFAULT_SIGNATURE, ModelDef, SignatureDef, TensorInfo
from tfhost.graph.restoring import initialiser_of
from tfhost.graph.structure import Nodes
from tfhost.graph.traversal import find_node
from tfhost.optimize.passes.prune import needed_nodes
from tfhost.optimize.protocol import PassContext
from tfhost.rewrite.names import Names

_TABLE_INITIALISERS = ("InitializeTable", "LookupTableImport")


def choose_interface(
    model: ModelDef, outputs: Sequence[str] | None, signature: str | None
) -> tuple[ModelDef, list[str]]:
    """The model with just the signatures to keep, and any nodes that were named as targets.

    Named outputs become a signature, whose inputs `with_inputs` fills in.
    """
    graph = model.graph
    if outputs and signature:
        raise InvalidArgumentError("give output names or a signature, not both")
    if signature:
        return replace(model, signatures={signature: model.signature(signature)}), []
    if model.signatures and not outputs:
        return model, []
    names = outputs or guess_outputs(model)
    targets = [
        name
        for name in names
        if name in graph.nodes and output_dtypes(graph, graph.nodes[name]) == []
    ]
    fetched = [find_tensor(graph, name) for name in names if name not in targets]
    chosen = SignatureDef({}, {str(info.ref): info for info in fetched})
    return replace(model, signatures={DEFAULT_SIGNATURE: chosen}), targets


def with_inputs(model: ModelDef, fed: Iterable[str]) -> ModelDef:
    """Completes a signature of named outputs: the `fed` tensors, and the placeholders it needs."""
    graph, signature = model.graph, model.signature()
    given = [find_input(graph, name) for name in fed]
    needed = needed_names(graph, signature, {info.ref for info in given})
    placeholders = [
        find_tensor(graph, node.output())
        for name, node in graph.nodes.items()
        if name in needed and node.op in traits.PLACEHOLDER and node.output() not in model.assets
    ]
    inputs = {str(info.ref): info for info in (*placeholders, *given)}
    return replace(model, signatures={DEFAULT_SIGNATURE: replace(signature, inputs=inputs)})


def optional_inputs(model: ModelDef) -> list[Ref]:
    """Placeholders that need no value, but which a user who goes by node names may still feed."""
    nodes, needed = model.graph.nodes, needed_names(model.graph, model.signature())
    return [Ref(name) for name, node in nodes.items() if node.op in traits.INPUT and name in needed]


def initialisers(model: ModelDef, targets: Iterable[str]) -> list[str]:
    """In a bare graph, the nodes that fill the tables which its outputs use.

    Those of variables are included only if the user's `targets` run them.
    """
    nodes = model.graph.nodes
    asked = needed_nodes(nodes, targets)
    every = {
        name: node.inputs[0].node
        for name, node in nodes.items()
        if node.inputs and (_fills_table(nodes, node) or _is_initialiser(asked, node))
    }
    if not every:
        return []
    needed = needed_names(model.graph, model.signature())
    wanted = [name for name, state in every.items() if state in needed]
    groups = [
        node.name
        for node in nodes.values()
        if node.op == "NoOp"
        and every.keys() >= set(node.controls)
        and any(every[name] in needed for name in node.controls)
    ]
    return [name for name in (*wanted, *groups) if name not in needed]


def _fills_table(nodes: Nodes, node: Node) -> bool:
    is_restore = any(nodes[ref.node].op == "RestoreV2" for ref in node.inputs)
    return node.op.startswith(_TABLE_INITIALISERS) and not is_restore


def _is_initialiser(nodes: Nodes, node: Node) -> bool:
    variable = nodes.get(node.inputs[0].node)
    return variable is not None and initialiser_of(nodes, variable) is node


def context_of(model: ModelDef, feeds: Iterable[Ref], targets: Iterable[str]) -> PassContext:
    """All of the model that must go on working, and more `feeds` and `targets`."""
    signatures = model.signatures.values()
    fetches = [info.ref for signature in signatures for info in signature.outputs.values()]
    inputs = [info.ref for signature in signatures for info in signature.inputs.values()]
    fed, run = [*inputs, *feeds, *model.assets], [*targets, *model.init_targets]
    if model.restore:
        fed.append(model.restore.prefix_input)
        run.append(model.restore.target)
    for ref in (*fetches, *fed):
        find_tensor(model.graph, ref)
    for name in run:
        find_node(model.graph.nodes, name)
    return PassContext(_distinct(fetches), _distinct(fed), tuple(dict.fromkeys(run)))


def _distinct(refs: Iterable[Ref]) -> tuple[Ref, ...]:
    return tuple(dict.fromkeys(refs))


def node_name_for(key: str) -> str:
    """The nearest name that TensorFlow accepts for a node."""
    name = re.sub(r"[^A-Za-z0-9_./>-]", "_", key.removesuffix(":0"))
    return name if re.match(r"[A-Za-z0-9.]", name) else f"x{name}"


def with_nodes_named_by_keys(model: ModelDef) -> ModelDef:
    """For a model with one signature, whose inputs are placeholders."""
    graph = model.graph
    ((name, signature),) = model.signatures.items()
    keys = {node_name_for(key): info for key, info in signature.inputs.items()}
    for key, info in signature.outputs.items():
        if keys.setdefault(node_name_for(key), info).ref != info.ref:
            raise InvalidArgumentError(
                f"two tensors of the signature {name!r} would both be named {key!r} in a "
                "GraphDef; save it as a SavedModel"
            )
    names = Names([*graph.nodes, *keys])
    renames = {key: names.fresh(key) for key in keys if key in graph.nodes}
    renames |= {info.ref.node: node_name_for(key) for key, info in signature.inputs.items()}
    model = renamed(model, renames)

    nodes, outputs = dict(model.graph.nodes), {}
    for key, info in model.signatures[name].outputs.items():
        output, dtype = node_name_for(key), find_tensor(model.graph, info.ref).dtype or info.dtype
        if output not in nodes:
            nodes[output] = make_node("Identity", output, [info.ref], T=dtype)
        outputs[key] = replace(info, ref=Ref(output))
    signature = replace(model.signatures[name], outputs=outputs, encoded=b"")
    return replace(model, graph=replace(model.graph, nodes=nodes), signatures={name: signature})


def renamed(model: ModelDef, names: Mapping[str, str]) -> ModelDef:
    def new_name(name: str) -> str:
        return names.get(name, name)

    def new_ref(ref: Ref) -> Ref:
        return Ref(new_name(ref.node), ref.port)

    nodes = [
        replace(
            node,
            name=new_name(node.name),
            inputs=tuple(map(new_ref, node.inputs)),
            controls=tuple(map(new_name, node.controls)),
        )
        for node in model.graph.nodes.values()
    ]
    restore = model.restore and replace(
        model.restore,
        target=new_name(model.restore.target),
        prefix_input=new_ref(model.restore.prefix_input),
    )
    return replace(
        model,
        graph=replace(model.graph, nodes={node.name: node for node in nodes}),
        signatures={name: redirected(each, new_ref) for name, each in model.signatures.items()},
        restore=restore,
        init_targets=tuple(map(new_name, model.init_targets)),
        assets={new_ref(ref): uri for ref, uri in model.assets.items()},
    )


def redirected(signature: SignatureDef, new_ref: Callable[[Ref], Ref]) -> SignatureDef:
    def moved(infos: Mapping[str, TensorInfo]) -> dict[str, TensorInfo]:
        return {key: replace(info, ref=new_ref(info.ref)) for key, info in infos.items()}

    inputs, outputs = moved(signature.inputs), moved(signature.outputs)
    if (inputs, outputs) == (signature.inputs, signature.outputs):
        return signature
    return replace(signature, inputs=inputs, outputs=outputs, encoded=b"")


def needed_names(graph: Graph, signature: SignatureDef, fed: Collection[Ref] = ()) -> set[str]:
    roots = [info.ref.node for info in signature.outputs.values() if info.ref not in fed]
    return set(needed_nodes(graph.nodes, roots, fed))
