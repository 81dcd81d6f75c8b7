"""Cast gives the same bits natively and on NumPy, and they are TensorFlow's."""

import ml_dtypes
import numpy as np
import pytest

from support.oracle import check_op

FLOATS = ["float16", ml_dtypes.bfloat16.__name__, "float32", "float64"]
INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
TYPES = ["bool", *INTEGERS, *FLOATS]


def samples(c, dtype):
    """Every value of a narrow type. Of a wide one, random bits and where results change."""
    dtype = np.dtype(dtype)
    if dtype.kind == "b":
        return np.array([False, True])
    if dtype.itemsize <= 2:
        return np.arange(256**dtype.itemsize, dtype=f"u{dtype.itemsize}").view(dtype)
    # Powers of two, and the ties of rounding to each float type.
    ties = 1 + np.array(
        [0, 2.0**-8, 3 * 2.0**-8, 2.0**-11, 3 * 2.0**-11, -(2.0**-12), 2.0**-24, 0.5]
    )
    edges = np.outer(2.0 ** np.arange(-27, 66), [*ties, *-ties]).ravel()
    with np.errstate(all="ignore"):
        edges = np.append(edges, [0, np.inf, -np.inf]).astype(dtype).view(f"u{dtype.itemsize}")
    noise = np.frombuffer(c.random.bytes(40_000 * dtype.itemsize), edges.dtype)
    return np.concatenate([edges - 1, edges, edges + 1, noise]).view(dtype)


@pytest.mark.native
@pytest.mark.parametrize("source", TYPES)
def test_agrees_with_numpy(exact, source):
    x = samples(exact, source)
    with np.errstate(invalid="ignore"):
        is_nan = np.isnan(x)
    for target in TYPES:
        assert exact.agree("Cast", x[~is_nan], DstT=target)
        for shape in [(), (0, 2), (1, 2)]:
            assert exact.agree("Cast", np.ones(shape, source), DstT=target)
        if target in FLOATS:  # Which NaN it becomes is not specified.
            (result,) = exact.native("Cast", x[is_nan], DstT=target)
            with np.errstate(invalid="ignore"):
                assert np.isnan(result).all()
        else:
            assert exact.agree("Cast", x[is_nan], DstT=target)


@pytest.mark.native
def test_floats_saturate_at_any_length(exact):
    for length in (1, 33):
        for cast in (exact.native, exact.reference):
            for value, target, expected in [
                (256.5, "uint8", 255),
                (-3, "uint8", 0),
                (32768, "int16", 32767),
            ]:
                (result,) = cast("Cast", np.full(length, value, np.float32), DstT=target)
                assert result.tolist() == [expected] * length


@pytest.mark.parametrize("source", FLOATS)
def test_floats_out_of_range_become_what_tensorflow_makes_them(source):
    values = [np.nan, np.inf, -np.inf, -1.5, -200, 300, -4e4, 3e9, -3e9, 5e9, 1e19, -1e19, 3e19]
    for target in INTEGERS:
        # TensorFlow's vector code for uint8 disagrees with itself on these, by source type.
        large = [] if target == "uint8" else [4e4, 7e4]
        with np.errstate(over="ignore"):
            # Whole vectors only: TensorFlow's scalar code wraps the rest.
            check_op("Cast", np.repeat(values + large, 64).astype(source), DstT=target)


def test_narrow_floats_round_twice_as_in_tensorflow():
    x = np.array([1 + 2**-11 + 2**-40, 1 + 2**-8 + 2**-40])
    for target in ("float16", "bfloat16"):
        check_op("Cast", x, DstT=target, tolerance=1e-9)
