import numpy as np
import pytest

from support.operands import FLOATS, INTEGERS, check_each_type, no_ints, sample
from support.oracle import OpCall, assert_matches, check_invalid, check_op
from tfhost import errors

REDUCTIONS = ["Sum", "Prod", "Mean", "Max", "Min", "EuclideanNorm"]
WITH_NAN = np.array(
    [[1, np.nan, 3], [np.nan, 2, 2], [np.nan] * 3, [-np.inf, np.inf, 0]], np.float32
)


@pytest.mark.parametrize("op", REDUCTIONS)
def test_reduction(op):
    among = ["float32", "complex64"] if op == "EuclideanNorm" else [*FLOATS, *INTEGERS, "complex64"]
    check_each_type(op, lambda dtype: [sample(2, 3, 2, dtype=dtype), [0, -1]], among=among)
    for axes in (1, [2], [0, 1, 2], np.array([-2])):
        check_op(op, sample(2, 3, 4), axes)
        check_op(op, sample(2, 3, 4), axes, keep_dims=True)
    check_op(op, np.abs(sample(2, 3)), no_ints())
    check_op(op, 2.0, no_ints())
    check_op(op, WITH_NAN, 1)
    for axis in (0, 1):
        check_op(op, sample(0, 3), axis)
        check_op(op, no_ints(0, 3), axis)
    check_invalid(op, sample(2, 3), 2, match="out of range")
    check_invalid(op, sample(2, 3), [1, -1], match="twice")


def test_integer_mean_does_not_overflow():
    check_op("Mean", np.array([120, 121, 125], np.int8), 0)
    check_op("Mean", [2**31 - 1, 2**31 - 3], 0)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_narrow_floats_accumulate_in_float32(dtype):
    ones = (sample(4096, 2, dtype=dtype) * 0 + 1).astype(dtype)
    assert OpCall("Sum", ones, 0).in_tfhost()[0].tolist() == [4096, 4096]
    assert OpCall("Mean", ones, 0).in_tfhost()[0].tolist() == [1, 1]


@pytest.mark.parametrize("op", ["All", "Any"])
def test_logical_reduction(op):
    check_op(op, sample(5, 2, dtype="bool"), 1)
    check_op(op, sample(5, 2, dtype="bool"), [0, 1], keep_dims=True)
    check_op(op, sample(0, 2, dtype="bool"), 0)


def test_l2_loss():
    check_each_type("L2Loss", lambda dtype: [sample(3, 4, dtype=dtype)])


@pytest.mark.parametrize("op", ["ArgMax", "ArgMin"])
def test_arg_extreme(op):
    check_each_type(op, lambda dtype: [sample(4, 9, dtype=dtype), -1])
    check_op(op, sample(4, 3, 2), np.int64(0), output_type="int32")
    check_op(op, [1, 1, 1], 0)
    check_op(op, WITH_NAN, 1)
    check_op(op, WITH_NAN, 0)
    check_op(op, sample(0, 3), 1)
    check_invalid(op, sample(0, 3), 0, match="empty")
    check_invalid(op, sample(3), 1)


@pytest.mark.parametrize("op", ["Cumsum", "Cumprod", "CumulativeLogsumexp"])
@pytest.mark.parametrize("exclusive", [False, True])
@pytest.mark.parametrize("reverse", [False, True])
def test_scan(op, exclusive, reverse):
    attrs = {"exclusive": exclusive, "reverse": reverse}
    if op != "CumulativeLogsumexp" or not exclusive:
        check_each_type(op, lambda dtype: [sample(2, 4, 3, dtype=dtype), -2], **attrs)
    check_op(op, sample(0, 3), 0, **attrs)
    check_op(op, sample(2, 3), 1, **attrs)
    check_invalid(op, sample(3), 1, **attrs)


def test_top_k():
    check_each_type("TopKV2", lambda dtype: [sample(3, 40, dtype=dtype), 4])
    for k in (0, 1, 5):
        check_op("TopKV2", sample(2, 3, 5), k)
    check_op("TopKV2", sample(50), np.int64(3), index_type="int64")
    check_op("TopKV2", sample(0, 50), 3)
    check_op("TopKV2", [1.0, np.inf, -np.inf, 1.0], 4)
    check_invalid("TopKV2", sample(3), 4)
    check_invalid("TopKV2", sample(3), -1)
    check_invalid("TopKV2", 1.0, 1)


def test_top_k_ranks_nan_last():
    rows = sample(12, 12)
    np.fill_diagonal(rows, np.nan)
    check_op("TopKV2", rows[:-1], 1)
    # Otherwise TensorFlow's order depends on where the NaN happens to be.
    assert OpCall("TopKV2", rows, 12).in_tfhost()[1][:, -1].tolist() == list(range(12))


@pytest.mark.parametrize("reverse", [False, True])
def test_nth_element(reverse):
    check_each_type("NthElement", lambda dtype: [sample(3, 6, dtype=dtype), 2], reverse=reverse)
    check_invalid("NthElement", sample(3), 3, reverse=reverse)


def test_in_top_k():
    scores = [[1.0, 3.0, 3.0], [2.0, np.nan, 0.0], [5.0, 4.0, 3.0], [1.0, 2.0, 3.0]]
    check_op("InTopK", scores, [2, 0, 1, 7], k=1)
    check_op("InTopKV2", scores, [0, 0, 1, -1], 2)
    check_invalid("InTopKV2", scores, [0], 2)


@pytest.mark.parametrize("op", ["LowerBound", "UpperBound"])
def test_search_sorted(op):
    check_op(op, [[1, 3, 3, 9], [0, 0, 2, 4]], [[3, 10, 0], [0, 3, 4]], out_type="int64")
    check_op(op, sample(2, 0), sample(2, 3))
    check_invalid(op, sample(2, 3), sample(3, 3))


def test_bucketize():
    check_each_type("Bucketize", lambda t: [sample(4, 5, dtype=t)], boundaries=[-1, 0.1, 2, 2])
    check_op("Bucketize", [0.1, np.nan, np.inf], boundaries=[0.1, 1])
    check_op("Bucketize", 1.0, boundaries=[])
    check_invalid("Bucketize", [1.0], boundaries=[2, 1])


@pytest.mark.parametrize("op", ["Unique", "UniqueWithCounts"])
def test_unique(op):
    check_each_type(op, lambda dtype: [sample(20, dtype=dtype)])
    check_op(op, [np.nan, 0.0, 2.0, np.nan, -0.0], out_idx="int64")
    check_op(op, sample(0))
    check_invalid(op, sample(2, 2))
    for axis in ([0], [-1]):
        check_op(f"{op}V2", [[2, 1, 2], [0, 5, 0], [2, 1, 2]], axis)
    check_op(f"{op}V2", [3, 1, 3], no_ints())


def test_list_diff():
    check_op("ListDiff", [5, 1, 2, 5, 3], [1, 3, 7])
    check_op("ListDiff", ["a", "b"], ["b", "a"], out_idx="int64")


def test_bincount():
    values = [[1, 1, 7], [0, 3, 1]]
    check_each_type("Bincount", lambda dtype: [values, 5, sample(2, 3, dtype=dtype)])
    check_op("Bincount", values, 5, no_ints())
    check_op("Bincount", no_ints(), 2, sample(0))
    check_invalid("Bincount", [-1], 2, sample(0))
    check_invalid("Bincount", [1], -2, sample(0))
    for given in (values, values[0]):
        check_op("DenseBincount", given, 5, sample(*np.shape(given)))
        check_op("DenseBincount", given, 5, no_ints(), binary_output=True)
    check_invalid("DenseBincount", values, 5, sample(2))


def test_histogram():
    check_op("HistogramFixedWidth", sample(50), [-1.0, 1.5], 6)
    check_invalid("HistogramFixedWidth", sample(5), [1.0, 1.0], 6)


@pytest.mark.parametrize(
    "op", ["SegmentSum", "SegmentProd", "SegmentMean", "SegmentMax", "SegmentMin"]
)
def test_sorted_segments(op):
    check_each_type(op, lambda dtype: [sample(5, 2, dtype=dtype), [1, 1, 3, 3, 4]])
    check_op(op, sample(0, 2), no_ints())
    check_op(op, [1.0, 2.0, np.nan], [0, 1, 2])
    check_invalid(op, sample(3), [1, 0, 1])
    check_invalid(op, sample(2), [-1, 0])
    check_invalid(op, sample(3), [0, 0])


@pytest.mark.parametrize(
    "op", ["UnsortedSegmentSum", "UnsortedSegmentProd", "UnsortedSegmentMax", "UnsortedSegmentMin"]
)
def test_unsorted_segments(op):
    check_each_type(op, lambda t: [sample(2, 3, 2, dtype=t), [[2, 0, -1], [0, 2, 1]], 3])
    check_op(op, sample(2), [0, 0], 3)
    check_op(op, sample(3), 1, 2)
    check_op(op, sample(0, 2), no_ints(), 2)
    check_op(op, [-np.inf, np.inf], [0, 1], 2)
    check_invalid(op, sample(2), [0, 2], 2, match="not in")
    check_invalid(op, sample(2), [0, 0], -1)
    check_invalid(op, sample(3), [0, 0], 1)


def test_counted_segments(tf):
    """TensorFlow has only an XLA kernel for this op."""
    inputs = {"data": sample(5, 2), "segment_ids": [1, 1, 3, 3, 4], "num_segments": 7}
    compiled = tf.function(lambda: tf.raw_ops.SegmentSumV2(**inputs), jit_compile=True)
    (actual,) = OpCall("SegmentSumV2", *inputs.values()).in_tfhost()
    assert_matches(actual, compiled().numpy())
    with pytest.raises(errors.InvalidArgumentError, match="need 3 segments"):
        OpCall("SegmentSumV2", sample(2), [0, 2], 2).in_tfhost()
