from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from support.graphs import from_tensorflow, oracle_session, record_ops
from support.oracle import assert_matches
from tfhost import errors

pytestmark = pytest.mark.parametrize("resource", [False, True], ids=["reference", "resource"])


def check_in_turn(host, graph, *runs):
    """Each run is a tensor to compare or an operation to run, on state that carries over."""
    ours = host.session(from_tensorflow(graph))
    record_ops(ours.graph, [item.name for item in runs])
    with oracle_session(graph) as theirs:
        for item in runs:
            expected = theirs.run(item)
            if expected is None:
                ours.run([], targets=[item.name])
            else:
                assert_matches(ours.run(item.name), expected)


def test_updates(tf, host, graph, resource):
    tf1 = tf.compat.v1
    v = tf1.Variable(np.arange(6, dtype=np.float32).reshape(3, 2), use_resource=resource)
    rows = tf.constant([[5.0, 1.0], [-2.0, 4.0]])
    updates = [tf1.assign_add(v, tf.ones([3, 2])), tf1.assign_sub(v, v * 0.5)]
    for name in ("scatter_update", "scatter_add", "scatter_sub", "scatter_mul", "scatter_max"):
        updates.append(getattr(v, name)(tf.IndexedSlices(rows, tf.constant([2, 0]))))
    reads = [tf.gather(v, [[2], [0]]), tf.gather_nd(v, [[1, 1]]), tf.shape(v)]
    is_set = tf1.is_variable_initialized(v)
    check_in_turn(host, graph, is_set, v.initializer, is_set, *map(tf.identity, updates), *reads)


def test_updates_of_elements_and_slices(tf, host, graph, resource):
    tf1 = tf.compat.v1
    v = tf1.Variable(np.arange(1, 7, dtype=np.float32).reshape(3, 2), use_resource=resource)
    updates = [
        v[1:, 0].assign([-1.0, 9.0]),
        tf1.scatter_nd_update(v, [[0, 1]], [5.0]),
        tf1.scatter_nd_add(v, [[2], [2]], [[1.0, 2.0], [3.0, 4.0]]),
        tf1.scatter_nd_sub(v, [[1, 1]], [0.5]),
        tf1.scatter_div(v, [2], [[4.0, -8.0]]),
    ]
    check_in_turn(host, graph, v.initializer, *map(tf.identity, updates))


def test_a_counter_stops_at_its_limit(tf, host, graph, resource):
    v = tf.compat.v1.Variable(3, use_resource=resource)
    count = tf.compat.v1.count_up_to(v, 5)
    check_in_turn(host, graph, v.initializer, count, count)
    session = host.session(from_tensorflow(graph))
    session.run([], targets=[v.initializer.name])
    with pytest.raises(errors.OutOfRangeError, match="limit of 5"):
        for _ in range(3):
            session.run(count.name)


def test_a_read_sees_the_update_that_it_depends_on(tf, host, graph, resource):
    v = tf.compat.v1.Variable(1.0, use_resource=resource)
    with tf.control_dependencies([v.assign_add(2.0)]):
        after = v * 10
    check_in_turn(host, graph, v.initializer, after, after)


def test_updates_inside_v1_control_flow(tf, host, v1_graph, resource):
    v = tf.compat.v1.Variable(0, use_resource=resource)

    def body(i):
        bump = tf.cond(i > 1, lambda: tf.identity(v.assign_add(i)), lambda: i)
        with tf.control_dependencies([bump]):
            return i + 1

    loop = tf.while_loop(lambda i: i < 5, body, [0], parallel_iterations=1)
    check_in_turn(host, v1_graph, v.initializer, tf.group(loop), v.read_value())


def test_an_unset_variable_is_named(tf, host, graph, resource):
    y = tf.compat.v1.Variable(1.0, use_resource=resource, name="weights") + 1
    with pytest.raises(errors.FailedPreconditionError, match="'weights' has no value"):
        host.session(from_tensorflow(graph)).run(y.name)


def test_values_do_not_alias_the_variable(tf, host, graph, resource):
    v = tf.compat.v1.Variable([0.0, 0.0], use_resource=resource)
    x = tf.compat.v1.placeholder(tf.float32, [2], name="x")
    assign, read = tf.group(v.assign(x)), v.read_value()
    session = host.session(from_tensorflow(graph))
    fed = np.float32([1, 2])
    session.run([], {"x": fed}, [assign.name])
    fed[0] = 9
    session.run(read.name)[1] = 9
    assert session.run(read.name).tolist() == [1, 2]


def test_threads_lose_no_update_and_sessions_share_none(tf, host, graph, resource):
    v = tf.compat.v1.Variable(0, use_resource=resource)
    bump, read = tf.group(v.assign_add(1)), v.read_value()
    sessions = [host.session(from_tensorflow(graph)) for _ in range(2)]
    for session in sessions:
        session.run([], targets=v.initializer.name)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: sessions[0].run([], targets=bump.name), range(400)))
    assert [session.run(read.name) for session in sessions] == [400, 0]
