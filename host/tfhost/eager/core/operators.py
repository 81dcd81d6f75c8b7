"""Python's operators, for tensors and variables."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np

from tfhost.errors import InvalidArgumentError
from tfhost.graph import dtypes
from tfhost.graph.dtypes import Array, DType
from tfhost.graph.tensors import shapes_are_compatible

if TYPE_CHECKING:
    from tfhost.eager.core.tensor import Tensor

_NOT_OPERANDS = (type(None), type(...), dict, set)


@cache
def _ops() -> Any:
    """Imported late, because `raw_ops` is built on the classes that derive from `Operand`."""
    from tfhost.eager.core.raw import raw_ops

    return raw_ops


def _operator(op: str, on_booleans: str = "") -> Callable[[Any, Any], Tensor]:
    def apply(x: Any, y: Any) -> Any:
        if isinstance(y, _NOT_OPERANDS):
            return NotImplemented
        is_logical = on_booleans and (x if isinstance(x, Operand) else y).dtype is dtypes.bool_
        return getattr(_ops(), on_booleans if is_logical else op)(x, y)

    return apply


def _reflected(operator: Callable[[Any, Any], Tensor]) -> Callable[[Any, Any], Tensor]:
    return lambda x, y: operator(y, x)


def _true_divide(x: Any, y: Any) -> Any:
    """Integers divide as floats, of a type that is wide enough to hold them."""
    dtype = (x if isinstance(x, Operand) else y).dtype
    if dtype.is_integer:
        wide = dtypes.float64 if dtype.numpy.itemsize > 2 else dtypes.float32
        x, y = (_ops().Cast(z, DstT=wide) if isinstance(z, Operand) else z for z in (x, y))
    return _ops().RealDiv(x, y)


def _matmul(x: Any, y: Any) -> Any:
    ranks = [z.ndim if isinstance(z, Operand) else np.ndim(z) for z in (x, y)]
    return _ops().MatMul(x, y) if ranks == [2, 2] else _ops().BatchMatMulV2(x, y)


def _add(x: Any, y: Any) -> Any:
    is_text = (x if isinstance(x, Operand) else y).dtype is dtypes.string
    return _ops().Add(x, y) if is_text else _ops().AddV2(x, y)


def real_type(dtype: DType) -> DType:
    return {dtypes.complex64: dtypes.float32, dtypes.complex128: dtypes.float64}.get(dtype, dtype)


class Reference:
    """Hashes and compares by identity, for an object whose own `==` is elementwise."""

    def __init__(self, item: Any) -> None:
        self._item = item

    def deref(self) -> Any:
        return self._item

    def __hash__(self) -> int:
        return id(self._item)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Reference) and other._item is self._item


class Operand:
    """What tensors and variables have in common."""

    __slots__ = ("__weakref__",)
    # With an array on the left, NumPy leaves the operator to us.
    __array_priority__ = 100
    dtype: DType

    @property
    def shape(self) -> Any:
        """A tuple. Under tracing, None stands for an unknown dimension or an unknown rank."""
        raise NotImplementedError

    def _array(self) -> Array:
        """The value on the host, which the caller must not change."""
        raise NotImplementedError

    @property
    def ndim(self) -> int | None:
        shape = self.shape
        return None if shape is None else len(shape)

    def numpy(self) -> Any:
        """A copy of the value: an array, or a scalar for rank 0."""
        array = self._array()
        return array.copy() if array.ndim else array[()]

    def ref(self) -> Reference:
        """A stand-in that can be a dict's key."""
        return Reference(self)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        view = self._array().view()
        view.flags.writeable = False
        return np.array(view, dtype, copy=copy)

    def __dlpack__(self, **request: Any) -> Any:
        from tfhost.eager.core.dlpack import to_capsule

        return to_capsule(self._array(), **request)

    def __dlpack_device__(self) -> tuple[int, int]:
        return np.empty(0).__dlpack_device__()

    def _item(self) -> Any:
        array = self._array()
        if array.size != 1:
            raise InvalidArgumentError(f"a tensor of shape {list(array.shape)} is not one value")
        return array.item()

    def __bool__(self) -> bool:
        return bool(self._item())

    def __int__(self) -> int:
        return int(self._item())

    def __float__(self) -> float:
        return float(self._item())

    def __complex__(self) -> complex:
        return complex(self._item())

    def __index__(self) -> int:
        return self._array().__index__()

    def __format__(self, spec: str) -> str:
        return format(self._item(), spec) if spec else str(self)

    def __len__(self) -> int:
        if not self.shape or self.shape[0] is None:
            raise TypeError("the tensor is a scalar, or its first dimension is unknown")
        return int(self.shape[0])

    def __iter__(self) -> Iterator[Tensor]:
        return (self[index] for index in range(len(self)))

    def __getitem__(self, index: Any) -> Tensor:
        if isinstance(index, Operand | np.ndarray) and index.dtype.kind == "b":
            return _masked(self, index)
        return _strided_slice(self, index if isinstance(index, tuple) else (index,))

    def __pos__(self) -> Tensor:
        return _unary("Identity", self)

    def __neg__(self) -> Tensor:
        return _unary("Neg", self)

    def __invert__(self) -> Tensor:
        return _unary("LogicalNot" if self.dtype is dtypes.bool_ else "Invert", self)

    def __abs__(self) -> Tensor:
        if self.dtype.is_complex:
            return _unary("ComplexAbs", self, Tout=real_type(self.dtype))
        return _unary("Abs", self)

    def __add__(self, other: Any) -> Tensor:
        result: Tensor = _add(self, other)
        return result

    def __truediv__(self, other: Any) -> Tensor:
        result: Tensor = _true_divide(self, other)
        return result

    def __matmul__(self, other: Any) -> Tensor:
        result: Tensor = _matmul(self, other)
        return result

    __sub__ = _operator("Sub")
    __mul__ = _operator("Mul")
    __floordiv__ = _operator("FloorDiv")
    __mod__ = _operator("FloorMod")
    __pow__ = _operator("Pow")
    __and__ = _operator("BitwiseAnd", "LogicalAnd")
    __or__ = _operator("BitwiseOr", "LogicalOr")
    __xor__ = _operator("BitwiseXor", "NotEqual")
    __lt__ = _operator("Less")
    __le__ = _operator("LessEqual")
    __gt__ = _operator("Greater")
    __ge__ = _operator("GreaterEqual")
    __eq__ = _operator("Equal")  # type: ignore[assignment]
    __ne__ = _operator("NotEqual")  # type: ignore[assignment]
    __radd__ = _reflected(_add)
    __rsub__ = _reflected(__sub__)
    __rmul__ = _reflected(__mul__)
    __rtruediv__ = _reflected(_true_divide)
    __rfloordiv__ = _reflected(__floordiv__)
    __rmod__ = _reflected(__mod__)
    __rpow__ = _reflected(__pow__)
    __rmatmul__ = _reflected(_matmul)
    __rand__ = _reflected(__and__)
    __ror__ = _reflected(__or__)
    __rxor__ = _reflected(__xor__)


def _unary(op: str, x: Operand, **attrs: Any) -> Tensor:
    result: Tensor = getattr(_ops(), op)(x, **attrs)
    return result


def _masked(x: Operand, mask: Operand | Array) -> Tensor:
    if x.shape and mask.shape and not shapes_are_compatible(x.shape[: mask.ndim], mask.shape):
        raise InvalidArgumentError(
            f"a mask of shape {mask.shape} does not suit the shape {x.shape}"
        )
    result: Tensor = _ops().GatherNd(x, _ops().Where(mask))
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
    result: Tensor = _ops().StridedSlice(x, begin, end, strides, Index=dtypes.int64, **attrs)
    return result


def _bound(value: Any, default: int) -> Any:
    if value is None:
        return default
    if isinstance(value, Operand) and value.dtype.is_integer and not value.shape:
        return _ops().Cast(value, DstT=dtypes.int64)
    if isinstance(value, int | np.integer) and not isinstance(value, bool):
        return int(value)
    raise InvalidArgumentError(
        f"an index must be an integer, a slice, None, ... or one mask, not {value!r}; "
        "raw_ops.GatherV2 takes arrays of indices"
    )
