"""The error function, the gamma function and their relatives."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from functools import cache
from typing import Any

import numpy as np

from tfhost.graph.dtypes import Array
from tfhost.ops.core.operands import in_float32
from tfhost.ops.core.registry import op
from tfhost.ops.core.static import broadcast, unchanged

# Past these, float32 holds erf as 1 and erfc as 0.
_ERF_LIMIT = 4.0
_ERFC_LIMIT = 10.5
# A formula of many steps runs on pieces that stay in the processor's cache.
_PIECE = 1 << 15
# Series converge in about the square root of their largest parameter.
_MAX_TERMS = 10_000
_EPSILON = 1e-16


def _each(function: Callable[..., float], *operands: Array) -> Array:
    spread = np.broadcast_arrays(*operands)
    values = map(function, *(x.ravel().tolist() for x in spread))
    return np.fromiter(values, np.float64).reshape(spread[0].shape).astype(spread[0].dtype)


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


def _scaled_bessel(x: float) -> float:
    """I0(x) exp(-|x|): its power series, and for a large x its asymptotic one."""
    x = abs(x)
    if x < 25:
        ratios, scale = ((x / (2 * k)) ** 2 for k in range(1, 60)), math.exp(-x)
    else:
        ratios = ((2 * k - 1) ** 2 / (8 * k * x) for k in range(1, 30))
        scale = 1 / math.sqrt(2 * math.pi * x)
    return scale * _series(ratios)


def _series(ratios: Iterable[float]) -> float:
    """The sum that starts at 1, given the ratio of each term to the last."""
    total = term = 1.0
    for ratio in ratios:
        term *= ratio
        total += term
        if term < _EPSILON * total:
            break
    return total


def _continued_fraction(first: float, terms: Iterable[tuple[float, float]]) -> float:
    """first + a1 / (b1 + a2 / (b2 + ...)), by Lentz's method."""
    tiny = 1e-300
    value = upper = first or tiny
    lower = 0.0
    for a, b in terms:
        upper, lower = b + a / upper or tiny, 1 / (b + a * lower or tiny)
        value *= upper * lower
        if abs(upper * lower - 1) <= 4 * _EPSILON:
            break
    return value


@op("BesselI0e", shape=unchanged)
@in_float32
def bessel_i0e(x: Array) -> Array:
    return _each(_scaled_bessel, x)


@op("BesselI0", shape=unchanged)
@in_float32
def bessel_i0(x: Array) -> Any:
    return _each(_scaled_bessel, x) * np.exp(np.abs(x))


def _gamma_tails(a: float, x: float) -> tuple[float, float]:
    """The regularized lower and upper incomplete gamma functions, P(a, x) and Q(a, x)."""
    if not (0 < a < math.inf and x >= 0):
        return math.nan, math.nan
    if x in (0, math.inf):
        return float(x > 0), float(x == 0)
    density = math.exp(min(a * math.log(x) - x - _log_gamma(a), 700))
    steps = range(1, _MAX_TERMS)
    if x < a + 1:
        below = density / a * _series(x / (a + k) for k in steps)
        return below, 1 - below
    terms = ((k * (a - k), x + 2 * k + 1 - a) for k in steps)
    above = density / _continued_fraction(x + 1 - a, terms)
    return 1 - above, above


@op("Igamma", shape=broadcast)
@in_float32
def igamma(a: Array, x: Array) -> Array:
    return _each(lambda a, x: _gamma_tails(a, x)[0], a, x)


@op("Igammac", shape=broadcast)
@in_float32
def igammac(a: Array, x: Array) -> Array:
    return _each(lambda a, x: _gamma_tails(a, x)[1], a, x)


def _beta_share(a: float, b: float, x: float) -> float:
    if not (0 < a < math.inf and 0 < b < math.inf and 0 <= x <= 1):
        return math.nan
    if x in (0, 1):
        return x
    # The fraction converges quickly below the mean, so the other side is found by symmetry.
    is_mirrored = x > (a + 1) / (a + b + 2)
    if is_mirrored:
        a, b, x = b, a, 1 - x

    def numerator(step: int) -> float:
        m = step // 2
        factor = -(a + m) * (a + b + m) if step % 2 else m * (b - m)
        return factor * x / ((a + step - 1) * (a + step))

    log_beta = _log_gamma(a) + _log_gamma(b) - _log_gamma(a + b)
    density = math.exp(min(a * math.log(x) + b * math.log1p(-x) - log_beta, 700))
    fraction = _continued_fraction(1, ((numerator(step), 1) for step in range(1, _MAX_TERMS)))
    share = density / (a * fraction)
    return 1 - share if is_mirrored else share


@op("Betainc", shape=broadcast)
def betainc(a: Array, b: Array, x: Array) -> Array:
    return _each(_beta_share, a, b, x)
