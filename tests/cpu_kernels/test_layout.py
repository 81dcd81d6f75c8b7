"""The kernels that move data give what the NumPy ones do, and refuse what they refuse."""

import numpy as np
import pytest

from support.differential import ints

pytestmark = pytest.mark.native

TRIALS = 150


def tensor(c, shape, dtype=None):
    dtype = dtype or c.pick(np.float32, np.int32, np.int64)
    return np.arange(1, 1 + np.prod(shape, dtype=int)).reshape(shape).astype(dtype)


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
    return "Shape", (tensor(c, c.shape(0, 4)),), {"out_type": c.pick("int32", "int64")}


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
    return "PadV2", (x, amounts, np.array(-7, x.dtype)), {}


def concat(c):
    first = tensor(c, c.pick(c.shape(1, 4), (3, 9000)))
    axis = c.int(-first.ndim, first.ndim - 1)
    parts = [first]
    for _ in range(c.int(1, 3)):
        shape = list(first.shape)
        shape[axis if c.chance(0.95) else 0] = c.int(0, 5)
        parts.append(-tensor(c, shape, first.dtype))
    return "ConcatV2", (parts, ints(axis)), {}


def pack(c):
    first = tensor(c, c.shape(0, 3))
    parts = [np.asarray(first * factor) for factor in range(1, c.int(2, 4))]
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
    return "GatherV2", (tensor(c, shape), indices, ints(axis)), {}


@pytest.mark.parametrize(
    "draw",
    [
        *(reshape, expand_dims, squeeze, shape, fill, transpose, pad, concat, pack, unpack),
        *(split, split_v, slice_, strided_slice, gather),
    ],
)
def test_agrees_with_numpy(compare_once, draw):
    valid = 0
    for _ in range(TRIALS):
        op, inputs, attrs = draw(compare_once)
        valid += compare_once.or_both_refuse(op, *inputs, tolerance=0, **attrs)
    assert valid > TRIALS / 3
