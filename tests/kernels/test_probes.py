"""The same kernels get the same answers from tfhost and from TensorFlow."""

import dataclasses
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
from support.builder import Builder
from support.compile import LINK_FOR_TENSORFLOW, compile_plugin
from tfhost.abi import installed
from tfhost.abi.elf import SharedLibrary
from tfhost.graph import Graph, Ref, dtypes, make_constant, make_node, serialize_graph

FLOAT, INT = dtypes.float32, dtypes.int32
PROBES = Path(__file__).with_name("probes")
HEADERS = ["kernels", "kernels_experimental", "ops", "env", "tf_tstring", "tf_tensor", "tf_status"]
TOPICS = ["shapes", "attributes", "context", "tensors", "linker", "kernel defs", "files"]
TOPICS += ["resources", "references", "temporaries", "session", "loops"]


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
    loop, functions = loop_nodes()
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
    return Graph.of([*nodes, *variable_nodes(), *loop], functions)


def variable_nodes():
    yield make_node("Placeholder", "value", dtype="float32")
    yield make_node("VarHandleOp", "v", dtype="float32", shape=(2,), shared_name="v")
    yield make_node("ReadVariableOp", "read", ["v"], dtype="float32")
    for op in ("Assign", "Update", "Descend", "SparseDescend"):
        yield make_node(
            f"Probe{op}", op, ["v", "value"], controls=[] if op == "Assign" else ["read"]
        )
        yield make_node("ReadVariableOp", f"after_{op}", ["v"], controls=[op], dtype="float32")
    yield make_node("ProbeSession", "session", ["v"])
    yield make_node("VariableV2", "r", dtype="float32", shape=(2,))
    yield make_node("ProbeRefAssign", "RefAssign", ["r", "value"])
    yield make_node("ProbeRefDescend", "RefDescend", ["r", "value"])
    yield make_node("AssignAdd", "stock_add", ["RefDescend", "r"], T="float32")
    yield make_node("ProbeTemporary", "temporary")
    yield make_node("AssignAdd", "added", ["temporary", "value"], T="float32")
    yield make_node("ProbeDestroy", "destroyed", ["added"])


def loop_nodes():
    """Three iterations around a probe, and their functions."""
    b = Builder()
    condition, body = b.body(), b.body()
    count, _ = condition.argument("i", "int32"), condition.argument("x")
    condition.define("loop_condition", condition.Less(count, 3))
    count, value = body.argument("i", "int32"), body.argument("x")
    probe = body.add(make_node("ProbeIteration", "probe", [value]))
    body.nodes["probe"] = dataclasses.replace(body.nodes["probe"], output_names=("y:0",))
    body.types[probe] = FLOAT
    body.define("loop_body", body.AddV2(count, 1), probe)
    # TensorFlow's frames are those of the TF1 loop that it makes of a While with this attribute.
    options = {"cond": "loop_condition", "body": "loop_body", "_lower_using_switch_merge": True}
    b.While([0, 1.0], name="loop", **options)
    b.Identity(Ref("loop", 1), name="looped")
    return b.nodes.values(), b.functions.values()


def runs(folder):
    """Each run's topic, fetches and feeds."""
    x = np.ones((2, 1, 3), np.float32)
    pair, triple = {"value:0": [1.0, 2.0]}, {"value:0": [1.0, 2.0, 3.0]}
    return [
        ("shapes", ["rank:0"], {"x:0": x, "any:0": x}),
        ("attributes", ["attributes:0"], {}),
        ("context", ["context:0", "context:1"], {"x:0": x}),
        ("tensors", ["tensors:0"], {}),
        ("linker", ["linker:0"], {}),
        ("kernel defs", ["for_any:0", "for_int32:0"], {}),
        ("files", ["files:0"], {"root:0": bytes(folder / "files")}),
        ("resources", ["after_Assign:0"], pair),
        ("resources", ["read:0", "after_Update:0"], pair),
        ("resources", ["read:0", "after_Descend:0"], pair),
        ("resources", ["read:0", "after_SparseDescend:0"], pair),
        ("resources", ["after_Assign:0"], triple),
        ("resources", ["after_Update:0"], triple),
        ("resources", ["read:0"], {}),
        ("references", ["RefAssign:0"], pair),
        ("references", ["RefAssign:0"], triple),
        ("references", ["RefDescend:0"], {"value:0": [0.5, 0.25]}),
        ("references", ["stock_add:0"], pair),
        *[("temporaries", ["destroyed:0"], pair)] * 2,
        ("session", ["session:0"], {}),
        ("loops", ["looped:0"], {}),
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
