"""A TF2 model's Python functions, such as `.serve`, which are optimized with its signatures.

Each becomes a call in the main graph before the passes run, and a function again afterwards.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace

from tfhost.graph import Function, Graph, Node, Ref, make_node, objects, traits
from tfhost.graph.dtypes import DType, from_number, resource
from tfhost.graph.effects import Effects
from tfhost.graph.interface import find_tensor
from tfhost.graph.model import ModelDef, SignatureDef
from tfhost.graph.protos.model_pb2 import SavedObjectGraph
from tfhost.graph.restoring import Stored, with_restores
from tfhost.graph.structure import make_argument, make_function
from tfhost.graph.tensors import Shape, decode_shape, encode_shape
from tfhost.graph.traces import call_nodes
from tfhost.graph.traversal import called_functions
from tfhost.optimize.passes.prune import needed_nodes
from tfhost.optimize.verify.saved import Expectation
from tfhost.rewrite.names import Names


@dataclass(frozen=True)
class Endpoint:
    """The main graph's tensors for a traced function's arguments and results."""

    inputs: tuple[Ref, ...]
    outputs: tuple[Ref, ...]
    # The call, if it has no results to wait for its effects.
    targets: tuple[str, ...] = ()


@dataclass
class Endpoints:
    # Whether the user wants less than the whole model: one signature, or smaller weights.
    is_narrowed: bool
    by_trace: dict[str, Endpoint] = field(default_factory=dict)
    # The tensor for each captured object.
    captures: dict[int, Ref] = field(default_factory=dict)
    # The captured tables and assets. The passes must keep them, as they do a fed tensor.
    resources: list[Ref] = field(default_factory=list)
    # Public functions that could not be optimized, and stay as they were.
    untouched: list[str] = field(default_factory=list)
    # The signatures that were added to verify the functions by.
    signatures: list[str] = field(default_factory=list)


def add_endpoints(
    model: ModelDef, keys: Mapping[int, str], *, has_one_signature: bool, is_lossy: bool
) -> tuple[ModelDef, Endpoints]:
    """`keys` are the checkpoint keys of the model's variable objects."""
    assert model.origin
    saved = objects.parse_objects(model.origin.objects)
    builder = _Builder(model, saved, keys, Endpoints(has_one_signature or is_lossy))
    builder.add_signatures()
    for path, trace, is_keras in _public_traces(saved, model):
        is_wanted = not has_one_signature or path.startswith("signatures.")
        if trace in builder.found.by_trace or not is_wanted:
            continue
        # A function that trains would keep every weight from being frozen.
        if not ((is_keras or is_lossy) and _has_effects(model.graph, trace)):
            builder.add_call(path, trace)
    return builder.finish(), builder.found


def through_functions(
    written: ModelDef,
    keys: Mapping[int, str],
    endpoints: Mapping[str, Endpoint],
    expectations: Iterable[Expectation],
) -> tuple[ModelDef, list[Expectation]]:
    """A written model with calls of the functions that tf.saved_model.load uses, and their runs.

    `endpoints` are those that were optimized, by the names that their functions were given.
    """
    assert written.origin
    saved = objects.parse_objects(written.origin.objects)
    builder = _Builder(written, saved, keys, Endpoints(is_narrowed=False))
    calls, runs = builder.found.by_trace, []
    traces = {
        (frozenset(each.inputs), frozenset(each.outputs)): trace
        for trace, each in endpoints.items()
    }
    for run in (each for each in expectations if each.fetches):
        trace = traces.get((frozenset(run.feeds), frozenset(run.fetches.values())), "")
        if trace not in calls:
            builder.add_call(trace, trace)
        if trace not in calls:
            # Only the main graph has tables. The later runs may depend on this one's effects.
            break
        old, new = endpoints[trace], calls[trace]
        inputs = dict(zip(old.inputs, new.inputs, strict=True))
        outputs = dict(zip(old.outputs, new.outputs, strict=True))
        feeds = {inputs[ref]: value for ref, value in run.feeds.items()}
        fetches = {key: outputs[ref] for key, ref in run.fetches.items()}
        runs.append(replace(run, feeds=feeds, fetches=fetches))
    return builder.finish(), runs


def _signature_traces(saved: SavedObjectGraph) -> dict[str, str]:
    maps = [saved.nodes[c.node_id] for c in saved.nodes[0].children if c.local_name == "signatures"]
    return {
        child.local_name: trace
        for each in maps
        for child in each.children
        for trace in objects.traces_of(saved.nodes[child.node_id])
    }


def _public_traces(saved: SavedObjectGraph, model: ModelDef) -> Iterator[tuple[str, str, bool]]:
    """Each with its path, and whether it is Keras 2's, which traces every layer several times."""
    for name, trace in _signature_traces(saved).items():
        if name in model.signatures:
            yield f"signatures.{name}", trace, False
    for path, number, is_keras in objects.public_functions(saved):
        yield from ((path, trace, is_keras) for trace in objects.traces_of(saved.nodes[number]))


def _has_effects(graph: Graph, trace: str) -> bool:
    called = called_functions([Node("", trace)], graph.functions)
    nodes = (node for function in called for node in function.nodes.values())
    return Effects({each.name: each for each in called}).first_unrepeatable(nodes) is not None


class _Builder:
    def __init__(
        self, model: ModelDef, saved: SavedObjectGraph, keys: Mapping[int, str], found: Endpoints
    ) -> None:
        self._model, self._saved, self._keys, self.found = model, saved, keys, found
        self._nodes, self._names = dict(model.graph.nodes), Names(model.graph.nodes)
        self._signatures = dict(model.signatures)
        self._restores: dict[str, Stored] = {}
        found.captures = objects.captured_tensors(model.graph, saved)

    def add_signatures(self) -> None:
        """The main graph calls these already."""
        graph = self._model.graph
        used = {x.ref.node for each in self._signatures.values() for x in each.outputs.values()}
        for trace, call in objects.calls_of_traces(graph, self._saved):
            if call.name in used:
                self._add(trace, call, tuple(map(call.output, range(len(call.attrs["Tout"])))))
                self._add_wrapped(graph.functions[trace], call)

    def _add_wrapped(self, wrapper: Function, call: Node) -> None:
        """A signature only passes its arguments to a Python function, so they can share nodes."""
        work = [x for x in wrapper.nodes.values() if x.op not in ("_Arg", "Identity", "NoOp")]
        if len(work) != 1 or work[0].op not in traits.CALL:
            return
        inner, trace = work[0], work[0].attrs["f"].name
        arguments = dict(zip(map(Ref, wrapper.args), call.inputs, strict=True))
        results = {}
        for port, ref in enumerate(wrapper.results):
            while wrapper.nodes[ref.node].op == "Identity":
                ref = wrapper.nodes[ref.node].inputs[0]
            results[ref] = call.output(port)
        outputs = list(map(inner.output, range(len(inner.attrs["Tout"]))))
        is_plain = arguments.keys() >= set(inner.inputs) and results.keys() >= set(outputs)
        if is_plain and outputs and trace in self._saved.concrete_functions:
            passed = replace(call, inputs=tuple(arguments[ref] for ref in inner.inputs))
            self._add(trace, passed, tuple(results[ref] for ref in outputs))

    def _add(self, trace: str, call: Node, outputs: tuple[Ref, ...]) -> None:
        bound = self._saved.concrete_functions[trace].bound_inputs
        inputs = call.inputs[: len(call.inputs) - len(bound)]
        endpoint = Endpoint(inputs, outputs, () if outputs else (call.name,))
        self.found.by_trace.setdefault(trace, endpoint)
        for number in bound:
            if self._saved.nodes[number].WhichOneof("kind") in ("resource", "asset"):
                self.found.resources.append(self.found.captures[number])

    def add_call(self, path: str, trace: str) -> None:
        function = self._model.graph.functions.get(trace)
        if function is None or trace not in self._saved.concrete_functions:
            return
        bound = self._saved.concrete_functions[trace].bound_inputs
        given, returned = function.signature.input_dtypes({}), function.signature.output_dtypes({})
        own = given[: len(given) - len(bound)]
        captures = [ref for number in bound if (ref := self._capture(number))]
        if len(captures) < len(bound) or any(dtype.is_handle for dtype in (*own, *returned)):
            self.found.untouched.append(trace)
            return
        shapes = [_argument_shape(function, index) for index in range(len(own))]
        names = map(self._names.fresh, itertools.repeat("endpoint/call"))
        *placeholders, call = call_nodes(function, shapes, captures, names)
        self._nodes.update((node.name, node) for node in (*placeholders, call))
        inputs = dict(zip(function.args, map(Node.output, placeholders), strict=False))
        outputs = tuple(map(call.output, range(len(returned))))
        self._add(trace, call, outputs)

        graph = Graph(self._nodes)
        name = Names(self._signatures).fresh(f"{path}()")
        self._signatures[name] = SignatureDef(
            {key: find_tensor(graph, ref) for key, ref in inputs.items()},
            {f"output_{ref.port}": find_tensor(graph, ref) for ref in outputs},
        )
        self.found.signatures.append(name)

    def _capture(self, number: int) -> Ref | None:
        captures, node = self.found.captures, self._saved.nodes[number]
        if number in captures:
            return captures[number]
        assets = list(self._model.assets)
        if number in self._keys:
            dtype, shape = from_number(node.variable.dtype), decode_shape(node.variable.shape)
            name = self._names.fresh("endpoint/variable")
            handle = make_node("VarHandleOp", name, dtype=dtype, shape=shape, shared_name=name)
            self._nodes[name], self._restores[name] = handle, Stored(self._keys[number])
            captures[number] = handle.output()
        elif node.constant.operation in self._nodes:
            captures[number] = Ref(node.constant.operation)
        elif node.HasField("asset") and 0 <= node.asset.asset_file_def_index < len(assets):
            captures[number] = assets[node.asset.asset_file_def_index]
        return captures.get(number)

    def finish(self) -> ModelDef:
        graph = replace(self._model.graph, nodes=self._nodes)
        model = replace(self._model, graph=graph, signatures=self._signatures)
        if self._restores and model.origin:
            return with_restores(model, self._restores, model.origin.checkpoint)
        return model


def _argument_shape(function: Function, index: int) -> Shape:
    attrs = function.header.attr
    shapes = attrs["_input_shapes"].list.shape if "_input_shapes" in attrs else ()
    return decode_shape(shapes[index]) if index < len(shapes) else None


def as_function(
    graph: Graph, endpoint: Endpoint, original: Function, name: str, captured: Mapping[Ref, int]
) -> tuple[Function, list[int]]:
    """The endpoint's part of the graph as a function, and the objects that it captures."""
    cut = {*endpoint.inputs, *captured}
    roots = [*(ref.node for ref in endpoint.outputs if ref not in cut), *endpoint.targets]
    needed = needed_nodes(graph.nodes, roots, cut)
    body = [node for node in needed.values() if node.output() not in cut]
    used = {*endpoint.outputs, *(ref for node in body for ref in node.inputs)}
    captures = [ref for ref in captured if ref in used]

    names = Names(node.name for node in body)
    wanted = [*original.args[: len(endpoint.inputs)], *["capture"] * len(captures)]
    sources = [*endpoint.inputs, *captures]
    args = [
        make_argument(names.fresh(wanted[index]), index, _dtype(graph, ref))
        for index, ref in enumerate(sources)
    ]
    moved = {ref: arg.output() for ref, arg in zip(sources, args, strict=True)}
    inside = {node.name for node in body}
    nodes = [
        replace(
            node,
            inputs=tuple(moved.get(ref, ref) for ref in node.inputs),
            controls=tuple(each for each in node.controls if each in inside),
            attrs={key: value for key, value in node.attrs.items() if key != "_class"},
        )
        for node in body
    ]
    results = []
    outputs = zip(original.signature.outputs, original.results, endpoint.outputs, strict=True)
    for output, old, ref in outputs:
        dtype, shapes = _dtype(graph, ref), original.nodes[old.node].attrs.get("_output_shapes")
        hints = {"_output_shapes": shapes[old.port : old.port + 1]} if shapes else {}
        result = make_node(
            "Identity", names.fresh("result"), [moved.get(ref, ref)], T=dtype, **hints
        )
        nodes.append(result)
        results.append((output.name, result.output(), dtype))

    function = make_function(name, [*args, *nodes], results, endpoint.targets)
    header = function.header
    header.signature.is_stateful = original.signature.is_stateful or bool(captures)
    for key in original.header.attr.keys() - {"_input_shapes"}:
        header.attr[key].CopyFrom(original.header.attr[key])
    for index, ref in enumerate(sources):
        is_input = index < len(endpoint.inputs)
        shape = _argument_shape(original, index) if is_input else ()
        encode_shape(shape, header.attr["_input_shapes"].list.shape.add())
        if is_input and index in original.header.arg_attr:
            header.arg_attr[index].CopyFrom(original.header.arg_attr[index])
        elif (source := graph.nodes[ref.node]).op == "VarHandleOp":
            handle = header.signature.input_arg[index].handle_data.add()
            handle.dtype = source.attrs["dtype"].number
            encode_shape(source.attrs["shape"].dims, handle.shape)
    return function, [captured[ref] for ref in captures]


def _dtype(graph: Graph, ref: Ref) -> DType:
    """Only a captured resource, such as a tokenizer, can come from an op that is not known."""
    return find_tensor(graph, ref).dtype or resource
