"""The product whose weights are narrower than float32, as stored or by `precision="int8"`."""

from __future__ import annotations

import math

import numpy as np

from tfhost.graph.dtypes import Array
from tfhost.ops.core.context import KernelContext
from tfhost.ops.core.registry import op
from tfhost.ops.fused.host import (
    DENSE_ATTRS,
    DENSE_INPUTS,
    declare_fused,
    dense_shape,
    finish,
    weights_for,
)

NARROW_DENSE = "_HostNarrowDense"

declare_fused(NARROW_DENSE, DENSE_INPUTS, *DENSE_ATTRS, "quantize: bool = false")

# plugins/cpu_kernels/simd/routines.h says why these limits keep sums from overflowing.
_HALF_BLOCK = 32
_LARGEST_INTEGER = 127
_LONGEST_HALF = 178
_COARSE_STEP = 0.3


def _steps(rows: Array, *, is_weights: bool) -> Array:
    """The distance between two integers, for each row."""
    padded = np.pad(rows, ((0, 0), (0, -rows.shape[1] % _HALF_BLOCK)))
    halves = padded.reshape(len(rows), padded.shape[1] // _HALF_BLOCK, 2, _HALF_BLOCK // 2)
    peak = np.abs(rows).max(1)
    if is_weights:
        peak = np.maximum(peak, np.abs(halves.sum(2)).max((1, 2)))
    for_length = np.sqrt(np.square(halves).sum((2, 3)).max(1)) / _LONGEST_HALF
    for_length = np.where((peak > 1e-15) & (peak < 1e15), for_length, peak / 31)
    steps = np.maximum(np.maximum(peak / _LARGEST_INTEGER, for_length), 1e-37)
    return np.where(np.isfinite(peak), steps, np.nan).astype(np.float32)[:, None]


def _rounded(rows: Array, steps: Array) -> Array:
    return np.asarray(np.rint(rows * (1 / steps)) * steps)


def _quantized_product(x: Array, weights: Array) -> Array:
    """A row in which outliers leave few digits to the rest gets a second, finer rounding."""
    steps = _steps(x, is_weights=False)
    rounded = _rounded(x, steps)
    is_coarse = steps[:, 0] * np.count_nonzero(x, axis=1) > _COARSE_STEP * np.abs(x).sum(1)
    lost = (x - rounded)[is_coarse]
    rounded[is_coarse] += _rounded(lost, _steps(lost, is_weights=False))
    return np.asarray(rounded @ _rounded(weights.T, _steps(weights.T, is_weights=True)).T)


@op(NARROW_DENSE, shape=dense_shape)
def narrow_dense(
    x: Array, residuals: list[Array], *, axes: int, quantize: bool, ctx: KernelContext
) -> Array:
    weights = weights_for(x, ctx.node.attrs).astype(np.float32)
    depth, made = math.prod(weights.shape[:axes]), weights.shape[axes:]
    multiply = _quantized_product if quantize else np.matmul
    result = multiply(x.reshape(-1, depth), weights.reshape(depth, -1))
    return finish(result.reshape(*x.shape[:-axes], *made), made, residuals, ctx.node.attrs)
