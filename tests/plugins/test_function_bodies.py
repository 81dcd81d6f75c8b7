"""A plugin's pass gets each function that the graph calls, as it does in TensorFlow."""

import numpy as np
import pytest

import tfhost
from support import needs
from support.builder import Builder, normal, ops, run_in_tensorflow
from support.compile import compile_plugin, strip_debug
from support.faulty import faulty_pass
from tfhost import errors
from tfhost.graph import Ref
from tfhost.graph.protos.graph_pb2 import GraphDef

X = {"x": normal(3)}


def looping(step):
    """Applies `step(builder, value)` three times, from a function that the loop's body calls."""
    b = Builder()
    inner, body, condition, unused = (b.body() for _ in range(4))
    inner.define("inner", step(inner, inner.argument("a")))
    unused.define("unused", unused.StopGradient(unused.argument("a")))
    count, value = body.argument("i", "int32"), body.argument("v")
    body.define("body", body.AddV2(count, 1), body.call("inner", value))
    count, _ = condition.argument("i", "int32"), condition.argument("v")
    condition.define("condition", condition.Less(count, 3))
    loop = b.While([0, b.input("x", (3,))], cond="condition", body="body")
    b.Identity(Ref(loop.node, 1), name="y")
    return b.graph()


def activation(b, x):
    return b.Tanh(b.Mul(b.StopGradient(x), 1.5))


@pytest.mark.parametrize("isolate", [False, True])
def test_called_functions_are_rewritten(tmp_path, isolate):
    strip_debug(tmp_path / "libstrip_debug.so")
    host, graph = tfhost.Host(tmp_path, isolate=isolate), looping(activation)
    result = host.optimize(graph, outputs="y", passes=["strip_debug"])
    stops = [f.name for f in result.graph.functions.values() if "StopGradient_1" in f.nodes]
    kinds = {name: result.graph.functions[name].nodes["StopGradient_1"].op for name in stops}
    assert kinds == {"inner": "Identity", "unused": "StopGradient"}
    assert result.report.verified


def test_a_rewritten_function_runs_in_tensorflow(tmp_path, host):
    strip_debug(tmp_path / "libstrip_debug.so")
    graph = looping(activation)
    result = tfhost.Host(tmp_path).optimize(graph, outputs="y", passes=["strip_debug"]).graph
    (actual,) = run_in_tensorflow(result, ["y"], X)
    np.testing.assert_allclose(actual, host.session(graph).run("y", X), rtol=1e-5)


def test_a_body_has_tensorflows_form(tmp_path):
    save = """
        static int calls; char path[999];
        int sprintf(char*, const char*, ...), creat(const char*, unsigned);
        sprintf(path, "%s/%d.pb", FOLDER, calls++);
        int file = creat(path, 0600); write(file, data, graph->length); close(file)
    """.replace("FOLDER", f'"{tmp_path}"').replace("\n", " ")
    faulty_pass(tmp_path / "libsaving.so", edit=save)
    tfhost.Host(tmp_path).optimize(looping(activation), outputs="y", passes=["saving"])
    seen = [GraphDef.FromString(path.read_bytes()) for path in tmp_path.glob("*.pb")]
    assert len(seen) == 4
    (body,) = [each for each in seen if any(node.op == "AddV2" for node in each.node)]
    ends = [(n.name, n.op, n.attr["index"].i) for n in body.node if n.op in ("_Arg", "_Retval")]
    assert ends == [
        ("i", "_Arg", 0),
        ("v", "_Arg", 1),
        ("result_0_RetVal", "_Retval", 0),
        ("result_1_RetVal", "_Retval", 1),
    ]
    assert all("CPU" in node.device for node in body.node)
    assert [function.signature.name for function in body.library.function] == ["inner"]


def test_a_fusion_reaches_a_loop(tmp_path):
    sources = sorted((needs.ROOT / "examples/scaled_tanh").glob("*.cc"))
    compile_plugin(tmp_path / "libfusing.so", *sources)
    with pytest.warns(errors.TfhostWarning, match="ScaledTanh"):
        result = tfhost.Host(tmp_path).optimize(looping(activation), outputs="y")
    assert (ops(result.graph)["ScaledTanh"], ops(result.graph)["Tanh"]) == (1, 0)
    assert result.report.verified


@pytest.mark.parametrize(("language", "isolate"), [("C", False), ("C", True), ("Python", True)])
def test_a_fused_op_may_be_defined_elsewhere(tmp_path, language, isolate):
    op = f"FusedIn{language}{isolate}"  # An op stays declared for the life of the process.
    fusion, kernel = (
        (needs.ROOT / "examples/scaled_tanh" / name).read_text().replace("ScaledTanh", op)
        for name in ("pass.cc", "kernel.cc")
    )
    compile_plugin(tmp_path / "libfusing.so", fusion, cxx=True)
    if language == "C":
        compile_plugin(tmp_path / "libkernel.so", kernel, cxx=True)
    else:
        declare = tfhost.register_op(
            op, inputs=["x: float"], outputs=["y: float"], attrs=["scale: float"]
        )
        declare(lambda x, *, scale: np.tanh(x * np.float32(scale)))
    host, graph = tfhost.Host(tmp_path, isolate=isolate), looping(activation)
    profile = host.session(graph, passes="plugins").profile("y", X)
    assert [event.op for event in profile.events].count(op) == 3
    np.testing.assert_allclose(profile.results, host.session(graph).run("y", X), rtol=1e-5)
    with pytest.warns(errors.TfhostWarning, match=f"TensorFlow lacks .{op}"):
        result = host.optimize(graph, outputs="y")
    assert (ops(result.graph)[op], result.report.verified) == (1, True)


def test_a_broken_body_names_the_plugin_and_the_function(tmp_path):
    faulty_pass(tmp_path / "libbroken.so", edit='replace(optimized, "_RetVal", "_Gone__")')
    with pytest.raises(errors.PluginError, match=r"broken.so.* function '\w+'.*_RetVal' is gone"):
        tfhost.Host(tmp_path).optimize(looping(activation), outputs="y", passes=["broken"])


def test_an_undefined_op_cannot_enter_a_function(tmp_path):
    edit = 'if (!memmem(data, graph->length, "inner", 5)) replace(optimized, "\\4Tanh", "\\4Fast")'
    faulty_pass(tmp_path / "libvendor.so", edit=edit)
    with pytest.warns(errors.TfhostWarning, match="'inner' are left out.* the op Fast"):
        result = tfhost.Host(tmp_path).optimize(looping(activation), outputs="y", passes=["vendor"])
    assert "Fast" not in ops(result.graph)
