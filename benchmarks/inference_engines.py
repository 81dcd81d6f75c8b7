"""One engine of inference.py, in a process of its own, so that no two share threads or libraries.

Reads a request from each line of standard input, and answers each on a line of standard output.
"""

import json
import os
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
from support import zoo

Run = Callable[[Any], Any]


def open_tfhost(model: zoo.ZooModel, threads: int, plugin_dir: str | None = None) -> Run:
    import tfhost

    host = tfhost.Host(plugin_dirs=[plugin_dir] if plugin_dir else [])
    graph = host.load_graph(str(model.frozen))
    if plugin_dir:
        # A vendor's kernels are for the ops that its own pass makes.
        graph = host.optimize(graph, outputs=[model.output], verify=False).graph
    session = host.session(graph, threads=threads)
    return lambda x: session.run([model.output], {model.input: x})[0]


def open_tensorflow(model: zoo.ZooModel, threads: int) -> Run:
    import tensorflow as tf

    with tf.Graph().as_default() as graph:
        tf.import_graph_def(tf.compat.v1.GraphDef.FromString(model.frozen.read_bytes()), name="")
    config = tf.compat.v1.ConfigProto(
        intra_op_parallelism_threads=threads, inter_op_parallelism_threads=1
    )
    session = tf.compat.v1.Session(graph=graph, config=config)
    return lambda x: session.run(f"{model.output}:0", {f"{model.input}:0": x})


def converted_to_onnx(model: zoo.ZooModel, source: Path) -> Path:
    path = model.folder / f"{source.stem}.onnx"
    if not path.exists():
        ends = ["--inputs", f"{model.input}:0", "--outputs", f"{model.output}:0"]
        reading = ["--saved-model", source] if source.is_dir() else ["--graphdef", source, *ends]
        partial = path.with_suffix(".partial")
        command = [sys.executable, "-m", "tf2onnx.convert", *reading, "--opset", "17"]
        subprocess.run([*command, "--output", partial], check=True, stdin=subprocess.DEVNULL)
        partial.rename(path)
    return path


def open_onnxruntime(model: zoo.ZooModel, threads: int) -> Run:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    # tf2onnx finds the LSTM only in the SavedModel, where the loop is not yet lowered.
    path = converted_to_onnx(model, model.saved_model if model.name == "lstm" else model.frozen)
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    name = session.get_inputs()[0].name
    return lambda x: session.run(None, {name: x})[0]


def open_openvino(model: zoo.ZooModel, threads: int) -> Run:
    # Where this module cannot be imported, OpenVINO reports to a stub.
    sys.modules["openvino_telemetry"] = None
    import openvino

    core = openvino.Core()
    settings = {
        "INFERENCE_NUM_THREADS": threads,
        "INFERENCE_PRECISION_HINT": "f32",
        "PERFORMANCE_HINT": "LATENCY",
    }
    requests = {}

    def run(x: Any) -> Any:
        # It is faster with a fixed batch size.
        if x.shape not in requests:
            network = core.read_model(model.frozen)
            network.reshape({network.input(0): x.shape})
            requests[x.shape] = core.compile_model(network, "CPU", settings).create_infer_request()
        return requests[x.shape].infer([x], share_inputs=True)[0]

    return run


ENGINES = {
    "tfhost": open_tfhost,
    "TensorFlow": open_tensorflow,
    "ONNX Runtime": open_onnxruntime,
    "OpenVINO": open_openvino,
}


class Server:
    def __init__(self, engine: str, threads: str, *plugin_dir: str) -> None:
        self._open = lambda model: ENGINES[engine](model, int(threads), *plugin_dir)

    def load(self, name: str) -> None:
        self._model = zoo.load(name)
        self._run = self._open(self._model)

    def warm_up(self, batch: int) -> float:
        """The largest error, as a share of the largest expected value."""
        self._x = self._model.batch(batch)
        expected = self._model.expected[:batch]
        result = self._run(self._x)[: len(expected)]
        return float(np.abs(result - expected).max() / np.abs(expected).max())

    def measure(self, seconds: float) -> list[float]:
        times, end = [], time.perf_counter() + seconds
        while (start := time.perf_counter()) < end or not times:
            self._run(self._x)
            times.append(time.perf_counter() - start)
        return times


def main() -> None:
    # Libraries print to standard output too.
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    server = Server(*sys.argv[1:])
    for line in sys.stdin:
        method, argument = json.loads(line)
        try:
            answer = {"result": getattr(server, method)(argument)}
        except Exception as error:
            answer = {"error": f"{type(error).__name__}: {error}"}
        print(json.dumps(answer), file=answers)


if __name__ == "__main__":
    main()
