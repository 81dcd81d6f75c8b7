"""Branches, loops, functions and effects."""

import dataclasses

import numpy as np
import pytest

from support.builder import Builder, normal, ops, optimized, run_in_tensorflow
from support.oracle import assert_matches
from tfhost import errors
from tfhost.execute import Session
from tfhost.graph import Graph, Ref, make_node, parse_graph, serialize_graph
from tfhost.optimize import PassContext
from tfhost.optimize.passes import inline


def unverified(host, b, outputs=("y",), **options):
    return host.optimize(b.graph(), outputs=list(outputs), verify=False, **options).graph


def either_way(b, predicate, x):
    def scaled(factor):
        return lambda value, pivot: b.Mul(value, b.const(factor, controls=[pivot]))

    return b.cond(predicate, x, scaled(2.0), scaled(3.0))


@pytest.mark.parametrize("taken", [False, True])
def test_a_constant_switch_leaves_one_branch(host, taken):
    b = Builder()
    b.Identity(either_way(b, b.Less(1, 2 * taken), b.input("x")), name="y")
    assert ops(optimized(host, b, {"x": 5.0})) == {"Placeholder": 1, "Const": 1, "Mul": 1}


def test_a_fed_predicate_keeps_both_branches(host):
    b = Builder()
    b.Identity(either_way(b, b.const(True, "p"), b.input("x")), name="y")
    graph = optimized(host, b, {"x": 5.0, "p": False})
    assert Session(graph).run("y", {"x": 5.0, "p": True}) == 10


@pytest.mark.parametrize("taken", [False, True])
def test_the_index_that_a_merge_gives_stays_right(host, taken):
    b = Builder()
    b.Identity(Ref(either_way(b, b.const(taken), b.input("x")).node, 1), name="y")
    optimized(host, b, {"x": 5.0})


@pytest.mark.parametrize("taken", [False, True])
def test_branches_that_fold_to_constants_stay_in_their_branch(host, taken):
    b = Builder()
    x = b.input("x", (2,))

    def size(value, pivot):
        return b.Size(value)

    def seven(value, pivot):
        return b.AddV2(b.const(3, controls=[pivot]), b.const(4, controls=[pivot]))

    b.Identity(b.cond(b.input("p", (), "bool"), x, size, seven), name="y")
    feeds = {"x": normal(2), "p": taken}
    graph = optimized(host, b, feeds)
    assert not ops(graph).keys() & {"Size", "AddV2"}
    assert run_in_tensorflow(graph, ["y"], feeds) == [2 if taken else 7]


def test_equal_nodes_in_different_loops_stay_apart(host):
    b = Builder()

    def step(value, pivot):
        return b.Mul(value, b.Sqrt(b.const(4.0, controls=[pivot])))

    b.Identity(b.loop("second", 2, b.loop("first", 3, b.input("x"), step), step), name="y")
    graph = optimized(host, b, {"x": 1.0})
    assert "Sqrt" not in ops(graph)
    assert run_in_tensorflow(graph, ["y"], {"x": 1.0}) == [32]


def test_a_shape_that_grows_in_a_loop_is_not_folded(host):
    b = Builder()

    def doubled(value, pivot):
        return b.ConcatV2([value, b.ZerosLike(value)], b.const(0, controls=[pivot]))

    b.Size(b.loop("frame", 3, b.input("x", (1,)), doubled), name="y")
    optimized(host, b, {"x": normal(1)})


def branch_functions(b):
    names = []
    for index in range(3):
        body = b.body()
        names.append(body.define(f"f{index}", body.AddV2(body.argument("a"), index + 1.0)))
    return names


@pytest.mark.parametrize("index", [0, 1, 2, -1, 9])
def test_constant_case_and_if(host, index):
    b = Builder()
    functions, types = branch_functions(b), {"Tout": ["float32"]}
    chosen = b.Case(index, [b.input("x")], branches=functions, **types)
    b.If(index, [chosen], then_branch=functions[0], else_branch=functions[1], name="y", **types)
    graph = optimized(host, b, {"x": 1.0})
    assert not graph.functions
    assert ops(graph)["AddV2"] == 2


def test_random_ops_are_neither_merged_nor_folded(host):
    b = Builder()
    body = b.body()
    draw = body.define("draw", body.RandomUniform([4], dtype="float32"))
    direct = [b.RandomUniform([4], dtype="float32") for _ in range(2)]
    called = [b.PartitionedCall([], f=draw, Tout=["float32"]) for _ in range(2)]
    b.Pack([*direct, *called], name="y")
    for passes in (None, ["constants", "duplicates"]):
        assert np.unique(Session(unverified(host, b, passes=passes)).run("y")).size == 16


def test_a_seeded_function_called_twice_goes_on_with_its_sequence(host):
    b = Builder()
    body = b.body()
    draw = body.define("draw", body.RandomUniform([4], dtype="float32", seed=1, seed2=2))
    first = b.call(draw)
    b.Sub(first, b.call(draw, controls=[first]), name="y")
    optimized(host, b, {})


def test_reads_and_writes_keep_their_order(host):
    b = Builder()
    v, x = b.variable("v"), b.input("x")
    first = b.ReadVariableOp(v, dtype="float32", controls=[b.AssignVariableOp(v, x)])
    update = b.AssignAddVariableOp(v, 1.0, controls=[b.Mul(b.Identity(first), 1.0)])
    second = b.ReadVariableOp(v, dtype="float32", controls=[b.NoOp(controls=[update])])
    b.Pack([first, second], name="y")
    graph = optimized(host, b, {"x": 1.0})
    assert not ops(graph).keys() & {"NoOp", "Identity", "Mul"}
    assert run_in_tensorflow(graph, ["y"], {"x": 1.0})[0].tolist() == [1, 2]


def test_a_copy_of_a_reference_variable_stays_a_copy(host):
    b = Builder()
    v = b.VariableV2(shape=(), dtype="float32")
    old = b.Mul(b.Identity(b.Assign(v, 1.0)), 1.0)
    b.Sub(b.Assign(v, b.input("x"), controls=[old]), old, name="y")
    assert run_in_tensorflow(optimized(host, b, {"x": 5.0}), ["y"], {"x": 5.0}) == [4]


@pytest.mark.parametrize("is_declared", [False, True])
@pytest.mark.parametrize("taken", [False, True])
def test_an_inlined_effect_runs_just_when_its_call_would(host, is_declared, taken):
    b = Builder()
    body = b.body()
    handle, value = body.argument("handle", "resource"), body.argument("value")
    update = body.AssignAddVariableOp(handle, 1.0)
    count = body.define("count", body.Neg(value), controls=[update] * is_declared)
    v = b.variable("v")
    x = b.Identity(b.input("x"), controls=[b.AssignVariableOp(v, 0.0)])
    merged = b.cond(b.input("p", (), "bool"), x, lambda x, _: b.call(count, v, x), lambda x, _: x)
    b.ReadVariableOp(v, dtype="float32", name="y", controls=[merged])
    graph, feeds = unverified(host, b), {"x": 1.0, "p": taken}
    assert not graph.functions
    assert Session(graph).run("y", feeds) == taken
    assert run_in_tensorflow(graph, ["y"], feeds) == [taken]


def test_a_function_with_a_loop_is_inlined_twice(host):
    b = Builder()
    body = b.body()
    looped = body.loop("frame", 2, body.argument("a"), lambda x, _: body.AddV2(x, x))
    function = body.define("f", looped)
    b.call(function, b.call(function, b.input("x")), name="y")
    assert run_in_tensorflow(optimized(host, b, {"x": 1.0}), ["y"], {"x": 1.0}) == [16]


def test_recursive_functions_stay_functions(host):
    b = Builder()
    body = b.body()
    body.define("f", body.PartitionedCall([body.argument("a")], f="f", Tout=["float32"]))
    b.call("f", b.input("x"), name="y")
    assert list(unverified(host, b).functions) == ["f"]


def test_calls_that_branch_do_not_explode():
    b = Builder()
    for depth in range(30):
        body = b.body()
        x = body.argument("a")
        for _ in range(2):
            x = body.call(f"f{depth - 1}", x) if depth else body.Tanh(x)
        body.define(f"f{depth}", x)
    b.call("f29", b.input("x"), name="y")
    assert ops(inline.PASS.run(b.graph(), PassContext((Ref("y"),)))).total() < 100_000


def test_debug_ops_go_and_assertions_stay(host):
    b = Builder()
    x = b.Print(b.CheckNumerics(b.input("x", ()), message="x"), [], message="x")
    checks = [b.Assert(b.Greater(x, 0.0), [x]), b.Assert(b.Less(1, 2), [x]), b.PrintV2("hello")]
    b.Neg(x, name="y", controls=checks)
    graph = unverified(host, b)
    assert ops(graph) == {"Placeholder": 1, "Const": 1, "Greater": 1, "Assert": 1, "Neg": 1}
    with pytest.raises(errors.InvalidArgumentError, match="Assert"):
        Session(graph).run("y", {"x": -1.0})


def test_unknown_ops_and_fields_pass_through(host):
    unknown_field = b"\xf8\x07\x2a"
    b = Builder()
    constant = b.const(1.0)
    for name in ("first", "second"):
        node = make_node("Mystery", name, [constant], level=3)
        b.add(dataclasses.replace(node, extra=unknown_field))
        b.types[Ref(name, 1)] = b.types[constant]
    b.AddV2(b.Identity(Ref("first", 1)), Ref("second", 1), name="y")
    graph = Graph(b.nodes, extra=unknown_field)
    result = parse_graph(serialize_graph(host.optimize(graph, outputs="y", verify=False).graph))
    assert result.nodes["y"].inputs == (Ref("first", 1), Ref("second", 1))
    for name in ("first", "second"):
        assert (result.nodes[name].attrs, result.nodes[name].extra) == ({"level": 3}, unknown_field)
    assert unknown_field in result.extra


def test_colocation_with_a_removed_node_is_dropped(host):
    b = Builder()
    b.Neg(b.Identity(b.input("x"), name="gone"), name="y", _class=("loc:@gone",))
    assert run_in_tensorflow(unverified(host, b), ["y"], {"x": 1.0}) == [-1]


def test_a_malformed_node_is_named(host):
    b = Builder()
    b.add(make_node("Mul", "y", [b.input("x")], T="float32"))
    with pytest.raises(errors.InvalidArgumentError, match=r"'y' \(Mul\).*needs 2 inputs"):
        unverified(host, b)


def test_constants_move_into_a_tf1_loop(host):
    b = Builder()
    weights, scale = (
        b.Enter(x, frame_name="f", is_constant=True) for x in (normal(9, 9), normal(9))
    )
    b.Identity(
        b.loop("f", 2, b.input("x"), lambda x, _: b.Mul(b.MatMul(x, weights), scale)), name="y"
    )
    feeds = {"x": normal(2, 9)}
    graph = optimized(host, b, feeds)
    assert "Mul" not in ops(graph)
    assert_matches(*run_in_tensorflow(graph, ["y"], feeds), Session(graph).run("y", feeds))


@pytest.mark.parametrize("changes_scale", [False, True])
def test_constants_move_into_a_while_loop_unless_it_changes_them(host, changes_scale):
    b = Builder()

    def begin():
        body = b.body()
        return body, [body.argument(name) for name in ("weights", "count", "scale", "x")]

    cond, (_, count, _, _) = begin()
    cond.define("cond", cond.Less(count, 2.0))
    body, (weights, count, scale, x) = begin()
    x = body.Mul(body.MatMul(x, weights), scale)
    body.define(
        "body", weights, body.AddV2(count, 1.0), body.Neg(scale) if changes_scale else scale, x
    )
    loop = b.While([normal(9, 9), 0.0, normal(9), b.input("x")], cond="cond", body="body")
    b.Tanh(Ref(loop.node, 3), name="y")
    feeds = {"x": normal(2, 9)}
    graph = optimized(host, b, feeds)
    assert (len(graph.nodes[loop.node].inputs), ops(graph)["Mul"]) == (
        2 + changes_scale,
        changes_scale,
    )
    assert_matches(*run_in_tensorflow(graph, ["y"], feeds), Session(graph).run("y", feeds), 1e-3)


def test_weights_that_both_branches_use_stay_outside(host):
    b = Builder()
    for name in ("first", "second"):
        body = b.body()
        x, shared, own = (body.argument(each) for each in ("x", "shared", "own"))
        x = body.MatMul(x, shared)
        body.define(name, body.MatMul(x, own) if name == "first" else x)
    inputs = [b.input("x"), normal(9, 9), normal(9, 9, seed=1)]
    branches = {"then_branch": "first", "else_branch": "second", "Tout": ["float32"]}
    b.If(b.input("p", (), "bool"), inputs, name="y", **branches)
    graph = optimized(host, b, {"x": normal(2, 9), "p": True})
    assert (len(graph.nodes["y"].inputs), ops(graph)["Const"]) == (3, 2)


def test_what_an_op_overwrites_is_not_made_a_constant(host):
    b = Builder()
    b.InplaceAdd(b.Fill([1, 2], 0.0), [0], b.input("x"), name="y")
    assert "Fill" in ops(unverified(host, b))


def test_a_variable_that_is_resized_has_no_known_shape(host):
    b = Builder()
    v = b.VariableV2(shape=(1,), dtype="float32")
    b.Size(b.Neg(v, controls=[b.Assign(v, b.input("x"), validate_shape=False)]), name="y")
    optimized(host, b, {"x": normal(3)})


def test_waiting_for_a_result_is_not_waiting_for_its_call(host):
    """TensorFlow takes If apart, and an edge from it then waits for declared effects only."""
    b = Builder()
    body = b.body()
    update = body.AssignAddVariableOp(body.argument("handle", "resource"), 1.0)
    branch = body.define("f", body.const(1.0, controls=[update]))
    v, branches = b.variable("v"), {"then_branch": branch, "else_branch": branch}
    result = b.If(b.input("p", (), "bool"), [v], Tout=["float32"], **branches)
    b.ReadVariableOp(v, dtype="float32", name="y", controls=[b.Identity(result)])
    b.Neg(result, name="z", controls=[result])
    nodes = unverified(host, b, ["y", "z"]).nodes
    assert [nodes[name].inputs for name in nodes["y"].controls] == [(result,)]
    assert nodes["z"].controls == (result.node,)
