"""The rows of inference.py and startup.py, as ratios to another version of tfhost.

    python benchmarks/regressions.py OTHER_VENV/bin/python [inference] [startup]

The two versions take turns in one run. A ratio above 1 means that this one is worse.
"""

import argparse
import os
import sys
import tempfile
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np

import inference
import startup
from support import zoo

LIMIT = 1.05


def show(what: str, ours: float, theirs: float, unit: str) -> None:
    startup.show(what, ours, theirs, unit, LIMIT)


def compare_inference(pythons: Sequence[str], rounds: int) -> None:
    threads = str(len(os.sched_getaffinity(0)))
    engines = [inference.Engine(each, inference.US, threads, python=each) for each in pythons]
    for subject in inference.zoo_subjects([1, 16]):
        timings = inference.measure(engines, subject, rounds)
        show(str(subject), *(timings[each].tenth * 1e3 for each in pythons), "us")
    for engine in engines:
        engine.close()


def best(pythons: Sequence[str], rounds: int, measure: Callable[..., object]) -> np.ndarray:
    """The first round only warms the caches."""
    turns = [[measure(executable=each) for each in pythons] for _ in range(rounds + 1)]
    return np.min(turns[1:], axis=0)


def compare_startup(pythons: Sequence[str], rounds: int) -> None:
    for name in zoo.LARGE:
        model = zoo.load(name)
        with tempfile.TemporaryDirectory() as folder:
            np.save(Path(folder, "x.npy"), model.batch(1))
            found = best(pythons, rounds, partial(startup.start, startup.OURS, model, Path(folder)))
        show(f"{name}: first result", *found[:, 0] * 1e3, "ms")
        show(f"{name}: peak memory", *found[:, 1], "MB")
    if cases := os.environ.get("TFHOST_CASES"):
        command = partial(startup.whole_run, *startup.run_command(Path(cases)))
        show("tfhost run dense-mnist", *best(pythons, rounds, command) * 1e3, "ms")
    for length in 10_000, 100_000:
        chain = partial(startup.chain, length)
        show(f"a chain of {length:,} nodes", *best(pythons, 2, chain), "s")


def main() -> None:
    parts = {"inference": compare_inference, "startup": compare_startup}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("python", help="the interpreter that has the other version")
    parser.add_argument("parts", nargs="*", metavar="|".join(parts))
    parser.add_argument("--rounds", type=int, default=8)
    options = parser.parse_args()
    for part in options.parts or parts:
        parts[part]([sys.executable, options.python], options.rounds)


if __name__ == "__main__":
    main()
