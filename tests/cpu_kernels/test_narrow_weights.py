"""Weights of 8 and 16 bits, as a model stores them or as `precision="int8"` makes them."""

import gc
import json
import mmap
import tempfile

import numpy as np
import pytest

from support.builder import Builder, normal
from support.cli import run_tfhost
from support.native import ops_called
from support.oracle import assert_matches
from tfhost.errors import InvalidArgumentError, UnimplementedError
from tfhost.execute import Session
from tfhost.graph import dtypes, serialize_graph
from tfhost.graph.tensors import memory_owner
from tfhost.ops.fused.host import CONV, DENSE, NARROW_CONV
from tfhost.ops.fused.quantized import NARROW_DENSE

pytestmark = pytest.mark.native

NARROW = (np.int8, np.float16, dtypes.bfloat16.numpy)
WINDOW = {"strides": (1, 1, 1, 1), "padding": "SAME"}


def narrow(c, *shape):
    dtype = c.pick(*NARROW)
    if dtype is np.int8:
        return c.random.integers(-128, 128, shape, np.int8)
    return (c.floats(*shape, special=0.05) * c.pick(40, 40, 1e-5)).astype(dtype)


def finishing(c, channels):
    return {
        "scale": c.random.uniform(0.01, 0.03, channels).astype(np.float32),
        "bias": c.floats(channels, special=0),
        "activation": c.pick("Identity", "Relu", "Gelu"),
    }


def plain(channels):
    return {"scale": np.ones(channels, np.float32), "bias": np.zeros(channels, np.float32)}


def sixteenths(c, *shape):
    """Their sums of squares are exact, so both kernels choose the same steps and round alike."""
    return np.rint(c.floats(*shape, special=0.05) * 16) / 16


def test_dense_of_stored_weights(compare):
    c = compare
    for _ in range(30):
        rows, depth, columns, flips = c.size(20), c.size(900), c.size(150), c.chance(0.3)
        weights = narrow(c, *((columns, depth) if flips else (depth, columns)))
        added = c.pick([], [c.floats(rows, columns)])
        attrs = {"weights": weights, "transpose": flips, **finishing(c, columns)}
        c(NARROW_DENSE, c.floats(rows, depth), added, magnitude=50, **attrs)


def test_every_float16_is_widened_exactly(compare):
    weights = np.arange(1 << 16, dtype=np.uint16).view(np.float16)[None]
    x = np.ones((1, 1), np.float32)
    (result,) = compare.native(NARROW_DENSE, x, [], weights=weights, **plain(1 << 16))
    np.testing.assert_array_equal(result, weights.astype(np.float32))


def test_convolution_of_stored_weights(compare):
    c = compare
    for _ in range(15):
        groups, depth, count = c.pick(1, 1, 2), c.size(20), c.size(40)
        filter = narrow(c, c.int(1, 3), c.int(1, 3), depth, groups * count)
        attrs = {"filter": filter, "groups": groups, **WINDOW, **finishing(c, groups * count)}
        x = c.floats(2, c.int(1, 6), c.int(1, 6), groups * depth)
        c(NARROW_CONV, x, [], [], magnitude=50, **attrs)


def test_quantized_dense(compare):
    c = compare
    for _ in range(30):
        rows, depth, columns = c.pick(0, 1, 2, c.size(20), 70), c.size(400), c.size(150)
        weights, x = sixteenths(c, depth, columns), sixteenths(c, rows, depth)
        x[:, c.int(0, depth - 1)] *= c.random.choice(np.float32([1, 1, 64]), rows)
        x[::3] *= c.pick(1, 1, 0)
        weights = weights.astype(c.pick(np.float32, np.float32, np.float16))
        flips = c.chance(0.3)
        attrs = {"weights": weights.T.copy() if flips else weights, "transpose": flips}
        added = c.pick([], [c.floats(rows, columns)])
        c(NARROW_DENSE, x, added, tolerance=1e-4, quantize=True, **attrs, **finishing(c, columns))


@pytest.mark.parametrize("size", [1.0, 2.0**-70, 2.0**70])
def test_no_sum_saturates_or_overflows(compare, size):
    """Each row meets a column that points the same way, and one that points the opposite way."""
    patterns = np.zeros((6, 128), np.float32)
    patterns[0] = 1
    patterns[1, [0, 16]] = 1
    patterns[2, [0, 16, 32, 48]] = 1, -1, -1, 1
    patterns[3, 5] = 1
    patterns[4] = np.sign(normal(128))
    patterns[5, :3] = 1
    rows = np.concatenate([patterns, -patterns])
    attrs = {"weights": rows.T.copy(), "quantize": True, **plain(12)}
    (result,) = compare.native(NARROW_DENSE, rows * np.float32(size), [], **attrs)
    np.testing.assert_allclose(result / np.float32(size), rows @ rows.T, rtol=0.04, atol=0.01)


def test_an_outlier_does_not_drown_the_rest_of_its_row(compare):
    x, weights = normal(3, 256), normal(256, 32)
    x[1, 7], weights[7] = 500, 0
    (result,) = compare.native(NARROW_DENSE, x, [], weights=weights, quantize=True, **plain(32))
    assert_matches(result, x @ weights, 0.03)


def test_a_row_gives_the_same_bits_in_any_batch(compare):
    x, attrs = normal(9, 200), {"weights": normal(200, 40), "quantize": True, **plain(40)}
    x[2, 0] = 300
    (together,) = compare.native(NARROW_DENSE, x, [], **attrs)
    for row in range(len(x)):
        (alone,) = compare.native(NARROW_DENSE, x[row : row + 1], [], **attrs)
        assert alone.tobytes() == together[row].tobytes()


def test_weights_of_another_type_are_declined(compare_once):
    with pytest.raises(UnimplementedError, match="weights of float32, float16"):
        weights = np.ones((2, 2), np.int32)
        compare_once.native(NARROW_DENSE, normal(1, 2), [], weights=weights, **plain(2))


def int8(b, *shape, scales):
    steps = np.random.default_rng(0).integers(-127, 128, shape, np.int8)
    return b.Mul(b.Cast(steps, DstT="float32"), np.abs(normal(*scales)) / 100)


def half(b, *shape):
    return b.Cast(normal(*shape).astype(np.float16), DstT="float32")


def tied(b, x, table):
    rows = b.GatherV2(table, np.int32([[3, 199], [0, 3]]), 0)
    return b.BatchMatMulV2(b.AddV2(rows, x), b.Pack([table]), adj_y=True)


STORED = [
    (lambda b, x: b.MatMul(x, half(b, 128, 200)), [NARROW_DENSE]),
    (lambda b, x: b.Relu(b.MatMul(x, int8(b, 128, 200, scales=[1, 200]))), [NARROW_DENSE]),
    (
        lambda b, x: b.MatMul(x, b.Transpose(int8(b, 200, 128, scales=[200, 1]), np.int32([1, 0]))),
        [NARROW_DENSE],
    ),
    (
        lambda b, x: b.Einsum([x, int8(b, 128, 4, 50, scales=[4, 50])], equation="...a,abc->...bc"),
        [NARROW_DENSE],
    ),
    (
        lambda b, x: tied(b, x, int8(b, 200, 128, scales=[200, 1])),
        ["AddV2", NARROW_DENSE],
    ),
    (
        lambda b, x: b.Conv2D(
            b.Reshape(x, np.int32([1, 1, 2, 128])), int8(b, 1, 2, 128, 256, scales=[256]), **WINDOW
        ),
        ["Reshape", NARROW_CONV],
    ),
    # No kernel takes these as they are, so they are widened, and just once.
    (lambda b, x: b.MatMul(x, int8(b, 128, 200, scales=[128, 1])), [DENSE]),
    (lambda b, x: b.Mul(x, half(b, 100, 2, 128)), ["Mul"]),
    (
        lambda b, x: b.Conv2D(
            b.Reshape(x, np.int32([1, 1, 2, 128])), half(b, 3, 3, 128, 16), **WINDOW
        ),
        ["Reshape", CONV],
    ),
]


@pytest.mark.parametrize(("build", "expected"), STORED)
def test_stored_weights_stay_narrow(host, build, expected):
    b, feeds = Builder(), {"x": normal(2, 128)}
    y = str(build(b, b.input("x", (2, 128))))
    session = host.session(b.graph())
    assert_matches(session.run(y, feeds), Session(b.graph()).run(y, feeds), 1e-5)
    assert ops_called(session, y, feeds) == expected


@pytest.mark.parametrize("scales", [[200, 1], [1, 128], []])
def test_only_the_rows_that_are_looked_up_are_widened(host, scales):
    b, feeds = Builder(), {"ids": np.int32([[3, 199], [0, 3]])}
    y = str(b.GatherV2(int8(b, 200, 128, scales=scales), b.input("ids", None, "int32"), 0))
    session = host.session(b.graph())
    assert_matches(session.run(y, feeds), Session(b.graph()).run(y, feeds), 0)
    calls = ops_called(session, y, feeds)
    assert calls.index("GatherV2") < calls.index("Cast")


def two_layers(b, first, second):
    hidden = b.Relu(b.MatMul(b.input("x", (None, 256)), first))
    return b.MatMul(hidden, second, name="y")


def test_int8_precision_quantizes_only_large_products(host):
    b, feeds = Builder(), {"x": normal(5, 256)}
    two_layers(b, normal(256, 256), normal(256, 10))
    session = host.session(b.graph(), precision="int8")
    assert ops_called(session, "y", feeds) == [NARROW_DENSE, DENSE]
    exact = host.session(b.graph()).run("y", feeds)
    assert 1e-4 < np.abs(session.run("y", feeds) - exact).max() / np.abs(exact).max() < 0.03


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"precision": "int4"}, """is "float32" or "int8", not 'int4'"""),
        ({"precision": "int8", "native": False}, "needs the native kernels"),
    ],
)
def test_a_precision_that_cannot_be_had_is_refused(host, options, message):
    with pytest.raises(InvalidArgumentError, match=message):
        host.session(Builder().graph(), **options)


def test_the_command_takes_a_precision(host, tmp_path):
    b, feeds = Builder(), {"x": normal(2, 256)}
    two_layers(b, normal(256, 256), normal(256, 10))
    (tmp_path / "model.pb").write_bytes(serialize_graph(b.graph()))
    np.savez(tmp_path / "x.npz", **feeds)
    files = ["--inputs", "x.npz", "-o", "y.json"]
    run_tfhost("run", "model.pb", "--outputs", "y", *files, "--precision", "int8", cwd=tmp_path)
    (result,) = json.loads((tmp_path / "y.json").read_text()).values()
    expected = host.session(b.graph(), precision="int8").run("y", feeds)
    assert_matches(np.float32(result), expected, 1e-6)


@pytest.fixture
def restored(host):
    """An int8 session whose variable `w` is as a checkpoint leaves it: a view of bytes."""
    b = Builder()
    variable = b.variable("w", (256, 256))
    value = b.ReadVariableOp(variable, dtype="float32", name="value")
    b.AssignVariableOp(variable, b.input("new"), name="assign")
    two_layers(b, value, normal(256, 10))
    session = host.session(b.graph(), precision="int8")
    stored = np.frombuffer(normal(256, 256).tobytes(), np.float32).reshape(256, 256)
    session.run([], {"new": stored}, ["assign"])
    return session


def owner_of_w(session):
    owner = memory_owner(session._variable_value("w")).base
    return getattr(owner, "obj", owner)


def test_quantized_variables_leave_memory_but_keep_their_values(restored):
    feeds = {"x": normal(2, 256)}
    before = restored.run("y", feeds)
    gc.collect()
    assert isinstance(owner_of_w(restored), mmap.mmap)
    np.testing.assert_array_equal(restored.run("value"), normal(256, 256))
    restored.run([], {"new": 2 * normal(256, 256)}, ["assign"])
    assert_matches(restored.run("y", feeds), 2 * before, 1e-6)


def test_without_a_temporary_folder_they_stay_in_memory(restored, monkeypatch, tmp_path):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "missing"))
    assert ops_called(restored, "y", {"x": normal(2, 256)}) == [NARROW_DENSE, DENSE]
    assert isinstance(owner_of_w(restored), bytes)
