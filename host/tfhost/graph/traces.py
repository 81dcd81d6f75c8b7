"""A SavedModel's traced functions, and the nodes that call one from the model's main graph."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from inspect import Parameter
from inspect import Signature as Parameters
from typing import Any

import numpy as np

from tfhost.errors import DataLossError, NotFoundError, UnimplementedError
from tfhost.graph import nest, objects
from tfhost.graph.attrs import FunctionAttr
from tfhost.graph.interface import find_tensor
from tfhost.graph.model import ModelDef, SignatureDef, TensorInfo
from tfhost.graph.protos.model_pb2 import SavedObjectGraph
from tfhost.graph.restoring import saved_resources
from tfhost.graph.specs import CompositeSpec, TensorSpec
from tfhost.graph.structure import Function, Graph, Node, Ref, make_constant, make_node
from tfhost.graph.structured import decode_parameters, decode_value, describe, leaves_by_path
from tfhost.graph.tensors import Shape
from tfhost.graph.traversal import suggestions


@dataclass(frozen=True, eq=False)
class Slot:
    """A tensor among a function's arguments or results, with a key for each of its parts."""

    spec: TensorSpec | CompositeSpec
    keys: tuple[str, ...]

    @property
    def parts(self) -> dict[str, TensorSpec | None]:
        specs = self.spec.parts if isinstance(self.spec, CompositeSpec) else (self.spec,)
        return dict(zip(self.keys, specs, strict=True))


class Trace:
    """One way that a Python function was traced. `arguments` and `results` are nests of slots."""

    def __init__(self, saved: SavedObjectGraph, name: str, parameters: Parameters | None) -> None:
        self.name = name
        proto = saved.concrete_functions[name]
        self.input_signature: Any = decode_value(proto.canonicalized_input_signature) or ((), {})
        self.output_signature = decode_value(proto.output_signature)
        self.parameters, self.arguments, self.inputs = _name_arguments(
            self.input_signature, parameters
        )
        names = [_output_name(path) for path, _ in leaves_by_path(self.output_signature)]
        self.results = _with_slots(self.output_signature, names)
        self.outputs = _parts(self.results)

    def __str__(self) -> str:
        given = nest.map_leaves(lambda x: x.spec if isinstance(x, Slot) else x, self.arguments)
        return ", ".join(f"{name}={describe(value)}" for name, value in given.items())

    @property
    def fixed(self) -> dict[str, Any]:
        """The arguments that hold no tensor: it serves only for these values of them."""
        return {name: value for name, value in self.arguments.items() if not _parts(value)}


def by_parameter(parameters: Parameters, args: Any, kwargs: Any) -> dict[str, Any]:
    """The arguments by name, with the defaults. Raises TypeError as a call would."""
    bound = parameters.bind_partial(*args, **kwargs)
    bound.apply_defaults()
    named: dict[str, Any] = {}
    for name, value in bound.arguments.items():
        kind = parameters.parameters[name].kind
        if kind is Parameter.VAR_KEYWORD:
            named |= value
        elif kind is not Parameter.VAR_POSITIONAL or value:
            named[name] = value
    return named


_ANY_PARAMETERS = Parameters(
    [Parameter("args", Parameter.VAR_POSITIONAL), Parameter("kwargs", Parameter.VAR_KEYWORD)]
)


def _name_arguments(
    traced: Any, parameters: Parameters | None
) -> tuple[Parameters, dict[str, Any], dict[str, TensorSpec | None]]:
    """The function's own order of tensors is that of `traced`, and not that of their names."""
    leaves = nest.flatten(traced)
    try:
        args, kwargs = nest.pack(traced, (_Position(n) for n in range(len(leaves))))
    except (TypeError, ValueError):
        raise DataLossError("a function's arguments are recorded wrongly") from None
    try:
        named = by_parameter(parameters := parameters or _ANY_PARAMETERS, args, kwargs)
    except TypeError:
        named = by_parameter(parameters := _ANY_PARAMETERS, args, kwargs)
    paths = {x.index: path for path, x in leaves_by_path(named) if isinstance(x, _Position)}
    slots = _with_slots(leaves, ["/".join(map(str, paths[n])) for n in range(len(leaves))])
    arguments = nest.map_leaves(lambda x: slots[x.index] if isinstance(x, _Position) else x, named)
    return parameters, arguments, _parts(slots)


@dataclass(frozen=True)
class _Position:
    index: int


def _output_name(path: Sequence[Any]) -> str:
    """As TensorFlow names a signature's outputs."""
    first, *rest = path or [0]
    return "/".join([first if isinstance(first, str) else f"output_{first}", *map(str, rest)])


def _with_slots(structure: Any, names: Sequence[str]) -> Any:
    def slot(name: str, spec: Any) -> Any:
        if not isinstance(spec, CompositeSpec):
            return Slot(spec, (name,)) if isinstance(spec, TensorSpec) else spec
        parts = ("indices", "values", "dense_shape") if spec.kind == "sparse" else None
        return Slot(spec, tuple(f"{name}/{part}" for part in parts or range(len(spec.parts))))

    return nest.pack(structure, map(slot, names, nest.flatten(structure)))


def _parts(structure: Any) -> dict[str, TensorSpec | None]:
    slots = [leaf for leaf in nest.flatten(structure) if isinstance(leaf, Slot)]
    return {key: spec for slot in slots for key, spec in slot.parts.items()}


def call_nodes(
    function: Function, shapes: Sequence[Shape], captures: Sequence[Ref], names: Iterator[str]
) -> list[Node]:
    """A placeholder for each of the function's own arguments, and then the call."""
    given, returned = function.signature.input_dtypes({}), function.signature.output_dtypes({})
    inputs = [
        make_node("Placeholder", next(names), dtype=dtype, shape=shape)
        for dtype, shape in zip(given, shapes, strict=False)
    ]
    refs = [*(node.output() for node in inputs), *captures]
    attrs: dict[str, Any] = {"Tin": given, "Tout": returned, "f": FunctionAttr(function.name)}
    return [*inputs, make_node("StatefulPartitionedCall", next(names), refs, **attrs)]


class ModelObjects:
    """A model's object graph. `added` collects the nodes that its functions' calls need."""

    def __init__(self, model: ModelDef) -> None:
        self._model = model
        data = model.origin.objects if model.origin else b""
        self.saved = objects.parse_objects(data) if data else SavedObjectGraph(nodes=[{}])
        self.added: dict[str, Node] = {}
        taken = {name.partition("/")[0] for name in model.graph.nodes}
        self.scope = next(s for n in itertools.count() if (s := f"traced_{n}") not in taken)

    def traces(self, number: int) -> list[Trace]:
        """Empty unless the object is a function."""
        node = self.saved.nodes[number]
        bare = node.bare_concrete_function
        parameters = decode_parameters((bare if bare.ByteSize() else node.function).function_spec)
        if parameters is None and bare.argument_keywords:
            with suppress(ValueError):
                kind = Parameter.POSITIONAL_OR_KEYWORD
                parameters = Parameters([Parameter(name, kind) for name in bare.argument_keywords])
        names = [name for name in objects.traces_of(node) if name in self.saved.concrete_functions]
        return [Trace(self.saved, name, parameters) for name in names]

    def named_traces(self, path: str, number: int) -> dict[str, Trace]:
        """By the names that the command takes. The one traced with the defaults comes first."""

        def changed_defaults(trace: Trace) -> int:
            defaults = by_parameter(trace.parameters, (), {})
            return sum(repr(x) != repr(defaults.get(name, x)) for name, x in trace.fixed.items())

        traces = sorted(self.traces(number), key=changed_defaults)
        return {f"{path}#{n}" if n > 1 else path: trace for n, trace in enumerate(traces, 1)}

    def public_traces(self) -> dict[str, Trace]:
        return {
            name: trace
            for path, number, _ in objects.public_functions(self.saved)
            for name, trace in self.named_traces(path, number).items()
        }

    @cached_property
    def _tensors(self) -> dict[int, Ref]:
        captured = objects.captured_tensors(self._model.graph, self.saved)
        return saved_resources(self._model, self.saved) | captured

    def tensor(self, number: int) -> Ref:
        """What stands for a variable, table, asset or constant in the main graph."""
        node, assets = self.saved.nodes[number], list(self._model.assets)
        if node.HasField("asset") and 0 <= node.asset.asset_file_def_index < len(assets):
            return self._tensors.get(number, assets[node.asset.asset_file_def_index])
        if number in self._tensors:
            return self._tensors[number]
        if node.constant.operation in self._model.graph.nodes:
            return Ref(node.constant.operation)
        makers = [c.node_id for c in node.children if c.local_name == "_create_resource"]
        for trace in (trace for maker in makers for trace in self.traces(maker)):
            bound = self.saved.concrete_functions[trace.name].bound_inputs
            if not any(self.saved.nodes[n].HasField("resource") for n in bound):
                return self._call(trace, [])[-1].output()
        path = objects.object_paths(self.saved).get(number) or node.variable.name
        raise UnimplementedError(f"the model's graph does not restore the object {path!r}")

    def signature(self, trace: Trace) -> SignatureDef:
        """Adds a call of the trace. One with no results gives a constant once it has run."""
        shapes = [spec.shape if spec else None for spec in trace.inputs.values()]
        *inputs, call = self._call(trace, shapes)
        graph, types = Graph(self.added), call.attrs["Tout"]
        if len(types) < len(trace.outputs):
            raise DataLossError(f"the function {trace.name!r} has too few results")
        outputs = {
            key: TensorInfo(call.output(port), types[port], spec.shape if spec else None)
            for port, (key, spec) in enumerate(trace.outputs.items())
        }
        if not outputs:
            done = make_constant(f"{call.name}/done", np.True_, controls=[call.name])
            self.added[done.name] = done
            outputs["done"] = find_tensor(graph, done.name)
        infos = (find_tensor(graph, node.name) for node in inputs)
        return SignatureDef(dict(zip(trace.inputs, infos, strict=True)), outputs)

    def _call(self, trace: Trace, shapes: Sequence[Shape]) -> list[Node]:
        function = self._model.graph.functions.get(trace.name)
        bound = self.saved.concrete_functions[trace.name].bound_inputs
        if function is None or len(function.args) != len(shapes) + len(bound):
            raise DataLossError(f"the function {trace.name!r} does not match its record")
        names = (f"{self.scope}/{trace.name}/{n}" for n in itertools.count())
        nodes = call_nodes(function, shapes, list(map(self.tensor, bound)), names)
        self.added.update((node.name, node) for node in nodes)
        return nodes


def with_function(model: ModelDef, name: str | None) -> ModelDef:
    """The model with a signature for the function of this name, unless it has that signature.

    With no name and no signatures, that is `__call__`, or the only function.
    """
    has_objects = model.origin and model.origin.objects
    if not has_objects or name in model.signatures or (name is None and model.signatures):
        return model
    found = ModelObjects(model)
    traces = found.public_traces()
    if name is None and traces:
        paths = {each.partition("#")[0] for each in traces}
        name = paths.pop() if len(paths) == 1 else "__call__"
    if name is None:
        return model
    path = name.partition("#")[0]
    number = objects.find_object(found.saved, path.split("."))
    trace = None if number is None else found.named_traces(path, number).get(name)
    if trace is None:
        hint = suggestions(name, [*model.signatures, *traces])
        raise NotFoundError(f"the model has no signature or function {name!r}{hint}")
    signatures: Mapping[str, SignatureDef] = {**model.signatures, name: found.signature(trace)}
    return replace(model, graph=model.graph.joined(Graph(found.added)), signatures=signatures)
