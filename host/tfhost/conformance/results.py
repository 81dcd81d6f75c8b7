"""Compares what a plugin computed with the reference."""

from __future__ import annotations

import numpy as np

from tfhost.conformance.outcome import Mismatch
from tfhost.graph.dtypes import Array
from tfhost.optimize.verify.comparison import default_tolerance, is_inexact


def expect_close(
    what: str,
    actual: Array,
    expected: Array,
    *,
    tolerance: float | None = None,
    only_finite: bool = False,
) -> None:
    """`tolerance` is a share of the largest magnitude expected."""
    if (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
        raise Mismatch(
            f"{what} to be {expected.dtype} {expected.shape}", f"{actual.dtype} {actual.shape}"
        )
    if expected.dtype != object and actual.tobytes() == expected.tobytes():
        return
    if is_inexact(expected):
        wide = np.complex128 if expected.dtype.kind == "c" else np.float64
        with np.errstate(all="ignore"):
            found, wanted = actual.astype(wide), expected.astype(wide)
            finite = np.isfinite(wanted)
            scale = np.abs(wanted[finite]).max(initial=0) or 1e-3
            most = scale * (tolerance or default_tolerance(expected))
            agree = np.isclose(found, wanted, rtol=0, atol=most, equal_nan=True)
        if only_finite:
            agree |= ~finite
    else:
        agree = np.asarray(actual == expected)
    if not agree.all():
        index = tuple(np.argwhere(~agree)[0].tolist())
        raise Mismatch(f"{what}{list(index)} = {expected[index]!s}", str(actual[index]))
