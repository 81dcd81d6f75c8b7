"""A graph or a function body while it is being rewritten.

A name stands for the same value for as long as it exists, so what was inferred stays true through
every rewrite. Nodes are counted by their uses, and disappear with the last one.
"""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Collection, Iterable, Sequence

import numpy as np

from tfhost.graph import Graph, Node, Ref, traits
from tfhost.graph.dtypes import Array
from tfhost.graph.effects import Effects
from tfhost.graph.structure import Nodes
from tfhost.graph.traversal import topological_order
from tfhost.ops.core.inference import Inference, Inferred
from tfhost.ops.core.static import Static
from tfhost.rewrite.names import Names

# A control edge counts as a use of this port.
CONTROL = -1

# An attribute that hides its node from every rule.
PINNED = "_pinned"


def facts_of_feeds(graph: Graph, feeds: Iterable[Ref]) -> dict[Ref, Static]:
    """What is known of fed tensors. Only a placeholder constrains the shape of its feed."""
    inference, facts = Inference(graph), {}
    for ref in feeds:
        node = graph.nodes[ref.node]
        outputs = inference.of_node(node, [Static()] * len(node.inputs))
        known = outputs[ref.port] if ref.port < len(outputs) else Static()
        facts[ref] = Static(known.dtype, known.shape if node.op in traits.INPUT else None)
    return facts


def facts_of_resized_variables(nodes: Nodes) -> dict[Ref, Static]:
    return {
        node.inputs[0]: Static(node.attrs["T"])
        for node in nodes.values()
        if node.op == "Assign" and not node.attrs["validate_shape"]
    }


class Body:
    def __init__(
        self,
        graph: Graph,
        nodes: Nodes,
        effects: Effects,
        *,
        results: Sequence[Ref],
        named: Collection[str],
        feeds: Collection[Ref] = (),
        is_function: bool = False,
    ) -> None:
        """`results` are used from outside, and the `named` nodes must keep their names."""
        self.effects = effects
        self.results = tuple(results)
        self.named = frozenset(named)
        self.is_function = is_function
        self.nodes = {node.name: node for node in topological_order(nodes)}
        self.inference = Inference(graph)
        self._graph = graph
        self._feeds = feeds
        self._fed = {ref.node for ref in feeds}
        # A tensor that an in-place op overwrites must be recomputed in each run, never folded.
        self._overwritten = {
            n.inputs[0].node for n in nodes.values() if n.op in traits.OVERWRITES_INPUT
        }
        self._facts: Inferred | None = None
        self.names = Names(nodes)
        # Where the users of a replaced output must look now. None drops a control edge.
        self._moved: dict[Ref, Ref | None] = {}

        edges = [edge for node in self.nodes.values() for edge in _edges(node)]
        self._port_uses = Counter([*edges, *results])
        self._uses = Counter([*(edge.node for edge in edges), *(ref.node for ref in results)])
        self._uses.update(self.named)

        self._bound: set[str] = set()
        self._volatile: set[str] = set()
        self._loop_depth: dict[str, int] = {}
        for node in self.nodes.values():
            self._classify(node)

    def _classify(self, node: Node) -> None:
        name = node.name
        sources = [*(ref.node for ref in node.inputs), *node.controls]
        is_inert = self.effects.is_stateless(node) or node.op in traits.NAMES_RESOURCE
        if is_inert and self._bound.isdisjoint(sources):
            self._bound.discard(name)
            return
        self._bound.add(name)
        if traits.gives_reference(node.op) or (
            node.op in traits.SHARES_BUFFER and self._reads_volatile(node)
        ):
            self._volatile.add(name)
        depth = max([self._loop_depth.get(source, 0) for source in sources], default=0)
        self._loop_depth[name] = depth + (node.op in traits.ENTER) - (node.op in traits.EXIT)

    def _reads_volatile(self, node: Node) -> bool:
        return bool(self._volatile) and any(ref.node in self._volatile for ref in node.inputs)

    def is_free(self, name: str) -> bool:
        """Whether a control edge from it is redundant: no effect, branch or loop leads to it."""
        return name not in self._bound

    def is_in_loop(self, name: str) -> bool:
        """Whether the node's outputs belong to the frame of a TF1 loop."""
        return self._loop_depth.get(name, 0) > 0

    def is_whole(self, name: str) -> bool:
        """Whether any one output of the node is ready only after all of the node has run.

        A fed node may not run at all. TensorFlow inlines a call, If or While, after which a
        control edge waits only for its declared effects, and an output only for what computes it.
        """
        return name not in self._fed and not self.effects.is_call(self.nodes[name])

    def can_await(self, ref: Ref) -> bool:
        """Whether a control edge from the tensor's node can stand for reading the tensor."""
        return self.is_whole(ref.node) and self.nodes[ref.node].op not in traits.SWITCH

    def is_opaque(self, node: Node) -> bool:
        """No rule sees a fed or pinned node, nor one that depends on when it reads a variable."""
        is_replaced = node.name in self._fed or node.name in self._overwritten
        return (
            is_replaced or node.op == "_Arg" or PINNED in node.attrs or self._reads_volatile(node)
        )

    def producer(self, ref: Ref) -> Node | None:
        """The node that computes the tensor, if it is stateless and rules may look into it."""
        node = self.nodes[ref.node]
        if node.op in traits.INPUT or self.is_opaque(node):
            return None
        return node if self.effects.is_stateless(node) else None

    def value(self, ref: Ref) -> Array | None:
        node = self.nodes[ref.node]
        if node.op != "Const" or ref.port != 0 or self.is_opaque(node):
            return None
        value = node.attrs.get("value")
        return value if isinstance(value, np.ndarray) else None

    def uses(self, name: str) -> int:
        """Data edges, control edges, and uses from outside."""
        return self._uses[name]

    def port_uses(self, ref: Ref) -> int:
        return self._port_uses[ref]

    def static(self, ref: Ref) -> Static:
        if (value := self.value(ref)) is not None:
            return Static(self.nodes[ref.node].attrs.get("dtype"), value.shape, value)
        if self._facts is None:
            nodes = self.snapshot()
            given = facts_of_resized_variables(nodes) | facts_of_feeds(self._graph, self._feeds)
            self._facts = self.inference.of_nodes(nodes, given)
        return self._facts[ref]

    def snapshot(self) -> dict[str, Node]:
        """The nodes as they stand, even in the middle of a sweep."""
        return {name: self.rewired(node) for name, node in self.nodes.items()}

    def resolve(self, ref: Ref) -> Ref | None:
        current: Ref | None = ref
        while current in self._moved:
            assert current is not None
            current = self._moved[current]
        return current

    def rewired(self, node: Node) -> Node:
        """The node with each input redirected to the tensor that replaced it."""
        moved = self._moved
        if not moved or moved.keys().isdisjoint(_edges(node)):
            return node
        edges = [edge for edge in map(self.resolve, _edges(node)) if edge is not None]
        inputs = tuple([edge for edge in edges if edge.port != CONTROL])
        controls = tuple([edge.node for edge in edges if edge.port == CONTROL])
        return dataclasses.replace(node, inputs=inputs, controls=controls)

    def put(self, node: Node) -> None:
        """Adds a node, or swaps it for the one of the same name."""
        for edge in _edges(node):
            self._port_uses[edge] += 1
            self._uses[edge.node] += 1
        old = self.nodes.get(node.name)
        self.nodes[node.name] = node
        self._classify(node)
        if old is not None:
            self._release(old)
        elif self._facts is not None and node.op != "Const":
            outputs = self.inference.of_node(node, [self.static(ref) for ref in node.inputs])
            self._facts.update({node.output(port): known for port, known in enumerate(outputs)})

    def move(self, name: str, targets: dict[int, Ref | None]) -> None:
        """Removes a node, and hands the uses of each of its ports to another tensor.

        Its users are rewired when the sweep reaches them, so that one with many inputs is rebuilt
        once rather than once for each.
        """
        for port, target in targets.items():
            count = self._port_uses.pop(Ref(name, port), 0)
            self._moved[Ref(name, port)] = target
            if target is not None:
                self._port_uses[target] += count
                self._uses[target.node] += count
        self._release(self.nodes.pop(name))

    def _release(self, removed: Node) -> None:
        pending = [removed]
        while pending:
            for edge in map(self.resolve, _edges(pending.pop())):
                if edge is None:
                    continue
                self._port_uses[edge] -= 1
                self._uses[edge.node] -= 1
                if self._uses[edge.node] == 0:
                    pending.append(self.nodes.pop(edge.node))

    def finish_sweep(self, order: Iterable[str]) -> None:
        nodes = self.nodes
        self.nodes = {name: nodes[name] for name in order if name in nodes}
        self.results = tuple([self.resolve(ref) or ref for ref in self.results])
        self._moved.clear()


def _edges(node: Node) -> Sequence[Ref]:
    if not node.controls:
        return node.inputs
    return [*node.inputs, *[Ref(name, CONTROL) for name in node.controls]]
