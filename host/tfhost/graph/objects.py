"""A TF2 SavedModel's object graph: the Python objects, and their tensors and checkpoint keys."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator

from google.protobuf.message import DecodeError

from tfhost.errors import DataLossError
from tfhost.graph import traits
from tfhost.graph.attrs import functions_named
from tfhost.graph.checkpoint import Checkpoint
from tfhost.graph.protos.model_pb2 import SavedObject, SavedObjectGraph, TrackableObjectGraph
from tfhost.graph.structure import Graph, Node, Ref

OBJECT_GRAPH_KEY = "_CHECKPOINTABLE_OBJECT_GRAPH"
VARIABLE_VALUE = "VARIABLE_VALUE"


def parse_objects(data: bytes) -> SavedObjectGraph:
    objects = SavedObjectGraph.FromString(data)
    numbers = [n for trace in objects.concrete_functions.values() for n in trace.bound_inputs]
    for node in objects.nodes:
        numbers += [edge.node_id for edge in (*node.children, *node.dependencies)]
        for slot in node.slot_variables:
            numbers += [slot.original_variable_node_id, slot.slot_variable_node_id]
    if not all(0 <= number < len(objects.nodes) for number in (0, *numbers)):
        raise DataLossError("the object graph is corrupt: it refers to an object that it lacks")
    return objects


def traces_of(node: SavedObject) -> list[str]:
    """The library functions behind a Python function: one for each way that it was traced."""
    if node.HasField("bare_concrete_function"):
        return [node.bare_concrete_function.concrete_function_name]
    return list(node.function.concrete_functions)


def object_paths(objects: SavedObjectGraph) -> dict[int, str]:
    """The shortest way from the root to each object, such as "encoder.layers.0"."""
    paths, pending = {0: ""}, [0]
    for number in pending:
        for child in objects.nodes[number].children:
            if child.node_id not in paths:
                paths[child.node_id] = f"{paths[number]}.{child.local_name}".lstrip(".")
                pending.append(child.node_id)
    return paths


def find_object(objects: SavedObjectGraph, path: Iterable[str]) -> int | None:
    """The object that these names lead to from the root."""
    number = 0
    for name in path:
        children = [c.node_id for c in objects.nodes[number].children if c.local_name == name]
        if not children:
            return None
        number = children[0]
    return number


def object_stored_at(objects: SavedObjectGraph, key: str) -> int | None:
    """The object that a checkpoint key belongs to. A key spells out the path to it."""

    def find(path: str) -> int | None:
        names = [re.sub(r"\.([.S])", lambda m: m[1].replace("S", "/"), n) for n in path.split("/")]
        return find_object(objects, names if path else ())

    path, _, slot_path = key.rpartition("/.ATTRIBUTES/")[0].partition("/.OPTIMIZER_SLOT/")
    number = find(path)
    if not slot_path:
        return number
    optimizer_path, _, slot_name = slot_path.rpartition("/")
    optimizer = find(optimizer_path)
    for slot in () if optimizer is None else objects.nodes[optimizer].slot_variables:
        if (slot.original_variable_node_id, slot.slot_name) == (number, slot_name):
            return slot.slot_variable_node_id
    return None


def public_functions(objects: SavedObjectGraph) -> Iterator[tuple[str, int, bool]]:
    """Each with its path, and whether it is Keras 2's, which traces every layer several times."""
    paths, pending = {0: ""}, [0]
    for number in pending:
        node = objects.nodes[number]
        is_keras = node.user_object.identifier.startswith("_tf_keras")
        if node.user_object.identifier == "signature_map" or (is_keras and number):
            continue
        for child in node.children:
            name, target = child.local_name, objects.nodes[child.node_id]
            is_private = name.startswith("_") and not name.endswith("__")
            is_internal = name == "keras_api" or name.startswith("call_and_return_")
            if is_private or (is_keras and is_internal) or child.node_id in paths:
                continue
            paths[child.node_id] = path = f"{paths[number]}.{name}".lstrip(".")
            if traces_of(target):
                yield path, child.node_id, is_keras
            if target.HasField("user_object"):
                pending.append(child.node_id)


def calls_of_traces(graph: Graph, objects: SavedObjectGraph) -> Iterator[tuple[str, Node]]:
    """The graph's own calls of traced functions: its signatures and its tables' initialisers."""
    for node in graph.nodes.values():
        for name in functions_named(node.attrs) if node.op in traits.CALL else ():
            if name in objects.concrete_functions:
                yield name, node


def captured_tensors(graph: Graph, objects: SavedObjectGraph) -> dict[int, Ref]:
    """The tensor that stands for each object which those calls capture."""
    tensors: dict[int, Ref] = {}
    for name, call in calls_of_traces(graph, objects):
        bound = objects.concrete_functions[name].bound_inputs
        tensors.update(zip(reversed(bound), reversed(call.inputs), strict=False))
    return tensors


def stored_objects(checkpoint: Checkpoint) -> TrackableObjectGraph:
    """Empty for a checkpoint that goes by the variables' names."""
    if OBJECT_GRAPH_KEY not in checkpoint:
        return TrackableObjectGraph()
    try:
        return TrackableObjectGraph.FromString(checkpoint[OBJECT_GRAPH_KEY].item())
    except (DecodeError, TypeError, ValueError):
        raise DataLossError(f"{checkpoint.prefix}: its object graph is corrupt") from None


def match_objects(
    objects: SavedObjectGraph, stored: TrackableObjectGraph
) -> dict[int, TrackableObjectGraph.TrackableObject]:
    """Pairs objects with a checkpoint's as TensorFlow does: by their paths from the root."""
    twins = {0: 0} if stored.nodes else {}
    pending = list(twins)
    for number in pending:
        children = {c.local_name: c.node_id for c in stored.nodes[twins[number]].children}
        for child in objects.nodes[number].children:
            twin = children.get(child.local_name, -1)
            if child.node_id not in twins and 0 <= twin < len(stored.nodes):
                twins[child.node_id] = twin
                pending.append(child.node_id)
    for number in pending:
        slots = {
            (slot.original_variable_node_id, slot.slot_name): slot.slot_variable_node_id
            for slot in stored.nodes[twins[number]].slot_variables
        }
        for slot in objects.nodes[number].slot_variables:
            twin = slots.get((twins.get(slot.original_variable_node_id, -1), slot.slot_name), -1)
            if 0 <= twin < len(stored.nodes):
                twins[slot.slot_variable_node_id] = twin
    return {number: stored.nodes[twin] for number, twin in twins.items()}


def variable_keys(objects: SavedObjectGraph, checkpoint: Checkpoint) -> dict[int, str]:
    """The checkpoint key of each variable that the checkpoint holds."""
    return {
        number: attribute.checkpoint_key
        for number, twin in match_objects(objects, stored_objects(checkpoint)).items()
        for attribute in twin.attributes
        if objects.nodes[number].HasField("variable")
        and attribute.name == VARIABLE_VALUE
        and attribute.checkpoint_key in checkpoint
    }
