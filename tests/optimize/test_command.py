"""`tfhost optimize`, cuts, and the HTML report."""

import dataclasses
from html.parser import HTMLParser

import numpy as np
import pytest

from support.builder import Builder, normal, ops, optimized
from support.cli import run_tfhost
from support.oracle import assert_matches
from tfhost import errors
from tfhost.execute import Session
from tfhost.graph import Graph, Ref, make_node

X = normal(2, 4)


def network():
    b = Builder()
    hidden = b.Relu(b.MatMul(b.input("x", (None, 4)), normal(4, 4)), name="hidden")
    halves = b.Split(1, hidden, num_split=2, name="halves")
    b.Reshape(b.Sub(halves, Ref("halves", 1)), b.Shape(halves), name="y")
    return b.graph()


@pytest.fixture
def model(host, tmp_path):
    host.save_graph(network(), tmp_path / "model.pb")
    return tmp_path / "model.pb"


def test_it_shows_each_pass_and_writes_the_result(host, model, tmp_path):
    np.savez(tmp_path / "in.npz", x=X)
    flags = ["--inputs", tmp_path / "in.npz", "--report", tmp_path / "report.html"]
    done = run_tfhost("optimize", model, "-o", tmp_path / "out.pbtxt", *flags)
    rows = {line.split()[0]: line.split()[1:] for line in done.stdout.splitlines()}
    assert (rows["(original)"], rows["(optimized)"][0]) == (["9", "68"], "7")
    assert rows["layout"][0] == "-1"
    assert "verified 'y' on given inputs" in done.stdout
    assert done.stderr == ""
    actual = host.session(host.load_graph(tmp_path / "out.pbtxt")).run("y", {"x": X})
    assert_matches(actual, Session(network()).run("y", {"x": X}))
    assert "<summary><b>layout</b>" in (tmp_path / "report.html").read_text()


def test_passes_are_listed_and_chosen(host, model, tmp_path):
    listed = run_tfhost("optimize", "--list-passes").stdout
    assert [line.split()[0] for line in listed.splitlines()][:3] == ["freeze", "prune", "inline"]
    flags = ["--passes", "shapes,prune", "--cut", "hidden=3,?", "--no-verify"]
    done = run_tfhost("optimize", model, "-o", tmp_path / "saved", *flags)
    assert [line.split()[0] for line in done.stdout.splitlines()][2:4] == ["shapes", "prune"]
    inputs = host.load_model(tmp_path / "saved").signatures["serving_default"].inputs
    assert {key: info.shape for key, info in inputs.items()} == {"hidden": (3, 4)}


@pytest.mark.parametrize(
    ("flags", "status", "message"),
    [
        (["--cut", "x=2,four"], 2, "is not NAME or NAME=SHAPE"),
        (["--outputs", "hiden"], 1, "did you mean 'hidden'"),
        (["--report", "model.pb/report.html"], 1, "model.pb"),
    ],
)
def test_a_failure_leaves_the_old_output(model, tmp_path, flags, status, message):
    (tmp_path / "out.pb").write_text("old")
    done = run_tfhost("optimize", model, "-o", "out.pb", *flags, status=status, cwd=tmp_path)
    assert message in done.stderr
    assert (tmp_path / "out.pb").read_text() == "old"


def test_a_cut_prunes_what_came_before(host):
    graph = optimized(host, network(), {"hidden": X}, cuts=["hidden"])
    assert "x" not in graph.nodes
    assert graph.nodes["hidden"].attrs["shape"].dims == (None, 4)


def test_a_cut_at_one_of_several_outputs_gets_a_name_of_its_own(host):
    feeds = {"x": X, "halves:1": normal(2, 2)}
    with pytest.warns(errors.TfhostWarning, match="'halves:1' is an input named 'halves_1'"):
        result = host.optimize(network(), outputs="y", cuts=["halves:1"], inputs=feeds)
    actual = Session(result.graph).run("y", {"x": X, "halves_1": feeds["halves:1"]})
    assert_matches(actual, Session(network()).run("y", feeds))


def test_a_cut_gets_rid_of_an_unknown_op(host):
    nodes = [make_node("Decode", "decoded"), make_node("Neg", "y", ["decoded"], T="int32")]
    result = host.optimize(Graph.of(nodes), cuts={"decoded": [3]})
    assert ops(result.graph) == {"Placeholder": 1, "Neg": 1}
    assert result.report.verified


def test_impossible_cuts_are_refused(host):
    with pytest.raises(errors.InvalidArgumentError, match=r"\[1, 5\]: it has the shape \[\?, 4\]"):
        host.optimize(network(), cuts={"x": [1, 5]})
    b = Builder()
    b.Identity(b.loop("frame", 2, b.input("x"), lambda x, _: b.Neg(x, name="inner")), name="y")
    with pytest.raises(errors.InvalidArgumentError, match="inside a loop"):
        host.optimize(b.graph(), outputs="y", cuts=["inner"])


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self.text = set(), set(), ""
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.attributes.update(name for name, _ in attrs)

    def handle_data(self, data):
        self.text += data


@pytest.mark.filterwarnings("ignore:cannot verify")
@pytest.mark.filterwarnings("ignore:TensorFlow will reject")
def test_names_stay_text_in_a_report_that_needs_no_other_file(host):
    name = '"><img src=x onerror=alert(1)></title><script>'
    stray = dataclasses.replace(make_node("NoOp", "stray"), op=f"{name}op", name=f"{name}stray")
    nodes = [*network().nodes.values(), stray, make_node("Neg", name, ["y"], T="float32")]
    page = Page(host.optimize(Graph.of(nodes), outputs=[name]).report.to_html(f"{name}title"))
    assert not page.tags & {"img", "script", "link"}
    assert not page.attributes & {"src", "href", "onerror"}
    assert all(f"{name}{place}" in page.text for place in ("stray", "op", "title", "'"))
