"""What a session makes of a graph: native runs, preparation, and profiles."""

import gc
import json
import tracemalloc

import numpy as np
import pytest

import tfhost
from support.cli import run_tfhost
from support.native import graph_of, kernel_plugin, ops_called, run_natively
from support.random_graphs import random_graph
from tfhost import errors
from tfhost.compile import fusion
from tfhost.graph import make_constant, make_node

pytestmark = [pytest.mark.native, pytest.mark.filterwarnings("error::tfhost.errors.TfhostWarning")]

FLOAT = {"T": "float32"}
X = np.linspace(-1, 1, 12, dtype=np.float32).reshape(3, 4)
W = np.linspace(-2, 3, 20, dtype=np.float32).reshape(4, 5)
B = np.arange(5, dtype=np.float32)


def dense_layer(*weights):
    """Nodes that end in "w" may take the place of its constant."""
    return graph_of(
        *(weights or [make_constant("w", W)]),
        make_node("Reshape", "rows", ["x", "shape"], **FLOAT),
        make_constant("shape", np.int32([3, -1])),
        make_constant("b", B),
        make_node("MatMul", "product", ["rows", "w"], **FLOAT),
        make_node("BiasAdd", "biased", ["product", "b"], **FLOAT),
        make_node("Relu", "y", ["biased"], **FLOAT),
    )


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-6)


def test_branches_are_ordered_so_that_native_runs_are_long(host):
    nodes = []
    for branch, (first, last) in enumerate([("Exp", "Tanh"), ("Abs", "Neg"), ("Relu", "Elu")]):
        nodes.append(make_node(first, f"first{branch}", ["x"], **FLOAT))
        nodes.append(make_node("Cos", f"middle{branch}", [f"first{branch}"], **FLOAT))
        nodes.append(make_node(last, f"last{branch}", [f"middle{branch}"], **FLOAT))
    calls = ops_called(host.session(graph_of(*nodes)), ["last0", "last1", "last2"], {"x": X})
    assert calls == ["Exp", "Abs", "Relu", *["numpy:Cos"] * 3, "Tanh", "Neg", "Elu"]


def test_a_layer_is_fused_and_the_graph_is_not_changed(host):
    graph = dense_layer()
    session = host.session(graph)
    assert ops_called(session, ["y"], {"x": X}) == ["Reshape", "_HostDense"]
    assert_close(session.run("y", {"x": X}), np.maximum(X @ W + B, 0))
    assert session.graph.nodes == graph.nodes
    plain = ops_called(host.session(graph, native=False), ["y"], {"x": X})
    assert plain == ["numpy:Reshape", "numpy:MatMul", "numpy:BiasAdd", "numpy:Relu"]


def test_any_tensor_of_a_fused_layer_can_be_fetched_or_fed(host):
    session = host.session(dense_layer())
    product, y = session.run(["product", "y"], {"x": X})
    assert_close(product, X @ W)
    assert_close(y, np.maximum(X @ W + B, 0))
    assert_close(session.run("y", {"x": X, "w": -W}), np.maximum(X @ -W + B, 0))
    assert_close(session.run("y", {"product": product + 1}), np.maximum(product + 1 + B, 0))


def test_an_error_in_a_fused_layer_names_the_users_node(host):
    with pytest.raises(errors.InvalidArgumentError, match=r"^node 'product' \(MatMul\)"):
        host.session(dense_layer()).run("y", {"x": np.ones(9, np.float32)})


def test_a_fused_op_that_is_declined_is_taken_apart_again(host, monkeypatch):
    from tfhost.plugins.kernels.kernel_set import KernelSet

    create = KernelSet.create

    def decline_dense(self, node, *rest):
        if node.op == "_HostDense":
            raise errors.UnimplementedError("declined")
        return create(self, node, *rest)

    monkeypatch.setattr(KernelSet, "create", decline_dense)
    calls = ops_called(host.session(dense_layer()), ["y"], {"x": X})
    assert calls[:2] == ["Reshape", "MatMul"]
    assert not any(call.startswith("numpy:") for call in calls)


def test_a_failure_in_preparation_leaves_the_plain_graph(host, monkeypatch):
    monkeypatch.setattr(fusion, "fuse", lambda *_, **__: 1 / 0)
    with pytest.warns(errors.TfhostWarning, match="ZeroDivisionError"):
        y = host.session(dense_layer()).run("y", {"x": X})
    assert_close(y, np.maximum(X @ W + B, 0))


def test_weights_that_preparation_made_are_dropped_once_packed(host):
    halves = np.ones((512, 1024), np.int16)
    graph = graph_of(
        make_constant("halves", halves),
        make_node("Cast", "w", ["halves"], SrcT="int16", DstT="float32"),
        make_constant("shape", np.int32([1, 512])),
        make_node("Reshape", "row", ["x", "shape"], **FLOAT),
        make_node("MatMul", "product", ["row", "w"], **FLOAT),
        make_node("Cos", "y", ["product"], **FLOAT),
    )
    feeds = {"x": np.ones(512, np.float32)}
    assert "_HostDense" in ops_called(host.session(graph), ["y"], feeds)
    session = host.session(graph)
    tracemalloc.start()
    try:
        session.run("y", feeds)
        gc.collect()
        kept, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert kept < halves.nbytes < peak


@pytest.fixture
def trained(host):
    """A layer whose weights are a variable, which "assign" sets to what is fed as "new"."""
    graph = dense_layer(
        make_node("VarHandleOp", "v", dtype="float32", shape=[4, 5], shared_name="v"),
        make_node("VarHandleOp", "alias", dtype="float32", shape=[4, 5], shared_name="v"),
        make_node("Placeholder", "new", dtype="float32"),
        make_node("AssignVariableOp", "assign", ["v", "new"], dtype="float32"),
        make_node("AssignVariableOp", "by_alias", ["alias", "new"], dtype="float32"),
        make_node("ReadVariableOp", "after", ["v"], controls=["by_alias"], dtype="float32"),
        make_node("ReadVariableOp", "w", ["v"], dtype="float32"),
    )
    session = host.session(graph)
    session.run([], {"new": W}, "assign")
    return session


def test_a_variable_is_packed_like_a_constant_until_it_keeps_changing(trained):
    assert ops_called(trained, ["y"], {"x": X}) == ["Reshape", "_HostDense"]
    for step in range(5):
        trained.run([], {"new": W + step}, "assign")
        assert_close(trained.run("y", {"x": X}), np.maximum(X @ (W + step) + B, 0))
    assert "ReadVariableOp" in ops_called(trained, ["y"], {"x": X})


def test_a_write_through_another_handle_is_seen_in_the_same_run(trained):
    np.testing.assert_array_equal(trained.run("after", {"new": -W}), -W)


def test_plans_share_a_random_nodes_state(host):
    graph = graph_of(
        make_constant("size", np.int32([4])),
        make_node("Identity", "shape", ["size"], T="int32"),
        make_node("RandomUniform", "noise", ["shape"], T="int32", dtype="float32", seed=1, seed2=2),
        make_node("Identity", "same", ["noise"], **FLOAT),
    )
    prepared, plain = host.session(graph), host.session(graph, native=False)
    for fetch in "noise", "same", "noise", "same":
        np.testing.assert_array_equal(prepared.run(fetch), plain.run(fetch))


@pytest.mark.parametrize("seed", range(1000, 1040))
def test_random_graphs_give_the_reference_results(host, seed):
    graph, outputs, feeds = random_graph(seed)
    prepared, plain = host.session(graph), host.session(graph, native=False)
    for session in prepared, plain:
        session.run([], {}, "init")
    for _ in range(3):
        for pair in zip(prepared.run(outputs, feeds), plain.run(outputs, feeds), strict=True):
            np.testing.assert_allclose(*pair, rtol=1e-3, atol=1e-4, strict=True)


@pytest.mark.parametrize(
    "arguments", [([["y"]],), (None,), ({"y": "y"},), (["y"], [X]), ([], {}, None), ([], {}, [1])]
)
def test_arguments_of_the_wrong_form_are_explained(host, arguments):
    with pytest.raises(
        errors.InvalidArgumentError, match=r"(fetches and targets|feeds|targets) are"
    ):
        host.session(dense_layer()).run(*arguments)


def test_threads_reach_create_and_compute(tmp_path):
    code = """
        #include <tfhost/extensions.h>
        static void Count(void* created_with, Context* context) {
          TF_Tensor* y = TF_AllocateOutput(context, 0, TF_FLOAT, nullptr, 0, 4, status);
          *(float*)TF_TensorData(y) = 10 * (intptr_t)created_with + TFHost_ThreadCount();
          TF_DeleteTensor(y);
        }
    """
    init = """Define("Threads");
        Add("Threads", Count, [](Node*) { return (void*)(intptr_t)TFHost_ThreadCount(); })"""
    host = tfhost.Host()
    host.load_plugin(kernel_plugin(tmp_path, init, code))
    graph = graph_of(make_node("Threads", "y", ["x"]))
    assert [host.session(graph, threads=n).run("y", {"x": X}) for n in (1, 3)] == [11, 33]
    assert run_natively(host, graph.nodes["y"], [X], threads=2) == [22]


def test_tracing_shows_each_kernel_call(host, tmp_path):
    host.save_graph(dense_layer(), tmp_path / "model.pb")
    done = run_tfhost("--trace", "run", tmp_path / "model.pb", "--feed", f"x={X.tolist()}")
    calls = [line.split(" ->")[0] for line in done.stderr.splitlines() if "compute(" in line]
    assert calls == [
        "trace: libcpu_kernels.so compute(node 'rows' (Reshape))",
        "trace: libcpu_kernels.so compute(node 'y' (_HostDense))",
    ]


@pytest.mark.parametrize(
    ("options", "ops", "kind"),
    [
        ([], ["Reshape", "_HostDense"], "native"),
        (["--no-native"], ["Reshape", "MatMul", "BiasAdd", "Relu"], "numpy"),
    ],
)
def test_run_writes_a_profile(host, tmp_path, options, ops, kind):
    model, trace = tmp_path / "model.pb", tmp_path / "trace.json"
    host.save_graph(dense_layer(), model)
    done = run_tfhost("run", model, "--feed", f"x={X.tolist()}", "--profile", trace, *options)
    events = json.loads(trace.read_text())["traceEvents"]
    assert [event["args"] for event in events] == [{"op": op, "kernel": kind} for op in ops]
    assert all(event["ph"] == "X" and event["dur"] > 0 for event in events)
    rows = [line.split() for line in done.stdout.split("the costliest:\n")[1].splitlines()[1:]]
    assert sorted(row[-2] for row in rows) == sorted(ops)
    times = [float(row[0]) for row in rows]
    assert times == sorted(times, reverse=True)
