"""TF1's TensorArray and Stack: mutable lists that last for one run.

Each op takes and passes on a `flow` scalar, whose only purpose is to order the ops.
"""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from tfhost.errors import InvalidArgumentError
from tfhost.graph.dtypes import Array, DType
from tfhost.graph.tensors import Shape
from tfhost.ops.core.context import Value
from tfhost.ops.core.registry import op
from tfhost.ops.core.static import UNKNOWN, Static, merge_shapes, no_outputs, scalar
from tfhost.ops.state.tensor_lists import blank_items, pieces, rows, with_leading, zeros

_CLEARED = object()


@dataclass(slots=True, eq=False)
class TensorArray:
    dtype: DType
    element_shape: Shape
    items: list[Value]
    grows: bool
    clears_after_read: bool
    has_one_shape: bool
    # A gradient array sums the writes to an index.
    accumulates: bool = False
    gradients: dict[str, TensorArray] = field(default_factory=dict)
    # Of each item written; its gradient is zeros of that shape until one is written.
    shapes: dict[int, Shape] = field(default_factory=dict)

    def write(self, index: int, value: Array) -> None:
        if self.grows and index >= len(self.items):
            self.items += blank_items(index + 1 - len(self.items))
        if (earlier := self._item(index)) is not None:
            if earlier is _CLEARED or not self.accumulates:
                raise InvalidArgumentError(f"index {index} of the TensorArray is written twice")
            value = np.asarray(earlier + value)
        if value.dtype != self.dtype.numpy:
            raise InvalidArgumentError(f"the TensorArray holds {self.dtype}, not {value.dtype}")
        if value.shape != self.element_shape:
            merged = merge_shapes(self.element_shape, value.shape)
            self.element_shape = merged if self.has_one_shape else self.element_shape
        self.items[index], self.shapes[index] = value, value.shape

    def read(self, index: int) -> Value:
        item = self._item(index)
        if item is _CLEARED:
            raise InvalidArgumentError(f"index {index} was cleared when it was first read")
        if self.clears_after_read:
            self.items[index] = _CLEARED
        if item is None:
            return zeros(self.shapes.get(index, self.element_shape), self.dtype)
        return item

    def _item(self, index: int) -> Value:
        if not 0 <= index < len(self.items):
            raise InvalidArgumentError(
                f"index {index} is outside a TensorArray of {len(self.items)}"
            )
        return self.items[index]


def _array(handle: Value, dtype: DType | None = None) -> TensorArray:
    if not isinstance(handle, TensorArray):
        raise InvalidArgumentError("its input is not a TensorArray")
    if dtype not in (None, handle.dtype):
        raise InvalidArgumentError(f"the TensorArray holds {handle.dtype}, not {dtype}")
    return handle


def _new_shape(_: Static, *, dtype: DType, element_shape: Shape) -> tuple[Static, Shape]:
    return Static(content=Static(dtype, element_shape)), ()


def _item_shape(handle: Static, *_: Static) -> Shape:
    return (handle.content or UNKNOWN).shape


@op("TensorArrayV3", shape=_new_shape)
def create(
    size: Array,
    *,
    dtype: DType,
    element_shape: Shape,
    dynamic_size: bool,
    clear_after_read: bool,
    identical_element_shapes: bool,
) -> tuple[TensorArray, Array]:
    items = list(blank_items(size))
    options = dynamic_size, clear_after_read, identical_element_shapes
    return TensorArray(dtype, element_shape, items, *options), np.zeros((), np.float32)


@op("TensorArrayGradV3", shape=lambda *_: (None, ()))
def gradient_array(handle: Value, flow: Array, *, source: str) -> tuple[TensorArray, Array]:
    forward = _array(handle)
    if source not in forward.gradients:
        forward.gradients[source] = TensorArray(
            forward.dtype,
            forward.element_shape,
            list(blank_items(len(forward.items))),
            grows=False,
            clears_after_read=True,
            has_one_shape=False,
            accumulates=True,
            shapes=dict(forward.shapes),
        )
    return forward.gradients[source], flow


@op("TensorArrayWriteV3", shape=scalar)
def write(handle: Value, index: Array, value: Array, flow: Array) -> Array:
    _array(handle).write(int(index), value)
    return flow


@op("TensorArrayReadV3", shape=_item_shape)
def read(handle: Value, index: Array, flow: Array, *, dtype: DType) -> Value:
    return _array(handle, dtype).read(int(index))


@op("TensorArrayScatterV3", shape=scalar)
def scatter(handle: Value, indices: Array, value: Array, flow: Array) -> Array:
    if indices.shape != value.shape[:1]:
        raise InvalidArgumentError("it needs one index for each row")
    for index, row in zip(indices.tolist(), rows(value), strict=True):
        _array(handle).write(index, row)
    return flow


@op("TensorArraySplitV3", shape=scalar)
def split(handle: Value, value: Array, lengths: Array, flow: Array) -> Array:
    for index, piece in enumerate(pieces(value, lengths)):
        _array(handle).write(index, piece)
    return flow


def _gather_shape(handle: Static, indices: Static, _: Static, *, element_shape: Shape) -> Shape:
    return with_leading(indices.dim(0), merge_shapes(_item_shape(handle), element_shape))


@op("TensorArrayGatherV3", shape=_gather_shape)
def gather(
    handle: Value, indices: Array, flow: Array, *, dtype: DType, element_shape: Shape
) -> Array:
    array = _array(handle, dtype)
    array.element_shape = merge_shapes(array.element_shape, element_shape)
    if indices.size == 0:
        return zeros(with_leading(0, array.element_shape), dtype)
    return np.stack([array.read(index) for index in indices.tolist()])


def _concat_shape(handle: Static, _: Static) -> tuple[Shape, Shape]:
    shape = _item_shape(handle)
    return (None, *shape[1:]) if shape else None, (None,)


@op("TensorArrayConcatV3", shape=_concat_shape)
def concat(
    handle: Value, flow: Array, *, dtype: DType, element_shape_except0: Shape
) -> tuple[Array, Array]:
    array = _array(handle, dtype)
    items = [array.read(index) for index in range(len(array.items))]
    joined = (
        np.concatenate(items) if items else zeros(with_leading(0, element_shape_except0), dtype)
    )
    return joined, np.array([len(item) for item in items], np.int64)


@op("TensorArraySizeV3", shape=scalar)
def size(handle: Value, flow: Array) -> Array:
    return np.array(len(_array(handle).items), np.int32)


@op("TensorArrayCloseV3", "StackCloseV2", shape=no_outputs)
def close(handle: Value) -> None:
    """The handle is the only owner, so the items go when it does."""


@op("StackV2", shape=lambda _: None)
def stack(max_size: Array) -> list[Value]:
    return []


@op("StackPushV2", shape=lambda _, item: item.shape)
def push(handle: list[Value], item: Value) -> Value:
    handle.append(item)
    return item


@op("StackPopV2", shape=lambda _: None)
def pop(handle: list[Value]) -> Value:
    if not handle:
        raise InvalidArgumentError("the stack is empty")
    return handle.pop()
