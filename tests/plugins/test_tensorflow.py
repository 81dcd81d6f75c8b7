"""The ABI against TensorFlow's own headers, libraries and loader."""

import importlib.util
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from support import needs
from support.compile import compile_plugin, posix_fs, strip_debug
from support.faulty import options_fs
from tfhost.abi import installed
from tfhost.abi.binding import find_symbol, open_library
from tfhost.abi.elf import SharedLibrary
from tfhost.abi.native import ffi
from tfhost.errors import PluginError
from tfhost.graph import Graph, Ref, make_constant
from tfhost.optimize.protocol import PassContext
from tfhost.plugins import PluginSet

FILESYSTEM_HEADER = "tensorflow/c/experimental/filesystem/filesystem_interface.h"
GRAPH_HEADER = "tensorflow/c/experimental/grappler/grappler.h"
TRANSACTION_SLOTS = [
    "start_transaction",
    "end_transaction",
    "add_to_transaction",
    "get_transaction_for_path",
    "get_or_start_transaction_for_path",
    "decode_transaction_token",
]
OUR_HEADERS = ["tfhost/filesystem.h", "tfhost/graph.h"]


def python_of(version):
    if version == "2.21":
        return needs.dependency("tensorflow-2.21") / "bin/python"
    package_of(version)
    return sys.executable


def package_of(version):
    if version == "2.21":
        return next(needs.dependency("tensorflow-2.21").glob("lib/*/site-packages/tensorflow"))
    spec = importlib.util.find_spec("tensorflow") or needs.missing("needs TensorFlow")
    return Path(spec.origin).parent


def run(python, code, *args, **environment):
    command = [python, "-c", code, *map(str, args)]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | environment)
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


def layout_expressions(version):
    """Every size, offset and constant that our filesystem and graph headers declare."""
    folder = Path(installed.INCLUDE_DIR, "tfhost")
    text = "".join(
        (folder / f"{name}.h").read_text()
        for name in ("status", "buffer", "file_statistics", "filesystem", "graph")
    )
    expressions = re.findall(r"#define ((?:TF|TP|GO)_\w+) ", text)
    for name in re.findall(r"^} (\w+);", text, re.MULTILINE):
        if name == "TF_TransactionToken":
            continue
        declared = ffi.typeof(name)
        expressions.append(f"sizeof({name})")
        if declared.kind == "enum":
            expressions += declared.relements
            continue
        for field, _ in declared.fields:
            expressions += [f"offsetof({name}, {field})", f"sizeof((({name}*)0)->{field})"]
    if version == "2.21":
        expressions += [f"offsetof(TF_FilesystemOps, {slot})" for slot in TRANSACTION_SLOTS]
    return expressions


def evaluate(output, headers, expressions, flags):
    includes = "".join(f"#include <{header}>\n" for header in headers)
    values = ", ".join(f"(long)({expression})" for expression in expressions)
    compile_plugin(output, f"{includes} long values[] = {{{values}}};", flags=flags, cxx=True)
    table = ffi.cast("long*", find_symbol(open_library(str(output)), "values"))
    return dict(zip(expressions, table[0 : len(expressions)], strict=True))


@pytest.mark.parametrize(("version", "table_size"), [("2.21", 264), ("2.22", 216)])
def test_every_size_and_offset_is_tensorflows(tmp_path, version, table_size):
    expressions = layout_expressions(version)
    include = f"-I{package_of(version)}/include"
    layout = f"-DTFHOST_FILESYSTEM_LAYOUT={version.replace('.', '')}"
    theirs = evaluate(
        tmp_path / "theirs.so", [FILESYSTEM_HEADER, GRAPH_HEADER], expressions, [include]
    )
    ours = evaluate(tmp_path / "ours.so", OUR_HEADERS, expressions, [layout])
    assert ours == theirs
    assert ours["sizeof(TF_FilesystemOps)"] == table_size
    assert len(ours) > 250


def link_flags(package, linked):
    libraries = [package / "libtensorflow_framework.so.2", package / "libtensorflow_cc.so.2"]
    return [f"-I{package}/include", *([*libraries, f"-Wl,-rpath,{package}"] if linked else [])]


@pytest.mark.parametrize("linked", [False, True])
@pytest.mark.parametrize("version", ["2.21", "2.22"])
def test_a_filesystem_built_with_tensorflows_headers(tmp_path, version, linked):
    flags = link_flags(package_of(version), linked)
    path = options_fs(tmp_path / "liboptions.so", FILESYSTEM_HEADER, flags)
    needed = [name.text for name in SharedLibrary.at(path).needed]
    assert ("libtensorflow_framework.so.2" in needed) == linked
    backend = PluginSet().open_filesystem(str(path), "options")
    backend.set_option("retries", 9)
    assert backend.get_options() == {"retries": 9, "ratio": 0.5, "region": "north"}


PASS_THAT_REPORTS_FETCHES = f"""
#include <{GRAPH_HEADER}>
#include <string>
void TF_InitGraph(TP_OptimizerRegistrationParams* params, TF_Status*) {{
  params->device_type = "CPU";
  params->optimizer->optimize_func = [](void*, const TF_Buffer*, const TF_GrapplerItem* item,
                                        TF_Buffer*, TF_Status* status) {{
    int count;
    size_t size;
    TF_GetFetchNodesListSize(item, &count, &size, status);
    TF_SetStatus(status, TF_UNKNOWN, ("fetches: " + std::to_string(count)).c_str());
  }};
}}
"""


@pytest.mark.parametrize(("version", "linked"), [("2.21", False), ("2.22", True)])
def test_a_pass_built_with_tensorflows_headers(tmp_path, version, linked):
    flags = link_flags(package_of(version), linked)
    compile_plugin(tmp_path / "libpass.so", PASS_THAT_REPORTS_FETCHES, flags=flags, cxx=True)
    (found,) = PluginSet([tmp_path]).passes()
    graph = Graph.of([make_constant("one", np.float32(1))])
    with pytest.raises(PluginError, match="fetches: 1"):
        found.run(graph, PassContext((Ref("one", 0),)))


USE_IN_TFHOST = """
import sys
from tfhost.plugins import PluginSet
def use(folder):
    fs = PluginSet([folder]).schemes()["demo"].open()
    try:
        fs.stat("demo:///absent")
    except FileNotFoundError:
        print("tfhost")
"""

USE_IN_TENSORFLOW = """
import tensorflow as tf
folder = sys.argv[1]
tf.experimental.register_filesystem_plugin(f"{folder}/libdemo.so")
root = f"demo://{folder}/data"
tf.io.gfile.makedirs(f"{root}/sub")
with tf.io.gfile.GFile(f"{root}/a", "w") as file:
    file.write("written")
tf.io.gfile.copy(f"{root}/a", f"{root}/sub/b")
tf.io.gfile.rename(f"{root}/sub/b", f"{root}/c")
assert sorted(tf.io.gfile.listdir(root)) == ["a", "c", "sub"]
print(tf.io.read_file(f"{root}/c").numpy().decode())
tf.io.gfile.rmtree(root)
assert not tf.io.gfile.exists(root)

v1 = tf.compat.v1
with v1.Session(graph=tf.Graph()) as session:
    x = v1.placeholder(tf.float32, [2])
    inner = tf.debugging.check_numerics(tf.math.log(x), "inner", name="inner")
    y = tf.debugging.check_numerics(tf.exp(inner), "outer", name="outer")
    metadata = v1.RunMetadata()
    options = v1.RunOptions(output_partition_graphs=True)
    assert list(session.run(y, {x: [0, 1]}, options, metadata)) == [0, 1]
nodes = metadata.partition_graphs[0].node
print(*[node.name for node in nodes if node.op == "CheckNumerics"])
"""


def test_our_examples_in_tensorflow_imported_between_uses_of_tfhost(tmp_path):
    posix_fs(tmp_path / "libdemo.so")
    posix_fs(tmp_path / "later/libdemo.so")
    graph_plugin = strip_debug(tmp_path / "graph/libstrip_debug.so")
    code = f"{USE_IN_TFHOST}use(sys.argv[1]){USE_IN_TENSORFLOW}use(folder); use(folder + '/later')"
    output = run(
        python_of("2.22"), code, tmp_path, TF_PLUGGABLE_DEVICE_LIBRARY_PATH=str(graph_plugin)
    )
    assert output == ["tfhost", "written", "outer", "tfhost", "tfhost"]


def test_tensorflow_imported_first(tmp_path):
    posix_fs(tmp_path / "libdemo.so")
    code = f"import tensorflow as tf{USE_IN_TFHOST}use(sys.argv[1]); print(int(tf.add(1, 2)))"
    assert run(python_of("2.22"), code, tmp_path) == ["tfhost", "3"]


def test_our_examples_in_tensorflow_2_21(tmp_path):
    posix_fs(tmp_path / "libdemo.so", flags=["-DTFHOST_FILESYSTEM_LAYOUT=221"])
    graph_plugin = strip_debug(tmp_path / "graph/libstrip_debug.so")
    code = f"import sys{USE_IN_TENSORFLOW}"
    output = run(
        python_of("2.21"), code, tmp_path, TF_PLUGGABLE_DEVICE_LIBRARY_PATH=str(graph_plugin)
    )
    assert output == ["written", "outer"]
