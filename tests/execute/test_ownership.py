"""Who owns the executor's values: results are the caller's, and long chains are freed safely."""

import threading

import numpy as np
import pytest

from support.control_flow import FLOAT, counted_loop, function
from support.native import ops_called
from tfhost import errors
from tfhost.graph import Graph, make_constant, make_node

pytestmark = pytest.mark.native

TYPE = {"dtype": "float32"}
LIST = {"element_dtype": "float32", "shape_type": "int32"}


def fed(name, dtype):
    return make_node("Placeholder", name, dtype=dtype)


def test_changing_a_result_leaves_a_repeated_constant_alone(host):
    body = [make_node("Neg", "negated", ["x"], **FLOAT)]
    nodes, functions = counted_loop("loop", "count", {"x": ("float32", "ones", "negated")}, body)
    nodes += [fed("count", "int32"), make_constant("ones", np.broadcast_to(np.float32(1), 100))]

    session = host.session(Graph.of(nodes, functions))
    session.run("loop:2", {"count": 0})[:] = 7
    assert session.run("loop:2", {"count": 0}).tolist() == [1] * 100


def test_changing_a_result_leaves_a_variable_from_unaligned_bytes_alone(host):
    nodes = [
        fed("x", "float32"),
        make_node("VarHandleOp", "v", shape=[4], shared_name="v", **TYPE),
        make_node("AssignVariableOp", "init", ["v", "x"], **TYPE),
        make_node("ReadVariableOp", "read", ["v"], **TYPE),
    ]
    session = host.session(Graph.of(nodes), native=False)
    session.run([], {"x": np.frombuffer(bytes(17), np.float32, offset=1)}, "init")
    session.run("read")[:] = 7
    assert not session.run("read").any()


@pytest.mark.parametrize(("inputs", "outputs"), [(1, 3), (3, 1)])
def test_a_call_must_have_its_functions_number_of_inputs(host, inputs, outputs):
    both = {"a": "float32", "b": "float32"}
    types = {"Tin": ["float32"] * inputs, "Tout": ["float32"] * outputs}
    nodes = [fed("x", "float32"), make_node("PartitionedCall", "y", ["x"] * inputs, f="f", **types)]
    session = host.session(Graph.of(nodes, [function("f", both, [], both)]))
    with pytest.raises(errors.InvalidArgumentError, match=f"cannot take {inputs} inputs"):
        session.run("y", {"x": 1})


def on_a_small_stack(work):
    results = []
    before = threading.stack_size(1 << 19)
    thread = threading.Thread(target=lambda: results.append(work()))
    try:
        thread.start()
    finally:
        threading.stack_size(before)
    thread.join()
    return results[0]


VIEWS = {
    "loans": [
        make_node("ExpandDims", "wide", ["x", "axis"], Tdim="int32", **FLOAT),
        make_node("CheckNumerics", "checked", ["wide"], message="", **FLOAT),
        make_node("Squeeze", "narrow", ["checked"], **FLOAT),
        make_node("CheckNumerics", "next", ["narrow"], message="", **FLOAT),
    ],
    "rows": [
        make_constant("any", np.int32(-1)),
        make_node("ExpandDims", "wide", ["x", "axis"], Tdim="int32", **FLOAT),
        make_node("TensorListFromTensor", "list", ["wide", "any"], **LIST),
        make_node("TensorListGetItem", "next", ["list", "axis", "any"], element_dtype="float32"),
    ],
}


@pytest.mark.parametrize("kind", VIEWS)
def test_a_loop_may_carry_a_view_of_a_view_for_ever(host, kind):
    body = [make_constant("axis", np.int32(0)), *VIEWS[kind]]
    nodes, functions = counted_loop("loop", "count", {"x": ("float32", "first", "next")}, body)
    nodes += [fed("count", "int32"), fed("first", "float32")]
    session = host.session(Graph.of(nodes, functions))
    feeds = {"count": 30_000, "first": [1, 2]}
    assert on_a_small_stack(lambda: session.run("loop:2", feeds).tolist()) == [1, 2]


def empty_list(name, dtype):
    types = {"element_dtype": dtype, "shape_type": "int32"}
    return make_node("EmptyTensorList", name, ["any", "any"], **types)


def test_lists_cannot_be_nested_without_end(host):
    start = [make_constant("any", np.int32(-1)), empty_list("empty", "variant")]
    push = make_node("TensorListPushBack", "outer", ["empty", "x"], element_dtype="variant")
    carried = {"x": ("variant", "empty", "outer")}
    nodes, functions = counted_loop("loop", "count", carried, [*start, push])
    nodes += [*start, fed("count", "int32"), make_node("TensorListLength", "y", ["loop:2"])]
    session = host.session(Graph.of(nodes, functions))
    assert session.run("y", {"count": 50}) == 1
    with pytest.raises(errors.ResourceExhaustedError, match="nested more than 100 deep"):
        session.run("y", {"count": 900_000})


@pytest.mark.parametrize("shape", [-1, [], [3, -1]])
@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_a_lists_element_shape_is_read_without_converting_its_items(host, shape, dtype):
    nodes = [
        fed("shape", "int32"),
        make_constant("count", np.int32(2)),
        make_node("TensorListReserve", "list", ["shape", "count"], **LIST),
        make_node("TensorListElementShape", "y", ["list"], shape_type=dtype),
    ]
    session, feeds = host.session(Graph.of(nodes)), {"shape": np.int32(shape)}
    result = session.run("y", feeds)
    assert (result.tolist(), result.dtype) == (shape, dtype)
    assert "TensorListElementShape" in ops_called(session, ["y"], feeds)
