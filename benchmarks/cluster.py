"""`tfhost batch` on one worker and on two, and the client's memory at ten times the files."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support import zoo

FILES = 2000
ROUNDS = 2
# The client's own peak, without its workers'.
CLIENT = """
import atexit, re, sys
from tfhost.cli import main
atexit.register(lambda: print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]))
main()
"""


def run(model, folder, files, workers):
    """Files a second from the first output to the last, the command's seconds, and peak MB."""
    with tempfile.TemporaryDirectory(dir=folder) as name:
        inputs, outputs = Path(name, "in"), Path(name, "out")
        inputs.mkdir()
        for index in range(files):
            (inputs / f"{index}.npz").hardlink_to(folder / "image.npz")
        command = [sys.executable, "-c", CLIENT, "batch", model.frozen, "--outputs", model.output]
        command += ["--inputs", inputs / "*", "-o", outputs, "--threads", "1"]
        start = time.perf_counter()
        printed = subprocess.check_output([*command, "--workers", str(workers)], text=True)
        seconds = time.perf_counter() - start
        written = sorted(path.stat().st_mtime for path in outputs.iterdir())
        assert len(written) == files
        logits = np.load(outputs / "0.npz")[model.output]
        np.testing.assert_allclose(
            logits, model.expected[:1], atol=1e-4 * abs(model.expected).max()
        )
    return (files - 1) / (written[-1] - written[0]), seconds, int(printed.split()[-1]) / 1024


def main():
    model = zoo.load("mobilenet_v2")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        np.savez(folder / "image.npz", **{model.input: model.batch(1)})
        rounds = [[run(model, folder, FILES, workers) for workers in (1, 2)] for _ in range(ROUNDS)]
        one, two = (max(results) for results in zip(*rounds, strict=True))
        few = run(model, folder, FILES // 10, 2)
    print(f"two workers / one, MobileNetV2: {two[0] / one[0]:.2f}x (target: at least 1.7x)")
    print(
        f"  {two[0]:.0f} and {one[0]:.0f} files/s; with start-up, {two[1]:.1f} and {one[1]:.1f} s"
    )
    print(f"client's peak memory at ten times the files: {two[2] / few[2]:.2f}x (target: flat)")
    print(f"  {two[2]:.0f} MB for {FILES} files, {few[2]:.0f} MB for {FILES // 10}")


if __name__ == "__main__":
    main()
