"""Each rule fires on what exporters write, declines its near misses, and changes no result."""

import math

import numpy as np
import pytest

from support.builder import Builder, normal, ops
from support.native import kernel_calls
from support.oracle import assert_matches
from tfhost.execute import Session
from tfhost.graph import Ref
from tfhost.ops.fused.host import (
    CONV,
    DENSE,
    DEPTHWISE,
    ELEMENTWISE,
    EXPANDED_DEPTHWISE,
    LAYER_NORM,
)
from tfhost.optimize.fusions import fuse

pytestmark = pytest.mark.native

EVERY_OP = {CONV, DENSE, DEPTHWISE, ELEMENTWISE, EXPANDED_DEPTHWISE, LAYER_NORM}
WINDOW = {"strides": (1, 1, 1, 1), "padding": "SAME"}
IMAGES = normal(2, 6, 5, 8)
TOKENS = normal(2, 3, 8)


def ints(*values):
    return np.array(values, np.int32)


@pytest.fixture
def fused(host):
    """The nodes that compute, once `build(b, x)` is fused. Checks it with both kinds of kernel."""

    def run(build, x, shape="batched", also=(), available=EVERY_OP):
        b = Builder()
        y = build(b, b.input("x", (None, *x.shape[1:]) if shape == "batched" else shape))
        fetches = [y, *map(Ref, also)]
        names = list(map(str, fetches))
        graph = fuse(b.graph(), fetches, [Ref("x")], available=available)
        expected = Session(b.graph()).run(names, {"x": x})
        for session in (Session(graph), host.session(b.graph())):
            for actual, wanted in zip(session.run(names, {"x": x}), expected, strict=True):
                assert_matches(actual, wanted, 1e-5)
        return [node for node in graph.nodes.values() if node.op not in ("Const", "Placeholder")]

    return run


def op_names(nodes):
    return [node.op for node in nodes]


def conv(b, x, extent=3, count=8, **options):
    return b.Conv2D(x, normal(extent, extent, 8, count), **WINDOW, **options)


def batch_norm(b, x, channels=8):
    vectors = [normal(channels, seed=seed) for seed in range(3)]
    return b.FusedBatchNormV3(x, *vectors, np.abs(normal(channels)) + 0.1, is_training=False)


def gelu_cubic(b, x, cube, factor=0.044715):
    inner = b.Mul(math.sqrt(2 / math.pi), b.AddV2(x, b.Mul(factor, cube)))
    return b.AddV2(1.0, b.Tanh(inner))


SPELLINGS = [
    ("Relu", lambda b, x: b.Relu(x)),
    ("Relu6", lambda b, x: b.Maximum(b.Minimum(x, 6.0), 0.0)),
    ("LeakyRelu", lambda b, x: b.LeakyRelu(x, alpha=0.3)),
    ("LeakyRelu", lambda b, x: b.Maximum(b.Mul(0.1, x), x)),
    ("Swish", lambda b, x: b.Mul(b.Sigmoid(x), x)),
    ("HardSwish", lambda b, x: b.Mul(x, b.RealDiv(b.Relu6(b.AddV2(x, 3.0)), 6.0))),
    ("HardSwish", lambda b, x: b.Mul(b.Mul(x, b.Relu6(b.AddV2(x, 3.0))), 1 / 6)),
    ("Gelu", lambda b, x: b.Mul(b.Mul(0.5, x), b.Erfc(b.Mul(b.Neg(x), math.sqrt(0.5))))),
    ("Gelu", lambda b, x: b.Mul(b.Mul(0.5, x), b.AddV2(1.0, b.Erf(b.RealDiv(x, math.sqrt(2)))))),
    ("GeluTanh", lambda b, x: b.Mul(x, b.Mul(0.5, gelu_cubic(b, x, b.Pow(x, 3.0))))),
    ("GeluTanh", lambda b, x: b.Mul(b.Mul(x, 0.5), gelu_cubic(b, x, b.Mul(x, b.Square(x))))),
]
NEAR_MISSES = [
    lambda b, x: b.Mul(x, b.Sigmoid(b.Mul(x, 1.702))),
    lambda b, x: b.Mul(x, b.Sigmoid(b.Neg(x))),
    lambda b, x: b.Mul(b.Mul(0.5, x), b.Erfc(b.Mul(x, math.sqrt(0.5)))),
    lambda b, x: b.Mul(x, b.Mul(0.5, gelu_cubic(b, x, b.Pow(x, 3.0), factor=0.05))),
    lambda b, x: b.Maximum(b.Mul(2.0, x), x),
]


@pytest.mark.parametrize(("name", "activation"), SPELLINGS)
def test_a_residual_block_becomes_one_node(fused, name, activation):
    def build(b, x):
        return activation(b, b.AddV2(x, batch_norm(b, b.BiasAdd(conv(b, x), normal(8)))))

    (node,) = fused(build, IMAGES)
    assert (node.op, node.attrs["activation"], node.attrs["num_residuals"]) == (CONV, name, 1)


@pytest.mark.parametrize("activation", NEAR_MISSES)
def test_what_only_resembles_an_activation_stays_arithmetic(fused, activation):
    layer, chain = fused(lambda b, x: activation(b, conv(b, x)), IMAGES)
    assert (layer.attrs["activation"], chain.op) == ("Identity", ELEMENTWISE)


def test_weights_are_not_copied(fused):
    weights = normal(3, 3, 8, 4)
    (node,) = fused(lambda b, x: b.Mul(b.Conv2D(x, weights, **WINDOW), normal(4)), IMAGES)
    assert np.shares_memory(node.attrs["filter"], weights)


@pytest.mark.parametrize(
    ("after", "left"),
    [
        (lambda b, y: b.Mul(b.Relu(y), normal(8)), "Mul"),
        (lambda b, y: b.AddV2(y, normal(5, 1)), "AddV2"),
        (lambda b, y: b.AddV2(y, normal(1, 1, 1, 1, 8)), "AddV2"),
        (lambda b, y: b.Sub(normal(8), y), "Sub"),
        (lambda b, y: b.Mul(y, np.float32(np.inf)), "Mul"),
        (lambda b, y: b.RealDiv(y, 0.0), "RealDiv"),
        (lambda b, y: b.Mul(b.Sub(y, 1e4), normal(8)), "Mul"),
        (lambda b, y: b.AddV2(b.AddV2(y, 1.0), 1e-12), "AddV2"),
    ],
)
def test_arithmetic_that_cannot_move_into_a_layer(fused, after, left):
    assert op_names(fused(lambda b, x: after(b, conv(b, x)), IMAGES)) == [CONV, left]


def test_a_fetched_tensor_keeps_its_value(fused):
    nodes = fused(lambda b, x: b.Relu(conv(b, x, name="raw")), IMAGES, also=["raw"])
    assert op_names(nodes) == [CONV, "Relu"]


def test_fed_weights_are_not_built_in(host):
    b = Builder()
    y = b.MatMul(b.input("x", (None, 4)), b.const(normal(4, 3), name="w"))
    x, other = normal(2, 4), normal(4, 3, seed=1)
    assert_matches(host.session(b.graph()).run([str(y)], {"x": x, "w": other})[0], x @ other)


def test_only_available_ops_are_made(fused):
    nodes = fused(lambda b, x: b.Neg(b.Relu(conv(b, x))), IMAGES, available={ELEMENTWISE})
    assert op_names(nodes) == ["Conv2D", ELEMENTWISE]


def test_a_residual_may_turn_out_to_broadcast(fused):
    def build(b, x):
        first = b.Slice(x, ints(0, 0, 0, 0), b.Minimum(b.Shape(x), ints(1, 6, 5, 8)))
        return b.Relu(b.AddV2(conv(b, b.Reshape(first, ints(-1, 6, 5, 8))), x))

    assert fused(build, IMAGES)[-1].attrs["num_residuals"] == 1


def test_an_inverted_residual_block_with_squeeze_and_excite(fused):
    def build(b, x):
        wide = b.Relu6(batch_norm(b, conv(b, x, 1, 24), 24))
        wide = b.Relu6(
            batch_norm(b, b.DepthwiseConv2dNative(wide, normal(3, 3, 24, 1), **WINDOW), 24)
        )
        squeezed = b.Mean(wide, ints(1, 2), keep_dims=True)
        gate = b.Sigmoid(b.Conv2D(squeezed, normal(1, 1, 24, 24) / 20, **WINDOW))
        return b.AddV2(b.Conv2D(b.Mul(gate, wide), normal(1, 1, 24, 8), **WINDOW), x)

    nodes = fused(build, IMAGES)
    assert op_names(nodes) == [EXPANDED_DEPTHWISE, "Mean", CONV, CONV]
    assert (nodes[-1].attrs["num_gates"], nodes[-1].attrs["num_residuals"]) == (1, 1)


@pytest.mark.parametrize(("channels", "expected"), [(0, []), (1, ["Pad"])])
def test_padding_of_height_and_width_goes_into_the_layer(fused, channels, expected):
    def build(b, x):
        padded = b.Pad(x, ints([0, 0], [0, 4], [1, 2], [0, channels]))
        filter = normal(3, 3, 8 + channels, 1)
        return b.DepthwiseConv2dNative(padded, filter, strides=(1, 2, 2, 1), padding="VALID")

    assert op_names(fused(build, IMAGES)) == [*expected, DEPTHWISE]


def test_the_gates_of_a_recurrent_cell(fused):
    def build(b, x):
        both = b.AddV2(b.MatMul(x, normal(8, 4)), b.MatMul(x, normal(8, 4, seed=1)))
        return b.Tanh(b.BiasAdd(both, normal(4)))

    assert op_names(fused(build, normal(3, 8))) == [DENSE, DENSE]


@pytest.mark.parametrize(("depth", "op"), [(1, DEPTHWISE), (4, CONV)])
def test_grouped_convolutions(fused, depth, op):
    nodes = fused(
        lambda b, x: batch_norm(b, b.Conv2D(x, normal(3, 3, depth, 16), **WINDOW), 16), IMAGES
    )
    assert op_names(nodes) == [op]


@pytest.mark.parametrize("shape", ["batched", (None, None, 8)])
@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
def test_tensordot_needs_no_reshapes_if_they_restore_the_shape(fused, shape, order):
    def build(b, x):
        product = b.MatMul(b.Reshape(x, ints(-1, 8)), normal(8, 4))
        sizes = b.ConcatV2([b.GatherV2(b.Shape(x), ints(*order), 0), ints(4)], 0)
        return b.Relu(b.BiasAdd(b.Reshape(product, sizes), normal(4)))

    nodes = fused(build, TOKENS, shape)
    assert (op_names(nodes) == [DENSE]) == (order == (0, 1))
    assert "Relu" not in op_names(nodes)


def test_attention_projections(fused):
    def build(b, x):
        heads = b.AddV2(b.Einsum([x, normal(8, 2, 4)], equation="abc,cde->abde"), normal(2, 4))
        joined = b.Einsum([heads, normal(2, 4, 8)], equation="abcd,cde->abe")
        split = b.Reshape(b.BatchMatMulV2(joined, normal(6, 8), adj_y=True), ints(-1, 3, 2, 3))
        return b.Einsum([b.AddV2(split, normal(2, 1)), normal(3, 5)], equation="abcd,be->aecd")

    assert op_names(fused(build, TOKENS)) == [DENSE, DENSE, DENSE, "Reshape", "Einsum"]


def mean(b, x, axis=2):
    return b.Mean(x, ints(axis), keep_dims=True)


def norm_of_keras_3(b, x, axis):
    centered = b.Sub(x, mean(b, x, axis))
    variance = b.Sub(mean(b, b.Square(centered), axis), b.Square(mean(b, centered, axis)))
    factor = b.Mul(b.Rsqrt(b.AddV2(b.Maximum(variance, 0.0), 1e-3)), normal(8))
    return b.AddV2(b.Mul(centered, factor), normal(8, seed=1))


def norm_of_moments(b, x, axis):
    average = mean(b, x, axis)
    variance = mean(b, b.SquaredDifference(x, average), axis)
    factor = b.Mul(b.Rsqrt(b.AddV2(variance, 1e-12)), normal(8))
    return b.AddV2(b.Mul(x, factor), b.Sub(normal(8, seed=1), b.Mul(average, factor)))


def norm_by_hand(b, x, axis):
    average = mean(b, x, axis)
    variance = b.Sub(mean(b, b.Mul(x, x), axis), b.Pow(average, 2.0))
    return b.Mul(b.RealDiv(b.Sub(x, average), b.Sqrt(b.AddV2(0.5, variance))), normal(8))


def norm_of_tf_keras(b, x, axis):
    length = {2: 8, 1: 24}[axis]
    image = b.Reshape(x, ints(1, -1, length, 1))
    rows = b.GatherV2(b.Shape(image), ints(1), 0)
    empty = np.empty(0, np.float32)
    normalized = b.FusedBatchNormV3(
        image, b.Fill(rows, 1.0), b.Fill(rows, 0.0), empty, empty, data_format="NCHW"
    )
    return b.AddV2(b.Mul(b.Reshape(normalized, b.Shape(x)), normal(8)), normal(8, seed=1))


@pytest.mark.parametrize("norm", [norm_of_keras_3, norm_of_moments, norm_by_hand, norm_of_tf_keras])
def test_layer_norm_over_the_last_axis_only(fused, norm):
    assert op_names(fused(lambda b, x: norm(b, x, 2), TOKENS)) == [LAYER_NORM]
    assert LAYER_NORM not in op_names(fused(lambda b, x: norm(b, x, 1), TOKENS))


def test_a_long_chain_is_cut_into_pieces(fused):
    def build(b, x):
        y = batch_norm(b, x)
        for step in range(20):
            y = b.Tanh(b.AddV2(b.Mul(y, normal(8, seed=step)), x if step % 2 else 0.5))
        return y

    nodes = fused(build, IMAGES)
    assert set(op_names(nodes)) == {ELEMENTWISE}
    assert 4 <= len(nodes) <= 6


def test_a_chain_does_not_swallow_what_it_broadcasts(fused):
    nodes = fused(lambda b, x: b.Mul(x, b.Exp(mean(b, x))), TOKENS)
    assert op_names(nodes) == ["Mean", "Exp", "Mul"]


def test_large_shared_weights_are_not_packed_for_each_use():
    b, weights = Builder(), np.broadcast_to(np.float32(1), (2048, 2048))
    y, shared = b.input("x", (1, 2048)), b.const(weights)
    for _ in range(10):
        y = b.MatMul(y, shared)
    assert ops(fuse(b.graph(), [y], available=EVERY_OP))["MatMul"] == 10


def test_a_session_runs_the_fused_ops_natively(host):
    b = Builder()
    y = b.Relu(b.BiasAdd(conv(b, b.input("x", IMAGES.shape)), normal(8)))
    calls = kernel_calls(host.session(b.graph()), [str(y)], {"x": IMAGES})
    assert [(call.op, call.is_native) for call in calls] == [(CONV, True)]


def test_padding_stays_before_a_filter_that_is_not_finite(fused):
    def build(b, x):
        padded = b.Pad(x, ints([0, 0], [1, 1], [1, 1], [0, 0]))
        filter = np.full((3, 3, 8, 1), np.inf, np.float32)
        return b.DepthwiseConv2dNative(padded, filter, strides=(1, 2, 2, 1), padding="VALID")

    assert op_names(fused(build, np.abs(IMAGES))) == ["Pad", DEPTHWISE]
