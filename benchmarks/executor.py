"""What the executor adds to a loop, and to the update of one row of a variable.

python benchmarks/executor.py
"""

import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

import tfhost
from tfhost.graph import Graph, Node, make_constant, make_node

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
from support.control_flow import FLOAT, counted_loop

ITERATIONS, UPDATES, ROUNDS = 50_000, 2_000, 9
X = np.zeros(8, np.float32)
Work = Callable[[], object]


def loop(step: Node) -> Work:
    """Four ops an iteration, `i < n`, `i + 1` and `tanh(v + step)`, and whatever gives `step`."""
    body = [
        step,
        make_node("AddV2", "sum", ["v", "step"], **FLOAT),
        make_node("Tanh", "next_v", ["sum"], **FLOAT),
    ]
    nodes, functions = counted_loop("loop", "count", {"v": ("float32", "x", "next_v")}, body)
    nodes += [
        make_node("Placeholder", "x", dtype="float32"),
        make_node("Placeholder", "count", dtype="int32"),
    ]
    session = tfhost.Host().session(Graph.of(nodes, functions), threads=1)
    return partial(session.run, "loop:2", {"x": X, "count": ITERATIONS})


def sines() -> None:
    for _ in range(ITERATIONS):
        np.sin(X)


def updates(rows: int) -> Work:
    nodes = [
        make_node("VarHandleOp", "v", dtype="float32", shape=[rows, 32]),
        make_node("Placeholder", "x", dtype="float32"),
        make_constant("at", np.int32([7])),
        make_node("AssignVariableOp", "init", ["v", "x"], dtype="float32"),
        make_node("ResourceScatterAdd", "add", ["v", "at", "x"], dtype="float32", Tindices="int32"),
    ]
    session = tfhost.Host().session(Graph.of(nodes))
    session.run([], {"x": np.ones((rows, 32), np.float32)}, "init")
    feeds = {"x": np.ones((1, 32), np.float32)}
    return lambda: [session.run([], feeds, "add") for _ in range(UPDATES)]


def microseconds(count: int, *works: Work) -> list[float]:
    """Of one of the `count` steps of each, as the median of rounds in which they take turns."""
    times = np.empty((ROUNDS, len(works)))
    for turn, which in np.ndindex(times.shape):
        start = time.process_time()
        works[which]()
        times[turn, which] = (time.process_time() - start) / count * 1e6
    return list(np.median(times, axis=0))


def main() -> None:
    plain, cast, numpy, sine = microseconds(
        ITERATIONS,
        loop(make_constant("step", np.float32(1))),
        loop(make_node("Cast", "step", ["i"], SrcT="int32", DstT="float32")),
        loop(make_node("Sin", "step", ["v"], **FLOAT)),
        sines,
    )
    print(f"an iteration of four native ops: {plain:.2f} us")
    print(f"with a Cast: {cast:.2f} us, {cast / plain:.2f}x (at most 1.3x)")
    print(
        f"with a NumPy kernel that takes {sine:.2f} us: {numpy:.2f} us, "
        f"so the hand-over takes {numpy - plain - sine:.2f} us (at most 3)"
    )
    small, large = microseconds(UPDATES, updates(10_000), updates(1_000_000))
    print(
        f"updating one row of 10,000: {small:.1f} us; of 1,000,000: {large:.1f} us, "
        f"{large / small:.2f}x (at most 2x)"
    )


if __name__ == "__main__":
    main()
