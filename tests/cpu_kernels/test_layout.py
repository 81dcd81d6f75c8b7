"""The kernels that move data give what the NumPy ones do, and refuse what they refuse."""

import ml_dtypes
import numpy as np
import pytest

from support.differential import ints
from support.native import graph_of, ops_called
from tfhost.graph import make_node

pytestmark = pytest.mark.native

TRIALS = 150
PLAIN_TYPES = [
    *["?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8", "c8", "c16"],
    ml_dtypes.bfloat16,
]


def tensor(c, shape, dtype=None):
    """Of random bytes, so that any byte in the wrong place shows."""
    dtype = np.dtype(dtype or c.pick(*PLAIN_TYPES))
    size = np.prod(shape, dtype=int) * dtype.itemsize
    data = c.random.integers(0, 2 if dtype.kind == "b" else 120, size, np.uint8)
    return data.view(dtype).reshape(shape)


def mask(c, shape):
    return tensor(c, shape, bool)


def broadcastable(c, shape):
    own = shape[c.pick(0, 0, c.int(0, len(shape))) :]
    return c.pick(own, [c.pick(size, 1) for size in own], own, (2,))


def axis_of(c, rank):
    return c.int(-rank - 1, rank) if c.chance(0.1) or not rank else c.int(-rank, rank - 1)


def reshape(c):
    shape = c.shape(0, 4)
    sizes = [*c.random.permutation(shape), *c.pick([], [1], [-1], [2])]
    if sizes and c.chance(0.5):
        sizes[c.int(0, len(sizes) - 1)] = c.pick(-1, -1, -1, -2)
    return "Reshape", (tensor(c, shape), ints(sizes)), {}


def expand_dims(c):
    shape = c.shape(0, 4)
    return "ExpandDims", (tensor(c, shape), ints(axis_of(c, len(shape) + 1))), {}


def squeeze(c):
    shape = c.shape(0, 4, 2)
    axes = [axis_of(c, len(shape)) for _ in range(c.int(0, 1))]
    return "Squeeze", (tensor(c, shape),), {"squeeze_dims": axes}


def shape(c):
    x, attrs = tensor(c, c.shape(0, 4)), {"out_type": c.pick("int32", "int64")}
    several = [x, tensor(c, c.shape(0, 4), x.dtype)]
    return c.pick(
        ("Shape", (x,), attrs),
        ("Size", (x,), attrs),
        ("Rank", (x,), {}),
        ("ShapeN", (several,), attrs),
    )


def fill(c):
    return "Fill", (ints([*c.shape(0, 3, 40), *c.pick([], [], [], [-1])]), tensor(c, ())), {}


def transpose(c):
    shape = c.pick(c.shape(0, 5), c.shape(2, 3, 70), (300, 200))
    axes = c.random.permutation(len(shape))
    if len(shape) and c.chance(0.1):
        axes[0] = c.int(0, len(shape))
    return "Transpose", (tensor(c, shape), ints(axes)), {}


def pad(c):
    x = tensor(c, c.pick(c.shape(1, 4), (2, 60, 50, 9)))
    amounts = ints([[c.pick(0, 0, 1, 3) for _ in "ab"] for _ in x.shape]) - c.chance(0.05)
    if c.chance(0.5):
        return "Pad", (x, amounts), {}
    return "PadV2", (x, amounts, tensor(c, (), x.dtype)), {}


def concat(c):
    first = tensor(c, c.pick(c.shape(1, 4), (3, 9000)))
    axis = c.int(-first.ndim, first.ndim - 1)
    parts = [first]
    for _ in range(c.int(1, 3)):
        shape = list(first.shape)
        shape[axis if c.chance(0.95) else 0] = c.int(0, 5)
        parts.append(tensor(c, shape, first.dtype))
    return "ConcatV2", (parts, ints(axis)), {}


def pack(c):
    first = tensor(c, c.shape(0, 3))
    parts = [tensor(c, first.shape, first.dtype) for _ in range(c.int(1, 3))]
    parts += [tensor(c, (2, 2), first.dtype)] if c.chance(0.1) else []
    return "Pack", (parts,), {"axis": axis_of(c, first.ndim + 1)}


def unpack(c):
    shape = c.shape(1, 4)
    axis = c.int(-len(shape), len(shape) - 1)
    return "Unpack", (tensor(c, shape),), {"axis": axis, "num": shape[axis] + c.chance(0.1) or 1}


def split(c):
    shape = c.shape(1, 4, 8)
    return "Split", (ints(axis_of(c, len(shape))), tensor(c, shape)), {"num_split": c.int(1, 2)}


def split_v(c):
    sizes = [c.int(0, 4) for _ in range(c.int(1, 4))]
    before, after = c.shape(0, 2), c.shape(0, 2)
    x = tensor(c, (*before, sum(sizes), *after))
    for _ in range(c.int(0, 2)):
        sizes[c.int(0, len(sizes) - 1)] = c.pick(-1, -1, -1, -2, 9)
    return "SplitV", (x, ints(sizes), ints(len(before))), {"num_split": len(sizes)}


def slice_(c):
    shape = c.shape(0, 4)
    begin = [c.int(0, size) for size in shape]
    sizes = [
        c.pick(-1, c.int(0, size - start)) + 2 * c.chance(0.05)
        for size, start in zip(shape, begin, strict=True)
    ]
    return "Slice", (tensor(c, shape), ints(begin), ints(sizes)), {}


def strided_slice(c):
    shape = c.shape(0, 4, 9)
    count = c.int(0, len(shape) + 1)
    extreme = np.iinfo(np.int64)
    begin, end = (
        np.array([c.pick(0, c.int(-9, 9), c.int(-3, 3), extreme.min) for _ in range(count)], int)
        for _ in "be"
    )
    steps = np.array([c.pick(1, 1, 1, 2, -1, -3, extreme.max) for _ in range(count)], int)
    masks = {
        f"{name}_mask": c.int(0, 31) if c.chance(probability) else 0
        for name, probability in [
            ("begin", 0.6),
            ("end", 0.8),
            ("new_axis", 0.3),
            ("shrink_axis", 0.3),
        ]
    }
    masks["ellipsis_mask"] = c.pick(0, 0, 1, 2, 4)
    return "StridedSlice", (tensor(c, shape), begin, end, steps), masks


def gather(c):
    shape = c.shape(1, 4)
    axis = c.int(-len(shape), len(shape) - 1)
    indices = c.random.integers(-c.chance(0.1), shape[axis] + c.chance(0.1) or 1, c.shape(0, 2))
    indices = np.asarray(indices, c.pick(np.int32, np.int64))
    if axis == 0 and c.chance(0.5):
        return "Gather", (tensor(c, shape), indices), {}
    return "GatherV2", (tensor(c, shape), indices, ints(axis)), {}


def batched_gather(c):
    shape = c.pick(c.shape(1, 4), (3, 40, 50, 2))
    axis = c.int(0, len(shape) - 1)
    batch, picked = c.int(0, axis), c.pick(c.shape(0, 2), (70,))
    indices = ints(c.random.integers(0, shape[axis] or 1, (*shape[:batch], *picked)))
    batch_dims = c.pick(batch, batch, batch - indices.ndim, c.int(-5, 5))
    return "GatherV2", (tensor(c, shape), indices, ints(axis)), {"batch_dims": batch_dims}


def like(c):
    return c.pick("ZerosLike", "OnesLike"), (tensor(c, c.shape(0, 3, 50)),), {}


def broadcast_to(c):
    shape = c.pick(c.shape(0, 5), (40, 3, 500))
    sizes = ints(shape) - 2 * c.chance(0.05)
    return "BroadcastTo", (tensor(c, broadcastable(c, shape)), sizes), {}


def tile(c):
    shape = c.pick(c.shape(0, 4), (70, 90))
    counts = [c.pick(1, 1, 2, 3, c.int(-1, 5)) for _ in range(len(shape) + c.chance(0.05))]
    return "Tile", (tensor(c, shape), np.array(counts, c.pick("i4", "i8"))), {}


def reverse(c):
    shape = c.pick(c.shape(0, 4), (200, 300))
    axes = [axis_of(c, len(shape)) for _ in range(c.int(0, 2))]
    return "ReverseV2", (tensor(c, shape), ints(axes)), {}


def select(c):
    t = tensor(c, c.pick(c.shape(0, 4), (200, 300)))
    e = tensor(c, t.shape if c.chance(0.95) else (2,), t.dtype)
    return "Select", (mask(c, c.pick((), t.shape, t.shape[:1], t.shape[-1:])), t, e), {}


def select_v2(c):
    shape = c.pick(c.shape(0, 5), (41, 3, 501))
    t = tensor(c, broadcastable(c, shape))
    e = tensor(c, broadcastable(c, shape), t.dtype)
    return "SelectV2", (mask(c, broadcastable(c, shape)), t, e), {}


def box(c):
    x = tensor(c, c.pick(c.shape(0, 4), (200, 300)))
    dtype = c.pick("i4", "i8")
    extreme = np.iinfo(dtype)
    starts = [
        c.pick(0, 1, c.int(-9, 9), extreme.min, extreme.max) for _ in range(x.ndim + c.chance(0.05))
    ]
    sizes = [c.pick(size, 1, c.int(0, size + 1)) for size in x.shape] + [1] * c.chance(0.05)
    return x, np.array(starts, dtype), np.array(sizes, dtype)


def dynamic_slice(c):
    x, starts, sizes = box(c)
    return "XlaDynamicSlice", (x, starts, sizes - c.chance(0.1)), {}


def dynamic_update_slice(c):
    x, starts, sizes = box(c)
    return "XlaDynamicUpdateSlice", (x, tensor(c, sizes, x.dtype), starts), {}


def segment_sum(c):
    """Of small whole numbers, whose sums are exact in any order."""
    rows = c.pick(0, 1, 4, 9)
    data = c.random.integers(-9, 9, (rows, *c.pick((), (3,), (2, 0), (2, 5)))).astype(np.float32)
    ids = c.random.integers(-int(c.chance(0.1)), 4, rows + c.chance(0.1), np.int32)
    ids = ids if c.chance(0.1) else np.sort(ids)
    return "SegmentSumV2", (data, ids, np.array(c.pick(-1, 3, 4, 6), np.int32)), {}


@pytest.mark.parametrize(
    "draw",
    [
        *(reshape, expand_dims, squeeze, shape, fill, transpose, pad, concat, pack, unpack),
        *(split, split_v, slice_, strided_slice, gather, batched_gather, like, broadcast_to, tile),
        *(reverse, select, select_v2, dynamic_slice, dynamic_update_slice, segment_sum),
    ],
)
def test_agrees_with_numpy(exact, draw):
    valid = 0
    for _ in range(TRIALS):
        op, inputs, attrs = draw(exact)
        valid += exact.agree(op, *inputs, **attrs)
    assert valid > TRIALS / 3


@pytest.mark.parametrize("size", [2**20, 2**31, 2**62, 2**63 - 1])
def test_a_huge_result_is_refused(exact, size):
    x, sizes = np.ones((4, 4), np.complex128), np.array([size, size])
    assert not exact.agree("Tile", x, sizes)
    assert not exact.agree("BroadcastTo", x[:1, :1], sizes)
    assert not exact.agree("Fill", sizes, x[0, 0, ...])


def test_tile_takes_the_highest_rank(exact):
    assert exact.agree("Tile", tensor(exact, (2, *[1] * 62, 3)), ints([2, 3, *[1] * 61, 2]))


@pytest.mark.parametrize("fetches", [["updated"], ["updated", "cache"]])
def test_an_update_in_place_changes_nothing_that_is_still_read(host, fetches):
    graph = graph_of(
        make_node("Placeholder", "row", dtype="float32"),
        make_node("Placeholder", "at", dtype="int32"),
        make_node("Neg", "cache", ["x"], T="float32"),
        make_node(
            "XlaDynamicUpdateSlice",
            "updated",
            ["cache", "row", "at"],
            T="float32",
            Tindices="int32",
        ),
    )
    x = np.ones((3, 2), np.float32)
    session, feeds = host.session(graph), {"x": x, "row": 5 * x[:1], "at": ints([1, 0])}
    expected = [[[-1, -1], [5, 5], [-1, -1]], [[-1, -1]] * 3]
    assert [y.tolist() for y in session.run(fetches, feeds)] == expected[: len(fetches)]
    assert "XlaDynamicUpdateSlice" in ops_called(session, fetches, feeds)
