"""Passes that take part in a session's runs."""

import dataclasses
import warnings

import numpy as np
import pytest

import tfhost
from support import needs
from support.builder import Builder, normal
from support.cli import run_tfhost
from support.compile import compile_plugin
from support.faulty import faulty_pass
from tfhost import errors
from tfhost.graph import Graph

X = {"x": normal(8)}
EXPECTED = np.tanh(X["x"] * np.float32(1.5))


def activation():
    b = Builder()
    b.Identity(b.Tanh(b.Mul(b.input("x", (None,)), 1.5), name="tanh"), name="y")
    return b.graph()


def ops_run(session, fetch="y", feeds=X):
    profile = session.profile(fetch, feeds)
    return {event.op for event in profile.events}


@pytest.fixture(scope="module")
def fusing(tmp_path_factory):
    """A folder with the C++ template: a pass and its kernel."""
    sources = sorted((needs.ROOT / "examples/scaled_tanh").glob("*.cc"))
    return compile_plugin(tmp_path_factory.mktemp("fusing") / "libfusing.so", *sources).parent


@dataclasses.dataclass
class Replacing:
    """A Python pass that gives the nodes of one op another."""

    name: str
    old: str
    new: str
    calls: int = 0

    def run(self, graph, context):
        self.calls += 1
        nodes = {
            name: dataclasses.replace(node, op=self.new) if node.op == self.old else node
            for name, node in graph.nodes.items()
        }
        return Graph(nodes, graph.functions)


@pytest.mark.parametrize(
    ("isolate", "passes"), [(False, "plugins"), (False, ["fusing"]), (True, "fusing")]
)
def test_a_plugins_fusion_runs(fusing, isolate, passes):
    session = tfhost.Host(fusing, isolate=isolate).session(activation(), passes=passes)
    for _ in range(2):
        np.testing.assert_allclose(session.run("y", X), EXPECTED, rtol=1e-6)
    assert "ScaledTanh" in ops_run(session)


def test_inputs_that_only_the_optimized_graph_rejects_get_their_answer(host):
    class AssumingEight:
        name = "assuming-eight"

        def run(self, graph, context):
            b = Builder()
            b.Tanh(b.Mul(b.Reshape(b.input("x", (None,)), np.int32([8])), 1.5), name="y")
            return b.graph()

    session = host.session(activation(), passes=[AssumingEight()])
    np.testing.assert_allclose(session.run("y", X), EXPECTED, rtol=1e-6)
    with pytest.warns(errors.TfhostWarning, match="ran as written.*Reshape"):
        np.testing.assert_allclose(session.run("y", {"x": X["x"][:3]}), EXPECTED[:3], rtol=1e-6)


def test_it_is_opt_in_also_by_variable(fusing, monkeypatch):
    host = tfhost.Host(fusing)
    assert "ScaledTanh" not in ops_run(host.session(activation()))
    monkeypatch.setenv("TFHOST_PASSES", "plugins")
    assert "ScaledTanh" in ops_run(host.session(activation()))
    assert "ScaledTanh" not in ops_run(host.session(activation(), passes="none"))


def test_without_native_kernels_only_the_passes_change_the_graph(fusing):
    session = tfhost.Host(fusing).session(activation(), native=False, passes="plugins")
    assert ops_run(session) == {"ScaledTanh"}


@pytest.mark.parametrize("isolate", [False, True])
def test_only_the_pass_that_changes_results_is_left_out(fusing, isolate):
    host = tfhost.Host(fusing, isolate=isolate)
    wrong, harmless = Replacing("wrong", "Tanh", "Sin"), Replacing("harmless", "Sin", "Sin")
    host.register_pass(wrong)
    host.register_pass(harmless)
    session = host.session(activation(), passes=["harmless", "wrong", "plugins"])
    with pytest.warns(errors.TfhostWarning, match="'wrong' is left out.* 'y' is off by") as caught:
        np.testing.assert_allclose(session.run("y", X), EXPECTED, rtol=1e-6)
    assert len(caught) == 1
    assert "ScaledTanh" in ops_run(session)
    assert wrong.calls == 1


def raising(graph, context):
    raise KeyError("lost")


@pytest.mark.parametrize(
    ("run", "reason"),
    [
        (raising, r"KeyError\('lost'\)"),
        (lambda graph, context: Graph(), "it is empty"),
        (Replacing("", "Tanh", "Imagined").run, "no kernel for: Imagined"),
    ],
)
def test_a_pass_that_fails_is_named_and_left_out(host, run, reason):
    faulty = type("Faulty", (), {"name": "faulty", "run": staticmethod(run)})()
    with pytest.warns(errors.TfhostWarning, match=f"'faulty' is left out.* failed: .*{reason}"):
        result = host.session(activation(), passes=[faulty]).run("y", X)
    np.testing.assert_allclose(result, EXPECTED, rtol=1e-6)


def test_an_isolated_pass_that_crashes_is_left_out(tmp_path):
    faulty_pass(tmp_path / "libcrashing.so", edit="abort()")
    session = tfhost.Host(tmp_path, isolate=True).session(activation(), passes="plugins")
    with pytest.warns(errors.TfhostWarning, match="'crashing' .* is left out.*SIGABRT"):
        np.testing.assert_allclose(session.run("y", X), EXPECTED, rtol=1e-6)


def test_inputs_that_the_graph_refuses_are_not_held_against_a_pass(host):
    b = Builder()
    b.Tanh(b.Reshape(b.input("x", (None,)), np.array([2, 4], np.int32)), name="y")
    session = host.session(b.graph(), passes=[Replacing("wrong", "Tanh", "Sin")])
    with warnings.catch_warnings(action="error"), pytest.raises(errors.InvalidArgumentError):
        session.run("y", {"x": normal(3)})
    with pytest.warns(errors.TfhostWarning, match="'wrong' is left out"):
        session.run("y", X)


def test_an_empty_batch_does_not_vouch_for_a_pass(host):
    session = host.session(activation(), passes=[Replacing("wrong", "Tanh", "Sin")])
    assert session.run("y", {"x": normal(0)}).shape == (0,)
    with pytest.warns(errors.TfhostWarning, match="'wrong' is left out"):
        np.testing.assert_allclose(session.run("y", X), EXPECTED, rtol=1e-6)


def test_a_run_with_effects_gets_the_passes_and_happens_once(fusing):
    b = Builder()
    total = b.variable("total", (8,))
    b.AssignVariableOp(total, np.zeros(8, np.float32), name="clear")
    b.ReadVariableOp(total, dtype="float32", name="read")
    y = b.Identity(b.Tanh(b.Mul(b.input("x", (8,)), 1.5)), name="y")
    b.AssignAddVariableOp(total, y, name="add")
    session = tfhost.Host(fusing).session(b.graph(), passes="plugins")
    session.run([], targets="clear")
    profile = session.profile("y", X, targets="add")
    assert "ScaledTanh" in {event.op for event in profile.events}
    np.testing.assert_allclose(session.run("read"), EXPECTED, rtol=1e-6)


def test_an_unknown_name_is_refused_at_once(fusing):
    with pytest.raises(errors.NotFoundError, match=r"no pass 'fusin'.*fusing"):
        tfhost.Host(fusing).session(activation(), passes="fusin")


def test_the_command_says_once_that_a_pass_is_not_applied(fusing, host, tmp_path):
    host.save_graph(activation(), tmp_path / "model.pb")
    command = ["--plugin-dir", fusing, "run", tmp_path / "model.pb", "--feed", "x=[1]"]
    assert run_tfhost(*command).stderr.count("--passes plugins") == 1
    assert run_tfhost(*command, "--passes", "none").stderr == ""


def test_batch_applies_passes(fusing, host, tmp_path):
    host.save_graph(activation(), tmp_path / "model.pb")
    np.savez(tmp_path / "in.npz", **X)
    command = ["batch", tmp_path / "model.pb", "--inputs", tmp_path / "*.npz", "-o", tmp_path / "o"]
    done = run_tfhost("--plugin-dir", fusing, "--trace", *command, "--passes", "fusing")
    assert "(ScaledTanh)) -> OK" in done.stderr
    assert "warning" not in done.stderr


def test_a_fusion_inside_a_saved_models_loop(fusing, tf, tmp_path):
    @tf.function(input_signature=[tf.TensorSpec([None], tf.float32)])
    def settle(x):
        return {"y": tf.while_loop(lambda i, x: i < 5, step, (0, x))[1]}

    def step(i, x):
        return i + 1, tf.tanh(x * 1.5)

    tf.saved_model.save(tf.Module(), tmp_path / "model", signatures=settle)
    np.savez(tmp_path / "in.npz", **X)
    files = ["--inputs", tmp_path / "in.npz", "-o", tmp_path / "out.npz"]
    command = ["--plugin-dir", fusing, "--trace", "run", tmp_path / "model", *files]
    done = run_tfhost(*command, "--passes", "plugins")
    assert done.stderr.count("(ScaledTanh)) -> OK") == 5
    np.testing.assert_allclose(np.load(tmp_path / "out.npz")["y"], settle(X["x"])["y"], rtol=1e-5)
