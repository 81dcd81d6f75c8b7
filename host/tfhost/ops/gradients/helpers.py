"""Steps that many gradients share."""

from __future__ import annotations

from collections.abc import Sequence

from tfhost.graph import dtypes
from tfhost.ops.gradients.registry import Emitter, Tensor


def is_fully_known(x: Tensor) -> bool:
    return x.shape is not None and None not in x.shape


def conj(ops: Emitter, x: Tensor) -> Tensor:
    return ops.Conj(x) if x.dtype.is_complex else x


def as_int32(ops: Emitter, x: Tensor) -> Tensor:
    return x if x.dtype is dtypes.int32 else ops.Cast(x, DstT=dtypes.int32)


def masked(ops: Emitter, mask: Tensor, g: Tensor) -> Tensor:
    """Zero outside the mask, even where `g` is not finite."""
    return ops.SelectV2(mask, g, 0)


def reshaped_like(ops: Emitter, g: Tensor, x: Tensor) -> Tensor:
    return ops.Reshape(g, ops.Shape(x))


def unbroadcast(ops: Emitter, g: Tensor, x: Tensor) -> Tensor:
    """Sums `g` over the axes along which `x` was broadcast to its shape."""
    if is_fully_known(x) and x.shape == g.shape:
        return g
    axes = ops.BroadcastGradientArgs(ops.Shape(x), ops.Shape(g)).r0
    return reshaped_like(ops, ops.Sum(g, axes), x)


def zeros_for_missing(
    ops: Emitter, gradients: Sequence[Tensor], outputs: Sequence[Tensor]
) -> list[Tensor]:
    pairs = zip(gradients, outputs, strict=True)
    return [ops.ZerosLike(output) if g is None else g for g, output in pairs]
