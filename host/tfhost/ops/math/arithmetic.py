"""Elementwise arithmetic and elementary functions."""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from tfhost.errors import InvalidArgumentError
from tfhost.graph.dtypes import Array
from tfhost.graph.tensors import Shape
from tfhost.ops.core.context import Value
from tfhost.ops.core.operands import in_float32, kind_of, require_same_shape, widened
from tfhost.ops.core.registry import op
from tfhost.ops.core.static import Static, broadcast, merge_shapes, unchanged
from tfhost.ops.state.tensor_lists import variant_sum

_EXACT: dict[str, np.ufunc] = {"Abs": np.abs, "Neg": np.negative, "Sign": np.sign}
_ROUNDED: dict[str, np.ufunc] = {
    "Acos": np.arccos,
    "Acosh": np.arccosh,
    "Asin": np.arcsin,
    "Asinh": np.arcsinh,
    "Atan": np.arctan,
    "Atanh": np.arctanh,
    "Ceil": np.ceil,
    "Cos": np.cos,
    "Cosh": np.cosh,
    "Exp": np.exp,
    "Expm1": np.expm1,
    "Floor": np.floor,
    "Log": np.log,
    "Log1p": np.log1p,
    "Rint": np.rint,
    "Sin": np.sin,
    "Sinh": np.sinh,
    "Sqrt": np.sqrt,
    "Square": np.square,
    "Tan": np.tan,
    "Tanh": np.tanh,
}
_BINARY: dict[str, np.ufunc] = {
    "Add": np.add,
    "AddV2": np.add,
    "Atan2": np.arctan2,
    "Maximum": np.maximum,
    "Minimum": np.minimum,
    "Mul": np.multiply,
    "NextAfter": np.nextafter,
    "Sub": np.subtract,
}

for _name, _ufunc in _EXACT.items():
    op(_name, shape=unchanged)(_ufunc)
for _name, _ufunc in _ROUNDED.items():
    op(_name, shape=unchanged)(in_float32(_ufunc))
for _name, _ufunc in _BINARY.items():
    op(_name, shape=broadcast)(_ufunc)


@op("Round", shape=unchanged)
def round_half_to_even(x: Array) -> Any:
    return x if kind_of(x) in "iu" else np.rint(x)


@op("Reciprocal", "Inv", shape=unchanged)
def reciprocal(x: Array) -> Any:
    return divide(np.ones((), x.dtype), x)


@op("Rsqrt", shape=unchanged)
@in_float32
def rsqrt(x: Array) -> Any:
    return 1 / np.sqrt(x)


@op("Sigmoid", shape=unchanged)
@in_float32
def sigmoid(x: Array) -> Any:
    return 1 / (1 + np.exp(-x))


def _divides_integers(x: Array, y: Array) -> bool:
    """Whether the operands are integers, for which a zero divisor is an error."""
    if x.dtype.kind not in "iu":
        return False
    if x.size and not y.all():
        raise InvalidArgumentError("integer division by zero")
    return True


@op("Div", "RealDiv", shape=broadcast)
def divide(x: Array, y: Array) -> Any:
    return (x - np.fmod(x, y)) // y if _divides_integers(x, y) else x / y


@op("TruncateDiv", shape=broadcast)
def truncate_divide(x: Array, y: Array) -> Any:
    quotient = divide(x, y)
    return np.trunc(quotient) if kind_of(x) == "f" else quotient


@op("FloorDiv", shape=broadcast)
def floor_divide(x: Array, y: Array) -> Any:
    # Python's `//` on floats is exact, so 1 // 0.1 is 9; TensorFlow floors the rounded quotient.
    return x // y if _divides_integers(x, y) else np.floor(x / y)


@op("FloorMod", shape=broadcast)
def floor_mod(x: Array, y: Array) -> Any:
    _divides_integers(x, y)
    return np.mod(x, y)


@op("Mod", "TruncateMod", shape=broadcast)
def truncate_mod(x: Array, y: Array) -> Any:
    _divides_integers(x, y)
    return np.fmod(x, y)


@op("Pow", shape=broadcast)
@in_float32
def power(x: Array, y: Array) -> Any:
    if x.dtype.kind == "f" and y.ndim == 0 and y.item() in (2, 3):
        # GELU's cube: two products are many times faster than the general routine.
        return x * x if y == 2 else x * x * x
    return np.power(x, y)


@op("SquaredDifference", shape=broadcast)
def squared_difference(x: Array, y: Array) -> Any:
    difference = x - y
    return difference * (np.conj(difference) if x.dtype.kind == "c" else difference)


def _zero_where_zero(tested: Array, result: Array) -> Array:
    return np.where(tested == 0, np.zeros((), result.dtype), result)


@op("DivNoNan", shape=broadcast)
def divide_no_nan(x: Array, y: Array) -> Array:
    return _zero_where_zero(y, x / y)


@op("MulNoNan", shape=broadcast)
def multiply_no_nan(x: Array, y: Array) -> Array:
    return _zero_where_zero(y, x * y)


@op("Xdivy", shape=broadcast)
def xdivy(x: Array, y: Array) -> Array:
    return _zero_where_zero(x, x / y)


@op("Xlogy", shape=broadcast)
@in_float32
def xlogy(x: Array, y: Array) -> Array:
    return _zero_where_zero(x, x * np.log(y))


@op("Xlog1py", shape=broadcast)
@in_float32
def xlog1py(x: Array, y: Array) -> Array:
    return _zero_where_zero(x, x * np.log1p(y))


def _add_n_shape(inputs: list[Static]) -> Shape:
    return reduce(merge_shapes, [tensor.shape for tensor in inputs])


@op("AddN", "AccumulateNV2", shape=_add_n_shape)
def add_n(inputs: list[Value]) -> Value:
    if not isinstance(inputs[0], np.ndarray):
        return reduce(variant_sum, inputs)
    result = widened(inputs[0])
    for tensor in inputs[1:]:
        require_same_shape(inputs[0], tensor)
        result = result + widened(tensor)
    return result.astype(inputs[0].dtype, copy=False)


@op("ClipByValue", shape=unchanged)
def clip_by_value(t: Array, low: Array, high: Array) -> Any:
    for bound in (low, high):
        if bound.ndim:
            require_same_shape(t, bound)
    return np.maximum(np.minimum(t, high), low)


def _derivative_from_result(formula: Callable[[Array, Array], Any]) -> Callable[..., Any]:
    """A kernel that takes a function's result and the gradient with respect to that result."""

    @in_float32
    def kernel(y: Array, dy: Array) -> Any:
        require_same_shape(y, dy)
        return formula(y, dy)

    return kernel


_DERIVATIVES: dict[str, Callable[[Array, Array], Any]] = {
    "InvGrad": lambda y, dy: -dy * np.conj(y * y),
    "ReciprocalGrad": lambda y, dy: -dy * np.conj(y * y),
    "RsqrtGrad": lambda y, dy: -0.5 * (dy * np.conj(y)) * np.conj(y * y),
    "SigmoidGrad": lambda y, dy: dy * y * (1 - y),
    "SqrtGrad": lambda y, dy: 0.5 * dy / np.conj(y),
    "TanhGrad": lambda y, dy: dy * (1 - y * y),
}
for _name, _formula in _DERIVATIVES.items():
    op(_name, shape=unchanged)(_derivative_from_result(_formula))
