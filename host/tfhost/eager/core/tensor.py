"""Tensors: values held by a device, and the stand-ins for them under tracing."""

from __future__ import annotations

import weakref
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from tfhost.eager.core.devices import HOST, Device, Handle
from tfhost.eager.core.operators import Operand
from tfhost.errors import FailedPreconditionError, InvalidArgumentError
from tfhost.graph import Ref, dtypes
from tfhost.graph.dtypes import Array, DType
from tfhost.graph.tensors import Shape, format_shape
from tfhost.ops.core.static import Static

if TYPE_CHECKING:
    from tfhost.eager.tracing.trace import Trace
    from tfhost.eager.variables import Variable


class TensorShape(tuple[int | None, ...]):
    """A tuple that also equals a list of the same sizes, as TensorFlow's shapes do."""

    __slots__ = ()

    @classmethod
    def of(cls, shape: Shape) -> TensorShape | None:
        return None if shape is None else cls(shape)

    @property
    def rank(self) -> int:
        return len(self)

    def as_list(self) -> list[int | None]:
        return list(self)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, list | tuple) and tuple(self) == tuple(other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = tuple.__hash__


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
        return TensorShape.of(self._holder().shape(self._handle))

    def _holder(self) -> Device:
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
        array: Array = self._holder().to_host(self._handle)
        return array

    def _static(self) -> Static:
        """What a trace may assume of the tensor."""
        is_at_hand = self._device is HOST and not self.dtype.is_handle
        return Static(self.dtype, self.shape, self._handle if is_at_hand else None)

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
        super().__init__(resource._handle, dtypes.resource, resource._holder())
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


@dataclass(frozen=True, init=False)
class TensorSpec:
    """The type and shape of a function's argument. None in the shape allows any size."""

    shape: Shape
    dtype: DType
    name: str | None

    def __init__(
        self, shape: Iterable[int | None] | None, dtype: Any = "float32", name: str | None = None
    ) -> None:
        sizes = None if shape is None else tuple(shape)
        for size in sizes or ():
            if size is not None and not (isinstance(size, int | np.integer) and size >= 0):
                raise InvalidArgumentError(f"a dimension must be None or a size, not {size!r}")
        vars(self).update(shape=sizes, dtype=dtypes.as_dtype(dtype), name=name)
