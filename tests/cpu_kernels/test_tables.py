"""The executor's lookup tables behave as a dict does."""

import numpy as np
import pytest

from support.native import ops_called
from tfhost.errors import FailedPreconditionError, InvalidArgumentError
from tfhost.graph import Graph, make_node

pytestmark = pytest.mark.native


def session_with(host, op, key_dtype, value_dtype, **attrs):
    keys, values = {"Tin": key_dtype}, {"Tout": value_dtype}
    nodes = [
        make_node(op, "table", key_dtype=key_dtype, value_dtype=value_dtype, **attrs),
        make_node("Placeholder", "keys", dtype=key_dtype),
        make_node("Placeholder", "values", dtype=value_dtype),
        make_node("LookupTableFindV2", "find", ["table", "keys", "values"], **keys, **values),
        make_node("LookupTableImportV2", "load", ["table", "keys", "values"], **keys, **values),
        make_node("LookupTableInsertV2", "insert", ["table", "keys", "values"], **keys, **values),
        make_node("LookupTableRemoveV2", "remove", ["table", "keys"], **keys),
        make_node("LookupTableExportV2", "export", ["table"], Tkeys=key_dtype, Tvalues=value_dtype),
    ]
    return host.session(Graph.of(nodes))


def drawn(c, dtype, *shape):
    numbers = c.random.integers(0, 300, shape)
    if dtype != "string":
        return np.asarray(numbers).astype(dtype)
    return np.array([b"%d" % n * (n % 12) for n in np.ravel(numbers)], object).reshape(shape)


@pytest.mark.parametrize(
    ("key_dtype", "value_dtype", "row"),
    [
        ("string", "int64", ()),
        ("int64", "string", ()),
        ("int32", "float32", (3,)),
        ("string", "string", (2,)),
    ],
)
def test_a_table_that_changes(exact, host, key_dtype, value_dtype, row):
    c, expected = exact, {}
    op = "MutableHashTableOfTensorsV2"
    session = session_with(host, op, key_dtype, value_dtype, value_shape=row)
    for _ in range(150):
        keys = drawn(c, key_dtype, c.size(120))
        values = drawn(c, value_dtype, len(keys), *row)
        change = c.pick("load", *["insert", "remove"] * 9)
        session.run([], {"keys": keys, "values": values}, [change])
        pairs = dict(zip(keys.tolist(), values.tolist(), strict=True))
        if change == "remove":
            expected = {key: value for key, value in expected.items() if key not in pairs}
        else:
            expected = expected | pairs if change == "insert" else pairs

        keys = drawn(c, key_dtype, 50)
        default = drawn(c, value_dtype, *c.pick((), (50,)), *row)
        found, *exported = session.run(
            ["find", "export:0", "export:1"], {"keys": keys, "values": default}
        )
        defaults = np.broadcast_to(default, (50, *row)).tolist()
        assert found.tolist() == list(map(expected.get, keys.tolist(), defaults))
        assert dict(zip(*(each.tolist() for each in exported), strict=True)) == expected


def test_a_static_table_is_read_without_python(host):
    session = session_with(host, "HashTableV2", "string", "float32")
    feeds = {"keys": [b"a", b"b", b"a"], "values": np.float32([np.nan, 2, np.nan])}
    with pytest.raises(FailedPreconditionError, match="not initialized"):
        session.run(["find"], feeds)
    with pytest.raises(FailedPreconditionError, match=r"b'a' has 1\.0 and also 3\.0"):
        session.run([], feeds | {"values": np.float32([1, 2, 3])}, ["load"])
    session.run([], feeds, ["load"])
    asked = {"keys": [b"b", b"c"], "values": np.float32(-1)}
    assert session.run(["find"], asked)[0].tolist() == [2, -1]
    assert ops_called(session, ["find"], asked) == ["LookupTableFindV2"]
    with pytest.raises(InvalidArgumentError, match=r"default_value must have shape \[\]"):
        session.run(["find"], asked | {"values": np.float32([1, 2, 3])})
