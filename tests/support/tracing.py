"""Compares a traced TensorFlow function with tfhost's run of its graph."""

import numpy as np

from support import needs, op_coverage
from support.exports import plain_session
from support.oracle import as_array, assert_matches
from tfhost.graph import Ref
from tfhost.graph.codec import parse_graph
from tfhost.graph.tensors import shapes_are_compatible
from tfhost.graph.traversal import op_names
from tfhost.ops.core.inference import infer


def check_function(host, function, *inputs, tolerance=1e-5):
    """The results and their inferred shapes. The function may return nests and ragged tensors."""
    tf = needs.module("tensorflow")
    with plain_session() as session:
        feeds = {tf.compat.v1.placeholder(x.dtype, x.shape).name: x for x in map(as_array, inputs)}
        results = function(*map(session.graph.get_tensor_by_name, feeds))
        names = [tf.identity(x).name for x in tf.nest.flatten(results, expand_composites=True)]
        session.run(tf.compat.v1.tables_initializer())
        expected = session.run(names, feeds)
    graph = parse_graph(session.graph.as_graph_def().SerializeToString())
    op_coverage.record(*op_names(graph))
    with host.session(graph) as ours:
        ours.run([], targets="init_all_tables")
        actual = ours.run(names, feeds)
    known = infer(graph)
    for name, value, wanted in zip(names, actual, expected, strict=True):
        assert shapes_are_compatible(known[Ref.parse(name)].shape, np.shape(wanted)), name
        assert value.shape == np.shape(wanted), name
        assert_matches(value, wanted, tolerance)
    return op_names(graph)
