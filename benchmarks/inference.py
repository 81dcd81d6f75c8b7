"""Inference time beside TensorFlow, ONNX Runtime and OpenVINO, on the same frozen graphs.

    python benchmarks/inference.py [--plot docs/inference.svg] [--plugin-dir Intel=DIR]

Engines take turns in short rounds, with the same number of threads, and their outputs are checked.
Ratios are of the 10th percentile, which other work on the machine disturbs least. The first run
also converts the models to ONNX, and keeps them.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
from support import zoo

US, TENSORFLOW, SPECIALISTS = "tfhost", "TensorFlow", ("ONNX Runtime", "OpenVINO")
TOLERANCE = 1e-4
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
        environment |= {"TF_ENABLE_ONEDNN_OPTS": "1", "TF_CPP_MIN_LOG_LEVEL": "3"}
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

    def call(self, method: str, argument: object) -> Any:
        if self._process.poll() is None:
            print(json.dumps([method, argument]), file=self._process.stdin)
        answer = json.loads(self._process.stdout.readline() or '{"error": "its process ended"}')
        if "error" in answer:
            raise EngineError(answer["error"])
        return answer["result"]

    def close(self) -> None:
        self._process.communicate()


class Timing(NamedTuple):
    """In milliseconds."""

    tenth: float
    median: float


Results = dict[tuple[str, int], dict[str, Timing]]


def those_that_can(engines: list[Engine], name: str, method: str, argument: object) -> list[Engine]:
    able = []
    for engine in engines:
        try:
            error = engine.call(method, argument)
            if error is not None and not error <= TOLERANCE:
                raise EngineError(f"its output is off by {error:.1e}")
            able.append(engine)
        except EngineError as failure:
            if engine.label == US:
                sys.exit(f"{US} cannot run {name}: {failure}")
            print(f"  {engine.label} cannot run {name}: {str(failure).splitlines()[0][-150:]}")
    return able


def measure(engines: list[Engine], rounds: int) -> dict[str, Timing]:
    times: dict[str, list[float]] = {engine.label: [] for engine in engines}
    for first in range(rounds):
        for turn in range(len(engines)):
            engine = engines[(first + turn) % len(engines)]
            time.sleep(SECONDS_BETWEEN_TURNS)
            times[engine.label] += engine.call("measure", SECONDS_OF_A_TURN)
    return {label: Timing(*np.percentile(each, [10, 50]) * 1000) for label, each in times.items()}


def verdict(ours: float, theirs: list[float], target: float | None) -> str:
    if not theirs:
        return "-"
    ratio = ours / min(theirs)
    if target is None:
        return f"{ratio:.2f}"
    return f"{ratio:.2f} ({'within' if ratio <= target else 'MISSES'} {target:g})"


def row(name: str, batch: int, timings: dict[str, Timing], labels: list[str]) -> list[str]:
    cells = [
        f"{timings[label].tenth:.4g} / {timings[label].median:.4g}" if label in timings else "-"
        for label in labels
    ]
    ours = timings[US].tenth
    tensorflow, specialists = (
        [timings[label].tenth for label in group if label in timings]
        for group in ([TENSORFLOW], SPECIALISTS)
    )
    return [
        name,
        str(batch),
        *cells,
        verdict(ours, tensorflow, 0.25 if name == "mlp" else 1),
        verdict(ours, specialists, 1.2 if name in zoo.LARGE else None),
    ]


def print_row(cells: list[str]) -> None:
    widths = [15, 5, *[19] * (len(cells) - 2)]
    print("|", " | ".join(map(str.ljust, cells, widths)), "|", flush=True)


def plot(results: Results, labels: list[str], path: Path) -> None:
    from matplotlib.figure import Figure

    results = {case: timings for case, timings in results.items() if TENSORFLOW in timings}
    figure = Figure(figsize=(11, 3.8), layout="constrained")
    axes = figure.subplots()
    width = 0.8 / len(labels)
    for index, label in enumerate(labels):
        shares = [
            timings[label].tenth / timings[TENSORFLOW].tenth if label in timings else np.nan
            for timings in results.values()
        ]
        places = np.arange(len(results)) + (index - (len(labels) - 1) / 2) * width
        axes.bar(places, shares, width, label=label)
    axes.set_xticks(range(len(results)), [f"{name}\nbatch {batch}" for name, batch in results])
    axes.tick_params(labelsize=8)
    axes.set_ylabel("Time relative to TensorFlow (lower is faster)")
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=len(labels), frameon=False)
    figure.savefig(path, metadata={"Date": None} if path.suffix == ".svg" else None)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    peers = (TENSORFLOW, *SPECIALISTS)
    parser.add_argument("--models", nargs="+", choices=zoo.NAMES, default=zoo.NAMES)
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
    return parser.parse_args()


def main() -> None:
    options = parse_arguments()
    threads = str(options.threads)
    engines = [Engine(label, label, threads) for label in (US, *options.peers)]
    for given in options.plugin_dir:
        label, _, folder = given.rpartition("=")
        engines.append(Engine(label or folder, US, threads, folder, libraries=options.libraries))
    labels = [engine.label for engine in engines]

    print(f"Milliseconds a run on {threads} threads: 10th percentile / median")
    print_row(["Model", "Batch", *labels, "To TensorFlow", "To ORT or OpenVINO"])
    results: Results = {}
    for name in options.models:
        zoo.load(name)
        loaded = those_that_can(engines, name, "load", name)
        for batch in options.batches:
            if batch == 1 or name in zoo.LARGE:
                ready = those_that_can(loaded, name, "warm_up", batch)
                results[name, batch] = measure(ready, options.rounds)
                print_row(row(name, batch, results[name, batch], labels))
    for engine in engines:
        engine.close()
    if options.plot:
        plot(results, labels, options.plot)


if __name__ == "__main__":
    main()
