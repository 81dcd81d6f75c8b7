"""Each op's gradient against finite differences and TensorFlow's tape, eagerly and traced."""

import inspect
import itertools

import numpy as np
import pytest

import tfhost
from support.operands import sample
from support.oracle import assert_matches
from tfhost import raw_ops
from tfhost.ops.gradients.registry import all_gradients

_salts = itertools.count()


def real(*shape):
    return sample(*shape, dtype="float64", salt=next(_salts))


def single(*shape):
    return real(*shape).astype(np.float32)


def positive(*shape):
    return np.asarray(np.abs(real(*shape)) + 0.5)


def cplx(*shape):
    return np.asarray(real(*shape) + 1j * real(*shape))


def fraction(*shape):
    return 0.5 + 0.4 * np.tanh(real(*shape))


def matrix(make):
    return make(2, 3, 3) + 4 * np.eye(3)


class Case:
    """The inputs that are float or complex arrays are differentiated."""

    def __init__(self, op, *inputs, peer=True, **attrs):
        self.op, self.inputs, self.attrs = op, inputs, attrs
        # False where TensorFlow has no gradient on a CPU, or one that finite differences refute.
        self.peer = peer
        leaves = (x for given in inputs for x in (given if type(given) is list else [given]))
        self.args = [x for x in leaves if isinstance(x, np.ndarray) and x.dtype.kind in "fc"]

    def forward(self, function, args):
        places = {id(old): new for old, new in zip(self.args, args, strict=True)}

        def filled(x):
            return list(map(filled, x)) if type(x) is list else places.get(id(x), x)

        names = inspect.signature(function).parameters
        result = function(**dict(zip(names, map(filled, self.inputs), strict=False)), **self.attrs)
        return result[0] if isinstance(result, list | tuple) else result

    def ours(self, *args):
        return self.forward(getattr(raw_ops, self.op), args)

    def gradients(self, library, args, seed):
        with library.GradientTape() as tape:
            tape.watch(args)
            y = self.forward(getattr(library.raw_ops, self.op), args)
        return tape.gradient(y, args, seed)


# fmt: off
HOLOMORPHIC = [
    "Acosh", "Asinh", "Atanh", "Cos", "Cosh", "Exp", "Expm1", "Inv", "Log", "Log1p", "Neg",
    "Reciprocal", "Rsqrt", "Sigmoid", "Sin", "Sinh", "Sqrt", "Square", "Tan", "Tanh", "Conj",
]
ON_FRACTIONS = [
    "Acos", "Asin", "Atan", "Atanh", "Erfinv", "Lgamma", "Log", "Ndtri", "Rsqrt", "Sqrt",
]
ON_REALS = [
    "Abs", "Erf", "Erfc", "Sign", "Sigmoid", "Tanh", "Elu", "Selu", "Relu", "LeakyRelu", "Softplus",
    "Softsign", "Softmax", "LogSoftmax", "L2Loss", "Identity",
]
# fmt: on
BINARY = ["Add", "AddV2", "Sub", "Mul", "Div", "RealDiv", "DivNoNan", "Pow"]
FLAG_PAIRS = list(itertools.product([False, True], repeat=2))
SAME = {"strides": [1, 2, 1, 1], "padding": "SAME"}
SQUARE = {"strides": [1, 2, 2, 1], "padding": "SAME"}
POOL = {"ksize": [1, 2, 2, 1], "strides": [1, 1, 2, 1], "padding": "SAME"}
CUBE = {"strides": [1, 1, 2, 1, 1], "padding": "VALID"}
POOL_3D = {"ksize": [1, 2, 2, 1, 1], **CUBE}
PADS = [[1, 0], [1, 2]]
IDS = [0, 0, 2, 2]


def batch_norm(op, layout, shape, is_training):
    statistics = [[0.5, -1.0], [2.0, 0.7]]
    inputs = single(*shape), single(2), single(2), *statistics
    return Case(op, *inputs, data_format=layout, is_training=is_training, epsilon=0.01)


CASES = [
    Case(
        "ExtractImagePatches",
        real(2, 4, 5, 2),
        ksizes=[1, 2, 3, 1],
        strides=[1, 1, 2, 1],
        rates=[1, 2, 1, 1],
        padding="SAME",
    ),
    *[
        Case(
            "SparseTensorDenseMatMul",
            np.array([[0, 1], [2, 0], [2, 2]]),
            real(3),
            np.array([3, 3]),
            real(3, 3),
            adjoint_a=a,
            adjoint_b=b,
        )
        for a, b in itertools.product([False, True], repeat=2)
    ],
    *(Case(op, cplx(3)) for op in HOLOMORPHIC),
    *(Case(op, fraction(4)) for op in ON_FRACTIONS),
    *(Case(op, real(2, 3)) for op in ON_REALS),
    Case("Relu6", 6 * real(9)),
    *(Case(op, positive(2, 1, 3), real(2, 1)) for op in BINARY),
    *(Case(op, cplx(3), cplx(2, 1)) for op in BINARY),
    *(Case(op, real(2, 3), positive(3)) for op in ("Xdivy", "Xlogy", "Xlog1py", "FloorMod")),
    *(Case(op, real(2, 3), real(3)) for op in ("Maximum", "Minimum", "Atan2", "MulNoNan")),
    Case("SquaredDifference", real(2, 3), real()),
    Case("SquaredDifference", cplx(3), cplx(3), peer=False),
    Case("AddN", [real(2), real(2), real(2)]),
    Case("Select", [True, False], real(2, 3), real(2, 3)),
    Case("SelectV2", [[True], [False]], real(3), real()),
    Case("ClipByValue", real(9), np.array(-0.5), np.array(0.5), peer=False),
    Case("Cast", real(3), DstT="complex128"),
    Case("Cast", single(3), DstT="float64"),
    Case("Complex", real(2, 1), real(3), Tout="complex128"),
    *(Case(op, cplx(3), Tout="float64") for op in ("Real", "Imag", "Angle", "ComplexAbs")),
    *(
        Case(op, real(2, 3, 2), axes, keep_dims=keep)
        for op in ("Sum", "Mean", "Max", "Min", "Prod", "EuclideanNorm")
        for axes, keep in [([-1, 0], False), (1, True), ([0, 1, 2], False)]
    ),
    Case("Prod", np.array([[0, 2.0, 3], [0, 0, 5]]), 1),
    Case("Prod", cplx(2, 3), 1),
    Case("Sum", real(0, 3), 0),
    *(
        Case(op, real(2, 3), 1, exclusive=exclusive, reverse=reverse)
        for op in ("Cumsum", "Cumprod")
        for exclusive, reverse in FLAG_PAIRS
    ),
    Case("SegmentSumV2", real(4, 2), IDS, 5, peer=False),
    *(Case(f"Segment{kind}", real(4, 2), IDS) for kind in ("Sum", "Mean", "Max", "Min")),
    *(
        Case(f"UnsortedSegment{kind}", real(4, 2), [1, -1, 0, 1], 2)
        for kind in ("Sum", "Max", "Min")
    ),
    *(
        case
        for make in (real, cplx)
        for a, b in FLAG_PAIRS
        for left, right in [((3, 2) if a else (2, 3), (1, 3) if b else (3, 1))]
        for case in (
            Case("MatMul", make(*left), make(*right), transpose_a=a, transpose_b=b),
            Case("BatchMatMulV2", make(2, *left), make(*right), adj_x=a, adj_y=b),
        )
    ),
    Case("BatchMatMul", real(2, 2, 3), real(2, 3, 1)),
    Case("BatchMatMulV3", real(2, 3), real(2, 3, 1), Tout="float64"),
    Case("Einsum", [cplx(2, 3), cplx(3, 2)], equation="ij,jk->ki"),
    Case("Einsum", [real(2, 1, 2, 3), real(2, 3)], equation="...ij,...j->i..."),
    Case("Einsum", [real(2, 2, 3), real(3, 2)], equation="...j,jk->...k"),
    Case("Einsum", [real(2, 3), real(2, 2)], equation="ia,ib->i"),
    Case("Einsum", [real(2, 2, 3), real(3)], equation="iij,j->i"),
    Case("Einsum", [real(3, 3)], equation="ii->"),
    Case("Einsum", [real(2, 3, 2)], equation="a...b->b..."),
    *(Case("MatrixInverse", matrix(cplx), adjoint=flag, peer=not flag) for flag in (False, True)),
    *(Case("MatrixSolve", matrix(real), real(2, 3, 1), adjoint=flag) for flag in (False, True)),
    Case("MatrixDeterminant", matrix(real)),
    *(Case(f"{way}FFT{rank}", cplx(2, 2, 3)) for way in ("", "I") for rank in ("", "2D", "3D")),
    *(Case("RFFT", real(2, n), [n], Tcomplex="complex128") for n in (4, 5)),
    Case("RFFT", real(6), [4], Tcomplex="complex128", peer=False),
    Case("IdentityN", [real(2)]),
    Case("EnsureShape", real(2), shape=[None]),
    Case("CheckNumerics", real(2), message=""),
    Case("Reshape", real(2, 3), [-1]),
    Case("ExpandDims", real(2), 0),
    Case("Squeeze", real(1, 2), axis=[0]),
    Case("BroadcastTo", real(2, 1), [2, 2, 3]),
    Case("Fill", [2, 3], real()),
    Case("Transpose", real(2, 3, 1), [1, 2, 0]),
    Case("ConjugateTranspose", cplx(2, 3), [1, 0]),
    Case("ConcatV2", [real(2, 1), real(2, 3)], -1),
    Case("Concat", 0, [real(1, 2), real(3, 2)]),
    Case("Split", 1, real(2, 4), num_split=2),
    Case("SplitV", real(5), [2, -1], 0, num_split=2),
    Case("Pack", [real(2), real(2)], axis=-1),
    Case("Unpack", real(2, 3), num=3, axis=1),
    Case("Tile", real(2, 3), [2, 3]),
    Case("Slice", real(3, 4), [1, 1], [1, -1]),
    Case("StridedSlice", real(3, 4), [1, 3], [2, 0], [1, -2], shrink_axis_mask=1),
    Case("StridedSliceGrad", [4], [1], [3], [1], real(2)),
    Case("TensorStridedSliceUpdate", real(4, 2), [1], [3], [1], real(2)),
    Case("Pad", real(2, 3), PADS),
    Case("PadV2", real(2, 3), PADS, real(), peer=False),
    Case("MirrorPad", real(2, 3), PADS, mode="REFLECT"),
    Case("MirrorPadGrad", real(3, 6), PADS, mode="SYMMETRIC"),
    Case("SpaceToDepth", real(1, 2, 4, 1), block_size=2),
    Case("DepthToSpace", real(1, 1, 2, 4), block_size=2),
    Case("SpaceToBatch", real(1, 1, 1, 2), PADS, block_size=2),
    Case("BatchToSpace", real(4, 1, 2, 1), PADS, block_size=2),
    Case("SpaceToBatchND", real(1, 3, 2), [2], [[1, 0]]),
    Case("BatchToSpaceND", real(2, 2, 2), [2], [[1, 0]]),
    Case("Reverse", real(2, 3), [True, False]),
    Case("ReverseV2", real(2, 3), [1]),
    Case("ReverseSequence", real(2, 3), [2, 3], seq_dim=1),
    Case("Roll", real(2, 3), [1], [1]),
    Case("Diag", real(3)),
    Case("DiagPart", real(2, 2)),
    Case("MatrixBandPart", real(3, 3), 1, 0),
    Case("MatrixDiag", real(2, 2)),
    Case("MatrixDiagV2", real(2), 1, -1, -1, 0.0),
    Case("MatrixDiagV3", real(2, 3), [-1, 0], -1, -1, real(), peer=False),
    Case("MatrixDiagPart", real(2, 3)),
    Case("MatrixDiagPartV2", real(2, 3), [0, 2], 0.0, peer=False),
    Case("MatrixDiagPartV3", real(2, 3), [0, 2], real(), peer=False),
    Case("MatrixSetDiag", real(2, 3), real(2)),
    Case("MatrixSetDiagV2", real(2, 3), real(1), 2),
    Case("MatrixSetDiagV3", real(3, 3), real(2, 3), [0, 1]),
    Case("Gather", real(3, 2), [2, 2, 0]),
    Case("GatherV2", real(2, 3, 2), [[2], [2]], -2),
    Case("GatherV2", real(2, 3), 1, -1),
    Case("GatherV2", real(2, 2, 3), [[2, 2], [0, 1]], 2, batch_dims=1),
    Case("GatherNd", real(3, 2), [[2], [2], [0]]),
    Case("ScatterNd", [[1], [1]], real(2, 2), [3, 2]),
    *(
        Case(f"TensorScatter{kind}", real(3, 2), [[2], [0]], real(2, 2))
        for kind in ("Add", "Sub", "Update")
    ),
    Case("TopKV2", real(2, 4), 2),
    Case("DynamicPartition", real(3, 2), [0, 1, 0], num_partitions=2),
    *(
        Case(op, [[2, 0], [1]], [real(2), real(1)])
        for op in ("DynamicStitch", "ParallelDynamicStitch")
    ),
    Case("BiasAdd", real(2, 2, 3), real(3)),
    Case("BiasAdd", real(2, 3, 1, 2), real(3), data_format="NCHW"),
    Case("BiasAddV1", real(2, 3), real(3)),
    Case("BiasAddGrad", real(2, 3, 1, 2), data_format="NCHW"),
    *(Case(f"{op}Grad", real(5), real(5)) for op in ("Relu", "Relu6", "LeakyRelu")),
    Case(
        "SoftmaxCrossEntropyWithLogits", real(2, 3), np.array([[0.2, 0.3, 0.5], [1, 0, 0]]).tolist()
    ),
    Case("SparseSoftmaxCrossEntropyWithLogits", real(2, 3), [2, 0]),
    Case("Conv2D", real(1, 3, 3, 2), real(2, 2, 2, 2), **SAME),
    Case("Conv2D", real(1, 3, 3, 1), real(2, 2, 1, 2), dilations=[1, 1, 2, 1], peer=False, **SAME),
    Case(
        "Conv2D",
        real(1, 2, 3, 2),
        real(2, 2, 1, 2),
        data_format="NCHW",
        peer=False,
        strides=[1, 1, 2, 1],
        padding="VALID",
    ),
    Case("Conv2DBackpropInput", [1, 3, 2, 1], real(2, 2, 1, 2), real(1, 2, 2, 2), **SAME),
    Case("Conv2DBackpropFilter", real(1, 3, 2, 1), [2, 2, 1, 2], real(1, 2, 2, 2), **SAME),
    Case("DepthwiseConv2dNative", real(1, 3, 3, 2), real(2, 2, 2, 2), **SQUARE),
    Case(
        "DepthwiseConv2dNativeBackpropInput",
        [1, 3, 2, 1],
        real(2, 2, 1, 2),
        real(1, 2, 1, 2),
        **SQUARE,
    ),
    Case(
        "DepthwiseConv2dNativeBackpropFilter",
        real(1, 3, 2, 1),
        [2, 2, 1, 2],
        real(1, 2, 1, 2),
        **SQUARE,
    ),
    Case("Conv3D", real(1, 2, 4, 1, 1), real(2, 2, 1, 1, 2), **CUBE),
    Case(
        "Conv3DBackpropInputV2", [1, 2, 4, 1, 1], real(2, 2, 1, 1, 2), real(1, 1, 2, 1, 2), **CUBE
    ),
    Case(
        "Conv3DBackpropFilterV2", real(1, 2, 4, 1, 1), [2, 2, 1, 1, 2], real(1, 1, 2, 1, 2), **CUBE
    ),
    *(Case(op, real(1, 3, 3, 2), **POOL) for op in ("MaxPool", "AvgPool")),
    Case("MaxPoolV2", real(1, 3, 3, 1), POOL["ksize"], POOL["strides"], padding="SAME"),
    Case("MaxPoolWithArgmax", single(1, 3, 3, 1), **POOL),
    *(Case(op, single(1, 2, 4, 1, 1), **POOL_3D) for op in ("MaxPool3D", "AvgPool3D")),
    Case("AvgPoolGrad", [1, 3, 3, 1], real(1, 3, 2, 1), **POOL),
    Case("AvgPool3DGrad", [1, 2, 4, 1, 1], single(1, 1, 2, 1, 1), **POOL_3D),
    Case("LRN", single(1, 1, 2, 4), depth_radius=1),
    *(
        Case(f"Resize{kind}", single(1, 2, 3, 1), [3, 4], half_pixel_centers=True)
        for kind in ("Bilinear", "Bicubic", "NearestNeighbor")
    ),
    *(
        batch_norm(op, layout, shape, is_training)
        for is_training in (False, True)
        for op, layout, shape in [
            ("FusedBatchNorm", "NHWC", (2, 2, 1, 2)),
            ("FusedBatchNormV2", "NCHW", (2, 2, 1, 3)),
            ("FusedBatchNormV3", "NDHWC", (2, 1, 2, 1, 2)),
        ]
    ),
]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.op)
def test_agrees_with_finite_differences(case):
    tfhost.check_gradient(case.ours, case.args)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.op)
def test_agrees_with_tensorflow_eagerly_and_traced(tf, case):
    y = case.ours(*case.args)
    seed = sample(*y.shape, dtype=y.dtype)
    eager = case.gradients(tfhost, list(map(tfhost.constant, case.args)), seed)
    specs = [tfhost.TensorSpec([None] * x.ndim, x.dtype) for x in case.args]
    traced = tfhost.function(lambda args: case.gradients(tfhost, args, seed), [specs])(case.args)
    expected = eager
    if case.peer:
        found = case.gradients(tf, list(map(tf.constant, case.args)), tf.constant(seed))
        expected = map(tf.convert_to_tensor, found)
    for first, second, theirs in zip(eager, traced, expected, strict=True):
        tolerance = 1e-5 if first.dtype is tfhost.float32 or "FFT" in case.op else 1e-7
        assert_matches(np.asarray(first), np.asarray(theirs), tolerance)
        assert_matches(np.asarray(second), np.asarray(theirs), tolerance)


SECOND_ORDER = {
    *("Tanh", "Pow", "Softmax", "Elu", "Relu", "Prod", "Mean", "MatMul", "Einsum", "GatherV2"),
    *("Conv2D", "MaxPool", "MaxPool3D", "AvgPool", "BiasAdd", "FusedBatchNormV3", "StridedSlice"),
    *("SoftmaxCrossEntropyWithLogits", "SparseSoftmaxCrossEntropyWithLogits"),
}


@pytest.mark.parametrize(
    "case",
    {case.op: case for case in reversed(CASES) if case.op in SECOND_ORDER}.values(),
    ids=lambda case: case.op,
)
def test_second_order(case):
    def first_order(*args):
        with tfhost.GradientTape() as tape:
            tape.watch(args[0])
            y = raw_ops.Sin(case.ours(*args))
        return tape.gradient(y, args[0])

    tfhost.check_gradient(first_order, case.args)


def same_gradients(tf, op, *inputs):
    case = Case(op, *inputs)
    ours = case.gradients(tfhost, list(map(tfhost.constant, case.args)), None)
    theirs = case.gradients(tf, list(map(tf.constant, case.args)), None)
    for mine, expected in zip(ours, theirs, strict=True):
        if expected is None:
            assert mine is None
        else:
            assert_matches(np.asarray(mine), expected.numpy())


def test_corners_follow_tensorflow(tf):
    x, y = np.array([0.0, 1, -2, 0, 3]), np.array([0.0, 0, 2, 2, 3])
    for op in ("DivNoNan", "Maximum", "Minimum", "Pow", "MulNoNan", "Xdivy", "FloorDiv"):
        same_gradients(tf, op, x, y)
    for op in ("Abs", "Relu", "Sqrt", "Floor", "Ceil", "Round", "StopGradient", "ZerosLike"):
        same_gradients(tf, op, x)
    same_gradients(tf, "FakeQuantWithMinMaxArgs", 6 * single(20))
    for op, shape in [("FakeQuantWithMinMaxVars", ()), ("FakeQuantWithMinMaxVarsPerChannel", (2,))]:
        for bound in (0.0, 0.7):
            limits = (np.full(shape, sign * bound, np.float32) for sign in (-1, 1))
            same_gradients(tf, op, single(9, 2), *limits)
    same_gradients(tf, "QuantizeAndDequantizeV2", single(5), np.float32(-1), np.float32(1))
    same_gradients(tf, "Max", np.array([2.0, 2, 1]), 0)
    same_gradients(tf, "SoftmaxCrossEntropyWithLogits", real(2, 3), fraction(2, 3))


def test_batch_norm_has_gradients_for_fixed_statistics():
    def normalise(*args):
        return raw_ops.FusedBatchNormV3(*args, is_training=False).y

    variance = positive(2).astype(np.float32)
    tfhost.check_gradient(
        normalise, [single(2, 1, 2, 2), single(2), single(2), single(2), variance]
    )


def test_tensor_lists():
    def swap_in_a_product(x):
        items = raw_ops.TensorListFromTensor(x, [2])
        first, last = (
            raw_ops.TensorListGetItem(items, i, [2], element_dtype=x.dtype) for i in (0, 2)
        )
        items = raw_ops.TensorListSetItem(items, 1, first * last)
        return raw_ops.TensorListStack(items, [2], element_dtype=x.dtype)

    def shuffle(x):
        items = raw_ops.TensorListScatterV2(x, [2, 0, 1], [2], -1)
        items = raw_ops.TensorListScatterIntoExistingList(items, x[:1] * x[1:2], [1])
        return raw_ops.TensorListGather(items, [1, 1, 2], [2], element_dtype=x.dtype)

    tfhost.check_gradient(swap_in_a_product, [real(3, 2)])
    tfhost.check_gradient(shuffle, [real(3, 2)])


def test_every_gradient_is_in_the_table():
    elsewhere = {
        *("MaxPoolGrad", "MaxPool3DGrad", "ReadVariableOp", "ResourceGather", "PreventGradient"),
        *("TensorListFromTensor", "TensorListGetItem", "TensorListSetItem", "TensorListStack"),
        *("TensorListGather", "TensorListScatterV2", "TensorListScatterIntoExistingList"),
        "QuantizeAndDequantizeV2",
    }
    tested = {all_gradients()[name] for name in {case.op for case in CASES} | elsewhere}
    tested |= {all_gradients()[name] for name in ("Floor", "FakeQuantWithMinMaxArgs")}
    built_in = {f for f in all_gradients().values() if f.__module__.startswith("tfhost.ops")}
    assert built_in <= tested
