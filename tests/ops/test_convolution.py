"""Convolutions, pooling, their gradient ops, and Grappler's fused forms."""

import tracemalloc

import numpy as np
import pytest

from support.op_tables import call, table
from support.operands import FLOATS, sample
from support.oracle import OpCall, assert_matches, check_invalid, check_op, check_shape_rule
from tfhost import errors
from tfhost.graph import make_node
from tfhost.ops.core.evaluate import evaluate


def window(stride=(1, 1), padding="SAME", **spatial):
    attrs = {name: [1, *sizes, 1] for name, sizes in {"strides": stride, **spatial}.items()}
    if isinstance(padding, str):
        return attrs | {"padding": padding}
    return attrs | {"padding": "EXPLICIT", "explicit_paddings": [0, 0, *padding, 0, 0]}


IMAGE, VOLUME = sample(2, 7, 8, 4), sample(2, 4, 5, 6, 2)
FILTER, FILTER_3D = sample(3, 2, 4, 6), sample(2, 3, 2, 2, 3)
WITH_NAN = np.where(IMAGE > 2, np.nan, IMAGE)
WINDOWS = [
    window(),
    window((2, 2)),
    window((3, 3), "VALID"),
    window((2, 2), (1, 2, 0, 1)),
    window((1, 1), "VALID"),
]
UNEVEN = [window((1, 3)), window(dilations=(2, 3)), window((2, 1), "VALID", dilations=(2, 2))]
POOLS = [
    window((2, 2), ksize=(3, 3)),
    window((1, 2), "VALID", ksize=(2, 3)),
    window((1, 1), "VALID", ksize=(7, 8)),
    window((3, 3), ksize=(1, 1)),
    window((1, 1), ksize=(9, 20)),
]
POOLS_3D = [window((2, 1, 2), padding, ksize=(2, 3, 3)) for padding in ("SAME", "VALID")]
POOL_OPS = ("MaxPool", "AvgPool")


@table(
    *[call("Conv2D", IMAGE, FILTER, **attrs) for attrs in WINDOWS + UNEVEN],
    *[
        call("Conv2D", IMAGE, sample(*shape), **window((2, 2)))
        for shape in [(1, 1, 4, 3), (3, 3, 2, 6), (3, 3, 1, 4), (2, 2, 1, 8), (9, 9, 4, 1)]
    ],
    *[
        call(op, sample(1, 5, 5, 2, dtype=t), sample(2, 2, 2, 3, dtype=t), **window())
        for op in ("Conv2D", "DepthwiseConv2dNative")
        for t in FLOATS
    ],
    call(
        "Conv2D", sample(1, 4, 4, 2, dtype="int32"), sample(2, 2, 2, 3, dtype="int32"), **window()
    ),
    *[call("Conv2D", x, FILTER, **window()) for x in (IMAGE[:0], WITH_NAN)],
    call("Conv2D", IMAGE[:, :2], FILTER, **window(padding="VALID")),
    # Too large for one block of patches: split by image, by row, and within a row.
    *[
        call("Conv2D", sample(*shape, 64), sample(3, 3, 64, 2), **window())
        for shape in [(9, 12, 12), (2, 40, 40), (1, 2, 1000)]
    ],
    *[call("DepthwiseConv2dNative", IMAGE, FILTER, **attrs) for attrs in WINDOWS],
    call("DepthwiseConv2dNative", IMAGE[:0], FILTER[..., :1], **window()),
    *[call("Conv3D", VOLUME, FILTER_3D, **window((1, 2, 3), p)) for p in ("SAME", "VALID")],
    call(
        "Conv3D",
        sample(1, 2, 2, 2, 1, dtype="float16"),
        sample(2, 2, 2, 1, 2, dtype="float16"),
        **window((1, 1, 1)),
    ),
    call("Conv", IMAGE, FILTER, **window((2, 2))),
    call("Conv", sample(3, 2, 5, 5, 4), FILTER, batch_dims=2, **window()),
    call("Conv", VOLUME, FILTER_3D, **window((1, 2, 1))),
    *[
        call("Dilation2D", IMAGE, sample(3, 2, 4), **window((2, 1), p, rates=(1, 2)))
        for p in ("SAME", "VALID")
    ],
)
def test_convolutions(op, inputs, attrs):
    check_op(op, *inputs, **attrs)


def gradient_for(op, *inputs, **attrs):
    output = OpCall(op, *inputs, **attrs).in_tfhost()[0]
    return output, sample(*output.shape, salt=1)


@table(
    *[call("Conv2D", IMAGE, FILTER, **attrs) for attrs in WINDOWS + UNEVEN[:1]],
    call("Conv2D", IMAGE[:0], FILTER, **window()),
    *[
        call("DepthwiseConv2dNative", IMAGE, f, **a)
        for a in WINDOWS
        for f in (FILTER, FILTER[..., :1])
    ],
    *[call("Conv3D", VOLUME, FILTER_3D, **window((1, 2, 3), p)) for p in ("SAME", "VALID")],
)
def test_convolution_gradients(op, inputs, attrs):
    (x, filter), (_, grad) = inputs, gradient_for(op, *inputs, **attrs)
    to_input, to_filter = {
        "Conv2D": ("Conv2DBackpropInput", "Conv2DBackpropFilter"),
        "Conv3D": ("Conv3DBackpropInputV2", "Conv3DBackpropFilterV2"),
        "DepthwiseConv2dNative": (
            "DepthwiseConv2dNativeBackpropInput",
            "DepthwiseConv2dNativeBackpropFilter",
        ),
    }[op]
    check_op(to_input, np.int32(x.shape), filter, grad, **attrs)
    check_op(to_filter, x, np.int32(filter.shape), grad, **attrs)


def test_transposed_convolution_takes_just_a_height_and_width():
    check_op("Conv2DBackpropInput", [7, 8], FILTER, sample(2, 4, 4, 6), **window((2, 2)))


@pytest.mark.parametrize("depth", [1, 2, 4])
def test_grouped_and_dilated_gradients_are_adjoint_to_the_convolution(depth):
    """TensorFlow has no CPU kernel for them. A convolution is linear in each operand."""
    filter, attrs = sample(3, 2, depth, 8), window((2, 1), dilations=(1, 2))
    output, grad = gradient_for("Conv2D", IMAGE, filter, **attrs)
    for op, operand in [("Conv2DBackpropInputV2", IMAGE), ("Conv2DBackpropFilterV2", filter)]:
        (result,) = OpCall(op, IMAGE, filter, grad, **attrs).in_tfhost()
        assert_matches(np.vdot(result, operand), np.vdot(output, grad))


def test_dilated_depthwise_is_a_grouped_convolution():
    """TensorFlow's own CPU kernel refuses a dilated depthwise convolution."""
    attrs = window(dilations=(2, 2))
    (actual,) = OpCall("DepthwiseConv2dNative", IMAGE, FILTER, **attrs).in_tfhost()
    (expected,) = OpCall("Conv2D", IMAGE, FILTER.reshape(3, 2, 1, 24), **attrs).in_tensorflow()
    assert_matches(actual, expected)


def test_patches_take_bounded_memory():
    x, filter = sample(1, 128, 128, 16), sample(7, 7, 16, 1)
    convolution = OpCall("Conv2D", x, filter, **window())
    tracemalloc.start()
    convolution.in_tfhost()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes * 7 * 7 / 4


def test_a_huge_padding_is_refused():
    with pytest.raises(errors.ResourceExhaustedError):
        OpCall("Conv2D", IMAGE, FILTER, **window(padding=(10**6,) * 4)).in_tfhost()


@table(
    *[call(op, IMAGE, **attrs) for op in POOL_OPS for attrs in POOLS],
    *[call(op, sample(1, 5, 5, 2, dtype=t), **POOLS[0]) for op in POOL_OPS for t in FLOATS],
    *[call("MaxPool", sample(1, 5, 5, 2, dtype=t), **POOLS[0]) for t in ("uint8", "int64")],
    *[call(op, x, **POOLS[0]) for op in POOL_OPS for x in (IMAGE[:0], WITH_NAN)],
    call("MaxPool", np.full((1, 3, 3, 1), -np.inf, np.float32), **POOLS[0]),
    call("MaxPool", IMAGE, ksize=[1, 1, 1, 2], strides=[1, 1, 1, 2], padding="VALID"),
    call("MaxPool", IMAGE, **window((2, 2), (1, 2, 0, 1), ksize=(3, 3))),
    call("MaxPoolV2", IMAGE, [1, 3, 2, 1], [1, 2, 2, 1], padding="SAME"),
    *[call(op, VOLUME, **attrs) for op in ("MaxPool3D", "AvgPool3D") for attrs in POOLS_3D],
    *[
        call("MaxPoolWithArgmax", IMAGE.round(), include_batch_in_index=batch, **attrs)
        for batch in (False, True)
        for attrs in POOLS[:2]
    ],
)
def test_pooling(op, inputs, attrs):
    check_op(op, *inputs, **attrs)


@pytest.mark.parametrize("attrs", POOLS[:4])
def test_pooling_gradients(attrs):
    x = IMAGE.round()
    output, grad = gradient_for("MaxPool", x, **attrs)
    check_op("AvgPoolGrad", np.int32(x.shape), grad, **attrs)
    check_op("MaxPoolGrad", x, output, grad, **attrs)
    check_op("MaxPoolGradGrad", x, output, IMAGE, **attrs)
    given = attrs["ksize"], attrs["strides"]
    check_op("MaxPoolGradV2", x, output, grad, *given, padding=attrs["padding"])
    check_op("MaxPoolGradGradV2", x, output, IMAGE, *given, padding=attrs["padding"])
    _, argmax = check_op("MaxPoolWithArgmax", x, **attrs)
    check_op("MaxPoolGradWithArgmax", x, grad, argmax, **attrs)


@pytest.mark.parametrize("attrs", POOLS_3D)
def test_3d_pooling_gradients(attrs):
    output, grad = gradient_for("MaxPool3D", VOLUME, **attrs)
    check_op("AvgPool3DGrad", np.int32(VOLUME.shape), grad, **attrs)
    check_op("MaxPool3DGrad", VOLUME, output, grad, **attrs)
    check_op("MaxPool3DGradGrad", VOLUME, output, VOLUME**2, **attrs)


@table(
    call("Conv2D", IMAGE, FILTER, **window((2, 1), (1, 2, 0, 1), dilations=(1, 2))),
    call("Conv3D", VOLUME, FILTER_3D, **window((1, 2, 3))),
    call("DepthwiseConv2dNative", IMAGE, FILTER, **window((2, 2))),
    call(
        "Conv2DBackpropInput", np.int32(IMAGE.shape), FILTER, sample(2, 4, 8, 6), **window((2, 1))
    ),
    *[call(op, IMAGE, **POOLS[1]) for op in POOL_OPS],
    call("AvgPool3D", VOLUME, **POOLS_3D[0]),
)
def test_channels_first(op, inputs, attrs):
    """Most of TensorFlow's CPU kernels lack this layout, so its other layout is transposed."""
    (expected,) = OpCall(op, *inputs, **attrs).in_tensorflow()
    order = [0, expected.ndim - 1, *range(1, expected.ndim - 1)]

    def moved(x):
        if x is FILTER or x is FILTER_3D or isinstance(x, str):
            return x
        if np.ndim(x) > 1:
            return x.transpose(order)
        return np.int32(x).reshape(len(order), -1)[order].ravel()

    attrs = {name: moved(value) for name, value in attrs.items()}
    layout = "NCHW" if expected.ndim == 4 else "NCDHW"
    first = OpCall(op, *map(moved, inputs), data_format=layout, **attrs)
    assert_matches(first.in_tfhost()[0], expected.transpose(order))
    check_shape_rule(first, first.in_tfhost())


FUSED_STEPS = [["BiasAdd"], ["BiasAdd", "Add", "Relu"], ["FusedBatchNorm", "LeakyRelu"]]
FUSED_STEPS += [["BiasAdd", name] for name in ("Relu6", "Elu", "Tanh", "Sigmoid")]
FUSED_STEPS += [["BiasAdd", "GeluExact"], ["BiasAdd", "GeluApproximate"]]


@pytest.mark.parametrize("steps", FUSED_STEPS, ids="-".join)
@table(
    call("_FusedConv2D", IMAGE, FILTER, **window((2, 2))),
    call("_FusedConv3D", VOLUME, FILTER_3D, **window((1, 1, 1))),
    call("_FusedDepthwiseConv2dNative", IMAGE, FILTER, **window()),
    call("_FusedMatMul", sample(3, 4), sample(5, 4), transpose_b=True),
)
def test_fused_ops_equal_their_steps(tf, op, inputs, attrs, steps):
    (x,) = OpCall(op.removeprefix("_Fused"), *inputs, **attrs).in_tensorflow()
    vectors = [abs(sample(x.shape[-1], salt=seed)) for seed in range(4)]
    scale, offset, mean, variance = vectors
    definitions = {
        "BiasAdd": (lambda y: y + offset, [offset]),
        "Add": (lambda y: y + x * x, [x * x]),
        "FusedBatchNorm": (
            lambda y: tf.nn.batch_normalization(y, mean, variance, offset, scale, 1e-4),
            vectors,
        ),
        "GeluExact": (tf.nn.gelu, []),
        "GeluApproximate": (lambda y: tf.nn.gelu(y, approximate=True), []),
        "LeakyRelu": (tf.nn.leaky_relu, []),
    }
    expected, args = tf.constant(x), []
    for step in steps:
        function, taken = definitions.get(step) or (getattr(tf.nn, step.lower()), [])
        expected, args = function(expected), args + taken
    lists = [args, []] if op == "_FusedConv2D" else [args]
    fused = OpCall(op, *inputs, *lists, fused_ops=steps, num_args=len(args), **attrs)
    assert_matches(fused.in_tfhost()[0], expected.numpy())
    check_shape_rule(fused, fused.in_tfhost())


def test_fused_batch_norm_with_a_side_input():
    inputs = [IMAGE, *(abs(sample(4, salt=seed)) for seed in range(4))]
    plain = OpCall("FusedBatchNormV3", *inputs, is_training=False).in_tensorflow()[0]
    fused = OpCall("_FusedBatchNormEx", *inputs, [IMAGE], is_training=False, activation_mode="Relu")
    assert_matches(fused.in_tfhost()[0], np.maximum(plain + IMAGE, 0))


@pytest.mark.parametrize("mode", ["REFLECT", "SYMMETRIC"])
def test_the_convolutions_of_optimize_for_inference(mode):
    paddings, size = np.int32([[0, 0], [1, 2], [2, 0], [0, 0]]), np.int32([11, 13])
    image = IMAGE[:1]  # TensorFlow's kernel repeats the first image's results for a second one.
    check_op("FusedPadConv2D", image, paddings, FILTER, mode=mode, **window((2, 2)))
    for corners in (False, True):
        attrs = {"mode": mode, "resize_align_corners": corners, **window(padding="VALID")}
        check_op("FusedResizeAndPadConv2D", image, size, paddings, FILTER, **attrs)


def test_unary_composition():
    composed = OpCall("_UnaryOpsComposition", IMAGE, op_names=["Neg", "Relu", "Sqrt", "Tanh"])
    assert_matches(composed.in_tfhost()[0], np.tanh(np.sqrt(np.maximum(-IMAGE, 0))))
    with pytest.raises(errors.InvalidArgumentError, match="not an elementwise op"):
        OpCall("_UnaryOpsComposition", IMAGE, op_names=["Shape"]).in_tfhost()


def test_global_batch_norm_of_old_graphs(tf):
    """TensorFlow refuses the op in new graphs, and old Inception models are full of it."""
    mean, variance, beta, gamma = vectors = [abs(sample(4, salt=seed)) for seed in range(4)]
    attrs = {"T": "float32", "variance_epsilon": 0.01, "scale_after_normalization": True}
    node = make_node("BatchNormWithGlobalNormalization", "norm", **attrs)
    expected = tf.nn.batch_normalization(IMAGE, mean, variance, beta, gamma, 0.01)
    assert_matches(evaluate(node, [IMAGE, *vectors])[0], expected.numpy())


@table(
    call("Conv2D", IMAGE, sample(3, 3, 3, 2), match="channels", **window()),
    call("Conv2D", IMAGE, sample(3, 3, 2, 3), match="groups", **window()),
    call("Conv2D", IMAGE[0], FILTER, match="rank", **window()),
    call("Conv2D", IMAGE, FILTER[:0], **window()),
    call("Conv2D", IMAGE, FILTER, **window((0, 1))),
    call("Conv2D", IMAGE, FILTER, strides=[2, 1, 1, 1], padding="SAME"),
    call("Conv2D", IMAGE, FILTER, **window(padding=(0, -1, 0, 0))),
    call("Conv2D", IMAGE[:, :1], FILTER, match="does not fit", **window(padding="VALID")),
    call("Conv3D", VOLUME, FILTER, **window((1, 1, 1))),
    call("DepthwiseConv2dNative", IMAGE, sample(3, 3, 2, 1), **window()),
    call("Conv2DBackpropInput", [2, 7, 8, 4], FILTER, sample(2, 3, 3, 6), **window()),
    call("Conv2DBackpropFilter", IMAGE, [3, 2, 4, 5], sample(2, 7, 8, 6), **window()),
    call("MaxPool", IMAGE, **window(ksize=(0, 1))),
    call("MaxPool", IMAGE, ksize=[1, 1, 1, 3], strides=[1, 1, 1, 3], padding="VALID"),
    call("MaxPoolV2", IMAGE, [2, 2], [1, 1, 1, 1], padding="SAME"),
    call("AvgPool", IMAGE[0], **POOLS[0]),
    call("AvgPool3D", IMAGE, **POOLS_3D[0]),
)
def test_invalid(op, inputs, attrs):
    check_invalid(op, *inputs, **attrs)
