"""Rounding to a grid of levels, as quantization-aware models do, and reading quantized weights."""

from __future__ import annotations

from typing import Any

import numpy as np

from tfhost.errors import InvalidArgumentError
from tfhost.graph.dtypes import Array, DType
from tfhost.graph.tensors import Shape
from tfhost.ops.core.operands import (
    extremes,
    positive_axis,
    require_same_shape,
    require_scalar,
    round_half_away,
    widened,
)
from tfhost.ops.core.registry import op
from tfhost.ops.core.static import Static, unchanged


def levels_of(num_bits: int, narrow_range: bool) -> tuple[int, int]:
    if not 2 <= num_bits <= 16:
        raise InvalidArgumentError(f"num_bits must be from 2 to 16, not {num_bits}")
    return int(narrow_range), 2**num_bits - 1


def nudged(low: Any, high: Any, levels: tuple[int, int]) -> tuple[Any, Any, Any]:
    """The range, moved so that zero falls exactly on a level, and the step between levels."""
    first, last = levels
    step = (high - low) / (last - first)
    zero = round_half_away(np.clip(first - low / step, first, last))
    return (first - zero) * step, (last - zero) * step, step


def _shifted(inputs: Array, low: Any, high: Any, levels: tuple[int, int]) -> tuple[Any, Any, Any]:
    """The clamped inputs measured from the bottom of the range, that bottom, and the step."""
    bottom, top, step = nudged(low, high, levels)
    return np.maximum(np.minimum(inputs, top), bottom) - bottom, bottom, step


@op("FakeQuantWithMinMaxArgs", shape=unchanged)
def fake_quant_args(
    inputs: Array, *, min: float, max: float, num_bits: int, narrow_range: bool
) -> Any:
    if not min < max:
        raise InvalidArgumentError(f"min {min} must be less than max {max}")
    low, high, levels = np.float32(min), np.float32(max), levels_of(num_bits, narrow_range)
    shifted, bottom, step = _shifted(inputs, low, high, levels)
    per_unit = (levels[1] - levels[0]) / (high - low)
    return np.floor(shifted * per_unit - np.floor(0.5 - bottom * per_unit) + 0.5) * step


@op("FakeQuantWithMinMaxVars", "FakeQuantWithMinMaxVarsPerChannel", shape=unchanged)
def fake_quant(inputs: Array, low: Array, high: Array, *, num_bits: int, narrow_range: bool) -> Any:
    if low.shape != high.shape or low.shape not in ((), inputs.shape[-1:]):
        raise InvalidArgumentError("min and max must be scalars, or hold one value a channel")
    shifted, bottom, step = _shifted(inputs, low, high, levels_of(num_bits, narrow_range))
    rounded = np.floor(shifted / step - np.floor(0.5 - bottom / step) + 0.5) * step
    return np.where((low == 0) & (high == 0), 0, rounded)


def _gradient_shapes(
    gradients: Static, inputs: Static, low: Static, high: Static
) -> tuple[Shape, ...]:
    return inputs.shape, low.shape, high.shape


@op(
    "FakeQuantWithMinMaxVarsGradient",
    "FakeQuantWithMinMaxVarsPerChannelGradient",
    shape=_gradient_shapes,
)
def fake_quant_gradient(
    gradients: Array, inputs: Array, low: Array, high: Array, *, num_bits: int, narrow_range: bool
) -> tuple[Any, Any, Any]:
    """The rounding is ignored: within the range the gradient passes straight through."""
    require_same_shape(gradients, inputs)
    bottom, top, _ = nudged(low, high, levels_of(num_bits, narrow_range))
    below, above = inputs < bottom, inputs > top
    axes = tuple(range(inputs.ndim - low.ndim))
    return (
        gradients * ~(below | above),
        (gradients * below).sum(axes),
        (gradients * above).sum(axes),
    )


@op("FakeQuantWithMinMaxArgsGradient", shape=unchanged)
def fake_quant_args_gradient(
    gradients: Array, inputs: Array, *, min: float, max: float, num_bits: int, narrow_range: bool
) -> Any:
    low, high = (np.array(bound, np.float32) for bound in (min, max))
    return fake_quant_gradient(
        gradients, inputs, low, high, num_bits=num_bits, narrow_range=narrow_range
    )[0]


def _per_channel(bound: Array, input: Array, axis: int) -> Array:
    """A bound of the range, shaped to broadcast against the input. Axis -1 means just one."""
    if axis == -1:
        if bound.size != 1:
            require_scalar(bound, "the range")
        return bound.reshape(())
    if axis < 0 or bound.shape != (input.shape[positive_axis(axis, input.ndim)],):
        raise InvalidArgumentError(f"the range must hold one value for each index of axis {axis}")
    return bound.reshape(-1, *[1] * (input.ndim - axis - 1))


@op("QuantizeAndDequantizeV2", "QuantizeAndDequantizeV4", shape=unchanged)
def quantize_and_dequantize(
    input: Array,
    input_min: Array,
    input_max: Array,
    *,
    signed_input: bool,
    num_bits: int,
    range_given: bool,
    round_mode: str,
    narrow_range: bool,
    axis: int,
) -> Any:
    if not 0 < num_bits < 63 - signed_input or not -1 <= axis < input.ndim:
        raise InvalidArgumentError(f"num_bits {num_bits} or axis {axis} is out of range")
    x = widened(input)
    if range_given:
        low, high = (_per_channel(widened(bound), x, axis) for bound in (input_min, input_max))
        if (low > high).any():
            raise InvalidArgumentError("input_min cannot be greater than input_max")
    else:
        others = tuple(each for each in range(x.ndim) if each != axis)
        low = x.min(others, keepdims=True, initial=np.inf)
        high = x.max(others, keepdims=True, initial=-np.inf)
    last = 2.0 ** (num_bits - signed_input) - 1
    first = -last - (not narrow_range) if signed_input else 0.0
    unbounded = extremes(x)[1]
    from_low = np.where(first * low > 0, first / low, unbounded)
    from_high = np.where(last * high > 0, last / high, unbounded)
    low_decides = from_low < from_high
    step = np.where(low_decides, low / first, high / last)
    if range_given:
        low, high = np.where(low_decides, (low, last * step), (first * step, high))
        x = np.maximum(np.minimum(x, high), low)
    scaled = x * np.minimum(from_low, from_high)
    rounded = np.rint(scaled) if round_mode == "HALF_TO_EVEN" else np.floor(scaled + 0.5)
    return (rounded * step).astype(input.dtype)


@op("QuantizeAndDequantizeV3", shape=unchanged)
def quantize_and_dequantize_v3(
    input: Array,
    input_min: Array,
    input_max: Array,
    num_bits: Array,
    *,
    signed_input: bool,
    range_given: bool,
    narrow_range: bool,
    axis: int,
) -> Any:
    require_scalar(num_bits, "num_bits")
    return quantize_and_dequantize(
        input,
        input_min,
        input_max,
        signed_input=signed_input,
        num_bits=int(num_bits),
        range_given=range_given,
        round_mode="HALF_TO_EVEN",
        narrow_range=narrow_range,
        axis=axis,
    )


@op("Dequantize", shape=unchanged)
def dequantize(
    input: Array,
    min_range: Array,
    max_range: Array,
    *,
    mode: str,
    narrow_range: bool,
    axis: int,
    dtype: DType,
) -> Any:
    low, high = (_per_channel(bound, input, axis) for bound in (min_range, max_range))
    first, last = map(float, extremes(input))
    levels = input.astype(np.float32)
    if mode == "SCALED":
        step = np.maximum(low / (first + narrow_range), high / last) if first else high / last
        return (levels * step).astype(dtype.numpy)
    step = (high - low) / (last - first)
    if mode == "MIN_FIRST":
        low = np.where(step == 0, low, round_half_away(low / step) * step)
    return ((levels - first) * step + low).astype(dtype.numpy)


def _quantized_shapes(input: Static, low: Static, high: Static, *, axis: int) -> tuple[Shape, ...]:
    bounds = () if axis == -1 else (input.dim(axis),)
    return input.shape, bounds, bounds


@op("QuantizeV2", shape=_quantized_shapes)
def quantize(
    input: Array,
    min_range: Array,
    max_range: Array,
    *,
    T: DType,
    mode: str,
    round_mode: str,
    narrow_range: bool,
    axis: int,
    ensure_minimum_range: float,
) -> tuple[Any, ...]:
    low, high = (_per_channel(bound, input, axis) for bound in (min_range, max_range))
    if (low > high).any():
        raise InvalidArgumentError("min_range cannot be greater than max_range")
    least_width = np.maximum(1, np.maximum(abs(low), abs(high))) * ensure_minimum_range
    low = np.minimum(low, 0)
    high = np.maximum(0, np.maximum(high, low + least_width))
    first, last = float(np.iinfo(T.numpy).min), float(np.iinfo(T.numpy).max)
    scale = (last - first) / (high - low)
    if mode == "SCALED":
        first += narrow_range
        scale = np.minimum(np.where(first * low > 0, first / low, np.inf), last / high)
        low, high = first / scale, last / scale
        rounding = np.rint if round_mode == "HALF_TO_EVEN" else round_half_away
        levels = rounding(input.clip(low, high) * scale)
    elif mode == "MIN_FIRST":
        levels = round_half_away(input * scale) - round_half_away(low * scale) + first
    else:
        levels = round_half_away((input.clip(low, high) - low) * scale + first)
    bounds = [np.reshape(bound, () if axis == -1 else -1) for bound in (low, high)]
    return (levels.astype(np.float64).clip(first, last).astype(T.numpy), *bounds)
