"""What one Cast adds to a loop of small native ops, as a ratio to the same loop without it.

python benchmarks/loop_cast.py [ITERATIONS]
"""

from __future__ import annotations

import sys
import time

import numpy as np

import tfhost
from tfhost.graph import Graph, Ref, dtypes, make_constant, make_node
from tfhost.graph.structure import make_argument, make_function

CARRIED = {"i": dtypes.int32, "count": dtypes.int32, "x": dtypes.float32}
ROUNDS = 9


def loop(with_cast: bool) -> Graph:
    """Four ops an iteration, `i < count`, `i + 1` and `tanh(x + step)`, and the Cast of `i`."""
    args = [make_argument(name, index, CARRIED[name]) for index, name in enumerate(CARRIED)]
    test = make_node("Less", "more", ["i", "count"], T="int32")
    body = [
        make_constant("one", np.int32(1)),
        make_node("AddV2", "next_i", ["i", "one"], T="int32"),
        make_node("Cast", "step", ["i"], SrcT="int32", DstT="float32")
        if with_cast
        else make_constant("step", np.float32(1)),
        make_node("AddV2", "sum", ["x", "step"], T="float32"),
        make_node("Tanh", "next_x", ["sum"], T="float32"),
    ]
    following = zip(["next_i", "count", "next_x"], CARRIED.values(), strict=True)
    results = [(f"out_{name}", Ref(name), dtype) for name, dtype in following]
    nodes = [make_node("Placeholder", name, dtype=dtype) for name, dtype in CARRIED.items()]
    nodes.append(
        make_node(
            "While", "loop", list(CARRIED), T=list(CARRIED.values()), cond="cond", body="body"
        )
    )
    functions = [
        make_function("cond", [*args, test], [("more", Ref("more"), dtypes.bool_)]),
        make_function("body", [*args, *body], results),
    ]
    return Graph.of(nodes, functions)


def main() -> None:
    count = int(sys.argv[1]) if len(sys.argv) > 1 else 100_000
    feeds = {"i": np.int32(0), "count": np.int32(count), "x": np.zeros(8, np.float32)}
    host = tfhost.Host()
    sessions = [host.session(loop(with_cast), threads=1) for with_cast in (False, True)]
    times = np.empty((ROUNDS, len(sessions)))
    for turn, which in np.ndindex(times.shape):
        start = time.process_time()
        sessions[which].run(["loop:2"], feeds)
        times[turn, which] = (time.process_time() - start) / count * 1e9
    plain, cast = np.median(times, axis=0)
    print(f"without: {plain:.0f} ns an iteration; with a Cast: {cast:.0f} ns, {cast / plain:.2f}x")


if __name__ == "__main__":
    main()
