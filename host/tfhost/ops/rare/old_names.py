"""Ops that TensorFlow has renamed or replaced, and that graphs from before 1.0 still hold."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from tfhost.errors import NotFoundError
from tfhost.graph.catalog import find_signature
from tfhost.graph.dtypes import Array, DType
from tfhost.graph.tensors import Shape
from tfhost.ops.core.context import KernelContext, Value
from tfhost.ops.core.operands import same_rank
from tfhost.ops.core.registry import alias, bind, op
from tfhost.ops.core.static import no_outputs, scalar, unchanged
from tfhost.ops.image.color import adjust_contrast
from tfhost.ops.math.linear_algebra import self_adjoint_eig
from tfhost.ops.nn.quantization import quantize_and_dequantize
from tfhost.ops.state import tensor_arrays

_ONCE_BATCHED = """
    Cholesky FFT FFT2D FFT3D IFFT IFFT2D IFFT3D MatrixBandPart MatrixDeterminant MatrixDiag
    MatrixDiagPart MatrixInverse MatrixSetDiag MatrixSolve MatrixTriangularSolve SelfAdjointEigV2
    Svd
"""
alias(**{f"Batch{name}": name for name in _ONCE_BATCHED.split()})


@op("SelfAdjointEig", "BatchSelfAdjointEig", shape=same_rank)
def stacked_eig(input: Array) -> Array:
    """The first row holds the eigenvalues."""
    values, vectors = self_adjoint_eig(input, compute_v=True)
    return np.concatenate([values[..., None, :], vectors], -2)


@op("AdjustContrast", shape=unchanged)
def clipped_contrast(images: Array, factor: Array, low: Array, high: Array) -> Array:
    return adjust_contrast(images.astype(np.float32), factor).clip(low, high)


@op("QuantizeAndDequantize", shape=unchanged)
def quantize_by_attrs(
    input: Array,
    *,
    signed_input: bool,
    num_bits: int,
    range_given: bool,
    input_min: float,
    input_max: float,
) -> Any:
    return quantize_and_dequantize(
        input,
        np.array(input_min, input.dtype),
        np.array(input_max, input.dtype),
        signed_input=signed_input,
        num_bits=num_bits,
        range_given=range_given,
        round_mode="HALF_TO_EVEN",
        narrow_range=False,
        axis=-1,
    )


def _arrays(ctx: KernelContext) -> dict[tuple[bytes, ...], Value]:
    return ctx.runtime.resources.get("old tensor arrays", dict)


@op("TensorArray", "TensorArrayV2", shape=lambda _: (2,))
def named_array(
    size: Array,
    *,
    dtype: DType,
    element_shape: Shape,
    dynamic_size: bool,
    clear_after_read: bool,
    ctx: KernelContext,
) -> Array:
    """The handle is two strings. They name the last array that this node made on this thread."""
    handle = b"%d" % id(ctx.node), b"%d" % threading.get_ident()
    _arrays(ctx)[handle], _ = tensor_arrays.create(
        size,
        dtype=dtype,
        element_shape=element_shape,
        dynamic_size=dynamic_size,
        clear_after_read=clear_after_read,
        identical_element_shapes=False,
    )
    return np.array(handle, object)


def _by_name(kernel: Callable[..., Any], shape: Callable[..., Any], *verbs: str) -> None:
    """Registers a kernel of today's tensor arrays for the ops whose handle is a name."""

    @op(*(f"TensorArray{verb}" for verb in verbs), shape=shape)
    def named(handle: Array, *inputs: Array, ctx: KernelContext) -> Any:
        array, signature = _arrays(ctx).get(tuple(handle.flat)), find_signature(ctx.node.op)
        if array is None or signature is None:
            raise NotFoundError("its handle names no TensorArray")
        return bind(kernel, signature, ctx.node.attrs, ctx)(array, *inputs)


def _pack(array: Value, flow: Array, *, dtype: DType, element_shape: Shape) -> Array:
    every = np.arange(len(array.items))
    return tensor_arrays.gather(array, every, flow, dtype=dtype, element_shape=element_shape)


def _unpack(array: Value, value: Array, flow: Array) -> Array:
    return tensor_arrays.scatter(array, np.arange(len(value)), value, flow)


_by_name(tensor_arrays.write, scalar, "Write", "WriteV2")
_by_name(tensor_arrays.read, lambda *_: None, "Read", "ReadV2")
_by_name(tensor_arrays.scatter, scalar, "Scatter", "ScatterV2")
_by_name(tensor_arrays.gather, lambda *_: None, "Gather", "GatherV2")
_by_name(tensor_arrays.split, scalar, "Split", "SplitV2")
_by_name(tensor_arrays.concat, lambda *_: (None, (None,)), "Concat", "ConcatV2")
_by_name(tensor_arrays.size, scalar, "Size", "SizeV2")
_by_name(tensor_arrays.close, no_outputs, "Close", "CloseV2")
_by_name(_pack, lambda *_: None, "Pack")
_by_name(_unpack, scalar, "Unpack")
