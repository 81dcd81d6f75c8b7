"""Elementwise kernels, reductions and normalisations against the NumPy ones."""

import numpy as np
import pytest

from support.differential import SPECIALS, ints
from tfhost.errors import InvalidArgumentError
from tfhost.ops.fused import host as fused

pytestmark = pytest.mark.native

COMPOSITE = ("Gelu", "GeluTanh", "HardSwish", "Swish")
MAGNITUDES = np.concatenate([np.geomspace(1e-44, 3e38, 700), np.linspace(0, 110, 1500)])
EVERY_RANGE = np.concatenate([MAGNITUDES, -MAGNITUDES, SPECIALS]).astype(np.float32)


@pytest.mark.parametrize("op", [*sorted(fused.UNARY_STEPS), "Log1p"])
def test_each_result_of_a_unary_op_is_accurate(compare, op):
    (actual,), (expected,) = compare.native(op, EVERY_RANGE), compare.reference(op, EVERY_RANGE)
    np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=3e-38)


@pytest.mark.parametrize("step", COMPOSITE)
def test_each_result_of_an_activation_is_accurate(compare, step):
    arguments, attrs = (fused.ELEMENTWISE, [EVERY_RANGE]), {"steps": [step], "operands": [0, 0]}
    (actual,), (expected,) = (
        compare.native(*arguments, **attrs),
        compare.reference(*arguments, **attrs),
    )
    np.testing.assert_allclose(actual, expected, rtol=2e-6, atol=2e-7)


def test_every_length_of_tail(compare):
    for length in range(40):
        compare("LeakyRelu", compare.floats(length), alpha=compare.pick(0.2, -1.0, 0.0, 3.0))


def broadcastable(c, shape):
    own = shape[c.pick(0, 0, c.int(0, len(shape))) :]
    return c.floats(*c.pick(own, [c.pick(size, 1) for size in own]))


def test_binary_ops_broadcast(compare):
    c = compare
    for _ in range(150):
        shape = c.pick(c.shape(0, 5), c.shape(1, 2, 500), (c.size(40), 3, c.size(400)))
        op = c.pick("AddV2", *sorted(fused.BINARY_STEPS))
        c(op, broadcastable(c, shape), broadcastable(c, shape), tolerance=1e-6)
    assert not c.or_both_refuse("Mul", c.floats(2, 3), c.floats(2))


def test_operands_that_repeat_for_a_while(compare_once):
    """As the statistics of a group norm do, in each image."""
    c = compare_once
    for _ in range(60):
        shape = c.int(1, 3), c.size(200), c.size(40), c.size(20)
        x, y = (c.floats(*[c.pick(1, size) for size in shape]) for _ in range(2))
        c("Sub", c.floats(*shape), x)
        c("Mul", x, y)


def test_bias_add(compare):
    c = compare
    for _ in range(20):
        shape = c.shape(2, 4, 20)
        c("BiasAdd", c.floats(*shape), c.floats(shape[-1]))
    assert not c.or_both_refuse("BiasAdd", c.floats(2, 3), c.floats(1))
    assert not c.or_both_refuse("BiasAdd", c.floats(3), c.floats(3))


def test_chains(compare):
    c = compare
    names = (
        "Add",
        "Sub",
        "Mul",
        "Maximum",
        "Minimum",
        "Abs",
        "Relu6",
        "Tanh",
        "LeakyRelu",
        "Swish",
    )
    for _ in range(60):
        shape = c.pick(c.shape(0, 4), (c.size(60), c.size(60), c.size(9)))
        inputs = [broadcastable(c, shape) for _ in range(c.int(1, 4))]
        steps, operands = [c.pick(*names) for _ in range(c.int(1, 8))], []
        for known, step in enumerate(steps, len(inputs) + 2):
            second = len(inputs) if step == "LeakyRelu" else c.int(0, known - 1)
            operands += [c.pick(0, known - 1), second]
        attrs = {"constants": [0.25, -1.5], "steps": steps, "operands": operands}
        c(fused.ELEMENTWISE, inputs, magnitude=1, **attrs)


@pytest.mark.parametrize("operands", [[0, 1], [-1, 0], [0], [0, 2**40]])
def test_a_chain_cannot_read_outside_its_values(compare_once, operands):
    with pytest.raises(InvalidArgumentError, match=r"out of range|two operands"):
        compare_once.native(
            fused.ELEMENTWISE, [np.ones(3, np.float32)], steps=["Add"], operands=operands
        )


@pytest.mark.parametrize("op", ["Sum", "Mean", "Max", "Min"])
def test_reductions(compare, op):
    c, valid = compare, 0
    for _ in range(50):
        shape = c.pick(c.shape(0, 5), c.shape(1, 2, 300), (c.size(3), c.size(20_000), c.size(2)))
        axes = [axis - c.pick(0, len(shape)) for axis in range(len(shape)) if c.chance(0.5)]
        axes += [c.int(-6, 6)] if c.chance(0.1) else []
        x, attrs = c.floats(*shape), {"keep_dims": c.chance(0.5)}
        scale = np.sqrt(x.size) if op == "Sum" else 1
        valid += c.or_both_refuse(op, x, ints(axes), magnitude=scale, **attrs)
    assert valid > 35


def test_a_long_sum_does_not_drift(compare):
    (mean,) = compare.native("Mean", np.full(1 << 20, 0.1, np.float32), ints(0))
    assert mean == pytest.approx(0.1, rel=1e-5)


@pytest.mark.parametrize("op", ["Softmax", "LogSoftmax"])
def test_softmax(compare, op):
    c = compare
    for _ in range(50):
        logits = c.floats(*c.shape(0, 2), c.size(300), special=0.4) * c.pick(1, 50)
        c(op, logits + c.pick(0, -1000), magnitude=1)
    for length in 1, 2, 3, 21, 23:
        c(op, c.floats(c.int(25, 900), length, special=0.5) * 20, magnitude=1)
    c(op, np.full((2, 5), -np.inf, np.float32))


def test_local_response_norm(compare):
    c = compare
    for _ in range(30):
        attrs = {"bias": c.pick(1.0, 2.0), "alpha": c.pick(1e-4, 1.0), "beta": c.pick(0.5, 0.75)}
        c("LRN", c.floats(*c.shape(3, 3, 4), c.size(70)), depth_radius=c.int(0, 6), **attrs)


def test_layer_norm(compare):
    c = compare
    for _ in range(40):
        channels = c.size(300)
        attrs = {name: c.floats(channels, special=0) for name in ("scale", "bias")}
        x = c.floats(*c.shape(0, 2, 30), channels) + c.pick(0, 3)
        c(fused.LAYER_NORM, x, epsilon=1e-3, magnitude=1, **attrs)
