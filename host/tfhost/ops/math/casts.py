"""Conversions between element types, and the parts of complex numbers."""

from __future__ import annotations

from typing import Any

import numpy as np

from tfhost.errors import InvalidArgumentError, UnimplementedError
from tfhost.graph.dtypes import Array, DType
from tfhost.graph.tensors import Shape
from tfhost.ops.core.operands import kind_of, widened
from tfhost.ops.core.registry import op
from tfhost.ops.core.static import Static, broadcast, unchanged

_MANTISSA_BITS = {"float64": 52, "float32": 23, "float16": 10, "bfloat16": 7}


def _cast_shape(x: Static, *, DstT: DType) -> Static | Shape:
    if x.elements is not None and DstT.name in ("int32", "int64"):
        return Static.of_elements(DstT, x.elements)
    return x.shape


@op("Cast", shape=_cast_shape)
def cast(x: Array, *, SrcT: DType, DstT: DType, Truncate: bool) -> Array:
    if SrcT is DstT:
        return x
    if "O" in (SrcT.kind, DstT.kind):
        raise UnimplementedError(f"{SrcT} cannot be cast to {DstT}")
    if SrcT.is_complex and not DstT.is_complex:
        x = x.real
    if Truncate:
        x = _truncated(x, DstT)
    if DstT.is_integer and DstT.numpy.itemsize < 4 and kind_of(x) == "f":
        # Out of range, C leaves this undefined. TensorFlow's builds wrap, by way of int32.
        x = widened(x).astype(np.int32)
    return x.astype(DstT.numpy)


def _truncated(x: Array, target: DType) -> Array:
    """Without the mantissa bits that the target lacks, so that the cast does not round."""
    dropped = _MANTISSA_BITS.get(x.dtype.name, 0) - _MANTISSA_BITS.get(target.name, 52)
    if dropped <= 0:
        return x
    bits = np.asarray(x.view(f"u{x.itemsize}") >> dropped << dropped)
    return np.where(np.isnan(x), x, bits.view(x.dtype))


def _bitcast_shape(input: Static, *, T: DType, type: DType) -> Shape:
    old, new = T.numpy.itemsize, type.numpy.itemsize
    if input.shape is None or old == new:
        return input.shape
    return (*input.shape, old // new) if old > new else input.shape[:-1]


@op("Bitcast", shape=_bitcast_shape)
def bitcast(input: Array, *, type: DType) -> Array:
    old, new = input.itemsize, type.numpy.itemsize
    if old == new:
        return input.view(type.numpy)
    if old < new and input.shape[-1:] != (new // old,):
        raise InvalidArgumentError(
            f"a bitcast to {type} needs a last dimension of {new // old}, "
            f"not the shape {list(input.shape)}"
        )
    shape = (*input.shape, old // new) if old > new else input.shape[:-1]
    return input.ravel().view(type.numpy).reshape(shape)


@op("Complex", shape=broadcast)
def complex_of(real: Array, imag: Array, *, Tout: DType) -> Array:
    # Not real + 1j * imag, where an infinite part would make the other NaN.
    result = np.empty(np.broadcast_shapes(real.shape, imag.shape), Tout.numpy)
    result.real, result.imag = real, imag
    return result


@op("Real", shape=unchanged)
def real_part(input: Array, *, Tout: DType) -> Array:
    return input.real.astype(Tout.numpy)


@op("Imag", shape=unchanged)
def imaginary_part(input: Array, *, Tout: DType) -> Array:
    return input.imag.astype(Tout.numpy)


@op("Angle", shape=unchanged)
def angle(input: Array, *, Tout: DType) -> Any:
    return np.arctan2(input.imag, input.real, dtype=Tout.numpy)


@op("ComplexAbs", shape=unchanged)
def complex_abs(x: Array, *, Tout: DType) -> Any:
    return np.abs(x).astype(Tout.numpy, copy=False)


op("Conj", shape=unchanged)(np.conj)
