"""Runs the probes in one engine: run.py tensorflow|tfhost|isolated FOLDER.

FOLDER has libprobes.so, graph.pb and runs.pickle. Results join the probes' notes in $PROBE_LOG.
"""

import os
import pickle
import sys
from pathlib import Path

engine, folder = sys.argv[1], Path(sys.argv[2])

if engine == "tensorflow":
    os.environ["TF_PLUGGABLE_DEVICE_LIBRARY_PATH"] = str(folder / "libprobes.so")
    import tensorflow.compat.v1 as tf

    failure = tf.errors.OpError
    session = tf.Session(graph=tf.Graph(), config=tf.ConfigProto(intra_op_parallelism_threads=2))
    with session.graph.as_default():
        tf.import_graph_def(tf.GraphDef.FromString((folder / "graph.pb").read_bytes()), name="")
else:
    import tfhost

    failure = tfhost.errors.OpError
    host = tfhost.Host(folder, isolate=engine == "isolated")
    session = host.session(host.load_graph(folder / "graph.pb"), threads=2)


def note(line):
    with open(os.environ["PROBE_LOG"], "a") as log:
        print(line, file=log)


for topic, fetches, feeds in pickle.loads((folder / "runs.pickle").read_bytes()):
    note(f"# {topic}")
    try:
        note(f"{fetches} = {[result.tolist() for result in session.run(fetches, feeds)]}")
    except failure as error:
        note(f"{fetches} = {type(error).__name__}")
