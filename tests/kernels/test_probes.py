"""The same kernels get the same answers from tfhost and from TensorFlow."""

import importlib.util
import os
import pickle
import re
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest

from support import needs
from support.compile import LINK_FOR_TENSORFLOW, compile_plugin
from tfhost.abi import installed
from tfhost.abi.elf import SharedLibrary
from tfhost.graph import Graph, dtypes, make_constant, make_node, serialize_graph

FLOAT, INT = dtypes.float32, dtypes.int32
PROBES = Path(__file__).with_name("probes")
HEADERS = ["kernels", "kernels_experimental", "ops", "env", "tf_tstring", "tf_tensor", "tf_status"]
TOPICS = ["shapes", "attributes", "linker", "kernel defs", "files"]


@pytest.fixture(scope="module")
def include():
    found = importlib.util.find_spec("tensorflow") or needs.missing("needs TensorFlow")
    return Path(found.origin).with_name("include")


@pytest.mark.parametrize("header", HEADERS)
def test_the_runtime_has_every_function_of_tensorflows_header(include, header):
    code = re.sub(r"//.*", "", (include / f"tensorflow/c/{header}.h").read_text())
    names = re.findall(r"TF_CAPI_EXPORT[^;(]*\b(TF_\w+)\(", code)
    assert len(names) == code.count("TF_CAPI_EXPORT") > 0
    runtime = SharedLibrary.at(installed.REAL_RUNTIME)
    assert [name for name in names if not runtime.exports(name)] == []


def probing_graph():
    nodes = [
        make_node("Placeholder", "x", dtype="float32", shape=(2, None, 3)),
        make_node("Placeholder", "any", dtype="float32"),
        make_node("Placeholder", "root", dtype="string"),
        make_constant("one", np.int32(1)),
        make_node("ProbeShapes", "shapes", ["x", "any"], T=FLOAT),
        make_node("Rank", "rank", ["shapes"], T=FLOAT),
        make_node("ProbeAttributes", "attributes"),
        make_node("ProbeContext", "context", ["x", "one", "one"], N=2),
        make_node("ProbeTensors", "tensors"),
        make_node("ProbeLinker", "linker"),
        make_node("ProbeKernelDef", "for_any", T=FLOAT),
        make_node("ProbeKernelDef", "for_int32", T=INT),
        make_node("ProbeEnv", "files", ["root"]),
    ]
    return Graph.of(nodes)


def runs(folder):
    """Each run's topic, fetches and feeds."""
    x = np.ones((2, 1, 3), np.float32)
    return [
        ("shapes", ["rank:0"], {"x:0": x, "any:0": x}),
        ("attributes", ["attributes:0"], {}),
        ("context", ["context:0", "context:1"], {"x:0": x}),
        ("tensors", ["tensors:0"], {}),
        ("linker", ["linker:0"], {}),
        ("kernel defs", ["for_any:0", "for_int32:0"], {}),
        ("files", ["files:0"], {"root:0": bytes(folder / "files")}),
    ]


@pytest.fixture(scope="module")
def folder(tmp_path_factory, include):
    folder = tmp_path_factory.mktemp("probes")
    source = "".join(f'#include "{path}"\n' for path in sorted(PROBES.glob("*.cc")))
    flags = f"-I{include}", "-w", *LINK_FOR_TENSORFLOW
    compile_plugin(folder / "libprobes.so", source, flags=flags, cxx=True)
    (folder / "graph.pb").write_bytes(serialize_graph(probing_graph()))
    (folder / "runs.pickle").write_bytes(pickle.dumps(runs(folder)))
    (folder / "files").mkdir()
    return folder


def answers_in(engine, folder):
    log = folder / f"{engine}.log"
    command = [sys.executable, PROBES / "run.py", engine, folder]
    environment = os.environ | {"PROBE_LOG": str(log)}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=200)
    assert done.returncode == 0, done.stderr
    # TensorFlow infers shapes as it imports the graph, before the first run.
    answers, topic = defaultdict(list), "shapes"
    for line in log.read_text().splitlines():
        if line.startswith("# "):
            topic = line[2:]
        else:
            answers[topic].append(line)
    return answers


@pytest.fixture(scope="module")
def expected(folder):
    return answers_in("tensorflow", folder)


@pytest.fixture(scope="module", params=["tfhost", "isolated"])
def actual(request, folder):
    return answers_in(request.param, folder)


@pytest.mark.parametrize("topic", TOPICS)
def test_answers_are_tensorflows(expected, actual, topic):
    assert expected[topic]
    assert actual[topic] == expected[topic]
