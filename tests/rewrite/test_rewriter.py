import numpy as np
import pytest

from support.builder import Builder, ops, run_in_tensorflow
from tfhost import errors
from tfhost.execute import Session
from tfhost.graph import Ref, make_node
from tfhost.rewrite import Rewriter, constant, one_of, op, rule


def rewrite(b, *rules, fetches=("y",), feeds=(), targets=()):
    refs = [tuple(map(Ref.parse, names)) for names in (fetches, feeds)]
    rewriter = Rewriter(b.graph(), *refs, targets)
    rewriter.apply(rules)
    return rewriter.graph


@rule(op("Neg", op("Neg", "x")))
def double_negation(site, x):
    return x


@rule(op("Mul", "x", op("Sigmoid", "x")))
def swish(site, x):
    return site.emit("Softplus", [x], T=site.root.attrs["T"])


@rule(op("Neg", "x"))
def negate_by_product(site, x):
    return site.emit("Mul", [x, site.constant(np.float32(-1))], T="float32")


@pytest.mark.parametrize("swapped", [False, True])
def test_commutative_operands_match_either_way(swapped):
    b = Builder()
    x = b.input("x")
    b.Mul(*[x, b.Sigmoid(x)][:: -1 if swapped else 1], name="y")
    assert ops(rewrite(b, swish)) == {"Placeholder": 1, "Softplus": 1}


def test_a_name_that_appears_twice_is_one_tensor():
    b = Builder()
    b.Mul(b.input("x"), b.Sigmoid(b.input("other")), name="y")
    assert "Softplus" not in ops(rewrite(b, swish))


def test_joining_strings_is_not_commutative():
    @rule(op("Add", "x", constant("suffix")))
    def drop_suffix(site, x, suffix):
        return x

    b = Builder()
    b.Add("prefix", b.input("x", dtype="string"), name="y")
    assert "Add" in ops(rewrite(b, drop_suffix))


def test_alternatives_bind_what_they_name():
    seen = []

    @rule(op("Relu", one_of(op("BiasAdd", "x", constant("bias")), op("Neg", "x", name="other"))))
    def record(site, x, bias=None, other=None):
        seen.append((x.node, None if bias is None else bias.tolist(), other and other.op))

    b = Builder()
    x = b.input("x")
    b.AddV2(b.Relu(b.BiasAdd(x, np.float32([2]))), b.Relu(b.Neg(x)), name="y")
    rewrite(b, record)
    assert seen == [("x", [2], None), ("x", None, "Neg")]


@pytest.mark.parametrize("use", ["fetches", "feeds", "targets"])
def test_an_inner_node_with_another_use_does_not_match(use):
    b = Builder()
    b.Neg(b.Neg(b.input("x"), name="inner"), name="y")
    options = {"fetches": ["y"]}
    options[use] = [*options.get(use, []), "inner"]
    assert ops(rewrite(b, double_negation, **options))["Neg"] == 2


def test_a_fetched_root_keeps_its_name():
    b = Builder()
    b.Neg(b.Neg(b.input("x")), name="y")
    y = rewrite(b, double_negation).nodes["y"]
    assert (y.op, y.inputs) == ("Identity", (Ref("x"),))


def test_a_root_whose_other_outputs_are_used_stays():
    @rule(op("Unique", "x"))
    def first_output_only(site, x):
        return x

    b = Builder()
    b.Identity(Ref(b.Unique(b.input("x")).node, 1), name="y")
    assert "Unique" in ops(rewrite(b, first_output_only))


def test_control_edges_of_matched_nodes_carry_over():
    b = Builder()
    variable = b.variable("v")
    first, second = (b.AssignVariableOp(variable, value) for value in (1.0, 2.0))
    b.Neg(b.Neg(b.input("x"), controls=[first]), name="y", controls=[second])
    assert set(rewrite(b, double_negation).nodes["y"].controls) == {first.node, second.node}


def test_an_input_that_a_rule_drops_still_has_its_effect():
    @rule(op("Maximum", "x", "_"))
    def first_operand(site, x):
        return x

    b = Builder()
    noise = b.RandomUniform([1], dtype="float32")
    b.Maximum(b.input("x"), b.Neg(noise), name="y")
    assert rewrite(b, first_operand).nodes["y"].controls == (noise.node,)


def test_new_constants_land_in_the_loop_of_their_root():
    b = Builder()
    b.Identity(b.loop("frame", 3, b.input("x"), lambda value, _: b.Neg(value)), name="y")
    graph = rewrite(b, negate_by_product)
    assert "Neg" not in ops(graph)
    assert Session(graph).run("y", {"x": 2.0}) == -2
    assert run_in_tensorflow(graph, ["y"], {"x": 2.0}) == [-2]


def test_rules_apply_inside_functions():
    b = Builder()
    body = b.body()
    function = body.define("f", body.Neg(body.Neg(body.argument("a"))))
    b.call(function, b.input("x"), name="y")
    assert rewrite(b, double_negation).functions["f"].results == (Ref("a"),)


def test_what_a_declining_rule_built_is_dropped():
    @rule(op("Neg", "x"))
    def hesitant(site, x):
        site.emit("Abs", [x], T="float32")

    b = Builder()
    b.Neg(b.input("x"), name="y")
    assert not Rewriter(b.graph(), [Ref("y")]).apply([hesitant])


def test_rules_that_never_settle_are_an_error():
    @rule(op("Neg", "x"))
    def restless(site, x):
        return make_node("Neg", "", [x], T="float32")

    b = Builder()
    b.Neg(b.input("x"), name="y")
    with pytest.raises(errors.InternalError, match="'y' without end"):
        rewrite(b, restless)


def test_depth_is_no_limit():
    b = Builder()
    x = b.input("x")
    for _ in range(20_000):
        x = b.Neg(x)
    b.Abs(x, name="y")
    assert ops(rewrite(b, double_negation)) == {"Placeholder": 1, "Abs": 1}
