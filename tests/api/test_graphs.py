"""Building and editing graphs, through public names only."""

import re
import subprocess
import sys

import numpy as np
import pytest

import tfhost
from support.compile import compile_plugin
from support.needs import ROOT
from tfhost.errors import AlreadyExistsError, InvalidArgumentError, NotFoundError

DIGITS = ROOT / "examples/digits/model.pb"


@pytest.fixture
def edit():
    edit = tfhost.Graph().edit()
    edit.add("Placeholder", "x", dtype="float32", shape=[None, 2])
    edit.constant("zero", 0)
    return edit


def test_the_manual(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    page = (ROOT / "docs/graphs.md").read_text()
    exec("\n".join(re.findall(r"^```python\n(.*?)^```", page, re.S | re.M)), {})
    assert capsys.readouterr().out.startswith(re.search(r"error\)  # (.*) \.\.\.", page)[1])


def test_the_exported_types_are_what_users_get(host):
    graph = host.load_graph(DIGITS)
    assert isinstance(graph, tfhost.Graph)
    assert isinstance(graph.nodes["pixels"], tfhost.Node)
    assert isinstance(host.session(graph), tfhost.Session)
    assert isinstance(host.load_model(DIGITS), tfhost.Model)
    assert isinstance(host.optimize(graph, verify=False), tfhost.OptimizeResult)


def test_the_exports_are_lazy():
    program = f"""import sys, tfhost
assert "importlib.metadata" not in sys.modules
tfhost.__version__, tfhost.gfile.GFile({__file__!r}).read()
assert not {{"numpy", "google.protobuf"}} & sys.modules.keys()
tfhost.Graph
assert "numpy" in sys.modules"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_lists_of_inputs_and_several_outputs(host, edit):
    joined = edit.add("ConcatV2", "joined", ["x", "x", "x", "zero"])
    split = edit.add("Split", "split", ["zero", joined], num_split=3)
    both = edit.add("IdentityN", "both", [split.output(2), "zero"], controls=[joined])
    assert (joined.attrs["N"], both.attrs["T"]) == (3, (tfhost.float32, tfhost.int32))
    assert both.controls == ("joined",)
    assert host.session(edit.finish()).run("both", {"x": [[1, 2]]}).tolist() == [[1, 2]]
    assert edit.update(joined, ["x", "x", "zero"]).attrs["N"] == 2
    assert edit.add("DynamicStitch", "stitch", ["zero", "zero", "x", "x"]).attrs["N"] == 2


def test_several_lists_need_their_lengths(edit):
    edit.constant("s", "a")
    edit.constant("i", [[0]], "int64")
    inputs = ["i", "s", "i", "s", "s", "s"]
    with pytest.raises(InvalidArgumentError, match="give N and sparse_types and dense_types"):
        edit.add("SparseCrossV2", "cross", inputs)
    node = edit.add("SparseCrossV2", "cross", inputs, N=1, sparse_types=["string"])
    assert node.attrs["dense_types"] == (tfhost.string, tfhost.string)
    assert edit.update(node).attrs == node.attrs


@pytest.mark.parametrize(
    ("value", "dtype", "expected"),
    [
        (1.5, None, np.float32(1.5)),
        ([1, 2], None, np.int32([1, 2])),
        (2**40, None, np.int64(2**40)),
        ([1, 2], np.float64, np.float64([1, 2])),
        (np.float16([1]), None, np.float16([1])),
        ([np.uint8([1]), np.uint8([2])], None, np.uint8([[1], [2]])),
        (tfhost.constant([1], "int8"), None, np.int8([1])),
        ([1], "qint8", np.int8([1])),
        (["é", b"\0"], None, np.array(["é".encode(), b"\0"], object)),
        (np.array(["a"]), None, np.array([b"a"], object)),
    ],
)
def test_constants_survive_a_save(host, edit, tmp_path, value, dtype, expected):
    edit.constant("c", value, dtype)
    host.save_graph(edit.finish(), tmp_path / "g.pb")
    result = host.session(host.load_graph(tmp_path / "g.pb")).run("c")
    np.testing.assert_array_equal(result, expected, strict=True)


def test_graphs_do_not_change_afterwards(host, edit):
    array = np.float32([1])
    edit.constant("c", array)
    graph = edit.finish()
    array[0] = 2
    edit.remove("c")
    assert host.session(graph).run("c") == [1]


@pytest.mark.parametrize(
    ("op", "inputs", "attrs", "message"),
    [
        ("Placeholder", [], {}, "'dtype' is missing"),
        ("Placeholder", [], {"dtype": "flaot"}, "'dtype': 'flaot' is not an element type"),
        ("Placeholder", [], {"dtype": None}, "'dtype': None is not an element type"),
        ("Placeholder", [], {"dtype": "int8", "shape": 3}, "'shape': expected a shape"),
        ("Placeholder", [], {"dtype": "int8", "shape": [2.5]}, "'shape': expected a shape"),
        ("Placeholder", [], {"dtype": "int8", "shape": ["a"]}, "'shape': expected a shape"),
        ("Placeholder", [], {"dtype": "int8", "shape": [-2]}, "'shape': expected a shape"),
        ("Const", [], {"value": [[1], [1, 2]]}, "'value': .*differ in length"),
        ("Const", [], {"value": 1.5, "dtype": "int32"}, "1.5 is not one"),
        ("Const", [], {"value": {}}, "cannot be made a tensor"),
        ("Const", [], {"value": 1, "dtype": "resource"}, "cannot be of type resource"),
        ("Unpack", ["x"], {"num": True}, "'num': expected a 64-bit integer"),
        ("Unpack", ["x"], {"num": 2**63}, "'num': expected a 64-bit integer"),
        ("Squeeze", ["x"], {"squeeze_dims": 1}, r"expected a list\(int\)"),
        ("MatMul", ["x", "x"], {"transpose_a": "no"}, "'transpose_a': expected .* bool"),
        ("BiasAdd", ["x", "x"], {"data_format": "nhwc"}, "one of: 'NHWC'"),
        ("LeakyRelu", ["x"], {"alfa": 1}, "did you mean 'alpha'"),
        ("Relu", ["x"], {"_hint": {}}, "cannot be an attribute's value"),
        ("Relu", ["x"], {"T": "float64"}, "'x' must be float64, not float32"),
        ("Relu", "x", {}, "inputs must be a list"),
        ("Mul", ["x", 2.0], {}, "add a value with `constant`"),
        ("Mul", ["x"], {}, r"inputs are \[x, y\], and it was given 1"),
        ("Mul", ["x", "zero"], {}, "'zero' must be float32, not int32"),
        ("Sqrt", ["zero"], {}, "'T' is int32, and must be one of"),
        ("AddN", [], {}, "'N' is 0"),
    ],
)
def test_bad_nodes(edit, op, inputs, attrs, message):
    with pytest.raises(InvalidArgumentError, match=rf"^node 'n' \({op}\): .*{message}"):
        edit.add(op, "n", inputs, **attrs)
    assert "n" not in edit.finish().nodes


def test_bad_names(edit):
    with pytest.raises(NotFoundError, match="did you mean 'MatMul'"):
        edit.add("Matmul", "n", ["x", "x"])
    with pytest.raises(NotFoundError, match="no node 'zeros'; did you mean 'zero'"):
        edit.add("Neg", "n", ["zeros"])
    with pytest.raises(NotFoundError, match="no x:1"):
        edit.add("Neg", "n", ["x:1"])
    with pytest.raises(NotFoundError, match="no function 'f'"):
        edit.add("PartitionedCall", "n", ["x"], Tout=["float32"], f="f")
    with pytest.raises(AlreadyExistsError, match="'x'"):
        edit.constant("x", 1)
    with pytest.raises(InvalidArgumentError, match="'a:0' cannot name a node"):
        edit.constant("a:0", 1)
    with pytest.raises(NotFoundError, match="no node 'nothing'"):
        edit.remove("x", "nothing")
    assert list(edit.finish().nodes) == ["x", "zero"]


def test_finish_checks_that_nodes_fit(edit):
    edit.add("Neg", "a", ["x"])
    edit.add("Neg", "b", ["a"])
    graph = edit.finish()

    edit = graph.edit()
    edit.remove("a")
    with pytest.raises(InvalidArgumentError, match=r"'b' .* input 'a', which is missing"):
        edit.finish()

    edit = graph.edit()
    edit.update("a", ["b"])
    with pytest.raises(InvalidArgumentError, match="cycle"):
        edit.finish()

    edit = graph.edit()
    edit.update("x", dtype="float64")
    with pytest.raises(InvalidArgumentError, match=r"'a' .* must be float32, not float64"):
        edit.finish()
    edit.update("a")
    edit.update("b")
    assert edit.finish().nodes["b"].attrs["T"] == tfhost.float64


def test_redirect_inserts_a_chain(host, edit):
    edit.add("Neg", "y", ["x"])
    square = edit.add("Square", "square", ["x"])
    edit.redirect("x", edit.add("AddV2", "sum", [square, "x"]))
    assert host.session(edit.finish()).run("y", {"x": [[2, 3]]}).tolist() == [[-6, -12]]


def test_a_loop(host, edit):
    def enter(name, value, **attrs):
        return edit.add("Enter", name, [edit.constant(f"{name}0", value)], frame_name="f", **attrs)

    start = enter("start", 1)
    merge = edit.add("Merge", "merge", [start, start])
    less = edit.add("Less", "less", [merge, enter("limit", 100, is_constant=True)])
    switch = edit.add("Switch", "switch", [merge, edit.add("LoopCond", "go", [less])])
    doubled = edit.add("AddV2", "doubled", [switch.output(1), "switch:1"])
    edit.update(merge, [start, edit.add("NextIteration", "next", [doubled])])
    edit.add("Exit", "end", [switch])
    assert host.session(edit.finish()).run("end") == 128


def test_a_plugins_op(edit, tmp_path):
    host = tfhost.Host()
    sources = (ROOT / "examples/scaled_square").glob("*.c")
    host.load_plugin(compile_plugin(tmp_path / "libsquare.so", *sources))
    edit.add("ScaledSquare", "y", ["x"])
    assert host.session(edit.finish()).run("y", {"x": [[1, 3]]}).tolist() == [[2, 18]]


def test_unknown_ops_can_be_edited_around(host, tmp_path):
    (tmp_path / "g.pbtxt").write_text('node { name: "m" op: "Mystery" }')
    edit = host.load_graph(tmp_path / "g.pbtxt").edit()
    edit.update("m", sizes=[1, 2], label="a")
    with pytest.raises(InvalidArgumentError, match="'T' is missing"):
        edit.add("Neg", "y", ["m"])
    edit.add("Neg", "y", ["m:3"], T="int32")
    host.save_graph(edit.finish(), tmp_path / "g.pb")
    assert host.load_graph(tmp_path / "g.pb").nodes["m"].attrs == {"sizes": (1, 2), "label": "a"}


def test_an_editor_in_a_pass(host, edit):
    class Bypass:
        name = "bypass"

        def run(self, graph, context):
            edit = graph.edit()
            edit.redirect("copy", "x")
            edit.remove("copy")
            return edit.finish()

    edit.add("Neg", "y", [edit.add("Identity", "copy", ["x"])])
    result = host.optimize(edit.finish(), outputs=["y"], passes=[Bypass()])
    assert result.report.verified
    assert "copy" not in result.graph.nodes


def test_an_edited_saved_model_runs_in_tensorflow(host, tf, tmp_path):
    module = tf.Module()
    module.scale = tf.Variable(3.0)
    serve = tf.function(lambda x: {"y": x * module.scale}).get_concrete_function(tf.TensorSpec([2]))
    tf.saved_model.save(module, str(tmp_path / "in"), signatures=serve)
    graph = host.load_graph(tmp_path / "in")

    edit = graph.edit()
    edit.redirect("serving_default_x", edit.add("Neg", "negated", ["serving_default_x"]))
    host.save_graph(edit.finish(), tmp_path / "out")
    loaded = tf.saved_model.load(str(tmp_path / "out"))
    result = loaded.signatures["serving_default"](x=tf.constant([1.0, 2.0]))
    assert result["y"].numpy().tolist() == [-3, -6]

    edit.remove("StatefulPartitionedCall")
    with pytest.raises(InvalidArgumentError, match="signatures or set-up need it"):
        edit.finish()


def test_tensorflow_is_not_told_stale_shapes(host, tf, tmp_path):
    with tf.Graph().as_default() as original:
        tf.negative(tf.abs(tf.compat.v1.placeholder(tf.float32, [2], "x")), "y")
    (tmp_path / "g.pb").write_bytes(original.as_graph_def(add_shapes=True).SerializeToString())
    edit = host.load_graph(tmp_path / "g.pb").edit()
    edit.update("x", shape=[5])
    host.save_graph(edit.finish(), tmp_path / "g.pb")
    with tf.Graph().as_default():
        edited = tf.compat.v1.GraphDef.FromString((tmp_path / "g.pb").read_bytes())
        (y,) = tf.import_graph_def(edited, return_elements=["y:0"])
    assert y.shape == [5]
