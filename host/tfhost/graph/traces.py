"""A SavedModel's traced functions, and the nodes that call one from the model's main graph."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from inspect import Parameter
from inspect import Signature as Parameters
from typing import TYPE_CHECKING, Any

import numpy as np

from tfhost.errors import DataLossError, NotFoundError, UnimplementedError
from tfhost.graph import dtypes, nest, objects
from tfhost.graph.attrs import FunctionAttr, to_bytes
from tfhost.graph.checkpoint import Checkpoint
from tfhost.graph.interface import find_tensor
from tfhost.graph.model import ModelDef, SignatureDef, TensorInfo
from tfhost.graph.protos.model_pb2 import SavedObjectGraph
from tfhost.graph.restoring import Stored, restore_nodes, restored_tensors
from tfhost.graph.specs import CompositeSpec, TensorSpec
from tfhost.graph.structure import Function, Graph, Node, Ref, make_constant, make_node
from tfhost.graph.structured import decode_parameters, decode_value, describe, leaves_by_path
from tfhost.graph.tensors import Shape, decode_shape
from tfhost.graph.traversal import suggestions

if TYPE_CHECKING:
    from tfhost.fs.router import Router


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
    """A model's object graph. `added` collects the nodes that its functions' calls need.

    Those that are named in `restores` must run once, before any call.
    """

    def __init__(self, model: ModelDef, files: Router | None = None) -> None:
        self._model, self._files = model, files
        data = model.origin.objects if model.origin else b""
        self.saved = objects.parse_objects(data) if data else SavedObjectGraph(nodes=[{}])
        self.added: dict[str, Node] = {}
        self.restores: list[str] = []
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
    def _restored(self) -> dict[str, Ref]:
        return restored_tensors(self._model)

    @cached_property
    def _tensors(self) -> dict[int, Ref]:
        """Those that can be told without the checkpoint, whose files may be gone by now."""
        graph, tensors = self._model.graph, {}
        # TensorFlow restores in a function, and its keys spell out the objects' paths. An optimized
        # model restores in the main graph, and its variables keep their keys wherever they move.
        is_optimized = any(node.op == "RestoreV2" for node in graph.nodes.values())
        for key, ref in self._restored.items():
            number = objects.object_stored_at(self.saved, key)
            if number and not (is_optimized and self.saved.nodes[number].HasField("variable")):
                tensors[number] = ref
        return tensors | objects.captured_tensors(graph, self.saved)

    @cached_property
    def _variable_keys(self) -> dict[int, str]:
        assert self._files and self._model.origin
        checkpoint = Checkpoint(self._files, self._model.origin.checkpoint)
        return objects.variable_keys(self.saved, checkpoint)

    def _stored_variable(self, number: int, key: str) -> Ref:
        """The main graph of an optimized model has only the variables that its signatures read."""
        if key not in self._restored:
            assert self._model.origin
            saved, name = self.saved.nodes[number].variable, f"{self.scope}/variable_{number}"
            dtype, shape = dtypes.from_number(saved.dtype), decode_shape(saved.shape)
            handle = make_node("VarHandleOp", name, dtype=dtype, shape=shape)
            path = np.array(to_bytes(self._model.origin.checkpoint), object)
            prefix = make_constant(f"{name}/prefix", path)
            restoring = restore_nodes(name, prefix.output(), [handle], [Stored(key)])
            self.added.update((node.name, node) for node in (handle, prefix, *restoring))
            self.restores.append(restoring[-1].name)
            self._restored[key] = handle.output()
        return self._restored[key]

    def tensor(self, number: int) -> Ref:
        """What stands for a variable, table, asset or constant in the main graph."""
        node, assets = self.saved.nodes[number], list(self._model.assets)
        if node.HasField("asset") and 0 <= node.asset.asset_file_def_index < len(assets):
            return self._tensors.get(number, assets[node.asset.asset_file_def_index])
        if number in self._tensors:
            return self._tensors[number]
        if node.HasField("variable") and (key := self._variable_keys.get(number)):
            return self._stored_variable(number, key)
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


def with_function(files: Router, model: ModelDef, name: str | None) -> ModelDef:
    """The model with a signature for the function of this name, unless it has that signature.

    With no name and no signatures, that is `__call__`, or the only function.
    """
    has_objects = model.origin and model.origin.objects
    if not has_objects or name in model.signatures or (name is None and model.signatures):
        return model
    found = ModelObjects(model, files)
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
    graph, targets = model.graph.joined(Graph(found.added)), (*found.restores, *model.init_targets)
    return replace(model, graph=graph, signatures=signatures, init_targets=targets)
