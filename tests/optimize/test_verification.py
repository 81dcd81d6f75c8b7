import warnings

import numpy as np
import pytest

import tfhost
from support.builder import Builder, normal, ops, run_in_tensorflow, weight_bytes
from support.needs import ROOT
from support.oracle import assert_matches
from tfhost import errors
from tfhost.execute import Session
from tfhost.graph import Graph, Ref, make_node
from tfhost.optimize import RulePass
from tfhost.rewrite import constant, op, rule


def network():
    b = Builder()
    b.Identity(b.Relu(b.Mul(b.MatMul(b.input("x", (None, 4)), normal(4, 3)), normal(3))), name="y")
    return b


def swapping(name, old, new, **attrs):
    @rule(op(old))
    def swap(site):
        return make_node(new, "", site.root.inputs, T="float32", **attrs)

    return RulePass(name, [swap])


def nudging(factor):
    @rule(op("MatMul", "x", constant("weights")))
    def nudge(site, x, weights):
        if not site.root.attrs["transpose_b"]:
            changed = site.constant(weights.T * np.float32(factor))
            return site.emit_like(site.root, [x, changed], transpose_b=True)
        return None

    return RulePass("nudge", [nudge])


def test_a_sound_result_is_reported_with_its_error(host):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        report = host.optimize(network().graph()).report
    (check,) = report.verification.outputs
    assert report.verified
    assert (check.output, check.inputs) == ("y", "seeded")
    assert check.error < 1e-6
    assert "verified 'y' on seeded inputs" in str(report)


def test_no_check_is_reported_that_was_not_made(host):
    report = host.optimize(network().graph(), verify=False).report
    assert not report.verified
    assert "verified" not in str(report) + report.to_html()


@pytest.mark.parametrize(
    ("wrong", "symptom"),
    [
        (swapping("wrong", "Relu", "Tanh"), "changed the results: the output 'y' is off by"),
        (swapping("wrong", "Relu", "Log"), "NaN or infinity in other places"),
        (swapping("wrong", "Relu", "L2Loss"), r"has the shape \[\], and had \[2, 3\]"),
        (swapping("wrong", "Relu", "IsNan"), "is bool, and was float32"),
        (swapping("wrong", "Relu", "Cholesky"), "broke the graph"),
    ],
)
def test_the_pass_at_fault_is_named(host, wrong, symptom):
    passes = ["identities", "batch_norm", wrong, "prune", nudging(1)]
    with pytest.raises(errors.VerificationError, match=f"the pass 'wrong' .*{symptom}"):
        host.optimize(network().graph(), passes=passes)


def test_the_tolerance_decides(host):
    with pytest.raises(errors.VerificationError, match=r"off by 0\.001 .* tolerance is 0\.0001"):
        host.optimize(network().graph(), passes=[nudging(1.001)])
    assert host.optimize(network().graph(), passes=[nudging(1.001)], tolerance=0.01).report.verified


def test_given_inputs_find_what_seeded_ones_miss(host):
    passes = [swapping("clipping", "Relu", "Relu6")]
    b = Builder()
    b.Relu(b.input("x", (None,)), name="y")
    assert host.optimize(b.graph(), passes=passes).report.verified
    with pytest.raises(errors.VerificationError, match="'clipping'"):
        host.optimize(b.graph(), passes=passes, inputs={"x:0": [1, 100]})


@pytest.mark.parametrize(
    ("inputs", "message"),
    [({"z": 1}, "no node 'z'"), ({"x": normal(2, 5)}, r"needs shape \[\?, 4\]")],
)
def test_wrong_inputs_are_an_error(host, inputs, message):
    with pytest.raises(errors.Error, match=message):
        host.optimize(network().graph(), inputs=inputs)


def unknown_op(b, x):
    b.types[Ref("custom")] = b.types[x]
    return b.add(make_node("Mystery", "custom", [x]))


@pytest.mark.parametrize(
    ("build", "reason"),
    [
        (unknown_op, "cannot run.*Mystery"),
        (lambda b, x: b.AddV2(x, b.RandomUniform([4], dtype="float32")), "random"),
        (lambda b, x: b.AddV2(x, b.RandomUniform([4], dtype="float32", seed=3)), "random"),
        (lambda b, x: b.Relu(b.Neg(b.Abs(x))), "constant"),
        (lambda b, x: b.Neg(normal(3)), "constant"),
        (lambda b, x: b.Sqrt(b.Sub(-1.0, b.Abs(x))), "all NaN"),
        (lambda b, x: b.Where(b.Greater(x, 100.0)), "empty"),
        (lambda b, x: b.Reshape(x, [7, 11, 1]), "fails on made-up inputs"),
    ],
)
@pytest.mark.filterwarnings("ignore:the result has ops")
def test_what_cannot_be_verified_is_a_warning_with_the_reason(host, build, reason):
    b = Builder()
    x = b.input("x", (None, 4))
    b.Identity(build(b, x), name="y")
    b.Tanh(x, name="sound")
    with pytest.warns(errors.TfhostWarning, match=f"cannot verify 'y': .*{reason}"):
        report = host.optimize(b.graph(), outputs=["y", "sound"]).report
    assert not report.verified
    assert "verified 'y'" not in str(report)
    assert "verified 'sound'" in str(report)


def test_a_constant_output_is_still_compared(host):
    b = Builder()
    b.Relu(b.Neg(b.Abs(b.input("x", (3,)))), name="y")
    with pytest.raises(errors.VerificationError, match="'wrong'"):
        host.optimize(b.graph(), passes=[swapping("wrong", "Relu", "Tanh")])


def test_a_result_that_cannot_run_is_not_called_verified(host):
    with pytest.warns(errors.TfhostWarning) as caught:
        result = host.optimize(network().graph(), passes=[swapping("vendor", "Relu", "Mystery")])
    assert not result.report.verified
    assert "cannot run after the pass 'vendor'" in str(caught[-1].message)


def test_dropout_on_a_branch_not_taken_is_no_obstacle(host):
    b = Builder()

    def noisy(x, pivot):
        return b.Mul(x, b.RandomUniform(b.Shape(x), dtype="float32"))

    training = b.PlaceholderWithDefault(False, shape=())
    b.Identity(b.cond(training, b.input("x", (4,)), noisy, lambda x, _: b.Neg(x)), name="y")
    assert host.optimize(b.graph(), outputs="y").report.verified


def test_an_index_may_differ_at_a_near_tie_only(host):
    b = Builder()
    product = b.MatMul(b.input("x"), np.eye(2, dtype=np.float32))
    b.ArgMax(b.ConcatV2([product, np.float32([[1.00001]] * 2)], 1), 1, name="y")
    inputs = {"x": np.float32([[1, 0], [0, 5]])}
    report = host.optimize(b.graph(), passes=[nudging(1.00002)], inputs=inputs).report
    assert report.verification.outputs[0].has_near_ties
    with pytest.raises(errors.VerificationError, match=r"'nudge' .* differs in 1 of 2"):
        host.optimize(b.graph(), passes=[nudging(1.1)], inputs=inputs)


def test_dropping_a_saturating_op_before_an_index_is_caught(host):
    b = Builder()
    b.ArgMax(b.Tanh(b.input("x")), 1, name="y")
    wrong, inputs = swapping("wrong", "Tanh", "Identity"), {"x": [[20, 30], [1, 2]]}
    with pytest.raises(errors.VerificationError, match="'wrong'"):
        host.optimize(b.graph(), passes=[wrong], inputs=inputs)


class Returning:
    def __init__(self, name, make):
        self.name, self.run = name, lambda graph, context: make(graph)


def test_a_registered_pass_runs_after_the_built_in_ones():
    host, seen = tfhost.Host(), []
    host.register_pass(Returning("mine", lambda graph: seen.append(ops(graph))))
    assert host.optimize(network().graph()).report.passes[-1].name == "mine"
    host.optimize(network().graph(), passes=["mine", "batch_norm"])
    assert [counts["Mul"] for counts in seen] == [0, 1]
    with pytest.raises(errors.AlreadyExistsError, match="'prune'"):
        host.register_pass(Returning("prune", None))
    with pytest.raises(errors.InvalidArgumentError, match="not a pass"):
        host.register_pass(len)
    with pytest.raises(errors.NotFoundError, match="did you mean 'mine'"):
        host.optimize(network().graph(), passes=["mime"])


def with_node(node):
    return lambda graph: Graph({**graph.nodes, node.name: node})


@pytest.mark.parametrize(
    ("make", "problem"),
    [
        (lambda graph: "graph", "a str, not a Graph"),
        (lambda graph: Graph({"x": graph.nodes["x"]}), "preserved node 'y' is gone"),
        (with_node(make_node("Neg", "y", ["nowhere"], T="float32")), "'nowhere', which is missing"),
        (with_node(make_node("Neg", "y", ["x:1"], T="float32")), "'x:1' does not exist"),
        (with_node(make_node("Neg", "y", ["y"], T="float32")), "cycle outside a loop"),
        (with_node(make_node("NoOp", "y")), "preserved tensor 'y' is gone"),
    ],
)
def test_what_a_pass_returns_is_validated(host, make, problem):
    with pytest.raises(errors.Error, match=f"'mine' returned an invalid graph: .*{problem}"):
        host.optimize(network().graph(), passes=[Returning("mine", make)], verify=False)


def uneven_layers():
    """Each layer has channels a thousand times smaller than others, which are then scaled up."""
    b, uneven = Builder(), np.float32([1, 1e-3] * 16)
    window = {"strides": [1, 1, 1, 1], "padding": "VALID"}
    x = b.Gather(normal(20, 32) * uneven[:20, None], b.input("x", (2, 3, 3), "int32"))
    x = b.DepthwiseConv2dNative(x, normal(3, 3, 32, 1) * uneven[:, None], **window)
    x = b.RealDiv(b.Relu(b.Reshape(x, [2, 32])), uneven)
    x = b.MatMul(x, normal(32, 32) * uneven[:, None], transpose_b=True)
    b.RealDiv(b.Relu(x), uneven, name="y")
    return b.graph()


@pytest.mark.parametrize(
    ("weights", "share", "error"), [("float16", 0.6, 2e-3), ("int8", 0.5, 3e-2)]
)
def test_weights_are_stored_smaller(host, weights, share, error):
    graph, feeds = uneven_layers(), {"x": np.ones((2, 3, 3), np.int32)}
    result = host.optimize(graph, weights=weights, inputs=feeds)
    assert weight_bytes(result.graph) < share * weight_bytes(graph)
    assert 0 < result.report.verification.outputs[0].error < error
    assert_matches(
        *run_in_tensorflow(result.graph, ["y"], feeds), Session(graph).run("y", feeds), error
    )

    again = host.optimize(result.graph, verify=False).graph
    assert weight_bytes(again) <= weight_bytes(result.graph)
    with pytest.raises(errors.VerificationError, match="the pass 'weights' changed"):
        host.optimize(graph, weights=weights, inputs=feeds, tolerance=1e-6)


@pytest.mark.parametrize("weights", ["float16", "int8"])
@pytest.mark.parametrize("factor", [1e10, 1e-10, np.inf])
def test_weights_out_of_range_keep_their_meaning(host, weights, factor):
    b = Builder()
    values = normal(32, 32) * np.float32(factor if np.isfinite(factor) else 1)
    values[0, 0], values[:, 1] = factor, 0
    b.MatMul(b.input("x", (2, 32)), values, name="y")
    assert host.optimize(b.graph(), weights=weights).report.verified


def test_a_mask_is_not_taken_for_weights(host):
    b = Builder()
    mask = np.triu(np.full((20, 20), -1e4, np.float32), 1) + normal(20, 20)
    b.Softmax(b.AddV2(b.input("x", (20, 20)), mask), name="y")
    assert "Cast" not in ops(host.optimize(b.graph(), weights="int8").graph)


@pytest.mark.parametrize(
    "layer",
    [
        lambda b, x: b.MatMul(x, b.Identity(normal(5, 7)), transpose_b=True),
        lambda b, x: b.Conv2D(x, normal(9, 9, 5, 2), strides=[1, 1, 1, 1], padding="VALID"),
        lambda b, x: b.Reshape(x, [-1, 7, 11]),
    ],
)
def test_an_input_of_unknown_shape_gets_one_that_its_layer_takes(host, layer):
    b = Builder()
    b.Tanh(layer(b, b.Mul(b.input("x"), 0.5)), name="y")
    assert host.optimize(b.graph()).report.verified


def test_int8_reports_how_often_the_top_class_changed(host):
    b, weights, x = Builder(), normal(32, 50), {"x": normal(400, 32)}
    logits = b.MatMul(b.input("x", (None, 32)), weights)
    b.Softmax(logits, name="scores")
    b.ArgMax(logits, 1, name="label")
    b.Reshape(logits, [-1, 1, 1, 50], name="pooled")
    b.Tanh(logits, name="features")
    result = host.optimize(b.graph(), weights="int8", inputs=x, tolerance=0.5)
    changed = np.sum(Session(result.graph).run("label", x) != (x["x"] @ weights).argmax(1))
    assert changed > 0
    lines = {line.split()[1]: line for line in result.report.verification.successes()}
    for key in ("'scores'", "'label'", "'pooled'"):
        assert lines[key].endswith(f"the top class changed in {changed} of 400 examples")
    assert "top class" not in lines["'features'"]


def test_the_example_model_is_verified_by_its_class_alone(host):
    graph = host.load_graph(ROOT / "examples/digits/model.pb")
    assert host.optimize(graph, outputs=["digit"]).report.verified
