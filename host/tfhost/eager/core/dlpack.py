"""Sharing memory with other array libraries. NumPy speaks the protocol; this fills its gaps."""

from __future__ import annotations

import ctypes
from typing import Any

import numpy as np

from tfhost.eager.core.conversion import ALIGNMENT, aligned_empty
from tfhost.eager.core.tensor import Tensor
from tfhost.errors import InvalidArgumentError
from tfhost.graph import dtypes
from tfhost.graph.dtypes import Array

_CPU = 1
_UNSIGNED, _BFLOAT = 1, 4
# For each kind of capsule, where DLTensor.dtype.code lies in the structure that it points to.
_TYPE_CODE_OFFSETS = {b"dltensor": 20, b"dltensor_versioned": 32 + 20}

_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _ExportError(InvalidArgumentError, BufferError):
    """The protocol asks for a BufferError."""


def _type_fields(capsule: Any) -> Any:
    """The code and the number of bits of a capsule's element type, in place."""
    name = _capsule_name(capsule)
    if name not in _TYPE_CODE_OFFSETS:
        raise InvalidArgumentError("the capsule is not DLPack's, or has been consumed already")
    address = _capsule_pointer(capsule, name) + _TYPE_CODE_OFFSETS[name]
    return (ctypes.c_uint8 * 2).from_address(address)


def to_capsule(array: Array, **request: Any) -> Any:
    """`Tensor.__dlpack__`."""
    is_versioned = (request.get("max_version") or (0,))[0] >= 1
    # A consumer from before versions cannot be told not to write. It may also be TensorFlow,
    # which takes neither strides nor ordinary alignment.
    suits_any = (
        array.flags.writeable and array.flags.c_contiguous and not array.ctypes.data % ALIGNMENT
    )
    if not (is_versioned or suits_any or request.get("copy") is False):
        original, array = array, aligned_empty(array.shape, array.dtype)
        array[...] = original
    is_bfloat = array.dtype.name == "bfloat16"
    try:
        capsule = (array.view(np.uint16) if is_bfloat else array).__dlpack__(**request)
    except BufferError as error:
        dtype = dtypes.from_numpy(array.dtype)
        raise _ExportError(f"this {dtype} tensor cannot be shared: {error}") from None
    if is_bfloat:
        _type_fields(capsule)[0] = _BFLOAT
    return capsule


class _Exporter:
    def __init__(self, capsule: Any) -> None:
        self._capsule = capsule

    def __dlpack__(self, **_: object) -> Any:
        return self._capsule

    def __dlpack_device__(self) -> tuple[int, int]:
        return _CPU, 0


class _Writable:
    """NumPy marks unversioned imports read-only, which would force a copy on their way out."""

    def __init__(self, owner: Array) -> None:
        self._owner = owner
        self.__array_interface__ = {**owner.__array_interface__, "data": (owner.ctypes.data, False)}


def _capsule_of(source: Any) -> Any:
    if type(source).__name__ == "PyCapsule":
        return source
    if not hasattr(source, "__dlpack__"):
        raise InvalidArgumentError(f"{type(source).__name__} does not support DLPack")
    try:
        return source.__dlpack__(max_version=(1, 0))
    except (TypeError, RuntimeError):
        return source.__dlpack__()


def from_dlpack(source: Any) -> Tensor:
    """A tensor over the memory of a CPU array that has `__dlpack__`, or of a DLPack capsule.

    The tensor keeps the memory's owner alive, and sees whatever the owner writes to it.
    """
    try:
        capsule = _capsule_of(source)
        fields = _type_fields(capsule)
        is_bfloat, is_versioned = (
            list(fields) == [_BFLOAT, 16],
            _capsule_name(capsule) != b"dltensor",
        )
        if is_bfloat:
            fields[0] = _UNSIGNED
        array: Array = np.from_dlpack(_Exporter(capsule))
    except (BufferError, RuntimeError) as error:
        raise InvalidArgumentError(f"the array cannot be shared: {error}") from None
    if not is_versioned and array.size:
        array = np.asarray(_Writable(array))
    if is_bfloat:
        array = array.view(dtypes.bfloat16.numpy)
    return Tensor(array, dtypes.from_numpy(array.dtype))
