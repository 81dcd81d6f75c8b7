"""Arrays to and from `TensorProto`, and static shapes to and from `TensorShapeProto`."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from tfhost.errors import InvalidArgumentError, ResourceExhaustedError
from tfhost.graph import dtypes
from tfhost.graph.dtypes import Array, DType
from tfhost.graph.protos.graph_pb2 import TensorProto, TensorShapeProto
from tfhost.graph.wire import field_header, read_varint

# None stands for an unknown rank, or for an unknown dimension.
Shape = tuple[int | None, ...] | None

MAX_RANK = 64
MAX_CONSTANT_BYTES = 2 << 30
MAX_IMPLIED_BYTES = 4 << 30
_CHUNK_BYTES = 4 << 20

_VALUE_FIELDS = {
    dtypes.float32: "float_val",
    dtypes.float64: "double_val",
    dtypes.float16: "half_val",
    dtypes.bfloat16: "half_val",
    dtypes.complex64: "scomplex_val",
    dtypes.complex128: "dcomplex_val",
    dtypes.int64: "int64_val",
    dtypes.uint32: "uint32_val",
    dtypes.uint64: "uint64_val",
    dtypes.bool_: "bool_val",
    dtypes.string: "string_val",
}


class ImpliedBytes:
    """Counts the bytes that a file's constants declare without storing, and refuses too many."""

    def __init__(self) -> None:
        self._total = 0

    def add(self, shape: tuple[int, ...], dtype: DType) -> None:
        size = math.prod(shape) * dtype.numpy.itemsize
        self._total += size
        if size > MAX_CONSTANT_BYTES:
            raise ResourceExhaustedError(
                f"a {dtype} constant of shape {list(shape)} would take {size:,} bytes; "
                f"the limit is {MAX_CONSTANT_BYTES >> 30} GiB"
            )
        if self._total > MAX_IMPLIED_BYTES:
            raise ResourceExhaustedError(
                f"constants filled with a repeated value pass the limit of "
                f"{MAX_IMPLIED_BYTES >> 30} GiB for one graph"
            )


def format_shape(shape: Shape) -> str:
    if shape is None:
        return "[unknown rank]"
    return "[" + ", ".join("?" if size is None else str(size) for size in shape) + "]"


def shapes_are_compatible(first: Shape, second: Shape) -> bool:
    if first is None or second is None:
        return True
    return len(first) == len(second) and all(
        a is None or b is None or a == b for a, b in zip(first, second, strict=True)
    )


def decode_shape(proto: TensorShapeProto) -> Shape:
    if proto.unknown_rank:
        return None
    return tuple([dim.size if dim.size >= 0 else None for dim in proto.dim])


def decode_full_shape(proto: TensorShapeProto) -> tuple[int, ...]:
    shape = tuple([dim.size for dim in proto.dim])
    if len(shape) > MAX_RANK or min(shape, default=0) < 0:
        raise InvalidArgumentError(f"a stored tensor cannot have the shape {list(shape)}")
    # NumPy refuses these even when another dimension is zero.
    if math.prod(size for size in shape if size) >= 1 << 58:
        raise ResourceExhaustedError(f"a tensor of shape {list(shape)} is too large")
    return shape


def encode_shape(shape: Shape, into: TensorShapeProto) -> None:
    into.SetInParent()
    if shape is None:
        into.unknown_rank = True
    for size in shape or ():
        into.dim.add(size=-1 if size is None else size)


def is_repeated_value(array: Array) -> bool:
    """Whether the array is one value broadcast to a shape, and so takes no room in a file."""
    return array.size > 0 and all(
        stride == 0 or size == 1 for stride, size in zip(array.strides, array.shape, strict=True)
    )


def read_only(array: Array) -> Array:
    """A view that cannot be written, which is how constants are shared."""
    if not array.flags.writeable:
        return array
    view = array.view()
    view.flags.writeable = False
    return view


def byte_chunks(array: Array) -> Iterator[bytes]:
    """The bytes of a numeric array in C order, without a copy of the whole."""
    if array.nbytes <= _CHUNK_BYTES:
        yield array.tobytes()
    elif rows := _CHUNK_BYTES * len(array) // array.nbytes:
        yield from (array[start : start + rows].tobytes() for start in range(0, len(array), rows))
    else:
        yield from (chunk for row in array for chunk in byte_chunks(row))


def have_same_bits(first: Array, second: Array) -> bool:
    """Unlike `==`, it tells -0.0 from 0.0 and finds a NaN equal to itself."""
    if (first.dtype, first.shape) != (second.dtype, second.shape):
        return False
    if is_same_memory(first, second):
        return True
    if first.dtype == object:
        return bool(np.array_equal(first, second))
    return all(map(bytes.__eq__, byte_chunks(first), byte_chunks(second)))


def memory_owner(array: Array) -> Array:
    """The array of which this one is a view."""
    while isinstance(array.base, np.ndarray):
        array = array.base
    return array


def is_same_memory(first: Array, second: Array) -> bool:
    """Whether two arrays are the same view of one buffer."""
    layouts = [(x.ctypes.data, x.dtype, x.shape, x.strides) for x in (first, second)]
    return layouts[0] == layouts[1]


def decode_tensor(
    proto: TensorProto, implied: ImpliedBytes | None = None, content: bytes = b""
) -> Array:
    """A read-only array. One repeated value is broadcast, not copied.

    `content` stands for the message's `tensor_content`, where that was read apart.
    """
    dtype = dtypes.from_number(proto.dtype)
    shape = decode_full_shape(proto.tensor_shape)
    size = math.prod(shape)
    if content := content or proto.tensor_content:
        return read_only(_decode_content(content, dtype, size).reshape(shape))

    values = _decode_values(proto, dtype)
    if len(values) >= size:
        return read_only(values[:size].reshape(shape))
    (implied or ImpliedBytes()).add(shape, dtype)
    if len(values) == 0:
        values = np.full(1, b"" if dtype is dtypes.string else 0, dtype.numpy)
    if len(values) == 1:
        return np.broadcast_to(values.reshape(()), shape)
    filled = np.empty(size, dtype.numpy)
    filled[: len(values)] = values
    filled[len(values) :] = values[-1:]
    return read_only(filled.reshape(shape))


def _decode_content(content: bytes, dtype: DType, size: int) -> Array:
    if dtype is dtypes.string:
        return split_strings(content, size)
    expected = size * dtype.numpy.itemsize
    if len(content) != expected:
        raise InvalidArgumentError(
            f"a constant of {size:,} {dtype} values needs {expected:,} bytes "
            f"and holds {len(content):,}"
        )
    return np.frombuffer(content, dtype.numpy)


def split_strings(content: bytes, count: int, gap: int = 0) -> Array:
    """Strings stored as all their varint lengths, then `gap` bytes, then all their bytes."""
    lengths, position = [], 0
    for _ in range(count):
        length, position = read_varint(content, position)
        lengths.append(length)
    position += gap
    if position + sum(lengths) != len(content):
        raise InvalidArgumentError("a string tensor's lengths do not add up to its size")
    strings = np.empty(count, object)
    for index, length in enumerate(lengths):
        strings[index] = content[position : position + length]
        position += length
    return strings


def _decode_values(proto: TensorProto, dtype: DType) -> Array:
    if proto.float8_val and dtype.numpy.itemsize == 1:
        return np.frombuffer(proto.float8_val, dtype.numpy)
    field = _VALUE_FIELDS.get(dtype, "int_val")
    if field in ("float_val", "double_val"):
        return np.array(getattr(proto, field), dtype.numpy)
    values = list(getattr(proto, field))
    if field == "half_val":
        return np.array(values, np.int32).astype(np.uint16).view(dtype.numpy)
    if field == "int_val":
        return np.array(values, np.int32).astype(dtype.numpy)
    if dtype.is_complex:
        parts = np.array(values[: len(values) // 2 * 2], np.finfo(dtype.numpy).dtype)
        return parts.view(dtype.numpy)
    return np.array(values, dtype.numpy)


def encode_tensor(
    array: Array, into: TensorProto, dtype: DType | None = None, *, as_list: bool = False
) -> None:
    """`dtype` tells a quantized type from the integers that store it.

    With `as_list`, every value goes into the type's own field, such as `float_val`.
    """
    if dtype is None or dtype.kind != "q":
        dtype = dtypes.from_numpy(array.dtype)
    into.dtype = dtype.number  # type: ignore[assignment]
    encode_shape(array.shape, into.tensor_shape)
    field = _VALUE_FIELDS.get(dtype, "int_val")
    has_list = not (dtype.is_floating and field == "int_val")
    if has_list and not as_list and is_repeated_value(array):
        values = array.flat[:1]
    elif has_list and (as_list or dtype is dtypes.string):
        values = array.ravel()
    else:
        into.tensor_content = array.tobytes()
        return
    if field in ("float_val", "double_val"):
        # On the wire such a list is the array's own bytes, so no Python float need be made.
        number = TensorProto.DESCRIPTOR.fields_by_name[field].number
        into.MergeFromString(field_header(number, values.nbytes) + values.tobytes())
        return
    if field == "half_val":
        values = values.view(np.uint16)
    elif dtype.is_complex:
        values = values.view(values.real.dtype)
    getattr(into, field).extend(values.tolist())
