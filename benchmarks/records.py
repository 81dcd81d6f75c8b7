"""`tfhost batch --records` on 100,000 and 1,000,000 rows, beside TensorFlow with tf.data.

    python benchmarks/records.py CASE [--rows N] [--formats NAME...] [--data DIR]

CASE is the folder of a model that takes tf.Examples, as docs/architecture.md describes. Its inputs
are repeated to make the files. Each time is of a whole process that writes JSON Lines, and the
outputs are checked.
"""

import argparse
import csv
import io
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

FORMATS = ["tfrecord", "csv", "jsonl", "parquet"]
# A child's resource usage would count the memory of the process that started it.
PEAK = """
import atexit, re
atexit.register(lambda: print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]))
"""
TFHOST = "from tfhost.cli import main; main()"
# TensorFlow has no op that packs columns into tf.Examples, so it reads only TFRecord files.
TENSORFLOW = """
import sys, time
import tensorflow as tf
model, source, target = sys.argv[1:]
loaded = tf.saved_model.load(model)
serve = loaded.signatures["serving_default"]
start = time.perf_counter()
with open(target, "w") as file:
    for outputs in tf.data.TFRecordDataset(source).batch(1024).map(serve).prefetch(2):
        ((name, values),) = outputs.items()
        file.write("".join([f'{{"{name}": {row}}}\\n' for row in values.numpy().tolist()]))
print(time.perf_counter() - start)
"""


def write_rows(path, records, rows):
    import pyarrow as pa
    import pyarrow.parquet

    from tfhost import tfrecord
    from tfhost.graph.protos.example_pb2 import Example

    features = [Example.FromString(record).features.feature for record in records]
    lists = {
        name: [getattr(f[name], f[name].WhichOneof("kind") or "bytes_list").value for f in features]
        for name in features[0]
    }
    columns = {}
    for name, column in lists.items():
        cells = [[x.decode() if isinstance(x, bytes) else x for x in cell] for cell in column]
        columns[name] = [cell[0] for cell in cells] if set(map(len, cells)) == {1} else cells
    table, header = pa.table(columns), b""
    if path.suffix == ".parquet":
        return pyarrow.parquet.write_table(table.take(np.arange(rows) % len(records)), path)
    if path.suffix == ".tfrecord":
        with tfrecord.Writer(path) as writer:
            for record in records:
                writer.write(record)
        framed = io.BytesIO(path.read_bytes())
        lines = [framed.read(len(record) + 16) for record in records]
    elif path.suffix == ".jsonl":
        lines = [json.dumps(row).encode() + b"\n" for row in table.to_pylist()]
    else:
        text = io.StringIO()
        cells = [
            [json.dumps(x) if isinstance(x, list) else x for x in row.values()]
            for row in table.to_pylist()
        ]
        csv.writer(text).writerows([list(columns), *cells])
        header, *lines = text.getvalue().encode().splitlines(keepends=True)
    with path.open("wb") as file:
        file.write(header)
        for start in range(0, rows, len(lines)):
            file.write(b"".join(lines[: rows - start]))
    return None


def measure(program, arguments, target, rows, expected):
    """Seconds, peak MB, and what else the program printed."""
    environment = os.environ | {"TF_CPP_MIN_LOG_LEVEL": "3", "TF_ENABLE_ONEDNN_OPTS": "1"}
    start = time.perf_counter()
    command = [sys.executable, "-c", PEAK + program, *arguments]
    *printed, peak = subprocess.check_output(command, text=True, env=environment).splitlines()
    seconds = time.perf_counter() - start
    ((name, values),) = expected.items()
    lines = target.read_text().splitlines()
    assert len(lines) == rows
    checked = np.arange(0, rows, 97)
    actual = [json.loads(lines[row])[name] for row in checked]
    np.testing.assert_allclose(actual, values[checked % len(values)], atol=1e-5)
    target.unlink()
    return seconds, int(peak) / 1024, printed


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("case", type=Path)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--formats", nargs="+", choices=FORMATS, default=FORMATS)
    parser.add_argument("--data", type=Path, help="Keep the generated files here, and reuse them.")
    options = parser.parse_args()
    model, expected = options.case / "saved_model", dict(np.load(options.case / "expected.npz"))
    (records,) = [each.tolist() for each in np.load(options.case / "inputs.npz").values()]

    with tempfile.TemporaryDirectory() as name:
        out, data = Path(name, "out"), options.data or Path(name)

        def source(kind, rows):
            if not (path := data / f"{rows}.{kind}").exists():
                write_rows(path, records, rows)
            return path

        def ours(kind, rows):
            arguments = ["batch", model, "--records", "--inputs", source(kind, rows), "-o", out]
            return measure(TFHOST, arguments, out / f"{rows}.{kind}.jsonl", rows, expected)

        target = Path(name, "tensorflow.jsonl")
        arguments = model, source("tfrecord", options.rows), target
        peer, peer_memory, (loop,) = measure(TENSORFLOW, arguments, target, options.rows, expected)
        print(f"TensorFlow, tfrecord: {peer:.1f} s, {peer_memory:.0f} MB")
        print(f"  {float(loop):.1f} s of that in its loop, after importing and loading")
        for kind in options.formats:
            few, few_memory, _ = ours(kind, options.rows // 10)
            many, memory, _ = ours(kind, options.rows)
            print(f"tfhost, {kind}: {many:.1f} s, {memory:.0f} MB")
            print(f"  {many / peer:.2f}x TensorFlow's time (target: at most 1x)")
            print(f"  {many / few:.1f}x the time of a tenth of the rows (target: at most 11x)")
            print(f"  {memory / few_memory:.2f}x their memory (target: the same)", flush=True)


if __name__ == "__main__":
    main()
