"""A function in graph form: one trace of a Python function, or a piece of a graph."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from tfhost.eager.core import providers
from tfhost.eager.core.context import changed, context
from tfhost.eager.core.conversion import convert
from tfhost.eager.core.dispatch import execute
from tfhost.eager.core.operations import GraphCall
from tfhost.eager.core.recording import is_recorded
from tfhost.eager.core.tensor import Tensor
from tfhost.eager.tracing.control_flow import current_value
from tfhost.eager.tracing.replay import Replay
from tfhost.eager.tracing.trace import Library, Names, Trace
from tfhost.errors import FailedPreconditionError, InvalidArgumentError
from tfhost.graph import Function, Graph, Node, Ref, dtypes, make_constant, make_node, nest
from tfhost.graph.codec import encode_function
from tfhost.graph.model import DEFAULT_SIGNATURE, ModelDef, SignatureDef, TensorInfo
from tfhost.graph.protos.graph_pb2 import FunctionDef
from tfhost.graph.specs import TensorSpec
from tfhost.graph.tensors import format_shape, shapes_are_compatible
from tfhost.graph.traversal import called_functions
from tfhost.ops.core.static import Static


@dataclass(frozen=True, eq=False, repr=False)
class ConcreteFunction:
    """Call it as it was traced, or with just its tensors, by position or by name."""

    _function: Function
    _library: Library
    # One for each explicit argument. The `_captured` tensors follow those.
    _specs: Sequence[TensorSpec]
    _captured: Sequence[Tensor]
    # How the results nest: a TensorSpec for each, and None where None is returned.
    structured_outputs: Any
    # Picks the tensors out of a call that is written as for the Python function.
    _pick: Callable[[Sequence[Any], dict[str, Any]], list[Tensor] | None] | None = None

    @property
    def name(self) -> str:
        return self._function.name

    @property
    def function_def(self) -> FunctionDef:
        """Its serialized form is TensorFlow's FunctionDef."""
        signatures = {name: function.signature for name, function in self._library.items()}
        return encode_function(self._function, signatures)

    @property
    def graph(self) -> Graph:
        """An optimized graph for `Host.save_graph`, with each variable frozen at its value now."""
        with changed(trace=None, tapes=()):
            values = [_frozen(tensor) for tensor in self._captured]
            trace = Trace(self.name)
        args = [
            trace.argument(name, Static(spec.dtype, spec.shape))
            for name, spec in zip(self._function.args, self._specs, strict=False)
        ]
        replay = Replay(self._library)
        trace.run(lambda: replay.function(self._function, [*args, *map(convert, values)]))
        frozen = ConcreteFunction(trace.finish([]), trace.functions, self._specs, [], None)
        call = frozen._call
        inputs = zip(self._specs, call.feeds, strict=True)
        outputs = zip(self._output_keys(), call.fetches, trace.results, strict=True)
        signature = SignatureDef(
            {s.name or ref.node: TensorInfo(ref, s.dtype, s.shape) for s, ref in inputs},
            {key: TensorInfo(ref, y.dtype, y.shape) for key, ref, y in outputs},
        )
        return ModelDef(call.graph, {DEFAULT_SIGNATURE: signature}).as_graph()

    def _output_keys(self) -> list[str]:
        outputs, count = self.structured_outputs, len(self._function.results)
        if isinstance(outputs, Mapping) and all(type(y) is TensorSpec for y in outputs.values()):
            return sorted(map(str, outputs))
        return [f"output_{index}" for index in range(count)]

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        names = [spec.name for spec in self._specs]
        is_flat = len(args) + len(kwargs) == len(names) and set(kwargs) == set(names[len(args) :])
        try:
            tensors = self._pick(args, kwargs) if self._pick else None
        except InvalidArgumentError:
            if not is_flat:
                raise
            tensors = None
        if tensors is None:
            if not is_flat:
                raise InvalidArgumentError(f"{self.name} takes the tensors {names}")
            given = [*args, *(kwargs[str(name)] for name in names[len(args) :])]
            tensors = list(map(conforming, given, self._specs))
        return self._run(tensors)

    def _run(self, args: Sequence[Tensor]) -> Any:
        inputs = [*args, *self._captured]
        if context.trace or is_recorded(inputs) or _spans_devices(inputs):
            outputs = Replay(self._library).function(self._function, inputs)
        else:
            fed = [*args, *(tensor for tensor in self._captured if not _is_constant(tensor))]
            outputs = execute(self._call, fed)
        remaining = iter(outputs)
        return nest.map_leaves(lambda spec: spec and next(remaining), self.structured_outputs)

    @cached_property
    def _call(self) -> GraphCall:
        """The body as an optimized graph of its own."""
        function = self._function
        sources: list[TensorSpec | Tensor] = [*self._specs, *self._captured]
        inputs = list(map(_input_node, function.args, sources))
        body = [node for node in function.nodes.values() if node.op != "_Arg"]
        names, effects = Names(function.nodes), list(function.control_results.values())
        types = function.signature.output_dtypes({})
        outputs = [
            make_node("Identity", names.fresh("Identity"), [ref], controls=effects, T=dtype)
            for ref, dtype in zip(function.results, types, strict=True)
        ]
        if not outputs:
            # Something to fetch, so that the effects happen.
            done = dtypes.bool_.numpy.type(True)
            outputs = [make_constant(names.fresh("done"), done, controls=effects)]
        graph = Graph.of([*inputs, *body, *outputs], called_functions(body, self._library))
        kept = [node.name for node in outputs]
        optimized = providers.optimized(graph, kept)
        # An input that nothing reads is still fed.
        placeholders = {node.name: node for node in inputs if node.op == "Placeholder"}
        graph = Graph({**placeholders, **optimized.nodes}, optimized.functions)
        fetches = list(map(Ref, kept[: len(types)]))
        return GraphCall(self.name, graph, list(map(Ref, placeholders)), fetches, types, kept)

    def __repr__(self) -> str:
        args = ", ".join(f"{s.name}: {s.dtype}{format_shape(s.shape)}" for s in self._specs)
        return f"<tfhost concrete function {self.name}({args})>"


def conforming(value: Any, spec: TensorSpec) -> Tensor:
    try:
        tensor = convert(value, spec.dtype)
    except InvalidArgumentError as error:
        raise error.within(f"argument {spec.name!r}") from None
    if not shapes_are_compatible(tensor.shape, spec.shape):
        raise InvalidArgumentError(
            f"argument {spec.name!r} needs shape {format_shape(spec.shape)}, "
            f"and was given {format_shape(tensor.shape)}"
        )
    return tensor


def _is_constant(captured: Tensor) -> bool:
    return captured._concrete_device().is_local and not captured.dtype.is_handle


def _input_node(name: str, source: TensorSpec | Tensor) -> Node:
    if isinstance(source, TensorSpec):
        return make_node("Placeholder", name, dtype=source.dtype, shape=source.shape)
    if _is_constant(source):
        return make_constant(name, source._array(), source.dtype)
    return make_node("Placeholder", name, dtype=source.dtype, shape=source._static().shape)


def _frozen(captured: Tensor) -> Any:
    value = current_value(captured)
    if value.dtype.is_handle:
        raise FailedPreconditionError(f"the function uses a {value.dtype} that cannot be saved")
    return value._array()


def _spans_devices(inputs: Sequence[Tensor]) -> bool:
    """Whether variables would pull the call away from where the rest of it belongs."""
    resources = [tensor._concrete_device() for tensor in inputs if tensor.dtype is dtypes.resource]
    if not resources:
        return False
    away = [
        tensor._concrete_device() for tensor in inputs if not tensor._concrete_device().is_local
    ]
    places = [*resources, *([context.device] if context.device else away)]
    return len({None if place.is_local else id(place) for place in places}) > 1
