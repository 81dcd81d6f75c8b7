"""The sparse, ragged, segment and counting kernels give the NumPy kernels' results and errors."""

import numpy as np
import pytest

from support.differential import ints

pytestmark = pytest.mark.native

TRIALS = 100
MOVED = ["?", "i2", "f4", "i8", "c16", object]
REAL = ["i4", "i8", "f4", "f8"]


def values(c, shape, dtype):
    """Whole numbers, whose sums are exact in any order."""
    if dtype is object:
        return c.texts(*shape)
    return np.asarray(c.random.integers(-3, 9, shape)).astype(dtype)


def damaged(c, array):
    """Now and then with a wrong element or shape."""
    array = np.array(array)
    if array.size and array.dtype.kind == "i" and c.chance(0.06):
        array.flat[c.int(0, array.size - 1)] = c.pick(-2, -1, 0, 1, 50)
    elif array.ndim and c.chance(0.02):
        return array[1:]
    return array


def sparse(c, dtype, low_rank=1, high_rank=3):
    shape = c.shape(low_rank, high_rank, 5)
    indices = np.argwhere(c.random.random(shape) < c.pick(0.1, 0.6))
    indices = c.random.permutation(indices) if c.chance(0.2) else indices
    return [damaged(c, x) for x in (indices, values(c, indices.shape[:1], dtype), np.int64(shape))]


def ragged(c, depth, dtype):
    levels, rows, index = [], c.int(0, 4), c.pick("i4", "i8")
    for _ in range(depth):
        levels.append(np.cumsum([0, *c.random.integers(0, 4, rows)], dtype=index))
        rows = levels[-1][-1]
    return levels, values(c, (rows, *c.pick((), (), c.shape(1, 2, 3))), dtype)


def mostly_valid(agree):
    assert sum(agree() for _ in range(TRIALS)) > TRIALS / 3


def test_sparse_to_dense(exact):
    def agree(c=exact):
        dtype, index = c.pick(*MOVED), c.pick("i4", "i8")
        indices, given, shape = sparse(c, dtype)
        indices = indices.ravel() if len(shape) == 1 and c.chance(0.5) else indices
        given, fill = (
            c.pick(given, values(c, (), dtype)),
            values(c, c.pick(*[()] * 20, (1,)), dtype),
        )
        inputs = indices.astype(index), shape.astype(index), given, fill
        return c.agree("SparseToDense", *inputs, validate_indices=c.chance(0.5))

    mostly_valid(agree)


def test_sparse_reshape(exact):
    def agree(c=exact):
        shape = np.int64(c.shape(1, 3, 5))
        indices = np.argwhere(c.random.random(shape) < 0.5)
        wanted = c.pick(shape, shape[::-1], [-1], [-1, shape[0]], [2, -1, 1], [-1, -1], [])
        return c.agree("SparseReshape", indices, shape, damaged(c, np.int64(wanted)))

    mostly_valid(agree)


def test_sparse_reorder(exact):
    mostly_valid(lambda: exact.agree("SparseReorder", *sparse(exact, exact.pick(*MOVED))))


def test_fill_empty_rows(exact):
    def agree(c=exact):
        dtype = c.pick(*MOVED)
        return c.agree("SparseFillEmptyRows", *sparse(c, dtype), values(c, (), dtype))

    mostly_valid(agree)


def test_sparse_product(exact):
    def agree(c=exact):
        indices, given, shape = sparse(c, "f4", 2, 2)
        flip_a, flip_b = c.chance(0.5), c.chance(0.5)
        b = values(c, (abs(shape[0 if flip_a else -1]), c.size(20)), "f4")
        inputs = indices, given, shape, b.T if flip_b else b
        return c.agree("SparseTensorDenseMatMul", *inputs, adjoint_a=flip_a, adjoint_b=flip_b)

    mostly_valid(agree)


def test_one_hot(exact):
    def agree(c=exact):
        dtype, indices = c.pick(*MOVED), values(c, c.shape(0, 3, 4), c.pick("u1", "i4", "i8"))
        on, off = values(c, (), dtype), values(c, c.pick(*[()] * 20, (1,)), dtype)
        return c.agree(
            "OneHot", indices, ints(c.int(-1, 7)), on, off, axis=c.pick(-1, c.int(-2, 3))
        )

    mostly_valid(agree)


def test_gather_nd(exact):
    def agree(c=exact):
        params = values(c, c.shape(1, 3, 4), c.pick(*MOVED))
        sizes = np.int64([*params.shape, 1][: c.int(0, params.ndim + c.chance(0.2))])
        indices = (c.random.random((*c.shape(0, 2, 4), len(sizes))) * sizes).astype(
            c.pick("i4", "i8")
        )
        return c.agree("GatherNd", params, damaged(c, indices))

    mostly_valid(agree)


def test_ragged_to_tensor(exact):
    def agree(c=exact):
        dtype = c.pick(*MOVED)
        levels, flat = ragged(c, c.int(1, 3), dtype)
        partitions, kinds = [], []
        for splits in levels:
            if c.chance(0.5):
                partitions.append(damaged(c, splits))
                kinds.append("ROW_SPLITS")
                continue
            if not kinds:
                partitions.append(np.array(len(splits) - 1, splits.dtype))
                kinds.append("FIRST_DIM_SIZE")
            ids = np.repeat(np.arange(len(splits) - 1, dtype=splits.dtype), np.diff(splits))
            partitions.append(damaged(c, ids))
            kinds.append("VALUE_ROWIDS")
        sizes = [c.pick(-1, c.int(0, 5)) for _ in range(len(levels) + 1)] + list(flat.shape[1:])
        shape = c.pick(np.array(-1), damaged(c, np.int64(sizes)))
        fill = values(c, flat.shape[c.int(1, flat.ndim) :], dtype)
        return c.agree(
            "RaggedTensorToTensor", shape, flat, fill, partitions, row_partition_types=kinds
        )

    mostly_valid(agree)


def test_ragged_to_sparse(exact):
    def agree(c=exact):
        levels, flat = ragged(c, c.int(1, 3), c.pick(*MOVED))
        return c.agree("RaggedTensorToSparse", [damaged(c, level) for level in levels], flat)

    mostly_valid(agree)


def test_ragged_gather(exact):
    def agree(c=exact):
        levels, flat = ragged(c, c.int(1, 3), c.pick(*MOVED))
        indices = damaged(c, c.random.integers(0, max(len(levels[0]) - 1, 1), c.shape(0, 3, 3)))
        rank = len(levels) + indices.ndim - 1 + c.chance(0.05)
        levels = [damaged(c, level) for level in levels]
        return c.agree("RaggedGather", levels, flat, indices, OUTPUT_RAGGED_RANK=rank)

    mostly_valid(agree)


def test_ragged_range(exact):
    def agree(c=exact):
        dtype, rows = c.pick("i4", "i8"), c.int(0, 4)
        bounds = [
            values(c, c.pick((), (rows,), (rows,), (rows + c.chance(0.2),)), dtype) for _ in "abc"
        ]
        return c.agree("RaggedRange", *bounds, Tsplits=c.pick("int32", "int64"))

    mostly_valid(agree)


def segmented(c, dtype):
    rows = c.pick(c.int(0, 9), c.int(0, 9), 900)
    data = values(c, (rows, *c.pick(c.shape(0, 2, 5), (40,))), dtype)
    if data.size and data.dtype.kind == "f" and c.chance(0.2):
        data.flat[c.int(0, data.size - 1)] = c.pick(np.nan, np.inf, -np.inf)
    return data, np.sort(c.random.integers(0, 7, rows)).astype(c.pick("i4", "i8"))


@pytest.mark.parametrize("kind", ["Sum", "Mean", "Max", "Min"])
def test_sorted_segments(exact, kind):
    def agree(c=exact):
        data, ids = segmented(c, "f4" if kind == "Mean" else c.pick(*REAL))
        return c.agree(f"Segment{kind}", data, damaged(c, ids))

    mostly_valid(agree)


@pytest.mark.parametrize("kind", ["Sum", "Max", "Min"])
def test_unsorted_segments(exact, kind):
    def agree(c=exact):
        data, ids = segmented(c, c.pick(*REAL))
        ids = damaged(c, c.random.integers(-1, 7, data.shape[: c.int(0, 2)]).astype(ids.dtype))
        return c.agree(f"UnsortedSegment{kind}", data, ids, ints(c.pick(7, 7, 9, 3, -1)))

    mostly_valid(agree)


@pytest.mark.parametrize("kind", ["Sum", "Mean", "SqrtN"])
def test_sparse_segments(exact, kind):
    def agree(c=exact):
        data, ids = segmented(c, "f4")
        indices = damaged(c, c.random.integers(0, len(data) or 1, len(ids)))
        count = [ints(c.pick(7, 9, 3))] * c.chance(0.5)
        op = f"SparseSegment{kind}{'WithNumSegments' * len(count)}"
        return c.or_both_refuse(op, data, indices, damaged(c, ids), *count)

    mostly_valid(agree)


@pytest.mark.parametrize("op", ["Bincount", "DenseBincount", "RaggedBincount", "SparseBincount"])
def test_bin_counts(exact, op):
    def agree(c=exact):
        index = "i4" if op == "Bincount" else c.pick("i4", "i8")
        if op == "SparseBincount":
            indices, given, shape = sparse(c, index)
            before, after = [indices], [shape]
        elif op == "RaggedBincount":
            (splits,), given = ragged(c, 1, index)
            given, before, after = given, [damaged(c, splits.astype("i8"))], []
        else:
            given, before, after = values(c, c.shape(0, 2 + c.chance(0.2)), index), [], []
        weights = damaged(c, values(c, c.pick((0,), given.shape), c.pick(*REAL)))
        inputs = *before, damaged(c, abs(given)), *after, np.array(c.int(-1, 9), index), weights
        return c.agree(
            op, *inputs, **({} if op == "Bincount" else {"binary_output": c.chance(0.3)})
        )

    mostly_valid(agree)


def test_cumsum(exact):
    def agree(c=exact):
        x = values(c, c.pick(c.shape(0, 3), c.shape(1, 3), (30, 50, 40)), c.pick(*REAL))
        if x.dtype.kind == "i" and c.chance(0.2):
            x = np.asarray(x | np.iinfo(x.dtype).min)
        attrs = {"exclusive": c.chance(0.5), "reverse": c.chance(0.5)}
        return c.agree("Cumsum", x, ints(c.int(-2, 2)), **attrs)

    mostly_valid(agree)


def test_where(exact):
    c = exact
    for _ in range(TRIALS):
        assert c.agree("Where", values(c, c.shape(0, 4), c.pick("?", "u1", "f2", *REAL)))


@pytest.mark.parametrize("op", ["Unique", "UniqueWithCounts"])
def test_unique(exact, op):
    def agree(c=exact):
        x = values(c, c.shape(1, 1 + c.chance(0.2), 70), c.pick("i4", "i8", object))
        return c.agree(op, x, out_idx=c.pick("int32", "int64"))

    mostly_valid(agree)


def test_bucketize(exact):
    c = exact
    for _ in range(TRIALS):
        x = c.pick(values(c, c.shape(0, 2, 60), c.pick(*REAL)), c.floats(*c.shape(0, 2), special=1))
        boundaries = sorted(c.int(-6, 12) / 2 for _ in range(c.int(0, 9)))
        assert c.agree("Bucketize", x, boundaries=boundaries)
