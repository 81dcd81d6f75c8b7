"""Seeded inputs for a model that comes with none."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping

import numpy as np

from tfhost.errors import UnimplementedError
from tfhost.graph import dtypes
from tfhost.graph.dtypes import Array
from tfhost.graph.model import TensorInfo

# To try for an unknown batch size, for other unknown dimensions, and for an unknown rank.
_GUESSES = (
    (2, 32, (2, 3)),
    (2, 2, ()),
    (1, 64, (4,)),
    (1, 3, (1, 8, 8, 3)),
    (1, 1, (1, 1)),
    (1, 224, (3, 3)),
)
_MAX_ELEMENTS = 1 << 26
_WORDS = (b"0", b"1", b"2", b"3")


def shape_guesses(inputs: Mapping[str, TensorInfo]) -> Iterator[dict[str, tuple[int, ...]]]:
    """Each distinct way to fill in what the inputs leave unknown."""
    tried = []
    for batch, other, unranked in _GUESSES:
        shapes = {
            key: unranked
            if info.shape is None
            else tuple(
                (other if i else batch) if n is None else n for i, n in enumerate(info.shape)
            )
            for key, info in inputs.items()
        }
        if shapes not in tried and sum(map(math.prod, shapes.values())) <= _MAX_ELEMENTS:
            tried.append(shapes)
            yield shapes


def sample(
    inputs: Mapping[str, TensorInfo], shapes: Mapping[str, tuple[int, ...]], seed: int
) -> dict[str, Array]:
    """Even seeds give numbers of both signs. Odd ones give small ones that no op minds."""
    random = np.random.default_rng(seed)
    values = {}
    for key, info in inputs.items():
        dtype, shape = info.dtype, shapes[key]
        if dtype is None or dtype.is_handle or dtype.kind == "?":
            raise UnimplementedError(f"no sample can be made for the input {key!r} ({dtype})")
        if dtype is dtypes.string:
            drawn = np.array(_WORDS, object)[random.integers(0, len(_WORDS), shape)]
        elif dtype.kind in "fc":
            drawn = random.uniform(0.1, 0.9, shape) if seed % 2 else random.standard_normal(shape)
        elif dtype is dtypes.uint8 and seed % 2 == 0:
            drawn = random.integers(0, 256, shape)
        else:
            drawn = random.integers(0, 2 if seed % 2 or dtype is dtypes.bool_ else 8, shape)
        values[key] = np.asarray(drawn, dtype.numpy)
    return values
