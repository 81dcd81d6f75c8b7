"""Gradients of elementwise arithmetic."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial

from tfhost.ops.gradients.helpers import conj, masked, unbroadcast
from tfhost.ops.gradients.registry import Applied, Emitter, NoGradientError, Tensor, gradient

_TWO_OVER_ROOT_PI = 2 / math.sqrt(math.pi)

# The derivative of y = f(x).
_DERIVATIVES: dict[str, Callable[[Emitter, Tensor, Tensor], Tensor]] = {
    "Abs": lambda ops, x, y: ops.Sign(x),
    "Acos": lambda ops, x, y: -ops.Rsqrt(1 - x * x),
    "Acosh": lambda ops, x, y: 1 / ops.Sinh(y),
    "Asin": lambda ops, x, y: ops.Rsqrt(1 - x * x),
    "Asinh": lambda ops, x, y: 1 / ops.Cosh(y),
    "Atan": lambda ops, x, y: 1 / (1 + x * x),
    "Atanh": lambda ops, x, y: 1 / (1 - x * x),
    "Cos": lambda ops, x, y: -ops.Sin(x),
    "Cosh": lambda ops, x, y: ops.Sinh(x),
    "Erf": lambda ops, x, y: _TWO_OVER_ROOT_PI * ops.Exp(-(x * x)),
    "Erfc": lambda ops, x, y: -_TWO_OVER_ROOT_PI * ops.Exp(-(x * x)),
    "Erfinv": lambda ops, x, y: ops.Exp(y * y) / _TWO_OVER_ROOT_PI,
    "Exp": lambda ops, x, y: y,
    "Expm1": lambda ops, x, y: ops.Exp(x),
    "Inv": lambda ops, x, y: -(y * y),
    "Lgamma": lambda ops, x, y: ops.Digamma(x),
    "Log": lambda ops, x, y: 1 / x,
    "Log1p": lambda ops, x, y: 1 / (1 + x),
    "Ndtri": lambda ops, x, y: math.sqrt(2 * math.pi) * ops.Exp(y * y / 2),
    "Reciprocal": lambda ops, x, y: -(y * y),
    "Rsqrt": lambda ops, x, y: -0.5 * y * y * y,
    "Sigmoid": lambda ops, x, y: y * (1 - y),
    "Sign": lambda ops, x, y: ops.ZerosLike(x),
    "Sin": lambda ops, x, y: ops.Cos(x),
    "Sinh": lambda ops, x, y: ops.Cosh(x),
    "Sqrt": lambda ops, x, y: 0.5 / y,
    "Square": lambda ops, x, y: 2 * x,
    "Tan": lambda ops, x, y: 1 + y * y,
    "Tanh": lambda ops, x, y: 1 - y * y,
    "Elu": lambda ops, x, y: ops.SelectV2(y < 0, y + 1, 1),
    "Softplus": lambda ops, x, y: ops.Sigmoid(x),
    "Softsign": lambda ops, x, y: 1 / ops.Square(1 + abs(x)),
}


@gradient(*_DERIVATIVES)
def unary(ops: Emitter, op: Applied, g: Tensor) -> Tensor:
    return g * conj(ops, _DERIVATIVES[op.type](ops, op.inputs[0], op.outputs[0]))


@gradient("Neg")
def negative(ops: Emitter, op: Applied, g: Tensor) -> Tensor:
    return -g


def _log_of_base(ops: Emitter, x: Tensor) -> Tensor:
    """log(x), or zero where that is undefined, so that the gradient of Pow gets no NaN."""
    return ops.Log(ops.SelectV2(x != 0 if x.dtype.is_complex else x > 0, x, 1))


# The gradients of the two operands of z = f(x, y), from the conjugates of x, y and z.
Partial = Callable[[Emitter, Tensor, Tensor, Tensor, Tensor], Tensor]
_SUM: tuple[Partial, Partial] = (lambda ops, g, x, y, z: g, lambda ops, g, x, y, z: g)
_QUOTIENT: tuple[Partial, Partial] = (
    lambda ops, g, x, y, z: g / y,
    lambda ops, g, x, y, z: -g * (z / y),
)
_PARTIALS: dict[str, tuple[Partial, Partial]] = {
    "Add": _SUM,
    "AddV2": _SUM,
    "Sub": (lambda ops, g, x, y, z: g, lambda ops, g, x, y, z: -g),
    "Mul": (lambda ops, g, x, y, z: g * y, lambda ops, g, x, y, z: g * x),
    "MulNoNan": (
        lambda ops, g, x, y, z: ops.MulNoNan(g, y),
        lambda ops, g, x, y, z: ops.MulNoNan(x, g),
    ),
    "Div": _QUOTIENT,
    "RealDiv": _QUOTIENT,
    "DivNoNan": (
        lambda ops, g, x, y, z: ops.DivNoNan(g, y),
        lambda ops, g, x, y, z: -g * ops.DivNoNan(z, y),
    ),
    "FloorMod": (lambda ops, g, x, y, z: g, lambda ops, g, x, y, z: -g * (x // y)),
    "Pow": (
        lambda ops, g, x, y, z: g * y * x ** (y - 1),
        lambda ops, g, x, y, z: g * z * _log_of_base(ops, x),
    ),
    "SquaredDifference": (
        lambda ops, g, x, y, z: (g + conj(ops, g)) * conj(ops, x - y),
        lambda ops, g, x, y, z: (g + conj(ops, g)) * conj(ops, y - x),
    ),
    "Maximum": (
        lambda ops, g, x, y, z: masked(ops, x >= y, g),
        lambda ops, g, x, y, z: masked(ops, ~(x >= y), g),
    ),
    "Minimum": (
        lambda ops, g, x, y, z: masked(ops, x <= y, g),
        lambda ops, g, x, y, z: masked(ops, ~(x <= y), g),
    ),
    "Atan2": (
        lambda ops, g, x, y, z: g * y / (x * x + y * y),
        lambda ops, g, x, y, z: -g * x / (x * x + y * y),
    ),
    "Xdivy": (
        lambda ops, g, x, y, z: masked(ops, x != 0, g / y),
        lambda ops, g, x, y, z: -g * ops.Xdivy(x, y * y),
    ),
    "Xlogy": (
        lambda ops, g, x, y, z: masked(ops, x != 0, g * ops.Log(y)),
        lambda ops, g, x, y, z: g * ops.Xdivy(x, y),
    ),
    "Xlog1py": (
        lambda ops, g, x, y, z: masked(ops, x != 0, g * ops.Log1p(y)),
        lambda ops, g, x, y, z: g * ops.Xdivy(x, y + 1),
    ),
}


@gradient(*_PARTIALS)
def binary(ops: Emitter, op: Applied, g: Tensor) -> list[Tensor]:
    values = [conj(ops, tensor) for tensor in (*op.inputs, *op.outputs)]

    def of_operand(index: int) -> Tensor:
        return unbroadcast(ops, _PARTIALS[op.type][index](ops, g, *values), op.inputs[index])

    return op.each(partial(of_operand, 0), partial(of_operand, 1))


@gradient("AddN")
def add_n(ops: Emitter, op: Applied, g: Tensor) -> list[Tensor]:
    return [g] * len(op.inputs)


@gradient("Select")
def select(ops: Emitter, op: Applied, g: Tensor) -> list[Tensor]:
    condition, zeros = op.inputs[0], ops.ZerosLike(g)
    return [None, ops.Select(condition, g, zeros), ops.Select(condition, zeros, g)]


@gradient("SelectV2")
def select_broadcasting(ops: Emitter, op: Applied, g: Tensor) -> list[Tensor]:
    condition, t, e = op.inputs
    return op.each(
        None,
        lambda: unbroadcast(ops, masked(ops, condition, g), t),
        lambda: unbroadcast(ops, masked(ops, ~condition, g), e),
    )


@gradient("ClipByValue")
def clip_by_value(ops: Emitter, op: Applied, g: Tensor) -> list[Tensor]:
    x, low, high = op.inputs
    below, above = x < low, x > high
    return op.each(
        lambda: masked(ops, ~(below | above), g),
        lambda: unbroadcast(ops, masked(ops, below, g), low),
        lambda: unbroadcast(ops, masked(ops, above, g), high),
    )


@gradient("Cast")
def cast(ops: Emitter, op: Applied, g: Tensor) -> Tensor:
    return ops.Cast(g, DstT=op.inputs[0].dtype)


@gradient("FakeQuantWithMinMaxArgs", "FakeQuantWithMinMaxVars", "FakeQuantWithMinMaxVarsPerChannel")
def fake_quant(ops: Emitter, op: Applied, g: Tensor) -> Tensor:
    return getattr(ops, f"{op.type}Gradient")(g, *op.inputs, **op.settings())


@gradient("QuantizeAndDequantizeV2", "QuantizeAndDequantizeV3")
def straight_through(ops: Emitter, op: Applied, g: Tensor) -> Tensor:
    return g


@gradient("Conj")
def conjugate(ops: Emitter, op: Applied, g: Tensor) -> Tensor:
    return ops.Conj(g)


@gradient("Complex")
def complex_of(ops: Emitter, op: Applied, g: Tensor) -> list[Tensor]:
    real, imag = op.inputs
    return op.each(
        lambda: unbroadcast(ops, ops.Real(g, Tout=real.dtype), real),
        lambda: unbroadcast(ops, ops.Imag(g, Tout=imag.dtype), imag),
    )


# For a real y = f(x) of a complex x: dy/dRe(x) + i dy/dIm(x).
_DIRECTIONS: dict[str, Callable[[Emitter, Tensor], Tensor]] = {
    "Real": lambda ops, x: 1,
    "Imag": lambda ops, x: 1j,
    "ComplexAbs": lambda ops, x: ops.DivNoNan(x, ops.Cast(abs(x), DstT=x.dtype)),
    "Angle": lambda ops, x: 1j / ops.Conj(x),
}


@gradient(*_DIRECTIONS)
def real_valued(ops: Emitter, op: Applied, g: Tensor) -> Tensor:
    x = op.inputs[0]
    return ops.Cast(g, DstT=x.dtype) * _DIRECTIONS[op.type](ops, x)


@gradient(
    *("StopGradient", "ZerosLike", "OnesLike"),
    *("Floor", "Ceil", "Round", "Rint", "FloorDiv", "TruncateDiv"),
)
def locally_constant(ops: Emitter, op: Applied, g: Tensor) -> None:
    """Piecewise constant ops have no gradient. TensorFlow gives None for them too."""


@gradient("PreventGradient")
def prevented(ops: Emitter, op: Applied, g: Tensor) -> None:
    raise NoGradientError(f"the graph forbids this gradient: {op.attrs['message']}")
