"""What a rule sees of the graph, and how it builds a replacement."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import numpy as np

from tfhost.graph import Node, Ref, make_constant, make_node
from tfhost.graph.dtypes import Array, DType
from tfhost.ops.core.static import Static
from tfhost.rewrite.body import Body

T = TypeVar("T")


class Site:
    """One attempt of a rule on one node, the `root`.

    A rule answers for the values alone. The driver carries over control edges, keeps new nodes in
    the root's branch and loop, and keeps the names that are fetched. Nothing that a rule builds
    enters the graph unless its replacement uses it.
    """

    __slots__ = ("_memos", "body", "controls", "root", "staged")

    def __init__(self, body: Body, root: Node, memos: dict[object, Any]) -> None:
        self.body = body
        self.root = root
        # What the replacement must wait for. A rule may shorten it.
        self.controls = root.controls
        self.staged: dict[str, Node] = {}
        self._memos = memos

    def static(self, ref: Ref) -> Static:
        """The inferred dtype and shape of a tensor that is in the graph."""
        return self.body.static(ref)

    def value(self, ref: Ref) -> Array | None:
        """The value of a Const node that is not fed."""
        return self.body.value(ref)

    def producer(self, ref: Ref) -> Node | None:
        """The stateless node that computes the tensor; None if a rule may not look into it."""
        return self.body.producer(ref)

    def is_sole_use(self, ref: Ref) -> bool:
        """Whether the tensor's node has just one use, and so goes when that does."""
        return self.body.uses(ref.node) == 1

    def memo(self, create: Callable[[Body], T]) -> T:
        """`create(body)`, computed once in a sweep."""
        if create not in self._memos:
            self._memos[create] = create(self.body)
        value: T = self._memos[create]
        return value

    def emit(self, op: str, inputs: Iterable[Ref] = (), /, **attrs: Any) -> Ref:
        """The first output of a new node."""
        return self._stage(make_node(op, self._name(op), inputs, device=self.root.device, **attrs))

    def emit_like(self, model: Node, inputs: Iterable[Ref], /, **changes: Any) -> Ref:
        """A copy of a node with other inputs, and any changed attributes."""
        attrs = {key: value for key, value in model.attrs.items() if key != "_output_shapes"}
        copy = Node(
            self._name(model.op),
            model.op,
            tuple(inputs),
            attrs | changes,
            device=model.device,
            defaulted=model.defaulted - changes.keys(),
            extra=model.extra,
        )
        return self._stage(copy)

    def constant(self, value: Array | np.generic, dtype: DType | None = None) -> Ref:
        return self._stage(
            make_constant(self._name("Const"), value, dtype, device=self.root.device)
        )

    def _name(self, op: str) -> str:
        return self.body.names.fresh(f"{self.root.name}/{op.lstrip('_')}")

    def _stage(self, node: Node) -> Ref:
        self.staged[node.name] = node
        return node.output()
