import numpy as np
import pytest

from support.graphs import check_graph
from support.oracle import check_op
from tfhost.graph import Graph, make_node, serialize_graph

VALUES = [np.float32([[1, np.nan]]), np.int64(3), np.zeros((0, 2), np.float16), [b"a", b"\xff\0"]]


@pytest.mark.parametrize("op", ["Identity", "Snapshot", "StopGradient", "PreventGradient"])
@pytest.mark.parametrize("value", VALUES[:3])
def test_identities(op, value):
    check_op(op, value)


def test_identity_n():
    check_op("IdentityN", VALUES)


@pytest.mark.parametrize("shape", [[None, 2], [1, 2]])
def test_placeholder_with_default(shape):
    check_op("PlaceholderWithDefault", VALUES[0], shape=shape)


def test_the_second_placeholder_op(tf, host):
    # TensorFlow refuses it from producer version 23 on.
    node = make_node("PlaceholderV2", "x", dtype="int32", shape=[])
    ours = Graph({"x": node}, producer=22)
    with tf.Graph().as_default() as graph:
        graph.graph_def_versions.producer = 22
        tf.import_graph_def(tf.compat.v1.GraphDef.FromString(serialize_graph(ours)), name="")
    check_graph(host, graph, graph.get_tensor_by_name("x:0"), {graph.get_tensor_by_name("x:0"): 3})
