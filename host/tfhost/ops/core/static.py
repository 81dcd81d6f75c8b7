"""What is known about a tensor before the graph runs, and the shape rules that many ops share."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from tfhost.errors import InvalidArgumentError
from tfhost.graph import dtypes
from tfhost.graph.dtypes import Array, DType
from tfhost.graph.tensors import Shape, format_shape, shapes_are_compatible

Dim = int | None


@dataclass(frozen=True, slots=True, eq=False)
class Static:
    dtype: DType | None = None
    shape: Shape = None
    # The whole value, where it is known.
    value: Array | None = None
    # For a small integer tensor known in part, such as the shape [?, 28]: an object array, with
    # None for each unknown element.
    elements: Array | None = None
    # For a handle: the variable's value, or each element of the list.
    content: Static | None = None

    @classmethod
    def of(cls, value: Array) -> Static:
        return cls(dtypes.from_numpy(value.dtype), value.shape, value)

    @classmethod
    def of_elements(cls, dtype: DType, elements: object) -> Static:
        """An integer tensor from nested sequences in which None is an unknown element."""
        array = np.array(elements, object)
        if any(element is None for element in array.flat):
            return cls(dtype, array.shape, elements=array)
        return cls(dtype, array.shape, array.astype(dtype.numpy))

    @property
    def rank(self) -> int | None:
        return None if self.shape is None else len(self.shape)

    @property
    def full_shape(self) -> tuple[int, ...] | None:
        """The shape, if all of it is known."""
        if self.shape is None or None in self.shape:
            return None
        return tuple(size for size in self.shape if size is not None)

    def dim(self, axis: int) -> Dim:
        return None if self.shape is None else self.shape[axis]

    def dims(self, rank: int) -> tuple[Dim, ...]:
        """The shape of a tensor that must have this rank."""
        if self.shape is None:
            return (None,) * rank
        if len(self.shape) != rank:
            raise InvalidArgumentError(f"expected rank {rank}, not {format_shape(self.shape)}")
        return self.shape

    def as_int(self) -> int | None:
        return None if self.value is None else int(self.value.item())

    def as_ints(self) -> tuple[Dim, ...] | None:
        """The flattened elements, each None if unknown. None if even their number is unknown."""
        known = self.value if self.value is not None else self.elements
        if known is not None:
            return tuple(None if element is None else int(element) for element in known.flat)
        shape = self.full_shape
        if shape is None or np.prod(shape) > MAX_PROPAGATED_ELEMENTS:
            return None
        return (None,) * int(np.prod(shape))

    def as_shape(self) -> Shape:
        """The tensor read as a shape, where a negative element is an unknown dimension."""
        sizes = self.as_ints()
        if sizes is None or (self.shape == () and sizes[0] in (None, -1)):
            return None
        return tuple(None if size is None or size < 0 else size for size in sizes)


UNKNOWN = Static()
MAX_PROPAGATED_ELEMENTS = 256


def unchanged(first: Static, *_: object) -> Shape:
    """Rule: the output has the shape of the first input."""
    return first.shape


def scalar(*_: object) -> Shape:
    """Rule: the output is a scalar."""
    return ()


def no_outputs(*_: object) -> tuple[()]:
    """Rule: for an op that has only effects."""
    return ()


def broadcast(*inputs: Static) -> Shape:
    """Rule: the inputs broadcast together."""
    return broadcast_shapes(*(tensor.shape for tensor in inputs))


def broadcast_shapes(*shapes: Shape) -> Shape:
    known = [shape for shape in shapes if shape is not None]
    if len(known) < len(shapes):
        return None
    result: list[Dim] = []
    for axis in range(-max(map(len, known), default=0), 0):
        sizes = {shape[axis] for shape in known if len(shape) >= -axis} - {1}
        fixed = sizes - {None}
        if len(fixed) > 1:
            raise InvalidArgumentError(
                f"shapes {' and '.join(map(format_shape, shapes))} do not broadcast"
            )
        result.append(fixed.pop() if fixed else None if sizes else 1)
    return tuple(result)


def merge_shapes(first: Shape, second: Shape) -> Shape:
    """The most specific shape of a tensor that has both of these shapes."""
    if not shapes_are_compatible(first, second):
        raise InvalidArgumentError(
            f"shapes {format_shape(first)} and {format_shape(second)} do not match"
        )
    if first is None or second is None:
        return second if first is None else first
    return tuple(b if a is None else a for a, b in zip(first, second, strict=True))


def common_shape(first: Shape, second: Shape) -> Shape:
    """The most specific shape that covers both of these."""
    if first is None or second is None or len(first) != len(second):
        return None
    return tuple(a if a == b else None for a, b in zip(first, second, strict=True))


def either(first: Static, second: Static) -> Static:
    """What is known of a tensor that may be either one, as after a branch. It has no value."""
    content = either(first.content, second.content) if first.content and second.content else None
    dtype = first.dtype or second.dtype
    return Static(dtype, common_shape(first.shape, second.shape), content=content)


def known_count(tensor: Static) -> Dim:
    """The value of a scalar that counts something, if it is known."""
    return (tensor.as_shape() or (None,))[0]
