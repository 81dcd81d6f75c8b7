"""Tables of op calls, as pytest parameters for the oracle's checks."""

import numpy as np
import pytest

from tfhost.graph import dtypes


def call(op, /, *inputs, **attrs):
    return pytest.param(op, inputs, attrs, id=op)


def table(*calls):
    """Parametrizes a test of `(op, inputs, attrs)`."""
    return pytest.mark.parametrize(("op", "inputs", "attrs"), calls)


def typed(values, dtype):
    return np.asarray(values).astype(dtypes.as_dtype(dtype).numpy)


def sparse_parts(dense):
    """The indices, values and shape of an array's nonzero elements."""
    dense = np.asarray(dense)
    return np.argwhere(dense), dense[np.nonzero(dense)], np.int64(dense.shape)
