"""Arrays from what callers give: numbers, strings, nested lists and other arrays."""

from __future__ import annotations

from itertools import chain
from typing import Any

import numpy as np

from tfhost.errors import InvalidArgumentError
from tfhost.graph import dtypes
from tfhost.graph.attrs import to_bytes
from tfhost.graph.dtypes import Array, DType
from tfhost.graph.tensors import MAX_RANK, read_only

_PYTHON_KINDS = {"f": dtypes.float32, "c": dtypes.complex128, "b": dtypes.bool_}


def copy_as_constant(value: Any, dtype: DType | None = None) -> Array:
    """A read-only copy. Without `dtype`, arrays keep their type and numbers get TensorFlow's."""
    if dtype is None:
        first = value
        while isinstance(first, list | tuple) and first:
            first = first[0]
        is_typed = hasattr(first, "__array__")
        dtype = dtypes.from_numpy(np.asarray(first).dtype) if is_typed else python_type(value)
    if dtype.is_handle:
        raise InvalidArgumentError(f"a constant cannot be of type {dtype}")
    return read_only(as_array(value, dtype).copy())


def python_type(value: Any) -> DType:
    if _lists_strings(value):
        return dtypes.string
    try:
        array = np.asarray(value)
    except ValueError:
        raise InvalidArgumentError("the rows of the value differ in length") from None
    if array.dtype.kind in "SU":
        return dtypes.string
    if array.dtype.kind in "iu":
        fits = (array.astype(np.int32) == array).all()
        return dtypes.int32 if fits else dtypes.from_numpy(array.dtype)
    if array.dtype.kind not in _PYTHON_KINDS:
        raise InvalidArgumentError(f"{value!r} cannot be made a tensor")
    return _PYTHON_KINDS[array.dtype.kind]


def as_array(value: Any, dtype: DType | None) -> Array:
    """Casts as TensorFlow's session does, but refuses a cast that would change an integer."""
    if dtype is dtypes.string:
        return _as_strings(value)
    if type(value) is np.ndarray and dtype and value.dtype == dtype.numpy:
        return value
    if _lists_strings(value):
        if dtype:
            raise InvalidArgumentError(f"it needs {dtype} values, and was given strings")
        return _as_strings(value)
    try:
        array = np.asarray(value)
    except ValueError:
        raise InvalidArgumentError("its rows differ in length") from None
    if dtype is None:
        return _as_strings(value) if array.dtype.kind in "OSUT" else array
    if dtype.numpy.kind == "V" and array.dtype == np.dtype((np.void, dtype.numpy.itemsize)):
        # How an .npy file stores bfloat16 and the other types that NumPy lacks.
        return array.view(dtype.numpy)
    if dtype.is_integer and array.dtype.kind == "f" and isinstance(value, list | tuple):
        # NumPy makes floats of a list with one float or one huge integer, and rounds the rest.
        array = np.array(value, object)
    return _cast(array, dtype)


def _lists_strings(value: Any) -> bool:
    """NumPy would pad every item to the longest string, so a megabyte could take terabytes."""
    lists = [value] if isinstance(value, list | tuple) else []
    for _ in range(MAX_RANK):
        kinds = set(map(type, chain.from_iterable(lists)))
        if str in kinds or bytes in kinds:
            return True
        if list not in kinds and tuple not in kinds:
            break
        lists = [item for item in chain.from_iterable(lists) if isinstance(item, list | tuple)]
    return False


def _cast(array: Array, dtype: DType) -> Array:
    if array.dtype.kind in "SUT" or (array.dtype.kind == "c" and not dtype.is_complex):
        given = "complex numbers" if array.dtype.kind == "c" else "strings"
        raise InvalidArgumentError(f"it needs {dtype} values, and was given {given}")
    if array.dtype.kind in "mM" or array.dtype.names:
        raise InvalidArgumentError(f"it needs {dtype} values, and was given {array.dtype}")
    if array.dtype.kind == "O":
        for item in array.flat:
            if item is None or isinstance(item, str | bytes | dict | set):
                raise InvalidArgumentError(f"it needs {dtype} values, and was given {item!r}")
    try:
        with np.errstate(all="ignore"):
            converted = array.astype(dtype.numpy)
    except (TypeError, ValueError, OverflowError) as error:
        raise InvalidArgumentError(f"its values cannot be made {dtype}: {error}") from None
    if dtype.kind in "iuq" and (changed := array[converted != array]).size:
        raise InvalidArgumentError(f"it needs {dtype} values, and {changed[0]} is not one")
    return converted


def _as_strings(value: Any) -> Array:
    if isinstance(value, bytearray | memoryview):
        value = bytes(value)
    items = np.array(value, object, order="C")
    flat = items.reshape(-1)
    if set(map(type, flat.tolist())) <= {bytes}:
        return items
    for index, item in enumerate(flat):
        if isinstance(item, list | tuple):
            raise InvalidArgumentError("its rows differ in length")
        if not isinstance(item, str | bytes):
            raise InvalidArgumentError(f"it needs strings, and was given {item!r}")
        flat[index] = to_bytes(item) if isinstance(item, str) else bytes(item)
    return items
