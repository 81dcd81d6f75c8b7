"""`tfhost diff`, and the drawings that it shares with the optimizer's report."""

import json
import re

import numpy as np

from support.builder import Builder, normal
from support.cli import run_tfhost
from tfhost.graph import Graph, make_node

WEIGHTS = normal(4, 4)


def network(weights=WEIGHTS, transpose=False, swap=False, last="Relu", name="extra"):
    b = Builder()
    x = b.input("x", (None, 4))
    product = b.MatMul(x, b.Identity(weights), transpose_b=transpose, name="product")
    getattr(b, last)(b.Sub(*[product, x][:: -1 if swap else 1], name="sub"), name="y")
    return Graph.of([*b.graph().nodes.values(), make_node("Neg", name, ["y"], T="float32")])


def test_nodes_edges_attributes_and_weights(host, tmp_path):
    weights, name = WEIGHTS.copy(), "<script>\x1b[2J"
    weights[0, :2] += [0.5, 0.25]
    host.save_graph(network(), tmp_path / "a.pb")
    host.save_graph(network(weights, True, True, "Tanh", name), tmp_path / "b.pbtxt")
    done = run_tfhost("diff", "a.pb", "b.pbtxt", "--report", "d.html", cwd=tmp_path)
    for line in (
        "value: float32 [4, 4], 2 of 16 values differ, by up to 0.5",
        "~ node product\n    transpose_b: False -> True",
        "~ node sub\n    input 0: product -> x\n    input 1: x -> product",
        "op: Relu -> Tanh",
        "- node extra: Neg(y)",
        "+ node <script>\\x1b[2J: Neg(y)",
        "4 nodes changed, 1 node removed, 1 node added",
    ):
        assert line in done.stdout
    page = (tmp_path / "d.html").read_text()
    assert "<script>" not in page
    assert '<g class="added"><title>&lt;script&gt;' in page
    run_tfhost("diff", "a.pb", "b.pbtxt", "--exit-code", status=1, cwd=tmp_path)


def test_the_format_and_nan_make_no_difference(host, tmp_path):
    for name in ("a.pb", "b.pbtxt"):
        host.save_graph(network(WEIGHTS * np.float32("nan")), tmp_path / name)
    done = run_tfhost("diff", "a.pb", "b.pbtxt", "--exit-code", cwd=tmp_path)
    assert done.stdout == "no differences\n"


def test_two_exports_differ_only_in_what_was_trained(tf, tmp_path):
    for name, value in (("a", 1.0), ("b", 3.0)):
        module = tf.Module()
        module.gain, module.same = tf.Variable(value, name="gain"), tf.Variable(2.0, name="same")
        call = tf.function(lambda x, m=module: x * m.gain + m.same, [tf.TensorSpec([], name="x")])
        tf.saved_model.save(module, tmp_path / name, call)
    for paths in (("a", "b"), ("a/variables", "b/variables")):
        (change,) = json.loads(run_tfhost("diff", *paths, "--json", cwd=tmp_path).stdout)
        assert change["name"] == "gain/.ATTRIBUTES/VARIABLE_VALUE"
        assert change["details"] == ["value: float32 [] {1.0} -> float32 [] {3.0}"]


def test_an_asset_that_differs(tf, tmp_path):
    for name in ("a", "b"):
        (tmp_path / "words.txt").write_text(name)
        module = tf.Module()
        module.words = tf.saved_model.Asset(tmp_path / "words.txt")
        tf.saved_model.save(module, tmp_path / name)
    said = run_tfhost("diff", "a", "b", cwd=tmp_path).stdout
    assert said == "~ asset words.txt\n    its bytes differ\n1 asset changed\n"


def test_the_report_draws_each_kind_of_rewrite_before_and_after(host):
    b = Builder()
    x = b.input("x", (None, 4))
    for index in range(3):
        x = b.Tanh(b.Tanh(b.Mul(b.MatMul(x, WEIGHTS + index), normal(4) + index)))
    page = host.optimize(b.graph(), passes=["batch_norm"]).report.to_html()
    (figure,) = re.findall("<figure>.*?</figure>", page)
    assert "2 more like it" in figure
    before, after = (re.findall(r"\((\w+)\) \w*</title>", x) for x in figure.split("<div>After"))
    assert {"MatMul", "Mul"} <= set(before)
    assert "MatMul" in after
    assert "Mul" not in after
