import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support.operands import check_each_type, no_ints, sample
from support.oracle import OpCall, check_invalid, check_op
from tfhost import errors
from tfhost.graph import Graph, Ref, dtypes, make_constant, make_node
from tfhost.ops.core.inference import infer

SOME_TYPES = ["float32", "bfloat16", "int64", "uint8", "complex64", "bool", "string"]


class T:
    """Stands in a table for an operand of this shape and of each element type in turn."""

    def __init__(self, *shape):
        self.shape = shape

    def __repr__(self):
        return f"T{self.shape}"


def filled(item, dtype, salt=0):
    if isinstance(item, list):
        return [filled(each, dtype, salt + 1 + index) for index, each in enumerate(item)]
    return sample(*item.shape, dtype=dtype, salt=salt) if isinstance(item, T) else item


def case(op, *inputs, **attrs):
    return pytest.param(op, list(inputs), attrs, id=op)


VALID = [
    case("Shape", T(2, 0, 3)),
    case("Shape", T(), out_type="int64"),
    case("ShapeN", [T(2), T(3, 1)]),
    case("Size", T(2, 3)),
    case("Rank", T(2, 3)),
    case("EnsureShape", T(2, 3), shape=[None, 3]),
    case("EnsureShape", T(2, 3), shape=None),
    case("Reshape", T(2, 6), [3, -1, 2]),
    case("Reshape", T(1, 1), no_ints()),
    case("Reshape", T(0, 6), [-1, 2]),
    case("Reshape", T(0, 6), [0, -1, 2]),
    case("Reshape", T(2, 3), -1),
    case("ExpandDims", T(2, 3), -1),
    case("ExpandDims", T(), [0]),
    case("Squeeze", T(1, 2, 1)),
    case("Squeeze", T(1, 2, 1), squeeze_dims=[-1]),
    case("Transpose", T(2, 3, 4), [2, 0, 1]),
    case("Transpose", T(2, 3), [-1, 0]),
    case("Transpose", T(), no_ints()),
    case("ConjugateTranspose", T(2, 3), [1, 0]),
    case("BroadcastTo", T(3, 1), [2, 3, 4]),
    case("BroadcastTo", T(1), [0]),
    case("BroadcastArgs", [2, 1, 0], [5, 1]),
    case("BroadcastGradientArgs", [2, 1, 1, 4], [3, 1, 1]),
    case("BroadcastGradientArgs", [1, 2], [1, 2]),
    case("BroadcastGradientArgs", no_ints(), [1, 2]),
    case("Fill", [2, 3], T()),
    case("Fill", no_ints(), T()),
    case("Empty", [2, 3], dtype="int32", init=True),
    case("ZerosLike", T(2, 3)),
    case("OnesLike", sample(2, 0)),
    case("OnesLike", [True, False]),
    case("Range", 2, 11, 3),
    case("Range", 3, 3, 1),
    case("Range", np.int64(5), np.int64(-5), np.int64(-4)),
    case("Range", 0.0, 1.0, 0.1),
    case("Range", 0.1, 0.7, 0.2),
    case("Range", np.float64(1), np.float64(0), np.float64(-0.3)),
    case("LinSpace", 1.0, -2.0, 7),
    case("LinSpace", 1.0, -2.0, 1),
    case("OneHot", [[0, 2], [-1, 3]], 3, T(), T()),
    case("OneHot", np.array([[0, 2], [1, 255]], np.uint8), 300, 1.0, 0.0, axis=1),
    case("OneHot", 1, 3, T(), T(), axis=0),
    case("OneHot", [1], 0, 1, 0),
    case("ConcatV2", [T(2, 3), T(2, 0), T(2, 1)], -1),
    case("ConcatV2", [T(2), T(1)], np.int64(0)),
    case("Concat", 0, [T(2, 3), T(1, 3)]),
    case("ConcatOffset", 1, [[2, 3], [2, 5], [2, 1]]),
    case("Pack", [T(), T()]),
    case("Pack", [T(2, 3), T(2, 3)], axis=-1),
    case("Pack", [T(0)], axis=1),
    case("Unpack", T(3), num=3),
    case("Unpack", T(2, 3), num=3, axis=-1),
    case("Split", -1, T(2, 6), num_split=3),
    case("Split", 0, T(0, 2), num_split=2),
    case("SplitV", T(2, 6), [1, -1, 0], 1, num_split=3),
    case("Tile", T(2, 3), [2, 1]),
    case("Tile", T(2, 3), [0, 2]),
    case("Tile", T(), no_ints()),
    case("Slice", T(4, 5), [1, 2], [2, -1]),
    case("Slice", T(4), [4], [0]),
    case("StridedSlice", T(4), [-1], [0], [1], shrink_axis_mask=1),
    case("StridedSlice", T(4, 5), [0, 9], [0, -9], [1, -2], begin_mask=1, end_mask=1),
    case("StridedSliceGrad", [4, 5], [1, 4], [2, 0], [1, -2], sample(2), shrink_axis_mask=1),
    case("TensorStridedSliceUpdate", T(4, 5), [1, 0], [3, 5], [1, 2], T(2, 3)),
    case("TensorStridedSliceUpdate", T(4, 5), [1], [3], [1], T(5)),
    case("ReverseV2", T(2, 3, 4), [0, -1]),
    case("ReverseV2", T(2), no_ints()),
    case("Reverse", T(2, 3), [False, True]),
    case("ReverseSequence", T(3, 4, 2), [0, 4, 2], seq_dim=1),
    case("ReverseSequence", T(4, 2, 3), [1, 4, 3], seq_dim=0, batch_dim=2),
    case("Roll", T(3, 4), [1, -6, 1], [0, -1, 0]),
    case("Roll", T(3), 7, 0),
    case("Pad", T(2, 3), [[1, 0], [2, 3]]),
    case("Pad", T(0), [[1, 1]]),
    case("Pad", T(), no_ints(0, 2)),
    case("PadV2", T(2, 3), [[1, 0], [0, 3]], T()),
    case("MirrorPad", T(2, 3), [[1, 0], [2, 2]], mode="REFLECT"),
    case("MirrorPad", T(2, 3), [[2, 1], [0, 3]], mode="SYMMETRIC"),
    case("MirrorPadGrad", sample(3, 7), [[1, 0], [2, 2]], mode="REFLECT"),
    case("MirrorPadGrad", sample(5, 6), [[2, 1], [0, 3]], mode="SYMMETRIC"),
    case("SpaceToBatchND", T(2, 3, 6, 2), [2, 3], [[1, 0], [1, 2]]),
    case("SpaceToBatchND", T(0, 4), [2], [[0, 0]]),
    case("BatchToSpaceND", T(12, 2, 3, 2), [2, 3], [[1, 0], [1, 2]]),
    case("BatchToSpaceND", T(4, 3), [2], [[3, 3]]),
    case("SpaceToBatch", T(1, 3, 4, 2), [[1, 0], [1, 1]], block_size=2),
    case("BatchToSpace", T(4, 2, 3, 2), [[1, 0], [1, 1]], block_size=2),
    case("SpaceToDepth", T(2, 4, 6, 3), block_size=2),
    case("DepthToSpace", T(2, 2, 3, 8), block_size=2),
    case("Gather", T(4, 2), [[3, 0]]),
    case("GatherV2", T(4), 2, 0),
    case("GatherV2", T(2, 4, 3), [[3, 0], [1, 1]], -2),
    case("GatherV2", T(2, 4), no_ints(), 1),
    case("GatherV2", T(2, 3, 4, 2), [[3, 0, 1], [1, 1, 2]], 2, batch_dims=1),
    case("GatherV2", T(2, 4), [[3], [1]], 1, batch_dims=-1),
    case("GatherV2", T(2, 4), [3, 1], 1, batch_dims=1),
    case("GatherNd", T(3, 4, 2), [[[2, 3]], [[0, 1]]]),
    case("GatherNd", T(3, 4), [1, 2]),
    case("GatherNd", T(3), no_ints(2, 0)),
    case("GatherNd", T(3, 2), no_ints(0, 1)),
    case("GatherNd", sample(3, 2), [[1], [3], [-1]], bad_indices_policy="IGNORE"),
    case("ScatterNd", [[1], [3], [1]], T(3, 2), [4, 2]),
    case("ScatterNd", no_ints(0, 2), sample(0), [2, 2]),
    case("ScatterNd", [[1], [9]], sample(2), [4], bad_indices_policy="IGNORE"),
    case("TensorScatterUpdate", T(3, 4), [[0, 1], [2, 3], [0, 1]], T(3)),
    case("TensorScatterAdd", T(3, 4), [[[0], [2]], [[0], [1]]], T(2, 2, 4)),
    case("TensorScatterSub", sample(3, 4), [[0], [0]], sample(2, 4)),
    case("TensorScatterMax", sample(3, 4), [[0], [0]], sample(2, 4)),
    case("TensorScatterMin", [5, 5, 5], [[0], [0], [2]], [3, 4, 9]),
    case("DynamicPartition", T(2, 2, 3), [[0, 2], [2, 0]], num_partitions=3),
    case("DynamicPartition", T(3), 1, num_partitions=2),
    case("DynamicStitch", [[[2, 0]], 1, [0]], [T(1, 2, 3), T(3), T(1, 3)]),
    case("DynamicStitch", [no_ints()], [T(0, 2)]),
    case("ParallelDynamicStitch", [[2, 0], [1]], [T(2), T(1)]),
    case("Where", sample(3, 4, dtype="bool")),
    case("Where", [0.0, np.nan, 2.0]),
    case("Where", sample(0, 2)),
    case("InvertPermutation", [2, 0, 3, 1]),
    case("UnravelIndex", [5, 11], [3, 4]),
    case("Diag", sample(2, 3)),
    case("DiagPart", sample(2, 3, 2, 3)),
    case("MatrixBandPart", T(2, 4, 5), 1, 2),
    case("MatrixBandPart", T(4, 3), -1, 0),
    case("MatrixBandPart", T(4, 3), 0, -1),
    case("MatrixDiag", T(2, 3)),
    case("MatrixDiag", T(0)),
    case("MatrixDiagV2", T(2, 3), [-1, 0], -1, -1, T()),
    case("MatrixDiagV3", T(2, 3), 1, -1, -1, T()),
    case("MatrixDiagV3", T(2), -1, 3, 4, T()),
    case("MatrixDiagV3", T(2), -1, 3, -1, T()),
    case("MatrixDiagPart", T(2, 3, 4)),
    case("MatrixDiagPartV2", T(3, 4), [-2, 1], T()),
    case("MatrixDiagPartV3", T(2, 3, 4), 2, T()),
    case("MatrixSetDiag", T(2, 3, 4), T(2, 3)),
    case("MatrixSetDiagV2", T(3, 4), T(2, 3), [1, 2]),
    *(
        each
        for align in ("LEFT_LEFT", "LEFT_RIGHT", "RIGHT_LEFT", "RIGHT_RIGHT")
        for each in (
            case("MatrixDiagV3", sample(2, 4, 3), [-1, 2], 3, 4, 9.0, align=align),
            case("MatrixDiagPartV3", sample(2, 3, 4), [-2, 3], 9.0, align=align),
            case("MatrixSetDiagV3", sample(4, 3), sample(4, 3), [-2, 1], align=align),
        )
    ),
]

INVALID = [
    case("EnsureShape", T(2, 3), shape=[None, 4]),
    case("Reshape", T(2, 3), [4]),
    case("Reshape", T(2, 3), [-1, -1]),
    case("Reshape", T(2, 3), [-2, 3]),
    case("Reshape", T(2, 3), [[6]]),
    case("ExpandDims", T(2), 2),
    case("Squeeze", T(1, 2), squeeze_dims=[1]),
    case("Transpose", T(2, 3), [0, 0]),
    case("Transpose", T(2, 3), no_ints()),
    case("BroadcastTo", T(3), [3, 2]),
    case("BroadcastArgs", [2], [3]),
    case("Fill", [-1], 0),
    case("Fill", [2], [1, 2]),
    case("Range", 0, 5, 0),
    case("Range", 5, 0, 1),
    case("LinSpace", 0.0, 1.0, 0),
    case("OneHot", [0], -1, 1, 0),
    case("OneHot", [0], 2, 1, 0, axis=-2),
    case("ConcatV2", [T(2, 3), T(3, 2)], 0),
    case("ConcatV2", [T(2), T(2)], 1),
    case("ConcatV2", [T(), T()], 1),
    case("Pack", [T(2), T(3)]),
    case("Pack", [T(2), T()], axis=1),
    case("Unpack", T(3), num=2),
    case("Split", 0, T(5), num_split=2),
    case("SplitV", T(5), [2, 2], 0, num_split=2),
    case("SplitV", T(5), [-1, -1], 0, num_split=2),
    case("SplitV", T(5), [6, -1], 0, num_split=2),
    case("Tile", T(2, 3), [2]),
    case("Tile", T(2), [-1]),
    case("Slice", T(4), [-1], [1]),
    case("Slice", T(4), [2], [3]),
    case("StridedSlice", T(4), [4], [5], [1], shrink_axis_mask=1),
    case("StridedSlice", T(4), [0], [4], [0]),
    case("StridedSlice", T(4), [0, 0], [1, 1], [1, 1]),
    case("StridedSliceGrad", [4], [0], [2], [1], T(1)),
    case("ReverseV2", T(2, 3), [1, -1]),
    case("ReverseSequence", T(2, 3), [1, 4], seq_dim=1),
    case("ReverseSequence", T(2, 3), [1, -1], seq_dim=1),
    case("Roll", T(3), 1, 1),
    case("Pad", T(2), [[-1, 0]]),
    case("Pad", T(2, 2), [[1, 0]]),
    case("PadV2", T(2), [[1, 0]], T(1)),
    case("MirrorPad", T(2), [[2, 0]], mode="REFLECT"),
    case("SpaceToBatchND", T(1, 3), [2], [[0, 0]]),
    case("BatchToSpaceND", T(3, 3), [2], [[0, 0]]),
    case("BatchToSpaceND", T(2, 1), [2], [[2, 1]]),
    case("SpaceToDepth", T(1, 3, 4, 1), block_size=2),
    case("DepthToSpace", T(1, 3, 4, 6), block_size=2),
    case("Gather", T(4), [-1]),
    case("GatherV2", T(4), [4], 0),
    case("GatherV2", T(2, 4), [[0], [1], [1]], 1, batch_dims=1),
    case("GatherNd", T(3, 4), [[0, -1]]),
    case("GatherNd", T(3), [[0, 0]]),
    case("ScatterNd", [[-1]], T(1), [4]),
    case("ScatterNd", [[1]], T(2), [4]),
    case("TensorScatterUpdate", T(3), [[3]], T(1)),
    case("TensorScatterAdd", T(3, 2), [[1]], T(1, 1)),
    case("DynamicPartition", T(2), [0, 2], num_partitions=2),
    case("DynamicStitch", [[-1, 0]], [T(2)]),
    case("DynamicStitch", [[1, 0]], [T(3)]),
    case("InvertPermutation", [0, 0]),
    case("InvertPermutation", [0, -1]),
    case("MatrixBandPart", T(2, 2), 3, 0),
    case("MatrixDiagV3", T(2), 0, 5, 5, T()),
    case("MatrixDiagPartV3", T(2, 2), 2, T()),
    case("MatrixSetDiagV3", T(2, 2), T(3), 0),
]


@pytest.mark.parametrize(("op", "inputs", "attrs"), VALID)
def test_matches_tensorflow(op, inputs, attrs):
    if "T(" in repr(inputs):
        check_each_type(op, lambda dtype: filled(inputs, dtype), among=SOME_TYPES, **attrs)
    else:
        check_op(op, *inputs, **attrs)


@pytest.mark.parametrize(("op", "inputs", "attrs"), INVALID)
def test_refuses_what_tensorflow_refuses(op, inputs, attrs):
    check_invalid(op, *filled(inputs, "float32"), **attrs)


@settings(max_examples=150)
@given(
    shape=st.lists(st.integers(0, 4), max_size=4),
    bounds=st.lists(
        st.tuples(st.integers(-5, 5), st.integers(-5, 5), st.sampled_from([1, 1, 2, -1, -3])),
        min_size=1,
        max_size=4,
    ),
    masks=st.tuples(*[st.integers(0, 15)] * 4, st.sampled_from([0, 1, 2, 4])),
)
def test_any_strided_slice(tf, shape, bounds, masks):
    names = ["begin_mask", "end_mask", "new_axis_mask", "shrink_axis_mask", "ellipsis_mask"]
    attrs = {name: mask % 2 ** len(bounds) for name, mask in zip(names, masks, strict=True)}
    inputs = [sample(*shape), *np.array(bounds).T]
    try:
        OpCall("StridedSlice", *inputs, **attrs).in_tensorflow()
    except tf.errors.InvalidArgumentError:
        check_invalid("StridedSlice", *inputs, **attrs)
    else:
        check_op("StridedSlice", *inputs, **attrs)


@pytest.mark.parametrize("op", ["SpaceToDepth", "DepthToSpace"])
def test_channels_first_is_the_transpose_of_channels_last(op):
    image = sample(2, 4, 6, 8)
    (expected,) = check_op(op, image, block_size=2)
    call = OpCall(op, image.transpose(0, 3, 1, 2), block_size=2, data_format="NCHW")
    np.testing.assert_array_equal(call.in_tfhost()[0], expected.transpose(0, 3, 1, 2))


@pytest.mark.parametrize(
    "call",
    [
        ("Fill", [2**20, 2**20], 0.0),
        ("Range", np.int64(0), np.int64(2**40), np.int64(1)),
        ("Tile", [[1.0]], [2**20, 2**20]),
        ("BroadcastTo", 1.0, [2**20, 2**20]),
        ("Pad", [[1.0]], [[0, 2**20], [0, 2**20]]),
        ("OneHot", [0] * 8, 2**30, 1.0, 0.0),
        ("ScatterNd", [[0, 0]], [1.0], [2**20, 2**20]),
        ("UnsortedSegmentSum", [1.0], [0], np.int64(2**40)),
    ],
    ids=lambda call: call[0],
)
def test_a_huge_result_is_refused(call):
    with pytest.raises(errors.ResourceExhaustedError, match="limit"):
        OpCall(*call).in_tfhost()


def test_a_partly_known_shape_reaches_a_reshape():
    def constant(name, value):
        return make_constant(name, np.array(value, np.int32))

    integers = {"T": dtypes.int32}
    graph = Graph.of(
        [
            make_node("Placeholder", "x", dtype="float32", shape=[None, 4, 6]),
            *(constant(name, [i]) for i, name in enumerate(["zero", "one", "two"])),
            constant("axis", 0),
            constant("tail", [2, 3]),
            make_node("Shape", "shape", ["x"], T="float32"),
            make_node(
                "StridedSlice", "head", ["shape", "zero", "two", "one"], Index="int32", **integers
            ),
            make_node("ConcatV2", "sizes", ["head", "tail", "axis"], N=2, **integers),
            make_node("Reshape", "y", ["x", "sizes"], T="float32"),
        ]
    )
    assert infer(graph)[Ref("y")].shape == (None, 4, 2, 3)
