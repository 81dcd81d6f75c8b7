"""The table of gradients, and how they are called.

    @gradient("Exp")
    def exp(ops, op, g): ...

`ops` emits ops, as `ops.Mul(x, y)`, and the tensors have Python's operators; whether that runs
them or traces them is not the gradient's concern. It receives a gradient for each output (None
for one that has none), and returns one for each input. Nones at the end can be left out.

For a complex function the gradient is `g` times the conjugate of the derivative.
"""

from __future__ import annotations

import importlib
import pkgutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeVar

from tfhost.errors import AlreadyExistsError, UnimplementedError
from tfhost.graph.attrs import Attrs, ShapeAttr
from tfhost.graph.dtypes import DType

Emitter = Any
Tensor = Any
Gradient = Callable[..., Any]
F = TypeVar("F", bound=Gradient)


class NoGradientError(UnimplementedError, LookupError):
    """Also a LookupError, which is what TensorFlow raises."""


@dataclass(frozen=True, slots=True)
class Applied:
    """One run of an op, as a gradient function sees it. Its names are `tf.Operation`'s."""

    type: str
    attrs: Attrs
    inputs: Sequence[Tensor]
    outputs: Sequence[Tensor]
    # For each input, whether anything needs its gradient.
    wanted: Sequence[bool]

    def get_attr(self, name: str) -> Any:
        value = self.attrs[name]
        return value.dims if isinstance(value, ShapeAttr) else value

    def settings(self) -> dict[str, Any]:
        """The attributes other than types, for the op that computes this one's gradient."""
        return {name: value for name, value in self.attrs.items() if not isinstance(value, DType)}

    def each(self, *gradients: Callable[[], Tensor] | None) -> list[Tensor]:
        """Computes only the wanted ones of the leading inputs' gradients."""
        pairs = zip(gradients, self.wanted, strict=False)
        return [compute() if compute and is_wanted else None for compute, is_wanted in pairs]


_gradients: dict[str, Gradient] = {}
_from_users: set[str] = set()


def gradient(*names: str) -> Callable[[F], F]:
    def register(function: F) -> F:
        for name in names:
            if _gradients.setdefault(name, function) is not function:
                raise AlreadyExistsError(f"op {name} already has a gradient")
        return function

    return register


@cache
def all_gradients() -> dict[str, Gradient]:
    package = importlib.import_module(__name__.rpartition(".")[0])
    for module in pkgutil.iter_modules(package.__path__):
        importlib.import_module(f"{package.__name__}.{module.name}")
    return _gradients


def register_gradient(name: str, function: Gradient) -> None:
    """A user's gradient. It replaces an earlier one of theirs, as when a notebook runs again."""
    gradients = all_gradients()
    if name in _from_users:
        del gradients[name]
    gradient(name)(function)
    _from_users.add(name)


def differentiate(ops: Emitter, op: Applied, upstream: Sequence[Tensor]) -> list[Tensor]:
    """A gradient, or None, for each input."""
    function = all_gradients().get(op.type)
    if function is None:
        raise NoGradientError(
            f"the op {op.type} has no gradient: give it one with tfhost.RegisterGradient, "
            "or cut the path with tfhost.stop_gradient"
        )
    result = function(ops, op, *upstream)
    gradients = list(result) if isinstance(result, list | tuple) else [result]
    return gradients + [None] * (len(op.inputs) - len(gradients))
