"""The error function, the gamma function and their relatives."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from tfhost.graph.dtypes import Array
from tfhost.ops.operands import in_float32
from tfhost.ops.registry import op
from tfhost.ops.static import unchanged

# Past these, float32 holds erf as 1 and erfc as 0.
_ERF_LIMIT = 4.0
_ERFC_LIMIT = 10.5
# A formula of many steps runs on pieces that stay in the processor's cache.
_PIECE = 1 << 15


def _each(function: Callable[[float], float], x: Array) -> Array:
    values = map(function, x.ravel().tolist())
    return np.fromiter(values, np.float64, x.size).reshape(x.shape).astype(x.dtype, copy=False)


def _in_pieces(formula: Callable[[Array], Array], x: Array) -> Array:
    flat = x.ravel()
    result = np.empty_like(flat)
    for start in range(0, flat.size, _PIECE):
        result[start : start + _PIECE] = formula(flat[start : start + _PIECE])
    return result.reshape(x.shape)


def _polynomial(coefficients: Array, x: Array) -> Array:
    result: Array = coefficients[0] * x
    for coefficient in coefficients[1:-1]:
        result += coefficient
        result *= x
    result += coefficients[-1]
    return result


@cache
def _erf_fit() -> Array:
    """The P for which erf(x) = tanh(x P(x^2)), weighted by its effect on the relative error."""
    x = np.linspace(0.01, _ERF_LIMIT, 400)
    exact = _each(math.erf, x)
    weights = (1 - exact**2) * x / exact
    return np.polyfit(x * x, np.arctanh(exact) / x, 6, w=weights).astype(np.float32)


@cache
def _erfc_fit() -> Array:
    """The P for which erfc(x) = exp(-x^2) P(t - 1/2) t, with t = 2 / (2 + x)."""
    x = np.linspace(0, math.sqrt(_ERFC_LIMIT), 400) ** 2
    t = 2 / (2 + x)
    exact = _each(math.erfc, x) * np.exp(x * x) / t
    return np.polyfit(t - 0.5, exact, 8, w=1 / exact).astype(np.float32)


def _erf32(x: Array) -> Any:
    x = x.clip(-_ERF_LIMIT, _ERF_LIMIT)
    return np.tanh(x * _polynomial(_erf_fit(), x * x))


def _erfc32(x: Array) -> Any:
    t = 2 / (2 + np.abs(x))
    tail = np.exp(-(x * x)) * _polynomial(_erfc_fit(), t - 0.5) * t
    # erfc(-x) = 2 - erfc(x), without the cost of a branch for each element.
    return np.copysign(tail, x) + np.signbit(x) * np.float32(2)


@op("Erf", shape=unchanged)
@in_float32
def erf(x: Array) -> Array:
    return _in_pieces(_erf32, x) if x.dtype == np.float32 else _each(math.erf, x)


@op("Erfc", shape=unchanged)
@in_float32
def erfc(x: Array) -> Array:
    return _in_pieces(_erfc32, x) if x.dtype == np.float32 else _each(math.erfc, x)


@op("Ndtri", shape=unchanged)
@in_float32
def normal_quantile(x: Array) -> Array:
    from statistics import NormalDist

    inverse = NormalDist().inv_cdf
    ends = {0.0: -math.inf, 1.0: math.inf}
    return _each(lambda p: inverse(p) if 0 < p < 1 else ends.get(p, math.nan), x)


@op("Erfinv", shape=unchanged)
def erfinv(x: Array) -> Any:
    probability = np.asarray((x.astype(np.float64) + 1) / 2)
    return (normal_quantile(probability) / math.sqrt(2)).astype(x.dtype)


def _log_gamma(x: float) -> float:
    try:
        return math.lgamma(x)
    except (ValueError, OverflowError):
        return math.inf


@op("Lgamma", shape=unchanged)
@in_float32
def lgamma(x: Array) -> Array:
    return _each(_log_gamma, x)


@op("Digamma", shape=unchanged)
def digamma(x: Array) -> Any:
    given = x.astype(np.float64)
    positive = np.where(given > 0, given, 1 - given)
    # The recurrence psi(z) = psi(z + 1) - 1/z carries z up to where the asymptotic series holds.
    steps = 12
    z = positive + steps
    series = np.polyval([1 / 132, -1 / 240, 1 / 252, -1 / 120, 1 / 12, 0], 1 / (z * z))
    result = np.log(z) - 0.5 / z - series - sum(1 / (positive + step) for step in range(steps))
    fraction = given - np.rint(given)
    reflection = np.where(fraction == 0, np.nan, np.pi / np.tan(np.pi * fraction))
    return np.select([given > 0, given == 0], [result, -np.inf], result - reflection).astype(
        x.dtype
    )
