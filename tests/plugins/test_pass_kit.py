"""The C++ kit for passes, with the protobuf library as its oracle."""

import ctypes
import random

import numpy as np
import pytest
from google.protobuf import text_format

from support.compile import compile_plugin
from support.faulty import SOURCES
from tfhost.graph import Graph, make_constant, parse_graph, serialize_graph
from tfhost.graph.protos.graph_pb2 import GraphDef

GRAPH = """
node { name: "x" op: "Placeholder" device: "/cpu:0" experimental_type { type_id: TFT_TENSOR } }
node { name: "skipped" op: "Identity" input: "x:1" }
node { name: "awaited" op: "Identity" input: "skipped" }
node { name: "fetched" op: "Identity" input: "x" }
node { name: "sum" op: "AddN" input: ["skipped", "skipped", "awaited", "^awaited"] }
library {
  function {
    signature { name: "f" input_arg { name: "a" } output_arg { name: "b" } }
    node_def { name: "skipped" op: "Identity" input: "a" }
    node_def { name: "split" op: "Split" input: "skipped:output:0" }
    node_def { name: "last" op: "Identity" input: "split:output:1" }
    ret { key: "b" value: "last:output:0" }
    attr { key: "_noinline" value { b: true } }
  }
  gradient { function_name: "f" gradient_func: "g" }
}
versions { producer: 1234 }
"""


@pytest.fixture(scope="module")
def edit(tmp_path_factory):
    path = tmp_path_factory.mktemp("kit") / "libprobe.so"
    flags = ["-Wall", "-Wextra", "-Werror", "-D_GLIBCXX_ASSERTIONS"]
    function = ctypes.CDLL(compile_plugin(path, SOURCES / "kit_probe.cc", flags=flags)).edit
    function.restype = ctypes.c_long

    def call(action, data):
        result = ctypes.c_void_p()
        size = function(action.encode(), data, ctypes.c_long(len(data)), ctypes.byref(result))
        text = ctypes.string_at(result, abs(size))
        if size < 0:
            raise ValueError(text)
        return text

    return call


def proto(text):
    return text_format.Parse(text, GraphDef())


def test_unknown_fields_survive(edit):
    graph = proto(GRAPH)
    unknown = b"\xf8\x07\x05" + b"\x82\x08\x03abc" + b"\x8d\x08four" + b"\x91\x08eight..."
    function = graph.library.function[0]
    for message in (graph, graph.node[1], graph.library, function, function.node_def[0]):
        message.MergeFromString(unknown)
    graph.node[0].attr["new_kind"].MergeFromString(unknown)
    result = edit("copy", graph.SerializeToString())
    assert result.count(unknown) == 6
    assert GraphDef.FromString(result) == graph


def test_edits_follow_consumers_in_graphs_and_functions(edit):
    result = GraphDef.FromString(edit("bypass", proto(GRAPH).SerializeToString()))
    assert {node.name: node.input for node in result.node} == {
        "x": [],
        "awaited": ["x:1"],
        "fetched": ["x"],
        "sum": ["x:1", "x:1", "x:1", "^awaited"],
    }
    (function,) = result.library.function
    assert {node.name: node.input for node in function.node_def}["split"] == ["a"]
    assert "skipped" not in [node.name for node in function.node_def]
    assert function.ret == {"b": "split:output:1"}


def test_every_kind_of_attribute_is_read_and_written(edit):
    values = ['s: "a\\0b"', 's: ""', "i: -3", "i: 0", "f: 0.25", "b: false", "type: DT_HALF"]
    values += ["shape { dim { size: -1 } dim { size: 2 } }", "shape { unknown_rank: true }"]
    values += ["shape {}", "tensor { dtype: DT_HALF half_val: 7 }", 'func { name: "f" }']
    values += [f"list {{ {value} {value} }}" for value in values]
    attrs = "".join(f'attr {{ key: "a{n}" value {{ {v} }} }}' for n, v in enumerate(values))
    graph = proto(f'node {{ name: "n" op: "Op" {attrs} }}')
    assert GraphDef.FromString(edit("values", graph.SerializeToString())) == graph


def test_constants_are_read_in_each_encoding(edit):
    names = ["float32", "float64", "bool", *(f"{s}int{n}" for s in ("", "u") for n in (8, 16, 32))]
    arrays = [np.array([[-1, 0, 3]]).astype(name) for name in [*names, "int64", "uint64"]]
    arrays += [np.array([b"a\0", b""], object), np.zeros((0, 2), np.float32), np.array(-1.5)]
    nodes = [make_constant(f"c{n}", array) for n, array in enumerate(arrays)]
    data = serialize_graph(Graph.of(nodes))
    for tensor, expected in [
        ("DT_FLOAT float_val: [1, 2]", np.float32([1, 2, 2])),
        ("DT_INT8 int_val: -2", np.int8([-2, -2, -2])),
        ("DT_INT64", np.int64([0, 0, 0])),
        (r'DT_STRING tensor_content: "\1\0\2abc"', np.array([b"a", b"", b"bc"], object)),
    ]:
        value = f"tensor {{ dtype: {tensor} tensor_shape {{ dim {{ size: 3 }} }} }}"
        node = f'name: "c{len(arrays)}" op: "Const" attr {{ key: "value" value {{ {value} }} }}'
        data += proto(f"node {{ {node} }}").SerializeToString()
        arrays.append(expected)
    result = parse_graph(edit("values", data))
    for node, expected in zip(result.nodes.values(), arrays, strict=True):
        np.testing.assert_array_equal(node.attrs["value"], expected, strict=True)


def test_damaged_bytes_are_an_error_and_never_a_crash(edit):
    data, generator, refused = proto(GRAPH).SerializeToString(), random.Random(0), 0
    with pytest.raises(ValueError, match="ends inside a field"):
        edit("copy", data[:-1])
    with pytest.raises(ValueError, match="two nodes are named x"):
        edit("copy", data + data)
    for _ in range(500):
        damaged = bytearray(data)
        damaged[generator.randrange(len(data))] = generator.randrange(256)
        try:
            edit("values", bytes(damaged))
        except ValueError:
            refused += 1
    assert 50 < refused < 500
