"""A loaded model's signature, called on tensors."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from tfhost.eager.core.context import context
from tfhost.eager.core.devices import HOST
from tfhost.eager.core.dispatch import execute_on
from tfhost.eager.core.operations import Operation
from tfhost.eager.core.recording import is_recorded, record
from tfhost.eager.core.tensor import Operand, Tensor
from tfhost.eager.tracing.concrete import conforming
from tfhost.eager.tracing.replay import Replay, Values, refuse_loop
from tfhost.eager.variables import Variable
from tfhost.errors import UnimplementedError
from tfhost.execute.model import Model, Signature, caller_for
from tfhost.graph import Graph, Node, Ref, dtypes, traits
from tfhost.graph.dtypes import DType
from tfhost.graph.interface import find_tensor
from tfhost.graph.specs import TensorSpec
from tfhost.graph.traversal import needed_nodes
from tfhost.ops.core.context import Value
from tfhost.ops.state import variables as resources


class _SignatureCall(Operation):
    def __init__(self, signature: Signature) -> None:
        graph = signature.model.session.graph
        super().__init__("signature", [_type_of(graph, y.ref) for y in signature.outputs.values()])
        self._signature = signature

    def run(self, values: Sequence[Value]) -> Sequence[Value]:
        inputs = dict(zip(self._signature.inputs, values, strict=True))
        return list(self._signature(**inputs).values())


def call_signature(signature: Signature, given: Mapping[str, Any]) -> dict[str, Tensor]:
    """Runs it in the model's own session, or op by op if a tape or a trace must see inside."""
    model, graph = signature.model, signature.model.session.graph
    feeds = {
        info.ref: conforming(given[key], TensorSpec(info.shape, info.dtype, key))
        for key, info in signature.inputs.items()
    }
    inputs, fetches = list(feeds.values()), [info.ref for info in signature.outputs.values()]
    is_seen = context.trace is not None or is_recorded(inputs)
    order = _varying_nodes(graph, feeds, fetches) if is_seen else []
    loop = next((node for node in order if node.op in traits.ENTER), None)
    if loop and context.trace:
        refuse_loop(loop)
    if loop or not is_seen:
        outputs = execute_on(context.queue or HOST, _SignatureCall(signature), inputs)
        record(inputs, outputs, partial(refuse_loop, loop))
    else:
        values: Values = {**_fixed_values(model, order, feeds, fetches), **feeds}
        Replay(graph.functions).nodes(order, values)
        outputs = [values[ref] for ref in fetches]
    return dict(zip(signature.outputs, outputs, strict=True))


caller_for.register(Operand, lambda _: call_signature)


def _type_of(graph: Graph, ref: Ref) -> DType:
    dtype = find_tensor(graph, ref).dtype
    if dtype is None:
        raise UnimplementedError(f"{graph.nodes[ref.node]} is of an unknown op")
    return dtype


def _varying_nodes(graph: Graph, feeds: Mapping[Ref, Tensor], fetches: Sequence[Ref]) -> list[Node]:
    """The nodes to replay. The others give constants, and the handles of the model's state."""
    varying: dict[str, Node] = {}
    for node in needed_nodes(graph.nodes, feeds, fetches, ()):
        signature = graph.signature_of(node)
        is_source = not node.inputs or (signature and any(a.is_ref for a in signature.inputs))
        if (
            node.op in traits.DATAFLOW
            or (signature and signature.is_stateful and not is_source)
            or (node.op == "Const" and node.output() not in feeds)
            or any(ref in feeds or ref.node in varying for ref in node.inputs)
            or any(name in varying for name in node.controls)
        ):
            varying[node.name] = node
    return list(varying.values())


def _fixed_values(
    model: Model, order: Sequence[Node], feeds: Mapping[Ref, Tensor], fetches: Sequence[Ref]
) -> Values:
    replayed = {node.name for node in order}
    read = dict.fromkeys([*(ref for node in order for ref in node.inputs), *fetches])
    refs = [ref for ref in read if ref.node not in replayed and ref not in feeds]
    graph = model.session.graph
    return {
        ref: _as_tensor(value, _type_of(graph, ref))
        for ref, value in zip(refs, model.run(refs, {}), strict=True)
    }


def _as_tensor(value: Value, dtype: DType) -> Tensor:
    if not isinstance(value, resources.Variable):
        return Tensor(value, dtype)
    spec = TensorSpec(value.read().shape, value.dtype, value.name)
    return Variable._of_resource(Tensor(value, dtypes.resource), spec, trainable=False).handle
