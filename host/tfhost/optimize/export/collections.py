"""A MetaGraph's collections: those that its author added, and the list of its variables."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace

from tfhost.graph import Ref, make_node
from tfhost.graph.model import ModelDef
from tfhost.graph.protos.model_pb2 import CollectionDef, VariableDef
from tfhost.graph.traversal import topological_order
from tfhost.rewrite.names import Names


def kept_collections(model: ModelDef) -> dict[str, CollectionDef]:
    """All but those that name a node which is gone, or which a pass was free to change."""
    stable: Collection[str] = model.graph.nodes
    if model.optimized:
        sides = (side for x in model.signatures.values() for side in (x.inputs, x.outputs))
        refs = [*(info.ref for side in sides for info in side.values()), *model.assets]
        stable = {ref.node for ref in refs}
    stored = model.origin.collections if model.origin else {}
    parsed = {name: CollectionDef.FromString(data) for name, data in stored.items()}
    return {
        name: collection
        for name, collection in parsed.items()
        if all(Ref.parse(each).node in stable for each in collection.node_list.value)
    }


def lost_collections(model: ModelDef, kept: Collection[str] = ()) -> list[str]:
    names = [
        name for name in (model.origin.collections if model.origin else ()) if name not in kept
    ]
    return [f"the collections {', '.join(map(repr, names))}"] * bool(names)


def with_variables_listed(model: ModelDef) -> tuple[ModelDef, CollectionDef]:
    """Lists the restored variables, and adds the read of each that TensorFlow asks for.

    Without an object graph, tf.saved_model.load knows only the variables that are listed. The
    others would be missing from a model that is saved again or converted.
    """
    assert model.restore
    nodes, names, listed = dict(model.graph.nodes), Names(model.graph.nodes), CollectionDef()
    reads = {x.inputs[0].node: x.name for x in nodes.values() if x.op == "ReadVariableOp"}
    for node in topological_order(model.graph.nodes, [model.restore.target]):
        if node.op != "VarHandleOp":
            continue
        if node.name not in reads:
            name = reads[node.name] = names.fresh(f"{node.name}/read")
            nodes[name] = make_node(
                "ReadVariableOp", name, [node.output()], dtype=node.attrs["dtype"]
            )
        variable = VariableDef(
            variable_name=f"{node.name}:0",
            initializer_name=model.restore.target,
            snapshot_name=f"{reads[node.name]}:0",
            is_resource=True,
        )
        listed.bytes_list.value.append(variable.SerializeToString())
    return replace(model, graph=replace(model.graph, nodes=nodes)), listed
