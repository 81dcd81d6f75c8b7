import numpy as np
import pytest

from support.graphs import check_graph, from_tensorflow, limit_loops, oracle_session
from tfhost import errors
from tfhost.graph import Graph, Ref, dtypes, make_constant, make_node
from tfhost.graph.structure import make_argument, make_function


def test_nested_conditionals(tf, host, any_graph):
    x = tf.compat.v1.placeholder(tf.float32, [])
    y = tf.cond(x > 0, lambda: tf.cond(x > 5, lambda: x * 2, lambda: tf.constant(7.0)), lambda: -x)
    check_graph(host, any_graph, y, {x: -1}, {x: 1}, {x: 9})


def test_the_branch_not_taken_does_not_run(tf, host, any_graph):
    x = tf.compat.v1.placeholder(tf.int32, [])

    def checked():
        with tf.control_dependencies([tf.debugging.Assert(x > 10, ["x is", x])]):
            return x + 1

    y = tf.cond(x > 0, checked, lambda: x)
    check_graph(host, any_graph, y, {x: -3}, {x: 11})
    with pytest.raises(errors.InvalidArgumentError, match=r"assertion failed: \[x is\] \[4\]"):
        host.session(from_tensorflow(any_graph)).run(y.name, {x.name: 4})


@pytest.mark.parametrize("op", ["Case", "StatelessCase"])
def test_case(tf, host, graph, op):
    index = tf.compat.v1.placeholder(tf.int32, [])
    bodies = [lambda n: n + 10, lambda n: n * 7, lambda n: -n]
    branches = [tf.function(body).get_concrete_function(index) for body in bodies]
    y = getattr(tf.raw_ops, op)(
        branch_index=index, input=[index], Tout=[tf.int32], branches=branches
    )
    check_graph(host, graph, y, *({index: n} for n in (-1, 0, 1, 2, 9)))


def test_a_loop_with_effects(tf, host, any_graph):
    def body(i):
        with tf.control_dependencies([tf.debugging.Assert(i < 5, ["too far"])]):
            return [i + 1]

    n = tf.compat.v1.placeholder(tf.int32, [], name="n")
    (count,) = tf.nest.flatten(tf.while_loop(lambda i: i < n, body, [0]))
    check_graph(host, any_graph, count, {n: 5})
    with pytest.raises(errors.InvalidArgumentError, match="too far"):
        host.session(from_tensorflow(any_graph)).run(count.name, {"n": 6})


def test_nested_loops_with_a_conditional(tf, host, any_graph):
    n = tf.compat.v1.placeholder(tf.int32, [])

    def outer(i, total):
        def inner(j, acc):
            return j + 1, tf.cond(tf.equal(j % 2, 0), lambda: acc + j * n, lambda: acc - 1)

        return i + 1, tf.while_loop(lambda j, _: j < i, inner, [0, total])[1]

    results = tf.while_loop(lambda i, _: i < n, outer, [0, 0])
    check_graph(host, any_graph, results, {n: 0}, {n: 1}, {n: 6})


def test_a_loop_on_a_branch_and_one_after_another(tf, host, any_graph):
    x = tf.compat.v1.placeholder(tf.float32, [])

    def double_until(limit, start):
        return tf.while_loop(lambda v: v < limit, lambda v: [v * 2], [start])[0]

    first = tf.cond(x > 0, lambda: double_until(100.0, x), lambda: x * x + 1)
    check_graph(host, any_graph, double_until(first * 5, first), {x: 3}, {x: -2})


def test_a_loop_variable_that_grows(tf, host, any_graph):
    _, grown = tf.while_loop(
        lambda i, _: i < 4,
        lambda i, v: (i + 1, tf.concat([v, v + 1], 0)),
        [0, tf.constant([1.0])],
        shape_invariants=[tf.TensorShape([]), tf.TensorShape([None])],
    )
    check_graph(host, any_graph, [grown, tf.shape(grown)])


def test_scan_map_and_their_gradient(tf, host, any_graph):
    x = tf.compat.v1.placeholder(tf.float32, [None, 3])
    scanned = tf.scan(lambda state, row: state * 0.5 + row, x, tf.zeros(3))
    mapped = tf.map_fn(lambda row: tf.reduce_sum(row * row), scanned)
    values = np.arange(12, dtype=np.float32).reshape(4, 3)
    results = [scanned, mapped, *tf.gradients(mapped, x)]
    check_graph(host, any_graph, results, {x: values}, {x: values[:1]})


def test_tensor_array_methods(tf, host, any_graph):
    x = tf.compat.v1.placeholder(tf.float32, [4, 2])

    def new(size, **options):
        return tf.TensorArray(tf.float32, size, clear_after_read=False, **options)

    filled = new(4).unstack(x)
    sparse = new(0, dynamic_size=True, element_shape=[2]).write(2, x[0])
    split = new(2, infer_shape=False).split(x, [1, 3])
    results = [filled.read(1), filled.gather([3, 0]), filled.concat(), filled.size()]
    results += [sparse.stack(), sparse.read(0), split.read(1), split.concat()]
    results += [new(5).scatter([4, 0, 2, 1], x).stack(), new(0, element_shape=[3]).stack()]
    check_graph(host, any_graph, results, {x: np.arange(8).reshape(4, 2)})


def test_tensor_lists_and_optionals(tf, host, graph):
    ops, kind = tf.raw_ops, {"element_dtype": tf.string}
    made = ops.TensorListFromTensor(tensor=[[b"a", b"b"], [b"c", b"d"]], element_shape=[2])
    pushed = ops.TensorListPushBack(input_handle=made, tensor=[b"e", b"f"])
    rest, last = ops.TensorListPopBack(input_handle=pushed, element_shape=-1, **kind)
    resized = ops.TensorListResize(input_handle=rest, size=1)
    some, none = ops.OptionalFromValue(components=[last]), ops.OptionalNone()
    results = [last, ops.TensorListLength(input_handle=pushed)]
    results += [
        ops.TensorListStack(input_handle=h, element_shape=-1, **kind) for h in (made, resized)
    ]
    results += [ops.TensorListElementShape(input_handle=made, shape_type=tf.int64)]
    results += [ops.OptionalHasValue(optional=each) for each in (some, none)]
    results += ops.OptionalGetValue(optional=some, output_types=[tf.string], output_shapes=[[2]])
    check_graph(host, graph, results)


@pytest.mark.parametrize("fault", ["read past the end", "unset", "wrong shape"])
def test_tensor_array_faults(tf, host, any_graph, fault):
    x = tf.compat.v1.placeholder(tf.float32)
    array = tf.TensorArray(tf.float32, 2, infer_shape=False)
    result = {
        "read past the end": lambda: array.write(0, x).read(2),
        "unset": lambda: array.read(1) + x,
        "wrong shape": lambda: array.write(0, x).write(1, x[:1]).stack(),
    }[fault]()
    with oracle_session() as session, pytest.raises(tf.errors.OpError):
        session.run(result, {x: [1, 2]})
    with pytest.raises(errors.InvalidArgumentError):
        host.session(from_tensorflow(any_graph)).run(result.name, {x.name: [1, 2]})


def test_functions_that_call_functions(tf, host, graph):
    inner = tf.function(lambda a, b: (a + b, tf.unstack(a * b, 2)))
    outer = tf.function(lambda a: inner(a, inner(a, a)[0]))
    x = tf.compat.v1.placeholder(tf.float32, [2])
    check_graph(host, graph, outer(x), {x: [2, 3]})


def test_a_stateful_function_runs_its_effects(tf, host, graph):
    @tf.function
    def checked(a):
        tf.debugging.Assert(a > 0, ["not positive"])
        return a

    x = tf.compat.v1.placeholder(tf.float32, [], name="x")
    y = checked(x)
    check_graph(host, graph, y, {x: 1})
    with pytest.raises(errors.InvalidArgumentError, match="not positive"):
        host.session(from_tensorflow(graph)).run(y.name, {"x": -1})


def test_a_function_used_as_an_op(tf, host, graph):
    from tensorflow.python.framework.function import Defun

    @Defun(tf.float32)
    def square_plus_one(a):
        return a * a + 1

    x = tf.compat.v1.placeholder(tf.float32, [2])
    check_graph(host, graph, square_plus_one(x), {x: [2, 3]})


def test_dead_and_looped_tensors_cannot_be_fetched(tf, host, v1_graph):
    x = tf.compat.v1.placeholder(tf.float32, [], name="x")
    tf.cond(x > 0, lambda: tf.negative(x, name="inside"), lambda: x)
    tf.while_loop(lambda v: v < 9, lambda v: [tf.add(v, 1, name="inside")], [x])
    session = host.session(from_tensorflow(v1_graph))
    assert session.run("cond/inside", {"x": 2}) == -2
    with pytest.raises(errors.InvalidArgumentError, match="branch that was not taken"):
        session.run("cond/inside", {"x": -2})
    with pytest.raises(errors.InvalidArgumentError, match="inside a loop"):
        session.run("while/inside", {"x": 2})


def test_an_endless_loop_ends(tf, host, any_graph, monkeypatch):
    limit_loops(monkeypatch, 50)
    limit = tf.compat.v1.placeholder(tf.int32, [], name="limit")
    count, _ = tf.while_loop(lambda i, _: i < limit, lambda i, s: (i + 1, s), [0, "text"])
    session = host.session(from_tensorflow(any_graph), native=False)
    assert session.run(count.name, {"limit": 50}) == 50
    with pytest.raises(errors.ResourceExhaustedError, match="limit of 50 iterations"):
        session.run(count.name, {"limit": 51})


def test_runaway_recursion(host):
    def call(name, source):
        types = [dtypes.float32]
        return make_node("PartitionedCall", name, [source], f="again", Tin=types, Tout=types)

    body = [make_argument("a", 0, dtypes.float32), call("inner", "a")]
    again = make_function("again", body, [("r", Ref("inner"), dtypes.float32)])
    graph = Graph.of([make_constant("x", np.float32(1)), call("y", "x")], [again])
    with pytest.raises(errors.ResourceExhaustedError, match="runaway recursion") as raised:
        host.session(graph).run("y")
    assert len(str(raised.value)) < 200


def test_the_ops_around_calls_and_conditionals(tf, host, graph):
    x, raw = tf.compat.v1.placeholder(tf.float32), tf.raw_ops
    scale = tf.constant(3.0)
    batched = tf.nondifferentiable_batch_function(1, 8, 10)(lambda rows: rows * scale)
    indices = [raw.DeviceIndex(device_names=names) for names in (["GPU", "CPU"], ["GPU", "TPU"])]
    truths = [raw.ToBool(input=value) for value in (x, x[0], x[:0])]
    scratch = raw.TemporaryVariable(shape=[2], dtype=tf.float32, var_name="scratch")
    total = raw.AssignAdd(ref=raw.Assign(ref=scratch, value=x), value=x)
    doubled = raw.DestroyTemporaryVariable(ref=total, var_name="scratch")
    watched = raw.DebugIdentity(input=x, tensor_name=x.name)
    results = [batched(x), indices, truths, doubled, watched]
    check_graph(host, graph, results, {x: [0, 1]}, {x: [2, 3]})


def test_long_lists_leave_their_earlier_versions_alone(tf, host, graph):
    ops, kind = tf.raw_ops, {"element_dtype": tf.int32, "element_shape": -1}
    lists = [ops.TensorListFromTensor(tensor=tf.range(511), element_shape=-1)]
    for item in (-1, -2):
        lists.append(ops.TensorListPushBack(input_handle=lists[-1], tensor=item))
    for _ in range(2):
        lists.append(ops.TensorListPopBack(input_handle=lists[-1], **kind)[0])
    for index in (0, 256, 510, 511, 512, 800):
        grows = {"resize_if_index_out_of_bounds": True}
        lists.append(ops.TensorListSetItem(input_handle=lists[-1], index=index, item=7, **grows))
    check_graph(host, graph, [ops.TensorListStack(input_handle=each, **kind) for each in lists])
