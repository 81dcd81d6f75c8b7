"""Integer arithmetic, logic, ranges and searches give the NumPy kernels' bits and errors."""

import ml_dtypes
import numpy as np
import pytest

from support.differential import ints

pytestmark = pytest.mark.native

TRIALS = 60


def values(c, shape, dtype):
    """Small, so that many are equal, with some at the ends of the type's range."""
    dtype = np.dtype(dtype)
    if dtype.kind == "b":
        return np.asarray(c.random.random(shape) < c.pick(0.02, 0.5, 0.98))
    if dtype.kind in "iu":
        ends = [np.iinfo(dtype).min, np.iinfo(dtype).max]
    else:
        ends = [ml_dtypes.finfo(dtype).min, ml_dtypes.finfo(dtype).max, np.nan, np.inf, -np.inf]
    small = np.array([-7, -2, -1, 1, 2, 3, *[0] * c.chance(0.2)]).astype(dtype)
    ends = np.array(ends, dtype)
    return np.asarray(c.random.choice(np.concatenate([ends, c.pick(small, small, ends)]), shape))


def operands(c, dtype):
    shape = c.pick(c.shape(0, 5), c.shape(0, 2), (41, 3, 301))
    for _ in "xy":
        own = shape[c.pick(0, 0, c.int(0, len(shape))) :]
        yield values(c, c.pick(own, own, [c.pick(size, 1) for size in own], (2,)), dtype)


def taking(dtypes, ops):
    return [(op, dtype) for op in ops.split() for dtype in dtypes.split()]


@pytest.mark.parametrize(
    ("op", "dtype"),
    taking("i4 i8", "Add AddV2 Sub Mul FloorDiv FloorMod Maximum Minimum")
    + taking("i4 i8 f4", "Less LessEqual Greater GreaterEqual Equal NotEqual")
    + taking("?", "LogicalAnd LogicalOr"),
)
def test_binary_ops(exact, op, dtype):
    assert sum(exact.agree(op, *operands(exact, dtype)) for _ in range(TRIALS)) > TRIALS / 3


@pytest.mark.parametrize(("op", "dtype"), taking("i4 i8", "FloorDiv FloorMod"))
def test_division_by_one_number(exact, op, dtype):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    random = np.random.default_rng(0).integers(low, high, 200, dtype)
    near_powers = {2**n + d for n in range(high.bit_length() + 1) for d in (-1, 0, 1)}
    for divisor in sorted(d for d in {-1, -7, 10, 641, *near_powers} if d and d <= high):
        last = high - high % abs(divisor)
        edges = np.array([low, high, 0, -1, last, last - 1, -last, -last - 1], dtype)
        assert exact.agree(op, np.concatenate([edges, random]), np.array(divisor, dtype))


@pytest.mark.parametrize(("op", "dtype"), taking("i4 i8", "Neg Abs") + taking("?", "LogicalNot"))
def test_unary_ops(exact, op, dtype):
    for _ in range(TRIALS):
        assert exact.agree(op, values(exact, exact.shape(0, 3, 20), dtype))


@pytest.mark.parametrize(
    ("op", "dtype"), taking("i4 i8", "Sum Prod Max Min") + taking("?", "All Any")
)
def test_reductions(exact, op, dtype):
    c, valid = exact, 0
    for _ in range(TRIALS):
        shape = c.pick(c.shape(0, 5), c.shape(1, 2, 300))
        axes = [axis - c.pick(0, len(shape)) for axis in range(len(shape)) if c.chance(0.5)]
        axes += [c.int(-6, 6)] if c.chance(0.1) else []
        valid += c.agree(op, values(c, shape, dtype), ints(axes), keep_dims=c.chance(0.5))
    assert valid > TRIALS / 2


@pytest.mark.parametrize("op", ["ArgMax", "ArgMin"])
@pytest.mark.parametrize(
    "dtype",
    ["?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8", ml_dtypes.bfloat16],
)
def test_searches(exact, op, dtype):
    c, valid = exact, 0
    for _ in range(TRIALS):
        x = values(c, c.pick(c.shape(0, 4), c.shape(1, 3), (9, 50, 80)), dtype)
        axis = ints(c.int(-x.ndim, x.ndim - 1) if x.ndim and c.chance(0.9) else c.int(-5, 5))
        narrow = ["int16", "uint16"] if op == "ArgMax" else []
        valid += c.agree(op, x, axis, output_type=c.pick("int32", "int64", *narrow))
    assert valid > TRIALS / 2


@pytest.mark.parametrize("dtype", ["i4", "i8", "f4", "f8"])
def test_range(exact, dtype):
    c, valid = exact, 0
    for _ in range(200):
        scale = c.pick(1, 0.1, 0.7) if dtype[0] == "f" else 1
        bounds = c.int(-20, 20), c.int(-300, 300), c.int(-4, 4)
        shapes = [(2,) if c.chance(0.02) else c.pick((), (), (1,)) for _ in bounds]
        valid += c.agree(
            "Range", *(np.full(s, b * scale, dtype) for s, b in zip(shapes, bounds, strict=True))
        )
    assert valid > 50


@pytest.mark.parametrize(
    ("dtype", "bounds", "is_valid"),
    [
        ("i4", (-(2**31), 2**31 - 1, 2**30), True),
        ("i8", (2**63 - 1, -(2**63), -(2**63)), True),
        ("i8", (-(2**63), 2**63 - 1, 1), False),
        ("i8", (0, 2**62, 1), False),
        ("i8", (0, 2**40, 1), False),
        ("f4", (0, 1, np.inf), True),
        ("f4", (0, np.inf, 1), False),
        ("f4", (0, 1, 1e-30), False),
        ("f8", (np.nan, 1, 1), False),
        ("f8", (0, 1, np.nan), False),
    ],
)
def test_range_at_the_limits(exact, dtype, bounds, is_valid):
    assert exact.agree("Range", *(np.array(bound, dtype) for bound in bounds)) == is_valid
