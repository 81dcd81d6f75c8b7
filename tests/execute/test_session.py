import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tfhost
from tfhost import errors
from tfhost.graph import Graph, Node, Ref, make_constant, make_node, parse_graph, serialize_graph


def placeholder(name="x", dtype="float32", shape=None):
    return make_node("Placeholder", name, dtype=dtype, shape=shape)


def unary(op, name, source):
    return make_node(op, name, [source], T="float32")


@pytest.fixture
def session(host):
    nodes = [
        placeholder("pixels", shape=[None, 2]),
        make_constant("offset", np.float32([10, 20])),
        make_node("AddV2", "shifted", ["pixels", "offset"], T="float32"),
        unary("Neg", "negated", "shifted"),
        unary("Identity", "same", "pixels"),
        make_node("Unpack", "columns", ["negated"], T="float32", num=2, axis=1),
        make_node("Sub", "difference", ["columns:0", "columns:1"], T="float32"),
        Node("mystery", "Mystery", (Ref("pixels"),)),
        Node("riddle", "Riddle", (Ref("mystery"),)),
    ]
    return host.session(Graph.of(nodes))


def test_fetches_come_back_in_order(session):
    results = session.run(["columns:1", "shifted:0", "columns"], {"pixels": [[1, 2]]})
    assert [r.tolist() for r in results] == [[-22], [[11, 22]], [-11]]
    assert {r.dtype for r in results} == {np.dtype("float32")}


def test_any_tensor_can_be_fed(session):
    assert session.run("negated", {"shifted": [[1, 2]]}).tolist() == [[-1, -2]]
    assert session.run("shifted", {"pixels": [[1, 2]], "offset": [1, 1]}).tolist() == [[2, 3]]
    assert session.run("difference", {"pixels": [[1, 2]], "columns:1": [5]}).tolist() == [-16]


def test_results_belong_to_the_caller(session):
    fed = np.float32([[1, 2]])
    results = session.run(["offset", "same", "pixels", "shifted", "shifted"], {"pixels": fed})
    for index, result in enumerate(results):
        result[...] = index
    assert [result.flat[0] for result in results] == [0, 1, 2, 3, 4]
    assert fed.tolist() == [[1, 2]]
    assert session.run("offset").tolist() == [10, 20]


def test_one_session_serves_many_threads(session):
    def run(n):
        return session.run("negated", {"pixels": np.full((n % 5 + 1, 2), n)})[-1, 0]

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(run, range(300))) == [-(n + 10) for n in range(300)]


@pytest.mark.parametrize(
    ("fetch", "feeds", "message"),
    [
        ("negate", {}, "no node 'negate'; did you mean 'negated'"),
        ("negated:1", {}, "has 1 outputs"),
        ("negated", {"pixel": 1}, "did you mean 'pixels'"),
        ("negated", {}, r"no value was given for the input 'pixels' \(float32 \[\?, 2\]\)"),
        ("negated", {"pixels": [1, 2]}, r"needs shape \[\?, 2\], and was given \[2\]"),
        ("negated", {"pixels": [[1, 2], [3]]}, "rows differ in length"),
        ("negated", {"pixels": [["a", "b"]]}, "needs float32 values, and was given strings"),
        ("negated", {"pixels": [[1, None]]}, "was given None"),
        ("negated", {"pixels": [[1, 2]], "pixels:0": [[1, 2]]}, "given twice"),
        ("negated", {"pixels": [[1, 2]], "offset": [1, 2, 3]}, r"node 'shifted' \(AddV2\)"),
        ("riddle", {"pixels": [[1, 2]]}, "no kernel for: Mystery .*, Riddle"),
    ],
)
def test_errors_name_the_cause(session, fetch, feeds, message):
    with pytest.raises(errors.Error, match=message):
        session.run([fetch], feeds)


@pytest.mark.parametrize(
    ("dtype", "given", "expected"),
    [
        ("float32", np.float64([0.1]), np.float32([0.1])),
        ("int32", [1.0, 2.0], np.int32([1, 2])),
        ("uint64", [2**64 - 1], np.uint64([2**64 - 1])),
        ("bool", [0, 1], np.array([False, True])),
        ("float32", np.array([1], ">f4"), np.float32([1])),
        ("string", ["é", b"a\0"], np.array(["é".encode(), b"a\0"], object)),
        ("string", np.array([["a", "bc"]]), np.array([[b"a", b"bc"]], object)),
        ("int32", [1.5], None),
        ("int32", [2**31], None),
        ("uint8", [-1], None),
        ("int64", [float("nan")], None),
        ("float32", [1j], None),
        ("string", [1], None),
    ],
)
def test_feeds_are_cast_unless_that_loses_them(host, dtype, given, expected):
    session = host.session(Graph.of([placeholder(dtype=dtype)]))
    if expected is None:
        with pytest.raises(errors.InvalidArgumentError, match="input 'x'"):
            session.run("x", {"x": given})
    else:
        np.testing.assert_array_equal(session.run("x", {"x": given}), expected, strict=True)


@pytest.mark.parametrize(
    ("node", "message"),
    [
        (make_node("Neg", "y", ["x"], T="int32"), "must be int32, but 'x' is float32"),
        (make_node("Neg", "y", ["x", "x"], T="float32"), "takes 1 inputs, not 2"),
        (make_node("Neg", "y", ["x:3"], T="float32"), "'x:3' does not exist"),
        (make_node("Neg", "y", ["x"]), "attribute 'T' is missing"),
        (make_node("Neg", "y", ["gone"], T="float32"), "'gone', which is missing"),
        (make_node("Neg", "y", ["y"], T="float32"), "cycle outside a loop: y -> y"),
    ],
)
def test_malformed_nodes(host, node, message):
    with pytest.raises(errors.InvalidArgumentError, match=message):
        host.session(Graph.of([placeholder(), node])).run("y", {"x": 1})


@pytest.mark.parametrize(("producer", "accepted"), [(0, True), (21, True), (22, False)])
def test_an_old_placeholders_empty_shape_is_unknown(host, producer, accepted):
    session = host.session(Graph({"x": placeholder(shape=[])}, producer=producer))
    if accepted:
        assert session.run("x", {"x": [1, 2]}).shape == (2,)
    else:
        with pytest.raises(errors.InvalidArgumentError, match=r"needs shape \[\]"):
            session.run("x", {"x": [1, 2]})


def test_depth_is_no_limit(host):
    depth = 3 * sys.getrecursionlimit()
    chain = [placeholder("0"), *(unary("Neg", str(i + 1), str(i)) for i in range(depth))]
    graph = parse_graph(serialize_graph(Graph.of(reversed(chain))))
    assert host.session(graph).run(str(depth), {"0": 3}) == 3


def test_a_python_op_runs_and_its_buffers_are_freed_at_last_use(host):
    made, alive = [], []

    @tfhost.register_op(
        "TestScale", inputs=["x: T"], outputs=["y: T"], attrs=["T: type", "by: float = 2.0"]
    )
    def scale(x, *, by):
        alive.append(sum(earlier() is not None for earlier in made))
        result = x * by
        made.append(weakref.ref(result))
        return result

    chain = [placeholder("0"), *(unary("TestScale", str(i + 1), str(i)) for i in range(5))]
    assert host.session(Graph.of(chain)).run("5", {"0": [1.0]}).tolist() == [32]
    assert alive == [0, 1, 1, 1, 1]
    with pytest.raises(errors.AlreadyExistsError):
        tfhost.register_op("TestScale")(scale)
    with pytest.raises(errors.InvalidArgumentError, match="neither a type nor"):
        tfhost.register_op("TestBroken", inputs=["x: U"])(scale)


def test_a_closed_session_says_so(session):
    with session:
        session.run("offset")
    with pytest.raises(errors.FailedPreconditionError, match="closed"):
        session.run("offset")
