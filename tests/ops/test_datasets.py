"""Datasets inside a model."""

import gzip

import numpy as np
import pytest

import tfhost
from support.exports import arrays, check_export, export_function, plain_session
from support.operands import sample
from support.tracing import check_function
from tfhost import errors
from tfhost.graph.codec import parse_graph

X = sample(7, 3)


def graph_of(function):
    with plain_session() as session:
        results = function()
    return parse_graph(session.graph.as_graph_def().SerializeToString()), results


def test_transformations(host, tf):
    data = tf.data.Dataset

    def read(x):
        rows, numbers = data.from_tensor_slices(x), data.range(2, 20, 3, output_type=tf.int32)
        ranges = numbers.map(tf.range, num_parallel_calls=2)
        datasets = [
            data.zip(rows.map(lambda row: {"a": row * x[0], "b": row[0]}), numbers),
            rows.batch(3, drop_remainder=True).unbatch().enumerate(5),
            rows.batch(2, num_parallel_calls=2).map(tf.reduce_sum).prefetch(1),
            numbers.filter(lambda n: n % 2 == 0).concatenate(numbers.skip(4)).repeat().take(12),
            numbers.take_while(lambda n: n < 12).cache().repeat(2),
            numbers.scan(0, lambda total, n: (total + n, total)),
            ranges.flat_map(data.from_tensor_slices),
            ranges.padded_batch(3, [20], -1),
            ranges.padded_batch(4).map(tf.shape),
            ranges.ragged_batch(2).map(lambda rows: rows.row_lengths()),
            rows.window(3, 2, 2).flat_map(lambda w: w.batch(3)).map(tf.reduce_sum),
            numbers.window(2, 3, drop_remainder=True).flat_map(lambda w: w.batch(2)),
            data.from_tensors("a").with_options(tf.data.Options()),
            tf.data.experimental.from_list([(1, "a"), (2, "b")]),
        ]
        return [each.batch(100).get_single_element() for each in datasets]

    check_function(host, read, X)


def test_a_signature_with_loops_a_variable_and_a_table_from_a_file(host, tf, tmp_path):
    (tmp_path / "words.gz").write_bytes(gzip.compress(b"one\r\ntwo\n\nth\rree\n") * 2)
    asset = tf.saved_model.Asset(str(tmp_path / "words.gz"))

    class FromLines(tf.data.experimental.DatasetInitializer):
        """Makes its dataset in the traced initialiser, so that the model reads its own asset."""

        def initialize(self, table):
            self.dataset = pairs()
            return super().initialize(table)

    def pairs():
        return tf.data.TextLineDataset(asset, "GZIP").take(4).enumerate().map(lambda n, x: (x, n))

    table = tf.lookup.StaticHashTable(FromLines(pairs()), -1)
    squares = tf.data.Dataset.range(4).map(lambda n: (n, n * n))
    second = tf.data.experimental.table_from_dataset(squares, default_value=-1, key_dtype=tf.int64)
    scale = tf.Variable(3.0)

    def serve(x, words):
        rows = tf.data.Dataset.from_tensor_slices(x).map(lambda row: row * scale)
        total = tf.zeros(3)
        for row in rows:
            total += row
            if total[0] > 1e6:
                break
        iterator = iter(rows)
        first = next(iterator)
        for row in iterator:
            total -= 2 * row
        lines = tf.data.TextLineDataset(asset, "GZIP").reduce("", lambda a, b: a + "|" + b)
        return {"total": total, "first": first, "ids": second[table[words]], "lines": lines}

    inputs = arrays(x=X, words=["three", "", "one", "four"])
    export_function(tmp_path / "model", serve, inputs, owned=[table, squares, second, scale, asset])
    (tmp_path / "words.gz").unlink()
    check_export(host, tmp_path / "model", inputs)


def test_iterators_keep_their_place_between_runs(host, tf):
    def build():
        once = tf.compat.v1.data.make_one_shot_iterator(tf.data.Dataset.range(2))
        again = tf.compat.v1.data.make_initializable_iterator(tf.data.Dataset.range(5, 9))
        return once.get_next().name, again.get_next().name, again.initializer.name

    graph, (once, again, restart) = graph_of(build)
    session = host.session(graph)
    with pytest.raises(errors.FailedPreconditionError, match="not initialized"):
        session.run(again)
    for number in range(2):
        session.run([], targets=restart)
        assert [session.run(once), session.run(again), session.run(again)] == [number, 5, 6]
    with pytest.raises(errors.OutOfRangeError, match="at the end"):
        session.run(once)


def test_a_dataset_that_reads_its_own_iterator_fails(host, tf):
    def build():
        iterator = tf.compat.v1.data.Iterator.from_structure(tf.int64, ())
        looped = tf.data.Dataset.range(2).map(lambda _: iterator.get_next())
        return iterator.make_initializer(looped).name, iterator.get_next().name

    graph, (start, element) = graph_of(build)
    session = host.session(graph)
    session.run([], targets=start)
    with pytest.raises(errors.Error, match="already executing"):
        session.run(element)


def test_a_datasets_functions_reach_neither_files_nor_python(host, tf, tmp_path):
    def build():
        paths = tf.data.Dataset.from_tensors(str(tmp_path / "file"))
        steps = [
            tf.io.read_file,
            lambda path: (tf.io.write_file(path, "text"), path)[1],
            lambda path: (tf.print(path, output_stream=f"file://{tmp_path}/file"), path)[1],
            lambda path: tf.numpy_function(str, [path], tf.string),
        ]
        return [paths.map(step).get_single_element().name for step in steps]

    graph, names = graph_of(build)
    for name in names:
        with pytest.raises(errors.PermissionDeniedError, match="--allow-io"):
            host.session(graph).run(name)
    assert not list(tmp_path.iterdir())


def test_what_a_dataset_may_not_do(host, tf, tmp_path):
    (tmp_path / "secret").write_text("line\n")

    def build():
        numbers = tf.data.Dataset.range(3)
        results = {
            "more than one element": numbers.get_single_element(),
            "no element": numbers.skip(3).get_single_element(),
            "cannot form a batch": numbers.map(tf.range).batch(3).get_single_element(),
            "limit of 50 iterations": numbers.repeat().reduce(np.int64(0), tf.add),
            "may not read": tf.data.TextLineDataset(str(tmp_path / "secret")).get_single_element(),
        }
        return {message: tensor.name for message, tensor in results.items()}

    graph, names = graph_of(build)
    session = host.session(graph)
    for message, name in names.items():
        with pytest.raises(errors.Error, match=message):
            session.run(name, max_iterations=50)
    with pytest.raises(errors.DeadlineExceededError), tfhost.run_limits(max_iterations=10**12):
        session.run(names["limit of 50 iterations"], timeout=0.05)
    assert host.session(graph, allow_io=True).run(names["may not read"]) == b"line"
