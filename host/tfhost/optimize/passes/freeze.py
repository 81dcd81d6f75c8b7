"""Turns variables that are only ever read into constants.

Wherever a frozen variable's handle went, into loops, branches and functions, its value goes now.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from tfhost.graph import Function, Graph, Node, Ref, dtypes, make_constant, make_node, traits
from tfhost.graph.attrs import ShapeAttr
from tfhost.graph.dtypes import Array, DType
from tfhost.graph.protos.graph_pb2 import FunctionDef
from tfhost.graph.structure import Nodes
from tfhost.graph.traversal import MAIN
from tfhost.optimize.passes.variable_flow import Place, VariableFlow, passes_handle_on
from tfhost.optimize.protocol import PassContext
from tfhost.rewrite.names import Names

NAME = "freeze"
SUMMARY = "Turn variables that are only read into constants"

# The value of the variable that a node names, or None if it is to stay a variable.
ValueOf = Callable[[str], Array | None]

_HANDLE_HINTS = ("_output_shapes", "_read_only_resource_inputs", "_handle_dtypes", "_handle_shapes")


def freeze(graph: Graph, context: PassContext, value_of: ValueOf) -> Graph | None:
    """Prune the graph first: any write that is left in it keeps its variable a variable."""
    if not any(node.op in traits.VARIABLE for node in graph.nodes.values()):
        return None
    values: dict[str, Array] = {}
    types: dict[Place, DType] = {}
    for variables, places in VariableFlow(graph, context).read_only_groups():
        dtype: DType = variables[0].attrs["dtype"]
        if dtype.is_handle or any(node.attrs["dtype"] is not dtype for node in variables):
            continue
        found = {node.name: value_of(node.name) for node in variables}
        known = {name: value for name, value in found.items() if value is not None}
        if len(known) == len(found):
            values |= known
            types |= dict.fromkeys(places, dtype)
    if not values:
        return None

    nodes = _retyped_nodes(MAIN, graph.nodes, types)
    for name, value in values.items():
        old = graph.nodes[name]
        nodes[name] = make_constant(name, value, old.attrs["dtype"], controls=old.controls)
    scopes = {place.scope for place in types}
    functions = {
        name: _retyped_function(function, types) if name in scopes else function
        for name, function in graph.functions.items()
    }
    return Graph(nodes, functions, graph.producer, graph.extra)


def _retyped_function(function: Function, types: Mapping[Place, DType]) -> Function:
    header = FunctionDef()
    header.CopyFrom(function.header)
    signature = header.signature
    arguments = zip(signature.input_arg, map(Ref, function.args), strict=True)
    for arg, ref in (*arguments, *zip(signature.output_arg, function.results, strict=True)):
        if dtype := types.get(Place(function.name, ref)):
            arg.type = dtype.number  # type: ignore[assignment]
            arg.ClearField("handle_data")
            arg.ClearField("experimental_full_type")
    for index, name in enumerate(function.args):
        if Place(function.name, Ref(name)) in types:
            header.arg_attr.pop(index, None)
            header.resource_arg_unique_id.pop(index, None)
            if "_input_shapes" in header.attr:
                for shape in header.attr["_input_shapes"].list.shape[index : index + 1]:
                    shape.Clear()
                    shape.unknown_rank = True
    nodes = _retyped_nodes(function.name, function.nodes, types)
    return dataclasses.replace(function, nodes=nodes, header=header)


def _retyped_nodes(scope: str, nodes: Nodes, types: Mapping[Place, DType]) -> dict[str, Node]:
    names = Names(nodes)
    result: dict[str, Node] = {}
    for node in nodes.values():
        inputs = [types.get(Place(scope, ref)) for ref in node.inputs]
        if node.op in traits.READS_VARIABLE and inputs[0]:
            result |= {added.name: added for added in _read_value(node, inputs[0], names)}
        elif any(inputs) or (node.op == "_Arg" and Place(scope, node.output()) in types):
            result[node.name] = _carry_value(scope, node, inputs, types)
        else:
            result[node.name] = node
    return result


def _read_value(node: Node, dtype: DType, names: Names) -> Iterator[Node]:
    def successor(op: str, inputs: tuple[Ref, ...], **attrs: Any) -> Node:
        return make_node(op, node.name, inputs, controls=node.controls, device=node.device, **attrs)

    attrs = node.attrs
    # A constant that waits for this is in the reader's branch and loop.
    anchor = make_node("Identity", names.fresh(f"{node.name}/value"), node.inputs[:1], T=dtype)
    if node.op == "ReadVariableOp":
        yield successor("Identity", node.inputs, T=dtype)
    elif node.op == "VariableShape":
        yield successor("Shape", node.inputs, T=dtype, out_type=attrs["out_type"])
    elif node.op == "ResourceGatherNd":
        yield successor("GatherNd", node.inputs, Tparams=dtype, Tindices=attrs["Tindices"])
    elif node.op == "ResourceGather":
        batch_dims = attrs["batch_dims"]
        name = names.fresh(f"{node.name}/axis")
        axis = make_constant(name, np.int32(batch_dims), controls=[anchor.name])
        index_types = {"Tindices": attrs["Tindices"], "Taxis": dtypes.int32}
        inputs = (*node.inputs, axis.output())
        yield from (anchor, axis)
        yield successor("GatherV2", inputs, Tparams=dtype, batch_dims=batch_dims, **index_types)
    else:
        controls = (*node.controls, anchor.name)
        yield anchor
        if node.op == "DisableCopyOnRead":
            yield make_node("NoOp", node.name, controls=controls)
        else:
            yield make_constant(node.name, np.True_, controls=controls)


def _carry_value(
    scope: str, node: Node, inputs: list[DType | None], types: Mapping[Place, DType]
) -> Node:
    """A node that passed a handle on, or read a TF1 variable as it would any tensor."""
    attrs = {key: value for key, value in node.attrs.items() if key not in _HANDLE_HINTS}
    if node.op == "_Arg" or passes_handle_on(node):
        dtype = types.get(Place(scope, node.output()))
        if dtype is None:
            return node
        op = node.op.removeprefix("Ref")
        return dataclasses.replace(node, op=op, attrs=attrs | {"T": dtype}, extra=b"")

    if node.op == "IdentityN" or node.op in traits.WHILE:
        input_list = output_list = "T"
    elif "Tin" in attrs and isinstance(attrs["Tin"], tuple) and "Tout" in attrs:
        input_list, output_list = "Tin", "Tout"
    else:
        return node
    outputs = [types.get(Place(scope, node.output(p))) for p in range(len(attrs[output_list]))]
    skipped = int(node.op in traits.BRANCH)
    for key, changes in ((input_list, inputs[skipped:]), (output_list, outputs)):
        attrs[key] = tuple(new or old for new, old in zip(changes, attrs[key], strict=True))
    if len(attrs.get("output_shapes", ())) == len(outputs):
        pairs = zip(outputs, attrs["output_shapes"], strict=True)
        attrs["output_shapes"] = tuple(ShapeAttr(None) if new else old for new, old in pairs)
    return dataclasses.replace(node, attrs=attrs, extra=b"")
