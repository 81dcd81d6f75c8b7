"""`tfhost.function`: Python code as a graph, traced once for each signature."""

from __future__ import annotations

import inspect
import threading
from collections.abc import Callable, Hashable, Sequence
from functools import partial, update_wrapper
from typing import Any, TypedDict, Unpack, overload

from tfhost.eager.core.context import changed, context
from tfhost.eager.core.conversion import convert, declared_type
from tfhost.eager.core.tensor import Operand, Reference, Tensor
from tfhost.eager.tracing.concrete import ConcreteFunction, conforming
from tfhost.eager.tracing.trace import Trace
from tfhost.errors import FailedPreconditionError, InvalidArgumentError
from tfhost.graph import nest
from tfhost.graph.specs import TensorSpec
from tfhost.ops.core.static import Static

_MAX_TRACES = 256


class _TracedMethods(dict["Function", "Function"]):
    def __reduce__(self) -> tuple[Any, ...]:
        """A copy of an object, or its pickle, traces its methods anew."""
        return _TracedMethods, ()


class Function:
    """Made by `tfhost.function`."""

    def __init__(
        self, python_function: Callable[..., Any], input_signature: Sequence[Any] | None
    ) -> None:
        if input_signature is not None and not (
            isinstance(input_signature, list | tuple)
            and all(isinstance(spec, TensorSpec) for spec in nest.flatten(input_signature))
        ):
            raise InvalidArgumentError("input_signature must be a list of TensorSpec")
        update_wrapper(self, python_function, updated=())
        self.python_function = python_function
        self.input_signature = input_signature
        self._name = getattr(python_function, "__name__", "function")
        self._parameters = inspect.signature(python_function)
        self._traces: dict[Hashable, ConcreteFunction] = {}
        self._lock = threading.RLock()

    def __get__(self, instance: object, owner: type | None = None) -> Function:
        """Each object has its own traces of a method."""
        if instance is None:
            return self
        methods = vars(instance).get("_traced_methods", {})
        known: Function | None = methods.get(self)
        if known is None or getattr(known.python_function, "__self__", None) is not instance:
            bound = self.python_function.__get__(instance, owner)
            known = Function(bound, self.input_signature)
            vars(instance)["_traced_methods"] = _TracedMethods({**methods, self: known})
        return known

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        bound = self._bind(args, kwargs)
        if context.trace:
            # Called from another traced function: inline it.
            _replace_tensors(bound, lambda _, leaf: convert(leaf))
            result = self.python_function(*bound.args, **bound.kwargs)
            return nest.map_leaves(lambda leaf: None if leaf is None else convert(leaf), result)
        tensors = [convert(leaf) for leaf in _leaves(bound) if _is_tensor_like(leaf)]
        return self._traced(bound)._run(tensors)

    def get_concrete_function(self, /, *args: Any, **kwargs: Any) -> ConcreteFunction:
        """The trace for these arguments, where a `TensorSpec` can stand for a tensor."""
        if self.input_signature is not None and not args and not kwargs:
            args = tuple(self.input_signature)
        with changed(trace=None):
            return self._traced(self._bind(args, kwargs))

    def _bind(self, args: Sequence[Any], kwargs: dict[str, Any]) -> inspect.BoundArguments:
        try:
            bound = self._parameters.bind(*args, **kwargs)
        except TypeError as error:
            raise InvalidArgumentError(f"{self._name}: {error}") from None
        bound.apply_defaults()
        if self.input_signature is None:
            return bound
        count = len(self.input_signature)
        if len(bound.args) < count:
            raise InvalidArgumentError(f"the input_signature of {self._name} has {count} arguments")
        names = [*bound.arguments, *[""] * count]
        fitted = map(_fitted, bound.args, self.input_signature, names)
        return self._parameters.bind(*fitted, *bound.args[count:], **bound.kwargs)

    def _traced(self, bound: inspect.BoundArguments) -> ConcreteFunction:
        if self.input_signature is not None:
            others = bound.args[len(self.input_signature) :]
            bound = self._parameters.bind(*self.input_signature, *others, **bound.kwargs)
        key = nest.outline(list(bound.arguments.values()), _describe)
        with self._lock:
            if key not in self._traces:
                concrete, made_variables = self._trace(bound)
                if made_variables:
                    # The first trace created variables. Trace again to get what later calls do.
                    concrete, made_variables = self._trace(bound)
                if made_variables:
                    raise FailedPreconditionError(
                        f"{self._name} makes a variable on every call: make it once, outside"
                    )
                if len(self._traces) >= _MAX_TRACES:
                    del self._traces[next(iter(self._traces))]
                self._traces[key] = concrete
            return self._traces[key]

    def _trace(self, given: inspect.BoundArguments) -> tuple[ConcreteFunction, bool]:
        trace = Trace(self._name)
        specs: list[TensorSpec] = []

        def argument(name: str, leaf: Any) -> Tensor:
            spec = _spec_of(leaf)
            wanted = spec.name or name
            tensor = trace.argument(wanted, Static(spec.dtype, spec.shape))
            is_free = all(wanted != other.name for other in specs)
            specs.append(
                TensorSpec(spec.shape, spec.dtype, wanted if is_free else tensor.source.node)
            )
            return tensor

        bound = inspect.BoundArguments(given.signature, given.arguments.copy())
        _replace_tensors(bound, argument)
        result = trace.run(lambda: self.python_function(*bound.args, **bound.kwargs))
        outputs = nest.map_leaves(lambda y: None if y is None else _spec_of(y), result)
        captured = trace.captured
        template = inspect.BoundArguments(given.signature, given.arguments.copy())
        remaining = iter(specs)
        _replace_tensors(template, lambda *_: next(remaining))
        concrete = ConcreteFunction(
            trace.finish(captured),
            trace.functions,
            specs,
            captured,
            outputs,
            partial(_tensors_for, template),
        )
        return concrete, trace.variables_made > 0


class _Hints(TypedDict, total=False):
    """TensorFlow's options for how to compile, which are accepted and have no effect."""

    autograph: bool
    jit_compile: bool | None
    reduce_retracing: bool


@overload
def function(
    func: Callable[..., Any], input_signature: Sequence[Any] | None = None, **_: Unpack[_Hints]
) -> Function: ...


@overload
def function(
    *, input_signature: Sequence[Any] | None = None, **_: Unpack[_Hints]
) -> Callable[[Callable[..., Any]], Function]: ...


def function(
    func: Callable[..., Any] | None = None,
    input_signature: Sequence[Any] | None = None,
    **hints: Unpack[_Hints],
) -> Any:
    """A decorator that runs a function as an optimized graph.

    The Python code runs once for each combination of tensor types, shapes and other argument
    values, or just once if there is an `input_signature`.
    """
    for name in hints.keys() - _Hints.__annotations__.keys():
        raise InvalidArgumentError(f"tfhost.function has no option {name!r}")
    if func is None:
        return partial(Function, input_signature=input_signature)
    return Function(func, input_signature)


def _is_tensor_like(leaf: Any) -> bool:
    """Any library's array is an argument of the graph. A variable is captured instead."""
    if isinstance(leaf, Operand | type):
        return isinstance(leaf, Tensor)
    return isinstance(leaf, TensorSpec) or (hasattr(leaf, "__array__") and hasattr(leaf, "shape"))


def _leaves(bound: inspect.BoundArguments) -> list[Any]:
    return nest.flatten(list(bound.arguments.values()))


def _replace_tensors(bound: inspect.BoundArguments, change: Callable[[str, Any], Any]) -> None:
    def visit(name: str, leaf: Any) -> Any:
        return change(name, leaf) if _is_tensor_like(leaf) else leaf

    for name, value in bound.arguments.items():
        bound.arguments[name] = nest.map_leaves(partial(visit, name), value)


def _fitted(value: Any, spec: Any, name: str) -> Any:
    """The argument as tensors that suit its specs. Anything else in it must be as in `spec`."""
    if isinstance(spec, TensorSpec):
        named = TensorSpec(spec.shape, spec.dtype, spec.name or name)
        return value if isinstance(value, TensorSpec) else conforming(value, named)
    if isinstance(spec, dict):
        if isinstance(value, dict) and value.keys() == spec.keys():
            return {key: _fitted(value[key], spec[key], name) for key in spec}
    elif isinstance(spec, list | tuple):
        if isinstance(value, list | tuple) and len(value) == len(spec):
            return [_fitted(*pair, name) for pair in zip(value, spec, strict=True)]
    elif _describe(value) == _describe(spec):
        return value
    raise InvalidArgumentError(f"argument {name!r} must be like {spec!r}, not {value!r}")


def _tensors_for(
    template: inspect.BoundArguments, args: Sequence[Any], kwargs: dict[str, Any]
) -> list[Tensor] | None:
    """The tensors of a call to one trace, or None if it does not follow the Python signature."""
    try:
        given = template.signature.bind_partial(*args, **kwargs).arguments
    except TypeError:
        return None
    fitted = [
        _fitted(given.get(name, spec), spec, name) for name, spec in template.arguments.items()
    ]
    tensors: list[Any] = [leaf for leaf in nest.flatten(fitted) if _is_tensor_like(leaf)]
    return tensors if all(isinstance(leaf, Tensor) for leaf in tensors) else None


def _spec_of(leaf: Any) -> TensorSpec:
    return leaf if isinstance(leaf, TensorSpec) else TensorSpec(leaf.shape, declared_type(leaf))


def _describe(leaf: Any) -> Hashable:
    if isinstance(leaf, TensorSpec):
        return leaf.dtype, leaf.shape, leaf.name
    if _is_tensor_like(leaf):
        shape = leaf.shape
        return declared_type(leaf), None if shape is None else tuple(shape), None
    if isinstance(leaf, float):
        # NaN equals nothing, and -0.0 equals 0.0.
        return leaf.hex()
    if isinstance(leaf, set):
        return frozenset(leaf)
    try:
        hash(leaf)
    except TypeError:
        return Reference(leaf)
    kind: object = type(leaf)
    return kind, leaf
