"""What an optimized SavedModel costs: memory to optimize it, and memory and time to run it.

    python benchmarks/optimizer_weights.py CASE... [--rounds N] [--table GIGABYTES]

Each CASE is a folder with `saved_model` and `inputs.npz`, as the zoo's recipes write. Every figure
comes from a process of its own. `--table` also optimizes one huge table under a 6 GB cap.
"""

import argparse
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

MB = 1e6
CAP_BYTES = 6 * 10**9

IN_TENSORFLOW = {
    "tf.saved_model.load": """
loaded = tf.saved_model.load(sys.argv[1])
results = loaded.signatures["serving_default"](**{k: tf.constant(x) for k, x in inputs.items()})
""",
    "a TensorFlow session": """
with tf.Graph().as_default(), tf.compat.v1.Session() as session:
    model = tf.compat.v1.saved_model.load(session, ["serve"], sys.argv[1])
    signature = model.signature_def["serving_default"]
    feeds = {signature.inputs[key].name: value for key, value in inputs.items()}
    results = session.run({key: x.name for key, x in signature.outputs.items()}, feeds)
""",
}
TIMED = """
import sys, time, numpy as np, tensorflow as tf
inputs, start, cpu = dict(np.load(sys.argv[2])), time.perf_counter(), time.process_time()
{}
print(time.perf_counter() - start, time.process_time() - cpu)
np.savez(sys.argv[3], **results)
"""
MAKE_TABLE = """
import sys, tensorflow as tf
module = tf.Module()
module.table = tf.Variable(tf.random.uniform([int(float(sys.argv[2]) * 1e9 / 256), 64], seed=1))
spec = [tf.TensorSpec([None], tf.int32, "x")]
serve = tf.function(lambda x: {"y": tf.gather(module.table, x) @ tf.ones([64, 2])}, spec)
tf.saved_model.save(module, sys.argv[1], serve)
"""


def measure(*arguments, cap=None):
    """The peak memory in MB of a Python process, and what it printed."""
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        child = subprocess.Popen(
            [sys.executable, *map(str, arguments)],
            stdout=output,
            stderr=errors,
            preexec_fn=cap and (lambda: resource.setrlimit(resource.RLIMIT_AS, (cap, cap))),
        )
        _, status, usage = os.wait4(child.pid, 0)
        child.returncode = status
        output.seek(0)
        errors.seek(0)
        if status:
            sys.exit(errors.read())
        return usage.ru_maxrss * 1024 / MB, output.read()


def compare(label, unit, before, after, target):
    print(
        f"  {label}: {before:,.2f} {unit} before, {after:,.2f} after: "
        f"{after / before:.3f}x (target: {target} or less)",
        flush=True,
    )


def check_results(path, case):
    for key, expected in np.load(case / "expected.npz").items():
        np.testing.assert_allclose(np.load(path)[key], expected, atol=1e-4 * abs(expected).max())


def benchmark(case, rounds, folder):
    original, inputs = case / "saved_model", case / "inputs.npz"
    optimized, results = folder / case.name, folder / "results.npz"
    weights = sum(path.stat().st_size for path in original.glob("variables/*.data-*")) / MB
    print(f"{case.name}: {weights:,.0f} MB of weights")
    peak, said = measure("-m", "tfhost", "optimize", original, "-o", optimized, "--inputs", inputs)
    assert "verified" in said, said
    print(f"  optimize: {peak:,.0f} MB (target: {3 * weights + 100:,.0f} or less)", flush=True)

    peaks = []
    for model in (original, optimized):
        peaks.append(measure("-m", "tfhost", "run", model, "--inputs", inputs, "-o", results)[0])
        check_results(results, case)
    compare("tfhost run, peak", "MB", *peaks, 1)
    for label, code in IN_TENSORFLOW.items():
        figures = {original: [], optimized: []}
        for model in [original, optimized] * rounds:
            peak, seconds = measure("-c", TIMED.format(code), model, inputs, results)
            check_results(results, case)
            figures[model].append((peak, *map(float, seconds.split())))
        peaks, times, cpu = zip(*(np.median(x, axis=0) for x in figures.values()), strict=True)
        compare(f"{label}, peak", "MB", *peaks, 1.1)
        compare(f"{label}, from loading to the first result", "s", *times, 1.1)
        compare(f"{label}, CPU time for that", "s", *cpu, 1.1)


def huge_table(gigabytes, folder):
    model, optimized = folder / "table", folder / "optimized_table"
    measure("-c", MAKE_TABLE, model, gigabytes)
    start = time.perf_counter()
    peak, said = measure("-m", "tfhost", "optimize", model, "-o", optimized, cap=CAP_BYTES)
    assert "verified" in said, said
    seconds = time.perf_counter() - start
    print(f"a {gigabytes} GB table, in 6 GB of address space: {peak:,.0f} MB, {seconds:.0f} s")


if __name__ == "__main__":
    os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", type=Path)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--table", type=float, metavar="GIGABYTES")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for each in options.cases:
            benchmark(each, options.rounds, Path(scratch))
        if options.table:
            huge_table(options.table, Path(scratch))
