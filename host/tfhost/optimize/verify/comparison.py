"""How far one result is from another."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from tfhost.graph import dtypes
from tfhost.graph.dtypes import Array

DEFAULT_TOLERANCE = 1e-4
# A few units in the last place of the narrow types.
_NARROW_TOLERANCES = {"float16": 4e-3, "bfloat16": 3e-2}


class Difference(NamedTuple):
    # The largest error, as a share of the largest finite magnitude expected. Infinite where the
    # results differ in kind, or where they must be equal and are not.
    error: float
    description: str = ""


def is_inexact(value: Array) -> bool:
    return dtypes.from_numpy(value.dtype).kind in "fc"


def default_tolerance(value: Array) -> float:
    return _NARROW_TOLERANCES.get(value.dtype.name, DEFAULT_TOLERANCE)


def difference(actual: object, expected: Array) -> Difference:
    if not isinstance(actual, np.ndarray):
        return Difference(math.inf, "is no longer an array")
    if actual.dtype != expected.dtype:
        found, wanted = (dtypes.from_numpy(x.dtype) for x in (actual, expected))
        return Difference(math.inf, f"is {found}, and was {wanted}")
    if actual.shape != expected.shape:
        shapes = f"{list(actual.shape)}, and had {list(expected.shape)}"
        return Difference(math.inf, f"has the shape {shapes}")
    if not is_inexact(expected):
        count = np.count_nonzero(actual != expected)
        return Difference(math.inf if count else 0, f"differs in {count} of {actual.size} places")

    wide = np.complex128 if expected.dtype.kind == "c" else np.float64
    actual, expected = actual.astype(wide), expected.astype(wide)
    finite = np.isfinite(expected)
    same_specials = np.array_equal(actual[~finite], expected[~finite], equal_nan=True)
    if not (same_specials and np.isfinite(actual[finite]).all()):
        return Difference(math.inf, "has NaN or infinity in other places")
    with np.errstate(over="ignore"):
        largest = float(np.abs(actual[finite] - expected[finite]).max(initial=0))
    scale = float(np.abs(expected[finite]).max(initial=0))
    if largest and not scale:
        return Difference(math.inf, f"is off by {largest:.3g}, where it was all zeros")
    error = largest / scale if largest else 0.0
    return Difference(error, f"is off by {error:.3g} of its largest magnitude")


def top_class_changes(actual: Array, expected: Array) -> tuple[int, int]:
    """For how many examples the class differs, and out of how many. Of none, if not scores."""
    if not is_inexact(expected):
        return int(np.count_nonzero(actual != expected)), expected.size
    # A convolutional classifier's scores have the shape [batch, 1, 1, classes].
    is_image = expected.ndim > 3 and math.prod(expected.shape[1:-1]) > 1
    if is_image or not (expected.size and expected.ndim):
        return 0, 0
    if expected.shape[-1] > 1:
        return top_class_changes(np.asarray(actual.argmax(-1)), np.asarray(expected.argmax(-1)))
    is_probability = bool(((expected >= 0) & (expected <= 1)).all())
    return top_class_changes(actual > 0.5, expected > 0.5) if is_probability else (0, 0)
