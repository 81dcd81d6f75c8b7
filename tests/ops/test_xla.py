import numpy as np
import pytest

from support import needs
from support.operands import sample
from support.oracle import OpCall, check_shape_rule
from tfhost import errors

X = sample(4, 5)


@pytest.mark.parametrize("starts", [[1, 2], [3, 9], [-2, 0]])
def test_dynamic_slices(tf, starts):
    xla = needs.module("tensorflow.compiler.tf2xla.python.xla")
    for call, function in [
        (OpCall("XlaDynamicSlice", X, starts, [2, 3]), xla.dynamic_slice),
        (OpCall("XlaDynamicUpdateSlice", X, sample(2, 3), starts), xla.dynamic_update_slice),
    ]:
        expected = tf.function(function, jit_compile=True)(*map(tf.constant, call.flat))
        np.testing.assert_array_equal(call.in_tfhost()[0], expected, strict=True)
        check_shape_rule(call, call.in_tfhost())


def test_an_update_must_fit():
    with pytest.raises(errors.InvalidArgumentError, match="does not fit"):
        OpCall("XlaDynamicUpdateSlice", X, sample(5, 1), [0, 0]).in_tfhost()
