"""A guard for kernels whose output size comes from a value rather than from their inputs' sizes."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from tfhost.errors import InvalidArgumentError, ResourceExhaustedError

MAX_GENERATED_BYTES = 8 << 30


def checked_shape(sizes: Iterable[Any], dtype: np.dtype[Any]) -> tuple[int, ...]:
    """The sizes as a shape that is safe to allocate.

    Linux grants almost any allocation and kills the process when it is filled, so a failed
    allocation cannot be relied on.
    """
    shape = tuple(map(int, sizes))
    if min(shape, default=0) < 0:
        raise InvalidArgumentError(f"the shape {list(shape)} has a negative dimension")
    size = math.prod(shape) * dtype.itemsize
    if size > MAX_GENERATED_BYTES:
        raise ResourceExhaustedError(
            f"a result of shape {list(shape)} would take {size:,} bytes; "
            f"the limit is {MAX_GENERATED_BYTES >> 30} GiB"
        )
    return shape
