import numpy as np
import pytest

from support import needs
from support.op_tables import call, table
from support.oracle import check_invalid, check_op

tf = needs.module("tensorflow")


def feature(values):
    if values is None:
        return {}
    kind = {bytes: "bytes_list", float: "float_list", int: "int64_list"}
    return {kind[type(values[0]) if values else int]: {"value": values}}


def features(**named):
    return {"feature": {key: feature(values) for key, values in named.items()}}


def example(**named):
    return tf.train.Example(features=features(**named)).SerializeToString()


def sequence(context, **lists):
    steps = {key: {"feature": list(map(feature, steps))} for key, steps in lists.items()}
    record = tf.train.SequenceExample(context=context, feature_lists={"feature_list": steps})
    return record.SerializeToString()


RECORDS = [
    example(age=[30], xy=[1.0, 2.0], tags=[b"a", b"\xff\0"], ids=[1, 2, 3, 2**40]),
    example(age=[-4], ids=[], tags=None),
    example(age=[7], marks=[4, 5], xy=[np.nan, 0.5], tags=[b"c"], ids=[5, 6]),
]
NONE = np.empty(0, object)
DEFAULTS = [np.int64([]), [8.0, 9.0], np.int64(-1)]
SPARSE_KEYS, DENSE_KEYS = ["tags", "absent"], ["age", "xy", "ids"]
TYPES = {"sparse_types": ["string", "float32"], "dense_shapes": [[], [2], [None, 2]]}
RAGGED = {"ragged_value_types": ["int64"], "ragged_split_types": ["int32"]}


def parse_v2(records, dense_keys=DENSE_KEYS, **attrs):
    inputs = records, NONE, SPARSE_KEYS, dense_keys, ["marks"], DEFAULTS
    return call("ParseExampleV2", *inputs, num_sparse=2, **TYPES, **RAGGED, **attrs)


@table(
    *[
        call("ParseExample", x, NONE, SPARSE_KEYS, DENSE_KEYS, DEFAULTS, **TYPES)
        for x in (RECORDS, NONE)
    ],
    *[parse_v2(records) for records in (RECORDS, RECORDS[1:2], RECORDS[0], RECORDS[1])],
    call(
        "ParseSingleExample",
        RECORDS[0],
        DEFAULTS,
        num_sparse=2,
        sparse_keys=SPARSE_KEYS,
        dense_keys=DENSE_KEYS,
        **TYPES,
    ),
)
def test_examples(op, inputs, attrs):
    check_op(op, *inputs, **attrs)


@table(
    parse_v2([b"\xff\xff"], match="not a serialized Example"),
    parse_v2([b""], match="'age' is required"),
    parse_v2([example(age=[1.5])], match="'age' should hold int64"),
    parse_v2([example(age=[1, 2])], match="has 2 values"),
    parse_v2([example(age=[1], ids=[1, 2, 3])], match="'ids'"),
    parse_v2([RECORDS], match="scalar or vector"),
    parse_v2(RECORDS, DENSE_KEYS[:2]),
)
def test_invalid(op, inputs, attrs):
    check_invalid(op, *inputs, **attrs)


SEQUENCES = [
    sequence(features(age=[3], tags=[b"a"]), xy=[[1.0, 2.0], [3.0, 4.0]], ids=[[1], [], [2, 3]]),
    sequence(features(age=[4], marks=[1, 2]), ids=[[7]], runs=[[1, 2], [], [3]]),
]
SEQUENCE_TYPES = {
    "context_sparse_types": ["string"],
    "context_dense_shapes": [[]],
    "feature_list_sparse_types": ["int64"],
    "feature_list_dense_types": ["float32"],
    "feature_list_dense_shapes": [[2]],
}
COUNTS = {"Ncontext_sparse": 1, "Nfeature_list_sparse": 1, "Nfeature_list_dense": 1}


def test_sequence_examples():
    keys = ["tags"], ["age"], ["marks"], ["ids"], ["xy"], ["runs"]
    attrs = SEQUENCE_TYPES | COUNTS
    attrs |= {f"{p}_{k}": v for p in ("context", "feature_list") for k, v in RAGGED.items()}
    check_op("ParseSequenceExampleV2", SEQUENCES, NONE, *keys, [True], DEFAULTS[:1], **attrs)
    check_invalid("ParseSequenceExampleV2", SEQUENCES, NONE, *keys, [False], DEFAULTS[:1], **attrs)


@pytest.mark.parametrize("record", SEQUENCES, ids=["first", "second"])
def test_single_sequence_example(record):
    keys = ["tags"], ["age"], NONE, ["ids"], ["xy"], NONE
    check_op(
        "ParseSequenceExampleV2",
        record,
        NONE,
        *keys,
        [True],
        DEFAULTS[:1],
        **SEQUENCE_TYPES,
        **COUNTS,
    )


def test_older_sequence_ops():
    keys = {
        "context_sparse_keys": ["tags"],
        "context_dense_keys": ["age"],
        "feature_list_sparse_keys": ["ids"],
        "feature_list_dense_keys": ["xy"],
    }
    attrs = SEQUENCE_TYPES | COUNTS | keys | {"feature_list_dense_missing_assumed_empty": ["xy"]}
    check_op("ParseSequenceExample", SEQUENCES, NONE, DEFAULTS[:1], Ncontext_dense=1, **attrs)
    for record in SEQUENCES:
        inputs = record, ["xy"], *keys.values(), DEFAULTS[:1], ""
        check_op("ParseSingleSequenceExample", *inputs, **SEQUENCE_TYPES)
