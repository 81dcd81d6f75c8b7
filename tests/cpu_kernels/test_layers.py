"""Convolutions, pools and products, stock and fused, against the NumPy kernels."""

import numpy as np
import pytest

from tfhost.errors import InvalidArgumentError, ResourceExhaustedError, UnimplementedError
from tfhost.ops.fused import host as fused

pytestmark = pytest.mark.native

ACTIVATIONS = ("Identity", "Relu", "Relu6", "LeakyRelu", "Swish", "Gelu", "GeluTanh", "HardSwish")
PLAIN = {"strides": (1, 1, 1, 1), "padding": "SAME"}


def window(c, dilates=True):
    attrs = {"strides": (1, c.pick(1, 1, 2, 3), c.pick(1, 1, 2, 2, 3), 1)}
    attrs["padding"] = c.pick("SAME", "VALID", "EXPLICIT")
    if attrs["padding"] == "EXPLICIT":
        attrs["explicit_paddings"] = (0, 0, *[c.int(0, 3) for _ in range(4)], 0, 0)
    if dilates and c.chance(0.25):
        attrs["dilations"] = (1, c.int(1, 3), c.int(1, 3), 1)
    return attrs


def images(c, channels, high=20):
    x = c.floats(c.pick(1, 1, 2, 3), c.int(1, high), c.int(1, high), channels)
    return x[c.pick(np.s_[:0], np.s_[:, :0], np.s_[:, :, :0])] if c.chance(0.04) else x


def finishing(c, channels, prefix=""):
    attrs = {
        "scale": c.random.uniform(0.5, 1.5, channels).astype(np.float32),
        "bias": c.floats(channels, special=0),
        "activation": c.pick(*ACTIVATIONS),
        "alpha": c.pick(0.1, -2.0),
    }
    return {prefix + name: value for name, value in attrs.items()}


def unaligned(array):
    """As a constant lies in a model's file."""
    return np.frombuffer(b"?" + array.tobytes(), array.dtype, offset=1).reshape(array.shape)


def residuals(c, shape):
    return c.pick([], [c.floats(*shape)], [c.floats(*shape)], [c.floats(2, 1, *shape[1:])])


def test_convolution(compare):
    c, valid = compare, 0
    for _ in range(60):
        groups, depth, count = c.pick(1, 1, 1, 2, 5, 9), c.size(20), c.size(70)
        filter = c.floats(c.int(1, 4), c.int(1, 4), depth, groups * count, special=0.05)
        x = images(c, groups * depth, high=10)
        valid += c.or_both_refuse("Conv2D", x, filter, magnitude=1, **window(c))
    assert valid > 40


def test_fused_convolution(compare):
    c, valid = compare, 0
    for _ in range(60):
        groups, depth, count = c.pick(1, 1, 1, 3), c.size(40), c.size(70)
        extent = c.pick((1, 1), (1, 1), (3, 3), (2, 5))
        filter = unaligned(c.floats(*extent, depth, groups * count, special=0))
        x, attrs = images(c, groups * depth, high=10), window(c)
        gates = c.pick([], [c.floats(c.pick(len(x), len(x), 1), 1, 1, groups * depth)])
        try:
            shape = c.reference("Conv2D", x, filter, **attrs)[0].shape
        except InvalidArgumentError:
            shape = (1, 1, 1, 1)
        attrs |= {"filter": filter, "groups": groups, **finishing(c, groups * count)}
        valid += c.or_both_refuse(fused.CONV, x, gates, residuals(c, shape), magnitude=20, **attrs)
    assert valid > 40


def test_winograd_matches_and_keeps_nan_in_its_place(compare):
    c = compare
    sizes = [(c.int(1, 2), c.int(1, 14), c.int(3, 14)) for _ in range(12)] + [(2, 37, 30)]
    for batch, height, width in sizes:
        depth, count = c.int(16, 35), c.int(16, 70)
        x = c.floats(batch, height, width, depth, special=0.3)
        attrs = {**PLAIN, "filter": unaligned(c.floats(3, 3, depth, count, special=0))}
        if c.chance(0.4):
            attrs |= {"padding": "EXPLICIT", "explicit_paddings": (0, 0, 2, 0, 0, 2, 0, 0)}
        added = c.pick([], [c.floats(batch, height, width, count)])
        c(fused.CONV, x, [], added, magnitude=30, **attrs, **finishing(c, count))


def test_depthwise(compare):
    c, valid = compare, 0
    for _ in range(100):
        channels, multiplier = c.size(40), c.pick(1, 1, 1, 2, 3)
        extent = c.pick(1, 2, 3, 5), c.pick(1, 2, 3, 3, 5, 5, 7)
        filter = c.floats(*extent, channels, multiplier, special=0.05)
        x, attrs = images(c, channels, high=c.pick(6, 34)), window(c)
        if c.chance(0.3):
            valid += c.or_both_refuse("DepthwiseConv2dNative", x, filter, magnitude=1, **attrs)
        else:
            attrs |= {"filter": unaligned(filter), **finishing(c, channels * multiplier)}
            valid += c.or_both_refuse(fused.DEPTHWISE, x, magnitude=5, **attrs)
    assert valid > 70


def test_expanded_depthwise(compare):
    c, valid = compare, 0
    for _ in range(40):
        depth, channels, extent = c.size(12), c.size(150), c.pick(1, 3, 3, 5)
        attrs = {
            "expansion_filter": c.floats(1, 1, depth, channels, special=0),
            "filter": c.floats(extent, extent, channels, 1, special=0),
            **finishing(c, channels, "expansion_"),
            **finishing(c, channels),
            **window(c),
        }
        x = images(c, depth, high=c.pick(8, 40))
        valid += c.or_both_refuse(fused.EXPANDED_DEPTHWISE, x, magnitude=20, **attrs)
    assert valid > 30


@pytest.mark.parametrize("op", ["MaxPool", "AvgPool"])
def test_pooling(compare, op):
    c, valid = compare, 0
    for _ in range(60):
        attrs = {"ksize": (1, c.int(1, 5), c.int(1, 5), 1), **window(c, dilates=False)}
        if op == "AvgPool" and attrs.pop("explicit_paddings", None):
            attrs["padding"] = "SAME"
        valid += c.or_both_refuse(op, images(c, c.size(80), high=10), magnitude=1, **attrs)
    assert valid > 30


def test_matmul(compare):
    c = compare
    sizes = [(c.size(40), c.size(100), c.size(150)) for _ in range(50)]
    for rows, depth, columns in [
        *sizes,
        (0, 3, 4),
        (3, 0, 4),
        (3, 4, 0),
        (500, 9, 20),
        (9, 900, 70),
    ]:
        flip_a, flip_b = c.chance(0.3), c.chance(0.3)
        a, b = c.floats(rows, depth), c.floats(depth, columns)
        a, b = a.T.copy() if flip_a else a, b.T.copy() if flip_b else b
        c("MatMul", a, b, transpose_a=flip_a, transpose_b=flip_b, magnitude=1)


def test_batched_matmul(compare):
    c, valid = compare, 0
    for _ in range(60):
        batch, (rows, depth, columns) = c.shape(0, 3, 3), (c.size(20) for _ in range(3))
        flip_a, flip_b = c.chance(0.3), c.chance(0.3)
        a_batch, b_batch = (
            c.pick(batch, batch, batch[1:], tuple(c.pick(1, size) for size in batch)) for _ in "ab"
        )
        a = c.floats(*a_batch, *((depth, rows) if flip_a else (rows, depth)))
        b = c.floats(*b_batch, *((columns, depth) if flip_b else (depth, columns)))
        op = c.pick("BatchMatMulV2", "BatchMatMul") if a_batch == b_batch else "BatchMatMulV2"
        valid += c.or_both_refuse(op, a, b, adj_x=flip_a, adj_y=flip_b, magnitude=1)
    assert valid == 60


def test_einsum(compare):
    c = compare
    for _ in range(80):
        sizes = {label: c.size(c.pick(3, 9, 17)) for label in "abcde"[: c.int(1, 5)]}
        places = {label: c.pick("lr", "lo", "ro", "lro") for label in sizes}
        left, right, out = (
            "".join(c.random.permutation([label for label in sizes if term in places[label]]))
            for term in "lro"
        )
        operands = [c.floats(*map(sizes.get, term), special=0) for term in (left, right)]
        c("Einsum", operands, equation=f"{left},{right}->{out}", magnitude=1)


@pytest.mark.parametrize("equation", ["ii,ij->j", "...i,ij->...j", "ik,ij->j", "ij,jk->ikl"])
def test_einsum_declines_what_is_no_plain_product(compare_once, equation):
    with pytest.raises(UnimplementedError):
        compare_once.native("Einsum", [np.ones((2, 2), np.float32)] * 2, equation=equation)


def test_dense(compare):
    c = compare
    for _ in range(50):
        summed, made = (
            c.pick((c.size(900),), (3, c.size(9))),
            c.pick((c.size(150),), (2, c.size(9))),
        )
        weights, leading = c.floats(*summed, *made, special=0.05), c.shape(0, 2, 9)
        flips = weights.ndim == 2 and c.chance(0.3)
        attrs = {"weights": unaligned(weights.T if flips else weights), "transpose": flips}
        attrs |= {"axes": len(summed), **finishing(c, int(np.prod(made)))}
        added = residuals(c, leading + made) if leading else []
        c(fused.DENSE, c.floats(*leading, *summed), added, magnitude=50, **attrs)


def test_results_do_not_depend_on_the_run(compare_once):
    c = compare_once
    x, filter = c.floats(2, 40, 40, 32, special=0), c.floats(3, 3, 32, 48, special=0)
    attrs = {**PLAIN, "filter": filter, **finishing(c, 48)}
    results = {c.native(fused.CONV, x, [], [], threads=3, **attrs)[0].tobytes() for _ in range(10)}
    assert len(results) == 1


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"filter": np.ones((3, 3, 4), np.float32)}, "rank 4"),
        ({"filter": np.ones((3, 0, 4, 6), np.float32)}, "not be empty"),
        ({"filter": np.ones((3, 3, 5, 6), np.float32)}, "for 5 channels, not 4"),
        ({"filter": np.ones((3, 3, 4, 6), np.int8)}, "float32"),
        ({"bias": np.ones(5, np.float32)}, r"bias must have shape \[6\]"),
        ({"scale": np.ones(6, np.uint8)}, "float32"),
        ({"groups": 4}, "among 4 groups"),
        ({"activation": "Mul"}, "not an activation"),
        ({"padding": "VALID", "dilations": (1, 9, 9, 1)}, "does not fit"),
    ],
)
def test_a_malformed_fused_node_is_refused(compare_once, change, message):
    c = compare_once
    attrs = {**PLAIN, "filter": c.floats(3, 3, 4, 6), **finishing(c, 6), **change}
    with pytest.raises(InvalidArgumentError, match=message):
        c.native(fused.CONV, c.floats(1, 5, 5, 4), [], [], **attrs)


def test_sizes_that_overflow_are_refused(compare_once):
    a, b = np.empty((2**40, 0), np.float32), np.empty((0, 2**40), np.float32)
    with pytest.raises(ResourceExhaustedError, match="too large"):
        compare_once.native("MatMul", a, b)


def test_a_huge_dilation_does_not_fill_the_memory(compare_once):
    c = compare_once
    with pytest.raises(ResourceExhaustedError, match="padded"):
        c.native(
            "Conv2D",
            c.floats(1, 4, 4, 2),
            c.floats(3, 3, 2, 2),
            dilations=(1, 9999, 9999, 1),
            **PLAIN,
        )


def test_an_unknown_instruction_set_is_an_error(compare_once, monkeypatch):
    monkeypatch.setenv("TFHOST_CPU_ISA", "mmx")
    with pytest.raises(InvalidArgumentError, match="TFHOST_CPU_ISA must be"):
        compare_once.native("Relu", np.ones(3, np.float32))
