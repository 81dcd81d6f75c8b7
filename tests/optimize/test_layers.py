"""Folding batch norms and padding into convolutions and matrix products."""

import numpy as np
import pytest

from support.builder import Builder, normal, ops, optimized, run_in_tensorflow, weight_bytes
from support.oracle import assert_matches
from tfhost.execute import Session

X = normal(2, 6, 5, 4)
WINDOW = {"strides": [1, 1, 1, 1], "padding": "SAME"}

# Each gives 4 channels, and some have other axes of 4 to be mistaken for them.
LAYERS = {
    "convolution": lambda b, x: b.Conv2D(x, normal(3, 3, 4, 4), **WINDOW),
    "grouped": lambda b, x: b.Conv2D(x, normal(3, 3, 2, 4), **WINDOW),
    "depthwise": lambda b, x: b.DepthwiseConv2dNative(
        b.Slice(x, [0, 0, 0, 0], [-1, -1, -1, 2]), normal(3, 3, 2, 2), **WINDOW
    ),
    "transposed": lambda b, x: b.Conv2DBackpropInput([2, 6, 5, 4], normal(3, 3, 4, 4), x, **WINDOW),
    "dense": lambda b, x: b.Reshape(b.MatMul(b.Reshape(x, [-1, 4]), normal(4, 4)), [2, 6, 5, 4]),
    "dense, transposed": lambda b, x: b.Reshape(
        b.MatMul(b.Reshape(x, [-1, 4]), normal(4, 4), transpose_b=True), [2, 6, 5, 4]
    ),
    "batched": lambda b, x: b.BatchMatMulV2(x, normal(4, 4), adj_y=True),
}


def vectors():
    gamma, beta, mean, spread = (normal(4, seed=seed) for seed in range(4))
    return gamma, beta, mean, spread**2 + 0.1


def fused(b, x, **attrs):
    return b.FusedBatchNormV3(x, *vectors(), **{"is_training": False, **attrs})


def as_keras_exports_it(b, x):
    gamma, beta, mean, variance = vectors()
    scale = b.Mul(b.Rsqrt(b.AddV2(variance, 1e-3)), gamma)
    return b.AddV2(b.Mul(x, scale), b.Sub(beta, b.Mul(mean, scale)))


def as_in_a_textbook(b, x):
    gamma, beta, mean, variance = (vector.reshape(1, 1, 1, 4) for vector in vectors())
    return b.Add(beta, b.Mul(gamma, b.RealDiv(b.Sub(x, mean), b.Sqrt(variance))))


def fold(host, build, x=X, shape=(None, 6, 5, 4), outputs=("y",)):
    b = Builder()
    b.Identity(build(b, b.input("x", shape)), name="y")
    result = optimized(host, b, {"x": x}, outputs)
    assert weight_bytes(result) <= weight_bytes(b.graph()) + 16
    return result


@pytest.mark.parametrize("layer", LAYERS)
@pytest.mark.parametrize("norm", [fused, as_keras_exports_it, as_in_a_textbook])
def test_batch_norm_folds(host, layer, norm):
    left = ops(fold(host, lambda b, x: norm(b, b.BiasAdd(LAYERS[layer](b, x), normal(4)))))
    assert left["BiasAdd"] == 1
    assert not left.keys() & {"Mul", "Add", "AddV2", "Sub", "RealDiv", "FusedBatchNormV3"}


def test_channels_first(host):
    def build(b, x):
        y = b.Conv2D(x, normal(1, 1, 4, 4), data_format="NCHW", **WINDOW)
        return b.Mul(b.Mul(fused(b, y, data_format="NCHW"), normal(4, 1, 1)), normal(4))

    left = ops(fold(host, build, normal(2, 4, 4, 4), None))
    assert (left["FusedBatchNormV3"], left["Mul"]) == (0, 1)


@pytest.mark.parametrize("op", ["Mul", "AddV2"])
@pytest.mark.parametrize("shape", [(4, 1), (4, 4), (1, 1, 4), (4, 1, 1)])
def test_an_operand_that_is_not_along_the_channels_stays(host, op, shape):
    def build(b, x):
        return getattr(b, op)(b.BiasAdd(b.MatMul(x, normal(4, 4)), normal(4)), normal(*shape))

    assert ops(fold(host, build, normal(4, 4), None))[op] == 1


def test_an_operand_that_widens_one_channel_stays(host):
    graph = fold(host, lambda b, x: b.Mul(b.MatMul(x, normal(4, 1)), normal(4)), normal(4, 4), None)
    assert "Mul" in ops(graph)


@pytest.mark.parametrize(
    ("weight", "scale", "x"),
    [
        (1e30, 1e30, 1e-30),
        (1e-30, 1e-30, 1e30),
        (2.0**-100, 2.0**-30, 2.0**100),
        (1, np.inf, 1),
        (1, np.nan, 1),
    ],
)
def test_weights_must_stay_finite_and_normal(host, weight, scale, x):
    def build(b, x):
        weights = np.float32([[weight, 1], [weight, 2]])
        return b.Mul(b.MatMul(x, weights), np.float32([scale, 1]))

    assert "Mul" in ops(fold(host, build, np.float32([[x, 0]]), None))


def test_a_small_offset_survives_a_bias_that_cancels(host):
    def build(b, x):
        cancelled = b.BiasAdd(b.MatMul(x, np.eye(2, dtype=np.float32)), np.float32([1, 1]))
        return b.Log(b.AddV2(cancelled, 1e-12))

    fold(host, build, np.float32([[-1, -1]]), None)


@pytest.mark.parametrize("is_fused", [False, True])
def test_one_channels_small_offset_survives_too(host, is_fused):
    ones, offset = np.ones(2, np.float32), np.float32([1e-12, 1])

    def build(b, x):
        y = b.Conv2D(x, np.eye(2, dtype=np.float32).reshape(1, 1, 2, 2), **WINDOW)
        if not is_fused:
            return b.Log(b.AddV2(b.BiasAdd(y, -ones), offset))
        settings = {"epsilon": 0.25, "is_training": False}
        return b.Log(b.FusedBatchNormV3(y, ones, offset, ones, 0.75 * ones, **settings))

    x = ones.reshape(1, 1, 1, 2)
    result = Session(fold(host, build, x, x.shape)).run("y", {"x": x})
    np.testing.assert_allclose(result.ravel(), np.log(offset), atol=1e-5)


def test_statistics_of_the_batch_are_not_folded(host):
    graph = fold(host, lambda b, x: fused(b, LAYERS["convolution"](b, x), is_training=True))
    assert "FusedBatchNormV3" in ops(graph)


def test_a_layer_that_is_also_fetched_keeps_its_values(host):
    def build(b, x):
        return fused(b, b.Conv2D(x, normal(1, 1, 4, 4), name="features", **WINDOW))

    assert ops(fold(host, build, outputs=["y", "features"]))["Conv2D"] == 1


@pytest.mark.parametrize(("seeds", "products_left"), [((1, 1), 0), ((1, 2), 2)])
def test_shared_weights_fold_only_if_all_users_scale_them_alike(host, seeds, products_left):
    def build(b, x):
        weights = b.const(normal(3, 3, 4, 4))
        for seed in seeds:
            x = b.Tanh(b.Mul(b.Conv2D(x, weights, **WINDOW), normal(4, seed=seed)))
        return x

    assert ops(fold(host, build))["Mul"] == products_left


def test_batch_norm_folds_inside_a_loop_and_a_function(host):
    def layer(b, x, pivot):
        weights, scale = (b.const(value, controls=pivot) for value in (normal(4, 4), normal(4)))
        return b.Tanh(b.Mul(b.MatMul(x, weights), scale))

    def build(b, x):
        body = b.body()
        branch = body.define("f", layer(body, body.argument("a"), []))
        x = b.loop("frame", 2, x, lambda value, pivot: layer(b, value, [pivot]))
        chosen = b.Greater(b.Size(x), 0)
        return b.If(chosen, [x], Tout=["float32"], then_branch=branch, else_branch=branch)

    x = normal(3, 4)
    graph = fold(host, build, x, None)
    assert "Mul" not in ops(graph)
    assert_matches(*run_in_tensorflow(graph, ["y"], {"x": x}), Session(graph).run("y", {"x": x}))


def padded(amounts, op="Conv2D", stride=1, padding="VALID", pad=None, weights=None):
    def build(b, x):
        amount = np.int32(amounts)
        x = pad(b, x, amount) if pad else b.Pad(x, amount)
        filters = normal(3, 3, 4, 2) if weights is None else weights
        return getattr(b, op)(x, filters, strides=[1, stride, stride, 1], padding=padding)

    return build


AROUND = [[0, 0], [1, 1], [1, 1], [0, 0]]


@pytest.mark.parametrize("op", ["Conv2D", "DepthwiseConv2dNative"])
@pytest.mark.parametrize(
    ("amounts", "stride", "shape", "padding"),
    [
        (AROUND, 1, None, "SAME"),
        (AROUND, 2, X.shape, "EXPLICIT"),
        ([[0, 0], [0, 1], [1, 1], [0, 0]], 2, X.shape, "SAME"),
        ([[0, 0], [0, 1], [1, 1], [0, 0]], 2, None, "EXPLICIT"),
        ([[0, 0], [2, 0], [0, 0], [0, 0]], 1, None, "EXPLICIT"),
    ],
)
def test_padding_folds(host, op, amounts, stride, shape, padding):
    graph = fold(host, padded(amounts, op, stride), shape=shape)
    is_folded = op == "Conv2D" or padding == "SAME"
    assert ("Pad" not in ops(graph)) == is_folded
    assert graph.nodes["y"].attrs["padding"] == (padding if is_folded else "VALID")
    assert_matches(*run_in_tensorflow(graph, ["y"], {"x": X}), Session(graph).run("y", {"x": X}))


@pytest.mark.parametrize(
    "build",
    [
        padded(AROUND, padding="SAME"),
        padded([[1, 0], [1, 1], [1, 1], [0, 0]]),
        padded([[0, 0], [1, 1], [1, 1], [0, 1]], weights=normal(3, 3, 5, 2)),
        padded(AROUND, pad=lambda b, x, amounts: b.PadV2(x, amounts, 1.0)),
        padded(AROUND, pad=lambda b, x, amounts: b.MirrorPad(x, amounts, mode="REFLECT")),
        padded(AROUND, weights=np.full((3, 3, 4, 1), np.inf, np.float32)),
        lambda b, x: b.MaxPool(
            b.Pad(x, AROUND), ksize=[1, 3, 3, 1], strides=[1, 1, 1, 1], padding="VALID"
        ),
    ],
)
def test_padding_that_a_convolution_cannot_do_stays(host, build):
    assert ops(fold(host, build)).keys() & {"Pad", "PadV2", "MirrorPad"}


@pytest.mark.parametrize(
    "centre",
    [
        lambda b, y, mean: b.FusedBatchNormV3(
            y, *vectors()[:2], mean, vectors()[3], is_training=False
        ),
        lambda b, y, mean: b.Mul(b.Sub(y, mean), normal(4)),
        lambda b, y, mean: b.AddV2(b.Mul(y, normal(4)), -mean * normal(4)),
    ],
)
def test_a_large_mean_is_cancelled_as_it_was(host, centre):
    def build(b, x):
        y = b.Conv2D(
            x, np.full((1, 1, 4, 4), 0.25, np.float32) + normal(1, 1, 4, 4) / 1e5, **WINDOW
        )
        return centre(b, y, np.full(4, 1e4, np.float32))

    fold(host, build, X + 1e4)
