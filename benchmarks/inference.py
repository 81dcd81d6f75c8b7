"""Inference time beside TensorFlow, ONNX Runtime and OpenVINO, on the same models.

    python benchmarks/inference.py [--cases DIR] [--models NAME...] [--plot docs/inference.svg]

The models are the networks of tests/support/zoo.py, and the cases in each DIR: folders that hold
case.json, inputs.npz and expected.npz, as docs/architecture.md describes.

Engines take turns in short rounds, with the same number of threads, and their outputs are checked.
Ratios are of the 10th percentile, which other work on the machine disturbs least. The first run
also converts the models to ONNX, and keeps them.
"""

import argparse
import contextlib
import json
import math
import os
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import inference_cases
from inference_cases import zoo

US, SPECIALISTS = "tfhost", ("ONNX Runtime", "OpenVINO")
# Whether oneDNN helps TensorFlow depends on the model and the processor, so the faster one counts.
TENSORFLOWS = ("TensorFlow", "With oneDNN")
TOLERANCE = 1e-4
# TensorFlow rounds the result of every op in these types, and other engines do not.
NARROW_TOLERANCES = {"float16": 1e-2, "bfloat16": 5e-2}
# A later engine's first call is given up after this many times TensorFlow's, and as many seconds.
PATIENCE = 3
SECONDS_OF_A_TURN = 0.15
# For the threads of the previous engine to stop spinning.
SECONDS_BETWEEN_TURNS = 0.06


class EngineError(Exception):
    pass


class Engine:
    def __init__(
        self,
        label: str,
        *arguments: str,
        libraries: str | None = None,
        python: str = sys.executable,
    ) -> None:
        self.label = label
        unwanted = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")
        environment = {key: value for key, value in os.environ.items() if key not in unwanted}
        environment["TF_ENABLE_ONEDNN_OPTS"] = "1" if label == TENSORFLOWS[1] else "0"
        environment["TF_CPP_MIN_LOG_LEVEL"] = "3"
        if libraries:
            environment["LD_LIBRARY_PATH"] = libraries
        self._process = subprocess.Popen(
            [python, Path(__file__).with_name("inference_engines.py"), *arguments],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=environment,
            text=True,
            bufsize=1,
        )

    def call(self, method: str, *arguments: object) -> Any:
        if self._process.poll() is None:
            print(json.dumps([method, *arguments]), file=self._process.stdin)
        answer = json.loads(self._process.stdout.readline() or '{"error": "its process ended"}')
        if "error" in answer:
            raise EngineError(answer["error"])
        return answer["result"]

    def close(self) -> None:
        self._process.communicate()


class Subject(NamedTuple):
    """A row of the table. `source` is a case's folder. A zoo network has a `batch` instead."""

    name: str
    source: str
    batch: int | None = None

    def __str__(self) -> str:
        return f"{self.name}, batch {self.batch}" if self.batch else self.name


class Timing(NamedTuple):
    """In milliseconds."""

    load: float
    first: float
    tenth: float
    median: float


def best(timings: dict[str, Timing], labels: Sequence[str], *fields: str) -> float:
    """The least sum of those fields among the engines, or NaN if none of them ran."""
    sums = [sum(getattr(timings[x], field) for field in fields) for x in labels if x in timings]
    return float(min(sums, default=math.nan))


class Comparison(NamedTuple):
    heading: str
    peers: tuple[str, ...]
    # The fields of Timing that add up to what is compared.
    fields: tuple[str, ...]
    target: float

    def ratio(self, timings: dict[str, Timing]) -> float:
        return best(timings, [US], *self.fields) / best(timings, self.peers, *self.fields)

    def verdict(self, ratio: float) -> str:
        return "-" if math.isnan(ratio) else f"{ratio:.2f}{' MISSES' * (ratio > self.target)}"


COMPARISONS = (
    Comparison("To TensorFlow", TENSORFLOWS, ("tenth",), 1),
    Comparison("To ORT or OpenVINO", SPECIALISTS, ("tenth",), 1.05),
    Comparison("First call to TF", TENSORFLOWS, ("first",), 1),
    Comparison("From import to TF", TENSORFLOWS, ("load", "first"), 1),
)

Results = dict[Subject, dict[str, Timing]]


def zoo_subjects(batches: list[int]) -> list[Subject]:
    return [
        Subject(name, "", batch)
        for name in zoo.NAMES
        for batch in batches
        if batch == 1 or name in zoo.LARGE
    ]


def tolerance(subject: Subject) -> float:
    import tfhost

    if subject.batch:
        return TOLERANCE
    model = inference_cases.load(subject.source, None).model
    graph = tfhost.Host().load_graph(str(model))
    bodies = [graph.nodes, *(function.nodes for function in graph.functions.values())]
    types = {str(node.attrs.get("T")) for nodes in bodies for node in nodes.values()}
    return max(NARROW_TOLERANCES.get(name, TOLERANCE) for name in types)


def measure(engines: list[Engine], subject: Subject, rounds: int) -> dict[str, Timing]:
    """Leaves out, with a note, each engine that fails or gives a wrong output."""
    starts: dict[Engine, list[float]] = {}
    allowed, limit = tolerance(subject), 0
    # Looked up here, since another version's environment may have no TensorFlow.
    folder = str(zoo.load(subject.name).folder) if subject.batch else subject.source
    for engine in engines:
        try:
            time.sleep(SECONDS_BETWEEN_TURNS)
            *seconds, error = engine.call("start", folder, subject.batch, limit)
            if error > allowed:
                raise EngineError(f"its output is off by {error:.1e}")
            starts[engine] = seconds
            if engine.label == TENSORFLOWS[0]:
                limit = PATIENCE * (seconds[1] + 1)
        except EngineError as failure:
            print(f"  {engine.label} cannot run {subject}: {str(failure).splitlines()[0][-150:]}")
    ready = list(starts)
    times: dict[Engine, list[float]] = {engine: [] for engine in ready}
    for first in range(rounds):
        for turn in range(len(ready)):
            engine = ready[(first + turn) % len(ready)]
            time.sleep(SECONDS_BETWEEN_TURNS)
            times[engine] += engine.call("measure", SECONDS_OF_A_TURN)
    for engine in engines:
        with contextlib.suppress(EngineError):
            engine.call("stop")
    return {
        engine.label: Timing(*np.array([*starts[engine], *np.percentile(each, [10, 50])]) * 1000)
        for engine, each in times.items()
    }


def row(subject: Subject, timings: dict[str, Timing], labels: list[str]) -> list[str]:
    cells = [
        f"{timings[label].tenth:.4g} / {timings[label].median:.4g}" if label in timings else "-"
        for label in labels
    ]
    first = [f"{best(timings, group, 'first'):.0f}" for group in ([US], TENSORFLOWS)]
    verdicts = [each.verdict(each.ratio(timings)) for each in COMPARISONS]
    return [str(subject), *cells, " / ".join(first).replace("nan", "-"), *verdicts]


def print_row(cells: list[str]) -> None:
    widths = [25, *[18] * (len(cells) - 1)]
    print("|", " | ".join(map(str.ljust, cells, widths)), "|", flush=True)


def print_extremes(results: Results) -> None:
    for each in COMPARISONS:
        ratios = {str(subject): each.ratio(timings) for subject, timings in results.items()}
        if ranked := sorted((ratio, name) for name, ratio in ratios.items() if ratio > 0):
            worst, least = (f"{ratio:.2f} ({name})" for ratio, name in (ranked[-1], ranked[0]))
            misses = sum(ratio > each.target for ratio, _ in ranked)
            tally = f"{misses} of {len(ranked)} over {each.target:g}"
            print(f"{each.heading}: worst {worst}, best {least}; {tally}")


def plot(results: Results, labels: list[str], path: Path) -> None:
    from matplotlib.figure import Figure

    results = {case: each for case, each in results.items() if each.keys() & TENSORFLOWS}
    figure = Figure(figsize=(8, 1 + 0.36 * len(results)), layout="constrained")
    axes = figure.subplots()
    labels = [label for label in labels if label not in TENSORFLOWS]
    height = 0.8 / len(labels)
    for index, label in enumerate(labels):
        shares = [
            best(timings, [label], "tenth") / best(timings, TENSORFLOWS, "tenth")
            for timings in results.values()
        ]
        places = np.arange(len(results)) + (index - (len(labels) - 1) / 2) * height
        axes.barh(places, shares, height, label=label)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_yticks(range(len(results)), list(map(str, results)))
    axes.set_ylim(len(results) - 0.5, -0.5)
    axes.tick_params(labelsize=8)
    axes.set_xlabel("Time relative to TensorFlow (lower is faster)")
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=len(labels), frameon=False)
    figure.savefig(path, metadata={"Date": None} if path.suffix == ".svg" else None)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    peers = (*TENSORFLOWS, *SPECIALISTS)
    parser.add_argument("--cases", action="append", default=[], type=Path, metavar="DIR")
    parser.add_argument("--models", nargs="+", metavar="NAME", help="all of them by default")
    parser.add_argument("--batches", nargs="+", type=int, default=[1, 16])
    parser.add_argument("--peers", nargs="*", choices=peers, default=peers)
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=6)
    parser.add_argument("--plot", type=Path, metavar="FILE")
    parser.add_argument(
        "--plugin-dir",
        action="append",
        default=[],
        metavar="LABEL=DIR",
        help="also run tfhost with the passes and kernels of the plugins there",
    )
    parser.add_argument(
        "--libraries",
        metavar="DIR",
        help="LD_LIBRARY_PATH for those runs alone; AMD's plugin needs TensorFlow 2.21's folder",
    )
    options = parser.parse_args()
    subjects = zoo_subjects(options.batches)
    for folder in options.cases:
        if not (found := sorted(folder.glob("*/case.json"))):
            parser.error(f"no folder in {folder} has a case.json")
        subjects += [Subject(path.parent.name, str(path.parent)) for path in found]
    names = list(dict.fromkeys(subject.name for subject in subjects))
    if unknown := set(options.models or ()) - set(names):
        parser.error(f"there is no model {min(unknown)}; there are {', '.join(names)}")
    options.subjects = [each for each in subjects if each.name in (options.models or names)]
    return options


def main() -> None:
    options = parse_arguments()
    threads = str(options.threads)
    engines = [Engine(label, label, threads) for label in (US, *options.peers)]
    for given in options.plugin_dir:
        label, _, folder = given.rpartition("=")
        engines.append(Engine(label or folder, US, threads, folder, libraries=options.libraries))
    labels = [engine.label for engine in engines]

    print(f"Milliseconds a run on {threads} threads: 10th percentile / median")
    headings = [each.heading for each in COMPARISONS]
    print_row(["Model", *labels, "First call / TF's", *headings])
    results: Results = {}
    for subject in options.subjects:
        results[subject] = measure(engines, subject, options.rounds)
        print_row(row(subject, results[subject], labels))
    for engine in engines:
        engine.close()
    print_extremes(results)
    if options.plot:
        plot(results, labels, options.plot)
    if failed := [str(subject) for subject, timings in results.items() if US not in timings]:
        sys.exit(f"{US} cannot run {', '.join(failed)}")


if __name__ == "__main__":
    main()
