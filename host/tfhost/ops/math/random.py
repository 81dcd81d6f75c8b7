"""Random ops. Stateful and stateless forms differ only in where their stream comes from."""

from __future__ import annotations

import math
import os
from collections.abc import Callable
from typing import Any

import numpy as np

from tfhost.errors import InvalidArgumentError, UnimplementedError
from tfhost.graph.dtypes import Array, DType
from tfhost.graph.tensors import Shape
from tfhost.ops.array.fills import given_shape
from tfhost.ops.core.context import KernelContext
from tfhost.ops.core.limits import checked_shape
from tfhost.ops.core.locks import Lock
from tfhost.ops.core.operands import ints, require_rank, require_scalar
from tfhost.ops.core.registry import op
from tfhost.ops.core.static import Static, scalar, unchanged
from tfhost.ops.math.philox import RESERVED_PER_OUTPUT, Stream

_PHILOX, _THREEFRY, _AUTOMATIC = 1, 2, 3
_SEED_MIXING_KEY = 0x02461E293EC8F720
_UINT64 = 2**64

# Gives a stream, of which this many blocks are the caller's to use.
Source = Callable[[int], Stream]
Distribution = Callable[[Stream, int, np.dtype[Any]], Array]


class _Generator:
    """A node's stream, which moves on with each run. Two zero seeds ask for a random one."""

    def __init__(self, seed: int, seed2: int) -> None:
        if seed == seed2 == 0:
            seed, seed2 = (int.from_bytes(os.urandom(8)) for _ in range(2))
        self._stream = Stream(seed % _UINT64, seed2 % _UINT64 * _UINT64)
        self._lock = Lock()

    def reserve(self, blocks: int) -> Stream:
        with self._lock:
            stream, self._stream = self._stream, self._stream.skipped(blocks)
        return stream


def of_node(ctx: KernelContext) -> Source:
    attrs = ctx.node.attrs
    return ctx.state(lambda: _Generator(attrs.get("seed", 0), attrs.get("seed2", 0))).reserve


def of_seed(seed: Array) -> Source:
    if seed.shape != (2,):
        raise InvalidArgumentError(f"the seed must have shape [2], not {list(seed.shape)}")
    low, high = (part % _UINT64 for part in seed.tolist())
    key, counter = Stream(_SEED_MIXING_KEY, high * _UINT64 + low).integers(2, np.dtype(np.uint64))
    return lambda _: Stream(int(key), int(counter) * _UINT64)


def of_key(key: Array, counter: Array, alg: Array) -> Source:
    require_scalar(alg, "alg")
    if alg == _THREEFRY:
        raise UnimplementedError("the ThreeFry generator is not supported")
    if alg not in (_PHILOX, _AUTOMATIC):
        raise InvalidArgumentError(f"{alg} is not a random number algorithm")
    if key.shape != (1,) or counter.ndim != 1 or len(counter) < 2:
        raise InvalidArgumentError("the key must have shape [1], and the counter [2]")
    return lambda _: Stream(int(key[0]), int(counter[1]) * _UINT64 + int(counter[0]))


def _key_counter_shapes(seed: Static) -> tuple[Shape, ...]:
    return (1,), (2,)


@op("StatelessRandomGetKeyCounter", shape=_key_counter_shapes)
def key_and_counter(seed: Array) -> tuple[Array, ...]:
    stream = of_seed(seed)(0)
    return np.array([stream.key], np.uint64), np.array([0, stream.counter // _UINT64], np.uint64)


@op("StatelessRandomGetAlg", shape=scalar)
def algorithm() -> Array:
    return np.array(_PHILOX, np.int32)


def _key_counter_algorithm_shapes(seed: Static) -> tuple[Shape, ...]:
    return (*_key_counter_shapes(seed), ())


@op("StatelessRandomGetKeyCounterAlg", shape=_key_counter_algorithm_shapes)
def key_counter_and_algorithm(seed: Array) -> tuple[Array, ...]:
    return (*key_and_counter(seed), algorithm())


def draw(distribution: Distribution, source: Source, shape: Array, dtype: np.dtype[Any]) -> Array:
    require_rank(shape, "shape", 1)
    # The generator's working arrays take some 32 bytes for each output.
    sizes = checked_shape(ints(shape, "shape"), np.dtype("V32"))
    count = math.prod(sizes)
    return distribution(source(count * RESERVED_PER_OUTPUT), count, dtype).reshape(sizes)


def _register(distribution: Distribution, stateful_name: str | None, stateless_name: str) -> None:
    def stateful(shape: Array, *, dtype: DType, ctx: KernelContext) -> Array:
        return draw(distribution, of_node(ctx), shape, dtype.numpy)

    def seeded(shape: Array, seed: Array, *, dtype: DType) -> Array:
        return draw(distribution, of_seed(seed), shape, dtype.numpy)

    def keyed(shape: Array, key: Array, counter: Array, alg: Array, *, dtype: DType) -> Array:
        return draw(distribution, of_key(key, counter, alg), shape, dtype.numpy)

    if stateful_name:
        op(stateful_name, shape=given_shape)(stateful)
    op(stateless_name, shape=given_shape)(seeded)
    op(f"{stateless_name}V2", shape=given_shape)(keyed)


_register(Stream.uniform, "RandomUniform", "StatelessRandomUniform")
_register(Stream.normal, "RandomStandardNormal", "StatelessRandomNormal")
_register(Stream.truncated_normal, "TruncatedNormal", "StatelessTruncatedNormal")
_register(Stream.integers, None, "StatelessRandomUniformFullInt")


def integers(source: Source, shape: Array, minval: Array, maxval: Array) -> Any:
    require_scalar(minval, "minval")
    require_scalar(maxval, "maxval")
    bits = draw(Stream.integers, source, shape, np.dtype(f"u{minval.itemsize}"))
    if bits.size and minval >= maxval:
        raise InvalidArgumentError(f"minval {minval} must be less than maxval {maxval}")
    return (bits % max(int(maxval) - int(minval), 1)).astype(minval.dtype) + minval


@op("RandomUniformInt", shape=given_shape)
def uniform_int(shape: Array, minval: Array, maxval: Array, *, ctx: KernelContext) -> Any:
    return integers(of_node(ctx), shape, minval, maxval)


@op("StatelessRandomUniformInt", shape=given_shape)
def seeded_uniform_int(shape: Array, seed: Array, minval: Array, maxval: Array) -> Any:
    return integers(of_seed(seed), shape, minval, maxval)


@op("StatelessRandomUniformIntV2", shape=given_shape)
def keyed_uniform_int(
    shape: Array, key: Array, counter: Array, alg: Array, minval: Array, maxval: Array
) -> Any:
    return integers(of_key(key, counter, alg), shape, minval, maxval)


def _shuffled(source: Source, value: Array) -> Array:
    if value.size <= 1 or len(value) <= 1:
        return value
    size = len(value)
    order = list(range(size))
    for place, word in enumerate(source((size + 2) // 4).words(size - 1).tolist()):
        other = place + word % (size - place)
        order[place], order[other] = order[other], order[place]
    return value[order]


@op("RandomShuffle", shape=unchanged)
def shuffle(value: Array, *, ctx: KernelContext) -> Array:
    return _shuffled(of_node(ctx), value)


@op("StatelessShuffle", shape=unchanged)
def keyed_shuffle(value: Array, key: Array, counter: Array, alg: Array) -> Array:
    return _shuffled(of_key(key, counter, alg), value)


def _classes(source: Source, logits: Array, num_samples: Array, dtype: DType) -> Array:
    require_rank(logits, "logits", 2)
    require_scalar(num_samples, "num_samples")
    if not logits.shape[1]:
        raise InvalidArgumentError("there must be at least one class")
    batch, samples = checked_shape([len(logits), num_samples], np.dtype("V32"))
    reserved = batch * -(-samples // 4) * 4 * (2 if logits.dtype == np.float64 else 1)
    draws = source(reserved * RESERVED_PER_OUTPUT).uniform(batch * samples, np.dtype(np.float64))
    scores = logits.astype(np.float64)
    scores[~np.isfinite(scores)] = -np.inf
    peaks = scores.max(1, keepdims=True, initial=np.finfo(np.float64).min)
    rows = zip(np.exp(scores - peaks).cumsum(1), draws.reshape(batch, samples), strict=True)
    chosen = [np.searchsorted(totals, row * totals[-1], "right") for totals, row in rows]
    return np.array(chosen, dtype.numpy).reshape(batch, samples)


def _multinomial_shape(logits: Static, num_samples: Static, *_: Static) -> Shape:
    return (logits.dim(0), *(num_samples.as_shape() or (None,)))


@op("Multinomial", shape=_multinomial_shape)
def multinomial(
    logits: Array, num_samples: Array, *, output_dtype: DType, ctx: KernelContext
) -> Array:
    return _classes(of_node(ctx), logits, num_samples, output_dtype)


@op("StatelessMultinomial", shape=_multinomial_shape)
def seeded_multinomial(
    logits: Array, num_samples: Array, seed: Array, *, output_dtype: DType
) -> Array:
    return _classes(of_seed(seed), logits, num_samples, output_dtype)
