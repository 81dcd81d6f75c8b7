"""Tensors from Python values and arrays, with the types that TensorFlow would give them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from tfhost.eager.core.context import context
from tfhost.eager.core.dispatch import apply
from tfhost.eager.core.operations import Primitive, cached
from tfhost.eager.core.tensor import Operand, Tensor
from tfhost.errors import InvalidArgumentError
from tfhost.graph import dtypes, make_node, nest
from tfhost.graph.arrays import as_array, python_type
from tfhost.graph.catalog import find_signature
from tfhost.graph.dtypes import Array, DType
from tfhost.ops.core.limits import checked_shape

_PYTHON_KINDS = {"f": dtypes.float32, "c": dtypes.complex128, "b": dtypes.bool_}
# TensorFlow's kernels abort on DLPack memory that is less aligned than this.
ALIGNMENT = 64


def constant(
    value: Any, dtype: Any = None, shape: Sequence[int] | int | None = None, name: str | None = None
) -> Tensor:
    """A tensor that holds a copy of the value. `shape` reshapes it, or repeats a single one."""
    wanted = None if dtype is None else dtypes.as_dtype(dtype)
    if shape is None and isinstance(value, Operand):
        return convert(value, wanted)
    wanted = wanted or declared_type(value) or python_type(value)
    array = as_array(value, wanted)
    sizes = array.shape if shape is None else checked_shape(np.ravel(shape), array.dtype)
    result = aligned_empty(sizes, array.dtype)
    if array.size not in (1, result.size):
        raise InvalidArgumentError(f"{array.size} values cannot fill the shape {list(sizes)}")
    result[...] = array.reshape(() if array.size == 1 else sizes)
    return _tensor_of(result, wanted, name)


def aligned_empty(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    if dtype.hasobject:
        return np.empty(shape, dtype)
    memory = np.empty(int(np.prod(shape)) * dtype.itemsize + ALIGNMENT, np.uint8)
    return np.ndarray(shape, dtype, memory, offset=-memory.ctypes.data % ALIGNMENT)


def _tensor_of(array: Array, dtype: DType, name: str | None = None) -> Tensor:
    trace = context.trace
    return trace.constant(array, dtype, name) if trace else Tensor(array, dtype)


def convert(value: Any, dtype: DType | None = None) -> Tensor:
    """The value as a tensor of this type. A tensor or variable of another type is never cast."""
    if isinstance(value, Operand):
        if dtype is not None and value.dtype is not dtype:
            if dtype is dtypes.resource and hasattr(value, "handle"):
                return convert(value.handle)
            raise InvalidArgumentError(f"expected a {dtype} tensor, and got one of {value.dtype}")
        return value if isinstance(value, Tensor) else +value
    dtype = dtype or declared_type(value) or python_type(value)
    if dtype.is_handle:
        raise InvalidArgumentError(f"expected a {dtype} tensor, not {value!r}")
    if isinstance(value, list | tuple) and _holds_tensors(value):
        return _pack([convert(item, dtype) for item in value], dtype)
    if type(value) is float and dtype is dtypes.float32 and abs(value) < 1e38:
        return _tensor_of(np.array(value, np.float32), dtype)
    return _tensor_of(as_array(value, dtype).copy(), dtype)


def _pack(items: list[Tensor], dtype: DType) -> Tensor:
    def make() -> Primitive:
        signature = find_signature("Pack")
        assert signature
        return Primitive(make_node("Pack", "Pack", N=len(items), T=dtype), signature)

    return apply(cached(("Pack", len(items), dtype), make), items)[0]


def _holds_tensors(items: Iterable[Any]) -> bool:
    return any(isinstance(leaf, Operand) for leaf in nest.flatten(items))


def declared_type(value: Any) -> DType | None:
    """The type of a tensor or array, or of the first in a nested list. Python numbers have none."""
    if isinstance(value, Operand):
        return value.dtype
    if isinstance(value, list | tuple):
        return next(filter(None, map(declared_type, value)), None)
    return dtypes.from_numpy(np.asarray(value).dtype) if hasattr(value, "__array__") else None
