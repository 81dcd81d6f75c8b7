"""Gradients that users supply: for an op, or for a piece of Python code."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any, TypeVar

from tfhost.eager.autodiff.tape import GradientTape
from tfhost.eager.core.conversion import convert
from tfhost.eager.core.raw import raw_ops
from tfhost.eager.core.tensor import Tensor
from tfhost.eager.tracing.custom_gradients import with_gradient, zeros_for_missing
from tfhost.errors import InvalidArgumentError
from tfhost.graph import nest
from tfhost.graph.tensors import format_shape, shapes_are_compatible
from tfhost.ops.gradients import Applied, register_gradient

F = TypeVar("F", bound=Callable[..., Any])


def stop_gradient(input: Any, name: str | None = None) -> Tensor:
    """The same value, which gradients treat as a constant."""
    result: Tensor = raw_ops.StopGradient(input, name=name)
    return result


class RegisterGradient:
    """A decorator that gives an op its gradient, for the life of the process.

    The function takes the op (`inputs`, `outputs`, `get_attr`) and a gradient for each output. It
    returns one for each input, or None for an input that has none.
    """

    def __init__(self, op_type: str) -> None:
        self._op_type = op_type

    def __call__(self, function: F) -> F:
        def gradient(_: object, op: Applied, *upstream: Tensor | None) -> list[Tensor | None]:
            result = function(op, *zeros_for_missing(upstream, op.outputs))
            return _checked(f"the gradient of {op.type}", result, op.inputs)

        register_gradient(self._op_type, gradient)
        return function


def custom_gradient(function: Callable[..., Any]) -> Callable[..., Any]:
    """A decorator for a function that returns its result and a function for its gradient.

    That takes a gradient for each result, and returns one for each positional argument. If the
    code reads trainable variables, it also takes `variables=`, and returns their gradients second.
    """

    @wraps(function)
    def decorated(*args: Any, **kwargs: Any) -> Any:
        # A method's `self` is passed as it is, and has no gradient.
        owner = args[:1] if args and hasattr(type(args[0]), function.__name__) else ()
        given = nest.map_leaves(convert, args[len(owner) :])
        with GradientTape() as observer:
            returned = function(*owner, *given, **kwargs)
        if not (isinstance(returned, tuple) and len(returned) == 2 and callable(returned[1])):
            raise InvalidArgumentError(
                f"{function.__name__} must return its result and its gradient function"
            )
        result, gradient = returned
        variables = list(observer.watched_variables())
        parameters = inspect.signature(gradient).parameters.values()
        takes_variables = any(p.name == "variables" or p.kind is p.VAR_KEYWORD for p in parameters)
        if variables and not takes_variables:
            raise InvalidArgumentError(
                f"{function.__name__} reads variables, so its gradient must take `variables`"
            )
        inputs = nest.flatten(given) + [variable.read_value() for variable in variables]

        def backward(upstream: list[Tensor]) -> list[Tensor | None]:
            found = gradient(*upstream, variables=variables) if variables else gradient(*upstream)
            return _checked(f"the gradient of {function.__name__}", found, inputs)

        outputs = [convert(leaf) for leaf in nest.flatten(result)]
        return nest.pack(result, with_gradient(inputs, outputs, backward))

    return decorated


def _checked(subject: str, result: Any, inputs: Sequence[Tensor]) -> list[Tensor | None]:
    gradients = nest.flatten(result)
    if len(gradients) != len(inputs):
        raise InvalidArgumentError(
            f"{subject} gave {len(gradients)} values for {len(inputs)} inputs"
        )
    checked: list[Tensor | None] = []
    for gradient, tensor in zip(gradients, inputs, strict=True):
        if gradient is not None and tensor.dtype.kind in "fc":
            try:
                gradient = convert(gradient, tensor.dtype)
            except InvalidArgumentError as error:
                raise error.within(subject) from None
            if not shapes_are_compatible(gradient.shape, tensor.shape):
                raise InvalidArgumentError(
                    f"{subject} has shape {format_shape(gradient.shape)} for an input of shape "
                    f"{format_shape(tensor.shape)}"
                )
        checked.append(gradient)
    return checked
