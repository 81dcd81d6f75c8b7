"""The LSTM and GRU kernels against their NumPy definitions, and the cells that become them."""

import numpy as np
import pytest

from support.builder import Builder, normal
from support.native import ops_called
from support.oracle import assert_matches
from tfhost.execute import Session
from tfhost.graph import Graph, Ref, make_node
from tfhost.ops.fused.cells import GRU_CELL, LSTM_CELL, LSTM_STEP

pytestmark = pytest.mark.native


def operands(c, *widths):
    """Now and then one has a single row, or a size that does not fit."""
    rows, units = c.pick(0, 1, c.size(9), 70), c.size(70)
    heights = [c.pick(*[rows] * 10, 1, 1, rows + 2) for _ in widths]
    return [
        c.floats(height, width * units + c.chance(0.03)) * c.pick(1, 1, 30)
        for height, width in zip(heights, widths, strict=True)
    ]


def test_lstm_cell(compare):
    c, valid = compare, 0
    for _ in range(40):
        attrs = {"order": c.random.permutation(4).tolist(), "forget_bias": c.pick(0.0, 1.0)}
        valid += c.or_both_refuse(LSTM_CELL, *operands(c, 4, 1), magnitude=1, **attrs)
    assert valid > 25
    assert not c.or_both_refuse(LSTM_CELL, normal(1, 4), normal(1, 1), order=[0, 1, 2, 4])


def test_lstm_step(compare):
    c, valid = compare, 0
    for _ in range(30):
        rows, units, depth = c.pick(0, 1, 1, c.size(9), 130), c.pick(c.size(70), 128), c.size(200)
        inputs = [c.floats(c.pick(*[rows] * 6, 1, rows + 2), n) for n in (depth, 4 * units, units)]
        attrs = {"weights": c.floats(depth, 4 * units), "order": c.random.permutation(4).tolist()}
        attrs |= {name: c.floats(4 * units, special=0) / 10 for name in ("scale", "bias")}
        valid += c.or_both_refuse(LSTM_STEP, *inputs, magnitude=1, **attrs)
    assert 15 < valid < 30


@pytest.mark.parametrize("rows", [1, 2, 5, 7, 13])
def test_a_step_gives_the_same_bits_on_threads_and_alone(host, rows):
    """The kernel tries both in its first calls."""
    shapes = {"h": (rows, 128), "gates": (rows, 512), "c": (rows, 128)}
    nodes = [make_node("Placeholder", name, dtype="float32") for name in shapes]
    attrs = {"weights": normal(128, 512) / 10, "scale": normal(512), "bias": normal(512)}
    nodes.append(make_node(LSTM_STEP, "step", list(shapes), order=[0, 1, 2, 3], **attrs))
    session = host.session(Graph.of(nodes), threads=2)
    feeds = {name: normal(*shape) for name, shape in shapes.items()}
    first, *others = (session.run(["step:0", "step:1"], feeds) for _ in range(20))
    np.testing.assert_array_equal(others, [first] * 19)
    assert_matches(first[0], Session(Graph.of(nodes)).run("step", feeds))


def test_gru_cell(compare):
    c = compare
    assert (
        sum(c.or_both_refuse(GRU_CELL, *operands(c, 3, 3, 1), magnitude=1) for _ in range(40)) > 20
    )


def split(b, x, count):
    node = b.Split(1, x, num_split=count).node
    return [Ref(node, port) for port in range(count)]


def sliced(b, x, count):
    bounds = [np.int32([[0, 8 * i], [0, 8 * i + 8], [1, 1]]) for i in range(count)]
    return [b.StridedSlice(x, *each, begin_mask=1, end_mask=1) for each in bounds]


def lstm(b, x, h, c, order="ifgo", forget_bias=None, squash="Tanh"):
    if forget_bias:
        z = b.MatMul(b.ConcatV2([x, h], 1), normal(16, 32))
    else:
        z = b.AddV2(b.MatMul(x, normal(8, 32)), b.MatMul(h, normal(8, 32, seed=1)))
    gates = dict(zip(order, split(b, z, 4), strict=True))
    forget = b.AddV2(gates["f"], forget_bias) if forget_bias else gates["f"]
    squash = getattr(b, squash)
    c = b.AddV2(b.Mul(c, b.Sigmoid(forget)), b.Mul(b.Sigmoid(gates["i"]), squash(gates["g"])))
    return b.Mul(b.Sigmoid(gates["o"]), squash(c)), c


def gru(b, x, h, c, cut=split, swapped=False):
    of_x, of_h = (
        split(b, b.MatMul(x, normal(8, 24)), 3),
        cut(b, b.MatMul(h, normal(8, 24, seed=1)), 3),
    )
    update, reset = (b.Sigmoid(b.AddV2(of_x[i], of_h[i ^ swapped])) for i in range(2))
    candidate = b.Tanh(b.AddV2(of_x[2], b.Mul(reset, of_h[2])))
    return b.AddV2(b.Mul(update, h), b.Mul(b.Sub(1.0, update), candidate)), c


@pytest.mark.parametrize(
    ("cell", "options", "fused"),
    [
        (lstm, {}, LSTM_STEP),
        (lstm, {"order": "igfo", "forget_bias": 1.0}, LSTM_CELL),
        (lstm, {"squash": "Relu"}, None),
        (gru, {}, GRU_CELL),
        (gru, {"cut": sliced}, GRU_CELL),
        (gru, {"swapped": True}, None),
    ],
)
def test_unrolled_cells(host, cell, options, fused):
    b, feeds = Builder(), {name: normal(3, 8, seed=seed) for seed, name in enumerate("xhc")}
    x, h, c = (b.input(name, (None, 8)) for name in feeds)
    for _ in range(2):
        h, c = cell(b, x, h, c, **options)
    session, fetches = host.session(b.graph()), [str(h), str(c)]
    expected = Session(b.graph()).run(fetches, feeds)
    for actual, wanted in zip(session.run(fetches, feeds), expected, strict=True):
        assert_matches(actual, wanted, 1e-5)
    calls = ops_called(session, fetches, feeds)
    others = [op for op in calls if op not in ("_HostDense", "ConcatV2")]
    assert others == [fused] * 2 if fused else not {LSTM_CELL, LSTM_STEP, GRU_CELL} & {*calls}
