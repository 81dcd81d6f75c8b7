"""Passes and sessions in a worker."""

import gc
import os
import signal

import fsspec
import numpy as np
import pytest

import tfhost
from support.compile import strip_debug
from support.faulty import faulty_kernel, faulty_pass
from support.processes import children, descriptors, resident_bytes
from tfhost.errors import (
    Error,
    FailedPreconditionError,
    InvalidArgumentError,
    PermissionDeniedError,
    PluginError,
    TfhostWarning,
)
from tfhost.graph import Graph, Ref, dtypes, make_constant, make_node
from tfhost.optimize.protocol import PassContext

FLOAT = dtypes.from_numpy(np.dtype(np.float32))
X = np.array([-1, 2], np.float32)
GRAPH = Graph.of(
    [
        make_node("Placeholder", "x", dtype=FLOAT),
        make_node("CheckNumerics", "checked", ["x"], T=FLOAT, message="x"),
        make_node("Relu", "hidden", ["checked"], T=FLOAT),
        make_node("StopGradient", "output", ["hidden"], T=FLOAT),
    ]
)
CONTEXT = PassContext((Ref("output"),), (Ref("x"),))


@pytest.fixture(scope="module")
def isolated():
    return tfhost.Host(isolate=True)


@pytest.mark.parametrize("isolate", [False, True])
def test_strip_debug_rewrites_all_but_the_fetched_node(tmp_path, isolate):
    strip_debug(tmp_path / "libstrip_debug.so")
    (found,) = tfhost.Host(tmp_path, isolate=isolate)._environment.plugins.passes()
    nodes = found.run(GRAPH, CONTEXT).nodes
    assert [node.op for node in nodes.values()] == [
        "Placeholder",
        "Identity",
        "Relu",
        "StopGradient",
    ]
    assert "message" not in nodes["checked"].attrs
    assert found.name == "strip_debug"


def test_a_pass_that_crashes_gets_a_new_worker(tmp_path):
    crash_once = f'if (unlink("{tmp_path}/armed") == 0) abort(); replace(optimized, "Relu", "Tanh")'
    faulty_pass(tmp_path / "libonce.so", edit=crash_once)
    (tmp_path / "armed").touch()
    (found,) = tfhost.Host(tmp_path, isolate=True)._environment.plugins.passes()
    with pytest.raises(PluginError, match=r"libonce\.so: crashed with SIGABRT .* in optimize_func"):
        found.run(GRAPH, CONTEXT)
    assert found.run(GRAPH, CONTEXT).nodes["hidden"].op == "Tanh"


def test_a_session_has_the_same_interface(isolated):
    with isolated.session(GRAPH) as session:
        (result,) = session.run(["output"], {"x": X})
        assert result.tolist() == [0, 2]
        result[0] = 5  # It belongs to the caller.
        assert session.run("output:0", {"x": [-3, 4]}).tolist() == [0, 4]
        with pytest.raises(InvalidArgumentError, match="checked"):
            session.run("output", {"x": [np.nan]})
    with pytest.raises(FailedPreconditionError, match="closed"):
        session.run("output", {"x": X})


def test_a_session_uses_its_parents_files(isolated):
    isolated.register_filesystem("mine", fsspec.filesystem("memory"))
    isolated.fs.pipe_file("mine://worker/in", b"lent")
    graph = Graph.of(
        [
            make_constant("source", np.array(b"mine://worker/in", object)),
            make_constant("target", np.array(b"ram://worker-out", object)),
            make_node("ReadFile", "read", ["source"]),
            make_node("WriteFile", "write", ["target", "read"]),
        ]
    )
    with pytest.raises(PermissionDeniedError):
        isolated.session(graph).run("read")
    isolated.session(graph, allow_io=True).run([], {}, "write")
    assert isolated.fs.cat_file("ram://worker-out") == b"lent"
    isolated.fs.rm("ram://worker-out")


def test_a_session_uses_its_parents_python_ops(isolated):
    @tfhost.register_op("TimesProcessId", inputs=["x: float"], outputs=["y: float"])
    def _(x):
        return x * np.float32(os.getpid())

    graph = Graph.of([GRAPH.nodes["x"], make_node("TimesProcessId", "y", ["x"])])
    assert isolated.session(graph).run("y", {"x": X}).tolist() == [-os.getpid(), 2 * os.getpid()]


def test_a_model_is_restored_again_in_a_new_worker(isolated, cases):
    signature = isolated.load_model(cases / "models/half-plus-two-tf2/saved_model").signatures[
        "serving_default"
    ]
    worker = isolated._environment.session_worker.process().pid
    os.kill(worker, signal.SIGKILL)
    os.waitid(os.P_PID, worker, os.WEXITED | os.WNOWAIT)
    with pytest.warns(TfhostWarning, match="started again"):
        assert signature(x=[4.0])["y"].tolist() == [4]


@pytest.mark.parametrize("isolate", [False, True])
def test_1000_sessions_leak_nothing(isolated, isolate):
    host = isolated if isolate else tfhost.Host()
    process = host._environment.session_worker.process().pid if isolate else os.getpid()
    weights = make_constant("weights", np.ones(10_000, np.float32))
    graph = Graph.of([GRAPH.nodes["x"], weights, make_node("Mul", "y", ["x", "weights"], T=FLOAT)])

    def use(sessions):
        for _ in range(sessions):
            assert host.session(graph).run("y", {"x": 2.0})[0] == 2
        gc.collect()
        return children(), descriptors(process)

    before, memory = use(200), resident_bytes(process)
    assert use(800) == before
    assert resident_bytes(process) - memory < 8 << 20  # The weights of 800 would take 32 MB.


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        ("memset(data, 255, graph->length)", "no valid GraphDef"),
        ('replace(optimized, "output", "outpux")', "'output'"),
        ('replace(optimized, "Relu", "Tanh")', "changed the results"),
    ],
)
def test_each_fault_of_a_pass_has_its_own_error(tmp_path, edit, message):
    faulty_pass(tmp_path / "libwrong.so", edit=edit)
    host = tfhost.Host(tmp_path, isolate=True)
    with pytest.raises(Error, match=rf"libwrong\.so.*{message}"):
        host.optimize(GRAPH, outputs=["output"], inputs={"x": X})
    assert host.session(GRAPH).run("output", {"x": X}).tolist() == [0, 2]


def test_a_kernel_that_crashes_is_named_and_its_session_goes_on(tmp_path):
    faulty_kernel(tmp_path / "libfragile.so", "if (x[0] == 0) abort()")
    host = tfhost.Host(tmp_path, isolate=True)
    session = host.session(Graph.of([GRAPH.nodes["x"], make_node("Relu", "y", ["x"], T=FLOAT)]))
    with pytest.raises(PluginError, match=r"libfragile\.so: crashed .* in compute\(node 'y'"):
        session.run("y", {"x": [0.0]})
    assert session.run("y", {"x": X}).tolist() == [0, 2]
