"""Gives tensors and variables Python's operators. They run ops, so they come after `raw_ops`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from tfhost.eager.core.dlpack import to_capsule
from tfhost.eager.core.raw import raw_ops
from tfhost.eager.core.tensor import Operand, Tensor
from tfhost.errors import InvalidArgumentError
from tfhost.graph import dtypes
from tfhost.graph.dtypes import Array, DType
from tfhost.graph.tensors import shapes_are_compatible

_NOT_OPERANDS = (type(None), type(...), dict, set)


def _operator(op: str, on_booleans: str = "") -> Callable[[Any, Any], Tensor]:
    def apply(x: Any, y: Any) -> Any:
        if isinstance(y, _NOT_OPERANDS):
            return NotImplemented
        is_logical = on_booleans and (x if isinstance(x, Operand) else y).dtype is dtypes.bool_
        return getattr(raw_ops, on_booleans if is_logical else op)(x, y)

    return apply


def _reflected(operator: Callable[[Any, Any], Tensor]) -> Callable[[Any, Any], Tensor]:
    return lambda x, y: operator(y, x)


def _true_divide(x: Any, y: Any) -> Any:
    """Integers divide as floats, of a type that is wide enough to hold them."""
    dtype = (x if isinstance(x, Operand) else y).dtype
    if dtype.is_integer:
        wide = dtypes.float64 if dtype.numpy.itemsize > 2 else dtypes.float32
        x, y = (raw_ops.Cast(z, DstT=wide) if isinstance(z, Operand) else z for z in (x, y))
    return raw_ops.RealDiv(x, y)


def _matmul(x: Any, y: Any) -> Any:
    ranks = [z.ndim if isinstance(z, Operand) else np.ndim(z) for z in (x, y)]
    return raw_ops.MatMul(x, y) if ranks == [2, 2] else raw_ops.BatchMatMulV2(x, y)


def _add(x: Any, y: Any) -> Any:
    is_text = (x if isinstance(x, Operand) else y).dtype is dtypes.string
    return raw_ops.Add(x, y) if is_text else raw_ops.AddV2(x, y)


def real_type(dtype: DType) -> DType:
    return {dtypes.complex64: dtypes.float32, dtypes.complex128: dtypes.float64}.get(dtype, dtype)


def _invert(x: Operand) -> Any:
    return raw_ops.LogicalNot(x) if x.dtype is dtypes.bool_ else raw_ops.Invert(x)


def _abs(x: Operand) -> Any:
    return raw_ops.ComplexAbs(x, Tout=real_type(x.dtype)) if x.dtype.is_complex else raw_ops.Abs(x)


def _subscript(x: Operand, index: Any) -> Tensor:
    if isinstance(index, Operand | np.ndarray) and index.dtype.kind == "b":
        return _masked(x, index)
    return _strided_slice(x, index if isinstance(index, tuple) else (index,))


def _masked(x: Operand, mask: Operand | Array) -> Tensor:
    if x.shape and mask.shape and not shapes_are_compatible(x.shape[: mask.ndim], mask.shape):
        raise InvalidArgumentError(
            f"a mask of shape {mask.shape} does not suit the shape {x.shape}"
        )
    result: Tensor = raw_ops.GatherNd(x, raw_ops.Where(mask))
    return result


def _strided_slice(x: Operand, index: tuple[Any, ...]) -> Tensor:
    masks = dict.fromkeys(["begin", "end", "ellipsis", "new_axis", "shrink_axis"], 0)
    bounds = []
    for position, item in enumerate(index):
        bit = 1 << position
        if isinstance(item, slice):
            masks["begin"] |= bit * (item.start is None)
            masks["end"] |= bit * (item.stop is None)
            bounds.append((_bound(item.start, 0), _bound(item.stop, 0), _bound(item.step, 1)))
        elif item is None or item is ...:
            masks["new_axis" if item is None else "ellipsis"] |= bit
            bounds.append((0, 0, 1))
        else:
            masks["shrink_axis"] |= bit
            start = _bound(item, 0)
            bounds.append((start, start + 1, 1))
    begin, end, strides = ([bound[part] for bound in bounds] for part in range(3))
    attrs = {f"{name}_mask": bits for name, bits in masks.items()}
    result: Tensor = raw_ops.StridedSlice(x, begin, end, strides, Index=dtypes.int64, **attrs)
    return result


def _bound(value: Any, default: int) -> Any:
    if value is None:
        return default
    if isinstance(value, Operand) and value.dtype.is_integer and not value.shape:
        return raw_ops.Cast(value, DstT=dtypes.int64)
    if isinstance(value, int | np.integer) and not isinstance(value, bool):
        return int(value)
    raise InvalidArgumentError(
        f"an index must be an integer, a slice, None, ... or one mask, not {value!r}; "
        "raw_ops.GatherV2 takes arrays of indices"
    )


_ARITHMETIC = {
    "add": _add,
    "sub": _operator("Sub"),
    "mul": _operator("Mul"),
    "truediv": _true_divide,
    "floordiv": _operator("FloorDiv"),
    "mod": _operator("FloorMod"),
    "pow": _operator("Pow"),
    "matmul": _matmul,
    "and": _operator("BitwiseAnd", "LogicalAnd"),
    "or": _operator("BitwiseOr", "LogicalOr"),
    "xor": _operator("BitwiseXor", "NotEqual"),
}
_METHODS: dict[str, Callable[..., Any]] = {
    **_ARITHMETIC,
    **{f"r{name}": _reflected(method) for name, method in _ARITHMETIC.items()},
    "lt": _operator("Less"),
    "le": _operator("LessEqual"),
    "gt": _operator("Greater"),
    "ge": _operator("GreaterEqual"),
    "eq": _operator("Equal"),
    "ne": _operator("NotEqual"),
    "pos": lambda x: raw_ops.Identity(x),
    "neg": lambda x: raw_ops.Neg(x),
    "invert": _invert,
    "abs": _abs,
    "getitem": _subscript,
    "dlpack": lambda x, **request: to_capsule(x._array(), **request),
}
for _name, _method in _METHODS.items():
    setattr(Operand, f"__{_name}__", _method)
