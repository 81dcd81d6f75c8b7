"""TF1's Graph: a growing graph that other graphs are imported into."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from tfhost import graph as core
from tfhost.compat import settings
from tfhost.compat.importing import Partial, not_offered
from tfhost.errors import FailedPreconditionError, InvalidArgumentError
from tfhost.graph import Node, Ref, dtypes, make_node, restoring, traits
from tfhost.graph.arrays import copy_as_constant
from tfhost.graph.attrs import ShapeAttr, encode_attr
from tfhost.graph.codec import encode_graph, encode_node
from tfhost.graph.interface import find_tensor, output_dtypes
from tfhost.graph.protos.graph_pb2 import GraphDef, NodeDef
from tfhost.graph.renaming import with_functions_renamed
from tfhost.graph.specs import TensorShape
from tfhost.graph.structure import make_constant
from tfhost.graph.traversal import check_structure, suggestions
from tfhost.ops.core.inference import Inferred, infer
from tfhost.rewrite.names import Names
from tfhost.terminal import printable

if TYPE_CHECKING:
    from tfhost.compat.sessions import Session


class _Defaults(threading.local):
    graph: Graph | None = None
    session: Session | None = None


defaults = _Defaults()


@contextmanager
def as_default(kind: str, value: Any) -> Iterator[Any]:
    outer = getattr(defaults, kind)
    setattr(defaults, kind, value)
    try:
        yield value
    finally:
        setattr(defaults, kind, outer)


class Graph(Partial):
    def __init__(self) -> None:
        self.contents = core.Graph()
        # None for a collection of anything but tensors and operations.
        self.collections: dict[str, list[GraphTensor | Operation] | None] = {}
        self._inferred: Inferred | None = None

    def as_default(self) -> Any:
        return as_default("graph", self)

    device = staticmethod(settings.device)

    def as_graph_def(self, add_shapes: bool = False) -> GraphDef:
        proto = encode_graph(self.contents)
        for node in proto.node if add_shapes else ():
            shapes = [ShapeAttr(each.shape) for each in Operation(self, node.name).outputs]
            node.attr["_output_shapes"].Clear()
            encode_attr(tuple(shapes), node.attr["_output_shapes"])
        return proto

    def finalize(self) -> None:
        pass

    def get_operations(self) -> list[Operation]:
        return [Operation(self, name) for name in self.contents.nodes]

    def get_operation_by_name(self, name: str) -> Operation:
        if ":" in name:
            raise InvalidArgumentError(f"{name!r} names a tensor, and not an operation")
        if name not in self.contents.nodes:
            hint = suggestions(name, self.contents.nodes)
            raise KeyError(f"the graph has no operation {name!r}{hint}")
        return Operation(self, name)

    def get_tensor_by_name(self, name: str) -> GraphTensor:
        if ":" not in name:
            raise InvalidArgumentError(f"{name!r} names an operation; its tensor is '{name}:0'")
        ref = Ref.parse(name)
        count = len(self.get_operation_by_name(ref.node).outputs)
        if ref.port >= count:
            raise KeyError(f"{ref.node!r} has {count} outputs, so there is no {name!r}")
        return GraphTensor(self, ref)

    def as_graph_element(self, obj: Any) -> GraphTensor | Operation:
        if isinstance(obj, str):
            return self.get_tensor_by_name(obj) if ":" in obj else self.get_operation_by_name(obj)
        if not isinstance(obj, GraphTensor | Operation):
            raise TypeError(f"{obj!r} is neither a tensor nor an operation of a graph")
        if obj.graph is not self:
            raise InvalidArgumentError(f"{obj.name!r} is part of another graph")
        return obj

    def get_all_collection_keys(self) -> list[str]:
        return list(self.collections)

    def get_collection(self, name: str) -> list[GraphTensor | Operation]:
        items = self.collections.get(name, []) if isinstance(name, str) else None
        if items is None:
            raise not_offered(f"the collection {name!r}")
        return list(items)

    def inferred(self) -> Inferred:
        if self._inferred is None:
            self._inferred = infer(self.contents)
        return self._inferred

    def add(self, node: Node) -> Operation:
        return Operation(self, self.merge(core.Graph.of([node]), "")(node.name))

    def merge(
        self, added: core.Graph, scope: str, inputs: Mapping[Ref, Ref] | None = None
    ) -> Callable[[str], str]:
        """Adds the nodes under the scope, with `inputs` in place of some of their tensors.

        Returns what gives each node's new name. A name that is taken gets a number.
        """
        own, inputs = self.contents, inputs or {}
        if scope:
            prefixes = Names(
                name[: len(scope)] + name[len(scope) :].partition("/")[0] for name in own.nodes
            )
            scope = scope if scope.endswith("/") else f"{prefixes.fresh(scope)}/"
        taken = Names([*own.nodes, *(scope + name for name in added.nodes)])
        names = {
            name: taken.fresh(scope + name) if scope + name in own.nodes else scope + name
            for name in added.nodes
        }
        if not own.functions.keys().isdisjoint(added.functions):
            taken = Names(own.functions)
            added = with_functions_renamed(added, {f: taken.fresh(f) for f in added.functions})

        def rename(name: str) -> str:
            return names.get(name, name)

        def moved(node: Node) -> Node:
            refs = [inputs.get(ref) or Ref(rename(ref.node), ref.port) for ref in node.inputs]
            controls, attrs = tuple(map(rename, node.controls)), node.attrs
            if node.op in traits.ENTER and own.nodes:
                attrs = {**attrs, "frame_name": f"{attrs['frame_name']}_{len(own.nodes)}"}
            name = names[node.name]
            return replace(node, name=name, inputs=tuple(refs), controls=controls, attrs=attrs)

        joined = own.joined(
            core.Graph.of(map(moved, added.nodes.values()), added.functions.values())
        )
        self.contents = replace(joined, producer=min(own.producer, added.producer))
        self._inferred = None
        return rename


@dataclass(frozen=True, repr=False)
class Operation(Partial):
    graph: Graph
    name: str

    @property
    def _node(self) -> Node:
        return self.graph.contents.nodes[self.name]

    @property
    def type(self) -> str:
        return self._node.op

    @property
    def node_def(self) -> NodeDef:
        return encode_node(self._node, with_defaults=True)

    @property
    def device(self) -> str:
        return self._node.device

    @property
    def control_inputs(self) -> list[Operation]:
        return [Operation(self.graph, name) for name in self._node.controls]

    @property
    def inputs(self) -> list[GraphTensor]:
        return [GraphTensor(self.graph, ref) for ref in self._node.inputs]

    @property
    def outputs(self) -> list[GraphTensor]:
        types = output_dtypes(self.graph.contents, self._node)
        count = 1 if types is None else len(types)
        return [GraphTensor(self.graph, Ref(self.name, port)) for port in range(count)]

    def values(self) -> tuple[GraphTensor, ...]:
        return tuple(self.outputs)

    def run(self, feed_dict: Any = None, session: Session | None = None) -> None:
        _session(session).run(self, feed_dict)

    def __repr__(self) -> str:
        return printable(f"<tf.Operation {self.name!r} type={self.type}>")


@dataclass(frozen=True, repr=False)
class GraphTensor(Partial):
    graph: Graph
    source: Ref

    @property
    def name(self) -> str:
        return f"{self.source.node}:{self.source.port}"

    @property
    def op(self) -> Operation:
        return Operation(self.graph, self.source.node)

    @property
    def dtype(self) -> dtypes.DType | None:
        return find_tensor(self.graph.contents, self.source).dtype

    def get_shape(self) -> TensorShape | None:
        return TensorShape.of(self.graph.inferred()[self.source].shape)

    shape = property(get_shape)

    def consumers(self) -> list[Operation]:
        nodes = self.graph.contents.nodes.values()
        return [Operation(self.graph, node.name) for node in nodes if self.source in node.inputs]

    def eval(self, feed_dict: Any = None, session: Session | None = None) -> Any:
        return _session(session).run(self, feed_dict)

    def __repr__(self) -> str:
        return f"<tf.Tensor {self.name!r} shape={self.shape} dtype={self.dtype}>"


def _session(given: Session | None) -> Session:
    if session := given or defaults.session:
        return session
    raise FailedPreconditionError("there is no default session; pass session=")


_global_graph = Graph()


def get_default_graph() -> Graph:
    return defaults.graph or _global_graph


def reset_default_graph() -> None:
    global _global_graph
    _global_graph = Graph()


def executing_eagerly() -> bool:
    return defaults.graph is None


def get_collection(key: str) -> list[GraphTensor | Operation]:
    return get_default_graph().get_collection(key)


def placeholder(
    dtype: Any, shape: Sequence[int | None] | None = None, name: str | None = None
) -> GraphTensor:
    dims = None if shape is None else tuple(shape)
    node = make_node("Placeholder", name or "Placeholder", dtype=dtypes.as_dtype(dtype), shape=dims)
    return get_default_graph().add(node).outputs[0]


def global_variables_initializer() -> Operation:
    nodes = get_default_graph().contents.nodes
    found = (restoring.initialiser_of(nodes, v) for v in restoring.variables_of(nodes.values()))
    return _group("init", (node.name for node in found if node))


def tables_initializer() -> Operation:
    steps = get_collection("table_initializer")
    return _group("init_all_tables", (Ref.parse(step.name).node for step in steps))


def _group(name: str, steps: Iterable[str]) -> Operation:
    graph = get_default_graph()
    name = Names(graph.contents.nodes).fresh(name)
    return graph.add(make_node("NoOp", name, controls=steps))


def mapped_inputs(added: core.Graph, input_map: Mapping[str, Any] | None) -> dict[Ref, Ref]:
    """A value that is not a tensor of the default graph becomes a constant in it."""
    graph, inputs = get_default_graph(), {}
    for name, value in (input_map or {}).items():
        info = find_tensor(added, name)
        if not isinstance(value, GraphTensor):
            constant = make_constant("Const", copy_as_constant(value, info.dtype))
            (value,) = graph.add(constant).outputs
        graph.as_graph_element(value)
        inputs[info.ref] = value.source
    return inputs


def renamed(graph: Graph, name: str, rename: Callable[[str], str]) -> GraphTensor | Operation:
    node, colon, port = name.partition(":")
    return graph.as_graph_element(f"{rename(node)}{colon}{port}")


def import_graph_def(
    graph_def: GraphDef,
    input_map: Mapping[str, Any] | None = None,
    return_elements: Sequence[str] | None = None,
    name: str | None = None,
    **_: object,
) -> list[GraphTensor | Operation] | None:
    graph, added = get_default_graph(), core.parse_graph(graph_def.SerializeToString())
    check_structure(added)
    rename = graph.merge(added, "import" if name is None else name, mapped_inputs(added, input_map))
    return None if return_elements is None else [renamed(graph, n, rename) for n in return_elements]
