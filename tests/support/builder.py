"""Builds small graphs without TensorFlow, and checks what the optimizer makes of them."""

import warnings
from collections import Counter

import numpy as np

from support import needs
from support.oracle import as_array, assert_matches
from tfhost.errors import TfhostWarning
from tfhost.execute import Session
from tfhost.graph import Graph, Ref, dtypes, make_constant, make_node, serialize_graph
from tfhost.graph.catalog import find_signature
from tfhost.graph.structure import make_argument, make_function
from tfhost.graph.traversal import check_structure


class Builder:
    """`b.Mul(x, 2.0, name="y")` adds a node, with its type attributes inferred, and gives a Ref.

    A Python list is a list input; any other value that is not a Ref becomes a constant.
    """

    def __init__(self, functions=None):
        self.nodes, self.types = {}, {}
        self.functions = {} if functions is None else functions

    def add(self, node):
        assert node.name not in self.nodes
        self.nodes[node.name] = node
        if signature := find_signature(node.op):
            for port, dtype in enumerate(signature.output_dtypes(node.attrs)):
                self.types[node.output(port)] = dtype
        return node.output()

    def input(self, name, shape=None, dtype="float32"):
        return self.add(make_node("Placeholder", name, dtype=dtype, shape=shape))

    def const(self, value, name=None, controls=()):
        name = name or f"Const_{len(self.nodes)}"
        return self.add(make_constant(name, as_array(value), controls=_names(controls)))

    def variable(self, name, shape=(), dtype="float32"):
        return self.VarHandleOp(name=name, shared_name=name, shape=shape, dtype=dtype)

    def argument(self, name, dtype="float32"):
        index = sum(node.op == "_Arg" for node in self.nodes.values())
        return self.add(make_argument(name, index, dtypes.as_dtype(dtype)))

    def body(self):
        """A builder for a function of this graph."""
        return Builder(self.functions)

    def define(self, name, *results, controls=()):
        typed = [(f"result_{i}", ref, self.types[ref]) for i, ref in enumerate(results)]
        self.functions[name] = make_function(name, self.nodes.values(), typed, _names(controls))
        return name

    def call(self, function, *args, **options):
        types = self.functions[function].signature.output_dtypes({})
        return self.StatefulPartitionedCall(list(args), f=function, Tout=types, **options)

    def graph(self):
        return Graph(dict(self.nodes), dict(self.functions))

    def __getattr__(self, op):
        signature = find_signature(op)
        if signature is None:
            raise AttributeError(op)

        def build(*inputs, name=None, controls=(), **attrs):
            groups = [
                [self._ref(x) for x in (given if arg.is_list else [given])]
                for arg, given in zip(signature.inputs, inputs, strict=True)
            ]
            attrs = signature.infer_attrs([[self.types[r] for r in g] for g in groups]) | attrs
            refs = [ref for group in groups for ref in group]
            name = name or f"{op}_{len(self.nodes)}"
            return self.add(make_node(op, name, refs, controls=_names(controls), **attrs))

        return build

    def _ref(self, given):
        return given if isinstance(given, Ref) else self.const(given)

    def loop(self, frame, count, value, step, start=0):
        """A TF1 loop that applies `step(value, pivot)` to a value `count` times."""
        enters = [self.Enter(x, frame_name=frame) for x in (self._ref(start), value)]
        backs = [Ref(f"{frame}/next_{i}") for i in range(2)]
        self.types |= {back: self.types[enter] for back, enter in zip(backs, enters, strict=True)}
        merges = [self.Merge(list(pair)) for pair in zip(enters, backs, strict=True)]
        more = self.LoopCond(self.Less(merges[0], self.const(count, controls=merges[:1])))
        switches = [self.Switch(merge, more) for merge in merges]
        pivot, current = (self.Identity(Ref(switch.node, 1)) for switch in switches)
        self.NextIteration(self.AddV2(pivot, self.const(1, controls=[pivot])), name=backs[0].node)
        self.NextIteration(step(current, pivot), name=backs[1].node)
        return self.Exit(switches[1])

    def cond(self, predicate, value, if_true, if_false):
        """A TF1 conditional. Each branch is `branch(value, pivot)`."""
        switch, guard = self.Switch(value, predicate), self.Switch(predicate, predicate)
        results = [
            branch(Ref(switch.node, port), self.Identity(Ref(guard.node, port)))
            for port, branch in enumerate((if_false, if_true))
        ]
        return self.Merge(results)


def _names(controls):
    return [control.node if isinstance(control, Ref) else control for control in controls]


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


def ops(graph):
    bodies = [graph.nodes, *(function.nodes for function in graph.functions.values())]
    return Counter(node.op for nodes in bodies for node in nodes.values() if node.op != "_Arg")


def weight_bytes(graph):
    return sum(node.attrs["value"].nbytes for node in graph.nodes.values() if node.op == "Const")


def optimized(host, graph, feeds, outputs=("y",), *, tolerance=1e-5, **options):
    """The optimized graph, checked here rather than by the optimizer's own verification."""
    graph = graph.graph() if isinstance(graph, Builder) else graph
    outputs = list(outputs)
    with warnings.catch_warnings():
        warnings.simplefilter("error", TfhostWarning)
        result = host.optimize(graph, outputs=outputs, inputs=feeds, verify=False, **options).graph
    check_structure(result)
    before, after = (Session(each).run(outputs, feeds) for each in (graph, result))
    for actual, expected in zip(after, before, strict=True):
        assert_matches(actual, expected, tolerance)
    return result


def tensorflow_session(graph, grappler=False):
    tf = needs.module("tensorflow")
    config = tf.compat.v1.ConfigProto()
    config.graph_options.rewrite_options.disable_meta_optimizer = not grappler
    data = graph if isinstance(graph, bytes) else serialize_graph(graph)
    with tf.Graph().as_default() as imported:
        tf.import_graph_def(tf.compat.v1.GraphDef.FromString(data), name="")
    return tf.compat.v1.Session(graph=imported, config=config)


def run_in_tensorflow(graph, outputs, feeds):
    def full(name):
        return "{}:{}".format(*Ref.parse(name))

    with tensorflow_session(graph) as session:
        results = session.run(list(map(full, outputs)), {full(k): v for k, v in feeds.items()})
    return [as_array(result) for result in results]
