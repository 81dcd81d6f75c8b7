"""Constants that act on each channel alone."""

from __future__ import annotations

import numpy as np

from tfhost.graph.dtypes import Array
from tfhost.graph.tensors import Shape


def per_channel(constant: Array, shape: Shape, channels: int) -> Array | None:
    """The constant as a vector, if that is how it broadcasts against a tensor of this shape.

    The channels may be spread over several of the last axes. None if the constant varies along
    another axis, or would make the tensor larger.
    """
    if shape is None or constant.ndim > len(shape):
        return None
    tail: tuple[int, ...] = ()
    held = 1
    for size in reversed(shape):
        if size is None or held >= channels:
            break
        tail, held = (size, *tail), held * size
    extra = max(constant.ndim - len(tail), 0)
    sizes = zip(reversed(constant.shape), (*reversed(tail), *(1,) * extra), strict=False)
    if held != channels or any(own not in (1, size) for own, size in sizes):
        return None
    if constant.size == channels:
        return constant.reshape(channels)
    return np.broadcast_to(constant.reshape(constant.shape[extra:]), tail).flatten()
