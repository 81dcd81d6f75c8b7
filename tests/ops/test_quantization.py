import itertools

import numpy as np
import pytest

from support.operands import sample
from support.oracle import assert_matches, check_invalid, check_op
from tfhost.graph import make_node
from tfhost.ops.core.evaluate import evaluate

X = 3 * sample(40, 3)
LOWS, HIGHS = np.float32([-2.1, 0, -4]), np.float32([3.3, 5, -1])


@pytest.mark.parametrize("narrow_range", [False, True])
@pytest.mark.parametrize("num_bits", [2, 8, 16])
def test_fake_quant(narrow_range, num_bits):
    attrs = {"narrow_range": narrow_range, "num_bits": num_bits}
    for low, high in [(-6.0, 6.0), (-0.1, 2.0), (0.5, 3.0), (-3.0, -1.0)]:
        check_op("FakeQuantWithMinMaxArgs", X, min=low, max=high, **attrs)
        check_op("FakeQuantWithMinMaxVars", X, low, high, **attrs)
    check_op("FakeQuantWithMinMaxVars", X, 0.0, 0.0, **attrs)
    check_op("FakeQuantWithMinMaxVarsPerChannel", X, LOWS, HIGHS, **attrs)


def test_invalid_fake_quant():
    check_invalid("FakeQuantWithMinMaxArgs", X, min=1.0, max=1.0)
    check_invalid("FakeQuantWithMinMaxVars", X, -1.0, 1.0, num_bits=1)
    check_invalid("FakeQuantWithMinMaxVarsPerChannel", X, LOWS[:2], HIGHS[:2])


@pytest.mark.parametrize("flags", list(itertools.product([False, True], repeat=3)))
def test_quantize_and_dequantize(flags):
    attrs = dict(zip(["signed_input", "range_given", "narrow_range"], flags, strict=True))
    check_op("QuantizeAndDequantizeV2", X, -2.0, 3.0, round_mode="HALF_UP", **attrs)
    check_op("QuantizeAndDequantizeV3", X, -5.0, 1.0, 4, **attrs)
    check_op("QuantizeAndDequantizeV3", X, LOWS, HIGHS + 2, 8, axis=1, **attrs)
    check_op("QuantizeAndDequantizeV4", X, -1.0, 1.0, num_bits=3, **attrs)


@pytest.mark.parametrize("mode", ["MIN_COMBINED", "MIN_FIRST", "SCALED"])
@pytest.mark.parametrize("levels", ["qint8", "quint8", "qint16"])
def test_quantize_then_dequantize(tf, mode, levels):
    ranges = [(np.float32(-2.5), np.float32(4), -1)]
    if mode != "MIN_FIRST":
        ranges.append((LOWS, HIGHS + 2, 1))
    for low, high, axis in ranges:
        attrs = {"mode": mode, "axis": axis}
        theirs = tf.raw_ops.QuantizeV2(input=X, min_range=low, max_range=high, T=levels, **attrs)
        names = ["input", "low", "high"]
        quantize = make_node("QuantizeV2", "q", names, T=levels, **attrs)
        ours = evaluate(quantize, [X, np.asarray(low), np.asarray(high)])
        np.testing.assert_array_equal(ours[0], theirs[0].numpy().view(ours[0].dtype))
        for index in (1, 2):
            assert_matches(ours[index], theirs[index].numpy())
        (restored,) = evaluate(make_node("Dequantize", "d", names, T=levels, **attrs), ours)
        named = dict(zip(["input", "min_range", "max_range"], theirs, strict=True))
        assert_matches(restored, tf.raw_ops.Dequantize(**named, **attrs).numpy(), 1e-5)
