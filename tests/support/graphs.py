"""Builds graphs with TensorFlow, and runs them there with Grappler off."""

from support import needs, op_coverage
from support.oracle import assert_matches
from tfhost.graph import Ref, parse_graph
from tfhost.graph.traversal import called_functions, topological_order
from tfhost.ops.core import cancellation


def oracle_session(graph=None):
    tf1 = needs.module("tensorflow").compat.v1
    config = tf1.ConfigProto()
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    config.graph_options.optimizer_options.opt_level = tf1.OptimizerOptions.L0
    return tf1.Session(graph=graph, config=config)


def limit_loops(monkeypatch, iterations):
    monkeypatch.setattr(
        cancellation._Current, "limits", cancellation.Limits(max_iterations=iterations)
    )


def from_tensorflow(graph):
    return parse_graph(graph.as_graph_def().SerializeToString())


def record_ops(graph, names):
    """Counts the ops that these tensors or nodes need as compared with TensorFlow."""
    nodes = topological_order(graph.nodes, [Ref.parse(name).node for name in names])
    for function in called_functions(nodes, graph.functions):
        nodes += function.nodes.values()
    op_coverage.record(*(node.op for node in nodes))


def check_graph(host, graph, fetches, *feed_sets):
    """A tf.Graph gives the same results here, for each set of feeds in turn."""
    names = [tensor.name for tensor in needs.module("tensorflow").nest.flatten(fetches)]
    ours = host.session(from_tensorflow(graph))
    record_ops(ours.graph, names)
    with oracle_session(graph) as theirs:
        for feeds in feed_sets or [{}]:
            named = {tensor.name: value for tensor, value in feeds.items()}
            for actual, expected in zip(
                ours.run(names, named), theirs.run(names, named), strict=True
            ):
                assert_matches(actual, expected, 1e-5)
