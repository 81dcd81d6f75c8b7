"""The script of each Unicode code point, by ICU's numbers."""

from __future__ import annotations

import os
from functools import cache

import numpy as np

from tfhost.graph.dtypes import Array
from tfhost.ops.core.registry import op
from tfhost.ops.core.static import unchanged


@cache
def _ranges() -> Array:
    path = os.path.join(os.path.dirname(__file__), "scripts.tsv")
    return np.loadtxt(path, np.int32, unpack=True, encoding="utf-8")


@op("UnicodeScript", shape=unchanged)
def unicode_script(input: Array) -> Array:
    """The last range has the script -1, and also takes the negative numbers."""
    starts, scripts = _ranges()
    return np.asarray(scripts[np.searchsorted(starts, input, "right") - 1])
