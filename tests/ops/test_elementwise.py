import math

import numpy as np
import pytest

from support.operands import EDGE_FLOATS, FLOATS, INTEGERS, NUMBERS, check_each_type, sample
from support.oracle import OpCall, check_invalid, check_op
from tfhost.graph import dtypes

# fmt: off
UNARY = [
    "Abs", "Acos", "Acosh", "Asin", "Asinh", "Atan", "Atanh", "Ceil", "Cos", "Cosh", "Digamma",
    "Erf", "Erfc", "Erfinv", "Exp", "Expm1", "Floor", "Inv", "IsFinite", "IsInf", "IsNan", "Lgamma",
    "Log", "Log1p", "Ndtri", "Neg", "Reciprocal", "Rint", "Round", "Rsqrt", "Sigmoid", "Sign",
    "Sin", "Sinh", "Sqrt", "Square", "Tan", "Tanh",
]
BINARY = [
    "Add", "AddV2", "Atan2", "Div", "DivNoNan", "Equal", "FloorDiv", "FloorMod", "Greater",
    "GreaterEqual", "Less", "LessEqual", "Maximum", "Minimum", "Mod", "Mul", "MulNoNan",
    "NextAfter", "NotEqual", "RealDiv", "SquaredDifference", "Sub", "TruncateDiv", "TruncateMod",
    "Xdivy", "Xlog1py", "Xlogy",
]
# fmt: on
BITWISE = ["BitwiseAnd", "BitwiseOr", "BitwiseXor", "LeftShift", "RightShift"]


def pair(dtype):
    return sample(3, 1, 5, dtype=dtype), sample(4, 5, dtype=dtype)


@pytest.mark.parametrize("op", UNARY)
def test_unary(op):
    check_each_type(op, lambda dtype: [sample(3, 7, dtype=dtype)])
    check_op(op, EDGE_FLOATS)
    check_op(op, 0.25)
    check_op(op, sample(0, 3))


@pytest.mark.parametrize("op", BINARY)
def test_binary(op):
    check_each_type(op, pair)
    check_op(op, EDGE_FLOATS[:, None], EDGE_FLOATS)
    check_op(op, 3.0, 2.0)
    check_op(op, sample(0, 3), sample(3))
    check_invalid(op, sample(2, 3), sample(2))


def test_pow():
    check_each_type(
        "Pow", lambda dtype: [pair(dtype)[0], np.abs(pair(dtype)[1]).astype(dtype)], among=NUMBERS
    )
    check_op("Pow", EDGE_FLOATS[:, None], EDGE_FLOATS)
    for exponent in (2.0, 3.0, 0.5):
        check_op("Pow", sample(9), exponent)
    check_invalid("Pow", [2, 3], [1, -1])


@pytest.mark.parametrize("op", ["Div", "FloorDiv", "FloorMod", "Mod", "TruncateDiv", "TruncateMod"])
def test_integer_division(op):
    check_op(op, np.array([2**62 + 1, -(2**62) - 1]), np.array([[3], [-3], [1]]))
    check_invalid(op, [1, 2], [1, 0], match="division by zero")


def test_floor_division_floors_the_rounded_quotient():
    check_op("FloorDiv", np.float64(1), np.float64(0.1))


@pytest.mark.parametrize("op", ["AddV2", "Sub", "Mul"])
def test_integers_wrap_around(op):
    check_op(op, [2**31 - 1, -(2**31)], [[5], [-5]])


@pytest.mark.parametrize("op", BITWISE)
def test_bitwise(op):
    check_each_type(op, pair)
    check_op(op, [[-77], [77]], [-1, 0, 31, 32, 100])


@pytest.mark.parametrize("op", ["Invert", "PopulationCount"])
def test_unary_bitwise(op):
    check_each_type(op, lambda dtype: [sample(9, dtype=dtype)])


def test_logic():
    check_op("LogicalAnd", *pair("bool"))
    check_op("LogicalOr", *pair("bool"))
    check_op("LogicalNot", [True, False])
    check_op("ApproximateEqual", [1.0, 2.0, np.nan], [1.000001, 2.1, np.nan])


@pytest.mark.parametrize("op", ["Equal", "NotEqual"])
def test_equality_of_shapes_that_do_not_broadcast(op):
    check_op(op, [1, 2, 3], [1, 2], incompatible_shape_error=False)
    check_op(op, [1, 2, 3], [1], incompatible_shape_error=False)
    check_op(op, "a", "a")


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_distribution_functions(dtype):
    sizes = np.array([0.01, 0.5, 1, 3, 24, 26, 70], dtype)
    for op in ("BesselI0", "BesselI0e"):
        for x in (*sizes, -sizes[:3]):
            check_op(op, x)
    for op in ("Igamma", "Igammac"):
        check_op(op, sizes[:, None], np.array([*sizes, 0, -1, np.nan], dtype), tolerance=1e-4)
    a, b, x = np.meshgrid(sizes, sizes, np.array([0, 0.1, 0.5, 0.9, 1, 2], dtype))
    check_op("Betainc", a, b, x, tolerance=1e-4 if dtype == "float32" else None)


@pytest.mark.parametrize(("op", "exact"), [("Erf", math.erf), ("Erfc", math.erfc)])
def test_error_functions_keep_their_relative_accuracy(op, exact):
    x = np.concatenate([np.linspace(-9, 9, 70_001), np.geomspace(1e-30, 1, 99)]).astype(np.float32)
    (result,) = OpCall(op, x).in_tfhost()
    expected = np.array([exact(value) for value in x.tolist()])
    # The rounding of x itself grows by x^2 in the tail of erfc.
    allowed = 5e-7 + (6e-8 * x * x if op == "Erfc" else 0)
    assert (np.abs(result - expected) <= allowed * np.abs(expected)).all()


@pytest.mark.parametrize(
    "op", ["InvGrad", "ReciprocalGrad", "RsqrtGrad", "SigmoidGrad", "SqrtGrad", "TanhGrad"]
)
def test_derivatives_from_results(op):
    check_each_type(op, lambda dtype: [sample(8, dtype=dtype), sample(8, dtype=dtype, salt=1)])
    check_invalid(op, sample(3), sample(4))


def test_add_n():
    check_each_type("AddN", lambda dtype: [[sample(2, 3, dtype=dtype, salt=i) for i in range(3)]])
    check_op("AddN", [1.5])
    check_invalid("AddN", [sample(2, 3), sample(3)])


def test_clip_by_value():
    check_each_type(
        "ClipByValue",
        lambda dtype: [sample(9, dtype=dtype, salt=i) for i in range(3)],
        among=FLOATS + INTEGERS,
    )
    check_op("ClipByValue", EDGE_FLOATS, -1.0, 2.0)
    check_invalid("ClipByValue", sample(2, 3), sample(3), 1.0)


@pytest.mark.parametrize("op", ["Select", "SelectV2"])
@pytest.mark.parametrize("condition", [(), (3,), (3, 3)])
def test_select(op, condition):
    chosen = sample(*condition, dtype="bool", salt=2)
    check_each_type(op, lambda t: [chosen, sample(3, 3, dtype=t), sample(3, 3, dtype=t, salt=1)])


def test_only_select_v2_broadcasts():
    inputs = sample(2, 1, dtype="bool"), sample(3), 1.0
    check_op("SelectV2", *inputs)
    check_invalid("Select", *inputs)
    check_invalid("Select", [True, False, True], sample(2, 3), sample(2, 3))


@pytest.mark.parametrize("op", ["CheckNumerics", "CheckNumericsV2"])
def test_check_numerics(op):
    check_each_type(op, lambda dtype: [sample(4, dtype=dtype)], message="m")
    check_invalid(op, [1.0, np.nan], message="loss", match="loss.*NaN")
    check_invalid(op, [1.0, np.inf], message="loss", match="loss.*Inf")


@pytest.mark.parametrize("target", [*NUMBERS, "bool"])
def test_cast(target):
    def operand(dtype):
        values = sample(12, dtype=dtype)
        if dtypes.as_dtype(dtype).kind not in "fc":
            return [values]
        # A negative float has no defined unsigned value.
        return [(3 * (np.abs(values) if target[0] == "u" else values)).astype(values.dtype)]

    check_each_type("Cast", operand, among=[*NUMBERS, "bool"], DstT=target)


def test_cast_edge_cases():
    for target in ("bool", "float16", "bfloat16", "int32", "int64"):
        check_op("Cast", EDGE_FLOATS, DstT=target)
    check_op("Cast", [300, -300], DstT="uint8")
    check_op("Cast", [1j, 0j, 1 + 0j], DstT="bool")
    check_op("Cast", sample(40), DstT="bfloat16", Truncate=True, tolerance=1e-9)
    check_op("Cast", sample(40, dtype="float64"), DstT="float32", Truncate=True, tolerance=1e-12)
    check_invalid("Cast", ["1"], DstT="int32")


def test_bitcast():
    check_op("Bitcast", sample(2, 3), type="int32")
    check_op("Bitcast", sample(2, 3), type="uint8")
    check_op("Bitcast", 1.0, type="uint8")
    check_op("Bitcast", sample(3, 4, dtype="uint8"), type="int32")
    check_op("Bitcast", sample(0, 2), type="complex64")
    check_invalid("Bitcast", sample(3, 3, dtype="uint8"), type="int32")


@pytest.mark.parametrize(("whole", "part"), [("complex64", "float32"), ("complex128", "float64")])
def test_complex_parts(whole, part):
    for op in ("Real", "Imag", "Angle", "ComplexAbs"):
        check_op(op, sample(2, 3, dtype=whole), Tout=part)
        check_op(op, sample(dtype=whole), Tout=part)
    check_op("Conj", sample(2, 3, dtype=whole))
    check_op("Complex", *pair(part), Tout=whole)
