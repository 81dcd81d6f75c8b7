"""Resizing images. Positions are float32 as in TensorFlow: rounding decides which pixel is read."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from tfhost.errors import InvalidArgumentError
from tfhost.graph.dtypes import Array
from tfhost.graph.tensors import Shape
from tfhost.ops.core.context import KernelContext
from tfhost.ops.core.limits import checked_shape
from tfhost.ops.core.operands import require_shape, round_half_away, rounded, widened
from tfhost.ops.core.registry import op
from tfhost.ops.core.static import Static

_FLOAT = np.dtype(np.float32)
# TensorFlow looks bicubic weights up in a table, so positions are rounded to this many steps.
_CUBIC_STEPS = 1024


class _Blend(NamedTuple):
    """Each output along an axis as a weighted sum of inputs. Both are [outputs, terms]."""

    indices: Array
    weights: Array


def resized_shape(images: Static, size: Static, *_: Static) -> Shape:
    batch, _height, _width, channels = images.dims(4)
    height, width = size.as_ints() or (None, None)
    return batch, height, width, channels


def check_images(images: Array) -> None:
    if images.ndim != 4 or 0 in images.shape[1:3]:
        raise InvalidArgumentError(
            f"images must have rank 4, a height and a width, not shape {list(images.shape)}"
        )


def output_size(images: Array, size: Array, count: int | None = None) -> tuple[int, int]:
    check_images(images)
    require_shape("the size", size.shape, (2,))
    height, width = size.tolist()
    if min(height, width) < 1:
        raise InvalidArgumentError(f"the size must be positive, not {[height, width]}")
    count = len(images) if count is None else count
    checked_shape((max(count, 1), height, width, max(images.shape[3], 1)), _FLOAT)
    return height, width


def _step(inputs: int, outputs: int, ctx: KernelContext) -> np.float32:
    attrs = ctx.node.attrs
    if attrs["align_corners"] and attrs.get("half_pixel_centers"):
        raise InvalidArgumentError("align_corners and half_pixel_centers cannot both be set")
    shorter = attrs["align_corners"] and outputs > 1
    return np.float32(inputs - shorter) / np.float32(outputs - shorter)


def source_positions(inputs: int, outputs: int, ctx: KernelContext) -> Array:
    half = 0.5 * ctx.node.attrs["half_pixel_centers"]
    positions: Array = (np.arange(outputs, dtype=_FLOAT) + half) * _step(inputs, outputs, ctx)
    positions -= half
    return positions


def _indices(positions: Array, size: int) -> Array:
    return positions.clip(0, size - 1).astype(np.intp)


def _along(axis: int, vector: Array) -> Array:
    return vector.reshape(-1, *[1] * (3 - axis))


def _apply(images: Array, blends: Sequence[_Blend]) -> Array:
    x = images
    for axis, (indices, weights) in enumerate(blends, 1):
        shape = checked_shape((*x.shape[:axis], len(indices), *x.shape[axis + 1 :]), _FLOAT)
        total = np.zeros(shape, _FLOAT)
        for index, weight in zip(indices.T, weights.T, strict=True):
            total += x.take(index, axis).astype(_FLOAT, copy=False) * _along(axis, weight)
        x = total
    return x


def _apply_transposed(
    grads: Array, sizes: Sequence[int], blend: Callable[..., _Blend], ctx: KernelContext
) -> Array:
    check_images(grads)
    x = widened(grads)
    for axis, size in enumerate(sizes, 1):
        indices, weights = blend(size, x.shape[axis], ctx)
        shape = checked_shape((*x.shape[:axis], size, *x.shape[axis + 1 :]), x.dtype)
        total = np.zeros(shape, x.dtype)
        for index, weight in zip(indices.T, weights.T, strict=True):
            share = x * _along(axis, weight.astype(x.dtype))
            np.add.at(total.swapaxes(0, axis), index, share.swapaxes(0, axis))
        x = total
    return x


def _blends(
    images: Array, size: Array, blend: Callable[..., _Blend], ctx: KernelContext
) -> list[_Blend]:
    pairs = zip(images.shape[1:3], output_size(images, size), strict=True)
    return [blend(inputs, outputs, ctx) for inputs, outputs in pairs]


def _nearest(inputs: int, outputs: int, ctx: KernelContext) -> _Blend:
    half = 0.5 * ctx.node.attrs["half_pixel_centers"]
    positions = (np.arange(outputs, dtype=_FLOAT) + half) * _step(inputs, outputs, ctx)
    if ctx.node.attrs["align_corners"]:
        positions = round_half_away(positions)
    return _Blend(_indices(positions[:, None], inputs), np.ones((outputs, 1), _FLOAT))


def _linear(inputs: int, outputs: int, ctx: KernelContext) -> _Blend:
    positions = source_positions(inputs, outputs, ctx)
    lower = np.floor(positions)
    indices = _indices(np.stack([lower, np.ceil(positions)], 1), inputs)
    return _Blend(indices, np.stack([1 - (positions - lower), positions - lower], 1))


def _cubic_weight(distance: Array, a: float) -> Array:
    near = ((a + 2) * distance - (a + 3)) * distance * distance + 1
    far = ((a * distance - 5 * a) * distance + 8 * a) * distance - 4 * a
    return np.where(distance < 1, near, far * (distance < 2))


def _normalized(weights: Array) -> Array:
    total = weights.sum(1, keepdims=True)
    return np.where(np.abs(total) >= 1000 * np.finfo(_FLOAT).tiny, weights / total, 0)


def _cubic(inputs: int, outputs: int, ctx: KernelContext) -> _Blend:
    positions = source_positions(inputs, outputs, ctx)[:, None]
    lower, offsets = np.floor(positions), np.arange(-1, 3, dtype=_FLOAT)
    distances = np.abs(np.rint((positions - lower) * _CUBIC_STEPS) / _CUBIC_STEPS - offsets)
    indices = _indices(lower + offsets, inputs)
    if not ctx.node.attrs["half_pixel_centers"]:
        return _Blend(indices, _cubic_weight(distances, -0.75))
    inside = indices == lower + offsets
    return _Blend(indices, _normalized(_cubic_weight(distances, -0.5) * inside))


def _area(inputs: int, outputs: int, ctx: KernelContext) -> _Blend:
    step = _step(inputs, outputs, ctx)
    if step == 0:
        return _Blend(np.zeros((outputs, 1), np.intp), np.ones((outputs, 1), _FLOAT))
    edges = np.arange(outputs + 1, dtype=_FLOAT)[:, None] * step
    starts, ends = edges[:-1], edges[1:]
    pixels = np.floor(starts) + np.arange(math.ceil(step) + 1, dtype=_FLOAT)
    covered = np.maximum(np.minimum(pixels + 1, ends) - np.maximum(pixels, starts), 0)
    return _Blend(_indices(np.minimum(pixels, np.ceil(ends) - 1), inputs), covered / step)


@op("ResizeNearestNeighbor", shape=resized_shape)
def resize_nearest(images: Array, size: Array, *, ctx: KernelContext) -> Array:
    rows, columns = _blends(images, size, _nearest, ctx)
    return images.take(rows.indices[:, 0], 1).take(columns.indices[:, 0], 2)


@op("ResizeBilinear", shape=resized_shape)
def resize_bilinear(images: Array, size: Array, *, ctx: KernelContext) -> Array:
    rows, columns = _blends(images, size, _linear, ctx)
    if images.shape[1:3] == tuple(size):
        return images.astype(_FLOAT, copy=False)

    # Columns first and as a + (b - a) * t, to round as TensorFlow does: a cast often follows.
    def interpolate(x: Array, axis: int, blend: _Blend) -> Array:
        lower, result = (x.take(i, axis).astype(_FLOAT, copy=False) for i in blend.indices.T)
        result -= lower
        result *= _along(axis, blend.weights[:, 1])
        result += lower
        return np.asarray(result)

    used, places = np.unique(rows.indices, return_inverse=True)
    across = interpolate(images.take(used, 1), 2, columns)
    return interpolate(across, 1, _Blend(places.reshape(-1, 2), rows.weights))


@op("ResizeBicubic", shape=resized_shape)
def resize_bicubic(images: Array, size: Array, *, ctx: KernelContext) -> Array:
    return _apply(images, _blends(images, size, _cubic, ctx))


@op("ResizeArea", shape=resized_shape)
def resize_area(images: Array, size: Array, *, ctx: KernelContext) -> Array:
    return _apply(images, _blends(images, size, _area, ctx))


def _original_shape(grads: Static, original: Static) -> Shape:
    return grads.dim(0), *original.dims(4)[1:3], grads.dim(3)


@op("ResizeBilinearGrad", "ResizeBicubicGrad", shape=_original_shape)
def resize_grad(grads: Array, original: Array, *, ctx: KernelContext) -> Array:
    check_images(original)
    blend = _linear if ctx.node.op == "ResizeBilinearGrad" else _cubic
    return rounded(_apply_transposed(grads, original.shape[1:3], blend, ctx), original)


@op("ResizeNearestNeighborGrad", shape=resized_shape)
def resize_nearest_grad(grads: Array, size: Array, *, ctx: KernelContext) -> Array:
    return rounded(_apply_transposed(grads, output_size(grads, size), _nearest, ctx), grads)


def _lanczos(x: Array, radius: int) -> Array:
    weights: Array = np.sinc(x) * np.sinc(x / radius) * (x <= radius)
    return np.where(x <= 1e-3, 1, weights)


def _mitchell(x: Array) -> Array:
    far = ((-7 / 18 * x + 2) * x - 10 / 3) * x + 16 / 9
    return np.where(x < 1, (7 / 6 * x - 2) * x * x + 8 / 9, far * (x < 2))


# Each filter's radius, and its weight at a distance.
_FILTERS: dict[str, tuple[float, Callable[[Array], Array]]] = {
    "lanczos1": (1, partial(_lanczos, radius=1)),
    "lanczos3": (3, partial(_lanczos, radius=3)),
    "lanczos5": (5, partial(_lanczos, radius=5)),
    "gaussian": (1.5, lambda x: np.exp(-2 * x * x) * (x < 1.5)),
    "box": (1, lambda x: (1 + np.sign(0.5 - x)) / 2),
    "triangle": (1, lambda x: np.maximum(1 - x, 0)),
    "keyscubic": (2, partial(_cubic_weight, a=-0.5)),
    "mitchellcubic": (2, _mitchell),
}


@op("ScaleAndTranslate", shape=resized_shape)
def scale_and_translate(
    images: Array,
    size: Array,
    scale: Array,
    translation: Array,
    *,
    kernel_type: str,
    antialias: bool,
) -> Array:
    if kernel_type.lower() not in _FILTERS:
        raise InvalidArgumentError(f"kernel_type {kernel_type!r} is not one of {list(_FILTERS)}")
    radius, weigh = _FILTERS[kernel_type.lower()]
    require_shape("scale", scale.shape, (2,))
    require_shape("translation", translation.shape, (2,))
    if not (scale > 0).all():
        raise InvalidArgumentError(f"scale must be positive, not {scale.tolist()}")
    blends = []
    for axis, outputs in enumerate(output_size(images, size)):
        inputs, step = images.shape[axis + 1], 1 / scale[axis]
        spread = max(step, np.float32(1)) if antialias else np.float32(1)
        centres = (np.arange(outputs, dtype=_FLOAT)[:, None] + 0.5) * step
        centres -= step * translation[axis]
        first = np.ceil(centres - radius * spread - 0.5).clip(0, inputs - 1)
        last = np.floor(centres + radius * spread - 0.5).clip(0, inputs - 1)
        terms = min(2 * np.ceil(radius * spread) + 1, inputs)
        pixels = first + np.arange(checked_shape((outputs, terms), _FLOAT)[1], dtype=_FLOAT)
        weights = weigh(np.abs((pixels + 0.5 - centres) * (1 / spread)))
        weights = np.where((pixels <= last) & (centres >= 0) & (centres <= inputs), weights, 0)
        blends.append(_Blend(_indices(np.minimum(pixels, last), inputs), _normalized(weights)))
    return _apply(images, blends)
