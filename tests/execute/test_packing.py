"""Whole columns are packed into the records that protobuf makes of their rows."""

import numpy as np
import pytest

from tfhost import _records
from tfhost.execute.examples import pack_example
from tfhost.graph import dtypes
from tfhost.graph.features import Feature
from tfhost.graph.protos.example_pb2 import Example

pytestmark = pytest.mark.native

TYPES = {"": dtypes.int64, "é" * 70: dtypes.float32, "text": dtypes.string}
FEATURES = {name: Feature(dtype, (None,)) for name, dtype in TYPES.items()}


def drawn(random, dtype, count):
    if dtype is dtypes.string:
        return np.array(
            [random.bytes(n) for n in random.choice([0, 1, 127, 128, 20000], count)], object
        )
    numbers = random.integers(-(2**63), 2**63, count) >> random.integers(64, size=count)
    return numbers.astype(dtype.numpy)


def column(name, values, splits):
    if values.dtype != object:
        return name.encode(), splits, values
    return name.encode(), splits, b"".join(values), np.cumsum([0, *map(len, values)])


@pytest.mark.parametrize("count", [0, 1, 60])
def test_random_columns(count):
    random, columns = np.random.default_rng(count), {}
    for name, dtype in TYPES.items():
        splits = np.cumsum([0, *random.choice([0, 1, 3, 40], count)])
        columns[name] = drawn(random, dtype, splits[-1]), splits
    records = _records.pack(tuple(column(name, *each) for name, each in columns.items()), count)
    assert len(records) == count
    for row, record in enumerate(records):
        values = {name: flat[at[row] : at[row + 1]] for name, (flat, at) in columns.items()}
        expected = pack_example({name: v for name, v in values.items() if len(v)}, FEATURES)
        assert Example.FromString(record).features == Example.FromString(expected).features


@pytest.mark.parametrize("splits", [[0, 3], [-1, 1], [2, 1], [0], [0, 1, 2]])
def test_wrong_splits_are_refused(splits):
    with pytest.raises(ValueError, match="row splits"):
        _records.pack(((b"", np.array(splits), np.arange(2)),), 1)


@pytest.mark.parametrize("offsets", [[0, 3], [-1, 1], [2, 1], [], [0.0, 1.0]])
def test_wrong_offsets_are_refused(offsets):
    with pytest.raises(ValueError, match="their offsets"):
        _records.pack(((b"", np.arange(2), b"ab", np.array(offsets)),), 1)
