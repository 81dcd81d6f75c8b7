"""Padding, and the ops that move blocks between space, batch and depth."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from tfhost.errors import InvalidArgumentError, UnimplementedError
from tfhost.graph.dtypes import Array
from tfhost.graph.tensors import Shape
from tfhost.ops.core.limits import checked_shape
from tfhost.ops.core.operands import (
    ints,
    product,
    require_min_rank,
    require_rank,
    require_scalar,
    total,
    unknown_sizes,
    zeros,
)
from tfhost.ops.core.registry import op
from tfhost.ops.core.static import Dim, Static


def _margins(paddings: Array, rank: int, name: str = "paddings") -> list[list[int]]:
    if paddings.shape != (rank, 2):
        raise InvalidArgumentError(
            f"{name} must have shape [{rank}, 2], not {list(paddings.shape)}"
        )
    margins: list[list[int]] = paddings.tolist()
    if any(before < 0 or after < 0 for before, after in margins):
        raise InvalidArgumentError(f"{name} cannot be negative: {margins}")
    return margins


def _resized(shape: Shape, margins: Static, sign: int) -> Shape:
    """The shape with margins added (sign +1) or cut off (sign -1)."""
    flat = margins.as_ints()
    if flat is None:
        return None if shape is None else unknown_sizes(len(shape))
    sums = [total(flat[start : start + 2]) for start in range(0, len(flat), 2)]
    sizes = [None] * len(sums) if shape is None else shape
    changed = [total([size, n and sign * n]) for size, n in zip(sizes, sums, strict=True)]
    return tuple(None if size is None or size < 0 else size for size in changed)


def _padded_shape(input: Static, paddings: Static, *_: Static) -> Shape:
    return _resized(input.shape, paddings, +1)


def _padded(input: Array, margins: Sequence[Sequence[int]], value: Array | None = None) -> Array:
    spans = list(zip(input.shape, margins, strict=True))
    shape = checked_shape([size + sum(margin) for size, margin in spans], input.dtype)
    if shape == input.shape:
        return input
    result = zeros(shape, input.dtype) if value is None else np.full(shape, value, input.dtype)
    result[tuple([slice(before, before + size) for size, (before, _) in spans])] = input
    return result


@op("Pad", "PadV2", shape=_padded_shape)
def pad(input: Array, paddings: Array, constant_values: Array | None = None) -> Array:
    if constant_values is not None:
        require_scalar(constant_values, "constant_values")
    return _padded(input, _margins(paddings, input.ndim), constant_values)


def _check_mirrored(shape: Sequence[int], margins: list[list[int]], mode: str) -> None:
    if any(max(m) > size - (mode == "REFLECT") for size, m in zip(shape, margins, strict=True)):
        raise InvalidArgumentError(
            f"paddings {margins} are too wide for {mode} on the shape {list(shape)}"
        )


@op("MirrorPad", shape=_padded_shape)
def mirror_pad(input: Array, paddings: Array, *, mode: str) -> Array:
    margins = _margins(paddings, input.ndim)
    _check_mirrored(input.shape, margins, mode)
    if not paddings.any():
        return input
    checked_shape(paddings.sum(1) + input.shape, input.dtype)
    return np.pad(input, margins, "reflect" if mode == "REFLECT" else "symmetric")


def _unpadded_shape(input: Static, paddings: Static) -> Shape:
    return _resized(input.shape, paddings, -1)


@op("MirrorPadGrad", shape=_unpadded_shape)
def mirror_pad_grad(input: Array, paddings: Array, *, mode: str) -> Array:
    margins = _margins(paddings, input.ndim)
    _check_mirrored(input.shape - paddings.sum(1), margins, mode)
    edge = int(mode == "REFLECT")
    for axis, (before, after) in enumerate(margins):
        lines = input.swapaxes(0, axis)
        stop = len(lines) - after
        inner = lines[before:stop].copy()
        inner[edge : edge + before] += lines[:before][::-1]
        inner[::-1][edge : edge + after] += lines[stop:]
        input = inner.swapaxes(0, axis)
    return input


def _blocks(block_shape: Array, input: Array) -> list[int]:
    blocks = ints(block_shape, "block_shape")
    if min(blocks, default=1) < 1:
        raise InvalidArgumentError(f"block sizes must be positive, not {blocks}")
    require_min_rank(input, "input", 1 + len(blocks))
    return blocks


def _quotient(size: Dim, divisor: Dim) -> Dim:
    return None if size is None or divisor is None else size // divisor


def _space_to_batch_shape(input: Static, block_shape: Static, paddings: Static) -> Shape:
    blocks = block_shape.as_shape()
    if input.shape is None or blocks is None:
        return unknown_sizes(input.rank)
    batch, space, rest = input.shape[0], input.shape[1:][: len(blocks)], input.shape[1:]
    padded = _resized(space, paddings, +1) or ()
    return (product([batch, *blocks]), *map(_quotient, padded, blocks), *rest[len(blocks) :])


@op("SpaceToBatchND", shape=_space_to_batch_shape)
def space_to_batch_nd(input: Array, block_shape: Array, paddings: Array) -> Array:
    blocks = _blocks(block_shape, input)
    count, rest = len(blocks), input.shape[1 + len(blocks) :]
    padded = _padded(input, [(0, 0), *_margins(paddings, count), *[(0, 0)] * len(rest)])
    space = list(zip(padded.shape[1:], blocks, strict=False))
    if any(size % block for size, block in space):
        raise InvalidArgumentError(
            f"the padded shape {list(padded.shape)} does not divide into blocks of {blocks}"
        )
    split = [part for size, block in space for part in (size // block, block)]
    tiles = padded.reshape(len(input), *split, math.prod(rest))
    order = [*range(2, 2 * count + 1, 2), 0, *range(1, 2 * count + 2, 2)]
    return tiles.transpose(order).reshape(len(input) * math.prod(blocks), *split[::2], *rest)


def _batch_to_space_shape(input: Static, block_shape: Static, crops: Static) -> Shape:
    blocks = block_shape.as_shape()
    if input.shape is None or blocks is None:
        return unknown_sizes(input.rank)
    space = tuple(map(product, zip(input.shape[1:], blocks, strict=False)))
    batch = _quotient(input.shape[0], product(blocks))
    return (batch, *(_resized(space, crops, -1) or ()), *input.shape[1 + len(blocks) :])


@op("BatchToSpaceND", shape=_batch_to_space_shape)
def batch_to_space_nd(input: Array, block_shape: Array, crops: Array) -> Array:
    blocks = _blocks(block_shape, input)
    count = len(blocks)
    space, rest = input.shape[1 : 1 + count], input.shape[1 + count :]
    batch, left_over = divmod(len(input), math.prod(blocks))
    if left_over:
        raise InvalidArgumentError(f"a batch of {len(input)} does not fill blocks of {blocks}")
    whole = [size * block for size, block in zip(space, blocks, strict=True)]
    margins = _margins(crops, count, "crops")
    kept = [slice(before, n - after) for n, (before, after) in zip(whole, margins, strict=True)]
    if any(span.start > span.stop for span in kept):
        raise InvalidArgumentError(f"crops {margins} are larger than the sizes {whole}")
    tiles = input.reshape(*blocks, batch, *space, math.prod(rest))
    interleaved = [axis for block in range(count) for axis in (count + 1 + block, block)]
    return tiles.transpose(count, *interleaved, -1).reshape(batch, *whole, *rest)[:, *kept]


def _square_block(block_size: int) -> Array:
    return np.array([block_size, block_size])


def _space_to_batch_2d_shape(input: Static, paddings: Static, *, block_size: int) -> Shape:
    return _space_to_batch_shape(input, Static.of(_square_block(block_size)), paddings)


@op("SpaceToBatch", shape=_space_to_batch_2d_shape)
def space_to_batch(input: Array, paddings: Array, *, block_size: int) -> Array:
    require_rank(input, "input", 4)
    return space_to_batch_nd(input, _square_block(block_size), paddings)


def _batch_to_space_2d_shape(input: Static, crops: Static, *, block_size: int) -> Shape:
    return _batch_to_space_shape(input, Static.of(_square_block(block_size)), crops)


@op("BatchToSpace", shape=_batch_to_space_2d_shape)
def batch_to_space(input: Array, crops: Array, *, block_size: int) -> Array:
    require_rank(input, "input", 4)
    return batch_to_space_nd(input, _square_block(block_size), crops)


def _channels_last(input: Array, data_format: str) -> Array:
    if data_format == "NCHW_VECT_C":
        raise UnimplementedError("the data format NCHW_VECT_C is not supported")
    require_rank(input, "input", 4)
    return input if data_format == "NHWC" else input.transpose(0, 2, 3, 1)


def _in_format(image: Array, data_format: str) -> Array:
    return image if data_format == "NHWC" else image.transpose(0, 3, 1, 2)


def _space_to_depth_shape(input: Static, *, block_size: int, data_format: str) -> Shape:
    n, h, w, c = (input.dims(4)[data_format.index(letter)] for letter in "NHWC")
    sizes = n, _quotient(h, block_size), _quotient(w, block_size), product([c, block_size**2])
    return tuple(sizes["NHWC".index(letter)] for letter in data_format)


@op("SpaceToDepth", shape=_space_to_depth_shape)
def space_to_depth(input: Array, *, block_size: int, data_format: str) -> Array:
    image = _channels_last(input, data_format)
    batch, height, width, depth = image.shape
    if height % block_size or width % block_size:
        raise InvalidArgumentError(f"{height}x{width} does not divide into blocks of {block_size}")
    rows, columns = height // block_size, width // block_size
    tiles = image.reshape(batch, rows, block_size, columns, block_size, depth).swapaxes(2, 3)
    return _in_format(tiles.reshape(batch, rows, columns, depth * block_size**2), data_format)


def _depth_to_space_shape(input: Static, *, block_size: int, data_format: str) -> Shape:
    n, h, w, c = (input.dims(4)[data_format.index(letter)] for letter in "NHWC")
    sizes = n, product([h, block_size]), product([w, block_size]), _quotient(c, block_size**2)
    return tuple(sizes["NHWC".index(letter)] for letter in data_format)


@op("DepthToSpace", shape=_depth_to_space_shape)
def depth_to_space(input: Array, *, block_size: int, data_format: str) -> Array:
    image = _channels_last(input, data_format)
    batch, rows, columns, channels = image.shape
    depth, left_over = divmod(channels, block_size**2)
    if left_over:
        raise InvalidArgumentError(f"a depth of {channels} does not fill blocks of {block_size}")
    tiles = image.reshape(batch, rows, columns, block_size, block_size, depth).swapaxes(2, 3)
    spread = tiles.reshape(batch, rows * block_size, columns * block_size, depth)
    return _in_format(spread, data_format)
