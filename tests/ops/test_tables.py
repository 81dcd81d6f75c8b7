"""Lookup tables. They have state, so each test is a small graph that both runtimes step through."""

import numpy as np
import pytest

from support.graphs import from_tensorflow, record_ops
from support.oracle import assert_matches
from tfhost import errors


@pytest.fixture
def raw(tf):
    with tf.Graph().as_default():
        yield tf.raw_ops


@pytest.fixture
def compare(tf, raw, host):
    """Runs each step in turn. Both give the same value, or fail with the same code."""

    def compare(*steps):
        graph = tf.compat.v1.get_default_graph()
        session = host.session(from_tensorflow(graph), allow_io=True)
        record_ops(session.graph, [step.name for step in steps])
        failures = []
        with tf.compat.v1.Session() as oracle:
            for step in steps:
                is_target = isinstance(step, tf.Operation)
                arguments = ([], {}, [step.name]) if is_target else ([step.name],)
                try:
                    expected = oracle.run(step)
                except tf.errors.OpError as error:
                    with pytest.raises(errors.OpError) as raised:
                        session.run(*arguments)
                    assert raised.value.code == error.error_code
                    failures.append(step)
                    continue
                for actual in session.run(*arguments):
                    assert_matches(actual, np.asarray(expected, step.dtype.as_numpy_dtype))
        return failures

    return compare


@pytest.mark.parametrize(
    ("keys", "values", "default", "wanted"),
    [
        (["a", "é", ""], np.int64([1, 2, 2**40]), np.int64(-1), [["é", "x"], ["", "a"]]),
        (np.int64([5, -1]), ["five", "minus"], "?", np.int64([-1, 0])),
        (["a", "c"], [0.5, 1.5], np.nan, "b"),
        ([1, 2], [3, 4], 0, np.zeros((0, 2), np.int32)),
    ],
)
def test_static_table(tf, raw, compare, keys, values, default, wanted):
    keys, values = tf.constant(keys), tf.constant(values)
    table = raw.HashTableV2(key_dtype=keys.dtype, value_dtype=values.dtype)
    load = raw.LookupTableImportV2(table_handle=table, keys=keys, values=values)
    find = raw.LookupTableFindV2(table_handle=table, keys=wanted, default_value=default)
    size = raw.LookupTableSizeV2(table_handle=table)
    assert compare(size, find, load, find, size, load, find) == [find]


def test_static_table_refuses_bad_data(raw, compare):
    table = raw.HashTableV2(key_dtype="string", value_dtype="int32")
    unknown = raw.PlaceholderWithDefault(input=[1], shape=None)
    bad = [
        raw.InitializeTableV2(table_handle=table, keys=["a", "b"], values=unknown),
        raw.InitializeTableV2(table_handle=table, keys=[1], values=[1]),
        raw.InitializeTableV2(table_handle=table, keys=["a", "a"], values=[1, 2]),
    ]
    assert compare(*bad) == bad


def test_old_tables_are_shared_by_name(raw, compare):
    first, second = (
        raw.HashTable(key_dtype="string", value_dtype="int32", shared_name="words") for _ in "12"
    )
    assert not compare(
        raw.InitializeTable(table_handle=first, keys=["a"], values=[7]),
        raw.LookupTableFind(table_handle=second, keys=["a", "b"], default_value=0),
        raw.LookupTableSize(table_handle=second),
    )


@pytest.mark.parametrize("kind", ["scalars", "vectors", "dense"])
def test_mutable_table(tf, raw, compare, kind):
    types = {"key_dtype": "string", "value_dtype": "float32"}
    values = np.float32([[1, 2], [3, 4]] if kind == "vectors" else [1, 2])
    if kind == "dense":
        table = raw.MutableDenseHashTableV2(empty_key="", deleted_key="-", value_dtype="float32")
    elif kind == "vectors":
        table = raw.MutableHashTableOfTensorsV2(value_shape=[2], **types)
    else:
        table = raw.MutableHashTableV2(**types)
    find = raw.LookupTableFindV2(table_handle=table, keys=["a", "b", "c"], default_value=-values[0])
    insert = raw.LookupTableInsertV2(table_handle=table, keys=["a", "b"], values=values)
    remove = raw.LookupTableRemoveV2(table_handle=table, keys=["a", "z"])
    keys, rows = raw.LookupTableExportV2(table_handle=table, Tkeys="string", Tvalues="float32")
    reload = raw.LookupTableImportV2(table_handle=table, keys=keys, values=rows * 2)
    size = raw.LookupTableSizeV2(table_handle=table)
    assert not compare(find, insert, find, size, remove, find, reload, find, size)


@pytest.mark.parametrize(
    ("text", "types", "attrs", "is_valid"),
    [
        ("a b\r\né\nc", ("string", "int64"), {"key_index": -2, "value_index": -1}, True),
        ("a\nb\nc\n", ("int64", "string"), {"key_index": -1, "value_index": -2, "offset": 1}, True),
        (
            "x,c,1.5\ny,é,2\n",
            ("string", "float32"),
            {"key_index": 1, "value_index": 2, "delimiter": ","},
            True,
        ),
        (
            "é\nb\nc\n",
            ("string", "int64"),
            {"key_index": -2, "value_index": -1, "vocab_size": 2},
            True,
        ),
        ("a\n", ("string", "int64"), {"key_index": -2, "value_index": -1, "vocab_size": 2}, False),
        (
            "a\r b\r\nc\r\r\n\ré\nd\r",
            ("string", "int64"),
            {"key_index": -2, "value_index": -1},
            True,
        ),
        ("a\n\nb\n", ("string", "int64"), {"key_index": -2, "value_index": -1}, False),
        ("a\tx\n", ("string", "int64"), {"key_index": 0, "value_index": 1}, False),
        ("a\n", ("string", "int64"), {"key_index": 0, "value_index": 1}, False),
    ],
)
def test_text_file(tf, raw, compare, tmp_path, text, types, attrs, is_valid):
    path = tmp_path / "vocabulary.txt"
    path.write_bytes(text.encode())
    table = raw.HashTableV2(key_dtype=types[0], value_dtype=types[1])
    load = raw.InitializeTableFromTextFileV2(table_handle=table, filename=str(path), **attrs)
    keys = ["a b", "é", "c", "d"] if types[0] == "string" else np.int64([0, 1, 3])
    find = raw.LookupTableFindV2(
        table_handle=table, keys=keys, default_value=tf.zeros([], types[1])
    )
    assert not compare(load, find) if is_valid else compare(load) == [load]
