"""The ops that plugins define: their signatures go to the catalog, their shapes to inference."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from tfhost.abi.calls import Gate
from tfhost.abi.native import CData, lib, take_bytes
from tfhost.errors import AlreadyExistsError, InvalidArgumentError, PluginError
from tfhost.graph import Node, catalog
from tfhost.graph.protos.graph_pb2 import OpList
from tfhost.graph.signature import FLAGS, OpSignature
from tfhost.graph.spec import parse_signature
from tfhost.graph.tensors import Shape
from tfhost.ops.core.registry import declare_shape_rule
from tfhost.ops.core.static import Static
from tfhost.plugins.kernels.nodes import NativeNode
from tfhost.plugins.kernels.registration import OpEntry


def declare_all(gate: Gate, ops: Sequence[OpEntry]) -> list[str]:
    """Declares nothing if any op is malformed. Returns warnings."""
    warnings = []
    for op, signature in zip(ops, [_parse(op) for op in ops], strict=True):
        try:
            catalog.declare(signature)
        except AlreadyExistsError as error:
            warnings.append(f"{error}, which stays")
            continue
        if op.description.get("has_shape_function", [""])[-1]:
            declare_shape_rule(op.name, partial(_infer_shapes, gate, op.builder, signature))
    return warnings


def _parse(op: OpEntry) -> OpSignature:
    items = op.description
    inputs, outputs, attrs = (items.get(kind, ()) for kind in ("input", "output", "attr"))
    flags = {flag: bool(items[flag][-1]) for flag in FLAGS if flag in items}
    try:
        return parse_signature(op.name, inputs, outputs, attrs, **flags)
    except InvalidArgumentError as error:
        raise PluginError(f"TF_RegisterOpDefinition: {error}") from None


def serialize_known_ops() -> bytes:
    signatures = filter(None, map(catalog.find_signature, catalog.known_ops()))
    return OpList(op=[signature.to_op_def() for signature in signatures]).SerializeToString()


def _infer_shapes(
    gate: Gate, builder: CData, signature: OpSignature, node: Node, inputs: Sequence[Static]
) -> list[Shape]:
    described = NativeNode(node, signature)
    if len(inputs) != len(described.input_types):
        return []
    shapes = [number for tensor in inputs for number in _flatten(tensor.shape)]
    handle = described.to_c(producer=0)
    result = gate.call("shape function", node.op, lib.tfhost_infer_shapes, builder, handle, shapes)
    return list(_unflatten(iter(np.frombuffer(take_bytes(result), np.int64).tolist())))


def _flatten(shape: Shape) -> list[int]:
    if shape is None:
        return [-1]
    return [len(shape), *(-1 if size is None else size for size in shape)]


def _unflatten(numbers: Iterator[int]) -> Iterator[Shape]:
    for rank in numbers:
        sizes = [next(numbers) for _ in range(rank)]
        yield None if rank < 0 else tuple(None if size < 0 else size for size in sizes)
