import itertools

import numpy as np
import pytest

from support.operands import FLOATS, no_ints, sample
from support.oracle import OpCall, assert_matches, check_invalid, check_op
from tfhost.ops.core.context import Resources
from tfhost.ops.core.evaluate import evaluate

KEYED = np.array([2**63 + 5], np.uint64), np.array([2**64 - 2, 7], np.uint64), 1
# TensorFlow keeps one generator for each op and pair of seeds, so each call needs new ones.
_seeds = itertools.count(1)


def seeds():
    return {"seed": -next(_seeds), "seed2": 2**40}


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(
    ("stateful", "stateless"),
    [
        ("RandomUniform", "StatelessRandomUniform"),
        ("RandomStandardNormal", "StatelessRandomNormal"),
        ("TruncatedNormal", "StatelessTruncatedNormal"),
    ],
)
def test_seeded_floats_are_tensorflows(stateful, stateless, dtype):
    for shape in ([3, 333], [0], no_ints()):
        check_op(stateful, shape, dtype=dtype, **seeds())
    check_op(stateless, [7], [-1, 2], dtype=dtype)
    check_op(f"{stateless}V2", [3, 9], *KEYED, dtype=dtype)
    check_invalid(stateful, [-1], dtype=dtype)
    check_invalid(stateless, [7], [1], dtype=dtype)


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_seeded_integers_are_tensorflows(dtype):
    for low, high in [(-3, 10), (np.iinfo(dtype).min, np.iinfo(dtype).max)]:
        bounds = dtype(low), dtype(high)
        check_op("RandomUniformInt", [11], *bounds, **seeds())
        check_op("StatelessRandomUniformInt", [11], [1, 2], *bounds)
        check_op("StatelessRandomUniformIntV2", [11], *KEYED, *bounds)
    check_op("StatelessRandomUniformFullInt", [5], [1, 2], dtype=dtype)
    check_op("StatelessRandomUniformFullIntV2", [5], *KEYED, dtype=dtype)
    check_invalid("RandomUniformInt", [2], dtype(3), dtype(3))


def test_keys_from_seeds():
    check_op("StatelessRandomGetKeyCounter", [-7, 9])
    check_op("StatelessRandomGetKeyCounterAlg", np.array([2**40, 9]))
    check_op("StatelessRandomGetAlg")


def test_shuffle():
    for value in (sample(11, 2), sample(9, dtype="string"), sample(0), 1.0):
        check_op("RandomShuffle", value, **seeds())
    check_op("StatelessShuffle", sample(10), *KEYED)


def test_multinomial():
    logits = sample(3, 6)
    logits[0, :3] = -np.inf, np.nan, np.inf
    check_op("Multinomial", logits, 7, **seeds())
    check_op("Multinomial", logits.astype(np.float64), 0, output_dtype="int32", **seeds())
    check_op("StatelessMultinomial", logits, 5, [1, 2])
    check_invalid("Multinomial", sample(2, 0), 1)
    check_invalid("Multinomial", logits, -1)


class OneSession:
    def __init__(self):
        self.resources = Resources()


@pytest.mark.parametrize(
    ("op", "inputs", "attrs"),
    [
        ("RandomUniform", [[5]], {"dtype": "float32"}),
        ("RandomShuffle", [sample(10)], {}),
        ("Multinomial", [sample(2, 9, dtype="float64"), 5], {}),
    ],
)
def test_later_runs_follow_tensorflows_stream(op, inputs, attrs):
    call = OpCall(op, *inputs, **attrs, **seeds())
    node, session = call.node(), OneSession()
    for _ in range(3):
        assert_matches(evaluate(node, call.flat, session)[0], call.in_tensorflow()[0])


def test_unseeded_runs_differ():
    call = OpCall("RandomUniform", [8], dtype="float64")
    assert not np.array_equal(call.in_tfhost(), call.in_tfhost())
