"""Graphs that are nearly one that a pass has changed, and which it may have to treat otherwise."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from tfhost.conformance.graph.samples import EFFECT, FLOAT, Sample, effect_nodes
from tfhost.graph import Graph, Node, Ref, dtypes, make_constant, make_node, traits
from tfhost.graph.dtypes import DType
from tfhost.graph.interface import output_dtypes
from tfhost.graph.protos.graph_pb2 import NodeDef
from tfhost.graph.structure import make_argument, make_function
from tfhost.graph.traversal import op_names
from tfhost.optimize.boundary import renamed

BALLAST_BYTES = 400_000
_MOST_NODES = 6
_MANY = 1 << 20  # Past the size at which a kernel starts to use threads.
_OTHER_STRINGS = {"SAME": "VALID", "NHWC": "NCHW"}


def touched(before: Graph, after: Graph) -> list[Node]:
    """The nodes that a pass has removed, rewired or given another op."""
    return [
        node
        for name, node in before.nodes.items()
        if (new := after.nodes.get(name)) is None or (new.op, new.inputs) != (node.op, node.inputs)
    ]


def variations(sample: Sample, result: Graph) -> Iterator[Sample]:
    """Some cannot run, and those prove nothing."""
    if any(node.op in traits.DATAFLOW for node in sample.graph.nodes.values()):
        return  # Nothing inside a frame can be fed or fetched.
    nodes = touched(sample.graph, result)
    # A pass may have judged by a constant that it then left in the graph.
    read = {ref.node for node in nodes for ref in node.inputs}
    nodes += [n for n in sample.graph.nodes.values() if n.name in read and not n.inputs]
    nodes = list({node.name: node for node in nodes}.values())
    for node in [node for node in nodes if node.inputs][-_MOST_NODES:]:
        yield from _other_uses(sample, node)
        yield from () if sample.is_users else _other_operands(sample, node)
    if not sample.is_users:
        for node in [node for node in nodes if not node.inputs][:_MOST_NODES]:
            yield from _other_values(sample, node)
        yield from _other_forms(sample)
        if op_names(result) - op_names(sample.graph):
            yield from _other_inputs(sample)


def _vary(
    sample: Sample,
    how: str,
    nodes: Iterable[Node] = (),
    fetches: Iterable[Ref] = (),
    feeds: Mapping[Ref, Any] | None = None,
) -> Sample:
    edited = {**sample.graph.nodes, **{node.name: node for node in nodes}}
    return replace(
        sample.with_graph(replace(sample.graph, nodes=edited)),
        name=f"{sample.name}, {how}",
        fetches=tuple(dict.fromkeys((*sample.fetches, *fetches))),
        feeds={**sample.feeds, **(feeds or {})},
    )


def _type_of(graph: Graph, ref: Ref) -> DType | None:
    types = output_dtypes(graph, graph.nodes[ref.node]) or []
    return types[ref.port] if ref.port < len(types) and not types[ref.port].is_handle else None


def _other_uses(sample: Sample, node: Node) -> Iterator[Sample]:
    name, dtype = node.name, _type_of(sample.graph, node.output())
    zero, variable, effect = effect_nodes()
    if dtype:
        if node.output() not in sample.fetches:
            yield _vary(sample, f"with {name} fetched too", fetches=[node.output()])
        reader = make_node("IdentityN", "check/reader", [node.output()], T=[dtype])
        yield _vary(sample, f"with one more consumer of {name}", [reader], [reader.output()])
    if dtype is FLOAT and not sample.is_users and node.output() not in sample.fetches:
        value = np.arange(16, dtype=np.float32).reshape(4, 4) / 8 - 1
        yield _vary(sample, f"with {name} fed", feeds={node.output(): value})
    waiter = make_node("IdentityN", "check/waiter", [zero.name], controls=[name], T=[FLOAT])
    yield _vary(sample, f"with a node that waits for {name}", [zero, waiter], [waiter.output()])
    waiting = replace(node, controls=(*node.controls, EFFECT))
    yield _vary(sample, f"with {name} waiting for an assignment", [zero, variable, effect, waiting])


def _other_operands(sample: Sample, node: Node) -> Iterator[Sample]:
    name, inputs = node.name, node.inputs
    if len(inputs) == 2 and _type_of(sample.graph, inputs[0]) is _type_of(sample.graph, inputs[1]):
        yield _vary(sample, f"with {name}'s inputs swapped", [replace(node, inputs=inputs[::-1])])
    for index, ref in enumerate(inputs[:2]):
        if _type_of(sample.graph, ref) is not FLOAT:
            continue
        # Both read one node, so a pass that drops or ignores the port takes one for the other.
        decoy = make_node("Cos", "check/decoy", [ref], T=FLOAT)
        pair = make_node("IdentityN", "check/pair", [decoy.output(), ref], T=[FLOAT, FLOAT])
        rewired = replace(node, inputs=(*inputs[:index], pair.output(1), *inputs[index + 1 :]))
        others = [
            replace(n, inputs=tuple(pair.output(0) if r == ref else r for r in n.inputs))
            for n in sample.graph.nodes.values()
            if ref in n.inputs and n is not node
        ]
        how = f"with input {index} of {name} a second output"
        yield _vary(sample, how, [decoy, pair, rewired, *others])
    for key, value in node.attrs.items():
        if (other := _other_attribute(key, value)) is not None:
            attrs, defaulted = {**node.attrs, key: other}, node.defaulted - {key}
            edited = replace(node, attrs=attrs, defaulted=defaulted)
            yield _vary(sample, f"with {key}={other!r} on {name}", [edited])


def _other_attribute(key: str, value: object) -> object:
    if isinstance(value, bool):
        return not value
    if isinstance(value, float):
        return float(np.float32(value + 0.25))
    if key in ("strides", "dilations"):
        return 1, 2, 2, 1
    return _OTHER_STRINGS.get(value) if isinstance(value, str) else None


def _other_values(sample: Sample, node: Node) -> Iterator[Sample]:
    name, ref = node.name, node.output()
    value = node.attrs.get("value", sample.feeds.get(ref))
    if value is None or value.dtype != np.float32:
        return

    def as_input(how: str, fed: Any, shape: Any) -> Sample:
        placeholder = make_node("Placeholder", name, dtype=FLOAT, shape=shape)
        return _vary(sample, f"with {name} {how}", [placeholder], feeds={ref: np.asarray(fed)})

    first = value.flat[0]
    if node.op != "Const":
        yield as_input("of unknown shape", value, None)
        for other in (first, value[0], value[..., :1], value[None]) if value.ndim else ():
            yield as_input(f"of shape {list(other.shape)}", other, other.shape)
        return
    yield as_input("a placeholder", value + np.float32(0.5), value.shape)
    feeds = {ref: np.asarray(value + np.float32(0.5))}
    yield _vary(sample, f"with {name} fed", feeds=feeds)
    default = make_constant("check/default", value)
    optional = make_node(
        "PlaceholderWithDefault", name, [default.name], dtype=FLOAT, shape=value.shape
    )
    yield _vary(sample, f"with {name} fed in place of a default", [default, optional], feeds=feeds)
    constants = {
        "a little larger": value + np.float32(0.03),
        "negative": -value - np.float32(0.75),
        "a vector": first + np.arange(4, dtype=np.float32),
        "of a higher rank": np.full((2, 1, 1), first),
        "of the shape [1, 1, 1]": np.full((1, 1, 1), first),
        "a scalar": first,
    }
    for how, other in constants.items():
        yield _vary(sample, f"with {name} {how}", [make_constant(name, other)])


def _other_forms(sample: Sample) -> Iterator[Sample]:
    graph = sample.graph
    for dtype in map(dtypes.as_dtype, ("float64", "float16", "int32")):
        feeds = {ref: _cast(value, dtype) for ref, value in sample.feeds.items()}
        nodes = [
            replace(node, attrs={key: _cast(value, dtype) for key, value in node.attrs.items()})
            for node in graph.nodes.values()
        ]
        yield _vary(sample, f"in {dtype}", nodes, feeds=feeds)

    backwards = replace(graph, nodes=dict(reversed(list(graph.nodes.items()))))
    yield _vary(sample.with_graph(backwards), "with its nodes in reverse order")
    for how, order in [("later", list(graph.nodes)), ("earlier", list(backwards.nodes))]:
        # Longer than one byte can count, too.
        names = {name: "scope/" * 22 + "n" * (n + 1) for n, name in enumerate(order)}
        moved = replace(
            sample,
            model=renamed(sample.model, names),
            feeds={Ref(names[ref.node]): value for ref, value in sample.feeds.items()},
            fetches=tuple(Ref(names[ref.node], ref.port) for ref in sample.fetches),
        )
        yield _vary(moved, f"with long names that start the {how} ones")

    copies = renamed(sample.model, {n.name: f"{n.name}_1" for n in graph.nodes.values()})
    fed = {Ref(f"{ref.node}_1"): -value for ref, value in sample.feeds.items()}
    fetched = [Ref(f"{ref.node}_1", ref.port) for ref in sample.fetches]
    yield _vary(sample, "twice", copies.graph.nodes.values(), fetched, fed)
    yield _in_function(sample)
    yield with_ballast(sample)
    yield _vary(replace(sample, other_encoding=True), "with its constants in their other encoding")


def _other_inputs(sample: Sample) -> Iterator[Sample]:
    """For the kernels that a pass brings, which have no reference of their own."""
    # Rounding errors grow with the inputs, so this looks only for an overflow or a lost clamp.
    large = {ref: np.asarray(value * np.float32(25)) for ref, value in sample.feeds.items()}
    yield _vary(replace(sample, tolerance=0.02), "on large values", feeds=large)

    for node in sample.graph.nodes.values():
        if node.op == "Transpose" or node.attrs.get("transpose_b"):
            return  # Rows times rows would fill the memory.
    random = np.random.default_rng(0)
    feeds = {
        ref: random.standard_normal((_MANY // value[0].size + 3, *value.shape[1:]), np.float32)
        for ref, value in sample.feeds.items()
        if value.ndim > 1
    }
    inputs = [
        make_node("Placeholder", r.node, dtype=FLOAT, shape=v.shape) for r, v in feeds.items()
    ]
    yield _vary(sample, "on a million elements", inputs, feeds=feeds)


def _cast(value: Any, dtype: DType) -> Any:
    if isinstance(value, np.ndarray) and value.dtype == np.float32:
        return np.asarray(value * (3 if dtype.is_integer else 1)).astype(dtype.numpy)
    return dtype if value is FLOAT else value


def _in_function(sample: Sample) -> Sample:
    inputs = [sample.graph.nodes[ref.node] for ref in sample.feeds]
    arguments = {node.name: make_argument(node.name, n, FLOAT) for n, node in enumerate(inputs)}
    body = {**sample.graph.nodes, **arguments}.values()
    function = make_function("check_function", body, [("result", sample.fetches[0], FLOAT)])
    call = make_node(
        "PartitionedCall",
        "call",
        sample.feeds,
        Tin=[FLOAT] * len(inputs),
        Tout=[FLOAT],
        f=function.name,
    )
    called = sample.with_graph(Graph.of([*inputs, call], [function]))
    return _vary(replace(called, fetches=(call.output(),)), "inside a function")


def with_ballast(sample: Sample) -> Sample:
    """With things that the pass has no business with: weights, a device, debug information."""
    weights = np.arange(BALLAST_BYTES // 4, dtype=np.float32)
    debugging = NodeDef(experimental_debug_info={"original_node_names": ["old"]})
    bystander = replace(
        make_constant("check/weights", weights, device="/device:CPU:0"),
        extra=debugging.SerializeToString(),
    )
    function = make_function(
        "check_identity", [make_argument("a", 0, FLOAT)], [("b", Ref("a"), FLOAT)]
    )
    call = make_node(
        "PartitionedCall",
        "check/call",
        [bystander.name],
        Tin=[FLOAT],
        Tout=[FLOAT],
        f=function.name,
    )
    graph = replace(sample.graph, functions={**sample.graph.functions, function.name: function})
    fetches = [bystander.output(), call.output()]
    return _vary(sample.with_graph(graph), "beside other nodes", [bystander, call], fetches)
