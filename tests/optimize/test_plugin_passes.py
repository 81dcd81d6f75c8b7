"""Compiled graph plugins in the optimizer."""

import dataclasses
import os
from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest

import tfhost
from support.builder import Builder, normal, ops
from support.cli import run_tfhost
from support.compile import compile_plugin, strip_debug
from support.faulty import faulty_pass
from tfhost import errors
from tfhost.errors import Code
from tfhost.graph import Graph, dtypes, serialize_graph
from tfhost.graph.protos.graph_pb2 import GraphDef, OpDef, OpInfo
from tfhost.graph.tensors import decode_shape, decode_tensor


def network():
    b = Builder()
    product = b.MatMul(b.input("x", (None, 4)), b.const(normal(4, 6), "weights"), name="product")
    halves = b.Split(1, b.Relu(b.Mul(product, b.Neg(2.0))), num_split=2, name="halves")
    body = b.body()
    b.call(body.define("f", body.Abs(body.argument("a"))), halves, name="y")
    return b.graph()


def swapping(path, old, new, fault=""):
    """Names in a serialized node follow their length, which keeps other text from matching."""
    return faulty_pass(path, fault, edit=f'replace(optimized, "\\4" "{old}", "\\4" "{new}")')


@pytest.fixture(scope="module", params=[False, True], ids=["in process", "isolated"])
def answers(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("asking")
    compile_plugin(folder / "libasking.so", Path(__file__).parent / "sources/asking_pass.c")
    host = tfhost.Host()
    host.save_graph(network(), folder / "model.pb")
    flags = ["--plugin-dir", folder, *["--isolate"] * request.param]
    flags += ["optimize", folder / "model.pb", "-o", folder / "out.pb", "--passes", "asking,asking"]
    files = {"ANSWERS": str(folder / "answers"), "BODY_ANSWERS": os.devnull}
    run_tfhost(*flags, "--no-verify", env=files)
    found = defaultdict(list)
    for line in (folder / "answers").read_text().splitlines():
        question, code, answer = line.split(" ")
        found[question].append((Code(int(code)), bytes.fromhex(answer)))
    return found


def test_graph_properties(answers):
    def described(question):
        assert all(code is Code.OK for code, _ in answers[question])
        return [OpInfo.TensorProperties.FromString(data) for _, data in answers[question]]

    def shapes(question):
        return [
            (dtypes.from_number(x.dtype).name, decode_shape(x.shape)) for x in described(question)
        ]

    assert shapes("input:product") == [("float32", (None, 4)), ("float32", (4, 6))]
    assert shapes("input:halves") == [("int32", ()), ("float32", (None, 6))]
    assert shapes("output:halves") == 2 * shapes("output:y") == 2 * [("float32", (None, 3))]
    assert shapes("output:absent") == shapes("input:weights") == []

    x, weights = described("input:product")
    np.testing.assert_array_equal(decode_tensor(weights.value), normal(4, 6))
    assert not x.HasField("value")
    assert not described("output:weights")[0].HasField("value")
    assert answers["outlived:"] == [(Code.FAILED_PRECONDITION, b"")]


def test_op_and_function_look_ups(answers):
    matmul, function = (OpDef.FromString(answers[f"op:{name}"][0][1]) for name in ("MatMul", "f"))
    assert [arg.name for arg in matmul.input_arg] == ["a", "b"]
    assert "transpose_a" in [attr.name for attr in matmul.attr]
    assert (function.name, function.input_arg[0].name) == ("f", "a")
    assert answers["op:Absent"] == [(Code.NOT_FOUND, b"")]
    assert answers["stateful:MatMul"] == [(Code.OK, b"\0")]
    assert answers["stateful:RandomUniform"] == [(Code.OK, b"\1")]


def test_a_plugin_sees_placed_nodes_with_every_attribute(answers):
    nodes = {node.name: node for node in GraphDef.FromString(answers["graph:"][0][1]).node}
    assert all("CPU" in node.device for node in nodes.values())
    assert "transpose_a" in nodes["product"].attr


def test_devices_and_defaults_are_as_they_were_afterwards(tmp_path):
    strip_debug(tmp_path / "libstrip_debug.so")
    b = Builder()
    b.Sum(b.StopGradient(b.input("x", (3,)), name="stop"), 0, name="y", device="/cpu:0")
    graph = tfhost.Host(tmp_path).optimize(b.graph(), passes=["strip_debug"]).graph
    b.nodes["stop"] = dataclasses.replace(b.nodes["stop"], op="Identity")
    assert serialize_graph(graph) == serialize_graph(b.graph())


def test_plugins_run_last_in_the_order_of_their_directories_and_names(tmp_path):
    for path in ("first/libz.so", "second/liba.so", "second/libb.so", "second/libz.so"):
        faulty_pass(tmp_path / path)
    host = tfhost.Host([tmp_path / "first", tmp_path / "second"])
    report = host.optimize(network()).report
    assert [each.name for each in report.passes][-5:] == ["branches", "z", "a", "b", "z+"]


def test_a_plugin_runs_only_if_its_device_type_is_in_use(tmp_path):
    faulty_pass(tmp_path / "libgpu.so", 'params->device_type = "GPU"')
    host, graph = tfhost.Host(tmp_path), network()
    placed = dataclasses.replace(graph.nodes["product"], device="/device:GPU:0")
    on_gpu = Graph({**graph.nodes, "product": placed}, graph.functions)
    last = [host.optimize(each).report.passes[-1].name for each in (graph, on_gpu)]
    assert last == ["branches", "gpu"]


def test_a_plugin_turns_built_in_passes_off(tmp_path):
    configs = "params->optimizer_configs"
    faulty_pass(tmp_path / "liboff.so", f"{configs}->constant_folding = TF_TriState_Off")
    faulty_pass(tmp_path / "libon.so", f"{configs}->constant_folding = TF_TriState_On")
    host = tfhost.Host(tmp_path)
    with pytest.warns(errors.TfhostWarning, match="plugin 'off' .* turns off: constants"):
        assert "Neg" in ops(host.optimize(network()).graph)
    assert "Neg" in ops(host.optimize(network(), passes=["on"]).graph)


@pytest.mark.parametrize(
    ("edit", "problem"),
    [
        ("optimized->length = 0", "it is empty"),
        ("optimized->length = 40", "no valid GraphDef"),
        ('replace(optimized, "\\n\\1y", "\\n\\1z")', "preserved node 'y' is gone"),
        ('replace(optimized, "\\32\\1x", "\\32\\1q")', "'q', which is missing"),
        ('replace(optimized, "\\32\\1x", "\\32\\1y")', "cycle outside a loop"),
        ('TF_SetStatus(status, TF_INTERNAL, "out of ideas")', "INTERNAL: out of ideas"),
    ],
)
def test_an_invalid_result_names_the_plugin(tmp_path, edit, problem):
    faulty_pass(tmp_path / "libbroken.so", edit=edit)
    with pytest.raises(errors.PluginError, match=f"libbroken.so.*{problem}"):
        tfhost.Host(tmp_path).optimize(network(), verify=False)


def test_a_plugin_that_changes_results_is_named_and_nothing_is_written(host, tmp_path):
    faulty_pass(tmp_path / "plugins/libinnocent.so")
    swapping(tmp_path / "plugins/libguilty.so", "Relu", "Tanh")
    host.save_graph(network(), tmp_path / "model.pb")
    flags = ["optimize", tmp_path / "model.pb", "-o", tmp_path / "out.pb"]
    done = run_tfhost("--plugin-dir", tmp_path / "plugins", *flags, status=1)
    assert "the plugin 'guilty'" in done.stderr
    assert "innocent" not in done.stderr
    assert not (tmp_path / "out.pb").exists()


def test_a_plugin_that_adds_foreign_ops_is_kept_only_if_it_was_asked_for(tmp_path, monkeypatch):
    off = "params->optimizer_configs->constant_folding = TF_TriState_Off"
    swapping(tmp_path / "tfhost/plugins/libvendor.so", "Relu", "Fast", off)
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    with pytest.warns(errors.TfhostWarning, match=r"'vendor' .* is left out.*\(Fast\)"):
        result = tfhost.Host().optimize(network())
    assert not ops(result.graph).keys() & {"Fast", "Neg"}
    assert result.report.verified

    given = tfhost.Host(tmp_path / "tfhost/plugins")
    for host, passes in ((tfhost.Host(), ["vendor"]), (given, None)):
        with pytest.warns(errors.TfhostWarning) as caught:
            result = host.optimize(network(), passes=passes)
        assert "Fast" in ops(result.graph)
        assert not result.report.verified
        assert any("TensorFlow lacks (Fast)" in str(each.message) for each in caught)
