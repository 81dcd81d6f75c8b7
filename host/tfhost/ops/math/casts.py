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
    if DstT.numpy.kind in "iu" and kind_of(x) == "f":
        return _float_to_integer(widened(x), DstT.numpy)
    if DstT.name in ("float16", "bfloat16"):
        # TensorFlow reaches these by way of float32, and so rounds twice.
        x = x.astype(np.float32, copy=False)
    return x.astype(DstT.numpy)


def _float_to_integer(x: Array, target: np.dtype[Any]) -> Array:
    """C leaves a float out of range undefined. These are the results of TensorFlow on x86-64."""
    if target.itemsize < 4:
        limits = np.iinfo(target)
        wide = _float_to_integer(x, np.dtype(np.int32))
        return np.asarray(wide.clip(limits.min, limits.max), target)
    top_bit = 2.0 ** (8 * target.itemsize - 1)
    signed = np.where(np.abs(x) < top_bit, x, -top_bit).astype(f"i{target.itemsize}").view(target)
    if target.kind == "i":
        return signed
    is_high = (x >= top_bit) & (x < 2 * top_bit)
    return np.where(is_high, np.where(is_high, x, 0).astype(target), signed)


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
