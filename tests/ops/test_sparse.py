"""Sparse tensors, sets, crosses and ragged tensors."""

import numpy as np
import pytest

from support.op_tables import call, sparse_parts, table, typed
from support.operands import FLOATS, sample
from support.oracle import OpCall, check_invalid, check_op
from tfhost.graph import make_node
from tfhost.ops.core.evaluate import evaluate

i64 = np.int64
MATRIX = np.float32([[0, 1, 0, 2], [0, 0, 0, 0], [3, -4, 0, 5]])
INDICES, VALUES, SHAPE = A = sparse_parts(MATRIX)
B = sparse_parts(np.float32([[7, -1, 0, 0], [0, 0, 2, 0], [0, 1, 0, 0]]))
CUBE = sparse_parts(sample(2, 3, 4).round())
NOTHING = sparse_parts(MATRIX * 0)
SHUFFLED = INDICES[[4, 0, 2, 3, 1]], VALUES, SHAPE
WORDS = INDICES, ["a", "b", "c", "a", "c"], SHAPE
NUMBERS = INDICES, i64([5, 2**40, -1, 5, 0]), SHAPE


@table(
    *[
        call("SparseToDense", i, s, v, d)
        for (i, v, s), d in [(A, -1.0), (WORDS, "-"), (NOTHING, 0.0)]
    ],
    call("SparseToDense", [1, 3], [5], True, False),
    call("SparseToDense", 1, [3], 2, 0),
    call("SparseToDense", SHUFFLED[0], SHAPE, VALUES, 0.0, validate_indices=False),
    *[call("SparseReorder", *x) for x in (SHUFFLED, NOTHING)],
    *[
        call("SparseReshape", x[0], SHAPE, i64(new))
        for x in (A, NOTHING)
        for new in ([-1], [2, -1, 2], [3, 4])
    ],
    call("SparseReshape", NOTHING[0], i64([3, 0]), i64([-1, 3])),
    *[call("SparseFillEmptyRows", *x, 9.0) for x in (A, B, SHUFFLED, NOTHING, CUBE)],
    call("SparseFillEmptyRows", *WORDS, "none"),
    *[
        call("SparseConcat", *map(list, zip(A, B, NOTHING, strict=True)), concat_dim=d)
        for d in (0, -1)
    ],
    *[call("SparseSlice", *A, i64(start), i64([2, 9])) for start in ([1, 1], [5, 0])],
    call("SerializeSparse", *NUMBERS),
    call("SerializeManySparse", *CUBE),
    call("SparseSplit", i64(1), *A, num_split=3),
)
def test_rearranging(op, inputs, attrs):
    check_op(op, *inputs, **attrs)


@pytest.mark.parametrize("rows", [1, slice(None)])
def test_deserializing(tf, rows):
    serialized = tf.raw_ops.SerializeManySparse(
        sparse_indices=CUBE[0], sparse_values=CUBE[1], sparse_shape=CUBE[2]
    )
    check_op("DeserializeSparse", serialized.numpy()[rows], dtype="float32")
    check_invalid("DeserializeSparse", serialized.numpy()[rows], dtype="int32")


SEGMENT_OPS = ["SparseSegmentSum", "SparseSegmentMean", "SparseSegmentSqrtN"]
COUNTED_OPS = ["SparseSegmentSumWithNumSegments", "SparseSegmentMeanWithNumSegments"]
COUNTED_OPS += ["SparseSegmentSqrtNWithNumSegments"]
PICKS, NO_PICKS = ([3, 0, 0, 2, 1], i64([1, 1, 1, 3, 3])), (np.int32([]), np.int32([]))


@table(
    *[call(op, sample(4, 2, 3, dtype=t), *PICKS) for op in SEGMENT_OPS for t in FLOATS],
    *[call(op, sample(4), *NO_PICKS) for op in SEGMENT_OPS],
    *[call(op, sample(4, 2), *picks, 6) for op in COUNTED_OPS for picks in (PICKS, NO_PICKS)],
    call("SparseSegmentSum", sample(4, 2, dtype="int32"), *PICKS),
    call("SparseSegmentMean", [1.0, np.nan, 2.0, np.inf], *PICKS),
    *[
        call("SparseTensorDenseMatMul", INDICES, typed(VALUES, t), SHAPE, sample(4, 2, dtype=t))
        for t in [*FLOATS, "int32"]
    ],
    call(
        "SparseTensorDenseMatMul",
        INDICES,
        VALUES * 1j,
        SHAPE,
        sample(2, 3) * 1j,
        adjoint_a=True,
        adjoint_b=True,
    ),
    call("SparseTensorDenseMatMul", *NOTHING, sample(4, 2)),
    call("SparseTensorDenseAdd", *A, sample(3, 4)),
    *[
        call(op, *A, sample(4))
        for op in ("SparseDenseCwiseAdd", "SparseDenseCwiseMul", "SparseDenseCwiseDiv")
    ],
    call("SparseDenseCwiseDiv", INDICES, np.int32(VALUES), SHAPE, [3]),
    *[call("SparseAdd", *A, *B, threshold) for threshold in (0.0, 2.5)],
    *[call(op, *A, *B) for op in ("SparseSparseMaximum", "SparseSparseMinimum")],
    call("SparseSoftmax", *CUBE),
    *[
        call(op, *CUBE, axes, keep_dims=keep)
        for op in (
            "SparseReduceSum",
            "SparseReduceMax",
            "SparseReduceSumSparse",
            "SparseReduceMaxSparse",
        )
        for axes, keep in [([1], False), ([0, -1], True), ([0, 1, 2], False)]
    ],
    *[
        call("SparseBincount", INDICES, [1, 1, 0, 7, 2], SHAPE, 3, weights, binary_output=binary)
        for weights, binary in [(VALUES, False), (i64([]), False), (i64([]), True)]
    ],
    call("SparseBincount", i64([[0], [2]]), [1, 1], i64([3]), 3, i64([])),
    call("DenseCountSparseOutput", [[1, 1, 7], [0, 3, 0]], sample(2, 3), binary_output=False),
    call("DenseCountSparseOutput", [1, 1, 7], i64([]), binary_output=True, maxlength=5),
    call(
        "SparseCountSparseOutput",
        INDICES,
        [1, 1, 0, 7, 2],
        SHAPE,
        i64([]),
        binary_output=False,
        minlength=9,
    ),
    call(
        "RaggedCountSparseOutput", i64([0, 2, 2, 5]), [1, 1, 0, 7, 2], VALUES, binary_output=False
    ),
    call("RaggedBincount", i64([0, 2, 2, 5]), [1, 1, 0, 7, 2], 3, VALUES),
)
def test_arithmetic(op, inputs, attrs):
    check_op(op, *inputs, **attrs)


def columns(*sparse):
    return [[tensor[part] for tensor in sparse] for part in range(3)]


SETS = sample(2, 3, 4, dtype="int32") % 5, sample(2, 3, 2, dtype="int32") % 5
DENSE = [[["x", "y"], ["z", ""], ["a", "c"]], i64([[1], [2], [3]])]
CROSSED = [*columns(WORDS, NUMBERS), DENSE]
NAMED = {"hashed_output": False, "num_buckets": 0, "hash_key": 0}
HASHED = [{"hashed_output": True, "num_buckets": n, "hash_key": 956888297470} for n in (0, 1000)]
RAGGED_CROSS = [["p", "q", "r"]], [i64([0, 2, 2, 3])], *columns(NUMBERS), DENSE[:1]
RAGGED_ATTRS = {"input_order": "SRD", "out_row_splits_type": "int64"}


@table(
    *[
        call("DenseToDenseSetOperation", *SETS, set_operation=o)
        for o in ("a-b", "b-a", "union", "intersection")
    ],
    call("DenseToDenseSetOperation", SETS[0], SETS[0], set_operation="a-b"),
    call("DenseToSparseSetOperation", DENSE[0], *WORDS, set_operation="union"),
    call("SparseToSparseSetOperation", *NUMBERS, B[0], i64(B[1]), SHAPE, set_operation="a-b"),
    call("SetSize", *WORDS),
    call(
        "SparseCross",
        *columns(WORDS, WORDS),
        DENSE[:1],
        out_type="string",
        internal_type="string",
        **NAMED,
    ),
    *[call("SparseCross", *CROSSED, out_type="int64", internal_type="int64", **a) for a in HASHED],
    call("SparseCrossV2", *CROSSED, "+"),
    call("SparseCrossHashed", *CROSSED, i64(1000), False, i64([3, 4])),
    # TensorFlow crashes on a strong hash of dense integers.
    call("SparseCrossHashed", *CROSSED[:3], DENSE[:1], i64(1000), True, i64([3, 4])),
    call("RaggedCross", *RAGGED_CROSS, out_values_type="string", **NAMED, **RAGGED_ATTRS),
    call("RaggedCross", *RAGGED_CROSS, out_values_type="int64", **HASHED[1], **RAGGED_ATTRS),
)
def test_sets_and_crosses(op, inputs, attrs):
    check_op(op, *inputs, **attrs)


NESTED = [i64([0, 2, 2, 3]), i64([0, 1, 4, 5])]
FLAT = sample(5, 2)
BY_SPLITS = {"row_partition_types": ["ROW_SPLITS"] * 2}
BY_ROW_IDS = {"row_partition_types": ["FIRST_DIM_SIZE", "VALUE_ROWIDS"]}


@table(
    call("RaggedRange", [0, 5, 8], [3, 3, 1], [2, 1, -3]),
    call("RaggedRange", 0.5, [2.0, 0.0], 0.4, Tsplits="int32"),
    call("RaggedRange", i64(1), i64(4), i64(1)),
    call("RaggedRange", np.int32([]), 3, 1),
    call("RaggedFillEmptyRows", i64([0, 0, 2, 2, 2]), VALUES, i64(4), 9.0),
    call("RaggedGather", NESTED, FLAT, [2, 0, 1, 0], OUTPUT_RAGGED_RANK=2),
    call("RaggedGather", NESTED, FLAT, [[2, 0], [1, 0]], OUTPUT_RAGGED_RANK=3),
    call("RaggedGather", NESTED, FLAT, np.int32([]), OUTPUT_RAGGED_RANK=2),
    call("RaggedGather", NESTED[1:], WORDS[1], 1, OUTPUT_RAGGED_RANK=0),
    *[call("RaggedTensorToSparse", NESTED, values) for values in (FLAT, WORDS[1])],
    *[
        call("RaggedTensorToTensor", i64(shape), FLAT, default, NESTED, **BY_SPLITS)
        for shape, default in [(-1, 9.0), ([-1, 1, 5, 2], [7.0, 8.0]), ([5, -1, 2, -1], 0.0)]
    ],
    call("RaggedTensorToTensor", -1, WORDS[1], "", [i64(4), i64([0, 0, 2, 2, 2])], **BY_ROW_IDS),
    call("RaggedTensorToTensor", [-1, 3], i64([]), i64(0), [i64(2), i64([])], **BY_ROW_IDS),
)
def test_ragged(op, inputs, attrs):
    check_op(op, *inputs, **attrs)


@pytest.mark.parametrize("batched", [False, True])
@pytest.mark.parametrize("splits", [NESTED, NESTED[1:]])
def test_ragged_tensors_survive_as_variants(splits, batched):
    encoded = OpCall("RaggedTensorToVariant", splits, FLAT, batched_input=batched).in_tfhost()
    assert encoded[0].shape == ((3,) if batched else ())
    ranks = {"input_ragged_rank": -1, "output_ragged_rank": len(splits)}
    node = make_node("RaggedTensorFromVariant", "decode", Tvalues="float32", **ranks)
    np.testing.assert_equal(list(evaluate(node, encoded)), [*splits, FLAT])


@table(
    call("SparseToDense", SHUFFLED[0], SHAPE, VALUES, 0.0, match="out of order"),
    call("SparseToDense", [1, 1], [3], 1, 0, match="repeated"),
    call("SparseToDense", [-1], [3], 1, 0, validate_indices=False, match="outside"),
    *[call("SparseReshape", INDICES, SHAPE, i64(new)) for new in ([5, -1], [-1, -1], [-3, -4])],
    call("SparseFillEmptyRows", INDICES, VALUES, i64([2, 4]), 0.0),
    call("SparseReorder", INDICES, VALUES[1:], SHAPE),
    call("SparseSegmentSum", sample(4), [0, -1], [0, 0]),
    call("SparseSegmentMean", sample(4), [0, 1], [1, 0]),
    call("SparseSegmentSumWithNumSegments", sample(4), *PICKS, 3),
    call("SparseTensorDenseMatMul", *A, sample(3, 2)),
    call("SparseTensorDenseMatMul", INDICES + 1, VALUES, SHAPE, sample(4, 2)),
    call("DenseToDenseSetOperation", *SETS, set_operation="xor"),
    call("DenseToDenseSetOperation", SETS[0], SETS[1][:1], set_operation="union"),
    call("SparseCrossV2", *columns(WORDS), [[["x"]]], "+"),
    call("RaggedRange", 0, 3, 0),
    call("RaggedRange", [0], [3, 4], 1),
    call("RaggedGather", NESTED, FLAT, [3], OUTPUT_RAGGED_RANK=2),
    call("RaggedGather", NESTED, FLAT[:2], [0], OUTPUT_RAGGED_RANK=2),
    call("RaggedTensorToTensor", i64(-1), FLAT, sample(3), NESTED, **BY_SPLITS),
)
def test_invalid(op, inputs, attrs):
    check_invalid(op, *inputs, **attrs)
