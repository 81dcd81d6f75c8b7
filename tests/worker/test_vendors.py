"""Intel's and AMD's plugins, unmodified, from `optimize` to `run`."""

import numpy as np
import pytest

import tfhost
from support import needs, zoo
from support.cli import run_tfhost
from support.oracle import assert_matches
from tfhost.errors import PluginError, TfhostWarning
from tfhost.graph import Graph, dtypes, make_constant, make_node


def optimize_and_run(host, plugins, model, output, feeds, folder, environment=None):
    """The ops of the optimized graph, those that the plugin computed, and the result."""
    inputs, optimized, results = (folder / name for name in ("in.npz", "out.pb", "out.npz"))
    np.savez(inputs, **feeds)
    common = ["--outputs", output, "--inputs", inputs]
    run_tfhost(
        "--plugin-dir", plugins, "optimize", model, "-o", optimized, *common, env=environment
    )
    arguments = ["--plugin-dir", plugins, "--trace", "run", optimized, "-o", results, *common]
    trace = run_tfhost(*arguments, env=environment).stderr.splitlines()
    ops = {node.op for node in host.load_graph(optimized).nodes.values()}
    computed = {op for op in ops for line in trace if " compute(" in line and f"({op})" in line}
    return ops, computed, np.load(results)[output]


@pytest.mark.parametrize("name", ["mobilenet_v2", "resnet50"])
def test_intel(host, tmp_path, name):
    plugins = needs.dependency("intel/tensorflow-plugins")
    model = zoo.load(name)
    feeds = {model.input: model.x}
    ops, computed, result = optimize_and_run(
        host, plugins, model.frozen, model.output, feeds, tmp_path
    )
    assert "Conv2D" not in ops
    assert any(op.startswith("_ITEXFusedConv2D") for op in computed)
    assert_matches(result, model.expected)


def test_intel_in_one_step(tmp_path):
    plugins = needs.dependency("intel/tensorflow-plugins")
    model = zoo.load("resnet50")
    np.savez(tmp_path / "in.npz", **{model.INPUT_KEY: model.x})
    files = ["--inputs", tmp_path / "in.npz", "-o", tmp_path / "out.npz"]
    command = ["--plugin-dir", plugins, "--trace", "run", model.saved_model, *files]
    done = run_tfhost(*command, "--passes", "plugins")
    assert "warning" not in done.stderr
    assert done.stderr.count("(_ITEXFusedConv2D)) -> OK") == 53
    assert_matches(np.load(tmp_path / "out.npz")[model.OUTPUT_KEY], model.expected)


def test_intel_inside_a_loop():
    host = tfhost.Host(needs.dependency("intel/tensorflow-plugins"))
    model = zoo.load("lstm")
    graph, feeds = host.load_graph(model.saved_model), {model.INPUT_KEY: model.x}
    with pytest.warns(TfhostWarning):
        result = host.optimize(graph, inputs=feeds)
    assert result.report.verified
    bodies = result.graph.functions.values()
    assert any(node.op.startswith("_ITEX") for body in bodies for node in body.nodes.values())


def convolution_and_dense():
    random = np.random.default_rng(0)
    real = dtypes.from_numpy(np.dtype(np.float32))

    def weights(name, *shape):
        return make_constant(name, random.normal(size=shape).astype(np.float32))

    window = {"strides": [1, 1, 1, 1], "padding": "SAME"}
    nodes = [
        make_node("Placeholder", "x", dtype=real, shape=(2, 8, 8, 3)),
        weights("filter", 3, 3, 3, 16),
        weights("filter_bias", 16),
        weights("kernel", 1024, 10),
        weights("kernel_bias", 10),
        make_constant("rows", np.array([-1, 1024], np.int32)),
        make_node("Conv2D", "convolved", ["x", "filter"], T=real, **window),
        make_node("BiasAdd", "biased", ["convolved", "filter_bias"], T=real),
        make_node("Relu", "features", ["biased"], T=real),
        make_node("Reshape", "flat", ["features", "rows"], T=real),
        make_node("MatMul", "product", ["flat", "kernel"], T=real),
        make_node("BiasAdd", "logits", ["product", "kernel_bias"], T=real),
        make_node("Identity", "y", ["logits"], T=real),
    ]
    return Graph.of(nodes), {"x": random.normal(size=(2, 8, 8, 3)).astype(np.float32)}


@pytest.fixture
def beside_tensorflow_2_21(tmp_path):
    (tensorflow,) = needs.dependency("tensorflow-2.21").glob("lib/*/site-packages/tensorflow")
    return {"LD_LIBRARY_PATH": str(tensorflow), "XDG_CACHE_HOME": str(tmp_path)}


def test_amd(host, tmp_path, beside_tensorflow_2_21):
    plugins = needs.dependency("amd/tensorflow-plugins")
    graph, feeds = convolution_and_dense()
    host.save_graph(graph, tmp_path / "model.pb")
    _, computed, result = optimize_and_run(
        host, plugins, tmp_path / "model.pb", "y", feeds, tmp_path, beside_tensorflow_2_21
    )
    assert {"_ZenFusedConv2D", "_ZenFusedMatMul"} <= computed
    assert_matches(result, host.session(graph, native=False).run("y", feeds))


def test_amd_with_many_layers_of_one_shape(host, tmp_path, beside_tensorflow_2_21):
    plugins = needs.dependency("amd/tensorflow-plugins")
    model = zoo.load("mobilenet_v2")
    feeds = {model.input: model.x}
    *_, result = optimize_and_run(
        host, plugins, model.frozen, model.output, feeds, tmp_path, beside_tensorflow_2_21
    )
    assert_matches(result, model.expected)


def test_amd_says_what_it_needs(monkeypatch):
    library = needs.dependency("amd/tensorflow-plugins/libamdcpu_plugin.so")
    monkeypatch.delenv("LD_LIBRARY_PATH", raising=False)
    with pytest.raises(PluginError, match=r"libtensorflow_framework\.so\.2 of TensorFlow 2\.21"):
        tfhost.Host().load_plugin(library)
