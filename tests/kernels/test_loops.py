"""Loops and tensor lists that run without Python, and the integer kernels that they need."""

import signal
import threading

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from support.graphs import limit_loops
from support.native import graph_of, ops_called, run_natively
from tfhost import errors
from tfhost.graph import Ref, dtypes, make_constant, make_node
from tfhost.graph.structure import make_argument, make_function
from tfhost.ops.core.cancellation import cancelled_by
from tfhost.ops.core.evaluate import evaluate

pytestmark = [pytest.mark.native, pytest.mark.filterwarnings("error::tfhost.errors.TfhostWarning")]

FLOAT, INT, ITEMS = {"T": "float32"}, {"T": "int32"}, {"element_dtype": "float32"}
LIST = {**ITEMS, "shape_type": "int32"}
X = np.linspace(-1, 1, 6 * 2 * 20, dtype=np.float32).reshape(6, 2, 20)
W = np.linspace(-0.3, 0.3, 400, dtype=np.float32).reshape(20, 20)

CARRIED = {
    "i": dtypes.int32,
    "state": dtypes.float32,
    "written": dtypes.variant,
    "steps": dtypes.int32,
    "rows": dtypes.variant,
    "w": dtypes.float32,
}
START = ["zero", "initial", "blank", "count", "unstacked", "weights"]
NEXT = ["next_i", "next_state", "next_written", "steps", "rows", "w"]


def before_the_loop():
    return [
        make_node("Placeholder", "count", dtype="int32", shape=[]),
        make_constant("zero", np.int32(0)),
        make_constant("item_shape", np.int32([-1, 20])),
        make_constant("initial", np.zeros((2, 20), np.float32)),
        make_constant("weights", W),
        make_node("TensorListFromTensor", "unstacked", ["x", "item_shape"], **LIST),
        make_node("TensorListReserve", "blank", ["item_shape", "count"], **LIST),
        make_node("TensorListStack", "y", ["loop_written", "item_shape"], **ITEMS),
    ]


def one_step(activation, pivot=()):
    return [
        make_constant("one", np.int32(1), controls=pivot),
        make_constant("unknown", np.int32(-1), controls=pivot),
        make_node("TensorListGetItem", "row", ["rows", "i", "unknown"], **ITEMS),
        make_node("MatMul", "mixed", ["state", "w"], **FLOAT),
        make_node("AddV2", "sum", ["mixed", "row"], **FLOAT),
        make_node(activation, "next_state", ["sum"], **FLOAT),
        make_node("TensorListSetItem", "next_written", ["written", "i", "next_state"], **ITEMS),
        make_node("AddV2", "next_i", ["i", "one"], **INT),
    ]


def functional_recurrence(activation="Tanh"):
    args = [make_argument(name, index, CARRIED[name]) for index, name in enumerate(CARRIED)]
    test = make_node("Less", "more", ["i", "steps"], **INT)
    results = [
        (f"r{i}", Ref(name), t)
        for i, (name, t) in enumerate(zip(NEXT, CARRIED.values(), strict=True))
    ]
    return graph_of(
        *before_the_loop(),
        make_node("While", "loop", START, T=CARRIED.values(), cond="cond", body="body"),
        make_node("Identity", "loop_written", ["loop:2"], T="variant"),
        functions=[
            make_function("cond", [*args, test], [("more", Ref("more"), dtypes.bool_)]),
            make_function("body", [*args, *one_step(activation)], results),
        ],
    )


def dataflow_recurrence(activation="Tanh"):
    nodes = [
        make_node("Less", "more", ["merge_i", "steps"], **INT),
        make_node("LoopCond", "cond", ["more"]),
    ]
    for (name, dtype), start, following in zip(CARRIED.items(), START, NEXT, strict=True):
        enter = {"T": dtype, "frame_name": "loop", "is_constant": following == name}
        if following == name:
            nodes.append(make_node("Enter", name, [start], **enter))
            continue
        nodes += [
            make_node("Enter", f"enter_{name}", [start], **enter),
            make_node("Merge", f"merge_{name}", [f"enter_{name}", f"back_{name}"], T=dtype, N=2),
            make_node("Switch", f"switch_{name}", [f"merge_{name}", "cond"], T=dtype),
            make_node("Identity", name, [f"switch_{name}:1"], T=dtype),
            make_node("NextIteration", f"back_{name}", [following], T=dtype),
            make_node("Exit", f"loop_{name}", [f"switch_{name}"], T=dtype),
        ]
    return graph_of(*before_the_loop(), *nodes, *one_step(activation, pivot=["i"]))


both_forms = pytest.mark.parametrize("recurrence", [functional_recurrence, dataflow_recurrence])


@both_forms
@pytest.mark.parametrize(("activation", "function"), [("Tanh", np.tanh), ("Sin", np.sin)])
def test_a_recurrence(host, recurrence, activation, function):
    """Sin has no native kernel, and is the only node of its loop to run in Python."""
    session = host.session(recurrence(activation))
    for count in 6, 6, 1, 4, 6:
        states = [np.zeros((2, 20), np.float32)]
        for row in X[:count]:
            states.append(function(states[-1] @ W + row))
        y = session.run("y", {"x": X, "count": count})
        np.testing.assert_allclose(y, states[1:], atol=1e-5)
    calls = ops_called(session, ["y"], {"x": X, "count": 6})
    assert calls.count("_HostDense") == 6
    if activation == "Sin":
        assert [call for call in calls if call.startswith("numpy:")] == ["numpy:Sin"] * 6
    else:
        assert not any(call.startswith("numpy:") for call in calls)


@both_forms
def test_an_error_in_a_loop_names_its_node(host, recurrence):
    with pytest.raises(errors.InvalidArgumentError, match=r"node 'row'.*index 6 is outside a list"):
        host.session(recurrence()).run("y", {"x": X, "count": 7})


def test_a_list_that_is_fetched_is_pythons(host):
    written = host.session(functional_recurrence()).run("loop_written", {"x": X, "count": 3})
    assert [item.shape for item in written.items] == [(2, 20)] * 3


@pytest.mark.parametrize(
    ("shape", "count", "index", "resizes"),
    [
        ([2, 20], 3, 1, False),
        (-1, 3, 2, False),
        ([-1, 20], 1, 4, True),
        ([-1, 20], 1, 4, False),
        ([2, 20], 3, -1, False),
        ([3, 20], 3, 1, False),
        ([2, 20], -1, 0, False),
    ],
)
def test_lists_behave_as_the_reference_does(host, shape, count, index, resizes):
    set_item = {**ITEMS, "resize_if_index_out_of_bounds": resizes}
    graph = graph_of(
        *(make_node("Placeholder", name, dtype="int32") for name in ("shape", "count", "index")),
        make_constant("zero", np.int32(0)),
        make_node("TensorListReserve", "blank", ["shape", "count"], **LIST),
        make_node("TensorListSetItem", "once", ["blank", "index", "x"], **set_item),
        make_node("TensorListSetItem", "twice", ["once", "zero", "x"], **set_item),
        make_node("TensorListLength", "length", ["twice"]),
        make_node("TensorListGetItem", "unset", ["once", "zero", "shape"], **ITEMS),
        make_node("TensorListStack", "stacked", ["once", "shape"], **ITEMS),
    )
    request = (
        ["length", "unset", "stacked"],
        {"x": X[0], "shape": shape, "count": count, "index": index},
    )
    try:
        expected = host.session(graph, native=False).run(*request)
    except errors.InvalidArgumentError:
        with pytest.raises(errors.InvalidArgumentError):
            host.session(graph).run(*request)
        return
    assert not any(call.startswith("numpy:") for call in ops_called(host.session(graph), *request))
    for pair in zip(host.session(graph).run(*request), expected, strict=True):
        np.testing.assert_array_equal(*pair, strict=True)


def endless_loop():
    value = make_argument("value", 0, dtypes.float32)
    always = make_constant("always", np.True_)
    step = make_node("Tanh", "step", ["value"], **FLOAT)
    return graph_of(
        make_node("While", "y", ["x"], T=["float32"], cond="cond", body="body"),
        functions=[
            make_function("cond", [value, always], [("always", Ref("always"), dtypes.bool_)]),
            make_function("body", [value, step], [("step", Ref("step"), dtypes.float32)]),
        ],
    )


def test_an_endless_loop_reaches_the_limit(host, monkeypatch):
    limit_loops(monkeypatch, 2000)
    with pytest.raises(errors.ResourceExhaustedError, match=r"node 'y'.*limit of 2,000 iterations"):
        host.session(endless_loop()).run("y", {"x": X})


def test_a_long_loop_can_be_interrupted(host):
    session = host.session(endless_loop(), threads=1)
    x = np.ones(1 << 20, np.float32)
    previous = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    signal.setitimer(signal.ITIMER_VIRTUAL, 0.4)
    try:
        with pytest.raises(KeyboardInterrupt):
            session.run("y", {"x": x})
    finally:
        signal.signal(signal.SIGVTALRM, previous)


def test_a_long_loop_can_be_cancelled(host):
    event = threading.Event()
    event.set()
    with cancelled_by(event), pytest.raises(errors.CancelledError):
        host.session(endless_loop(), threads=1).run("y", {"x": np.ones(1 << 20, np.float32)})


INTEGERS = "int32", "int64"
BINARY = {
    **dict.fromkeys(["Add", "AddV2", "Sub", "Mul", "Maximum", "Minimum"], INTEGERS),
    **dict.fromkeys(["Less", "LessEqual", "Greater", "GreaterEqual"], (*INTEGERS, "float32")),
    **dict.fromkeys(["Equal", "NotEqual"], (*INTEGERS, "float32")),
    **dict.fromkeys(["LogicalAnd", "LogicalOr"], ("bool",)),
}


def assert_like_the_reference(host, node, inputs):
    np.testing.assert_array_equal(
        run_natively(host, node, inputs)[0], evaluate(node, inputs)[0], strict=True
    )


@pytest.mark.parametrize("op", BINARY)
@settings(max_examples=25)
@given(data=st.data())
def test_integer_arithmetic_and_comparisons(host, op, data):
    dtype = data.draw(st.sampled_from(BINARY[op]))
    shapes = data.draw(arrays.mutually_broadcastable_shapes(num_shapes=2, min_side=0, max_dims=4))
    inputs = [data.draw(arrays.arrays(dtype, shape)) for shape in shapes.input_shapes]
    assert_like_the_reference(host, make_node(op, "y", T=dtypes.as_dtype(dtype)), inputs)


@settings(max_examples=50)
@given(data=st.data(), dtype=st.sampled_from(INTEGERS), keep_dims=st.booleans())
def test_integer_products(host, data, dtype, keep_dims):
    x = data.draw(arrays.arrays(dtype, arrays.array_shapes(min_dims=0, min_side=0)))
    axes = np.array(data.draw(arrays.valid_tuple_axes(x.ndim)), np.int32)
    assert_like_the_reference(host, make_node("Prod", "y", T=dtype, keep_dims=keep_dims), [x, axes])
