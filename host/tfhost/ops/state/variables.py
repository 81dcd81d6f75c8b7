"""Reference variables (TF1) and resource variables.

An update writes in place, unless something still holds an earlier read: then it writes to a copy.
What a kernel read therefore stays as it was, and a read waits for an update that has begun.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Self

import numpy as np

from tfhost import _program
from tfhost.errors import (
    FailedPreconditionError,
    InvalidArgumentError,
    OutOfRangeError,
    UnimplementedError,
)
from tfhost.graph import dtypes
from tfhost.graph.dtypes import Array, DType
from tfhost.graph.structure import make_node
from tfhost.graph.tensors import Shape, format_shape, memory_owner, read_only, shapes_are_compatible
from tfhost.ops.array.gather_scatter import SCATTER_VERBS, Combine, gather_nd_shape, scatter_into
from tfhost.ops.array.slicing import strided_view
from tfhost.ops.core.context import KernelContext, RuleContext, Value
from tfhost.ops.core.evaluate import evaluate
from tfhost.ops.core.registry import op
from tfhost.ops.core.static import UNKNOWN, Static, no_outputs, scalar, unchanged

_PHILOX = 1
# Two words of counter, and a key.
_GENERATOR_WORDS = 3
_COUNTS_PER_SAMPLE = 256


class Variable(_program.Variable):
    """What a resource handle or a reference-typed tensor holds."""

    name: str
    dtype: DType

    def __new__(cls, name: str, dtype: DType) -> Self:
        self = super().__new__(cls, repr(name), dtype.number)
        self.name, self.dtype = name, dtype
        return self

    @property
    def is_initialized(self) -> bool:
        return self._get() is not None

    @property
    def is_as_restored(self) -> bool:
        """Whether its value is still the array that was read from a checkpoint."""
        value = self._get()
        return isinstance(value, np.ndarray) and _is_immutable(value)

    def relocate(self, copy: Array) -> None:
        """Swaps the restored value for a read-only copy, unless it has been changed meanwhile."""
        with self.lock:
            if self.is_as_restored:
                self._set(copy, False)

    def read(self) -> Value:
        value = self._get()
        if value is None:
            raise FailedPreconditionError(
                f"the variable {self.name!r} has no value: it was neither restored nor initialised "
                "(a graph does not hold its variables' values; name a checkpoint with --checkpoint)"
            )
        return value

    def assign(self, value: Value) -> None:
        if not isinstance(value, np.ndarray):
            return self._set(value, False)
        self.check_type(value)
        if _is_immutable(value):
            return self._set(value, False)
        # Python's objects stay in an array, so that a read need not make them again.
        is_numeric = value.dtype != object
        return self._set(value if is_numeric else read_only(value.copy()), is_numeric)

    def update(self, change: Callable[[Array], object]) -> None:
        """`change` writes to the array that it is given, after it has made all its checks."""
        with self.lock:
            if self.dtype.kind != "O" and self.is_initialized:
                change(self._get_to_change())
            else:
                change(value := self.read().copy())
                self._set(read_only(value), False)

    def clear(self) -> None:
        self._set(None, False)

    def check_type(self, value: Array) -> None:
        if value.dtype != self.dtype.numpy:
            given = dtypes.from_numpy(value.dtype)
            raise InvalidArgumentError(f"the variable {self.name!r} is {self.dtype}, not {given}")


def _is_immutable(array: Array) -> bool:
    """True of what was read from a file. Anything else may be a view of the caller's memory."""
    return isinstance(memory_owner(array).base, bytes)


def _variable(handle: Value) -> Variable:
    if not isinstance(handle, Variable):
        raise InvalidArgumentError("its input is not a variable")
    return handle


def _handle_shape(*, dtype: DType, shape: Shape) -> Static:
    return Static(shape=(), content=Static(dtype, shape))


def _reference_shape(*, shape: Shape, ctx: RuleContext) -> Shape:
    # The first version of the op could not tell a scalar from an unknown shape.
    return None if ctx.node.op == "Variable" and shape == () else shape


@op("VarHandleOp", shape=_handle_shape)
@op("Variable", "VariableV2", shape=_reference_shape)
def variable(*, dtype: DType, shared_name: str, ctx: KernelContext) -> Variable:
    found = ctx.shared("variable", lambda: Variable(shared_name or ctx.node.name, dtype))
    if found.dtype is not dtype:
        raise InvalidArgumentError(f"the variable {found.name!r} is {found.dtype}, not {dtype}")
    return found


@op("TemporaryVariable", shape=_reference_shape)
def temporary_variable(*, dtype: DType, ctx: KernelContext) -> Variable:
    return Variable(ctx.node.name, dtype)


@op("DestroyTemporaryVariable", shape=unchanged)
def final_value(ref: Value) -> Value:
    return _variable(ref).read()


def _content(handle: Static) -> Static:
    return handle.content or UNKNOWN


@op("ReadVariableOp", shape=_content)
def read_variable(resource: Value, *, dtype: DType) -> Value:
    found = _variable(resource)
    if found.dtype is not dtype:
        raise InvalidArgumentError(f"the variable {found.name!r} is {found.dtype}, not {dtype}")
    return found.read()


@op("VarIsInitializedOp", "IsVariableInitialized", shape=scalar)
def is_initialized(resource: Value) -> Array:
    return np.array(_variable(resource).is_initialized)


@op("VariableShape", shape=lambda handle: (_content(handle).rank,))
def variable_shape(resource: Value, *, out_type: DType) -> Array:
    return np.array(_variable(resource).read().shape, out_type.numpy)


@op("DestroyResourceOp", shape=no_outputs)
def destroy_resource(resource: Value) -> None:
    if isinstance(resource, Variable):
        resource.clear()


@op("DisableCopyOnRead", shape=no_outputs)
def disable_copy_on_read(resource: Value) -> None:
    """Reads never copy here."""


def _check_same_shape(target: Variable, current: Array, value: Array) -> None:
    if not shapes_are_compatible(current.shape, value.shape):
        raise InvalidArgumentError(
            f"the variable {target.name!r} has shape {format_shape(current.shape)}, "
            f"and the value has {format_shape(value.shape)}"
        )


@op("Assign", shape=lambda ref, value: value.shape)
@op("AssignVariableOp", shape=no_outputs)
def assign(resource: Value, value: Value, *, validate_shape: bool) -> Variable:
    target = _variable(resource)
    if validate_shape and target.is_initialized and isinstance(value, np.ndarray):
        _check_same_shape(target, target.read(), value)
    target.assign(value)
    return target


def _register_update(name: str, combine: np.ufunc) -> None:
    @op(name, shape=unchanged)
    @op(f"{name}VariableOp", shape=no_outputs)
    def update(resource: Value, value: Array) -> Variable:
        target = _variable(resource)

        target.check_type(value)

        def change(current: Array) -> None:
            _check_same_shape(target, current, value)
            combine(current, value, out=current)

        target.update(change)
        return target


_register_update("AssignAdd", np.add)
_register_update("AssignSub", np.subtract)


def _gather_shape(handle: Static, indices: Static, *, batch_dims: int) -> Shape:
    shape = _content(handle).shape
    if shape is None or indices.shape is None:
        return None
    return indices.shape + shape[batch_dims + (len(indices.shape) if batch_dims < 0 else 0) + 1 :]


@op("ResourceGather", shape=_gather_shape)
def resource_gather(
    resource: Value, indices: Array, *, batch_dims: int, dtype: DType, Tindices: DType
) -> Value:
    axis = np.array(batch_dims + (indices.ndim if batch_dims < 0 else 0), np.int32)
    types = {"Tparams": dtype, "Tindices": Tindices, "Taxis": dtypes.int32}
    gather = make_node("GatherV2", "gather", batch_dims=batch_dims, **types)  # type: ignore[arg-type]
    return evaluate(gather, [read_variable(resource, dtype=dtype), indices, axis])[0]


@op("ResourceGatherNd", shape=lambda handle, indices: gather_nd_shape(_content(handle), indices))
def resource_gather_nd(resource: Value, indices: Array, *, dtype: DType, Tindices: DType) -> Value:
    gather = make_node("GatherNd", "gather", Tparams=dtype, Tindices=Tindices)
    return evaluate(gather, [read_variable(resource, dtype=dtype), indices])[0]


@op("StridedSliceAssign", shape=unchanged)
@op("ResourceStridedSliceAssign", shape=no_outputs)
def assign_slice(
    resource: Value, begin: Array, end: Array, strides: Array, value: Array, *, ctx: KernelContext
) -> Variable:
    def change(current: Array) -> None:
        strided_view(current, begin, end, strides, ctx)[...] = value

    target = _variable(resource)
    target.check_type(value)
    target.update(change)
    return target


def _register_scatter_nd(name: str, combine: Combine) -> None:
    @op(name, shape=unchanged)
    @op(f"Resource{name}", shape=no_outputs)
    def scatter_nd(
        resource: Value, indices: Array, updates: Array, *, bad_indices_policy: str = ""
    ) -> Variable:
        target = _variable(resource)
        target.check_type(updates)
        target.update(
            lambda current: scatter_into(current, indices, updates, combine, bad_indices_policy)
        )
        return target


for _verb, _combine in SCATTER_VERBS.items():
    _register_scatter_nd(f"ScatterNd{_verb}", _combine)


@op("CountUpTo", "ResourceCountUpTo", shape=scalar)
def count_up_to(resource: Value, *, limit: int) -> Array:
    target = _variable(resource)
    with target.lock:
        count: Array = target.read()
        if count >= limit:
            raise OutOfRangeError(f"the count has reached its limit of {limit}")
        target.assign(np.asarray(count + 1))
    return count


@op("RngReadAndSkip", shape=lambda *_: (_GENERATOR_WORDS,))
def advance_generator(resource: Value, algorithm: Array, delta: Array) -> Array:
    """The state of a `tf.random.Generator`, whose counter then moves past `delta` samples."""
    if algorithm != _PHILOX:
        raise UnimplementedError(f"random algorithm {algorithm} is not supported, only Philox")

    target = _variable(resource)
    with target.lock:
        state: Array = target.read()
        counter = int.from_bytes(state[:2].tobytes(), "little") + int(delta) * _COUNTS_PER_SAMPLE
        words = np.frombuffer((counter % (1 << 128)).to_bytes(16, "little"), np.int64)
        target.assign(np.concatenate([words, state[2:]]))
    return state[:_GENERATOR_WORDS]


def _register_scatter(name: str, combine: np.ufunc | None) -> None:
    @op(name, shape=unchanged)
    @op(f"Resource{name}", shape=no_outputs)
    def scatter(resource: Value, indices: Array, updates: Array) -> Variable:
        def change(current: Array) -> None:
            expected = indices.shape + current.shape[1:]
            if updates.shape not in ((), expected):
                raise InvalidArgumentError(
                    f"updates have shape {list(updates.shape)}, not {list(expected)}"
                )
            outside = indices[(indices < 0) | (indices >= len(current))]
            if outside.size:
                raise InvalidArgumentError(f"index {outside[0]} is not in [0, {len(current)})")
            if combine is None:
                current[indices] = updates
            elif combine is np.divide and current.dtype.kind in "iu":
                raise UnimplementedError("integer variables cannot be divided in place")
            else:
                combine.at(current, indices, updates)

        target = _variable(resource)
        target.check_type(updates)
        target.update(change)
        return target


_register_scatter("ScatterUpdate", None)
_register_scatter("ScatterAdd", np.add)
_register_scatter("ScatterSub", np.subtract)
_register_scatter("ScatterMul", np.multiply)
_register_scatter("ScatterDiv", np.divide)
_register_scatter("ScatterMin", np.minimum)
_register_scatter("ScatterMax", np.maximum)
