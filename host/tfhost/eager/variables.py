"""`tfhost.Variable`: a tensor that can be given a new value."""

from __future__ import annotations

from functools import partial
from typing import Any, Self, TypedDict, Unpack

from tfhost.eager.core.context import changed, context
from tfhost.eager.core.conversion import convert
from tfhost.eager.core.raw import raw_ops
from tfhost.eager.core.tensor import Operand, Tensor, VariableHandle
from tfhost.eager.tracing.replay import computed_now
from tfhost.errors import InvalidArgumentError
from tfhost.graph import dtypes
from tfhost.graph.dtypes import Array
from tfhost.graph.specs import TensorShape, TensorSpec
from tfhost.graph.tensors import Shape, format_shape, shapes_are_compatible


class _AssignmentHints(TypedDict, total=False):
    """TensorFlow's options, which change nothing here: an assignment is always atomic."""

    use_locking: bool
    name: str | None
    read_value: bool


class Variable(Operand):
    """A mutable tensor. It lives on the device that is current when it is made.

    Tapes watch it automatically if it is `trainable`. Its shape is that of its first value, unless
    `shape` allows more.
    """

    def __init__(
        self,
        initial_value: Any,
        trainable: bool | None = None,
        *,
        name: str | None = None,
        dtype: Any = None,
        shape: Shape = None,
    ) -> None:
        if context.trace:
            context.trace.root.variables_made += 1
        wanted = None if dtype is None else dtypes.as_dtype(dtype)
        with changed(tapes=()):
            value = convert(initial_value() if callable(initial_value) else initial_value, wanted)
        with changed(trace=None, tapes=()):
            value = computed_now(value)
            spec = TensorSpec(
                value.shape if shape is None else shape, value.dtype, name or "Variable"
            )
            resource = raw_ops.VarHandleOp(dtype=spec.dtype, shape=spec.shape)
            self._adopt(resource, spec, trainable is None or trainable)
            self.assign(value)

    @classmethod
    def _of_resource(cls, resource: Tensor, spec: TensorSpec, trainable: bool = True) -> Self:
        """For a variable that exists already, such as one that a device shares by name."""
        variable = cls.__new__(cls)
        variable._adopt(resource, spec, trainable)
        return variable

    def _adopt(self, resource: Tensor, spec: TensorSpec, trainable: bool) -> None:
        self.name, self.dtype, self._shape = spec.name, spec.dtype, spec.shape
        self._trainable = trainable
        self.handle = VariableHandle(resource, self)

    @property
    def shape(self) -> Any:
        return TensorShape.of(self._shape)

    @property
    def trainable(self) -> bool:
        return self._trainable

    @property
    def device(self) -> str:
        return self.handle.device

    def read_value(self) -> Tensor:
        """The value now, which later assignments leave as it is."""
        value: Tensor = raw_ops.ReadVariableOp(self.handle, dtype=self.dtype)
        return value

    value = __pos__ = read_value

    def _array(self) -> Array:
        return self.read_value()._array()

    def assign(self, value: Any, **_: Unpack[_AssignmentHints]) -> Self:
        tensor = convert(value, self.dtype)
        if tensor._device is not None and tensor._device is context.queue:
            # Asking for its shape would wait for it.
            tensor = raw_ops.EnsureShape(tensor, shape=self.shape)
        elif not shapes_are_compatible(tensor.shape, self.shape):
            raise InvalidArgumentError(
                f"the variable {self.name!r} has shape {format_shape(self.shape)}, "
                f"and the value has {format_shape(tensor.shape)}"
            )
        elif context.trace and (tensor.shape is None or None in tensor.shape):
            tensor = raw_ops.EnsureShape(tensor, shape=self.shape)
        raw_ops.AssignVariableOp(self.handle, tensor)
        return self

    def assign_add(self, delta: Any, **_: Unpack[_AssignmentHints]) -> Self:
        raw_ops.AssignAddVariableOp(self.handle, convert(delta, self.dtype))
        return self

    def assign_sub(self, delta: Any, **_: Unpack[_AssignmentHints]) -> Self:
        raw_ops.AssignSubVariableOp(self.handle, convert(delta, self.dtype))
        return self

    def _refuse_in_place(self, _: object) -> Any:
        raise InvalidArgumentError(
            "an operator such as += would rebind the name and leave the variable as it was: "
            "use assign, assign_add or assign_sub"
        )

    __iadd__ = __isub__ = __imul__ = __itruediv__ = _refuse_in_place

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy, or a pickle, is a variable of its own with the same value."""
        make = partial(type(self), name=self.name, dtype=self.dtype, shape=self._shape)
        return make, (self._array(), self.trainable)

    def __repr__(self) -> str:
        return f"<tfhost.Variable {self.name!r} shape={self.shape} dtype={self.dtype}>"
