"""The shared cases and the Keras models give their expected results once optimized."""

import os
import subprocess
import sys
import warnings

import numpy as np
import pytest

from support import zoo
from support.builder import Builder, normal, ops, run_in_tensorflow
from support.cases import case_names, load_case
from support.oracle import assert_matches
from tfhost.errors import TfhostWarning
from tfhost.execute import Session
from tfhost.graph.catalog import is_stock_op


@pytest.mark.parametrize("name", case_names())
def test_shared_case(host, name, tmp_path):
    case = load_case(name)
    graph = host.load_graph(case.model)
    with warnings.catch_warnings():
        # Some traps have random or constant outputs on purpose.
        warnings.simplefilter("error" if name.startswith("models") else "ignore", TfhostWarning)
        result = host.optimize(
            graph,
            outputs=case.outputs,
            signature=case.signature,
            inputs=case.inputs,
            graph_def=True,
        )
    assert result.report.after.nodes <= result.report.before.nodes
    assert all(map(is_stock_op, ops(result.graph)))

    host.save_graph(result.graph, tmp_path / "small.pb")
    saved, names = host.load_graph(tmp_path / "small.pb"), list(case.expected)
    case.check(dict(zip(names, host.session(saved).run(names, case.inputs), strict=True)))
    case.check(dict(zip(names, run_in_tensorflow(saved, names, case.inputs), strict=True)))


# What is left when every batch norm, pad and computed shape has gone.
NODES_LEFT = {
    "resnet50": 287,
    "mobilenet_v2": 260,
    "efficientnet_b0": 511,
    "encoder": 456,
    "lstm": 106,
    "mlp": 15,
}


@pytest.mark.parametrize("name", zoo.NAMES)
def test_frozen_keras_model(host, name):
    model = zoo.load(name)
    result = host.optimize(host.load_graph(model.frozen), outputs=model.output, verify=False)
    assert result.report.after.nodes <= NODES_LEFT[name]
    assert result.report.after.bytes <= result.report.before.bytes
    (logits,) = run_in_tensorflow(result.graph, [model.output], {model.input: model.x[:1]})
    assert_matches(logits, model.expected[:1])


@pytest.mark.parametrize("name", ["mobilenet_v2", "lstm"])
def test_exported_keras_model(host, tf, name, tmp_path):
    model = zoo.load(name)
    result = host.optimize(host.load_graph(model.saved_model), verify=name == "lstm")
    assert result.report.after.bytes <= result.report.before.bytes
    assert "VarHandleOp" not in ops(result.graph)
    assert name == "lstm" or "Mul" not in ops(result.graph)

    host.save_graph(result.graph, tmp_path / "small")
    for load in (host.load_model, tf.saved_model.load):
        signatures = load(str(tmp_path / "small")).signatures
        assert sorted(signatures) == ["serve", "serving_default"]
        logits = signatures["serve"](x=tf.constant(model.x))[model.OUTPUT_KEY]
        assert_matches(logits, model.expected)


IN_STOCK_TENSORFLOW = """
import sys, numpy as np, tensorflow as tf
tf.compat.v1.disable_eager_execution()
tf.import_graph_def(tf.compat.v1.GraphDef.FromString(open(sys.argv[1], "rb").read()), name="")
np.save(sys.argv[2], tf.compat.v1.Session().run("y:0", {"x:0": np.load(sys.argv[2])}))
"""


def test_padded_convolutions_run_under_grappler_and_onednn(host, tf, tmp_path):
    """As users have TensorFlow. Its fusions abort the process on some valid graphs."""
    b = Builder()
    x = b.input("x", (None, None, None, 4))
    for convolve, depth in ((b.Conv2D, 4), (b.DepthwiseConv2dNative, 1)):
        x = b.Pad(x, np.int32([[0, 0], [1, 2], [1, 1], [0, 0]]))
        x = convolve(x, normal(3, 3, 4, depth), strides=[1, 2, 2, 1], padding="VALID")
        x = b.Relu6(b.BiasAdd(x, normal(4)))
    b.Identity(x, name="y")
    files = [tmp_path / "small.pb", tmp_path / "array.npy"]
    host.save_graph(host.optimize(b.graph()).graph, files[0])
    np.save(files[1], normal(2, 9, 8, 4))
    environment = {**os.environ, "TF_ENABLE_ONEDNN_OPTS": "1"}
    subprocess.run([sys.executable, "-c", IN_STOCK_TENSORFLOW, *files], env=environment, check=True)
    assert_matches(np.load(files[1]), Session(b.graph()).run("y", {"x": normal(2, 9, 8, 4)}))
