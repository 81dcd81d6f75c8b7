"""Tells the parts of a training graph apart: its input pipeline, its network and its loss."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence

from tfhost.graph import traits
from tfhost.graph.structure import Node, Nodes, Ref

# Ops that hand the next batch from a tf.data pipeline or a queue to the network.
BATCH_OP = re.compile(r"IteratorGetNext(Sync)?$|MultiDeviceIteratorGetNextFromShard$|QueueDequeue")
PIPELINE_OP = re.compile(r".*(Iterator|Dataset|Queue)|Reader")

_REDUCTIONS = frozenset({"L2Loss", "Sum", "Mean"})
# What a loss does to a prediction before comparing it with the truth.
_PREPARATIONS = frozenset(
    {"Log", "Log1p", "LogSoftmax", "Exp", "Neg", "Abs", "Cast", "ClipByValue", "Minimum", "Maximum"}
    | {"Select", "SelectV2", "Greater", "GreaterEqual", "Less", "ZerosLike", "OnesLike"}
)
SHAPE_OPS = frozenset({"Shape", "ShapeN", "Rank", "Size"})


class Loss:
    """Finds where a network's predictions meet the truth.

    `order` has the nodes of the forward pass, each after its inputs, and `data` its inputs.
    """

    def __init__(self, order: Sequence[Node], data: Collection[Ref]) -> None:
        self._nodes: Nodes = {node.name: node for node in order}
        self._data = data
        self._fed: set[str] = set()
        # The nodes that depend on both the data and the weights.
        self._predicted: set[str] = set()
        self._layers = self._find_layers(order)

        before_layers: set[Ref] = set()
        wanted = set(self._layers)
        for node in reversed(order):
            if node.name in wanted:
                before_layers.update(node.inputs)
                wanted.update(ref.node for ref in node.inputs)
        labels = set(data) - before_layers

        # The nodes that need the truth.
        self.nodes: set[str] = set()
        for node in order:
            is_after = any(ref in labels or ref.node in self.nodes for ref in node.inputs)
            # An autoencoder is compared with its own input.
            if is_after or (node.name not in wanted and self._compares_with_data(node)):
                self.nodes.add(node.name)

    def _is_fed(self, ref: Ref) -> bool:
        return ref in self._data or ref.node in self._fed

    def _find_layers(self, order: Sequence[Node]) -> set[str]:
        """The nodes that combine data with weights. Adding a penalty on weights does not count."""
        weights, updates, layers = set[str](), set[str](), set[str]()
        for node in order:
            sources = {ref.node for ref in node.inputs}
            has_weights = node.op in traits.VARIABLE or not sources.isdisjoint(weights)
            if not any(map(self._is_fed, node.inputs)):
                # A step counter is no weight, and neither is a sum of weights.
                is_counter = node.op in traits.VARIABLE and not node.attrs["dtype"].is_floating
                if has_weights and not is_counter and node.op not in _REDUCTIONS:
                    weights.add(node.name)
                continue
            self._fed.add(node.name)
            # A metric adds to a variable and divides by another, which makes no layer.
            is_update = node.op.startswith(("Assign", "Scatter"))
            if is_update or not sources.isdisjoint(updates):
                updates.add(node.name)
            elif has_weights:
                layers.add(node.name)
            is_after_layer = not sources.isdisjoint(self._predicted) and node.op not in SHAPE_OPS
            if node.name in layers or is_after_layer:
                self._predicted.add(node.name)
        return layers

    def _compares_with_data(self, node: Node) -> bool:
        if node.op not in ("Sub", "SquaredDifference") and "CrossEntropy" not in node.op:
            return False
        predicted = [ref.node in self._predicted for ref in node.inputs]
        return sum(predicted) == 1 and all(map(self._is_fed, node.inputs))

    def predictions(self) -> list[Ref]:
        """What the loss is computed from. Logits come before their probabilities."""
        pending = [
            (ref, node)
            for node in self._nodes.values()
            if node.name in self.nodes
            for ref in node.inputs
        ]
        found, seen = set(), set()
        while pending:
            ref, user = pending.pop()
            if ref.node not in self._predicted or ref.node in self.nodes or (ref, user) in seen:
                continue
            seen.add((ref, user))
            node = self._nodes[ref.node]
            is_preparation = self._is_preparation(node, user)
            if not is_preparation:
                found.add(ref)
            if is_preparation or node.op in ("Softmax", "Sigmoid"):
                pending += [(source, node) for source in node.inputs]
        position = {name: index for index, name in enumerate(self._nodes)}
        return sorted(found, key=lambda ref: (position[ref.node], ref.port))

    def _is_preparation(self, node: Node, user: Node) -> bool:
        if node.name in self._layers:
            return False
        # A small number is added before a logarithm, or the complement is taken.
        if node.op in _PREPARATIONS or (user.op == "Log" and node.op in traits.ADD | {"Sub"}):
            return True
        # The library's losses reshape their arguments, inside a name scope of their own.
        scope = node.name.rpartition("/")[0]
        return node.op in traits.RESHAPES and bool(scope) and user.name.startswith(scope)
