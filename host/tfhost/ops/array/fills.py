"""Tensors made from a few numbers: fills, ranges and one-hot codes."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from tfhost.errors import InvalidArgumentError
from tfhost.graph.dtypes import Array, DType
from tfhost.graph.tensors import Shape
from tfhost.ops.core.context import Value
from tfhost.ops.core.limits import checked_shape
from tfhost.ops.core.operands import ints, one_int, positive_axis, require_scalar, widened, zeros
from tfhost.ops.core.registry import op
from tfhost.ops.core.static import Static, unchanged
from tfhost.ops.state.tensor_lists import variant_zeros


def given_shape(shape: Static, *_: Static) -> Shape:
    """Rule: the first input holds the output's shape."""
    return shape.as_shape()


@op("Fill", shape=given_shape, moves_data=True)
def fill(dims: Array, value: Array) -> Array:
    if value.shape not in ((), (1,)):
        require_scalar(value, "value")
    return np.full(checked_shape(ints(dims, "dims"), value.dtype), value.reshape(()), value.dtype)


@op("Empty", shape=given_shape)
def empty(shape: Array, *, dtype: DType) -> Array:
    return zeros(checked_shape(ints(shape, "shape"), dtype.numpy), dtype.numpy)


@op("ZerosLike", shape=unchanged)
def zeros_like(x: Value) -> Value:
    return zeros(x.shape, x.dtype) if isinstance(x, np.ndarray) else variant_zeros(x)


@op("OnesLike", shape=unchanged)
def ones_like(x: Array) -> Array:
    return np.ones(x.shape, x.dtype)


def _range_length(start: Array, limit: Array, delta: Array) -> int:
    first, last, step = start.item(), limit.item(), delta.item()
    if step == 0 or (first > last if step > 0 else first < last):
        raise InvalidArgumentError(f"steps of {step} do not lead from {first} to {last}")
    if start.dtype.kind in "iu":
        length: float = -((first - last) // step)
    else:
        # Computed in the operands' own precision, since rounding can change the length.
        with np.errstate(all="ignore"):
            length = abs(float(((limit - start) / delta).item()))
    if not length < 2**63:
        raise InvalidArgumentError("the length of the range does not fit in int64")
    return math.ceil(length)


def _range_shape(start: Static, limit: Static, delta: Static) -> Shape:
    if start.value is None or limit.value is None or delta.value is None:
        return (None,)
    return (_range_length(start.value, limit.value, delta.value),)


@op("Range", shape=_range_shape)
def number_range(start: Array, limit: Array, delta: Array) -> Any:
    for name, bound in (("start", start), ("limit", limit), ("delta", delta)):
        if bound.shape != (1,):
            require_scalar(bound, name)
    (length,) = checked_shape([_range_length(start, limit, delta)], start.dtype)
    steps = np.arange(length, dtype=widened(start).dtype).astype(start.dtype, copy=False)
    return start + steps * delta


def _lin_space_shape(start: Static, stop: Static, num: Static) -> Shape:
    return num.as_shape() or (None,)


@op("LinSpace", shape=_lin_space_shape)
def lin_space(start: Array, stop: Array, num: Array) -> Array:
    require_scalar(start, "start")
    require_scalar(stop, "stop")
    (count,) = checked_shape([one_int(num, "num")], np.dtype(np.float64))
    if not count:
        raise InvalidArgumentError("num must be positive")
    return np.linspace(float(start), float(stop), count).astype(start.dtype)


def _one_hot_shape(indices: Static, depth: Static, *_: Static, axis: int) -> Shape:
    if indices.shape is None:
        return None
    axis = positive_axis(axis, len(indices.shape) + 1)
    return (*indices.shape[:axis], *(depth.as_shape() or (None,)), *indices.shape[axis:])


@op("OneHot", shape=_one_hot_shape)
def one_hot(indices: Array, depth: Array, on_value: Array, off_value: Array, *, axis: int) -> Array:
    for name, tensor in (("depth", depth), ("on_value", on_value), ("off_value", off_value)):
        require_scalar(tensor, name)
    if not -1 <= axis <= indices.ndim:
        raise InvalidArgumentError(f"axis must be -1 or in [0, {indices.ndim}], not {axis}")
    count, classes = checked_shape([indices.size, int(depth)], on_value.dtype)
    result = np.full((count, classes), off_value, on_value.dtype)
    flat = indices.ravel()
    rows = np.flatnonzero((flat >= 0) & (flat < classes))
    result[rows, flat[rows]] = on_value
    return np.moveaxis(result.reshape((*indices.shape, classes)), -1, axis)
