"""Arenas, forwarding, and who owns an array."""

import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support.native import graph_of, run_natively
from tfhost.graph import make_node

pytestmark = pytest.mark.native

X = np.arange(-500, 500, dtype=np.float32)


def at_offset(values, offset):
    """A copy that starts `offset` bytes past a multiple of 64."""
    room = np.empty(values.nbytes + 128, np.uint8)
    start = -room.ctypes.data % 64 + offset
    copy = room[start : start + values.nbytes].view(values.dtype)
    copy[:] = values
    return copy


def test_an_aligned_feed_is_not_copied_and_any_other_is_aligned(demo):
    session = demo.session(graph_of(make_node("DemoAddress", "address", ["x"])))
    aligned = at_offset(X, 0)
    assert session.run("address", {"x": aligned}) == aligned.ctypes.data
    for awkward in at_offset(X, 4), at_offset(X, 1), aligned[::2]:
        assert session.run("address", {"x": awkward}) % 64 == 0


def test_the_bundled_kernels_take_any_array_without_a_copy(host):
    x = at_offset(X, 4)
    (view,) = run_natively(host, make_node("ExpandDims", "y", T="float32"), [x, np.int32(0)])
    assert view.ctypes.data == x.ctypes.data
    assert not view.flags.writeable


def test_a_result_is_not_copied(demo):
    graph = graph_of(make_node("DemoScale", "y", ["x"]), make_node("DemoAddress", "at", ["y"]))
    y, address = demo.session(graph).run(["y", "at"], {"x": X})
    assert y.ctypes.data == address
    assert y.flags.writeable


def test_results_share_memory_with_nothing(demo):
    graph = graph_of(
        make_node("DemoScale", "y", ["x"]),
        make_node("DemoLater", "view_of_y", ["y"]),
        make_node("DemoLater", "view_of_x", ["x"]),
        make_node("DemoTable", "attribute", value=at_offset(X, 0)),
    )
    session, x = demo.session(graph), at_offset(X, 0)
    fetches = ["y", "y", "view_of_y", "view_of_x", "attribute"]
    arrays = [x, *(result for _ in range(3) for result in session.run(fetches, {"x": x}))]
    for index, array in enumerate(arrays):
        assert array.flags.writeable
        assert not any(np.shares_memory(array, other) for other in arrays[:index])


def spied_chain(op, length, **attrs):
    """Fetching "at0", "at1" and so on tells where each node's output was."""
    nodes, source = [], "x"
    for index in range(length):
        waits = [f"at{index - 1}"] if index else []
        nodes.append(make_node(op, f"n{index}", [source], controls=waits, **attrs))
        nodes.append(make_node("DemoAddress", f"at{index}", [source := f"n{index}"]))
    return graph_of(*nodes), [f"at{index}" for index in range(length)]


def test_the_arena_reuses_memory_by_lifetime(demo):
    graph, fetches = spied_chain("DemoPositives", 20)
    session = demo.session(graph)
    _, second, third = (session.run(fetches, {"x": at_offset(X, 0)}) for _ in range(3))
    assert second == third
    assert len(set(map(int, second))) == 2
    assert all(address % 64 == 0 for address in second)


def test_a_last_use_is_overwritten_in_place_but_never_a_feed(demo):
    graph, fetches = spied_chain("DemoScale", 5)
    x = at_offset(X, 0)
    *addresses, y = demo.session(graph).run([*fetches, "n4"], {"x": x})
    assert set(map(int, addresses)) == {y.ctypes.data}
    np.testing.assert_array_equal(x, X)
    np.testing.assert_array_equal(y, 32 * X)


def test_a_tensor_that_a_kernel_keeps_is_left_alone(demo):
    graph = graph_of(
        make_node("DemoScale", "doubled", ["x"]),
        make_node("DemoPrevious", "previous", ["doubled"]),
        make_node("DemoScale", "y", ["previous"]),
    )
    session = demo.session(graph)
    results = [session.run("y", {"x": X + step}) for step in range(6)]
    for step, result in enumerate(results):
        np.testing.assert_array_equal(result, 4 * (X + max(step - 1, 0)))
    # Another plan has the same kernel, with the same state.
    np.testing.assert_array_equal(session.run("previous", {"x": X}), 2 * (X + 5))


def test_weights_are_shared_with_the_graph_and_between_plans(demo):
    weights = at_offset(np.ones(10_000, np.float32), 0)
    session = demo.session(graph_of(make_node("DemoTable", "table", value=weights)))
    address, created = session.run(["table:1", "table:2"])
    assert address == weights.ctypes.data
    assert session.run("table:2") == created


def test_arrays_are_let_go(demo):
    x, weights = at_offset(X, 0), at_offset(X, 0)
    graph = graph_of(
        make_node("DemoTable", "table", value=weights),
        make_node("DemoSum", "y", ["x", "table"], N=2),
    )
    session = demo.session(graph)
    session.run("y", {"x": x})
    fed, held = weakref.ref(x.base), weakref.ref(weights.base)
    del x, weights, graph
    assert fed() is None
    del session
    gc.collect()
    assert held() is None


@st.composite
def networks(draw):
    """Nodes, and each one's value as a function of the values before it."""
    nodes, steps, families = [], {}, {"x": "x"}
    for index in range(draw(st.integers(2, 14))):
        name, source = f"n{index}", draw(st.sampled_from(list(families)))
        op = draw(st.sampled_from(["DemoScale", "DemoSum", "DemoPositives", "DemoLater", "Sign"]))
        inputs, attrs = [source], {"T": "float32"} if op == "Sign" else {}
        if op == "DemoSum":
            same_size = [other for other in families if families[other] == families[source]]
            inputs += draw(st.lists(st.sampled_from(same_size), max_size=2))
            attrs["N"] = len(inputs)
        families[name] = name if op == "DemoPositives" else families[source]
        nodes.append(make_node(op, name, inputs, **attrs))
        steps[name] = op, inputs
    return nodes, steps, draw(st.lists(st.sampled_from(list(steps)), min_size=1, max_size=3))


REFERENCE = {
    "DemoScale": lambda x: 2 * x,
    "DemoSum": lambda *xs: sum(xs),
    "DemoPositives": lambda x: x[x > 0],
    "DemoLater": lambda x: x,
    "Sign": np.sign,
}


@settings(max_examples=80)
@given(networks(), st.lists(st.sampled_from([-60, -20, 0, 0, 60]), min_size=4, max_size=7))
def test_runs_that_depart_from_their_layout_stay_right(demo, network, shifts):
    """The shape stays the same while the number of positive elements, and so sizes, change."""
    nodes, steps, fetches = network
    session = demo.session(graph_of(*nodes))
    feeds = [np.arange(-50, 50, dtype=np.float32) + shift for shift in shifts]
    for x, results in zip(feeds, [session.run(fetches, {"x": x}) for x in feeds], strict=True):
        values = {"x": x}
        for name, (op, inputs) in steps.items():
            values[name] = REFERENCE[op](*map(values.get, inputs))
        for name, result in zip(fetches, results, strict=True):
            np.testing.assert_array_equal(result, values[name])


def test_one_session_serves_many_threads_and_shapes(demo):
    graph = graph_of(
        make_node("DemoScale", "a", ["x"]),
        make_node("DemoSum", "b", ["a", "x"], N=2),
        make_node("DemoSum", "y", ["a", "b"], N=2),
    )
    session = demo.session(graph)

    def is_right(step):
        x = np.full(2000 * (1 + step // 12), step, np.float32)
        return np.array_equal(session.run("y", {"x": x}), 5 * x)

    with ThreadPoolExecutor(6) as pool:
        assert all(pool.map(is_right, range(300)))
