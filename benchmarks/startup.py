"""What it costs to start: time to a first result, and peak memory, beside TensorFlow's.

    python benchmarks/startup.py [--rounds N] [--cases FOLDER] [MODEL...]

Every figure comes from a fresh process, with warm bytecode, file and plugin caches on both sides.
The two sides take turns, and the best of each is kept.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
from support import zoo

# Each takes a GraphDef, an .npy file of inputs, and one for the outputs.
OURS = """
import sys, numpy, tfhost
host = tfhost.Host()
session = host.session(host.load_graph(sys.argv[1]))
(result,) = session.run(["Identity"], {"x": numpy.load(sys.argv[2])})
"""
TENSORFLOW = """
import sys, numpy, tensorflow.compat.v1 as tf
with tf.Graph().as_default() as graph, open(sys.argv[1], "rb") as file:
    tf.import_graph_def(tf.GraphDef.FromString(file.read()), name="")
result = tf.Session(graph=graph).run("Identity:0", {"x:0": numpy.load(sys.argv[2])})
"""
# Shutting down is no part of the time to a result. A child's getrusage would start from its
# parent's peak, so the peak is read from /proc.
REPORT = """
import os, time
finished = time.monotonic()
numpy.save(sys.argv[3], result)
with open("/proc/self/status") as status:
    print(finished, status.read().split("VmHWM:")[1].split()[0], flush=True)
os._exit(0)
"""
CHAIN = """
import sys, time, numpy, tfhost
from tfhost.graph import Graph, make_node, serialize_graph

def first_result(length):
    nodes = [make_node("Placeholder", "0", dtype="float32")]
    nodes += [
        make_node(("Tanh", "Sigmoid", "Sin")[n % 3], str(n), [str(n - 1)], T="float32")
        for n in range(1, length)
    ]
    host = tfhost.Host()
    host.fs.pipe_file("ram://chain.pb", serialize_graph(Graph.of(nodes)))
    del nodes
    start = time.process_time()
    session = host.session(host.load_graph("ram://chain.pb"))
    session.run([str(length - 1)], {"0": numpy.ones(4, "float32")})
    return time.process_time() - start

first_result(10)
print(first_result(int(sys.argv[1])))
"""

ENVIRONMENT = {name: value for name, value in os.environ.items() if "DONTWRITEBYTECODE" not in name}
ENVIRONMENT["TF_CPP_MIN_LOG_LEVEL"] = "3"


class Start(NamedTuple):
    seconds: float
    megabytes: float


def python(*arguments: object, executable: str = sys.executable) -> str:
    command = [executable, *map(str, arguments)]
    done = subprocess.run(command, env=ENVIRONMENT, capture_output=True, text=True, check=False)
    if done.returncode:
        sys.exit(done.stderr)
    return done.stdout


def start(
    program: str, model: zoo.ZooModel, folder: Path, executable: str = sys.executable
) -> Start:
    began = time.monotonic()
    report = python(
        "-c",
        program + REPORT,
        model.frozen,
        folder / "x.npy",
        folder / "y.npy",
        executable=executable,
    )
    expected = model.expected[:1]
    np.testing.assert_allclose(np.load(folder / "y.npy"), expected, atol=1e-3 * abs(expected).max())
    finished, kilobytes = report.split()
    return Start(float(finished) - began, int(kilobytes) / 1024)


def whole_run(*arguments: object, executable: str = sys.executable) -> float:
    began = time.monotonic()
    python(*arguments, executable=executable)
    return time.monotonic() - began


def show(what: str, ours: float, theirs: float, unit: str, target: float) -> None:
    verdict = "ok" if ours / theirs <= target else "MISSED"
    ratio = f"{ours / theirs:6.3f}x (at most {target:g}x)"
    print(f"{what:46} {ours:7.2f} / {theirs:7.2f} {unit:2} {ratio} {verdict}", flush=True)


def compare_model(name: str, rounds: int) -> None:
    model = zoo.load(name)
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        np.save(folder / "x.npy", model.batch(1))
        start(OURS, model, folder)
        pairs = [
            (start(OURS, model, folder), start(TENSORFLOW, model, folder)) for _ in range(rounds)
        ]
    ours, theirs = np.min(pairs, axis=0)
    show(f"{name}: first result / TensorFlow's", ours[0], theirs[0], "s", 0.2)
    show(f"{name}: peak memory / TensorFlow's", ours[1], theirs[1], "MB", 0.3)


def run_command(cases: Path) -> tuple[object, ...]:
    case = cases / "models/dense-mnist"
    return "-m", "tfhost", "run", case / "model.pb", "--inputs", case / "inputs.npz"


def chain(length: int, executable: str = sys.executable) -> float:
    return float(python("-c", CHAIN, length, executable=executable))


def compare_command(cases: Path, rounds: int) -> None:
    run = run_command(cases)
    whole_run(*run)
    pairs = [(whole_run(*run), whole_run("-c", "import tensorflow")) for _ in range(rounds)]
    show("tfhost run dense-mnist / import tensorflow", *np.min(pairs, axis=0), "s", 0.125)


def compare_chains(rounds: int) -> None:
    pairs = [[chain(n) for n in (100_000, 10_000)] for _ in range(rounds)]
    show("a chain of 100,000 nodes / of 10,000", *np.min(pairs, axis=0), "s", 12)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", metavar="MODEL|command|chain")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--cases", type=Path, default=os.environ.get("TFHOST_CASES"))
    options = parser.parse_args()
    for part in options.parts or (*zoo.LARGE, "command", "chain"):
        if part == "chain":
            compare_chains(options.rounds)
        elif part != "command":
            compare_model(part, options.rounds)
        elif options.cases:
            compare_command(options.cases, options.rounds)
        else:
            print("tfhost run: skipped; give --cases, or set TFHOST_CASES")


if __name__ == "__main__":
    main()
