"""Half-precision, channels-first, dilated and transposed networks reach the fused kernels."""

from collections import Counter

import ml_dtypes
import numpy as np
import pytest

from support.builder import Builder, normal
from support.differential import ints
from support.native import ops_called
from support.oracle import assert_matches
from tfhost.execute import Session
from tfhost.graph import Ref
from tfhost.ops.fused.host import CONV, CONV_3D, DENSE, DEPTHWISE, TRANSPOSED, TRANSPOSED_3D

# A rule that raises only makes the session warn, and run the graph as written.
pytestmark = [pytest.mark.native, pytest.mark.filterwarnings("error::tfhost.errors.TfhostWarning")]

ONES = (1, 1, 1, 1)
SAME, VALID = {"strides": ONES, "padding": "SAME"}, {"strides": ONES, "padding": "VALID"}
NCHW = {"data_format": "NCHW"}
TO_LAST, TO_FIRST = ints([0, 2, 3, 1]), ints([0, 3, 1, 2])


@pytest.fixture
def calls(host):
    """How often each kernel is called for `build(b, x)`, whose result is checked."""

    def run(build, x, shape=None, tolerance=1e-5):
        b = Builder()
        y = str(build(b, b.input("x", shape or (None, *x.shape[1:]), x.dtype)))
        session = host.session(b.graph())
        assert_matches(session.run(y, {"x": x}), Session(b.graph()).run(y, {"x": x}), tolerance)
        return Counter(ops_called(session, y, {"x": x}))

    return run


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float16, 4e-3), (ml_dtypes.bfloat16, 3e-2)])
def test_half_precision_is_cast_only_at_the_ends(calls, dtype, tolerance):
    def build(b, x):
        y = b.Conv2D(x, normal(3, 3, 4, 4).astype(dtype), **SAME)
        y = b.Cast(b.Mul(b.Cast(y, DstT="float32"), normal(4)), DstT=np.dtype(dtype).name)
        y = b.Reshape(b.Relu(y), ints([-1, 100]))
        return b.BiasAdd(b.MatMul(y, normal(100, 3).astype(dtype)), normal(3).astype(dtype))

    found = calls(build, normal(2, 5, 5, 4).astype(dtype), tolerance=tolerance)
    assert found == {"Cast": 2, CONV: 1, "Reshape": 1, DENSE: 1}


def test_the_graphs_own_rounding_stays(host):
    b = Builder()
    x = b.input("x", (1, 2))
    half = b.Cast(x, DstT="float16")
    product = b.MatMul(half, np.full((2, 1), 1 / 3, np.float16))
    rounded = b.Cast(b.Reshape(half, ints([2])), DstT="float32")
    compared = b.Equal(b.MatMul(half, np.eye(2, dtype=np.float16)), np.float16(1))
    fetches = list(map(str, (product, rounded, compared)))
    _, rounded, compared = host.session(b.graph()).run(fetches, {"x": [[1.0001, 1e5]]})
    assert rounded.tolist() == [1, np.inf]
    assert compared.tolist() == [[True, False]]


def test_half_arithmetic_without_a_product_rounds_at_each_step(calls):
    big = np.float16(2048)
    calls(lambda b, x: b.Sub(b.Abs(b.AddV2(x, big)), big), normal(9).astype("float16"), tolerance=0)


@pytest.mark.parametrize("is_converted", [False, True])
def test_channels_stay_last_between_layers(calls, is_converted):
    def layer(b, op, x, *others, **attrs):
        if not is_converted:
            return op(x, *others, **attrs, **NCHW)
        return b.Transpose(op(b.Transpose(x, TO_LAST), *others, **attrs), TO_FIRST)

    def build(b, x):
        x = b.Relu(b.AddV2(layer(b, b.Conv2D, x, normal(3, 3, 3, 4), **SAME), normal(4, 1, 1)))
        padded = b.Pad(x, ints([[0, 0], [0, 0], [1, 1], [2, 0]]))
        x = b.AddV2(x, layer(b, b.Conv2D, padded, normal(3, 3, 4, 4), **VALID))
        x = layer(b, b.FusedBatchNormV3, x, *[np.abs(normal(4))] * 4, is_training=False)
        x = b.Mul(x, b.Sigmoid(b.Mean(x, ints([2, -1]), keep_dims=True)))
        halves = b.Split(ints(1), x, num_split=2)
        x = b.ConcatV2([Ref(halves.node, 1), x, halves], ints(-3))
        x = layer(b, b.AvgPool, b.BiasAdd(x, normal(8), **NCHW), ksize=ONES, **SAME)
        return b.Max(x, ints([2, 3]))

    found = calls(build, normal(2, 3, 6, 5))
    assert (found["Transpose"], found[CONV], found["Pad"]) == (1, 2, 0)
    assert not [op for op in found if op.startswith("numpy")]


@pytest.mark.parametrize(
    "after",
    [
        lambda b, y, x: b.Sum(y, ints([2])),
        lambda b, y, x: b.Mean(y, ints(1)),
        lambda b, y, x: b.Sum(y, ints(0), keep_dims=True),
        lambda b, y, x: b.Mul(y, normal(5)),
        lambda b, y, x: b.Mul(y, normal(2, 1, 1, 1, 5)),
        lambda b, y, x: b.Sub(x, y),
        lambda b, y, x: b.Sub(b.Sum(x, ints([0])), y),
        lambda b, y, x: b.Greater(y, b.Neg(y)),
        lambda b, y, x: b.Shape(y),
        lambda b, y, x: b.SplitV(y, ints([2, 3]), ints(3), num_split=2),
        lambda b, y, x: b.ConcatV2([y, normal(2, 3, 1, 5)], ints(2)),
        lambda b, y, x: b.PadV2(y, ints([[0, 1], [2, 0], [0, 0], [1, 3]]), 7.0),
        lambda b, y, x: b.MaxPool(
            y, ksize=(1, 1, 2, 3), strides=(1, 1, 2, 1), padding="SAME", **NCHW
        ),
        lambda b, y, x: b.Conv2DBackpropInput(
            ints([2, 4, 12, 5]), normal(3, 2, 4, 3), y, strides=(1, 1, 2, 1), padding="SAME", **NCHW
        ),
    ],
)
def test_what_follows_a_channels_first_layer_is_unchanged(calls, after):
    def build(b, x):
        return after(b, b.Conv2D(x, normal(3, 3, 3, 3), **SAME, **NCHW), x)

    calls(build, normal(2, 3, 6, 5))


@pytest.mark.parametrize(("op", "fused"), [("Conv2D", CONV), ("DepthwiseConv2dNative", DEPTHWISE)])
def test_space_to_batch_becomes_a_dilation(calls, op, fused):
    def build(b, x, crops=((0, 1), (0, 1))):
        blocks = ints([2, 3])
        parts = b.SpaceToBatchND(x, blocks, ints([[2, 3], [3, 4]]))
        y = getattr(b, op)(parts, normal(3, 3, 4, 2), **VALID)
        return b.Relu(b.BatchToSpaceND(y, blocks, ints(crops)))

    assert calls(build, normal(2, 7, 8, 4)) == {fused: 1}
    cropped_more = calls(lambda b, x: build(b, x, ((3, 1), (0, 1))), normal(2, 7, 8, 4))
    assert cropped_more["BatchToSpaceND"] == 1


def test_a_dilation_over_a_length_that_is_not_known(calls):
    def build(b, x):
        extra = b.FloorMod(b.Neg(b.GatherV2(b.Shape(x), 1, 0)), 4)
        paddings, crops = (b.Pack([b.Pack(p)]) for p in ([4, b.AddV2(4, extra)], [0, extra]))
        paddings = b.StridedSlice(paddings, ints([0]), ints([1]), ints([1]))
        image = b.ExpandDims(b.SpaceToBatchND(x, ints([4]), paddings), -3)
        y = b.Squeeze(b.Conv2D(image, normal(1, 3, 2, 5), **VALID), squeeze_dims=(-3,))
        return b.BiasAdd(b.BatchToSpaceND(y, ints([4]), crops), normal(5))

    assert calls(build, normal(2, 13, 2), (None, None, 2)) == {
        "ExpandDims": 1,
        CONV: 1,
        "Squeeze": 1,
    }


@pytest.mark.parametrize("padding", ["SAME", "VALID"])
@pytest.mark.parametrize(("stride", "fused"), [(1, CONV), (2, TRANSPOSED)])
def test_a_transposed_convolution_takes_in_what_follows(calls, padding, stride, fused):
    def build(b, x):
        sizes = [5 * stride, 4 * stride] if padding == "SAME" else [4 * stride + 3, 3 * stride + 4]
        window = {"strides": (1, stride, stride, 1), "padding": padding}
        y = b.Conv2DBackpropInput(ints([2, *sizes, 6]), normal(3, 4, 6, 3), x, **window)
        return b.Relu(b.Mul(b.BiasAdd(y, normal(6)), normal(6, seed=1)))

    assert calls(build, normal(2, 5, 4, 3)) == {fused: 1}


def test_a_convolution_that_tensorflow_compiles_is_fused_too(calls):
    """Keras runs each grouped convolution through `jit_compile`."""

    def build(b, x):
        body = b.body()
        body.define("grouped", body.Conv2D(body.argument("x"), body.argument("filter"), **SAME))
        filter = b.const(normal(3, 3, 2, 6))
        return b.Relu(b.call("grouped", x, filter, _XlaMustCompile=True, _noinline=True))

    assert calls(build, normal(2, 5, 5, 4)) == {CONV: 1}


@pytest.mark.parametrize(
    "build",
    [
        lambda b, x: b.Selu(b.Neg(x)),
        lambda b, x: b.Softsign(b.Neg(x)),
        lambda b, x: b.ClipByValue(x, -0.5, 2.0),
    ],
)
def test_an_op_without_a_kernel_becomes_a_chain(calls, build):
    x = np.append(normal(99) * 3, [np.nan, np.inf, -np.inf]).astype(np.float32)
    assert calls(build, x) == {"_HostElementwise": 1}


@pytest.mark.parametrize("limits", [(-1.3, 2.0), (0.0, 6.0), (0.5, 1.0), (0.0, 0.0)])
def test_fake_quantization_rounds_to_the_same_levels(calls, limits):
    found = calls(lambda b, x: b.FakeQuantWithMinMaxVars(x, *limits), normal(9999) * 2, tolerance=0)
    assert ("numpy:FakeQuantWithMinMaxVars" in found) == (limits == (0, 0))


def test_3d_layers_take_in_what_follows(calls):
    def build(b, x):
        down = b.Conv3D(x, normal(3, 3, 3, 2, 5), strides=(1, 2, 2, 2, 1), padding="SAME")
        vectors = [np.abs(normal(5))] * 4
        down = b.Relu(b.FusedBatchNormV3(down, *vectors, is_training=False, data_format="NDHWC"))
        window = {"strides": (1, 2, 2, 2, 1), "padding": "VALID"}
        up = b.Conv3DBackpropInputV2(b.Shape(x), normal(2, 2, 2, 2, 5), down, **window)
        return b.Tanh(b.BiasAdd(up, normal(2)))

    assert calls(build, normal(2, 4, 6, 4, 2)) == {CONV_3D: 1, "Shape": 1, TRANSPOSED_3D: 1}
