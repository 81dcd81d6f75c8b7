"""Small graphs with functions, loops and branches, built without TensorFlow."""

import numpy as np

from tfhost.graph import Ref, dtypes, make_constant, make_node
from tfhost.graph.structure import make_argument, make_function

FLOAT, INT = {"T": "float32"}, {"T": "int32"}


def function(name, args, nodes, results, targets=()):
    """`args` and `results` map names, and tensors, to types."""
    typed = [make_argument(arg, i, dtypes.as_dtype(t)) for i, (arg, t) in enumerate(args.items())]
    named = [
        (f"r{i}", Ref.parse(r), dtypes.as_dtype(t)) for i, (r, t) in enumerate(results.items())
    ]
    return make_function(name, [*typed, *nodes], named, targets)


def counted_loop(name, count, carried, nodes, targets=()):
    """Nodes and functions for `for i in range(count)`, where `count` names an int32 tensor.

    `carried` maps each of the body's arguments to its type, first value and next value. Their last
    values are the outputs of `name` from port 2 on.
    """
    args = {"i": "int32", "n": "int32", **{arg: dtype for arg, (dtype, _, _) in carried.items()}}
    test = make_node("Less", "more", ["i", "n"], **INT)
    step = [make_constant("unit", np.int32(1)), make_node("AddV2", "next_i", ["i", "unit"], **INT)]
    following = {"next_i": "int32", "n": "int32", **{then: t for t, _, then in carried.values()}}
    inputs = [f"{name}_zero", count, *(first for _, first, _ in carried.values())]
    names = {"cond": f"{name}_cond", "body": f"{name}_body"}
    return (
        [
            make_constant(f"{name}_zero", np.int32(0)),
            make_node("While", name, inputs, T=args.values(), **names),
        ],
        [
            function(names["cond"], args, [test], {"more": "bool"}),
            function(names["body"], args, [*step, *nodes], following, targets),
        ],
    )
