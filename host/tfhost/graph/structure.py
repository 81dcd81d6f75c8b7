"""The graph type.

Nodes, functions and graphs never change once made, and nodes refer to each other by name. A new
version of a graph is therefore a new dict that shares its nodes and constants with the old one.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tfhost.errors import InvalidArgumentError
from tfhost.graph import dtypes
from tfhost.graph.attrs import Attrs, coerce_attr
from tfhost.graph.catalog import find_signature
from tfhost.graph.dtypes import Array, DType
from tfhost.graph.protos.graph_pb2 import FunctionDef
from tfhost.graph.signature import Arg, OpSignature
from tfhost.graph.tensors import read_only

if TYPE_CHECKING:
    from tfhost.graph.editor import GraphEditor

# The GraphDef version of TensorFlow 2.22, given to graphs that are built here.
CURRENT_PRODUCER = 2474


class Ref(NamedTuple):
    """A tensor: one output of a node."""

    node: str
    port: int = 0

    @classmethod
    def parse(cls, name: str) -> Ref:
        """A name without a port means port 0."""
        node, colon, port = name.rpartition(":")
        if colon and port.isascii() and port.isdigit() and len(port) < 10:
            return cls(node, int(port))
        return cls(name)

    def __str__(self) -> str:
        return f"{self.node}:{self.port}" if self.port else self.node


@dataclass(frozen=True, slots=True, eq=False)
class Node:
    """One op in a graph. To make or change one, use `Graph.edit`."""

    name: str
    op: str
    inputs: tuple[Ref, ...] = ()
    # Complete: where the op is known, absent attributes hold their defaults.
    attrs: Attrs = field(default_factory=dict)
    controls: tuple[str, ...] = ()
    device: str = ""
    # Attributes that were left to their defaults. They stay out of a saved graph, which an older
    # TensorFlow can then still read.
    defaulted: frozenset[str] = frozenset()
    # The rest of the NodeDef, serialized: debug information, full types and unknown fields.
    extra: bytes = b""
    # Inside a function, an unknown op's outputs have names ("y:0") but no known order. Its ports
    # are then just positions in this tuple, and mean nothing outside that function.
    output_names: tuple[str, ...] = ()

    def output(self, port: int = 0) -> Ref:
        return Ref(self.name, port)

    def __str__(self) -> str:
        return f"node {self.name!r} ({self.op})"


Nodes = Mapping[str, Node]


@dataclass(frozen=True, eq=False)
class Function:
    """A function of the graph's library. Its body holds one `_Arg` node for each argument."""

    name: str
    args: tuple[str, ...]
    results: tuple[Ref, ...]
    nodes: Nodes
    # The FunctionDef without its body: signature, attributes and unknown fields.
    header: FunctionDef
    # Nodes that must run on every call, by their public names.
    control_results: Mapping[str, str] = field(default_factory=dict)

    @cached_property
    def signature(self) -> OpSignature:
        return OpSignature.from_op_def(self.header.signature)


@dataclass(frozen=True, eq=False, repr=False)
class Graph:
    """Nodes by name, and the functions that they call. `Graph()` is empty."""

    nodes: Nodes = field(default_factory=dict)
    functions: Mapping[str, Function] = field(default_factory=dict)
    producer: int = CURRENT_PRODUCER
    # The rest of the GraphDef, serialized: other versions, gradients and unknown fields.
    extra: bytes = b""

    @classmethod
    def of(cls, nodes: Iterable[Node], functions: Iterable[Function] = ()) -> Graph:
        return cls(index_nodes(nodes), {function.name: function for function in functions})

    def edit(self) -> GraphEditor:
        """An editor whose `finish` gives a changed copy. This graph stays as it is."""
        from tfhost.graph.editor import GraphEditor

        return GraphEditor(self)

    def joined(self, added: Graph) -> Graph:
        """This graph with another's nodes and functions, which may refer to its own."""
        nodes, functions = {**self.nodes, **added.nodes}, {**self.functions, **added.functions}
        return Graph(nodes, functions, self.producer, self.extra)

    def signature_of(self, node: Node) -> OpSignature | None:
        """Old graphs call a function by using its name as the op."""
        function = self.functions.get(node.op)
        return function.signature if function else find_signature(node.op)

    def __repr__(self) -> str:
        return f"<Graph of {len(self.nodes)} nodes and {len(self.functions)} functions>"


def index_nodes(nodes: Iterable[Node]) -> dict[str, Node]:
    indexed: dict[str, Node] = {}
    for node in nodes:
        if indexed.setdefault(node.name, node) is not node:
            raise InvalidArgumentError(f"two nodes are named {node.name!r}")
    return indexed


_interned_names: dict[frozenset[str], frozenset[str]] = {}


def fill_defaults(signature: OpSignature | None, attrs: dict[str, Any]) -> frozenset[str]:
    """Adds the defaults that `attrs` lacks, and returns their names."""
    defaults = signature.defaults if signature else {}
    absent = frozenset(defaults.keys() - attrs.keys())
    for name in absent:
        attrs[name] = defaults[name]
    return _interned_names.setdefault(absent, absent)


def make_node(
    op: str,
    name: str,
    /,
    inputs: Iterable[Ref | str] = (),
    *,
    controls: Iterable[str] = (),
    device: str = "",
    **attrs: Any,
) -> Node:
    """A node with its attributes converted to their kinds, and its defaults filled in."""
    signature = find_signature(op)
    declared = signature.attrs if signature else {}
    for key in attrs.keys() & declared.keys():
        try:
            attrs[key] = coerce_attr(attrs[key], declared[key].kind)
        except InvalidArgumentError as error:
            raise error.within(f"attribute {key!r} of {op}") from None
    defaulted = fill_defaults(signature, attrs)
    refs = tuple([Ref.parse(ref) if isinstance(ref, str) else ref for ref in inputs])
    return Node(name, op, refs, attrs, tuple(controls), device, defaulted)


def make_constant(
    name: str,
    value: Array | np.generic,
    dtype: DType | None = None,
    *,
    controls: Iterable[str] = (),
    device: str = "",
) -> Node:
    """`dtype` is needed only for quantized types, which NumPy holds as plain integers."""
    array = read_only(np.asarray(value))
    attrs = {"dtype": dtype or dtypes.from_numpy(array.dtype), "value": array}
    return Node(name, "Const", (), attrs, tuple(controls), device)


def make_argument(name: str, index: int, dtype: DType) -> Node:
    return Node(name, "_Arg", attrs={"T": dtype, "index": index})


def make_function(
    name: str,
    nodes: Iterable[Node],
    results: Sequence[tuple[str, Ref, DType]],
    control_results: Iterable[str] = (),
) -> Function:
    """`nodes` includes the arguments (`make_argument`); a result is its name, tensor and type."""
    body = index_nodes(nodes)
    args = sorted((n for n in body.values() if n.op == "_Arg"), key=lambda n: int(n.attrs["index"]))
    signatures = [find_signature(node.op) for node in body.values() if node.op != "_Arg"]
    signature = OpSignature(
        name,
        tuple(Arg(node.name, node.attrs["T"]) for node in args),
        tuple(Arg(result_name, dtype) for result_name, _, dtype in results),
        {},
        is_stateful=any(known is None or known.is_stateful for known in signatures),
    )
    controls = {node: node for node in control_results}
    header = FunctionDef(signature=signature.to_op_def())
    header.signature.control_output.extend(controls)
    refs = tuple(ref for _, ref, _ in results)
    return Function(name, tuple(node.name for node in args), refs, body, header, controls)
