import weakref

import numpy as np
import pytest

import tfhost
from support.operands import NUMBERS, sample
from tfhost import constant, errors, from_dlpack, raw_ops

LAYOUTS = {
    "contiguous": lambda x: x,
    "transposed": lambda x: x.T,
    "stepped": lambda x: x[::-1, 1::2],
    "broadcast": lambda x: np.broadcast_to(x[0], (2, 4)),
    "empty": lambda x: x[:0],
    "scalar": lambda x: x[1, 2, ...],
}


def assert_equal(actual, expected):
    np.testing.assert_array_equal(np.asarray(actual), expected, strict=True)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_numpy_round_trip(layout):
    source = LAYOUTS[layout](sample(3, 4))
    tensor = from_dlpack(source)
    assert_equal(tensor + 0, source)
    assert np.shares_memory(np.asarray(tensor), source) == bool(source.size)
    back = np.from_dlpack(tensor)
    assert_equal(back, source)
    assert np.shares_memory(back, source) == bool(source.size)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_layout_reaches_tensorflow(tf, layout):
    source = LAYOUTS[layout](sample(3, 4))
    theirs = tf.experimental.dlpack.from_dlpack(from_dlpack(source).__dlpack__())
    assert_equal(theirs.numpy(), source)


@pytest.mark.parametrize("dtype", [*NUMBERS, "bool"])
def test_tensorflow_round_trip_shares_memory(tf, dtype):
    source = sample(3, 4, dtype=dtype)
    ours = constant(source)
    theirs = tf.experimental.dlpack.from_dlpack(ours.__dlpack__())
    assert_equal(tf.concat([theirs, theirs], 0)[:3].numpy(), source)
    for exported in (theirs, tf.experimental.dlpack.to_dlpack(theirs)):
        back = from_dlpack(exported)
        assert_equal(back, source)
        again = tf.experimental.dlpack.from_dlpack(back.__dlpack__())
        assert np.shares_memory(np.asarray(from_dlpack(again)), np.asarray(ours))


def test_tensorflow_computes_on_an_ops_result(tf):
    for size in range(1, 40):
        theirs = tf.experimental.dlpack.from_dlpack((constant(np.ones(size)) + 1).__dlpack__())
        assert tf.reduce_sum(theirs * 2).numpy() == 4 * size


def test_owners_live_as_long_as_they_are_needed():
    source = np.arange(4.0)
    alive = weakref.ref(source)
    shared = np.from_dlpack(raw_ops.Reshape(from_dlpack(source), [2, 2]))
    del source
    assert alive() is not None
    assert shared.tolist() == [[0, 1], [2, 3]]
    del shared
    assert alive() is None


def test_a_variables_value_cannot_be_written_through():
    variable = tfhost.Variable([1.0])
    assert not np.from_dlpack(variable).flags.writeable
    assert not np.shares_memory(
        np.asarray(from_dlpack(variable.__dlpack__())), np.asarray(variable)
    )


def test_refusals():
    with pytest.raises(BufferError, match="string"):
        constant("a").__dlpack__()
    with pytest.raises(errors.InvalidArgumentError, match="list does not support"):
        from_dlpack([1])
    capsule = np.ones(2).__dlpack__()
    from_dlpack(capsule)
    with pytest.raises(errors.InvalidArgumentError, match="consumed"):
        from_dlpack(capsule)
