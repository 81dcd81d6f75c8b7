"""The ops that the quantize_nodes graph transform writes. Each tensor comes with its real range.

One level more or less changes a result by far more than float rounding does, so each formula keeps
TensorFlow's precision: float32, float64 or fixed point.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from typing import Any, NamedTuple

import numpy as np

from tfhost.errors import InvalidArgumentError, UnimplementedError
from tfhost.graph.dtypes import Array, DType
from tfhost.graph.tensors import Shape
from tfhost.ops.core.context import KernelContext
from tfhost.ops.core.operands import one_int, require_shape, round_half_away, same_rank
from tfhost.ops.core.registry import find_op, op
from tfhost.ops.core.static import broadcast_shapes, unchanged
from tfhost.ops.image import resize
from tfhost.ops.math.matmul import matmul_shape
from tfhost.ops.nn import convolution, pooling

_INT32, _UINT8 = np.dtype(np.int32), np.dtype(np.uint8)
_FIXED_ONE = 1 << 16
_BLEND_ONE = 1 << 7

Result = tuple[Any, ...]


class _Range(NamedTuple):
    """The real numbers that a type's lowest and highest levels stand for."""

    low: np.float32
    high: np.float32
    dtype: np.dtype[Any]

    @classmethod
    def of(cls, low: Any, high: Any, dtype: np.dtype[Any]) -> _Range:
        return cls(np.float32(np.asarray(low).item()), np.float32(np.asarray(high).item()), dtype)

    @property
    def first(self) -> int:
        return int(np.iinfo(self.dtype).min)

    @property
    def steps(self) -> int:
        return (1 << 8 * self.dtype.itemsize) - 1

    @property
    def step(self) -> float:
        return float(self.high - self.low) / self.steps

    def level(self, real: Any) -> int:
        """It may be outside the type."""
        if not self.step:
            return self.first
        return (
            int(
                round_half_away(float(real) / self.step)
                - round_half_away(float(self.low) / self.step)
            )
            + self.first
        )

    def real(self, level: int) -> np.float32:
        if not self.step:
            return self.low
        step = np.float32(self.step)
        return np.float32(
            float(round_half_away(self.low / step) * step) + (level - self.first) * self.step
        )

    def clamped(self, levels: Any) -> Array:
        return np.asarray(np.clip(levels, self.first, self.first + self.steps), self.dtype)

    def levels(self, reals: Array) -> Array:
        """In float32, as is `reals`."""
        scale = np.float32(self.step and 1 / self.step)
        levels = round_half_away(reals * scale) - (
            round_half_away(self.low * scale) - np.float32(self.first)
        )
        return self.clamped(levels.astype(np.float64))

    def reals(self, levels: Array) -> Array:
        step = np.float32(self.step)
        low = round_half_away(self.low / step) * step if step else self.low
        reals: Array = (low - np.float32(self.first) * step) + levels.astype(np.float32) * step
        return reals


def _centred(levels: Array, low: Array, high: Array) -> Array:
    """The levels counted from that of zero, as floats in which sums of products are exact."""
    return levels.astype(np.float64) - _Range.of(low, high, levels.dtype).level(0)


def _product(sums: Array, a: Array, b: Array, bounds: tuple[Array, ...]) -> Result:
    steps = (
        _Range.of(bounds[0], bounds[1], a.dtype).step,
        _Range.of(bounds[2], bounds[3], b.dtype).step,
    )
    reach = np.float32(steps[0]) * np.float32(steps[1]) * np.float32(2**31)
    return np.asarray(sums).astype(np.int64).astype(_INT32), -reach, reach


def _ranged(rule: Callable[..., Shape]) -> Callable[..., tuple[Shape, ...]]:
    """The rule of a float op, with the two scalars of a range added to its result."""

    @wraps(rule)
    def with_range(*inputs: Any, **attrs: Any) -> tuple[Shape, ...]:
        return rule(*inputs, **attrs), (), ()

    return with_range


_SAME_SHAPE = _ranged(unchanged)
_BROADCAST = _ranged(lambda x, y, *_: broadcast_shapes(x.shape, y.shape))


def _float_rule(name: str) -> Callable[..., Shape]:
    found = find_op(name)
    assert found and found.shape_rule
    return found.shape_rule


@op("QuantizedConv2D", shape=_ranged(convolution.conv_shape))
def conv(input: Array, filter: Array, *bounds: Array, ctx: KernelContext) -> Result:
    x, weights = _centred(input, *bounds[:2]), _centred(filter, *bounds[2:])
    return _product(convolution.conv(x, weights, ctx=ctx), input, filter, bounds)


@op("QuantizedMatMul", shape=_ranged(matmul_shape))
def matmul(a: Array, b: Array, *bounds: Array, transpose_a: bool, transpose_b: bool) -> Result:
    x, y = _centred(a, *bounds[:2]), _centred(b, *bounds[2:])
    return _product((x.T if transpose_a else x) @ (y.T if transpose_b else y), a, b, bounds)


@op("QuantizedMul", shape=_BROADCAST)
def multiply(x: Array, y: Array, *bounds: Array) -> Result:
    return _product(_centred(x, *bounds[:2]) * _centred(y, *bounds[2:]), x, y, bounds)


def _sum_range(bounds: tuple[Array, ...], headroom_bits: int) -> _Range:
    reach = max(abs(bound.item()) for bound in bounds) * 2**headroom_bits
    return _Range.of(-reach, reach, _INT32)


@op("QuantizedAdd", shape=_BROADCAST)
def add(x: Array, y: Array, *bounds: Array) -> Result:
    total = _sum_range(bounds, 14)

    def widened(levels: Array, low: Array, high: Array) -> Array:
        given = _Range.of(low, high, levels.dtype)
        if levels.size == 1:
            return total.clamped(np.full(levels.shape, total.level(given.real(levels.item()))))
        zero, one = (total.level(given.real(level)) for level in (0, 1))
        return total.clamped(zero + levels.astype(np.int64) * (one - zero))

    return widened(x, *bounds[:2]) + widened(y, *bounds[2:]), total.low, total.high


@op("QuantizedBiasAdd", shape=_SAME_SHAPE)
def bias_add(input: Array, bias: Array, *bounds: Array) -> Result:
    require_shape("the bias", bias.shape, input.shape[-1:])
    total = _sum_range(bounds, 17)
    x = total.levels(_Range.of(bounds[0], bounds[1], input.dtype).reals(input))
    y = total.levels(_Range.of(bounds[2], bounds[3], bias.dtype).reals(bias))
    return x + y, total.low, total.high


@op("QuantizedRelu", "QuantizedRelu6", shape=_SAME_SHAPE)
def relu(features: Array, low: Array, high: Array, *, ctx: KernelContext) -> Result:
    given = _Range.of(low, high, features.dtype)
    top = given.clamped(given.level(6)) if ctx.node.op.endswith("6") else None
    return features.clip(given.clamped(given.level(0)), top), given.low, given.high


@op(
    "QuantizedMaxPool",
    "QuantizedAvgPool",
    shape=_ranged(lambda x, *_, ctx: _float_rule("AvgPool")(x, ctx=ctx)),
)
def pool(input: Array, low: Array, high: Array, *, ctx: KernelContext) -> Result:
    kernel = pooling.max_pool if "Max" in ctx.node.op else pooling.average_pool
    pooled = kernel(input.astype(np.float64), ctx=ctx)
    return pooled.astype(input.dtype), low.reshape(()), high.reshape(())


@op("QuantizedReshape", shape=_ranged(lambda x, shape, *_: shape.as_shape()))
def reshape(tensor: Array, shape: Array, low: Array, high: Array) -> Result:
    return tensor.reshape(shape.tolist()), low.reshape(()), high.reshape(())


@op("QuantizedConcat", shape=_ranged(lambda _axis, values, *_: same_rank(values[0])))
def concat(axis: Array, values: list[Array], lows: list[Array], highs: list[Array]) -> Result:
    dtype = values[0].dtype
    ranges = [_Range.of(low, high, dtype) for low, high in zip(lows, highs, strict=True)]
    low, high = min(0.0, *(float(x.low) for x in ranges)), max(float(x.high) for x in ranges)
    if dtype.kind == "i":
        high = max(-low, abs(high))
        low = -high
    whole = _Range.of(low, high, dtype)
    parts = [
        x if given == whole else whole.levels(given.reals(x))
        for x, given in zip(values, ranges, strict=True)
    ]
    return np.concatenate(parts, one_int(axis, "concat_dim")), whole.low, whole.high


@op("QuantizedResizeBilinear", shape=_ranged(resize.resized_shape))
def resize_bilinear(
    images: Array, size: Array, low: Array, high: Array, *, ctx: KernelContext
) -> Result:
    if images.dtype != _UINT8:
        raise UnimplementedError("it resizes only quint8 images")
    resize.check_images(images)

    def neighbours(x: Array, axis: int) -> tuple[Array, Array, Array]:
        inputs, outputs = images.shape[axis], resize.output_size(images, size)[axis - 1]
        places = resize.source_positions(inputs, outputs, ctx)
        near = (x.take(f(places).astype(int), axis, mode="clip") for f in (np.floor, np.ceil))
        weights = (places % 1 * _BLEND_ONE).astype(_INT32).reshape(-1, *[1] * (3 - axis))
        return next(near), next(near), weights

    left, right, across = neighbours(images.astype(_INT32), 2)
    top, bottom, down = neighbours(left * _BLEND_ONE + (right - left) * across, 1)
    blended = top + np.trunc((bottom - top) / _BLEND_ONE) * down
    return (blended / _BLEND_ONE + 0.5).astype(_UINT8), low.reshape(()), high.reshape(())


@op("RequantizationRange", shape=lambda *_: ((), ()))
def used_range(input: Array, low: Array, high: Array) -> Result:
    given = _Range.of(low, high, input.dtype)
    least, most = input.min(initial=given.first + given.steps), input.max(initial=given.first)
    return np.minimum(given.real(int(least)), 0), given.real(int(most))


@op("Requantize", shape=_SAME_SHAPE)
def requantize(input: Array, *bounds: Array, out_type: DType) -> Result:
    if input.dtype != _INT32 or out_type.numpy != _UINT8:
        raise UnimplementedError("it converts only qint32 to quint8")
    given, wanted = _Range.of(bounds[0], bounds[1], _INT32), _Range.of(bounds[2], bounds[3], _UINT8)
    if wanted.low > wanted.high or wanted.low > 0:
        raise InvalidArgumentError(f"the range [{wanted.low}, {wanted.high}] starts too high")
    scale = offset = 0
    if width := float(wanted.high - wanted.low):
        scale = int(255.0 * _FIXED_ONE * float(given.high - given.low) / width)
        middle = (given.low + given.high) / 2 * np.float32(255 / width)
        offset = int(middle * _FIXED_ONE) - int(
            round_half_away(_FIXED_ONE * 255.0 * float(wanted.low) / width)
        )
    fixed = (input.astype(np.int64) * scale >> 32) + offset + _FIXED_ONE // 2
    return wanted.clamped(fixed // _FIXED_ONE), wanted.low, wanted.high


@op("QuantizeDownAndShrinkRange", shape=_SAME_SHAPE)
def shrink(input: Array, low: Array, high: Array, *, out_type: DType) -> Result:
    return requantize(input, low, high, *used_range(input, low, high), out_type=out_type)
