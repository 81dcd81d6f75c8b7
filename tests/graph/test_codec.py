import numpy as np
import pytest

from support.cases import case_names, load_case
from tfhost import errors
from tfhost.graph import Graph, dtypes, make_constant, make_node, parse_graph, serialize_graph
from tfhost.graph.codec import encode_node
from tfhost.graph.protos.graph_pb2 import GraphDef, TensorProto
from tfhost.graph.tensors import decode_tensor, encode_tensor

NAMES = "float16 bfloat16 float32 float64 int8 int16 int32 int64 uint8 uint16 uint32 uint64"
NAMES += " bool complex64 complex128 string float8_e4m3fn"


@pytest.mark.parametrize("name", NAMES.split())
@pytest.mark.parametrize(
    ("values", "shape"),
    [([3], []), ([3], [2, 2]), ([0, 1, 7], [5]), ([1, 0, 2, 5], [2, 2]), ([], [0, 3])],
)
def test_tensors_cross_in_both_directions(tf, name, values, shape):
    given = [b"%d\0" % v for v in values] if name == "string" else values
    given = np.array(given, dtypes.as_dtype(name).numpy)
    theirs = tf.make_tensor_proto(given, tf.as_dtype(name), shape)
    expected = tf.io.parse_tensor(theirs.SerializeToString(), tf.as_dtype(name)).numpy()
    decoded = decode_tensor(TensorProto.FromString(theirs.SerializeToString()))
    assert (decoded.shape, decoded.dtype) == (tuple(shape), given.dtype)
    assert decoded.tolist() == np.asarray(expected, given.dtype).tolist()
    assert not decoded.flags.writeable
    ours = TensorProto()
    encode_tensor(decoded, ours)
    back = tf.io.parse_tensor(ours.SerializeToString(), tf.as_dtype(name)).numpy()
    assert np.asarray(back, given.dtype).tolist() == decoded.tolist()


@pytest.mark.parametrize("name", [name for name in case_names() if not name.startswith("traps")])
def test_a_real_graph_survives_unchanged(tf, host, name):
    from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

    path = load_case(name).model
    if path.is_dir():
        original = SavedModel.FromString((path / "saved_model.pb").read_bytes())
        original = original.meta_graphs[0].graph_def
    else:
        original = tf.compat.v1.GraphDef.FromString(path.read_bytes())
    saved = tf.compat.v1.GraphDef.FromString(serialize_graph(host.load_graph(path)))
    for proto in (original, saved):
        for node in [*proto.node, *(n for f in proto.library.function for n in f.node_def)]:
            # One tensor has several encodings.
            if node.op == "Const":
                tensor = node.attr["value"].tensor
                tensor.CopyFrom(tf.make_tensor_proto(tf.make_ndarray(tensor), tensor.dtype))
    assert saved == original


def test_unknown_ops_and_fields_survive():
    unknown_field = b"\xfa\x7f\x03abc"
    proto = GraphDef.FromString(unknown_field)
    node = proto.node.add(name="a", op="Mystery", device="/gpu:0")
    node.MergeFromString(unknown_field)
    node.attr["future_type"].type = 77
    node.attr["template"].placeholder = "T"
    node.attr["handle"].tensor.dtype = dtypes.variant.number
    function = proto.library.function.add(signature={"name": "f"}, ret={"r": "m:second:1"})
    function.signature.output_arg.add(name="r", type=1)
    function.node_def.add(name="m", op="Mystery")
    function.node_def.add(name="n", op="Mystery", input=["m:first:0", "m:second:1", "^m"])
    assert GraphDef.FromString(serialize_graph(parse_graph(proto.SerializeToString()))) == proto


def test_defaults_are_filled_in_but_not_saved():
    proto = GraphDef(node=[{"name": "product", "op": "MatMul"}])
    graph = parse_graph(proto.SerializeToString())
    assert graph.nodes["product"].attrs["transpose_a"] is False
    assert GraphDef.FromString(serialize_graph(graph)) == proto
    spelled_out = GraphDef.FromString(serialize_graph(graph, with_defaults=True))
    assert "transpose_a" in spelled_out.node[0].attr


def test_a_repeated_value_stays_small_and_a_huge_graph_is_refused():
    zeros = np.broadcast_to(np.float32(0), (1 << 20,))
    assert len(serialize_graph(Graph.of([make_constant("zeros", zeros)]))) < 100
    rows = np.broadcast_to(np.float32([1, 2]), (1 << 29, 2))
    with pytest.raises(errors.ResourceExhaustedError, match="2 GiB"):
        serialize_graph(Graph.of([make_constant("rows", rows)]))


def test_a_type_equals_its_name_and_its_numpy_type():
    for same in (np.float32, np.dtype("f4"), "float32", dtypes.float32.as_numpy_dtype):
        assert dtypes.float32 == same
    for other in (np.float64, np.datetime64, "int32", "", None, 1, dtypes.int32):
        assert dtypes.float32 != other


def test_a_large_constant_is_the_same_message_that_protobuf_would_write():
    value = np.arange(1500 * 1000, dtype=np.float32).reshape(1500, 1000).T
    graph = Graph.of([make_constant("c", value, device="/cpu:0"), make_node("NoOp", "after")])
    data = serialize_graph(graph)
    assert GraphDef.FromString(data).node[0] == encode_node(graph.nodes["c"])
    for each in (data, GraphDef.FromString(data).SerializeToString()):
        node = parse_graph(each).nodes["c"]
        np.testing.assert_array_equal(node.attrs["value"], value)
        assert node.device == "/cpu:0"
    with pytest.raises(errors.DataLossError, match="truncated"):
        parse_graph(data[:-100])
