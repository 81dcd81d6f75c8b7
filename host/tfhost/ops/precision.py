"""Half-precision kernels compute in float32 and round once, at the end."""

from __future__ import annotations

import numpy as np

from tfhost.graph.dtypes import Array


def widened(x: Array) -> Array:
    """A float16 or bfloat16 array as float32; any other as it is."""
    return x.astype(np.float32) if x.itemsize == 2 and x.dtype.kind in "fV" else x


def rounded(result: Array, like: Array) -> Array:
    return np.asarray(result, like.dtype)
