"""The optimizer beside Grappler on frozen Keras 3 models, and its time as graphs grow.

Each is timed from a serialized graph to a serialized graph, with verification off. Grappler has
remapping off, so that it too leaves only stock ops.
"""

import os
import sys
import time
from pathlib import Path

import numpy as np

import tfhost
from tfhost.graph import parse_graph, serialize_graph

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support import zoo
from support.builder import Builder
from support.oracle import assert_matches

ROUNDS = 3
SIZES = (1_000, 10_000, 100_000)
HOST = tfhost.Host()


def ours(data, output):
    result = HOST.optimize(parse_graph(data), outputs=[output], verify=False)
    return serialize_graph(result.graph)


def grapplers(data, output):
    import tensorflow as tf
    from tensorflow.python.grappler import tf_optimizer

    config = tf.compat.v1.ConfigProto()
    rewriting = config.graph_options.rewrite_options
    rewriting.remapping = rewriting.OFF
    model = tf.compat.v1.MetaGraphDef()
    model.graph_def.ParseFromString(data)
    model.collection_def["train_op"].node_list.value.append(output)
    return tf_optimizer.OptimizeGraph(config, model).SerializeToString()


def timed(optimize, data, output):
    start = time.perf_counter()
    result = optimize(data, output)
    return time.perf_counter() - start, result


def count_nodes(data):
    graph = parse_graph(data)
    return len(graph.nodes) + sum(len(f.nodes) - len(f.args) for f in graph.functions.values())


def against_grappler():
    print(f"{'':16}{'nodes':>7}{'Grappler':>10}{'tfhost':>8}{'Grappler s':>13}{'tfhost s':>10}")
    rows = []
    for name in zoo.NAMES:
        model = zoo.load(name)
        data, seconds, results = model.frozen.read_bytes(), [np.inf, np.inf], [b"", b""]
        for _ in range(ROUNDS):
            for index, optimize in enumerate((grapplers, ours)):
                taken, results[index] = timed(optimize, data, model.output)
                seconds[index] = min(seconds[index], taken)
        session = HOST.session(parse_graph(results[1]))
        assert_matches(session.run(model.output, {model.input: model.x}), model.expected)
        rows.append([*map(count_nodes, (data, *results)), *seconds])
        print("{:16}{:7}{:10}{:8}{:13.3f}{:10.3f}".format(name, *rows[-1]))
    _, their_nodes, our_nodes, their_time, our_time = np.array(rows).T
    print(f"nodes, worst model: {max(our_nodes / their_nodes):.2f}x Grappler's (target: 1 or less)")
    print(f"nodes, total: {our_nodes.sum() / their_nodes.sum():.2f}x (target: under 1)")
    print(f"time, total: {our_time.sum() / their_time.sum():.2f}x (target: 0.5 or less)")


def deep_graph(size):
    """Dense layers with batch norm, as Keras exports them, and layouts that cancel."""
    b, random = Builder(), np.random.default_rng(0)
    x = b.input("x", (None, 4))

    def weights(*shape):
        return b.Identity(random.uniform(0.5, 1, shape).astype(np.float32))

    while len(b.nodes) < size:
        scale = b.Mul(b.Rsqrt(b.AddV2(weights(4), 1e-3)), weights(4))
        x = b.AddV2(b.Mul(b.MatMul(x, weights(4, 4)), scale), weights(4))
        x = b.Transpose(b.Transpose(b.Tanh(x), [1, 0]), [1, 0])
        x = b.Reshape(x, b.Shape(x))
    b.Identity(x, name="y")
    return b.graph()


def wide_graph(size):
    """One node with a third of all the others as its inputs, and as many control edges."""
    b = Builder()
    x = b.input("x", (None, 4))
    terms = [b.Identity(b.Mul(x, float(index + 2))) for index in range(size // 3)]
    b.AddN(terms, name="y", controls=[b.NoOp(controls=terms)])
    return b.graph()


def scaling():
    for build in (deep_graph, wide_graph):
        seconds = []
        for size in SIZES:
            data = serialize_graph(build(size))
            # Each size runs for about as long, so that noise weighs alike on all.
            repeats = min(SIZES[-1] // size, 10)
            seconds.append(np.median([timed(ours, data, "y")[0] for _ in range(repeats)]))
        times = ", ".join(f"{n:,} nodes {s:.3f} s" for n, s in zip(SIZES, seconds, strict=True))
        worst = max(np.divide(seconds[1:], seconds[:-1]))
        print(f"{build.__name__}: {times}; ten times the nodes: {worst:.1f}x (target: 12 or less)")


if __name__ == "__main__":
    os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"
    scaling()
    against_grappler()
