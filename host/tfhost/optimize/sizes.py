"""How much room constants take in a saved graph."""

from __future__ import annotations

import numpy as np

from tfhost.graph.dtypes import Array
from tfhost.graph.tensors import is_repeated_value

# About what a node takes, so a graph that gains this much and loses a node has not grown.
NODE_BYTES = 256


def stored_bytes(value: Array) -> int:
    if is_repeated_value(value):
        value = value.flat[:1]
    if value.dtype == object:
        return sum(len(item) + 2 for item in value.flat)
    return value.nbytes


def compacted(value: Array) -> Array:
    """The array with no view of a larger one, and as one repeated value if that is all it is."""
    if is_repeated_value(value):
        return value
    value = np.asarray(value, order="C")
    if value.size > 1 and value.dtype != object:
        # Bits are compared, because -0.0 equals 0.0 and NaN equals nothing.
        rows = value.reshape(-1).view(np.uint8).reshape(value.size, -1)
        if np.array_equal(rows[0], rows[-1]) and (rows == rows[0]).all():
            return np.broadcast_to(value.flat[:1].reshape(()), value.shape)
    is_excerpt = isinstance(value.base, np.ndarray) and value.base.nbytes > 2 * value.nbytes
    return value.copy() if is_excerpt else value
