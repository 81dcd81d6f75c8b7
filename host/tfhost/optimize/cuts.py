"""Makes placeholders of chosen tensors, so that all before them can be pruned."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from tfhost.errors import InvalidArgumentError
from tfhost.graph import Graph, Ref, make_node, traits
from tfhost.graph.dtypes import DType
from tfhost.graph.effects import Effects
from tfhost.graph.interface import find_input, find_tensor
from tfhost.graph.model import ModelDef, SignatureDef, TensorInfo
from tfhost.graph.tensors import Shape, format_shape, shapes_are_compatible
from tfhost.ops.core.inference import infer
from tfhost.ops.core.static import merge_shapes
from tfhost.optimize.boundary import needed_names, redirected
from tfhost.rewrite.body import Body
from tfhost.rewrite.names import Names


def apply_cuts(model: ModelDef, cuts: Mapping[str, Shape]) -> tuple[ModelDef, dict[str, Ref]]:
    """`cuts` are tensors' names or signatures' input keys, with any shape to fix them at.

    Also returns the placeholder that each has become. That has the name of the tensor's node,
    unless the node has other outputs in use.
    """
    graph = model.graph
    tensors = {name: _find(model, name) for name in cuts}
    shapes = {ref: cuts[name] for name, refs in tensors.items() for ref in refs}
    infos = _describe(graph, shapes)
    used = {ref for node in graph.nodes.values() for ref in node.inputs}
    used |= {info.ref for each in model.signatures.values() for info in each.outputs.values()}
    still_needed = {ref.node for ref in used - shapes.keys()}

    names = Names(graph.nodes)
    moves = {
        ref: Ref(names.fresh(f"{ref.node}_{ref.port}"))
        if ref.port or ref.node in still_needed
        else ref
        for ref in shapes
    }
    nodes = {
        name: replace(node, inputs=tuple(moves.get(ref, ref) for ref in node.inputs))
        for name, node in graph.nodes.items()
    }
    for ref, info in infos.items():
        name = moves[ref].node
        nodes[name] = make_node("Placeholder", name, dtype=info.dtype, shape=info.shape)
    cut = replace(graph, nodes=nodes)
    signatures = {
        name: _with_cut_inputs(graph, cut, signature, moves)
        for name, signature in model.signatures.items()
    }
    placeholders = {name: moves[refs[0]] for name, refs in tensors.items()}
    return replace(model, graph=cut, signatures=signatures), placeholders


def _find(model: ModelDef, name: str) -> list[Ref]:
    keyed = [each.inputs[name].ref for each in model.signatures.values() if name in each.inputs]
    return keyed or [find_input(model.graph, name).ref]


def _describe(graph: Graph, shapes: Mapping[Ref, Shape]) -> dict[Ref, TensorInfo]:
    declared = {ref: find_tensor(graph, ref) for ref in shapes}
    inner = [ref for ref in shapes if graph.nodes[ref.node].op not in traits.INPUT]
    if inner:
        known = infer(graph)
        body = Body(graph, graph.nodes, Effects(graph.functions), results=(), named=())
        for ref in inner:
            if body.is_in_loop(ref.node):
                raise InvalidArgumentError(f"cannot cut at {str(ref)!r}: it is inside a loop")
            dtype = declared[ref].dtype or _dtype_from_users(graph, ref)
            declared[ref] = TensorInfo(ref, dtype, known[ref].shape)
    for ref, info in declared.items():
        if not shapes_are_compatible(info.shape, shapes[ref]):
            raise InvalidArgumentError(
                f"cannot give {str(ref)!r} the shape {format_shape(shapes[ref])}: "
                f"it has the shape {format_shape(info.shape)}"
            )
    return {
        ref: replace(x, shape=merge_shapes(x.shape, shapes[ref])) for ref, x in declared.items()
    }


def _dtype_from_users(graph: Graph, ref: Ref) -> DType:
    for node in graph.nodes.values():
        if ref in node.inputs and (signature := graph.signature_of(node)):
            for given, dtype in zip(node.inputs, signature.input_dtypes(node.attrs), strict=False):
                if given == ref:
                    return dtype
    raise InvalidArgumentError(
        f"cannot cut at {str(ref)!r}: only unknown ops make and use it, so its type is unknown"
    )


def _with_cut_inputs(
    before: Graph, after: Graph, signature: SignatureDef, moves: Mapping[Ref, Ref]
) -> SignatureDef:
    was_needed = needed_names(before, signature)
    signature = redirected(signature, lambda ref: moves.get(ref, ref))
    needed, placeholders = needed_names(after, signature), set(moves.values())
    inputs = {
        key: find_tensor(after, info.ref) if info.ref in placeholders else info
        for key, info in signature.inputs.items()
        if info.ref.node in needed or info.ref.node not in was_needed
    }
    listed = {info.ref for info in inputs.values()}
    for ref in moves.values():
        if ref.node in needed and ref not in listed:
            inputs[str(ref)] = find_tensor(after, ref)
    if inputs == signature.inputs:
        return signature
    defaults = {key: value for key, value in signature.defaults.items() if key in inputs}
    return replace(signature, inputs=inputs, defaults=defaults, encoded=b"")
