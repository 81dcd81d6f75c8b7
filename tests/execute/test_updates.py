"""Variables are updated in place, yet no reader or forked child sees half of an update."""

import os
import signal
import threading
from contextlib import contextmanager

import numpy as np
import pytest

from support.control_flow import FLOAT, counted_loop
from support.native import ops_called
from tfhost import errors
from tfhost.graph import Graph, make_constant, make_node

pytestmark = pytest.mark.native

ROWS = 50_000
TYPE, INDEX = {"dtype": "float32"}, {"Tindices": "int32"}
UPDATES = {
    "add": make_node("AssignAddVariableOp", "add", ["v", "ones"], **TYPE),
    "assign": make_node("AssignVariableOp", "assign", ["v", "ones"], **TYPE),
    "row": make_node("ResourceScatterAdd", "row", ["v", "at", "one_row"], **TYPE, **INDEX),
    "nd": make_node("ResourceScatterNdAdd", "nd", ["v", "nd_at", "one_row"], **FLOAT, **INDEX),
    "slice": make_node(
        "ResourceStridedSliceAssign",
        "slice",
        ["v", "at", "after", "step", "one_row"],
        Index="int32",
        **FLOAT,
    ),
}


@pytest.fixture
def session(host):
    graph = Graph.of(
        [
            make_node("VarHandleOp", "v", shape=[ROWS, 4], shared_name="v", **TYPE),
            make_constant("ones", np.ones((ROWS, 4), np.float32)),
            make_constant("one_row", np.ones((1, 4), np.float32)),
            make_constant("at", np.int32([7])),
            make_constant("after", np.int32([8])),
            make_constant("step", np.int32([1])),
            make_constant("nd_at", np.int32([[7]])),
            make_node("ReadVariableOp", "read", ["v"], **TYPE),
            make_node("ResourceGather", "gathered", ["v", "at"], **TYPE, **INDEX),
            *UPDATES.values(),
        ]
    )
    session = host.session(graph)
    session.run([], {"ones": np.zeros((ROWS, 4), np.float32)}, "assign")
    return session


@pytest.mark.parametrize("update", UPDATES)
def test_an_update_is_in_place_unless_a_reader_holds_the_value(session, update):
    variable = session.run("v")
    held = variable.read()
    session.run([], {}, update)
    assert not held.any()
    assert variable.read()[7].tolist() == [1] * 4
    address = variable.read().ctypes.data
    session.run([], {}, update)
    assert variable.read().ctypes.data == address


def test_a_refused_update_changes_nothing(session):
    with pytest.raises(errors.InvalidArgumentError, match=f"index {ROWS} is not in"):
        session.run([], {"at": [7, ROWS], "one_row": np.ones((2, 4))}, "row")
    assert not session.run("read").any()


@contextmanager
def updating(session):
    done = threading.Event()

    def update():
        while not done.is_set():
            session.run([], {}, "add")

    thread = threading.Thread(target=update)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


def test_readers_never_see_half_an_update(session):
    seen = set()
    with updating(session):
        while len(seen) < 50:
            value = session.run("read")
            assert value.min() == value.max()
            seen.add(value[0, 0])


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_child_forked_during_an_update_works(session):
    with updating(session):
        for _ in range(10):
            if not (child := os.fork()):
                try:
                    signal.signal(signal.SIGALRM, signal.SIG_DFL)
                    signal.alarm(30)
                    session.run([], {}, "add")
                    value = session.run("read")
                    os._exit(int(value.min() != value.max()))
                finally:
                    os._exit(2)
            assert os.waitpid(child, 0)[1] == 0


def test_reads_of_a_changing_variable_are_native(session):
    for step in range(1, 4):
        session.run([], {}, "row")
        assert session.run("gathered").tolist() == [[step] * 4]
    assert ops_called(session, ["read", "gathered"]) == ["ResourceGather", "ReadVariableOp"]
    for index in -1, ROWS:
        with pytest.raises(errors.InvalidArgumentError, match=f"'gathered'.*{index}"):
            session.run("gathered", {"at": [index]})


def test_a_loop_reads_what_it_wrote(host):
    body = [
        make_node("ReadVariableOp", "value", ["handle"], **TYPE),
        make_node("AssignAddVariableOp", "double", ["handle", "value"], **TYPE),
    ]
    carried = {"handle": ("resource", "v", "handle")}
    nodes, functions = counted_loop("loop", "count", carried, body, ["double"])
    nodes += [
        make_constant("count", np.int32(5)),
        make_constant("first", np.float32([1, 3])),
        make_node("VarHandleOp", "v", shape=[2], shared_name="v", **TYPE),
        make_node("AssignVariableOp", "init", ["v", "first"], **TYPE),
        make_node("ReadVariableOp", "y", ["v"], controls=["loop"], **TYPE),
    ]
    session = host.session(Graph.of(nodes, functions))
    with pytest.raises(errors.FailedPreconditionError, match="'v' has no value"):
        session.run("y")
    session.run([], {}, "init")
    assert session.run("y").tolist() == [32, 96]
    in_python = {call for call in ops_called(session, ["y"]) if call.startswith("numpy:")}
    assert in_python == {"numpy:AssignAddVariableOp"}


def test_a_tf1_variable_is_read_natively_and_after_its_update(host):
    nodes = [
        make_node("VariableV2", "v", shape=[], **TYPE),
        make_constant("one", np.float32(1)),
        make_node("Assign", "init", ["v", "one"], **FLOAT),
        make_node("AssignAdd", "add", ["v", "one"], **FLOAT),
        make_node("Neg", "y", ["v"], controls=["add"], **FLOAT),
    ]
    session = host.session(Graph.of(nodes))
    session.run([], {}, "init")
    assert [session.run("y") for _ in range(2)] == [-2, -3]
    assert ops_called(session, ["y"]) == ["numpy:AssignAdd", "ReadVariableOp", "Neg"]
