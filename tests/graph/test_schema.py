"""The project's own schema and op table, against TensorFlow's."""

import importlib

import pytest

from tfhost import errors
from tfhost.graph import catalog
from tfhost.graph.protos import checkpoint_pb2, example_pb2, graph_pb2, model_pb2
from tfhost.graph.protos.graph_pb2 import OpDef
from tfhost.graph.signature import OpSignature
from tfhost.graph.spec import parse_signature


def messages(descriptors):
    for descriptor in descriptors:
        yield descriptor
        yield from messages(descriptor.nested_types)


def outline(field):
    target = field.message_type or field.enum_type
    oneof = field.containing_oneof and field.containing_oneof.name.lstrip("_")
    shape = field.number, field.type, field.is_repeated
    return *shape, target and target.name, None if oneof == field.name else oneof


@pytest.mark.parametrize("module", [graph_pb2, model_pb2, checkpoint_pb2, example_pb2])
def test_every_field_is_tensorflows(tf, module):
    for name in (
        "protobuf.tensor_bundle_pb2",
        "util.saved_tensor_slice_pb2",
        "grappler.costs.op_performance_data_pb2",
    ):
        importlib.import_module(f"tensorflow.core.{name}")
    pool = tf.compat.v1.GraphDef.DESCRIPTOR.file.pool
    for ours in messages(module.DESCRIPTOR.message_types_by_name.values()):
        theirs = pool.FindMessageTypeByName(ours.full_name.replace("tfhost.", "tensorflow."))
        for field in ours.fields:
            twin = theirs.fields_by_name[field.name]
            assert outline(field) == outline(twin), field.full_name
            if field.enum_type:
                values = [{v.name: v.number for v in f.enum_type.values} for f in (field, twin)]
                assert values[0] == values[1]
        # A text graph can only be parsed if none of its fields is missing.
        if module is graph_pb2 and ours.name != "OpInfo":
            assert len(ours.fields) == len(theirs.fields), ours.name


def test_every_stock_signature_is_tensorflows(tf):
    from tensorflow.python.framework import op_def_registry

    names = list(filter(catalog.is_stock_op, catalog.known_ops()))
    assert len(names) > 1400
    for name in names:
        theirs = OpDef.FromString(op_def_registry.get(name).SerializeToString())
        expected = OpSignature.from_op_def(theirs).to_op_def()
        assert catalog.find_signature(name).to_op_def() == expected, name


def test_spec_strings_as_plugins_write_them():
    attrs = ["T : {numbertype, bool} = DT_HALF", "N: int >= 0", "mode: {'a', \"b;\"} = 'a'"]
    attrs += [
        "ops: list(string) = ['x', 'y']",
        "eps: float = 1e-3f",
        "s: shape = { dim { size: 2 } }",
    ]
    signature = parse_signature("Op", ["x: Ref(N * T)", "y:float"], ["z: T"], attrs)
    assert signature.inputs[0].is_ref
    assert signature.attrs["mode"].allowed == ("a", "b;")
    assert signature.defaults["ops"] == ("x", "y")
    assert signature.defaults["eps"] == pytest.approx(1e-3)
    assert signature.defaults["s"].dims == (2,)
    types = signature.input_dtypes({**signature.defaults, "N": 2})
    assert [t.name for t in types] == ["float16", "float16", "float32"]


@pytest.mark.parametrize("spec", ["T", "T: typ", "T: {flaot}", "n: int = x", "l: list(int) = 3 4"])
def test_a_bad_spec_string_is_quoted(spec):
    with pytest.raises(errors.InvalidArgumentError, match="op Op") as raised:
        parse_signature("Op", attrs=[spec])
    assert repr(spec) in str(raised.value)
