"""Tensors: values held by a device, and the stand-ins for them under tracing."""

from __future__ import annotations

import weakref
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from tfhost.eager.core.devices import HOST, Device, Handle
from tfhost.errors import FailedPreconditionError, InvalidArgumentError
from tfhost.graph import Ref, dtypes
from tfhost.graph.dtypes import Array, DType
from tfhost.graph.specs import TensorShape
from tfhost.graph.tensors import format_shape
from tfhost.ops.core.static import Static

if TYPE_CHECKING:
    from tfhost.eager.tracing.trace import Trace
    from tfhost.eager.variables import Variable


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
    """What tensors and variables have in common. `operators.py` adds the methods that run ops."""

    __slots__ = ("__weakref__",)
    # With an array on the left, NumPy leaves the operator to us.
    __array_priority__ = 100
    # `==` is elementwise.
    __hash__ = None  # type: ignore[assignment]
    dtype: DType

    if TYPE_CHECKING:

        def _op(self, other: Any = ..., /) -> Tensor: ...

        __add__ = __sub__ = __mul__ = __truediv__ = __floordiv__ = __mod__ = __pow__ = _op
        __radd__ = __rsub__ = __rmul__ = __rtruediv__ = __rfloordiv__ = __rmod__ = __rpow__ = _op
        __matmul__ = __rmatmul__ = __and__ = __rand__ = __or__ = __ror__ = __xor__ = __rxor__ = _op
        __lt__ = __le__ = __gt__ = __ge__ = __eq__ = __ne__ = _op  # type: ignore[assignment]
        __neg__ = __invert__ = __abs__ = __getitem__ = _op

        def __pos__(self) -> Tensor: ...
        def __dlpack__(self, **request: Any) -> Any: ...

    @property
    def shape(self) -> Any:
        """A tuple. Under tracing, None stands for an unknown dimension or an unknown rank."""
        raise NotImplementedError

    def get_shape(self) -> Any:
        return self.shape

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


class Tensor(Operand):
    """An immutable array. Made by `tfhost.constant` and by ops."""

    __slots__ = ("_device", "_handle", "dtype")

    def __init__(self, handle: Handle, dtype: DType, device: Device = HOST) -> None:
        self._handle = handle
        self.dtype = dtype
        self._device: Device | None = device

    @property
    def device(self) -> str:
        return self._device.name if self._device else ""

    @property
    def shape(self) -> Any:
        return TensorShape.of(self._concrete_device().shape(self._handle))

    def _concrete_device(self) -> Device:
        if self._device is None:
            raise FailedPreconditionError(
                f"{self!r} stands for a value while its function is traced, and has none. Inside "
                "the function, branch with tfhost.cond and loop with tfhost.while_loop; to use it "
                "outside, return it"
            )
        return self._device

    def _array(self) -> Array:
        if self.dtype.is_handle:
            raise InvalidArgumentError(f"a {self.dtype} tensor has no array of values")
        array: Array = self._concrete_device().to_host(self._handle)
        return array

    def _static(self) -> Static:
        """What a trace may assume of the tensor."""
        is_known = self._device is HOST and not self.dtype.is_handle
        return Static(self.dtype, self.shape, self._handle if is_known else None)

    def __reduce__(self) -> tuple[Any, ...]:
        return Tensor, (self._array(), self.dtype)

    def __repr__(self) -> str:
        if self._device is not HOST or self.dtype.is_handle:
            return f"<tfhost.Tensor dtype={self.dtype} on {self.device}>"
        return f"<tfhost.Tensor shape={self.shape} dtype={self.dtype}: {self._handle}>"


class VariableHandle(Tensor):
    """The resource tensor of a `Variable`. Gradients with respect to a variable flow to it."""

    __slots__ = ("content", "trainable", "variable")

    def __init__(self, resource: Tensor, variable: Variable) -> None:
        super().__init__(resource._handle, dtypes.resource, resource._concrete_device())
        self.content = Static(variable.dtype, variable.shape)
        self.trainable = variable.trainable
        self.variable = weakref.ref(variable)

    def _static(self) -> Static:
        return Static(self.dtype, (), content=self.content)


class Symbolic(Tensor):
    """One output of a node in a trace."""

    __slots__ = ("source", "static", "trace")

    def __init__(self, trace: Trace, ref: Ref, dtype: DType, static: Static) -> None:
        self.trace, self.source, self.dtype, self.static = trace, ref, dtype, static
        self._device = self._handle = None

    @property
    def shape(self) -> Any:
        return TensorShape.of(self.static.shape)

    def _static(self) -> Static:
        return self.static

    def __repr__(self) -> str:
        shape = format_shape(self.shape)
        return f"<tfhost.Tensor {str(self.source)!r} shape={shape} dtype={self.dtype}>"
