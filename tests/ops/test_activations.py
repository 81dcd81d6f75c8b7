"""Activations, softmax, normalisation and the recurrent cells."""

import numpy as np
import pytest

from support.op_tables import call, sparse_parts, table, typed
from support.operands import FLOATS, sample
from support.oracle import OpCall, assert_matches, check_invalid, check_op, check_shape_rule

ACTIVATIONS = ["Relu", "Relu6", "LeakyRelu", "Elu", "Selu", "Softplus", "Softsign"]
GRADIENTS = ["ReluGrad", "Relu6Grad", "LeakyReluGrad", "EluGrad", "SeluGrad"]
GRADIENTS += ["SoftplusGrad", "SoftsignGrad"]
EDGES = [-np.inf, -7, -0.5, 0, 0.5, 6, 7, np.inf, np.nan]
LOGITS = np.float32([[1e4, -1e4, 0], [-np.inf, 0, 1], [np.inf, 0, 1], [np.nan, 0, 1]])
EMPTY = sample(0, 3)


@table(
    *[call(op, sample(3, 5, dtype=dtype)) for op in ACTIVATIONS for dtype in FLOATS],
    *[call(op, typed(EDGES, dtype)) for op in ACTIVATIONS for dtype in ("float32", "bfloat16")],
    *[call(op, x) for op in ACTIVATIONS for x in (EMPTY, -0.5, [-200.0, 200.0])],
    *[call(op, typed([-3, 2, 9], t)) for op in ("Relu", "Relu6") for t in ("int8", "int64")],
    *[call("LeakyRelu", np.float32(EDGES), alpha=alpha) for alpha in (0.0, -1.0, 2.0)],
    *[
        call(op, sample(9, dtype=t), typed(EDGES, t))
        for op in GRADIENTS
        for t in ("float16", "float32", "float64")
    ],
    *[call("BiasAdd", sample(2, 3, dtype=t), sample(3, dtype=t)) for t in [*FLOATS, "int32"]],
    *[call("BiasAdd", sample(*s), sample(3), data_format="NCHW") for s in [(2, 3), (2, 3, 4, 5)]],
    call("BiasAdd", EMPTY, sample(3)),
    call("BiasAddV1", sample(2, 4, 3, dtype="complex64"), sample(3, dtype="complex64")),
    *[call("BiasAddGrad", sample(2, 3, 4, 5), data_format=f) for f in ("NHWC", "NCHW")],
    *[call("BiasAddGrad", x) for x in (EMPTY, sample(300, 2, dtype="bfloat16"))],
)
def test_activations(op, inputs, attrs):
    check_op(op, *inputs, **attrs)


@table(
    *[
        call(op, x)
        for op in ("Softmax", "LogSoftmax")
        for x in [*(sample(2, 3, 7, dtype=t) for t in FLOATS), LOGITS, EMPTY, EMPTY.T, sample(4)]
    ],
    *[
        call("SoftmaxCrossEntropyWithLogits", sample(4, 3, dtype=t), abs(sample(rows, 3, dtype=t)))
        for t in FLOATS
        for rows in (4, 1)
    ],
    call("SoftmaxCrossEntropyWithLogits", LOGITS, np.eye(4, 3, dtype=np.float32)),
    call("SoftmaxCrossEntropyWithLogits", EMPTY, EMPTY),
    *[call("SparseSoftmaxCrossEntropyWithLogits", sample(2, 3, dtype=t), [2, 0]) for t in FLOATS],
    call("SparseSoftmaxCrossEntropyWithLogits", LOGITS, np.int64([0, 1, 2, 1])),
    call("SparseSoftmaxCrossEntropyWithLogits", EMPTY, np.int32([])),
)
def test_softmax(op, inputs, attrs):
    check_op(op, *inputs, **attrs)


def statistics(channels):
    return *(sample(channels, salt=seed) for seed in (1, 2, 3)), abs(sample(channels)) + 0.1


IMAGE = sample(2, 3, 5, 3)
SCALE, _, MEAN, VARIANCE = STATISTICS = statistics(3)


@table(
    *[
        call(op, IMAGE, *STATISTICS, is_training=training, data_format=layout, epsilon=0.01)
        for op in ("FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3")
        for training in (False, True)
        for layout in ("NHWC", "NCHW")
    ],
    *[
        call("FusedBatchNormV3", typed(IMAGE, t), *STATISTICS, is_training=False)
        for t in ("float16", "bfloat16")
    ],
    call("FusedBatchNormV3", IMAGE, *STATISTICS, exponential_avg_factor=0.25),
    call("FusedBatchNormV3", IMAGE, *STATISTICS[:2], sample(0), sample(0)),
    call("FusedBatchNormV3", sample(2, 3, 2, 2, 4), *STATISTICS, data_format="NCDHW"),
    *[
        call(op, IMAGE**2, IMAGE, SCALE, MEAN, VARIANCE, *extra, is_training=on, data_format=layout)
        for op, extra in [
            ("FusedBatchNormGrad", ()),
            ("FusedBatchNormGradV2", ()),
            ("FusedBatchNormGradV3", (0.0,)),
        ]
        for on, layout in [(False, "NHWC"), (True, "NHWC"), (True, "NCHW")]
    ],
    *[call("LRN", sample(1, 2, 2, 9, dtype=t), depth_radius=2) for t in ("float32", "float16")],
    call("LRN", IMAGE, bias=2.0, alpha=0.1, beta=0.75),
    call("LRN", IMAGE[:0]),
    call("LRNGrad", IMAGE**2, IMAGE, IMAGE / 2, depth_radius=1, beta=0.75),
)
def test_normalization(op, inputs, attrs):
    if "Grad" in op or attrs.get("is_training", True):
        check_op(op, *inputs, **attrs)
        return
    # At inference TensorFlow leaves the reserve spaces uninitialised.
    norm = OpCall(op, *inputs, **attrs)
    for ours, theirs in zip(norm.in_tfhost()[:3], norm.in_tensorflow()[:3], strict=True):
        assert_matches(ours, theirs, 1e-5 if ours.itemsize == 4 else 1e-2)
    check_shape_rule(norm, norm.in_tfhost())


def lstm_inputs(*steps, dtype="float32"):
    shapes = [(*steps, 2, 3), (2, 4), (2, 4), (7, 16), (4,), (4,), (4,), (16,)]
    return [sample(*shape, dtype=dtype, salt=seed) for seed, shape in enumerate(shapes)]


GRU_INPUTS = [sample(*shape) for shape in [(2, 3), (2, 4), (7, 8), (7, 4), (8,), (4,)]]


@table(
    call("LSTMBlockCell", *lstm_inputs()),
    call("LSTMBlockCell", *lstm_inputs(dtype="float16")),
    call("LSTMBlockCell", *lstm_inputs(), use_peephole=True, cell_clip=0.4, forget_bias=0.0),
    call("BlockLSTM", np.int64(3), *lstm_inputs(3), use_peephole=True),
    call("BlockLSTMV2", np.int64(3), *lstm_inputs(3)),
    call("GRUBlockCell", *GRU_INPUTS),
    *[
        call(
            "CTCBeamSearchDecoder",
            sample(9, 2, 4) * 2,
            [9, 5],
            beam_width=width,
            top_paths=3,
            merge_repeated=merge,
        )
        for width, merge in [(3, True), (8, False), (100, True)]
    ],
    *[
        call(
            "CTCGreedyDecoder", sample(9, 3, 3, dtype=t), [9, 0, 5], merge_repeated=m, blank_index=b
        )
        for t, m, b in [("float32", False, -1), ("float32", True, 0), ("float64", True, -2)]
    ],
)
def test_recurrent(op, inputs, attrs):
    check_op(op, *inputs, **attrs)


@table(
    call("ReluGrad", sample(2), sample(1)),
    call("BiasAdd", sample(2, 3), sample(1)),
    call("BiasAdd", sample(3), sample(3)),
    call("Softmax", 1.0),
    call("SoftmaxCrossEntropyWithLogits", sample(2, 3), sample(2, 4)),
    call("SparseSoftmaxCrossEntropyWithLogits", sample(2, 3), [0, -1]),
    call("SparseSoftmaxCrossEntropyWithLogits", sample(2, 3), [0]),
    call("FusedBatchNormV3", IMAGE, *statistics(1)),
    call("FusedBatchNormV3", IMAGE[0], *STATISTICS),
    call("LRN", sample(2, 3)),
    call("LSTMBlockCell", sample(2, 5), *lstm_inputs()[1:]),
    call("GRUBlockCell", *GRU_INPUTS[:-1], sample(1)),
    call("CTCGreedyDecoder", sample(2, 1, 3), [3]),
)
def test_invalid(op, inputs, attrs):
    check_invalid(op, *inputs, **attrs)


@pytest.mark.parametrize("normalize", [False, True])
def test_edit_distance(normalize):
    hypotheses = sparse_parts([[1, 2, 3, 4], [0, 0, 0, 0], [5, 6, 0, 0], [0, 0, 0, 0]])
    truths = sparse_parts([[2, 9, 4], [7, 7, 0], [0, 0, 0], [0, 0, 0], [1, 0, 0]])
    check_op("EditDistance", *hypotheses, *truths, normalize=normalize)
