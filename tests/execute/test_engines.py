"""Control flow means the same to the reference plan, the native executor and the tape."""

import numpy as np
import pytest

import tfhost
from support.control_flow import FLOAT, INT, counted_loop, function
from support.native import ops_called
from tfhost import errors
from tfhost.execute import Session
from tfhost.graph import Graph, make_constant, make_node

pytestmark = [pytest.mark.native, pytest.mark.filterwarnings("error::tfhost.errors.TfhostWarning")]

ONE_TO_ONE = {"Tin": ["float32"], "Tout": ["float32"]}


def unary(op):
    return function(
        op.lower(), {"a": "float32"}, [make_node(op, "b", ["a"], **FLOAT)], {"b": "float32"}
    )


def graph(*nodes, functions=()):
    """From a float `x` and an integer `k` to `y`."""
    inputs = [
        make_node("Placeholder", "x", dtype="float32", shape=[]),
        make_node("Placeholder", "k", dtype="int32", shape=[]),
    ]
    return Graph.of([*inputs, *nodes], [*map(unary, ["Neg", "Square", "Sin"]), *functions])


def is_positive(name, source):
    return [
        make_constant(f"{name}_zero", np.int32(0)),
        make_node("Greater", name, [source, f"{name}_zero"], **INT),
    ]


def if_node(name, condition, source):
    branches = {"then_branch": "square", "else_branch": "sin"}
    return make_node("If", name, [condition, source], Tcond="bool", **ONE_TO_ONE, **branches)


def call():
    return graph(make_node("PartitionedCall", "y", ["x"], f="square", **ONE_TO_ONE))


def call_by_op():
    return graph(make_node("sin", "y", ["x"]))


def if_else():
    return graph(*is_positive("p", "k"), if_node("y", "p", "x"))


def if_integer():
    branches = {"then_branch": "square", "else_branch": "sin"}
    return graph(make_node("If", "y", ["k", "x"], Tcond="int32", **ONE_TO_ONE, **branches))


def case():
    return graph(
        make_node("Case", "y", ["k", "x"], branches=["neg", "sin", "square"], **ONE_TO_ONE)
    )


def loop_of(*body, functions=()):
    nodes, made = counted_loop("loop", "k", {"v": ("float32", "x", "next_v")}, body)
    y = make_node("Identity", "y", ["loop:2"], **FLOAT)
    return graph(*nodes, y, functions=[*made, *functions])


def loop():
    return loop_of(make_node("Square", "next_v", ["v"], **FLOAT))


def branch_in_loop():
    return loop_of(*is_positive("p", "i"), if_node("next_v", "p", "v"))


def loop_in_loop():
    step = make_node("Square", "next_w", ["w"], **FLOAT)
    nodes, made = counted_loop("inner", "i", {"w": ("float32", "v", "next_w")}, [step])
    return loop_of(*nodes, make_node("Identity", "next_v", ["inner:2"], **FLOAT), functions=made)


def switch():
    return graph(
        *is_positive("p", "k"),
        make_node("Switch", "s", ["x", "p"], **FLOAT),
        make_node("Sin", "no", ["s:0"], **FLOAT),
        make_node("Square", "yes", ["s:1"], **FLOAT),
        make_node("Merge", "y", ["no", "yes"], N=2, **FLOAT),
    )


def switch_n():
    ops = ["Neg", "Sin", "Square"]
    return graph(
        make_node("_SwitchN", "s", ["x", "k"], num_outs=3, **FLOAT),
        *(make_node(op, f"by_{op}", [f"s:{port}"], **FLOAT) for port, op in enumerate(ops)),
        make_node("Merge", "y", [f"by_{op}" for op in ops], N=3, **FLOAT),
    )


def switch_in_function():
    args = {"x": "float32", "k": "int32"}
    body = [node for node in switch().nodes.values() if node.name not in args]
    return graph(
        make_node("PartitionedCall", "y", ["x", "k"], f="f", Tin=args.values(), Tout=["float32"]),
        functions=[function("f", args, body, {"y": "float32"})],
    )


def recursion():
    args, types = {"a": "float32", "n": "int32"}, {"Tin": ["float32", "int32"], "Tout": ["float32"]}
    choose = make_node(
        "If", "b", ["p", "a", "n"], Tcond="bool", then_branch="go", else_branch="stop", **types
    )
    go = [
        make_constant("one", np.int32(1)),
        make_node("Sub", "m", ["n", "one"], **INT),
        make_node("Square", "s", ["a"], **FLOAT),
        make_node("PartitionedCall", "b", ["s", "m"], f="f", **types),
    ]
    return graph(
        make_node("PartitionedCall", "y", ["x", "k"], f="f", **types),
        functions=[
            function("f", args, [*is_positive("p", "n"), choose], {"b": "float32"}),
            function("go", args, go, {"b": "float32"}),
            function("stop", args, [], {"a": "float32"}),
        ],
    )


def squared_or_sine(x, k):
    return x**2 if k > 0 else np.sin(x)


def one_of_three(x, k):
    return {0: -x, 1: np.sin(x)}.get(k, x**2)


def squared_k_times(x, k):
    return x ** (2 ** max(k, 0))


CASES = {
    call: lambda x, k: x**2,
    call_by_op: lambda x, k: np.sin(x),
    if_else: squared_or_sine,
    if_integer: lambda x, k: x**2 if k else np.sin(x),
    case: one_of_three,
    loop: squared_k_times,
    branch_in_loop: lambda x, k: squared_k_times(np.sin(x), k - 1) if k > 0 else x,
    loop_in_loop: lambda x, k: squared_k_times(x, sum(range(k))),
    switch: squared_or_sine,
    switch_n: one_of_three,
    switch_in_function: squared_or_sine,
    recursion: squared_k_times,
}


@pytest.mark.parametrize("build", CASES, ids=lambda build: build.__name__)
def test_every_engine_gives_the_same(host, build):
    built, expected, x = build(), CASES[build], 1.1
    sessions = [Session(built), host.session(built, native=False), host.session(built)]
    replayed = tfhost.graph_to_function(built, "replayed", ["x", "k"], ["y"])
    for k in -1, 0, 1, 2, 3:
        for session in sessions:
            assert session.run("y", {"x": x, "k": k}) == pytest.approx(expected(x, k), rel=1e-5)
        watched = tfhost.constant(x)
        with tfhost.GradientTape() as tape:
            tape.watch(watched)
            (y,) = replayed(watched, tfhost.constant(k))
        slope = (expected(x + 1e-6, k) - expected(x - 1e-6, k)) / 2e-6
        assert y.numpy() == pytest.approx(expected(x, k), rel=1e-5)
        assert tape.gradient(y, watched).numpy() == pytest.approx(slope, rel=1e-4)


@pytest.mark.parametrize("build", [call_by_op, if_else, case, branch_in_loop, loop_in_loop])
def test_only_the_numpy_kernel_leaves_the_executor(host, build):
    calls = ops_called(host.session(build()), ["y"], {"x": 1.1, "k": 1})
    assert {each for each in calls if each.startswith("numpy:")} <= {"numpy:Sin"}


def test_every_engine_runs_an_effect_that_no_result_needs(host):
    args = {"a": "float32"}
    check = [
        make_constant("no", np.False_),
        make_node("Assert", "check", ["no", "a"], T=["float32"]),
    ]
    body = [*check, make_node("Neg", "b", ["a"], **FLOAT)]
    built = graph(
        make_node("StatefulPartitionedCall", "y", ["x"], f="f", **ONE_TO_ONE),
        functions=[function("f", args, body, {"b": "float32"}, targets=["b"])],
    )
    for session in Session(built), host.session(built):
        with pytest.raises(errors.InvalidArgumentError, match=r"'(y/)?check'"):
            session.run("y", {"x": 1})
    x = tfhost.constant(1.0)
    with tfhost.GradientTape() as tape, pytest.raises(errors.InvalidArgumentError, match="check"):
        tape.watch(x)
        tfhost.graph_to_function(built, "replayed", ["x"], ["y"])(x)


def test_a_fault_in_a_branch_counts_only_when_it_is_taken(host):
    broken = [make_node("Neg", "b", ["a", "a"], **FLOAT)]
    branches = {"then_branch": "broken", "else_branch": "neg"}
    built = graph(
        make_node("If", "y", ["k", "x"], Tcond="int32", **ONE_TO_ONE, **branches),
        functions=[function("broken", {"a": "float32"}, broken, {"b": "float32"})],
    )
    session = host.session(built)
    assert session.run("y", {"x": 2, "k": 0}) == -2
    with pytest.raises(errors.InvalidArgumentError, match="takes 1 inputs"):
        session.run("y", {"x": 2, "k": 1})


@pytest.mark.parametrize(
    "item", [np.float32([1, 2]), np.array([b"a", b"b" * 40], object), np.array([True, False])]
)
def test_lists_cross_between_native_and_numpy_kernels(host, item):
    """The list is made and joined by NumPy kernels, and grows in a native loop."""
    kind = {"element_dtype": tfhost.constant(item).dtype}
    push = make_node("TensorListPushBack", "longer", ["list", "item"], **kind)
    carried = {"list": ("variant", "start", "longer")}
    nodes, made = counted_loop("loop", "k", carried, [make_constant("item", item), push])
    built = graph(
        make_constant("rows", item[None]),
        make_constant("at", np.int32([1])),
        make_constant("shape", np.int32([2])),
        make_node(
            "TensorListScatter", "start", ["rows", "at", "shape"], shape_type="int32", **kind
        ),
        *nodes,
        make_node("TensorListConcat", "joined", ["loop:2"], **kind),
        make_node("TensorListPopBack", "popped", ["loop:2", "shape"], **kind),
        make_node("TensorListStack", "stacked", ["popped:0", "shape"], **kind),
        make_node("TensorListGather", "gathered", ["loop:2", "at", "shape"], **kind),
        make_node("TensorListResize", "resized", ["loop:2", "k"]),
        make_node("TensorListLength", "length", ["resized"]),
        functions=made,
    )
    request = ["joined", "popped:1", "stacked", "gathered", "length"], {"k": 3}
    session = host.session(built)
    for pair in zip(session.run(*request), Session(built).run(*request), strict=True):
        np.testing.assert_array_equal(*pair, strict=True)
    assert ops_called(session, *request).count("TensorListPushBack") == 3


def test_a_loop_updates_its_own_buffer_in_place_and_never_a_feed(host):
    addresses = []

    @tfhost.register_op("TestAddress", inputs=["x: float"], stateful=True)
    def address(x):
        addresses.append(x.ctypes.data)

    body = [
        make_constant("patch", np.float32([7])),
        make_node("Pack", "at", ["i"], N=1, **INT),
        make_node("XlaDynamicUpdateSlice", "new", ["v", "patch", "at"], Tindices="int32", **FLOAT),
        make_node("TestAddress", "look", ["new"]),
    ]
    nodes, made = counted_loop("loop", "k", {"v": ("float32", "cache", "new")}, body, ["look"])
    built = graph(make_node("Placeholder", "cache", dtype="float32"), *nodes, functions=made)
    cache = np.zeros(1000, np.float32)
    result = host.session(built).run("loop:2", {"cache": cache, "k": 5})
    assert result[:6].tolist() == [7] * 5 + [0]
    assert not cache.any()
    assert addresses == [result.ctypes.data] * 5


def test_a_python_op_that_gives_the_wrong_thing_is_named(host):
    tfhost.register_op("TestText", inputs=["x: float"], outputs=["y: float"])(lambda x: "text")
    built = loop_of(make_node("TestText", "t", ["v"]), make_node("Neg", "next_v", ["t"], **FLOAT))
    with pytest.raises(errors.InvalidArgumentError, match=r"node 't' \(TestText\).*'text'"):
        host.session(built).run("y", {"x": 1, "k": 2})
