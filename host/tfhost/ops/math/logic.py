"""Comparisons, logic, bit operations and selection."""

from __future__ import annotations

from typing import Any

import numpy as np

from tfhost.errors import InvalidArgumentError
from tfhost.graph.dtypes import Array
from tfhost.graph.tensors import Shape
from tfhost.ops.core.operands import require_same_shape, widened
from tfhost.ops.core.registry import op
from tfhost.ops.core.static import Static, broadcast, merge_shapes, unchanged

_UNARY: dict[str, np.ufunc] = {
    "Invert": np.invert,
    "IsFinite": np.isfinite,
    "IsInf": np.isinf,
    "IsNan": np.isnan,
    "LogicalNot": np.logical_not,
}
_BINARY: dict[str, np.ufunc] = {
    "BitwiseAnd": np.bitwise_and,
    "BitwiseOr": np.bitwise_or,
    "BitwiseXor": np.bitwise_xor,
    "Greater": np.greater,
    "GreaterEqual": np.greater_equal,
    "Less": np.less,
    "LessEqual": np.less_equal,
    "LogicalAnd": np.logical_and,
    "LogicalOr": np.logical_or,
}

for _name, _ufunc in _UNARY.items():
    op(_name, shape=unchanged)(_ufunc)
for _name, _ufunc in _BINARY.items():
    op(_name, shape=broadcast)(_ufunc)


def _equality_shape(x: Static, y: Static, *, incompatible_shape_error: bool) -> Shape:
    if incompatible_shape_error or () in (x.shape, y.shape):
        return broadcast(x, y)
    if x.full_shape is None or y.full_shape is None:
        return None
    return broadcast(x, y) if _broadcasts(x.full_shape, y.full_shape) else ()


def _broadcasts(first: tuple[int, ...], second: tuple[int, ...]) -> bool:
    return all(a == b or 1 in (a, b) for a, b in zip(first[::-1], second[::-1], strict=False))


@op("Equal", shape=_equality_shape)
def equal(x: Array, y: Array, *, incompatible_shape_error: bool) -> Any:
    if incompatible_shape_error or _broadcasts(x.shape, y.shape):
        return np.equal(x, y)
    return np.False_


@op("NotEqual", shape=_equality_shape)
def not_equal(x: Array, y: Array, *, incompatible_shape_error: bool) -> Any:
    if incompatible_shape_error or _broadcasts(x.shape, y.shape):
        return np.not_equal(x, y)
    return np.True_


@op("ApproximateEqual", shape=unchanged)
def approximate_equal(x: Array, y: Array, *, tolerance: float) -> Any:
    require_same_shape(x, y)
    return np.abs(x - y) <= tolerance


def _shift_count(y: Array) -> Array:
    """TensorFlow clamps the count to the type's width."""
    return np.clip(y, 0, 8 * y.itemsize - 1)


@op("LeftShift", shape=broadcast)
def left_shift(x: Array, y: Array) -> Any:
    return np.left_shift(x, _shift_count(y))


@op("RightShift", shape=broadcast)
def right_shift(x: Array, y: Array) -> Any:
    return np.right_shift(x, _shift_count(y))


@op("PopulationCount", shape=unchanged)
def population_count(x: Array) -> Any:
    return np.bitwise_count(x.view(f"u{x.itemsize}"))


def _select_shape(condition: Static, t: Static, e: Static) -> Shape:
    return merge_shapes(t.shape, e.shape)


@op("Select", shape=_select_shape, moves_data=True)
def select(condition: Array, t: Array, e: Array) -> Array:
    require_same_shape(t, e)
    if condition.shape not in ((), t.shape[:1], t.shape):
        raise InvalidArgumentError(
            f"a condition of shape {list(condition.shape)} cannot select from {list(t.shape)}"
        )
    return np.where(condition.reshape(condition.shape + (1,) * (t.ndim - condition.ndim)), t, e)


@op("SelectV2", shape=broadcast, moves_data=True)
def select_broadcasting(condition: Array, t: Array, e: Array) -> Array:
    return np.where(condition, t, e)


@op("CheckNumerics", "CheckNumericsV2", shape=unchanged)
def check_numerics(tensor: Array, *, message: str) -> Array:
    wide = widened(tensor)
    if not np.isfinite(wide).all():
        found = [name for name, test in (("Inf", np.isinf), ("NaN", np.isnan)) if test(wide).any()]
        raise InvalidArgumentError(f"{message}: the tensor holds {' and '.join(found)} values")
    return tensor
