"""Compares what a plugin computed with the reference."""

from __future__ import annotations

import numpy as np

from tfhost.conformance.filesystem_sandbox import Mismatch
from tfhost.graph import dtypes
from tfhost.graph.dtypes import Array

FLOAT = dtypes.from_numpy(np.dtype(np.float32))
_TOLERANCE = 1e-4  # Of the largest expected magnitude.


def expect_close(what: str, actual: Array, expected: Array) -> None:
    if (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
        raise Mismatch(
            f"{what} to be {expected.dtype} {expected.shape}", f"{actual.dtype} {actual.shape}"
        )
    if expected.dtype.kind == "f":
        scale = np.abs(expected[np.isfinite(expected)]).max(initial=0)
        agree = np.isclose(actual, expected, rtol=0, atol=_TOLERANCE * scale, equal_nan=True)
    else:
        agree = np.asarray(actual == expected)
    if not agree.all():
        index = tuple(np.argwhere(~agree)[0].tolist())
        raise Mismatch(f"{what}{list(index)} = {expected[index]!s}", str(actual[index]))
