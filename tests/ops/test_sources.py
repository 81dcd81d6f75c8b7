import numpy as np
import pytest

from support.oracle import check_op

VALUES = [np.float32([[1, np.nan]]), np.int64(3), np.zeros((0, 2), np.float16), [b"a", b"\xff\0"]]


@pytest.mark.parametrize("op", ["Identity", "Snapshot", "StopGradient", "PreventGradient"])
@pytest.mark.parametrize("value", VALUES[:3])
def test_identities(op, value):
    check_op(op, value)


def test_identity_n():
    check_op("IdentityN", VALUES)


@pytest.mark.parametrize("shape", [[None, 2], [1, 2]])
def test_placeholder_with_default(shape):
    check_op("PlaceholderWithDefault", VALUES[0], shape=shape)
