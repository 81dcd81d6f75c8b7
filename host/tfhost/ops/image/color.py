"""Colour spaces and colour adjustments."""

from __future__ import annotations

import numpy as np

from tfhost.errors import InvalidArgumentError
from tfhost.graph.dtypes import Array
from tfhost.ops.core.operands import require_shape, rounded, widened
from tfhost.ops.core.registry import op
from tfhost.ops.core.static import unchanged


def _planes(images: Array) -> Array:
    if images.shape[-1:] != (3,):
        raise InvalidArgumentError(f"images must have 3 channels, not shape {list(images.shape)}")
    return np.moveaxis(widened(images), -1, 0)


def _hue_chroma_value(images: Array) -> tuple[Array, Array, Array]:
    red, green, blue = _planes(images)
    value = np.maximum(np.maximum(red, green), blue)
    chroma = value - np.minimum(np.minimum(red, green), blue)
    sixths = np.select(
        [chroma <= 0, red == value, green == value],
        [np.zeros_like(value), (green - blue) / chroma, (blue - red) / chroma + 2],
        (red - green) / chroma + 4,
    )
    return sixths / 6 + (sixths < 0), chroma, value


def _saturation(chroma: Array, value: Array) -> Array:
    return np.where(value > 0, chroma / value, 0)


def _to_rgb(hue: Array, chroma: Array, value: Array, like: Array) -> Array:
    sixths = hue * 6
    ramps = (np.abs(sixths - 3) - 1, 2 - np.abs(sixths - 2), 2 - np.abs(sixths - 4))
    return rounded(np.stack([value - chroma * (1 - np.clip(r, 0, 1)) for r in ramps], -1), like)


def _check_adjustment(images: Array, amount: Array) -> None:
    require_shape("the adjustment", amount.shape, ())
    if images.ndim < 3:
        raise InvalidArgumentError(f"images must have rank 3 or more, not {list(images.shape)}")


@op("RGBToHSV", shape=unchanged)
def rgb_to_hsv(images: Array) -> Array:
    hue, chroma, value = _hue_chroma_value(images)
    return rounded(np.stack([hue, _saturation(chroma, value), value], -1), images)


@op("HSVToRGB", shape=unchanged)
def hsv_to_rgb(images: Array) -> Array:
    hue, saturation, value = _planes(images)
    return _to_rgb(hue, saturation * value, value, images)


@op("AdjustHue", shape=unchanged)
def adjust_hue(images: Array, delta: Array) -> Array:
    _check_adjustment(images, delta)
    hue, chroma, value = _hue_chroma_value(images)
    return _to_rgb((hue + delta) % 1, chroma, value, images)


@op("AdjustSaturation", shape=unchanged)
def adjust_saturation(images: Array, scale: Array) -> Array:
    _check_adjustment(images, scale)
    hue, chroma, value = _hue_chroma_value(images)
    return _to_rgb(hue, (_saturation(chroma, value) * scale).clip(0, 1) * value, value, images)


@op("AdjustContrastv2", shape=unchanged)
def adjust_contrast(images: Array, factor: Array) -> Array:
    _check_adjustment(images, factor)
    if not images.size:
        return images
    x = widened(images)
    mean = rounded(x.mean((-3, -2), np.float64, keepdims=True), x)
    return rounded((x - mean) * factor + mean, images)
