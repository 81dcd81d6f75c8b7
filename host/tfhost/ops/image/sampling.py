"""Crops, patches and projective transforms of images."""

from __future__ import annotations

import math

import numpy as np

from tfhost.errors import InvalidArgumentError
from tfhost.graph.dtypes import Array
from tfhost.graph.tensors import Shape
from tfhost.ops.core.limits import checked_shape
from tfhost.ops.core.operands import require_shape, round_half_away
from tfhost.ops.core.registry import op
from tfhost.ops.core.static import Static
from tfhost.ops.image.resize import check_images, output_size, resized_shape
from tfhost.ops.nn.windows import Ints, output_shape, sliding, spatial_part, windows

_CROP_BLOCK_ELEMENTS = 1 << 18


def _crops_shape(image: Static, boxes: Static, _box_indices: Static, size: Static) -> Shape:
    height, width = size.as_ints() or (None, None)
    return boxes.dim(0), height, width, image.dims(4)[3]


def _crop_positions(start: Array, end: Array, inputs: int, outputs: int) -> Array:
    if outputs == 1:
        return np.asarray(0.5 * (start + end) * (inputs - 1))
    step = (end - start) * (inputs - 1) / (outputs - 1)
    return np.asarray(start * (inputs - 1) + np.arange(outputs, dtype=np.float32) * step)


def _sample_crops(image: Array, which: Array, y: Array, x: Array, method: str) -> Array:
    def read(rows: Array, columns: Array) -> Array:
        pixels: Array = image[which, rows.astype(np.intp), columns.astype(np.intp)]
        return pixels.astype(np.float32, copy=False)

    def read_row(rows: Array) -> Array:
        left = read(rows, np.floor(x))
        row: Array = left + (read(rows, np.ceil(x)) - left) * (x - np.floor(x))[..., None]
        return row

    if method == "nearest":
        return read(round_half_away(y), round_half_away(x))
    top = read_row(np.floor(y))
    crops: Array = top + (read_row(np.ceil(y)) - top) * (y - np.floor(y))[..., None]
    return crops


@op("CropAndResize", shape=_crops_shape)
def crop_and_resize(
    image: Array,
    boxes: Array,
    box_indices: Array,
    size: Array,
    *,
    method: str,
    extrapolation_value: float,
) -> Array:
    count = box_indices.size
    height, width = output_size(image, size, count)
    crops = np.empty((count, height, width, image.shape[3]), np.float32)
    if not count and not boxes.size:
        return crops
    require_shape("boxes", boxes.shape, (count, 4))
    require_shape("box_ind", box_indices.shape, (count,))
    if box_indices.min() < 0 or box_indices.max() >= len(image):
        raise InvalidArgumentError(f"box_ind has values outside [0, {len(image)})")
    if not np.isfinite(boxes).all():
        raise InvalidArgumentError("the boxes hold a value that is not finite")
    step = _CROP_BLOCK_ELEMENTS // max(crops[0].size, 1) + 1
    for start in range(0, count, step):
        block = slice(start, start + step)
        top, left, bottom, right = boxes[block].T[..., None]
        y = _crop_positions(top, bottom, image.shape[1], height)[:, :, None]
        x = _crop_positions(left, right, image.shape[2], width)[:, None, :]
        inner_y, inner_x = y.clip(0, image.shape[1] - 1), x.clip(0, image.shape[2] - 1)
        which = box_indices[block, None, None]
        crops[block] = _sample_crops(image, which, inner_y, inner_x, method)
        crops[block][(y != inner_y) | (x != inner_x)] = extrapolation_value
    return crops


def _patches_shape(
    images: Static, *, ksizes: Ints, strides: Ints, padding: str, rates: Ints = ()
) -> Shape:
    dims = images.dims(len(ksizes))
    depth = None if dims[-1] is None else dims[-1] * math.prod(ksizes)
    return sliding(len(dims), strides, padding, "NHWC", rates).output_dims(
        dims, ksizes[1:-1], depth
    )


@op("ExtractImagePatches", "ExtractVolumePatches", shape=_patches_shape)
def extract_patches(
    images: Array, *, ksizes: Ints, strides: Ints, padding: str, rates: Ints = ()
) -> Array:
    extents = spatial_part("ksizes", ksizes, images.ndim, channels_first=False)
    axes = sliding(images.ndim, strides, padding, "NHWC", rates).axes(images.shape[1:-1], extents)
    shape = output_shape(len(images), axes, math.prod(extents) * images.shape[-1])
    checked_shape(shape, images.dtype)
    return np.ascontiguousarray(windows(images, axes)).reshape(shape)


def _fold_inside(x: Array, size: int, fill_mode: str) -> Array:
    """Where a position outside the image reads from."""
    if fill_mode == "CONSTANT":
        return x
    if fill_mode == "REFLECT" and size > 1:
        period = 2 * size
        within = x - period * np.trunc(x / period)
        below = np.where(within < -size, within + period, -within - 1)
        x = np.where(x < 0, below, np.where(within >= size, period - within - 1, within))
    elif fill_mode == "WRAP" and size > 1:
        turns = np.trunc(x / (size - 1))
        x = np.where(x < 0, x + size * (1 - turns), np.where(x > size - 1, x - size * turns, x))
    return x.clip(0, size - 1)


def _warp(image: Array, y: Array, x: Array, fill: Array, interpolation: str) -> Array:
    def read(rows: Array, columns: Array) -> Array:
        inside = (rows >= 0) & (rows < image.shape[0]) & (columns >= 0) & (columns < image.shape[1])
        index = tuple(np.where(inside, place, 0).astype(np.intp) for place in (rows, columns))
        return np.where(inside[..., None], image[index], fill)

    def read_row(rows: Array) -> Array:
        left = np.floor(x)
        row: Array = (left + 1 - x)[..., None] * read(rows, left).astype(np.float32)
        row += (x - left)[..., None] * read(rows, left + 1).astype(np.float32)
        return row

    if interpolation == "NEAREST":
        return read(round_half_away(y), round_half_away(x))
    top = np.floor(y)
    warped: Array = (top + 1 - y)[..., None] * read_row(top)
    warped += (y - top)[..., None] * read_row(top + 1)
    return warped


def _transformed_shape(images: Static, _transforms: Static, size: Static, *_: Static) -> Shape:
    return resized_shape(images, size)


@op("ImageProjectiveTransformV2", "ImageProjectiveTransformV3", shape=_transformed_shape)
def projective_transform(
    images: Array,
    transforms: Array,
    size: Array,
    fill_value: Array | None = None,
    *,
    interpolation: str,
    fill_mode: str,
) -> Array:
    if interpolation not in ("NEAREST", "BILINEAR"):
        raise InvalidArgumentError(f"the interpolation {interpolation!r} is unknown")
    if fill_mode not in ("CONSTANT", "REFLECT", "WRAP", "NEAREST"):
        raise InvalidArgumentError(f"the fill mode {fill_mode!r} is unknown")
    check_images(images)
    if transforms.shape != (1, 8):
        require_shape("transforms", transforms.shape, (len(images), 8))
    fill = np.asarray(0 if fill_value is None else fill_value).astype(images.dtype)
    require_shape("fill_value", fill.shape, ())
    height, width = output_size(images, size)
    rows, columns = np.indices((height, width), np.float32, sparse=True)
    output = np.empty((len(images), height, width, images.shape[3]), images.dtype)
    for index, t in enumerate(np.broadcast_to(transforms, (len(images), 8))):
        depth = t[6] * columns + t[7] * rows + 1
        x = _fold_inside((t[0] * columns + t[1] * rows + t[2]) / depth, images.shape[2], fill_mode)
        y = _fold_inside((t[3] * columns + t[4] * rows + t[5]) / depth, images.shape[1], fill_mode)
        output[index] = _warp(images[index], y, x, fill, interpolation)
        output[index][depth == 0] = fill
    return output
