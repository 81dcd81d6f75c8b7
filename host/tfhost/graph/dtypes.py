"""TensorFlow's element types and their NumPy counterparts."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from tfhost.errors import InvalidArgumentError, UnimplementedError

Array = np.ndarray[Any, np.dtype[Any]]

_REFERENCE_OFFSET = 100


class DType:
    """An element type. There is one instance for each, so `is` compares them."""

    def __init__(self, number: int, name: str, kind: str, storage: str = "") -> None:
        self.number = number
        self.name = name
        # NumPy's kind letters, with "q" for quantized and "O" for strings and handles.
        self.kind = kind
        self._storage = storage or name

    @cached_property
    def numpy(self) -> np.dtype[Any]:
        """How arrays of this type are held. Strings are object arrays of `bytes`."""
        if self.kind == "?":
            raise UnimplementedError(f"the element type {self.name} is not supported")
        if self.kind == "O":
            return np.dtype(object)
        if not hasattr(np, self._storage):
            import ml_dtypes  # noqa: F401  (teaches NumPy the names of its types)
        return np.dtype(self._storage)

    @property
    def is_floating(self) -> bool:
        return self.kind == "f"

    @property
    def is_integer(self) -> bool:
        return self.kind in "iu"

    @property
    def is_complex(self) -> bool:
        return self.kind == "c"

    @property
    def is_handle(self) -> bool:
        """Whether values are opaque Python objects rather than arrays."""
        return self is resource or self is variant

    @property
    def as_numpy_dtype(self) -> type[np.generic]:
        """The scalar type, under TensorFlow's name for it."""
        scalar_type: type[np.generic] = self.numpy.type
        return scalar_type

    def __eq__(self, other: object) -> bool:
        """As in TensorFlow, a type equals its name and its NumPy counterpart."""
        if isinstance(other, DType):
            return self is other
        if isinstance(other, str):
            return self is find(other)
        if not isinstance(other, type | np.dtype):
            return NotImplemented
        try:
            return self is as_dtype(other)
        except InvalidArgumentError:
            return False

    __hash__ = object.__hash__

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> tuple[Any, ...]:
        return from_number, (self.number,)


_BY_NUMBER: dict[int, DType] = {}
_BY_NAME: dict[str, DType] = {}


def _define(number: int, name: str, kind: str, storage: str = "") -> DType:
    dtype = _BY_NUMBER[number] = _BY_NAME[name] = DType(number, name, kind, storage)
    return dtype


float32 = _define(1, "float32", "f")
float64 = _define(2, "float64", "f")
int32 = _define(3, "int32", "i")
uint8 = _define(4, "uint8", "u")
int16 = _define(5, "int16", "i")
int8 = _define(6, "int8", "i")
string = _define(7, "string", "O")
complex64 = _define(8, "complex64", "c")
int64 = _define(9, "int64", "i")
bool_ = _define(10, "bool", "b")
qint8 = _define(11, "qint8", "q", "int8")
quint8 = _define(12, "quint8", "q", "uint8")
qint32 = _define(13, "qint32", "q", "int32")
bfloat16 = _define(14, "bfloat16", "f")
qint16 = _define(15, "qint16", "q", "int16")
quint16 = _define(16, "quint16", "q", "uint16")
uint16 = _define(17, "uint16", "u")
complex128 = _define(18, "complex128", "c")
float16 = _define(19, "float16", "f")
resource = _define(20, "resource", "O")
variant = _define(21, "variant", "O")
uint32 = _define(22, "uint32", "u")
uint64 = _define(23, "uint64", "u")
_define(24, "float8_e5m2", "f")
_define(25, "float8_e4m3fn", "f")
_define(26, "float8_e4m3fnuz", "f")
_define(27, "float8_e4m3b11fnuz", "f")
_define(28, "float8_e5m2fnuz", "f")
_define(29, "int4", "i")
_define(30, "uint4", "u")
_define(31, "int2", "i")
_define(32, "uint2", "u")
_define(33, "float4_e2m1fn", "f")
_BY_NAME.update(float=float32, double=float64, half=float16)

_BY_NUMPY: dict[np.dtype[Any], DType] = {}


def from_number(number: int) -> DType:
    """The type for a `DataType` value. One that is unknown here still survives a load and save."""
    if number not in _BY_NUMBER:
        _BY_NUMBER.setdefault(number, DType(number, f"dtype#{number}", "?"))
    return _BY_NUMBER[number]


def without_reference(number: int) -> DType:
    """Like `from_number`, for places where `DT_FLOAT_REF` just means `DT_FLOAT`."""
    return from_number(number % _REFERENCE_OFFSET)


def find(name: str) -> DType | None:
    return _BY_NAME.get(name)


def from_numpy(dtype: np.dtype[Any]) -> DType:
    found = _BY_NUMPY.get(dtype)
    if found is None:
        found = string if dtype.kind in "OSUT" else _BY_NAME.get(dtype.name)
        if found is None:
            raise InvalidArgumentError(f"NumPy's {dtype} is not a TensorFlow element type")
        _BY_NUMPY[dtype] = found
    return found


def as_dtype(like: DType | DTypeLike) -> DType:
    """The type for a name, a NumPy type, or one of TensorFlow's own `DType` objects."""
    if isinstance(like, DType):
        return like
    if isinstance(like, str) and like in _BY_NAME:
        return _BY_NAME[like]
    number = like if isinstance(like, int) else getattr(like, "as_datatype_enum", None)
    if number is not None:
        return without_reference(number)
    try:
        return from_numpy(np.dtype(like))
    except TypeError:
        raise InvalidArgumentError(f"{like!r} is not an element type") from None
