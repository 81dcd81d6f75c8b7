"""Freezing, and what becomes of tables, assets, mutable state and signatures."""

import contextlib
import shutil

import numpy as np
import pytest

from support.builder import Builder, normal, ops, run_in_tensorflow
from support.oracle import assert_matches
from tfhost import errors
from tfhost.execute import Session
from tfhost.graph import Ref
from tfhost.optimize import PassContext
from tfhost.optimize.pipeline import simplify

X = normal(2, 3)


@pytest.fixture(scope="module")
def exported(tf, tmp_path_factory):
    """A SavedModel with a signature for each way to use state."""
    folder = tmp_path_factory.mktemp("exported")
    (folder / "words.txt").write_text("zero\none\ntwo\n")
    root = tf.Module()
    root.weights, root.scale = tf.Variable(normal(3, 3)), tf.Variable(normal(3))
    root.embedding, root.calls = tf.Variable(normal(4, 3)), tf.Variable(10.0)
    lines = tf.lookup.TextFileIndex
    root.words = tf.lookup.StaticHashTable(
        tf.lookup.TextFileInitializer(
            str(folder / "words.txt"), tf.string, lines.WHOLE_LINE, tf.int64, lines.LINE_NUMBER
        ),
        3,
    )
    root.memory = tf.lookup.experimental.MutableHashTable(tf.int64, tf.float32, -1.0)
    root.memory.insert(tf.constant([1], tf.int64), [7.0])

    @tf.function
    def layer(x):
        return tf.tanh(x @ root.weights * root.scale)

    def plain(x):
        return {"y": layer(layer(x)), "x": x, "weights": root.weights + 0}

    def flow(x):
        for _ in tf.range(tf.shape(x)[0]):
            x = layer(x) if tf.reduce_sum(x) > 0 else x + tf.gather(root.embedding, 1)
        return {"y": x}

    def counting(x):
        for _ in tf.range(2):
            root.calls.assign_add(1.0)
        return {"y": layer(x) + root.calls}

    def text(x):
        return {"y": tf.gather(root.embedding, root.words.lookup(x))}

    def remembering(x):
        return {"y": root.memory.lookup(tf.constant([1], tf.int64)) + layer(x)}

    def traced(function, shape=(None, 3), dtype=tf.float32):
        return tf.function(function).get_concrete_function(tf.TensorSpec(shape, dtype, "input"))

    signatures = {f.__name__: traced(f) for f in (plain, flow, counting, remembering)}
    signatures["text"] = traced(text, (None,), tf.string)
    tf.saved_model.save(root, str(folder / "model"), signatures)
    return folder / "model"


def three_calls(tf, model, signature):
    value = tf.constant(["two", "unknown", "one"] if signature == "text" else X)
    results = [model.signatures[signature](input=value) for _ in range(3)]
    return [np.asarray(result[key]) for result in results for key in sorted(result)]


def check_saved(tf, host, original, result, signatures, tmp_path):
    """The original's folder is not needed afterwards, since a copy of it is optimized."""
    host.save_graph(result.graph, tmp_path / "small")
    shutil.rmtree(tmp_path / "copy", ignore_errors=True)
    expected = {name: three_calls(tf, host.load_model(original), name) for name in signatures}
    for load in (host.load_model, tf.saved_model.load):
        loaded = load(str(tmp_path / "small"))
        assert sorted(loaded.signatures) == sorted(signatures)
        for name in signatures:
            for pair in zip(three_calls(tf, loaded, name), expected[name], strict=True):
                assert_matches(*pair)


def load_copy(host, exported, tmp_path):
    return host.load_graph(shutil.copytree(exported, tmp_path / "copy"))


@pytest.mark.parametrize(
    ("signature", "variables"), [("plain", 0), ("flow", 0), ("text", 0), ("counting", 1)]
)
def test_only_variables_that_are_written_stay(tf, host, exported, signature, variables, tmp_path):
    inputs = {"input": ["one", "two"] if signature == "text" else X}
    graph = load_copy(host, exported, tmp_path)
    result = host.optimize(graph, signature=signature, inputs=inputs)
    # One more holds the path of the asset, which the initialiser assigns.
    assert ops(result.graph)["VarHandleOp"] == variables + 1
    assert result.model.restore is None
    check_saved(tf, host, exported, result, [signature], tmp_path)


@pytest.mark.filterwarnings("ignore:cannot verify")
def test_a_table_in_the_checkpoint_keeps_the_checkpoint(tf, host, exported, tmp_path):
    with pytest.warns(errors.TfhostWarning, match="not frozen: .*MutableHashTable.*checkpoint"):
        result = host.optimize(load_copy(host, exported, tmp_path))
    signatures = ["plain", "flow", "text", "counting", "remembering"]
    check_saved(tf, host, exported, result, signatures, tmp_path)


@pytest.mark.filterwarnings("ignore:cannot verify")
def test_without_freezing_the_checkpoint_is_kept(tf, host, exported, tmp_path):
    graph = load_copy(host, exported, tmp_path)
    result = host.optimize(graph, signature="flow", passes=["prune", "inline", "identities"])
    assert result.model.restore
    check_saved(tf, host, exported, result, ["flow"], tmp_path)


@pytest.mark.filterwarnings("ignore:cannot verify")
@pytest.mark.parametrize("signature", ["plain", "flow"])
def test_a_graph_def_has_nodes_named_by_the_keys(host, exported, signature):
    expected = host.load_model(exported).signatures[signature](input=X)
    graph = host.optimize(host.load_graph(exported), signature=signature, graph_def=True).graph
    assert "HashTableV2" not in ops(graph)
    for key, actual in zip(expected, run_in_tensorflow(graph, expected, {"input": X}), strict=True):
        assert_matches(actual, expected[key])


@pytest.mark.filterwarnings("ignore:the model's variables")
@pytest.mark.parametrize("signature", ["text", "counting", "remembering"])
def test_a_graph_def_is_refused_for_tables_and_mutable_state(host, exported, signature):
    with pytest.raises(errors.FailedPreconditionError, match="save it as a SavedModel"):
        host.optimize(host.load_graph(exported), signature=signature, graph_def=True)


def test_a_signature_input_can_be_given_a_shape(host, exported):
    options = {"signature": "flow", "cuts": {"input": [2, None]}, "inputs": {"input": X}}
    result = host.optimize(host.load_graph(exported), **options)
    assert result.model.signature().inputs["input"].shape == (2, 3)
    assert "Shape" not in ops(result.graph)


@contextlib.contextmanager
def saving_tf1_model(tf, path):
    """Yields the input, and a dict for the outputs."""
    v1, outputs = tf.compat.v1, {}
    v1.disable_control_flow_v2()
    try:
        with tf.Graph().as_default(), v1.Session() as session:
            x = v1.placeholder(tf.float32, (None, 3))
            yield x, outputs
            session.run(v1.global_variables_initializer())
            v1.saved_model.simple_save(session, str(path), {"input": x}, outputs)
    finally:
        v1.enable_control_flow_v2()


@pytest.mark.parametrize("use_resource", [False, True])
def test_tf1_variables_in_branches_and_loops(tf, host, use_resource, tmp_path):
    with saving_tf1_model(tf, tmp_path / "v1") as (x, outputs):
        weights = tf.compat.v1.Variable(normal(3, 3), use_resource=use_resource)
        calls = tf.compat.v1.Variable(1.0, use_resource=use_resource)

        def step(i, x):
            return i + 1, tf.cond(i > 0, lambda: x @ weights, lambda: x + tf.gather(weights, i))

        outputs["y"] = tf.while_loop(lambda i, _: i < 3, step, [0, x])[1] + calls.assign_add(1.0)
    result = host.optimize(host.load_graph(tmp_path / "v1"))
    assert ops(result.graph)["VarHandleOp" if use_resource else "VariableV2"] == 1
    assert result.report.verified
    check_saved(tf, host, tmp_path / "v1", result, ["serving_default"], tmp_path)


@pytest.mark.parametrize("use_resource", [False, True])
def test_a_variable_that_only_training_writes_is_frozen(tf, host, use_resource, tmp_path):
    with saving_tf1_model(tf, tmp_path / "v1") as (x, outputs):
        # It has the name that the output will need.
        mean = tf.compat.v1.Variable(normal(3), use_resource=use_resource, name="y")
        training = tf.compat.v1.placeholder_with_default(False, ())
        outputs["y"] = tf.cond(training, lambda: x - mean.assign_add(x[0]), lambda: x - mean)
    result = host.optimize(host.load_graph(tmp_path / "v1"), graph_def=True)
    assert ops(result.graph) == {"Placeholder": 1, "Const": 1, "Sub": 1}
    assert_matches(*run_in_tensorflow(result.graph, ["y"], {"input": X}), X - normal(3))


def test_a_graph_saved_as_a_model_gets_serving_default(tf, host, tmp_path):
    b = Builder()
    b.Tanh(b.input("x", (None, 3)), name="scope/y")
    host.save_graph(host.optimize(b.graph()).graph, tmp_path / "model")
    signature = tf.saved_model.load(str(tmp_path / "model")).signatures["serving_default"]
    assert_matches(signature(x=tf.constant(X))["scope/y"], np.tanh(X))


def test_a_bare_graph_keeps_the_initialisers_of_its_tables(host):
    b = Builder()
    table = b.HashTableV2(key_dtype="int64", value_dtype="float32", shared_name="table")
    filling = b.LookupTableImportV2(table, np.int64([0, 1]), np.float32([5, 6]))
    b.NoOp(name="init_all_tables", controls=[filling])
    b.LookupTableFindV2(table, b.input("x", (4,), "int64"), 0.0, name="y")
    result = host.optimize(b.graph(), outputs="y")
    session = Session(result.graph)
    session.run([], targets=["init_all_tables"])
    assert session.run("y", {"x": [1, 0, 2, 1]}).tolist() == [6, 5, 0, 6]
    assert result.report.verified


def test_a_variable_written_under_another_node_is_not_frozen():
    b = Builder()
    read, alias, other = (
        b.variable("v"),
        b.VarHandleOp(shared_name="v", shape=(), dtype="float32"),
        b.variable("w"),
    )
    write = b.AssignVariableOp(alias, 5.0)
    values = [b.ReadVariableOp(v, dtype="float32", controls=[write]) for v in (read, other)]
    b.AddV2(*values, name="y")
    graph = simplify(
        b.graph(), PassContext((Ref("y"),)), value_of=lambda name: np.array(np.float32(1))
    )
    assert Session(graph).run("y") == 6
