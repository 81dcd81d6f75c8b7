"""Inferred types, shapes and values in the form that graph plugins take them."""

from __future__ import annotations

from collections.abc import Sequence

from tfhost.graph import Graph, Ref
from tfhost.graph.interface import output_dtypes
from tfhost.graph.protos.graph_pb2 import OpInfo
from tfhost.graph.tensors import encode_shape, encode_tensor
from tfhost.ops.core.inference import Inferred, infer
from tfhost.ops.core.static import Static
from tfhost.rewrite.body import facts_of_feeds


class GraphProperties:
    def __init__(self, graph: Graph, feeds: Sequence[Ref]) -> None:
        self._graph = graph
        self._feeds = feeds
        self._inferred: dict[bool, Inferred] = {}

    def tensors(self, name: str, *, outputs: bool) -> Sequence[Ref]:
        """A node's inputs or outputs. A node that is not in the graph has none."""
        node = self._graph.nodes.get(name)
        if node is None or not outputs:
            return node.inputs if node else ()
        return [node.output(port) for port in range(len(output_dtypes(self._graph, node) or ()))]

    def describe(self, ref: Ref, *, value: bool, trust_feeds: bool) -> OpInfo.TensorProperties:
        known = self._infer(trust_feeds)[ref]
        described = OpInfo.TensorProperties()
        if known.dtype:
            described.dtype = known.dtype.number  # type: ignore[assignment]
        encode_shape(known.shape, described.shape)
        if value and known.value is not None:
            encode_tensor(known.value, described.value, known.dtype)
        return described

    def _infer(self, trust_feeds: bool) -> Inferred:
        """A trusted feed has the shape of the tensor that it replaces, though not its value."""
        if trust_feeds not in self._inferred:
            given = facts_of_feeds(self._graph, self._feeds)
            if trust_feeds and any(fact.shape is None for fact in given.values()):
                unfed = infer(self._graph)
                given = {ref: Static(unfed[ref].dtype, unfed[ref].shape) for ref in given}
            self._inferred[trust_feeds] = infer(self._graph, given)
        return self._inferred[trust_feeds]
