"""Weights are packed however they reach a loop, and what does not change leaves it."""

from collections import Counter

import numpy as np
import pytest

from support.builder import Builder, normal
from support.native import ops_called
from support.oracle import assert_matches
from tfhost.errors import InvalidArgumentError
from tfhost.execute import Session
from tfhost.graph import Ref
from tfhost.ops.fused.host import DENSE
from tfhost.ops.fused.quantized import NARROW_DENSE
from tfhost.plugins.kernels.kernel_set import KernelSet

pytestmark = pytest.mark.native

WEIGHTS = normal(128, 128) / 11
X = normal(2, 128)


def loop(b, name, count, values, step):
    """`for i in range(count): values = step(body, i, *values)`. Defines each name once."""
    types = [b.types[value] for value in values]

    def start():
        inner = b.body()
        counters = [inner.argument(each, "int32") for each in "in"]
        return inner, *counters, [inner.argument(f"v{i}", t) for i, t in enumerate(types)]

    if name not in b.functions:
        test, i, n, _ = start()
        test.define(f"{name}_cond", test.Less(i, n))
        body, i, n, args = start()
        body.define(name, body.AddV2(i, 1), n, *step(body, i, *args))
    node = b.While([0, count, *values], cond=f"{name}_cond", body=name).node
    return [Ref(node, 2 + i) for i in range(len(values))]


def multiply(b, i, x, w):
    return b.MatMul(x, w), w


def check(host, b, y, **feeds):
    session, feeds = host.session(b.graph()), feeds or {"x": X}
    for _ in range(3):
        assert_matches(session.run(str(y), feeds), Session(b.graph()).run(str(y), feeds), 1e-5)
    return Counter(ops_called(session, str(y), feeds))


def used_outside_too(b, x, w):
    return loop(b, "body", 2, [b.MatMul(x, w), w], multiply)[0]


def passed_on_by_the_loop(b, x, w):
    y, same = loop(b, "body", 3, [x, w], lambda b, i, x, w: (b.MatMul(x, w), b.Identity(w)))
    return b.AddV2(y, b.Sum(same, 0))


def nested(b, x, w):
    return loop(
        b, "outer", 1, [x, w], lambda b, i, x, w: (loop(b, "body", 3, [x, w], multiply)[0], w)
    )[0]


def one_body_for_two_loops(b, x, w):
    y, _ = loop(b, "body", 2, [x, w], multiply)
    return loop(b, "body", 1, [y, b.const(normal(128, 128, seed=1))], multiply)[0]


def through_views(b, x, w):
    def step(b, i, x, w):
        flipped = b.Pack([b.Transpose(b.Reshape(w, np.int32([-1, 128])), np.int32([1, 0]))])
        return b.Squeeze(b.BatchMatMulV2(b.ExpandDims(x, 0), flipped), squeeze_dims=[0]), w

    return loop(b, "body", 2, [b.MatMul(x, w), w], step)[0]


WAYS = [used_outside_too, passed_on_by_the_loop, nested, one_body_for_two_loops, through_views]


@pytest.mark.parametrize("build", WAYS)
def test_weights_are_packed_however_they_arrive(host, build):
    b = Builder()
    calls = check(host, b, b.Neg(build(b, b.input("x", (None, 128)), b.const(WEIGHTS))))
    assert calls[DENSE] == 3
    assert not calls.keys() & {"MatMul", "BatchMatMulV2", "Pack", "Transpose"}


def test_narrow_weights_stay_narrow_in_a_loop(host):
    b = Builder()
    w = b.Mul(b.Cast(np.int8(WEIGHTS * 200), DstT="float32"), np.abs(normal(128)) / 200)
    calls = check(host, b, b.Neg(used_outside_too(b, b.input("x", (None, 128)), w)))
    assert (calls[NARROW_DENSE], calls["Cast"]) == (3, 0)


def test_weights_that_change_in_the_loop_are_not_constants(host):
    b = Builder()
    values = [b.input("x", (None, 128)), b.const(WEIGHTS)]
    y, _ = loop(b, "body", 3, values, lambda b, i, x, w: (b.MatMul(x, w), b.Neg(w)))
    assert check(host, b, y)["MatMul"] == 3


def test_a_resized_variable_has_its_new_shape_in_a_loop(host):
    def step(b, i, value, total):
        sizes = b.Shape(b.Neg(b.Softmax(value)))
        columns = b.StridedSlice(sizes, *np.int32([[1], [2], [1]]), shrink_axis_mask=1)
        return value, b.AddV2(total, columns)

    b = Builder()
    variable = b.VariableV2(shape=(2, 3), dtype="float32")
    resized = b.Assign(variable, b.input("x"), validate_shape=False)
    _, total = loop(b, "body", 2, [b.Neg(variable, controls=[resized]), b.const(0)], step)
    assert host.session(b.graph()).run(str(total), {"x": X}) == 2 * 128


def test_tied_weights_share_their_packing(host, monkeypatch):
    ids, create = [], KernelSet.create

    def recording(self, node, *others):
        if node.op == DENSE:
            ids.append(node.attrs["weights_id"])
        return create(self, node, *others)

    monkeypatch.setattr(KernelSet, "create", recording)
    b = Builder()
    w = b.const(WEIGHTS)
    # The same memory is also read transposed, and scaled: those must get packings of their own.
    y = b.MatMul(used_outside_too(b, b.input("x", (None, 128)), w), w, transpose_b=True)
    y = b.MatMul(b.Mul(b.MatMul(y, w), 3.0), normal(128, 128, seed=1))
    check(host, b, y)
    assert 0 not in ids
    assert sorted(Counter(ids).values()) == [2, 8]


def with_invariants(b, count):
    def step(b, i, x, table, index):
        row = b.Cos(b.Exp(b.GatherV2(table, index, 0)))
        return b.AddV2(b.Tanh(x), row), table, index

    inputs = [b.input("x"), b.input("table"), b.input("index", (), "int32")]
    return loop(b, "body", count, inputs, step)[0]


def test_what_does_not_change_is_computed_once(host):
    b = Builder()
    calls = check(host, b, with_invariants(b, 4), x=X, table=WEIGHTS, index=np.int32(5))
    assert (calls["GatherV2"], calls["Exp"], calls["numpy:Cos"] + calls["Cos"]) == (1, 1, 1)


def test_it_is_not_computed_if_the_loop_never_runs(host):
    b = Builder()
    y = with_invariants(b, b.input("count", (), "int32"))
    feeds = {"x": X, "table": WEIGHTS, "index": np.int32(500)}
    assert check(host, b, y, **feeds, count=np.int32(0))["GatherV2"] == 0
    with pytest.raises(InvalidArgumentError, match="500"):
        host.session(b.graph()).run(str(y), {**feeds, "count": 1})


@pytest.mark.parametrize(("start", "stride", "sums"), [(0, 1, 4), (1, 1, 8), (0, 2, 8)])
def test_a_second_counter_costs_nothing(host, start, stride, sums):
    b = Builder()

    def step(b, i, x, counter):
        return b.Sub(x, b.Cast(counter, DstT="float32")), b.AddV2(counter, stride)

    y, last = loop(b, "body", 4, [b.input("x"), b.const(start)], step)
    assert check(host, b, b.Mul(y, b.Cast(last, DstT="float32")))["AddV2"] == sums


def test_random_numbers_are_drawn_in_each_iteration(host):
    b = Builder()

    def step(b, i, x):
        return [b.ConcatV2([x, b.RandomUniform(np.int32([1]), dtype="float32")], 0)]

    (y,) = loop(b, "body", 5, [b.input("x")], step)
    assert len(set(host.session(b.graph()).run(str(y), {"x": np.float32([])}))) == 5


def check_recurrent_layer(host, reads_twice=False):
    b, hint = Builder(), np.int32([-1, 128])

    def step(b, i, h, items):
        item = b.TensorListGetItem(items, i, hint, element_dtype="float32")
        h = b.Tanh(b.AddV2(b.BiasAdd(b.MatMul(item, WEIGHTS), normal(128)), h))
        return b.Mul(h, item) if reads_twice else h, items

    items = b.TensorListFromTensor(b.input("sequence", (None, None, 128)), hint)
    y, _ = loop(b, "body", 5, [b.input("x", (None, 128)), items], step)
    return check(host, b, y, x=X, sequence=normal(5, 2, 128))


@pytest.mark.parametrize(("reads_twice", "products"), [(False, 1), (True, 5)])
def test_the_inputs_of_a_recurrent_layer_are_multiplied_at_once(host, reads_twice, products):
    assert check_recurrent_layer(host, reads_twice)[DENSE] == products


def test_a_product_stays_with_the_kernel_that_the_user_installed(host, monkeypatch):
    def outside_library(self, node, signature):
        return "libtheirs.so" if node.op == "MatMul" else None

    monkeypatch.setattr(KernelSet, "outside_library", outside_library)
    assert check_recurrent_layer(host)["MatMul"] == 5


def test_a_tensor_that_grows_keeps_its_values(host):
    """Its blocks are large enough to be handed from one iteration to the next."""
    b = Builder()

    def step(b, i, grown, x):
        return b.ConcatV2([b.Neg(grown), b.Mul(x, b.Cast(i, DstT="float32"))], 0), x

    x = b.input("x")
    assert check(host, b, loop(b, "body", 40, [x, x], step)[0], x=normal(20, 128))["ConcatV2"] == 40


@pytest.mark.parametrize(
    ("bounds", "masks", "is_moved"),
    [
        ([[0, -1], [0, 0], [1, 1]], {"begin_mask": 1, "end_mask": 1, "shrink_axis_mask": 2}, True),
        ([[0, 1, 0], [0, 0, 0], [1, 1, 1]], {"begin_mask": 5, "end_mask": 7}, True),
        ([[0, 0, 1], [0, 0, 0], [1, 1, 1]], {"begin_mask": 3, "end_mask": 7}, False),
        ([[0, 0, 0], [0, 0, 0], [1, 1, -1]], {"begin_mask": 7, "end_mask": 7}, False),
        ([[0, -1], [0, 0], [1, 1]], {"ellipsis_mask": 1, "shrink_axis_mask": 2}, False),
    ],
)
def test_only_the_rows_that_are_kept_are_multiplied(host, bounds, masks, is_moved):
    b = Builder()
    logits = b.BatchMatMulV2(b.input("x", (None, None, 128)), WEIGHTS)
    calls = check(host, b, b.StridedSlice(logits, *np.int32(bounds), **masks), x=normal(2, 3, 128))
    assert (list(calls) == ["StridedSlice", DENSE]) == is_moved
