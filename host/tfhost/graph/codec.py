"""Graphs to and from `GraphDef` messages and their binary form."""

from __future__ import annotations

import dataclasses
import io
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import BinaryIO

import numpy as np
from google.protobuf.message import DecodeError

from tfhost.collector import collector_paused
from tfhost.errors import (
    DataLossError,
    Error,
    InvalidArgumentError,
    ResourceExhaustedError,
    UnimplementedError,
)
from tfhost.graph import dtypes
from tfhost.graph.attrs import ShapeAttr, decode_attr, encode_attr
from tfhost.graph.catalog import find_signature
from tfhost.graph.dtypes import Array
from tfhost.graph.protos.graph_pb2 import FunctionDef, GraphDef, NodeDef, TensorProto, VersionDef
from tfhost.graph.signature import OpSignature
from tfhost.graph.structure import (
    CURRENT_PRODUCER,
    Function,
    Graph,
    Node,
    Ref,
    fill_defaults,
    index_nodes,
    make_argument,
)
from tfhost.graph.tensors import (
    ImpliedBytes,
    byte_chunks,
    decode_tensor,
    encode_shape,
    encode_tensor,
)
from tfhost.graph.wire import MAX_MESSAGE_BYTES, field_header, next_varint, read_apart, varint

_NODE_TAG = b"\x0a"
# From a NodeDef to a constant's bytes: attr, the map entry's value, tensor, tensor_content.
_CONTENT_PATH = (5, 2, 8, 4)
# Protobuf would hold three copies of a constant, which matters from about this size.
_LARGE_BYTES = 1 << 20
# Up to this producer version, a Placeholder's empty shape meant "unknown", not "scalar".
LAST_PRODUCER_WITHOUT_SCALAR_SHAPES = 21


def parse_graph(data: bytes) -> Graph:
    return read_graph(io.BytesIO(data), len(data))


@collector_paused()
def read_graph(stream: BinaryIO, size: int) -> Graph:
    """Reads a binary GraphDef node by node, so that its weights are in memory only once."""
    check_message_size(size)
    implied = ImpliedBytes()
    nodes = []
    try:
        while (tag := stream.read(1)) == _NODE_TAG:
            length = next_varint(stream)
            if _LARGE_BYTES < length <= size and (node := _read_large(stream, length, implied)):
                nodes.append(node)
                continue
            if length > size or len(data := stream.read(length)) < length:
                raise DataLossError("the graph is truncated: it ends inside a node")
            nodes.append(_decode_node(NodeDef.FromString(data), implied))
        rest = GraphDef.FromString(tag + stream.read())
    except DecodeError:
        raise DataLossError("the graph is truncated or corrupt: it is no valid GraphDef") from None
    return _assemble(nodes, rest, implied)


def _read_large(stream: BinaryIO, length: int, implied: ImpliedBytes) -> Node | None:
    """Reads a constant's bytes straight into its array. For another node, rewinds the stream."""
    start = stream.tell()
    data, contents = read_apart(stream, length, _CONTENT_PATH)
    proto = NodeDef.FromString(data)
    tensors = [key for key in proto.attr if proto.attr[key].HasField("tensor")]
    if proto.op != "Const" or tensors != ["value"] or len(contents) != 1:
        stream.seek(start)
        return None
    try:
        value = decode_tensor(proto.attr["value"].tensor, implied, contents[0])
    except Error as error:
        raise error.within(f"node {proto.name!r} (Const)") from None
    del proto.attr["value"]
    node = _decode_node(proto, implied)
    return dataclasses.replace(node, attrs={**node.attrs, "value": value})


def check_message_size(size: int) -> None:
    if size > MAX_MESSAGE_BYTES:
        raise ResourceExhaustedError(
            "the graph is past protobuf's limit of 2 GiB; "
            "weights of that size must stay in a SavedModel's variables"
        )


@collector_paused()
def decode_graph(proto: GraphDef) -> Graph:
    """Takes the message apart as it goes: do not use it afterwards."""
    return _assemble([], proto, ImpliedBytes())


def _assemble(nodes: list[Node], rest: GraphDef, implied: ImpliedBytes) -> Graph:
    check_consumer(rest.versions, CURRENT_PRODUCER, "the graph")
    nodes.extend(_decode_node(node, implied) for node in rest.node)
    library = {
        function.signature.name: OpSignature.from_op_def(function.signature)
        for function in rest.library.function
    }
    functions = [decode_function(proto, library, implied) for proto in rest.library.function]
    producer = rest.versions.producer
    rest.ClearField("node")
    if rest.HasField("library"):
        rest.library.ClearField("function")
    if rest.HasField("versions"):
        rest.versions.ClearField("producer")
    extra = rest.SerializeToString(deterministic=True)
    return Graph(index_nodes(nodes), {f.name: f for f in functions}, producer, extra)


def check_consumer(versions: VersionDef, own: int, what: str) -> None:
    """A file may say that an older reader would misunderstand it."""
    if versions.min_consumer > own:
        raise UnimplementedError(
            f"{what} needs a reader of version {versions.min_consumer} or later, and tfhost reads "
            f"version {own}; upgrade tfhost, or export it with an older TensorFlow"
        )
    if own in versions.bad_consumers:
        raise UnimplementedError(f"{what} says that version {own}, which tfhost reads, misreads it")


def declared_shape(placeholder: Node, producer: int) -> tuple[int | None, ...] | None:
    """The shape that a placeholder accepts, in a graph of this producer version."""
    attr = placeholder.attrs.get("shape")
    shape = attr.dims if isinstance(attr, ShapeAttr) else None
    is_legacy = placeholder.op == "Placeholder" and producer <= LAST_PRODUCER_WITHOUT_SCALAR_SHAPES
    return None if is_legacy and shape == () else shape


def _decode_node(
    proto: NodeDef, implied: ImpliedBytes, parse_input: Callable[[str], Ref] = Ref.parse
) -> Node:
    name, op, device = proto.name, proto.op, proto.device
    if not name or not op:
        raise InvalidArgumentError(f"node {name!r} has no op" if name else "a node has no name")
    try:
        stored = proto.attr
        attrs = {key: decode_attr(stored[key], implied) for key in stored}
    except Error as error:
        raise error.within(f"node {name!r} ({op})") from None
    defaulted = fill_defaults(find_signature(op), attrs)
    sources = list(proto.input)
    inputs = tuple([parse_input(text) for text in sources if text[:1] != "^"])
    controls = tuple([text[1:] for text in sources if text[:1] == "^"])
    for known in ("name", "op", "input", "device", "attr"):
        proto.ClearField(known)
    return Node(name, op, inputs, attrs, controls, device, defaulted, proto.SerializeToString())


def decode_function(
    proto: FunctionDef, library: Mapping[str, OpSignature], implied: ImpliedBytes | None = None
) -> Function:
    """`library` has the signatures of the functions that the body may use as ops."""
    name = proto.signature.name
    try:
        return _decode_function(proto, library, implied or ImpliedBytes())
    except Error as error:
        raise error.within(f"function {name!r}") from None


def _decode_function(
    proto: FunctionDef, library: Mapping[str, OpSignature], implied: ImpliedBytes
) -> Function:
    args = [
        make_argument(arg.name, index, dtypes.without_reference(arg.type))
        for index, arg in enumerate(proto.signature.input_arg)
    ]
    # Ports depend on the producer's attributes, so inputs are held as text until all are decoded.
    body = index_nodes([*args, *(_decode_node(node, implied, Ref) for node in proto.node_def)])
    unknown_outputs: dict[str, list[str]] = {}

    def resolve(text: str) -> Ref:
        name, _, output = text.partition(":")
        source = body.get(name)
        if source is None:
            raise InvalidArgumentError(f"the input {text!r} is missing")
        if source.op == "_Arg":
            return Ref(name)
        output = output if ":" in output else f"{output}:0"
        names = _output_names(source, library)
        if names is None:
            names = unknown_outputs.setdefault(name, [])
            if output not in names:
                names.append(output)
        if output not in names:
            raise InvalidArgumentError(f"{source} has no output {output!r}")
        return Ref(name, names.index(output))

    for output in proto.signature.output_arg:
        if output.name not in proto.ret:
            raise InvalidArgumentError(f"no value is given for the result {output.name!r}")
    results = tuple(resolve(proto.ret[output.name]) for output in proto.signature.output_arg)
    inputs = {name: tuple([resolve(ref.node) for ref in n.inputs]) for name, n in body.items()}
    # Nothing else has seen these nodes yet, and copying each would take a sixth of a model's load.
    for name, node in body.items():
        object.__setattr__(node, "inputs", inputs[name])
    for name, outputs in unknown_outputs.items():
        object.__setattr__(body[name], "output_names", tuple(outputs))
    control_results = dict(sorted(proto.control_ret.items()))
    for known in ("node_def", "ret", "control_ret"):
        proto.ClearField(known)
    # A copy, which does not keep the whole parsed file alive.
    header = FunctionDef.FromString(proto.SerializeToString())
    names = tuple(arg.name for arg in args)
    return Function(header.signature.name, names, results, body, header, control_results)


def _output_names(node: Node, library: Mapping[str, OpSignature]) -> list[str] | None:
    signature = library.get(node.op) or find_signature(node.op)
    if signature is None:
        return None
    return [
        f"{arg.name}:{position}"
        for arg in signature.outputs
        for position in range(len(arg.dtypes(node.attrs)) if arg.is_list else 1)
    ]


def encode_node(
    node: Node, name_input: Callable[[Ref], str] = str, *, with_defaults: bool = False
) -> NodeDef:
    proto = NodeDef.FromString(node.extra)
    proto.name, proto.op, proto.device = node.name, node.op, node.device
    proto.input.extend([*map(name_input, node.inputs), *(f"^{name}" for name in node.controls)])
    signature = find_signature(node.op)
    defaults = signature.defaults if signature else {}
    for key, value in ({**defaults, **node.attrs} if with_defaults else node.attrs).items():
        if isinstance(value, np.ndarray):
            if with_defaults or value is not defaults.get(key):
                encode_tensor(value, proto.attr[key].tensor, node.attrs.get("dtype"))
        elif with_defaults or key not in node.defaulted or value != defaults.get(key):
            encode_attr(value, proto.attr[key])
    return proto


def encode_function(
    function: Function, library: Mapping[str, OpSignature], *, with_defaults: bool = False
) -> FunctionDef:
    def name_input(ref: Ref) -> str:
        source = function.nodes.get(ref.node)
        if source is not None and source.op == "_Arg":
            return ref.node
        names = source and (source.output_names or _output_names(source, library))
        if not names or ref.port >= len(names):
            raise InvalidArgumentError(f"function {function.name!r} has no tensor {str(ref)!r}")
        return f"{ref.node}:{names[ref.port]}"

    proto = FunctionDef()
    proto.CopyFrom(function.header)
    proto.signature.name = function.name
    proto.node_def.extend(
        encode_node(node, name_input, with_defaults=with_defaults)
        for node in function.nodes.values()
        if node.op != "_Arg"
    )
    for output, ref in zip(proto.signature.output_arg, function.results, strict=True):
        proto.ret[output.name] = name_input(ref)
    proto.control_ret.update(function.control_results)
    return proto


def serialize_graph(graph: Graph, *, with_defaults: bool = False) -> bytes:
    """`with_defaults` spells out every attribute, as plugins expect."""
    return b"".join(serialize_in_pieces(graph, with_defaults=with_defaults))


def serialize_in_pieces(graph: Graph, *, with_defaults: bool = False) -> Iterator[bytes]:
    """The binary GraphDef a node at a time, so that a save holds no second copy of the weights."""
    total = 0
    for piece in _pieces(graph, with_defaults):
        total += len(piece)
        check_message_size(total)
        yield piece


def _pieces(graph: Graph, with_defaults: bool) -> Iterable[bytes]:
    for node in graph.nodes.values():
        value = node.attrs.get("value")
        if isinstance(value, np.ndarray) and any(value.strides):
            check_message_size(value.nbytes)
            if node.op == "Const" and value.nbytes > _LARGE_BYTES and value.dtype != object:
                yield from _large_constant(node, value)
                continue
        data = encode_node(node, with_defaults=with_defaults).SerializeToString(deterministic=True)
        yield _NODE_TAG + varint(len(data))
        yield data
    rest = GraphDef.FromString(graph.extra)
    if graph.producer:
        rest.versions.producer = graph.producer
    library = {name: function.signature for name, function in graph.functions.items()}
    for function in graph.functions.values():
        rest.library.function.append(
            encode_function(function, library, with_defaults=with_defaults)
        )
    yield rest.SerializeToString(deterministic=True)


def _large_constant(node: Node, value: Array) -> Iterator[bytes]:
    """The content is the last field of each message around it, so only their sizes are needed."""
    attrs = {key: each for key, each in node.attrs.items() if key != "value"}
    bare = encode_node(dataclasses.replace(node, attrs=attrs))
    tensor = TensorProto(dtype=(attrs.get("dtype") or dtypes.from_numpy(value.dtype)).number)  # type: ignore[arg-type]
    encode_shape(value.shape, tensor.tensor_shape)
    key = field_header(1, len("value")) + b"value"
    befores = (
        b"",
        bare.SerializeToString(deterministic=True),
        key,
        b"",
        tensor.SerializeToString(),
    )
    head = b""
    for before, number in reversed(list(zip(befores, (1, *_CONTENT_PATH), strict=True))):
        head = before + field_header(number, len(head) + value.nbytes) + head
    yield head
    yield from byte_chunks(value)


def encode_graph(graph: Graph) -> GraphDef:
    return GraphDef.FromString(serialize_graph(graph))
