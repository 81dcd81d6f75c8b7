"""Algebra, constants, shapes, duplicates and layout: what each takes out, and what it must not."""

import numpy as np
import pytest

from support.builder import Builder, normal, ops, optimized, run_in_tensorflow, weight_bytes
from support.oracle import assert_matches
from tfhost.execute import Session
from tfhost.graph import Ref, serialize_graph

SPECIAL = np.float32([[np.nan, np.inf, -np.inf], [-0.0, 1, 3e38]])


def check(host, build, x=SPECIAL, shape=(None, 3), **options):
    """The ops that are left of `build(b, x)`, but for constants and the input and output."""
    b = Builder()
    b.Identity(build(b, b.input("x", shape, x.dtype)), name="y")
    left = ops(optimized(host, b, {"x": x}, **options))
    return sorted(op for op in left.elements() if op not in ("Placeholder", "Const", "Identity"))


def ones(*shape):
    return np.ones(shape, np.float32)


@pytest.mark.parametrize(
    ("build", "left"),
    [
        (lambda b, x: b.Mul(1.0, x), []),
        (lambda b, x: b.RealDiv(b.Mul(x, ones(1, 3)), ones(3)), []),
        (lambda b, x: b.Sub(b.AddV2(0.0, x), 0.0), []),
        (lambda b, x: b.BiasAdd(x, 0 * ones(3)), []),
        (lambda b, x: b.Neg(b.Neg(x)), []),
        (lambda b, x: b.Relu(b.Relu(x)), ["Relu"]),
        (lambda b, x: b.AddV2(b.Neg(b.Exp(x)), x), ["Exp", "Sub"]),
        (lambda b, x: b.Cast(b.Cast(x, DstT="float64"), DstT="float32"), []),
        (lambda b, x: b.SelectV2(True, x, 0.0), []),
        (lambda b, x: b.Transpose(b.Transpose(x, [1, 0]), [1, 0]), []),
        (lambda b, x: b.Transpose(b.Tanh(b.Transpose(x, [1, 0])), [1, 0]), ["Tanh"]),
        (lambda b, x: b.MatMul(b.Transpose(x, [1, 0]), x), ["MatMul"]),
        (lambda b, x: b.Reshape(b.Reshape(x, [-1]), [-1, 3]), []),
        (lambda b, x: b.Reshape(b.ExpandDims(x, 0), [3, -1]), ["Reshape"]),
        (lambda b, x: b.Reshape(b.Tanh(x), b.Shape(x)), ["Tanh"]),
        (lambda b, x: b.Tile(b.Pad(x, np.zeros((2, 2), np.int32)), [1, 1]), []),
        (lambda b, x: b.AddV2(b.Mul(x, 2.0), b.Mul(2.0, x)), ["AddV2", "Mul"]),
        (lambda b, x: b.Mul(x, b.Sqrt(b.AddV2(1.0, 3.0))), ["Mul"]),
        (lambda b, x: b.Mul(x, b.Cast(b.Gather(b.Shape(x), 1), DstT="float32")), ["Mul"]),
    ],
)
def test_simplifies(host, build, left):
    assert check(host, build) == left


@pytest.mark.parametrize(
    ("build", "left"),
    [
        (lambda b, x: b.Mul(x, 0.0), ["Mul"]),
        (lambda b, x: b.Sub(x, x), ["Sub"]),
        (lambda b, x: b.RealDiv(x, x), ["RealDiv"]),
        (lambda b, x: b.Log(b.Exp(x)), ["Exp", "Log"]),
        (lambda b, x: b.Mul(b.Mul(x, 4.0), 0.25), ["Mul", "Mul"]),
        (lambda b, x: b.AddV2(b.Sub(1.0, x), 1e-12), ["AddV2", "Sub"]),
        (lambda b, x: b.Sub(0.0, x), ["Sub"]),
        (lambda b, x: b.RealDiv(1.0, x), ["RealDiv"]),
        (lambda b, x: b.FloorDiv(x, 1.0), ["FloorDiv"]),
        (lambda b, x: b.ArgMax(b.Tanh(x), 1), ["ArgMax", "Tanh"]),
        (lambda b, x: b.Cast(b.Cast(x, DstT="float16"), DstT="float32"), ["Cast", "Cast"]),
        # Broadcasting makes the result larger than x, or may.
        (lambda b, x: b.Mul(x, ones(1, 1, 1)), ["Mul"]),
        (lambda b, x: b.AddV2(x, 0 * ones(2, 3)), ["AddV2"]),
        (lambda b, x: b.SelectV2(True, x, ones(2, 2, 3)), ["SelectV2"]),
        (lambda b, x: b.Reshape(x, [3, -1]), ["Reshape"]),
        (lambda b, x: b.Gather(b.Shape(x), 0), ["Gather", "Shape"]),
        (
            lambda b, x: b.Sub(b.LeakyRelu(x, alpha=0.1), b.LeakyRelu(x, alpha=0.2)),
            ["LeakyRelu", "LeakyRelu", "Sub"],
        ),
    ],
)
def test_declines(host, build, left):
    assert check(host, build) == left


@pytest.mark.parametrize(
    "observe",
    [
        lambda b, x: b.RealDiv(1.0, b.Neg(x)),
        lambda b, x: b.Atan2(b.Reshape(x, [-1]), -1.0),
        lambda b, x: b.Bitcast(x, type="int32"),
        lambda b, x: b.Rsqrt(x),
    ],
)
def test_adding_zero_stays_where_its_sign_shows(host, observe):
    zeros = np.float32([[-0.0, 0.0, 1]])
    assert "AddV2" in check(host, lambda b, x: observe(b, b.AddV2(x, 0.0)), zeros)
    assert "Sub" not in check(host, lambda b, x: observe(b, b.Sub(x, 0.0)), zeros)


def test_constants_that_differ_in_the_sign_of_zero_stay_apart(host):
    def build(b, x):
        return b.Pack([b.RealDiv(x, zero) for zero in (0.0, -0.0)])

    assert check(host, build, ones(1, 3)).count("RealDiv") == 2


def test_large_constants_merge_only_if_every_element_agrees(host):
    b = Builder()
    x, weights = b.input("x"), [normal(1000) for _ in range(4)]
    weights[2][1] = weights[3][1] = 7
    b.Pack([b.Mul(x, each) for each in weights], name="y")
    assert ops(optimized(host, b, {"x": 2.0}))["Const"] == 2


def test_equal_bytes_of_other_types_and_shapes_stay_apart(host):
    b = Builder()
    values = [np.zeros(2, np.int32), np.zeros(2, np.float32), np.zeros((1, 2), np.int32)]
    names = [b.Neg(b.const(value)).node for value in values]
    optimized(host, b, {}, names, passes=["duplicates"])


def test_complex_products_and_transposes_stay(host):
    x = np.complex64([[np.inf, 1j], [2, 3]])
    assert check(host, lambda b, x: b.Mul(x, np.complex64(1)), x, (2, 2)) == ["Mul"]
    x[0, 0] = 1 + 2j
    product = check(host, lambda b, x: b.BatchMatMulV2(b.Transpose(x, [1, 0]), x), x, (2, 2))
    assert product == ["BatchMatMulV2", "Transpose"]


def test_two_transposes_compose_in_the_right_order(host):
    def build(b, x):
        return b.Transpose(b.Transpose(x, [1, 2, 0]), [0, 2, 1])

    assert check(host, build, normal(2, 2, 2), None) == ["Transpose"]


def test_a_reshape_of_no_elements_keeps_its_shape(host):
    def build(b, x):
        return b.Reshape(x, b.Pack([b.Gather(b.Shape(x), 0), 0, 2]))

    check(host, build, normal(5, 0), (None, 0))


def test_a_fold_that_fails_is_left_for_the_run(host):
    b = Builder()
    b.FloorDiv(1, 0, name="y")
    result = host.optimize(b.graph(), outputs="y", verify=False)
    assert result.graph.nodes["y"].op == "FloorDiv"


@pytest.mark.parametrize(
    "expand",
    [
        lambda b: b.Tile(normal(1, 64), [500, 1]),
        lambda b: b.Mul(normal(200, 1), normal(1, 200)),
        lambda b: b.Cast(np.arange(10_000).astype(np.int8), DstT="float32"),
        lambda b: b.Cast(b.Range(0, 10_000, 1), DstT="float32"),
        lambda b: b.Fill([300, 300], 2.5),
    ],
)
def test_folding_does_not_grow_the_graph(host, expand):
    b = Builder()
    b.Mul(b.input("x"), expand(b), name="y")
    result = optimized(host, b, {"x": 2.0})
    assert len(serialize_graph(result)) <= len(serialize_graph(b.graph()))


def test_shared_weights_are_not_stored_twice(host):
    b = Builder()
    x, weights = b.input("x"), b.const(normal(40, 40))
    b.MatMul(b.MatMul(x, weights), b.Neg(weights), name="y")
    assert weight_bytes(optimized(host, b, {"x": normal(1, 40)})) == 40 * 40 * 4


def test_an_enormous_fill_is_not_computed(host):
    b = Builder()
    b.Sum(b.Fill([1 << 15, 1 << 15], 1.0), [0, 1], name="y")
    assert "Fill" in ops(host.optimize(b.graph(), outputs="y", verify=False).graph)


def test_folded_constants_of_every_kind_load_in_tensorflow(host):
    b = Builder()
    split = b.Split(0, normal(4), num_split=2)
    outputs = [
        b.Add("a", "b"),
        b.Neg(np.float16([1.5, 1.5])),
        b.LogicalNot([True, False]),
        b.AddV2(np.int8([127]), np.int8([1])),
        b.Conj(np.complex64([1j, 1j])),
        b.Neg(np.zeros(3, np.float32)),
        b.Abs(np.zeros((0, 2), np.float64)),
        Ref(split.node, 1),
    ]
    names = list(map(str, outputs))
    result = optimized(host, b, {}, names)
    assert set(ops(result)) == {"Const", "IdentityN"}
    expected = Session(b.graph()).run(names)
    for actual, wanted in zip(run_in_tensorflow(result, names, {}), expected, strict=True):
        assert_matches(actual, wanted)


def test_a_fed_tensor_is_not_taken_for_its_constant(host):
    b = Builder()
    scale, sizes = b.const(1.0, "scale"), b.Shape(b.const(normal(3)), name="sizes")
    b.Mul(b.Fill(sizes, 2.0), b.AddV2(scale, b.const(1.0)), name="y")
    optimized(host, b, {"scale": 5.0, "sizes": [7]})


def test_a_placeholder_with_a_default_can_still_be_fed(host):
    b = Builder()
    b.Mul(b.input("x"), b.PlaceholderWithDefault(1.0, shape=(), name="rate"), name="y")
    assert Session(optimized(host, b, {"x": 2.0})).run("y", {"x": 2.0, "rate": 3.0}) == 6
