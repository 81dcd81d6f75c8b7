"""The eight-bit ops, the CTC loss, the other random distributions, and old names."""

import dataclasses

import numpy as np
import pytest

from support import needs
from support.builder import Builder, run_in_tensorflow
from support.op_tables import call, table
from support.operands import sample
from support.oracle import OpCall, assert_matches, check_invalid, check_op, check_shape_rule
from support.tracing import check_function
from tfhost import errors

RNG = np.random.default_rng(0)
SQUARES = sample(2, 3, 3) + 3 * np.eye(3, dtype=np.float32)
SYMMETRIC = SQUARES @ SQUARES.mT


@pytest.mark.parametrize("shift", [0, 0.7, -2.5, 9])
def test_eight_bit_ops_give_the_same_levels(host, tf, shift):
    raw = tf.raw_ops

    def quantized(x):
        return tf.quantization.quantize(
            x, tf.reduce_min(x), tf.reduce_max(x), "quint8", "MIN_FIRST"
        )

    def binary(function, a, b, **attrs):
        names = list(function.__wrapped__.__code__.co_varnames[:6])
        return function(**dict(zip(names, [a[0], b[0], *a[1:], *b[1:]], strict=True)), **attrs)

    def layers(*inputs):
        x, filter, bias, scalar, left, right = map(quantized, inputs)
        window = {"ksize": [1, 3, 3, 1], "strides": [1, 2, 2, 1], "padding": "SAME"}
        wide = [
            binary(raw.QuantizedConv2D, x, filter, strides=[1, 2, 2, 1], padding="SAME"),
            binary(raw.QuantizedMatMul, left, right, transpose_b=True),
            binary(raw.QuantizedBiasAdd, x, bias, out_type=tf.qint32),
            *(
                binary(f, x, y)
                for f in (raw.QuantizedAdd, raw.QuantizedMul)
                for y in (bias, scalar)
            ),
        ]
        results = [*wide]
        for levels, low, high in wide:
            given = {"input": levels, "input_min": low, "input_max": high}
            least, most = raw.RequantizationRange(**given)
            wanted = {"requested_output_min": least, "requested_output_max": most}
            results.append(raw.Requantize(**given, **wanted, out_type=tf.quint8))
            results.append(raw.QuantizeDownAndShrinkRange(**given, out_type=tf.quint8))
        levels, low, high = x
        values, lows, highs = zip(left, right, strict=True)
        results += [
            raw.QuantizedRelu(features=levels, min_features=low, max_features=high),
            raw.QuantizedRelu6(features=levels, min_features=low, max_features=high),
            raw.QuantizedMaxPool(input=levels, min_input=low, max_input=high, **window),
            raw.QuantizedAvgPool(input=levels, min_input=low, max_input=high, **window),
            raw.QuantizedReshape(tensor=levels, shape=[-1, 4], input_min=low, input_max=high),
            raw.QuantizedConcat(concat_dim=0, values=values, input_mins=lows, input_maxes=highs),
            raw.QuantizedResizeBilinear(images=levels, size=[37, 9], min=low, max=high),
        ]
        return results

    shapes = [(2, 20, 21, 8), (3, 3, 8, 16), (8,), (1,), (30, 200), (17, 200)]
    inputs = [3 * RNG.normal(size=shape).astype(np.float32) + shift for shape in shapes]
    check_function(host, layers, *inputs, tolerance=1e-7)


def ctc_inputs(labels, lengths, classes=6):
    indices = [[row, column] for row, each in enumerate(labels) for column in range(len(each))]
    logits = 2 * RNG.normal(size=(max(lengths), len(labels), classes)).astype(np.float32)
    return logits, np.int64(indices), np.int32([x for each in labels for x in each]), lengths


@pytest.mark.parametrize("collapses", [False, True])
@pytest.mark.parametrize("merges", [False, True])
def test_ctc_loss(collapses, merges):
    labels = [[0, 1, 1, 4, 2, 2], [0], [3], [2, 2], [1, 2, 3], [1], [4, 0, 5, 5]]
    check_op(
        "CTCLoss",
        *ctc_inputs(labels, [40, 5, 1, 2, 2, 0, 9]),
        preprocess_collapse_repeated=collapses,
        ctc_merge_repeated=merges,
        ignore_longer_outputs_than_inputs=True,
        tolerance=1e-4,
    )


def test_ctc_labels_that_do_not_fit():
    check_invalid("CTCLoss", *ctc_inputs([[1, 2, 3]], [2]), match="too few")
    check_invalid("CTCLoss", *ctc_inputs([[1, 5, 3]], [4]), match="not among")


def test_the_second_ctc_loss_has_its_blank_first():
    logits, indices, values, lengths = ctc_inputs([[0, 1, 1], [4]], [9, 4])
    loss, gradient = OpCall("CTCLoss", logits, indices, values, lengths).in_tensorflow()
    ours = OpCall("CTCLossV2", np.roll(logits, 1, 2), indices, values + 1, lengths).in_tfhost()
    assert_matches(ours[0], loss)
    assert_matches(ours[1], np.roll(gradient, 1, 2))


ALPHAS, RATES = [0.1, 1.0, 2.5, 80.0], [0.0, 0.5, 9.0, 10.0, 500.0]


@table(
    call("StatelessRandomGammaV2", [200, 4], [1, 2], ALPHAS),
    call("StatelessRandomGammaV3", [50, 4], np.uint64([7]), np.uint64([1, 2]), 1, ALPHAS),
    call("StatelessRandomPoisson", [200, 5], [1, 2], RATES, dtype="int32"),
    call("StatelessRandomPoisson", [200, 5], [1, 2], np.float64(RATES), dtype="float32"),
    call("StatelessRandomBinomial", [99, 2, 4], [1, 2], [[12.0], [900.0]], [0, 0.3, 0.9, 1]),
)
def test_seeded_samples_are_tensorflows(op, inputs, attrs):
    check_op(op, *inputs, **attrs)


def test_stateful_samples_are_tensorflows(host, tf):
    def draw():
        raw, state = tf.raw_ops, tf.Variable(np.int64([5, 0, 9]))
        given = {"resource": state.handle, "algorithm": 1, "shape": [3, 5]}
        steps = [
            lambda: raw.StatefulStandardNormalV2(**given),
            lambda: raw.StatefulTruncatedNormal(**given),
            lambda: raw.StatefulRandomBinomial(**given, counts=40.0, probs=0.4),
            lambda: raw.StatefulUniform(**given),
            lambda: raw.StatefulUniformFullInt(**given, dtype=tf.int64),
            lambda: raw.StatefulUniformInt(**given, minval=-3, maxval=50),
        ]
        results = [state.initializer]
        for step in steps:
            with tf.control_dependencies(results[-1:]):
                results.append(step())
        seeded = tf.random.gamma([40], ALPHAS, seed=3), tf.random.poisson([40], RATES, seed=4)
        return results[1:], seeded

    check_function(host, draw)


def test_truncated_normal_with_bounds():
    stats = needs.module("scipy.stats")
    parameters = np.float32([[0, 1, 0], [1, 2, 1], [-1, -np.inf, 9], [0.5, 0, 12]])
    by_row = OpCall("ParameterizedTruncatedNormal", [3, 2000], *parameters, seed=1).in_tfhost()[0]
    call = OpCall("StatelessParameterizedTruncatedNormal", [2000, 3], [1, 2], *parameters)
    for samples in (by_row, call.in_tfhost()[0].T):
        for row, (mean, spread, low, high) in zip(samples, parameters.T, strict=True):
            law = stats.truncnorm((low - mean) / spread, (high - mean) / spread, mean, spread)
            assert stats.kstest(row, law.cdf).pvalue > 0.01
    with pytest.raises(errors.InvalidArgumentError, match="below its maximum"):
        OpCall("ParameterizedTruncatedNormal", [1], [0.0], [1.0], [2.0], [1.0]).in_tfhost()


@table(
    call("BatchCholesky", SYMMETRIC),
    call("BatchFFT2D", SQUARES.astype(np.complex64)),
    call("BatchMatrixBandPart", SQUARES, np.int64(1), np.int64(0)),
    call("BatchMatrixDeterminant", SQUARES),
    call("BatchMatrixDiag", SQUARES),
    call("BatchMatrixDiagPart", SQUARES),
    call("BatchMatrixInverse", SQUARES, adjoint=True),
    call("BatchMatrixSetDiag", SQUARES, SQUARES[:, 0]),
    call("BatchMatrixSolve", SQUARES, SYMMETRIC),
    call("BatchMatrixTriangularSolve", SQUARES, SYMMETRIC, lower=False),
)
def test_a_batch_op_is_the_plain_one(op, inputs, attrs):
    old = OpCall(op, *inputs, **attrs)
    (expected,) = OpCall(op.removeprefix("Batch"), *inputs, **attrs).in_tensorflow()
    assert_matches(old.in_tfhost()[0], expected)
    check_shape_rule(old, old.in_tfhost())


@pytest.mark.parametrize("suffix", ["", "V2"])
def test_ops_of_an_early_graph(host, suffix):
    b = Builder()
    x = b.input("x", SYMMETRIC.shape)
    array = getattr(b, f"TensorArray{suffix}")(3, dtype="float32")
    flow = getattr(b, f"TensorArrayScatter{suffix}")(array, np.int32([2, 0]), x, 0.0)
    flow = getattr(b, f"TensorArrayWrite{suffix}")(array, 1, SQUARES[0], flow)
    gather = getattr(b, f"TensorArrayGather{suffix}")
    gather(array, np.int32([1, 2]), flow, dtype="float32", name="rows")
    getattr(b, f"TensorArrayRead{suffix}")(array, 0, flow, dtype="float32", name="row")
    getattr(b, f"TensorArraySize{suffix}")(array, flow, name="size")
    b.Abs(b.SelfAdjointEig(x), name="eigen")
    b.AdjustContrast(x, 2.0, 0.0, 9.0, name="contrast")
    b.QuantizeAndDequantize(x, num_bits=4, name="rounded")
    graph = dataclasses.replace(b.graph(), producer=1)
    names, feeds = ["rows", "row", "size", "eigen", "contrast", "rounded"], {"x": SYMMETRIC}
    expected, session = run_in_tensorflow(graph, names, feeds), host.session(graph)
    for _ in range(2):
        for actual, wanted in zip(session.run(names, feeds), expected, strict=True):
            assert_matches(actual, wanted)
