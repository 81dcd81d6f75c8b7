"""Fourier transforms over the last one, two or three axes."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from tfhost.errors import InvalidArgumentError
from tfhost.graph.dtypes import Array, DType
from tfhost.graph.tensors import Shape
from tfhost.ops.core.limits import checked_shape
from tfhost.ops.core.operands import require_min_rank
from tfhost.ops.core.registry import op
from tfhost.ops.core.static import Dim, Static, unchanged


def _forward(transform: Callable[..., Array], input: Array, lengths: Sequence[int]) -> Array:
    """NumPy keeps to single precision, several times faster, only if it has to scale the result."""
    spectrum = transform(input, lengths, range(-len(lengths), 0), norm="forward")
    spectrum = np.ascontiguousarray(spectrum)
    parts = spectrum.view(spectrum.real.dtype)
    parts *= math.prod(lengths)
    return spectrum


def _complex_transform(rank: int, inverse: bool, input: Array) -> Array:
    require_min_rank(input, "input", rank)
    if not input.size:
        return input
    if not inverse:
        return _forward(np.fft.fftn, input, input.shape[-rank:])
    return np.fft.ifftn(input, axes=range(-rank, 0)).astype(input.dtype, copy=False)


def _bins(length: Dim) -> Dim:
    """How many frequencies describe a real signal."""
    return length and length // 2 + 1


def _lengths(rank: int, inverse: bool, input: Array, fft_length: Array) -> list[int]:
    require_min_rank(input, "input", rank)
    if fft_length.shape != (rank,):
        raise InvalidArgumentError(f"fft_length must have shape [{rank}]")
    lengths: list[int] = fft_length.tolist()
    needed = [*lengths[:-1], lengths[-1] // 2 + 1] if inverse else lengths
    held = input.shape[-rank:]
    if min(lengths) < 0 or any(0 < size < least for size, least in zip(held, needed, strict=True)):
        raise InvalidArgumentError(
            f"fft_length {lengths} does not suit an input of shape {list(input.shape)}"
        )
    return lengths


def _forward_shape(rank: int, input: Static, fft_length: Static) -> Shape:
    lengths = fft_length.as_shape() or (None,) * rank
    return (
        None if input.shape is None else (*input.shape[:-rank], *lengths[:-1], _bins(lengths[-1]))
    )


def _real_forward(rank: int, input: Array, fft_length: Array, *, Tcomplex: DType) -> Array:
    lengths = _lengths(rank, False, input, fft_length)
    shape = (*input.shape[:-rank], *lengths[:-1], _bins(lengths[-1]))
    if not input.size or 0 in lengths:
        return np.zeros(checked_shape(shape, Tcomplex.numpy), Tcomplex.numpy)
    return _forward(np.fft.rfftn, input, lengths).astype(Tcomplex.numpy, copy=False)


def _inverse_shape(rank: int, input: Static, fft_length: Static) -> Shape:
    lengths = fft_length.as_shape() or (None,) * rank
    return None if input.shape is None else (*input.shape[:-rank], *lengths)


def _real_inverse(rank: int, input: Array, fft_length: Array, *, Treal: DType) -> Array:
    lengths = _lengths(rank, True, input, fft_length)
    if not input.size or 0 in lengths:
        return np.zeros(checked_shape((*input.shape[:-rank], *lengths), Treal.numpy), Treal.numpy)
    return np.fft.irfftn(input, lengths, range(-rank, 0)).astype(Treal.numpy, copy=False)


for _rank, _suffix in enumerate(["", "2D", "3D"], 1):
    op(f"FFT{_suffix}", shape=unchanged)(partial(_complex_transform, _rank, False))
    op(f"IFFT{_suffix}", shape=unchanged)(partial(_complex_transform, _rank, True))
    op(f"RFFT{_suffix}", shape=partial(_forward_shape, _rank))(partial(_real_forward, _rank))
    op(f"IRFFT{_suffix}", shape=partial(_inverse_shape, _rank))(partial(_real_inverse, _rank))
