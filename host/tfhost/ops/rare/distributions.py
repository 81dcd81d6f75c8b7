"""The gamma, Poisson and binomial distributions, and the ops of a generator in a variable.

Each sample has its own range of the stream, which it uses in TensorFlow's order.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator
from statistics import NormalDist
from typing import Any

import numpy as np

from tfhost.errors import InvalidArgumentError
from tfhost.graph.dtypes import Array, DType
from tfhost.graph.tensors import Shape
from tfhost.ops.array.fills import given_shape
from tfhost.ops.core.cancellation import raise_if_cancelled
from tfhost.ops.core.context import KernelContext, Value
from tfhost.ops.core.limits import checked_shape
from tfhost.ops.core.operands import ints
from tfhost.ops.core.registry import op
from tfhost.ops.core.static import Static, no_outputs
from tfhost.ops.math import philox, random
from tfhost.ops.math.philox import RESERVED_PER_OUTPUT, Stream
from tfhost.ops.state.variables import advance_generator

_DOUBLE = np.dtype(np.float64)
# Most samples need no more blocks than this, so these are made for many samples at once.
_FIRST_BLOCKS = 4
_CHUNK = 4096
# Below this mean a count is found by adding up waiting times, and above it by rejection.
_SMALL_MEAN = 10
_BLOCKS_PER_SMALL_BINOMIAL = 42


class _Draws:
    """One sample's numbers. Each kind takes a block at a time, and uses it from its end."""

    def __init__(self, stream: Stream, dtype: np.dtype[Any], first: list[Any]) -> None:
        more = (
            block
            for start in itertools.count(_FIRST_BLOCKS, _FIRST_BLOCKS)
            for block in _blocks(stream, np.array([start]), dtype)[0]
        )
        blocks = itertools.chain(first, more)
        self.uniform: Callable[[], float] = (x for b in blocks for x in b[0][::-1]).__next__
        self.normal: Callable[[], float] = (x for b in blocks for x in b[1][::-1]).__next__


def _blocks(stream: Stream, starts: Array, dtype: np.dtype[Any]) -> Any:
    """For each start and each block after it: the uniform and the normal numbers it would give."""
    words = stream.blocks(starts[:, None] + np.arange(_FIRST_BLOCKS)).ravel()
    kinds = (f(words, dtype) for f in (philox.fractions_of, philox.box_muller))
    return np.stack([x.reshape(len(starts), _FIRST_BLOCKS, -1) for x in kinds], 2).tolist()


def _gamma(draws: _Draws, alpha: float) -> float:
    """Marsaglia and Tsang (2000)."""
    if not 0 < alpha < math.inf:
        return math.nan
    if alpha == 1:
        return -math.log(1 - draws.uniform())
    d = alpha + (2 / 3 if alpha < 1 else -1 / 3)
    while True:
        x = draws.normal()
        if (v := (1 + x / (3 * math.sqrt(d))) ** 3) <= 0:
            continue
        u = draws.uniform()
        if u < 1 - 0.0331 * x**4 or np.log(u) < x * x / 2 + d * (1 - v + math.log(v)):
            return float(d * v * (draws.uniform() ** (1 / alpha) if alpha < 1 else 1))


def _rejecting(
    draws: _Draws,
    hat: tuple[float, float, float],
    squeeze: float,
    scale: float,
    log_density: Callable[[int], float],
) -> int:
    """Hörmann's transformed rejection (1993). `log_density` is -inf outside the support."""
    a, b, centre = hat
    while True:
        u, v = draws.uniform() - 0.5, draws.uniform()
        if not (edge := 0.5 - abs(u)):
            continue
        k = math.floor((2 * a / edge + b) * u + centre)
        if (edge >= 0.07 and v <= squeeze) or np.log(v * scale / (a / edge**2 + b)) < log_density(
            k
        ):
            return k


def _poisson(draws: _Draws, rate: float) -> float:
    if not math.isfinite(rate):
        return rate
    if rate < _SMALL_MEAN:
        count, product, bound = 0, draws.uniform(), math.exp(-max(rate, 0))
        while product > bound:
            count, product = count + 1, product * draws.uniform()
        return count

    def log_density(k: int) -> float:
        return k * math.log(rate) - rate - math.lgamma(k + 1) if k >= 0 else -math.inf

    b = 0.931 + 2.53 * math.sqrt(rate)
    hat = 0.02483 * b - 0.059, b, rate + 0.43
    return _rejecting(
        draws, hat, 0.9277 - 3.6224 / (b - 2), 1.1239 + 1.1328 / (b - 3.4), log_density
    )


def _binomial(draws: _Draws, trials: float, chance: float) -> float:
    if not math.isfinite(trials * chance):
        return math.nan
    if chance > 0.5:
        return trials - _binomial(draws, trials, 1 - chance)
    if trials <= 0 or chance <= 0:
        return 0
    if trials * chance < _SMALL_MEAN:
        gaps = (np.ceil(np.log(draws.uniform()) / math.log1p(-chance)) for _ in itertools.count())
        return next(n for n, used in enumerate(itertools.accumulate(gaps)) if used > trials)

    def log_weight(k: int) -> float:
        if not 0 <= k <= trials:
            return -math.inf
        return (
            k * math.log(chance / (1 - chance)) - math.lgamma(k + 1) - math.lgamma(trials - k + 1)
        )

    spread = math.sqrt(trials * chance * (1 - chance))
    b, peak = 1.15 + 2.53 * spread, log_weight(math.floor((trials + 1) * chance))
    hat = 0.0248 * b + 0.01 * chance - 0.0873, b, trials * chance + 0.5
    scale = (2.83 + 5.1 / b) * spread
    return _rejecting(draws, hat, 0.92 - 4.2 / b, scale, lambda k: log_weight(k) - peak)


def _samples(
    sampler: Callable[..., float],
    source: random.Source,
    sizes: list[int],
    parameters: list[Array],
    precision: np.dtype[Any] = _DOUBLE,
    spacing: Array | int = RESERVED_PER_OUTPUT,
) -> Array:
    """The parameters' shape ends `sizes`. All the samples of one parameter are drawn together."""
    shape = checked_shape(sizes, np.dtype("V64"))
    *given, steps = np.broadcast_arrays(*parameters, spacing)
    if shape[len(shape) - steps.ndim :] != steps.shape:
        raise InvalidArgumentError(f"the shape {sizes} must end with {list(steps.shape)}")
    count = math.prod(shape)
    stream, repeats = source(count * RESERVED_PER_OUTPUT), count // max(steps.size, 1)
    starts = np.arange(count) * steps.ravel().repeat(repeats)

    def draws() -> Iterator[_Draws]:
        for chunk in np.split(starts, range(_CHUNK, count, _CHUNK)) if count else ():
            raise_if_cancelled()
            for start, first in zip(chunk.tolist(), _blocks(stream, chunk, precision), strict=True):
                yield _Draws(stream.skipped(start), precision, first)

    columns = [x.astype(_DOUBLE).ravel().repeat(repeats).tolist() for x in given]
    values = np.fromiter(map(sampler, draws(), *columns), _DOUBLE)
    return values.reshape(steps.size, repeats).T.reshape(shape)


def _extended_shape(shape: Static, parameter: Static) -> Shape:
    first = shape.as_shape()
    return None if first is None or parameter.shape is None else first + parameter.shape


@op("RandomGamma", shape=_extended_shape)
def gamma(shape: Array, alpha: Array, *, ctx: KernelContext) -> Array:
    sizes = [*ints(shape, "shape"), *alpha.shape]
    return _samples(_gamma, random.of_node(ctx), sizes, [alpha]).astype(alpha.dtype)


@op("StatelessRandomGammaV2", "StatelessRandomGammaV3", shape=given_shape)
def stateless_gamma(shape: Array, *inputs: Array) -> Array:
    *seed, alpha = inputs
    source = random.of_seed(*seed) if len(seed) == 1 else random.of_key(*seed)
    return _samples(_gamma, source, ints(shape, "shape"), [alpha]).astype(alpha.dtype)


def _poisson_samples(source: random.Source, sizes: list[int], rate: Array, dtype: DType) -> Array:
    precision = np.dtype(np.float32) if rate.itemsize < 4 else _DOUBLE
    return _samples(_poisson, source, sizes, [rate], precision).astype(dtype.numpy)


@op("RandomPoisson", "RandomPoissonV2", shape=_extended_shape)
def poisson(shape: Array, rate: Array, *, dtype: DType, ctx: KernelContext) -> Array:
    return _poisson_samples(random.of_node(ctx), [*ints(shape, "shape"), *rate.shape], rate, dtype)


@op("StatelessRandomPoisson", shape=given_shape)
def stateless_poisson(shape: Array, seed: Array, rate: Array, *, dtype: DType) -> Array:
    return _poisson_samples(random.of_seed(seed), ints(shape, "shape"), rate, dtype)


def _binomial_samples(source: random.Source, shape: Array, trials: Array, chance: Array) -> Array:
    is_small = trials * np.minimum(chance, 1 - chance) < _SMALL_MEAN
    spacing = np.where(is_small, _BLOCKS_PER_SMALL_BINOMIAL, RESERVED_PER_OUTPUT)
    return _samples(_binomial, source, ints(shape, "shape"), [trials, chance], spacing=spacing)


@op("StatelessRandomBinomial", shape=given_shape)
def stateless_binomial(shape: Array, seed: Array, *parameters: Array, dtype: DType) -> Array:
    return _binomial_samples(random.of_seed(seed), shape, *parameters).astype(dtype.numpy)


def _truncated(source: random.Source, shape: Array, parameters: list[Array]) -> Array:
    """By inverting the distribution. TensorFlow's own draws depend on its number of threads."""
    mean, deviation, low, high = (x.astype(_DOUBLE) for x in parameters)
    if not ((deviation > 0) & (low < high)).all():
        raise InvalidArgumentError("a deviation must be positive, and a minimum below its maximum")
    # The lower tail's probabilities are the precise ones.
    side = np.where(low > mean, -deviation, deviation)
    erfc = np.vectorize(math.erfc, [float])
    start, end = (erfc((mean - x) / side / math.sqrt(2)) / 2 for x in (low, high))
    chances = start + random.draw(Stream.uniform, source, shape, _DOUBLE) * (end - start)
    inside = np.clip(chances, np.finfo(float).tiny, 1 - np.finfo(float).epsneg)
    values = mean + side * np.vectorize(NormalDist().inv_cdf, [float])(inside)
    return np.asarray(np.clip(values, low, high), parameters[0].dtype)


@op("ParameterizedTruncatedNormal", shape=given_shape)
def truncated_normal(shape: Array, *parameters: Array, ctx: KernelContext) -> Array:
    by_batch = [x.reshape(-1, *[1] * (shape.size - 1)) for x in parameters]
    return _truncated(random.of_node(ctx), shape, by_batch)


@op("StatelessParameterizedTruncatedNormal", shape=given_shape)
def stateless_truncated_normal(shape: Array, seed: Array, *parameters: Array) -> Array:
    return _truncated(random.of_seed(seed), shape, list(parameters))


def _of_generator(resource: Value, algorithm: Array, cost: int | None = None) -> random.Source:
    """The generator moves past `cost` samples, or by default past those that are drawn."""

    def reserve(blocks: int) -> Stream:
        samples = np.array(blocks // RESERVED_PER_OUTPUT if cost is None else cost)
        state = advance_generator(resource, algorithm, samples).astype(np.uint64)
        return random.of_key(state[2:], state[:2], algorithm)(blocks)

    return reserve


def _generated_shape(_resource: Static, _algorithm: Static, shape: Static, *_: Static) -> Shape:
    return shape.as_shape()


_GENERATED: dict[str, random.Distribution] = {
    "StatefulStandardNormalV2": Stream.normal,
    "StatefulTruncatedNormal": Stream.truncated_normal,
    "StatefulUniform": Stream.uniform,
    "StatefulUniformFullInt": Stream.integers,
}


@op(*_GENERATED, shape=_generated_shape)
def generate(
    resource: Value, algorithm: Array, shape: Array, *, dtype: DType, ctx: KernelContext
) -> Array:
    source = _of_generator(resource, algorithm)
    return random.draw(_GENERATED[ctx.node.op], source, shape, dtype.numpy)


@op("StatefulUniformInt", shape=_generated_shape)
def generate_integers(resource: Value, algorithm: Array, shape: Array, *bounds: Array) -> Any:
    return random.integers(_of_generator(resource, algorithm), shape, *bounds)


@op("StatefulRandomBinomial", shape=_generated_shape)
def generate_binomial(resource: Value, algorithm: Array, *inputs: Array, dtype: DType) -> Array:
    shape, trials, chance = inputs
    cost = 50 * (math.prod(ints(shape, "shape")) + 3 * np.broadcast(trials, chance).size)
    return _binomial_samples(_of_generator(resource, algorithm, cost), *inputs).astype(dtype.numpy)


@op("RngSkip", shape=no_outputs)
def skip(resource: Value, algorithm: Array, delta: Array) -> None:
    advance_generator(resource, algorithm, delta)
