"""One engine of inference.py, in a process of its own, so that no two share threads or libraries.

Reads a request from each line of standard input, and answers each on a line of standard output.
It imports the engine's library once and forks for each case, so that every first call is cold.
"""

import hashlib
import importlib
import json
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, TextIO

import inference_cases
from inference_cases import Arrays, Case

Run = Callable[[], Arrays]

CACHE = Path(os.environ.get("TFHOST_TEST_DEPS", Path.home() / ".cache/tfhost-test-deps"), "onnx")
SECONDS_TO_CONVERT = 900


def tensor(name: str) -> str:
    return name if ":" in name else f"{name}:0"


def open_tfhost(case: Case, threads: int, plugin_dir: str | None = None) -> Run:
    import tfhost

    host = tfhost.Host(plugin_dirs=[plugin_dir] if plugin_dir else [])
    # A vendor's kernels are for the ops that its own pass makes.
    options = {"passes": "plugins"} if plugin_dir else {}
    model = host.load_model(str(case.model), threads=threads, **options)
    if case.signature:
        signature = model.signatures[case.signature]
        return lambda: signature(**case.inputs)
    session, outputs = model.session, list(case.expected)
    return lambda: dict(zip(outputs, session.run(outputs, case.inputs), strict=True))


def open_tensorflow(case: Case, threads: int) -> Run:
    import tensorflow as tf
    from google.protobuf import text_format

    v1 = tf.compat.v1
    config = v1.ConfigProto(
        intra_op_parallelism_threads=threads, inter_op_parallelism_threads=threads
    )
    names = {key: tensor(key) for key in (*case.inputs, *case.expected)}
    inputs = outputs = names
    with tf.Graph().as_default():
        session = v1.Session(config=config)
        if case.model.is_dir():
            signatures = v1.saved_model.load(session, ["serve"], str(case.model)).signature_def
        elif case.model.suffix == ".pbtxt":
            tf.import_graph_def(text_format.Parse(case.model.read_text(), v1.GraphDef()), name="")
        else:
            tf.import_graph_def(v1.GraphDef.FromString(case.model.read_bytes()), name="")
    if case.signature:
        ends = signatures[case.signature].inputs, signatures[case.signature].outputs
        inputs, outputs = ({key: info.name for key, info in end.items()} for end in ends)
    fetches = {key: outputs[key] for key in case.expected}
    feeds = {inputs[key]: value for key, value in case.inputs.items()}
    return lambda: session.run(fetches, feeds)


def converted_to_onnx(case: Case) -> Path:
    """Converts each model once. A failure is kept too, since it can take minutes."""
    source = (case.for_onnx or case.model).resolve()
    version = f"{source} {source.stat().st_mtime_ns} {case.signature} {list(case.expected)}"
    path = CACHE / f"{hashlib.sha256(version.encode()).hexdigest()[:16]}.onnx"
    log = path.with_suffix(".log")
    if not (path.exists() or log.exists()):
        CACHE.mkdir(parents=True, exist_ok=True)
        if source.is_dir():
            reading = ["--saved-model", source, "--signature_def"]
            reading.append(case.signature or "serving_default")
        else:
            inputs, outputs = (",".join(map(tensor, end)) for end in (case.inputs, case.expected))
            reading = ["--graphdef", source, "--inputs", inputs, "--outputs", outputs]
        partial = path.with_suffix(".partial")
        command = [sys.executable, "-m", "tf2onnx.convert", *reading, "--opset", "17"]
        done = subprocess.run(
            [*command, "--output", partial],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=SECONDS_TO_CONVERT,
        )
        if done.returncode:
            log.write_bytes(done.stderr)
        else:
            partial.rename(path)
    if not path.exists():
        raise RuntimeError(f"tf2onnx failed; see {log}")
    return path


def by_key(keys: Arrays, ports: dict[str, Any]) -> dict[str, Any]:
    """A converted model's inputs or outputs, by the case's names for them."""
    if len(keys) == 1:
        (key,) = keys
        return {key: ports.get(key) or ports.get(tensor(key)) or next(iter(ports.values()))}
    return {key: ports[key if key in ports else tensor(key)] for key in keys}


def open_onnxruntime(case: Case, threads: int) -> Run:
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(
        converted_to_onnx(case), options, providers=["CPUExecutionProvider"]
    )
    inputs = by_key(case.inputs, {port.name: port.name for port in session.get_inputs()})
    outputs = by_key(case.expected, {port.name: port.name for port in session.get_outputs()})
    feeds, fetches = {inputs[key]: x for key, x in case.inputs.items()}, list(outputs.values())
    return lambda: dict(zip(outputs, session.run(fetches, feeds), strict=True))


def open_openvino(case: Case, threads: int) -> Run:
    import openvino

    core = openvino.Core()
    settings = {
        "INFERENCE_NUM_THREADS": threads,
        "INFERENCE_PRECISION_HINT": "f32",
        "PERFORMANCE_HINT": "LATENCY",
    }

    def positions(keys: Arrays, ports: list[Any]) -> dict[str, int]:
        named = {name: [i] for i, port in enumerate(ports) for name in port.names or {str(i)}}
        return {key: position for key, (position,) in by_key(keys, named).items()}

    def open_file(path: Path) -> Run:
        network = core.read_model(path)
        inputs = positions(case.inputs, network.inputs)
        outputs = positions(case.expected, network.outputs)
        feeds = {inputs[key]: x for key, x in case.inputs.items()}
        # It is faster with fixed shapes.
        network.reshape({i: openvino.PartialShape(x.shape) for i, x in feeds.items()})
        request = core.compile_model(network, "CPU", settings).create_infer_request()

        def run() -> Arrays:
            results = request.infer(feeds, share_inputs=True)
            return {key: results[position] for key, position in outputs.items()}

        return run

    try:
        return open_file(case.model)
    except RuntimeError:
        return open_file(converted_to_onnx(case))


ENGINES = {
    "tfhost": ("tfhost", open_tfhost),
    "TensorFlow": ("tensorflow", open_tensorflow),
    "With oneDNN": ("tensorflow", open_tensorflow),
    "ONNX Runtime": ("onnxruntime", open_onnxruntime),
    "OpenVINO": ("openvino", open_openvino),
}


class Server:
    def __init__(self, engine: str, threads: str, *plugin_dir: str) -> None:
        library, open_case = ENGINES[engine]
        began = time.perf_counter()
        importlib.import_module(library)
        self._import_seconds = time.perf_counter() - began
        self._open = lambda case: open_case(case, int(threads), *plugin_dir)

    def start(self, source: str, batch: int | None, limit: float) -> tuple[float, float, float]:
        """The seconds to import and load, those of the first call, and that call's error.

        The process ends if the call takes more than `limit` seconds, unless that is 0.
        """
        case = inference_cases.load(source, batch)
        began = time.perf_counter() - self._import_seconds
        self._run = self._open(case)
        loaded = time.perf_counter()
        signal.setitimer(signal.ITIMER_REAL, limit)
        results = self._run()
        signal.setitimer(signal.ITIMER_REAL, 0)
        return loaded - began, time.perf_counter() - loaded, case.error(results)

    def measure(self, seconds: float) -> list[float]:
        times, end = [], time.perf_counter() + seconds
        while (start := time.perf_counter()) < end or not times:
            self._run()
            times.append(time.perf_counter() - start)
        return times

    def serve(self, answers: TextIO) -> bool:
        """Until the case is stopped. False if the requests have ended instead."""
        # Unbuffered, so that no request is left behind in a child.
        with open(0, "rb", buffering=0, closefd=False) as requests:
            for line in requests:
                method, *arguments = json.loads(line)
                if method == "stop":
                    return True
                try:
                    answer = {"result": getattr(self, method)(*arguments)}
                except Exception as error:
                    answer = {"error": f"{type(error).__name__}: {error}"}
                print(json.dumps(answer), file=answers)
        return False


def main() -> None:
    # Libraries print to standard output too.
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    # Where this module cannot be imported, OpenVINO reports to a stub.
    sys.modules["openvino_telemetry"] = None
    server = Server(*sys.argv[1:])
    while True:
        if (child := os.fork()) == 0:
            os._exit(0 if server.serve(answers) else 1)
        code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        if code > 0:
            return
        ending = "it takes too long" if code == -signal.SIGALRM else f"it died of signal {-code}"
        print(json.dumps({"error": ending} if code else {"result": None}), file=answers)


if __name__ == "__main__":
    main()
