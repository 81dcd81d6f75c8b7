"""Text generation beside the time to read its weights, and int8 beside float32.

    python benchmarks/generation.py CASES [--decoders NAME...] [--encoders NAME...]

Each name is a folder under CASES with `saved_model`, `inputs.npz` and TensorFlow's `expected.npz`.
A decoder's peer is NumPy, multiplying a vector by each of its matrices once for every new token.
The contenders take turns, and ratios are of their best times.
"""

import argparse
import gc
import mmap
import multiprocessing
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import tfhost

PRECISIONS = ("float32", "int8")
# For the threads of the previous contender to stop spinning.
SECONDS_BETWEEN_TURNS = 0.15


def open_case(folder: Path, precision: str) -> Callable[[], Any]:
    model = tfhost.Host().load_model(folder / "saved_model", precision=precision)
    signature, inputs = model.signatures["serving_default"], dict(np.load(folder / "inputs.npz"))
    return lambda: next(iter(signature(**inputs).values()))


def expected_of(folder: Path) -> Any:
    return next(iter(np.load(folder / "expected.npz").values()))


def best_times(
    contenders: dict[str, Callable[[], Any]], rounds: int, runs: int
) -> dict[str, float]:
    best = dict.fromkeys(contenders, float("inf"))
    for _ in range(rounds):
        for name, run in contenders.items():
            time.sleep(SECONDS_BETWEEN_TURNS)
            for _ in range(runs):
                start = time.perf_counter()
                run()
                best[name] = min(best[name], time.perf_counter() - start)
    return best


def report(name: str, figure: str, ratio: float, target: float) -> None:
    verdict = "within" if ratio <= target else "MISSES"
    print(f"{name}: {figure}; ratio {ratio:.2f} ({verdict} {target:g})", flush=True)


def measure_decoder(folder: Path, rounds: int) -> None:
    expected = expected_of(folder)
    prompt = np.load(folder / "inputs.npz")["input_ids"].shape[1]
    tokens = expected.shape[1] - prompt
    checkpoint = tfhost.Host().load_checkpoint(folder / "saved_model/variables/variables")
    # The table of positions is only looked up.
    values = (checkpoint[key] for key in checkpoint if "wpe" not in key)
    matrices = [np.array(value) for value in values if value.ndim == 2 and len(value) > 1]
    vectors = {size: np.ones(size, np.float32) for matrix in matrices for size in matrix.shape}

    def read_weights() -> None:
        # NumPy is faster with the vector on the right.
        for _ in range(tokens):
            for matrix in matrices:
                matrix @ vectors[matrix.shape[1]]

    ours = {precision: open_case(folder, precision) for precision in PRECISIONS}
    if not np.array_equal(ours["float32"](), expected):
        sys.exit(f"{folder.name} does not give TensorFlow's tokens")
    same = int((ours["int8"]() == expected)[:, prompt:].cumprod(1).sum(1).min())
    best = best_times({"NumPy": read_weights, **ours}, rounds, runs=1)
    print(f"{folder.name}: NumPy takes {best['NumPy'] * 1000:.0f} ms for {tokens} tokens")
    report("  float32", f"{best['float32'] * 1000:.0f} ms", best["float32"] / best["NumPy"], 1.15)
    figure = f"{best['int8'] * 1000:.0f} ms, the first {same} tokens unchanged"
    report("  int8", figure, best["int8"] / best["NumPy"], 0.5)


def resident_megabytes() -> float:
    gc.collect()
    return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE / 1e6


def megabytes_taken(folder: Path, precision: str) -> float:
    """What loading and running the model adds to a fresh process, mapped files included."""
    graph = tfhost.Graph().edit()
    graph.add("Placeholder", "x", dtype="float32")
    graph.add("Neg", "y", ["x"], T="float32")
    graph.add("Neg", "z", ["y"], T="float32")
    tfhost.Host().session(graph.finish()).run("z", {"x": 1})  # Imports what any model needs.
    before = resident_megabytes()
    run = open_case(folder, precision)
    for _ in range(3):
        run()
    return resident_megabytes() - before


def measure_encoder(folder: Path, rounds: int) -> None:
    ours = {precision: open_case(folder, precision) for precision in PRECISIONS}
    exact, rounded = (run() for run in ours.values())
    if not np.abs(exact - expected_of(folder)).max() <= 1e-4 * np.abs(exact).max():
        sys.exit(f"{folder.name} does not give TensorFlow's embeddings")
    lengths = np.linalg.norm(exact, axis=-1) * np.linalg.norm(rounded, axis=-1)
    cosine = ((exact * rounded).sum(-1) / lengths).min()
    best = best_times(ours, rounds, runs=5)
    print(f"{folder.name}: the lowest cosine of int8 to float32 is {cosine:.4f} (at least 0.99)")
    figure = f"{best['int8'] * 1000:.1f} ms against {best['float32'] * 1000:.1f}"
    report("  time", figure, best["int8"] / best["float32"], 0.65)
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        wide, narrow = (pool.apply(megabytes_taken, (folder, each)) for each in PRECISIONS)
    report("  memory", f"{narrow:.0f} MB against {wide:.0f}", narrow / wide, 0.5)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("cases", type=Path)
    decoders = ["distilgpt2-generate", "distilgpt2-generate-jit"]
    parser.add_argument("--decoders", nargs="*", default=decoders, metavar="NAME")
    parser.add_argument("--encoders", nargs="*", default=["minilm"], metavar="NAME")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    for name in options.decoders:
        measure_decoder(options.cases / name, options.rounds)
    for name in options.encoders:
        measure_encoder(options.cases / name, options.rounds)


if __name__ == "__main__":
    main()
