"""Slices, reversals and rotations."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from types import EllipsisType
from typing import NamedTuple

import numpy as np

from tfhost.errors import InvalidArgumentError
from tfhost.graph.dtypes import Array
from tfhost.graph.tensors import Shape
from tfhost.ops.array.fills import given_shape
from tfhost.ops.core.context import KernelContext, RuleContext
from tfhost.ops.core.limits import checked_shape
from tfhost.ops.core.operands import (
    check_indices,
    ints,
    positive_axis,
    require_rank,
    require_same_shape,
    unknown_sizes,
    zeros,
)
from tfhost.ops.core.registry import op
from tfhost.ops.core.static import Dim, Static, unchanged

Subscript = int | slice | EllipsisType | None


def _slice_shape(input: Static, begin: Static, size: Static) -> Shape:
    sizes = size.as_ints()
    if sizes is None:
        return unknown_sizes(input.rank)
    starts = begin.as_ints() or (None,) * len(sizes)
    result: list[Dim] = []
    for whole, start, length in zip(input.dims(len(sizes)), starts, sizes, strict=True):
        if length == -1:
            length = None if whole is None or start is None else whole - start
        result.append(None if length is None or length < 0 else length)
    return tuple(result)


@op("Slice", shape=_slice_shape, moves_data=True)
def slice_(input: Array, begin: Array, size: Array) -> Array:
    starts, sizes = ints(begin, "begin"), ints(size, "size")
    if not len(starts) == len(sizes) == input.ndim:
        raise InvalidArgumentError(f"begin {starts} and size {sizes} must each hold {input.ndim}")
    index: list[Subscript] = []
    for whole, start, length in zip(input.shape, starts, sizes, strict=True):
        stop = whole if length == -1 else start + length
        if not 0 <= start <= stop <= whole:
            raise InvalidArgumentError(
                f"a slice of size {sizes} at {starts} is not within the shape {list(input.shape)}"
            )
        index.append(slice(start, stop))
    return input[tuple(index)] if index else input


class _Masks(NamedTuple):
    begin: int
    end: int
    ellipsis: int
    new_axis: int
    shrink_axis: int


_MASK_ATTRS = [f"{field}_mask" for field in _Masks._fields]


def _masks(ctx: KernelContext | RuleContext) -> tuple[int, ...]:
    attrs = ctx.node.attrs
    return tuple([attrs.get(name, 0) for name in _MASK_ATTRS])


@lru_cache(maxsize=4096)
def _subscripts(
    begin: tuple[int, ...], end: tuple[int, ...], strides: tuple[int, ...], bits: tuple[int, ...]
) -> tuple[Subscript, ...]:
    """The NumPy index that a strided slice means. It always holds an ellipsis."""
    masks = _Masks(*bits)
    if not len(begin) == len(end) == len(strides):
        raise InvalidArgumentError("begin, end and strides must have the same length")
    if masks.ellipsis & (masks.ellipsis - 1):
        raise InvalidArgumentError("a slice can hold only one ellipsis")
    index: list[Subscript] = []
    for position, (start, stop, step) in enumerate(zip(begin, end, strides, strict=True)):
        bit = 1 << position
        if masks.ellipsis & bit:
            index.append(...)
        elif masks.new_axis & bit:
            index.append(np.newaxis)
        elif step == 0 or (step < 0 and masks.shrink_axis & bit):
            raise InvalidArgumentError(f"strides[{position}] cannot be {step}")
        elif masks.shrink_axis & bit:
            index.append(start)
        else:
            index.append(
                slice(None if masks.begin & bit else start, None if masks.end & bit else stop, step)
            )
    return tuple(index) if ... in index else (*index, ...)


def strided_view(
    input: Array, begin: Array, end: Array, strides: Array, ctx: KernelContext
) -> Array:
    index = _subscripts(
        tuple(ints(begin, "begin")),
        tuple(ints(end, "end")),
        tuple(ints(strides, "strides")),
        _masks(ctx),
    )
    return input[index]


def _strided_shape(
    input: Static, begin: Static, end: Static, strides: Static, *, ctx: RuleContext
) -> Shape:
    given = [tensor.as_ints() for tensor in (begin, end, strides)]
    count = next((len(values) for values in given if values is not None), None)
    if input.shape is None or count is None:
        return None
    starts, stops, steps = (values or (None,) * count for values in given)
    index = _subscripts(_or_one(starts), _or_one(stops), _or_one(steps), _masks(ctx))
    skipped = len(input.shape) - sum(isinstance(item, int | slice) for item in index)
    if skipped < 0:
        raise InvalidArgumentError("there are more indices than dimensions")
    sizes = list(input.shape)
    result: list[Dim] = []
    for position, item in enumerate(index):
        if item is ...:
            result += [sizes.pop(0) for _ in range(skipped)]
        elif item is None:
            result.append(1)
        elif isinstance(item, slice):
            size = sizes.pop(0)
            bounds = starts[position], stops[position], steps[position]
            is_known = all(
                used is None or bound is not None
                for used, bound in zip((item.start, item.stop, item.step), bounds, strict=True)
            )
            result.append(len(range(size)[item]) if is_known and size is not None else None)
        else:
            sizes.pop(0)
    return tuple(result)


def _or_one(values: Sequence[Dim]) -> tuple[int, ...]:
    """A stand-in for each unknown bound, which leaves the structure of the slice as it is."""
    return tuple(1 if value is None else value for value in values)


@op("StridedSlice", shape=_strided_shape, moves_data=True)
def strided_slice(
    input: Array, begin: Array, end: Array, strides: Array, *, ctx: KernelContext
) -> Array:
    return strided_view(input, begin, end, strides, ctx)


@op("StridedSliceGrad", shape=given_shape)
def strided_slice_grad(
    shape: Array, begin: Array, end: Array, strides: Array, dy: Array, *, ctx: KernelContext
) -> Array:
    result = zeros(checked_shape(ints(shape, "shape"), dy.dtype), dy.dtype)
    window = strided_view(result, begin, end, strides, ctx)
    require_same_shape(window, dy)
    window[...] = dy
    return result


@op("TensorStridedSliceUpdate", shape=unchanged)
def strided_slice_update(
    input: Array, begin: Array, end: Array, strides: Array, value: Array, *, ctx: KernelContext
) -> Array:
    result = input.copy()
    strided_view(result, begin, end, strides, ctx)[...] = value
    return result


@op("ReverseV2", shape=unchanged, moves_data=True)
def reverse(tensor: Array, axis: Array) -> Array:
    if not tensor.ndim:
        return tensor
    require_rank(axis, "axis", 1)
    return np.flip(tensor, tuple(positive_axis(each, tensor.ndim) for each in ints(axis, "axis")))


@op("Reverse", shape=unchanged, moves_data=True)
def reverse_v1(tensor: Array, dims: Array) -> Array:
    if dims.shape != (tensor.ndim,):
        raise InvalidArgumentError(f"dims must hold one flag for each of {tensor.ndim} axes")
    return reverse(tensor, np.flatnonzero(dims))


@op("ReverseSequence", shape=unchanged)
def reverse_sequence(input: Array, seq_lengths: Array, *, seq_dim: int, batch_dim: int) -> Array:
    if seq_dim == batch_dim or not (0 <= seq_dim < input.ndim and 0 <= batch_dim < input.ndim):
        raise InvalidArgumentError(
            f"seq_dim {seq_dim} and batch_dim {batch_dim} must be two axes in [0, {input.ndim})"
        )
    batch, steps = input.shape[batch_dim], input.shape[seq_dim]
    if seq_lengths.shape != (batch,):
        raise InvalidArgumentError(
            f"seq_lengths must have shape [{batch}], not {list(seq_lengths.shape)}"
        )
    check_indices(seq_lengths, steps + 1, "seq_lengths")
    step, lengths = np.arange(steps), seq_lengths[:, np.newaxis]
    sources = np.where(step < lengths, lengths - 1 - step, step)
    sequences = np.moveaxis(input, (batch_dim, seq_dim), (0, 1))
    picked = sequences[np.arange(batch)[:, np.newaxis], sources]
    return np.moveaxis(picked, (0, 1), (batch_dim, seq_dim))


@op("Roll", shape=unchanged, moves_data=True)
def roll(input: Array, shift: Array, axis: Array) -> Array:
    require_same_shape(shift, axis)
    axes = [positive_axis(each, input.ndim) for each in ints(axis, "axis")]
    return np.roll(input, ints(shift, "shift"), axes) if axes else input
