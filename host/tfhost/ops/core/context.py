"""What a kernel or a shape rule receives when it asks for `ctx`."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

from tfhost.graph.attrs import FunctionAttr
from tfhost.graph.checkpoint import Checkpoint
from tfhost.graph.structure import Node
from tfhost.ops.core.locks import Lock
from tfhost.ops.core.static import Static

# An array; or, for the resource and variant types, any Python object.
Value = Any
T = TypeVar("T")

# The `shared_name` of a resource that is not shared. Eager TensorFlow writes the second.
ANONYMOUS_NAMES = ("", "cd2c89b7-88b7-44c8-ad83-06c2a9158347")


class Resources:
    """The state of one session: variables, tables, random generators."""

    def __init__(self) -> None:
        self._items: dict[Hashable, Any] = {}
        self._lock = Lock()

    def get(self, key: Hashable, create: Callable[[], T]) -> T:
        with self._lock:
            if key not in self._items:
                self._items[key] = create()
            item: T = self._items[key]
            return item


class Runtime(Protocol):
    """The services of whatever runs a kernel."""

    @property
    def resources(self) -> Resources: ...

    def call(self, function: FunctionAttr, args: Sequence[Value]) -> Sequence[Value]: ...

    def read_file(self, uri: str) -> bytes:
        """Refuses all but the model's own files, unless the caller allowed I/O."""

    def write_file(self, uri: str, data: bytes, *, append: bool = False) -> None: ...

    def open_checkpoint(self, prefix: str) -> Checkpoint: ...


@dataclass(frozen=True, slots=True)
class KernelContext:
    node: Node
    runtime: Runtime

    def state(self, create: Callable[[], T]) -> T:
        """This node's own state, which lasts from one run to the next."""
        return self.runtime.resources.get(self.node, create)

    def shared(self, kind: str, create: Callable[[], T]) -> T:
        """The resource that the node's `container` and `shared_name` attributes name."""
        attrs = self.node.attrs
        name = attrs.get("shared_name")
        if not name and attrs.get("use_node_name_sharing", True):
            name = self.node.name
        if not name or name in ANONYMOUS_NAMES:
            return self.state(create)
        return self.runtime.resources.get((kind, attrs.get("container", ""), name), create)


@dataclass(frozen=True, slots=True)
class RuleContext:
    node: Node
    producer: int
    infer_call: Callable[[FunctionAttr, Sequence[Static]], Sequence[Static]]
