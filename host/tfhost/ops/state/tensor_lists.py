"""TensorList and Optional, the variant values that TF2's loops and conditionals carry.

They are immutable, like any other tensor: an op that sets an item returns a new list.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from tfhost.errors import InvalidArgumentError
from tfhost.graph import dtypes
from tfhost.graph.dtypes import Array, DType
from tfhost.graph.tensors import Shape, format_shape
from tfhost.ops.core.context import Value
from tfhost.ops.core.limits import checked_shape
from tfhost.ops.core.registry import op
from tfhost.ops.core.static import UNKNOWN, Static, merge_shapes, scalar
from tfhost.ops.state.persistent_list import Items

_Dims = tuple[int, ...] | None


@dataclass(frozen=True, slots=True)
class TensorList:
    dtype: DType
    element_shape: Shape
    # None is an item that was never set, which reads as zeros.
    items: Items = field(default_factory=Items)
    capacity: int = -1

    @classmethod
    def from_parts(
        cls, dtype: int, dims: _Dims, capacity: int, items: Sequence[Value]
    ) -> TensorList:
        """With `parts`, how the executor converts between its own lists and these."""
        shape = None if dims is None else tuple(None if size < 0 else size for size in dims)
        return cls(dtypes.from_number(dtype), shape, Items.of(items), capacity)

    def parts(self) -> tuple[int, _Dims, int, tuple[Value, ...]]:
        shape = self.element_shape
        dims = None if shape is None else tuple(-1 if size is None else size for size in shape)
        return self.dtype.number, dims, self.capacity, tuple(self.items)

    def with_items(self, items: Iterable[Value | None]) -> TensorList:
        return TensorList(self.dtype, self.element_shape, Items.of(items), self.capacity)

    def with_item(self, index: int, item: Value) -> TensorList:
        items = self.items.with_item(index, self.checked(item))
        return TensorList(self.dtype, self.element_shape, items, self.capacity)

    def checked(self, item: Value) -> Value:
        if isinstance(item, np.ndarray):
            if item.dtype != self.dtype.numpy:
                given = dtypes.from_numpy(item.dtype)
                raise InvalidArgumentError(f"the list holds {self.dtype}, not {given}")
            if item.shape != self.element_shape:
                merge_shapes(self.element_shape, item.shape)
        return item

    def position(self, index: int | Array) -> int:
        if not 0 <= index < len(self.items):
            raise InvalidArgumentError(f"index {index} is outside a list of {len(self.items)}")
        return int(index)

    def shape_of_items(self, hint: Shape) -> Shape:
        shape = merge_shapes(self.element_shape, hint)
        if shape is None or None in shape:
            for item in self.items:
                if item is not None:
                    shape = merge_shapes(shape, item.shape)
        return shape

    def read(self, positions: Iterable[int], hint: Shape) -> list[Value]:
        items = [self.items[self.position(position)] for position in positions]
        if all(item is not None for item in items):
            return items
        blank = zeros(self.shape_of_items(hint), self.dtype)
        return [blank if item is None else item for item in items]

    def stack(self, positions: Iterable[int], hint: Shape) -> Array:
        items = self.read(positions, hint)
        if not items:
            return zeros(with_leading(0, merge_shapes(self.element_shape, hint)), self.dtype)
        return np.stack(items)


def zeros(shape: Shape, dtype: DType) -> Array:
    if shape is None or None in shape:
        raise InvalidArgumentError(
            f"an item that was never set needs a full shape, and has {format_shape(shape)}"
        )
    blank = b"" if dtype is dtypes.string else 0
    return np.full(checked_shape(shape, dtype.numpy), blank, dtype.numpy)


def rows(tensor: Array) -> list[Array]:
    if tensor.ndim == 0:
        raise InvalidArgumentError("a scalar cannot be split into items")
    return [tensor[index, ...] for index in range(len(tensor))]


def pieces(tensor: Array, lengths: Array) -> list[Array]:
    if tensor.ndim == 0 or (lengths < 0).any() or lengths.sum() != len(tensor):
        raise InvalidArgumentError(
            f"the lengths {lengths.tolist()} do not split the shape {list(tensor.shape)}"
        )
    bounds = [0, *itertools.accumulate(lengths.tolist())]
    return [tensor[start:stop] for start, stop in itertools.pairwise(bounds)]


def blank_items(count: int | Array) -> tuple[None, ...]:
    return (None,) * checked_shape([count], np.dtype(object))[0]


def with_leading(size: int | None, shape: Shape) -> Shape:
    return None if shape is None else (size, *shape)


def _list(handle: Value, dtype: DType | None = None) -> TensorList:
    if not isinstance(handle, TensorList):
        raise InvalidArgumentError("its input is not a tensor list")
    if dtype not in (None, handle.dtype):
        raise InvalidArgumentError(f"the list holds {handle.dtype}, not {dtype}")
    return handle


def _shape(tensor: Array) -> Shape:
    """A scalar -1 is an unknown rank."""
    if tensor.ndim == 0 and tensor == -1:
        return None
    return tuple(None if size < 0 else size for size in tensor.tolist())


def _list_of(element_shape: Static, dtype: DType) -> Static:
    return Static(shape=(), content=Static(dtype, element_shape.as_shape()))


def _new_list(element_shape: Static, *_: Static, element_dtype: DType) -> Static:
    return _list_of(element_shape, element_dtype)


def _same_list(handle: Static, *_: Static) -> Static:
    return Static(shape=(), content=handle.content)


def _item_shape(handle: Static, *_: Static) -> Shape:
    return (handle.content or UNKNOWN).shape


@op("EmptyTensorList", shape=_new_list)
def empty(element_shape: Array, capacity: Array, *, element_dtype: DType) -> TensorList:
    return TensorList(element_dtype, _shape(element_shape), capacity=int(capacity))


@op("TensorListReserve", shape=_new_list)
def reserve(element_shape: Array, count: Array, *, element_dtype: DType) -> TensorList:
    return TensorList(element_dtype, _shape(element_shape)).with_items(blank_items(count))


def _from_tensor_shape(
    _: Static, element_shape: Static, *__: Static, element_dtype: DType
) -> Static:
    return _list_of(element_shape, element_dtype)


@op("TensorListFromTensor", shape=_from_tensor_shape)
def from_tensor(tensor: Array, element_shape: Array, *, element_dtype: DType) -> TensorList:
    result = TensorList(element_dtype, _shape(element_shape)).with_items(rows(tensor))
    merge_shapes(result.element_shape, tensor.shape[1:])
    return result


@op("TensorListSplit", shape=_from_tensor_shape)
def split(
    tensor: Array, element_shape: Array, lengths: Array, *, element_dtype: DType
) -> TensorList:
    result = TensorList(element_dtype, _shape(element_shape))
    return result.with_items(map(result.checked, pieces(tensor, lengths)))


@op("TensorListScatterIntoExistingList", shape=_same_list)
def scatter_into(handle: Value, tensor: Array, indices: Array) -> TensorList:
    source = _list(handle)
    if indices.shape != tensor.shape[:1] or (indices < 0).any():
        raise InvalidArgumentError("it needs one index, not negative, for each row")
    missing = int(indices.max(initial=-1)) + 1 - len(source.items)
    items = [*source.items, *blank_items(max(missing, 0))]
    for index, row in zip(indices.tolist(), rows(tensor), strict=True):
        items[index] = source.checked(row)
    return source.with_items(items)


def _scatter_shape(
    _: Static, __: Static, element_shape: Static, *___: Static, element_dtype: DType
) -> Static:
    return _list_of(element_shape, element_dtype)


@op("TensorListScatter", "TensorListScatterV2", shape=_scatter_shape)
def scatter(
    tensor: Array, indices: Array, element_shape: Array, count: int = -1, *, element_dtype: DType
) -> TensorList:
    if count != -1 and (indices >= count).any():
        raise InvalidArgumentError(f"index {indices.max()} is outside a list of {count}")
    blank = TensorList(element_dtype, _shape(element_shape)).with_items(blank_items(max(count, 0)))
    return scatter_into(blank, tensor, indices)


@op("TensorListLength", shape=scalar)
def length(handle: Value) -> Array:
    return np.array(len(_list(handle).items), np.int32)


@op("TensorListElementShape", shape=lambda _: None)
def element_shape(handle: Value, *, shape_type: DType) -> Array:
    shape = _list(handle).element_shape
    sizes = -1 if shape is None else [-1 if size is None else size for size in shape]
    return np.array(sizes, shape_type.numpy)


@op("TensorListGetItem", shape=_item_shape)
def get_item(handle: Value, index: Array, hint: Array, *, element_dtype: DType) -> Value:
    source = _list(handle, element_dtype)
    item = source.items[source.position(int(index))]
    return source.read([int(index)], _shape(hint))[0] if item is None else item


@op("TensorListSetItem", shape=_same_list)
def set_item(
    handle: Value, index: Array, item: Value, *, resize_if_index_out_of_bounds: bool
) -> TensorList:
    source = _list(handle)
    if not (resize_if_index_out_of_bounds and index >= len(source.items)):
        return source.with_item(source.position(int(index)), item)
    return resize(source, index).with_item(int(index), item)


@op("TensorListResize", shape=_same_list)
def resize(handle: Value, size: Array) -> TensorList:
    source = _list(handle)
    if size == len(source.items):
        return source
    blank = blank_items(size)
    return source.with_items(itertools.islice(itertools.chain(source.items, blank), len(blank)))


@op("TensorListPushBack", shape=_same_list)
def push_back(handle: Value, item: Value) -> TensorList:
    source = _list(handle)
    if len(source.items) == source.capacity:
        raise InvalidArgumentError(f"the list is full at {source.capacity} items")
    return source.with_item(len(source.items), item)


@op("TensorListPopBack", shape=lambda handle, _: (_same_list(handle), _item_shape(handle)))
def pop_back(handle: Value, hint: Array, *, element_dtype: DType) -> tuple[TensorList, Value]:
    source = _list(handle, element_dtype)
    (last,) = source.read([len(source.items) - 1], _shape(hint))
    return replace(source, items=source.items.without_last()), last


def _stack_shape(handle: Static, _: Static, *, num_elements: int) -> Shape:
    return with_leading(num_elements if num_elements >= 0 else None, _item_shape(handle))


@op("TensorListStack", shape=_stack_shape)
def stack(handle: Value, hint: Array, *, element_dtype: DType, num_elements: int) -> Array:
    source = _list(handle, element_dtype)
    if num_elements not in (-1, len(source.items)):
        raise InvalidArgumentError(f"the list has {len(source.items)} items, not {num_elements}")
    return source.stack(range(len(source.items)), _shape(hint))


def _gather_shape(handle: Static, indices: Static, _: Static) -> Shape:
    return with_leading(indices.dim(0), _item_shape(handle))


@op("TensorListGather", shape=_gather_shape)
def gather(handle: Value, indices: Array, hint: Array, *, element_dtype: DType) -> Array:
    return _list(handle, element_dtype).stack(indices.tolist(), _shape(hint))


def _concat_shape(handle: Static, *_: Static) -> tuple[Shape, Shape]:
    shape = _item_shape(handle)
    return (None, *shape[1:]) if shape else None, (None,)


@op("TensorListConcat", "TensorListConcatV2", shape=_concat_shape)
def concat(
    handle: Value,
    hint: Array | None = None,
    leading_dims: Sequence[int] = (),
    *,
    element_dtype: DType,
    element_shape: Shape = None,
) -> tuple[Array, Array]:
    source = _list(handle, element_dtype)
    shape = merge_shapes(source.element_shape, element_shape if hint is None else _shape(hint))
    present = [item.shape for item in source.items if item is not None]
    rest = present[0][1:] if present else shape and shape[1:]
    first = shape[0] if shape else None
    if first is None and len(leading_dims) == 0 and len({each[:1] for each in present}) == 1:
        first = present[0][0]

    def blank(index: int) -> Array:
        size = leading_dims[index] if first is None and index < len(leading_dims) else first
        return zeros(with_leading(size, rest), element_dtype)

    items = [blank(index) if item is None else item for index, item in enumerate(source.items)]
    joined = np.concatenate(items) if items else zeros(with_leading(0, rest), element_dtype)
    return joined, np.array([len(item) for item in items], np.int64)


@dataclass(frozen=True, slots=True)
class OptionalValue:
    components: Sequence[Value] | None


def variant_zeros(value: Value) -> Value:
    """ZerosLike, as gradients of loops and conditionals apply it to lists and optionals."""
    if isinstance(value, TensorList):
        return value.with_items(map(variant_zeros, value.items))
    if isinstance(value, OptionalValue):
        return OptionalValue(value.components and list(map(variant_zeros, value.components)))
    return None if value is None else zeros(value.shape, dtypes.from_numpy(value.dtype))


def variant_sum(first: Value, second: Value) -> Value:
    """AddN's counterpart. An item that was never set counts as zeros."""
    if isinstance(first, TensorList):
        pairs = zip(first.items, _list(second, first.dtype).items, strict=True)
        return first.with_items(itertools.starmap(variant_sum, pairs))
    if isinstance(first, OptionalValue):
        pairs = zip(first.components or (), second.components or (), strict=True)
        return OptionalValue(list(itertools.starmap(variant_sum, pairs)) or None)
    return second if first is None else first if second is None else np.asarray(first + second)


@op("OptionalFromValue", "OptionalNone", shape=scalar)
def optional(components: Sequence[Value] | None = None) -> OptionalValue:
    return OptionalValue(components)


@op("OptionalHasValue", shape=scalar)
def has_value(handle: OptionalValue) -> Array:
    return np.array(handle.components is not None)


@op("OptionalGetValue", shape=lambda _, *, output_shapes: output_shapes)
def get_value(handle: OptionalValue) -> Sequence[Value]:
    if handle.components is None:
        raise InvalidArgumentError("the optional has no value")
    return handle.components
