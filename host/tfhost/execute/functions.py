"""Calls a SavedModel's Python functions: finds the trace that fits the arguments, and runs it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from tfhost.errors import InvalidArgumentError
from tfhost.graph import dtypes, nest
from tfhost.graph.arrays import as_array, python_type
from tfhost.graph.specs import CompositeSpec, TensorSpec
from tfhost.graph.structured import describe
from tfhost.graph.tensors import shapes_are_compatible
from tfhost.graph.traces import Slot, Trace, by_parameter
from tfhost.terminal import printable

# Runs a trace on values by key, and gives its results by key.
RunTrace = Callable[[Trace, Mapping[str, Any]], Mapping[str, Any]]

# The kinds of value that may be converted to each kind of type.
_CONVERTIBLE = {"b": "b", "i": "iu", "u": "iu", "q": "iu", "f": "iuf", "c": "iufc", "O": "O"}


class LoadedFunction:
    """A `tf.function`, which takes the arguments that it was traced with."""

    def __init__(self, name: str, traces: Sequence[Trace], run: RunTrace, is_bare: bool) -> None:
        self._name, self._traces, self._run, self._is_bare = name, traces, run, is_bare

    @property
    def concrete_functions(self) -> list[LoadedFunction]:
        """A function for each trace."""
        return [LoadedFunction(self._name, [trace], self._run, True) for trace in self._traces]

    @property
    def structured_input_signature(self) -> Any:
        """The positional and the keyword arguments of the first trace."""
        return self._first().input_signature

    @property
    def structured_outputs(self) -> Any:
        return self._first().output_signature

    def _first(self) -> Trace:
        if not self._traces:
            raise InvalidArgumentError(
                f"{self._name} was never called before the model was saved, so it has no trace"
            )
        return self._traces[0]

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        trace, values = self._choose(args, kwargs)
        return _structured(trace.results, self._run(trace, values))

    def get_concrete_function(self, /, *args: Any, **kwargs: Any) -> LoadedFunction:
        """The trace for these values or `TensorSpec`s. A function with one trace needs none."""
        is_only = len(self._traces) == 1 and not (args or kwargs)
        trace = self._first() if is_only else self._choose(args, kwargs)[0]
        return LoadedFunction(self._name, [trace], self._run, True)

    def _choose(self, args: Any, kwargs: Any) -> tuple[Trace, dict[str, Any]]:
        """The first trace that fits the arguments, and their values by its keys."""
        self._first()
        for converts in (False, True):
            for trace in self._traces:
                values: dict[str, Any] = {}
                try:
                    _match(trace.arguments, self._named(trace, args, kwargs), values, converts)
                except (InvalidArgumentError, TypeError):
                    continue
                return trace, values
        given = [*map(describe, args), *(f"{k}={describe(x)}" for k, x in kwargs.items())]
        raise InvalidArgumentError(
            f"{self._name} was not traced for ({', '.join(given)}); it takes "
            + " or ".join(f"({trace})" for trace in self._traces)
        )

    def _named(self, trace: Trace, args: Any, kwargs: Any) -> dict[str, Any]:
        named = by_parameter(trace.parameters, args, kwargs)
        if not self._is_bare:
            return named
        # A concrete function remembers the arguments that are not tensors.
        passed = trace.parameters.bind_partial(*args, **kwargs).arguments.keys() | kwargs.keys()
        return named | {name: value for name, value in trace.fixed.items() if name not in passed}

    def __repr__(self) -> str:
        calls = (f"{self._name}({trace})" for trace in self._traces)
        return printable(f"<function {' or '.join(calls)}>")


def _match(expected: Any, given: Any, values: dict[str, Any], converts: bool) -> None:
    """Fills in `values`, or raises. Without `converts`, each tensor must have its type already."""
    if isinstance(expected, Slot):
        spec = expected.spec
        parts = spec.split(given) if isinstance(spec, CompositeSpec) else [given]
        for (key, part_spec), part in zip(expected.parts.items(), parts, strict=True):
            values[key] = _conforming(part, part_spec, converts) if part_spec else part
    elif isinstance(expected, Mapping):
        _require(isinstance(given, Mapping) and given.keys() == expected.keys())
        for key, item in expected.items():
            _match(item, given[key], values, converts)
    elif isinstance(expected, list | tuple):
        _require(isinstance(given, list | tuple) and len(given) == len(expected))
        for item, value in zip(expected, given, strict=True):
            _match(item, value, values, converts)
    else:
        _require(np.array_equal(given, expected) if hasattr(given, "shape") else given == expected)


def _conforming(value: Any, spec: TensorSpec, converts: bool) -> Any:
    dtype = getattr(value, "dtype", None)
    if dtype is not spec.dtype:
        _require(converts or (isinstance(dtype, np.dtype) and spec.dtype == dtype))
        if spec.dtype is not dtypes.string:
            given = python_type(value) if dtype is None else dtypes.as_dtype(dtype)
            _require(given.kind in _CONVERTIBLE.get(spec.dtype.kind, "") or not np.size(value))
        value = as_array(value, spec.dtype)
    _require(shapes_are_compatible(value.shape, spec.shape))
    return value


def _require(fits: Any) -> None:
    if not np.all(fits):
        raise InvalidArgumentError("the argument does not fit the trace")


def _structured(slots: Any, results: Mapping[str, Any]) -> Any:
    def fill(leaf: Any) -> Any:
        if not isinstance(leaf, Slot):
            return leaf
        parts = [results[key] for key in leaf.keys]
        return leaf.spec.join(parts) if isinstance(leaf.spec, CompositeSpec) else parts[0]

    return nest.map_leaves(fill, slots)
