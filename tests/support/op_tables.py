"""Tables of op calls, as pytest parameters for the oracle's checks."""

import zlib

import numpy as np
import pytest

from tfhost.graph import dtypes

FLOATS = ["float32", "float64", "float16", "bfloat16"]


def call(op, /, *inputs, **attrs):
    return pytest.param(op, inputs, attrs, id=op)


def table(*calls):
    """Parametrizes a test of `(op, inputs, attrs)`."""
    return pytest.mark.parametrize(("op", "inputs", "attrs"), calls)


def typed(values, dtype):
    return np.asarray(values).astype(dtypes.as_dtype(dtype).numpy)


def sample(*shape, dtype="float32", seed=0):
    """Normal floats or small whole numbers, the same on every call."""
    random = np.random.default_rng([seed, zlib.crc32(repr(shape).encode())])
    if dtypes.as_dtype(dtype).is_integer:
        return typed(random.integers(0, 100, shape), dtype)
    return typed(random.normal(size=shape), dtype)


def sparse_parts(dense):
    """The indices, values and shape of an array's nonzero elements."""
    dense = np.asarray(dense)
    return np.argwhere(dense), dense[np.nonzero(dense)], np.int64(dense.shape)
