"""When a session plans, what it fuses, and what a profile says about it."""

import numpy as np
import pytest

import tfhost
from support.native import graph_of, kernel_plugin, ops_called
from tfhost import errors
from tfhost.execute.runtime import SessionRuntime
from tfhost.graph import make_constant, make_node
from tfhost.plugins.kernels.kernel_set import KernelSet

pytestmark = [pytest.mark.native, pytest.mark.filterwarnings("error::tfhost.errors.TfhostWarning")]

FLOAT = {"T": "float32"}
X = np.linspace(-1, 1, 8, dtype=np.float32).reshape(2, 4)
W = np.linspace(-2, 3, 16, dtype=np.float32).reshape(4, 4)


def two_layers(*nodes):
    """`nodes` may replace the constant "w"."""
    layers = [
        make_constant("w", W),
        make_constant("shape", np.int32([2, -1])),
        make_node("Reshape", "rows", ["x", "shape"], **FLOAT),
        make_node("MatMul", "first", ["rows", "w"], **FLOAT),
        make_node("Relu", "hidden", ["first"], **FLOAT),
        make_node("MatMul", "second", ["hidden", "w"], **FLOAT),
        make_node("Tanh", "y", ["second"], **FLOAT),
    ]
    return graph_of(*{node.name: node for node in [*layers, *nodes]}.values())


@pytest.fixture
def plans(monkeypatch):
    """Gets an item for each plan that is made."""
    made, plan = [], SessionRuntime.plan

    def counted(*args):
        made.append(None)
        return plan(*args)

    monkeypatch.setattr(SessionRuntime, "plan", counted)
    return made


def test_spellings_share_a_plan(host, plans):
    session = host.session(two_layers())
    y, hidden = session.run(["y", "hidden"], {"x": X, "w": W})
    again = session.run(["hidden:0", "y:0", "y"], {"w:0": W, "x:0": X})
    np.testing.assert_array_equal(again, [hidden, y, y])
    assert len(plans) == 1


def test_bad_requests_do_not_plan_again(host, plans):
    session = host.session(two_layers())
    counts = []
    for size in 2, 6, 10:
        with pytest.raises(errors.InvalidArgumentError, match=r"^node 'first' \(MatMul\)"):
            session.run("y", {"x": np.ones(size)})
        session.run("y", {"x": X})
        counts.append(len(plans))
    assert counts == [2, 2, 2]


def test_a_malformed_graph_is_not_planned_again(host, plans):
    session = host.session(two_layers(make_node("Neg", "z", ["y"], T="int32")))
    for _ in range(3):
        with pytest.raises(errors.InvalidArgumentError, match="must be int32"):
            session.run("z", {"x": X})
        assert len(plans) == 2  # Optimized, and then as written.


def test_an_outside_kernel_keeps_only_its_own_nodes_from_fusion(tmp_path):
    host = tfhost.Host()
    host.load_plugin(kernel_plugin(tmp_path, 'Add("Tanh", Mark<6>)'))
    profile = host.session(two_layers()).profile("y", {"x": X})
    assert profile.results == 6
    assert [event.op for event in profile.events] == ["Reshape", "_HostDense", "_HostDense", "Tanh"]
    assert f"not fused: Tanh ('y'): {tmp_path}/libkernels.so has a kernel" in str(profile)


def test_a_declined_node_leaves_the_others_fused(host, monkeypatch):
    create = KernelSet.create

    def decline_last(self, node, *rest):
        if (node.name, node.op) == ("y", "_HostDense"):
            raise errors.UnimplementedError("not this one")
        return create(self, node, *rest)

    monkeypatch.setattr(KernelSet, "create", decline_last)
    profile = host.session(two_layers()).profile("y", {"x": X})
    np.testing.assert_allclose(profile.results, np.tanh(np.maximum(X @ W, 0) @ W), rtol=1e-5)
    assert [event.op for event in profile.events] == ["Reshape", "_HostDense", "MatMul", "Tanh"]
    assert sorted(profile.decisions) == [
        ("fused", "hidden", "_HostDense", "it replaces first, hidden"),
        ("unfused", "second", "MatMul", "as part of _HostDense: not this one"),
        ("unfused", "y", "Tanh", "as part of _HostDense: not this one"),
    ]


def test_a_variable_that_stops_changing_is_fused_again(host, plans):
    graph = two_layers(
        make_node("VarHandleOp", "v", dtype="float32", shape=[4, 4], shared_name="v"),
        make_node("ReadVariableOp", "w", ["v"], dtype="float32"),
        make_node("AssignVariableOp", "assign", ["v", "x"], dtype="float32"),
    )
    session = host.session(graph)
    for step in range(100):
        session.run([], {"x": W + step}, "assign")
        np.testing.assert_allclose(session.run("first", {"x": X}), X @ (W + step), rtol=1e-4)
    assert len(plans) == 4
    assert "read on each run: VarHandleOp ('v')" in str(session.profile("first", {"x": X}))
    for _ in range(100):
        session.run("first", {"x": X})
    assert ops_called(session, ["first"], {"x": X}) == ["Reshape", "_HostDense"]
    session.run([], {"x": W}, "assign")
    np.testing.assert_allclose(session.run("first", {"x": X}), X @ W, rtol=1e-4)


@pytest.mark.parametrize("isolate", [False, True])
def test_a_profile_has_totals_and_reasons(isolate):
    graph = two_layers(make_node("Cos", "z\x1b[2J", ["y"], **FLOAT))
    profile = tfhost.Host(isolate=isolate).session(graph).profile(["z\x1b[2J"], {"x": X})
    seconds = profile.seconds_by_op
    assert seconds.keys() == {"Reshape", "_HostDense", "Cos"}
    assert profile.numpy_share == pytest.approx(seconds["Cos"] / sum(seconds.values()))
    text = str(profile)
    assert "fused: 2 _HostDense" in text
    assert r"on NumPy: Cos ('z\x1b[2J'): the op has no native kernel" in text
    assert "\x1b" not in text


def test_a_profile_says_why_a_graph_was_not_optimized(host):
    graph = graph_of(
        make_constant("yes", np.True_),
        make_node("Switch", "s", ["x", "yes"], **FLOAT),
        make_node("Neg", "n", ["x"], **FLOAT),
        make_node("AddV2", "y", ["s:1", "n"], **FLOAT),
    )
    profile = host.session(graph).profile("y", {"x": 1, "n": 2})
    assert profile.results == 3
    assert "not optimized: the fed tensor 'n' may be in a TF1 branch" in str(profile)
