"""An optimized TF2 model reloads as before through tf.saved_model.load and Keras."""

import shutil
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

import tfhost
from support.builder import normal, ops
from support.cli import run_tfhost
from support.oracle import assert_matches
from tfhost import errors
from tfhost.graph.traversal import all_nodes
from tfhost.optimize.export import objects

pytestmark = pytest.mark.filterwarnings("error:.* lacks :tfhost.errors.TfhostWarning")

WIDTH = 144
X = normal(2, WIDTH)


def largest_constant(graph):
    return max(node.attrs["value"].nbytes for node in all_nodes(graph) if node.op == "Const")


def checkpoint_bytes(path):
    return sum(file.stat().st_size for file in (path / "variables").glob("*.data-*"))


@pytest.fixture(scope="module")
def keras_exports(tf, tmp_path_factory):
    import keras

    folder, layers = tmp_path_factory.mktemp("keras"), keras.layers
    for name, middle in (("dense", layers.ReLU()), ("normalized", layers.BatchNormalization())):
        model = keras.Sequential([keras.Input((WIDTH,)), layers.Dense(WIDTH), middle])
        model.add(layers.Dense(3, activation="softmax"))
        random = np.random.default_rng(0)
        model.set_weights([random.uniform(0.01, 0.1, x.shape) for x in model.get_weights()])
        model.export(folder / name, verbose=False)
    return folder


def check_reloads(tf, before, after, tolerance=1e-4):
    import keras

    original = tf.saved_model.load(before)
    expected = original.serve(X)
    loaded = tf.saved_model.load(after)
    assert loaded.serve(X).shape == expected.shape
    assert_matches(loaded.serve(X), expected.numpy(), tolerance)
    for signature in loaded.signatures.values():
        assert_matches(signature(tf.constant(X))["output_0"], expected.numpy(), tolerance)
    layer = keras.layers.TFSMLayer(str(after))
    assert_matches(layer(X), expected.numpy(), tolerance)
    assert layer(keras.Input((WIDTH,))).shape == (None, 3)
    return loaded, layer


@pytest.mark.parametrize("signature", [None, "serving_default"])
def test_a_keras_export_keeps_its_endpoint_and_weights(
    tf, host, keras_exports, tmp_path, signature
):
    before = keras_exports / "dense"
    host.save_graph(host.optimize(host.load_graph(before), signature=signature).graph, tmp_path)
    loaded, layer = check_reloads(tf, before, tmp_path)
    original = tf.saved_model.load(before)
    assert [x.name for x in loaded.variables] == [x.name for x in original.variables]
    assert len(layer.trainable_weights) == 4
    assert checkpoint_bytes(tmp_path) < 1.1 * checkpoint_bytes(before)


def test_a_model_that_loses_nothing_is_replaced_in_place_twice(tf, host, keras_exports, tmp_path):
    model = shutil.copytree(keras_exports / "dense", tmp_path / "model")
    for _ in range(2):
        host.save_graph(host.optimize(host.load_graph(model)).graph, model)
    check_reloads(tf, keras_exports / "dense", model)


@pytest.mark.parametrize(("weights", "share"), [(None, 1.1), ("int8", 0.4)])
def test_folded_weights_are_variables_and_those_they_replace_are_named(
    tf, host, keras_exports, tmp_path, weights, share
):
    before = shutil.copytree(keras_exports / "normalized", tmp_path / "before")
    graph = host.optimize(host.load_graph(before), weights=weights).graph
    with pytest.raises(errors.FailedPreconditionError, match=r"not replacing .*/kernel"):
        host.save_graph(graph, before)
    with pytest.warns(errors.TfhostWarning, match="lacks variables that were folded.*/kernel"):
        host.save_graph(graph, tmp_path / "after")
    check_reloads(tf, before, tmp_path / "after", 1e-2 if weights else 1e-4)
    written = host.load_graph(tmp_path / "after")
    assert "Rsqrt" not in ops(written)
    assert largest_constant(written) < 4096
    assert checkpoint_bytes(tmp_path / "after") < share * checkpoint_bytes(before)


def test_a_copy_keeps_the_objects_and_an_edit_names_them(tf, host, keras_exports, tmp_path):
    graph = host.load_graph(keras_exports / "dense")
    host.save_graph(graph, tmp_path)
    check_reloads(tf, keras_exports / "dense", tmp_path)
    with pytest.warns(errors.TfhostWarning, match="lacks the Python objects.*TFSMLayer"):
        host.save_graph(graph.edit().finish(), tmp_path)


@pytest.fixture(scope="module")
def module(tf, tmp_path_factory):
    folder = tmp_path_factory.mktemp("module")
    (folder / "words.txt").write_text("zero\none\ntwo\n")
    spec = tf.TensorSpec((None, WIDTH))

    class Module(tf.Module):
        def __init__(self):
            self.kernel = tf.Variable(normal(WIDTH, WIDTH) / 8, name="kernel")
            self.unused = tf.Variable(normal(WIDTH, 2 * WIDTH))
            self.calls = tf.Variable(10.0)
            self.table = tf.constant(normal(40, WIDTH))
            lines = tf.lookup.TextFileIndex
            columns = tf.string, lines.WHOLE_LINE, tf.int64, lines.LINE_NUMBER
            source = tf.lookup.TextFileInitializer(str(folder / "words.txt"), *columns)
            self.words = tf.lookup.StaticHashTable(source, 3)
            self.inner = tf.Module()
            self.inner.embed = tf.function(
                lambda ids: tf.gather(self.table, ids), [tf.TensorSpec([None], tf.int64)]
            )

        @tf.function
        def __call__(self, x, twice=False):
            for _ in tf.range(2 if twice else 1):
                x = tf.tanh(x @ self.kernel) if tf.reduce_sum(x) > 0 else x @ self.kernel
            return {"y": x, "pair": (x[:, 0], x[:, 1])}

        @tf.function(input_signature=[])
        def count(self):
            self.calls.assign_add(1.0)

        @tf.function(input_signature=[tf.TensorSpec([None], tf.string)])
        def look_up(self, words):
            return self.inner.embed(self.words.lookup(words)) + self.calls

    root = Module()
    for twice in (False, True):
        root.__call__.get_concrete_function(spec, twice)
    serve = tf.function(lambda x: {"y": root(x)["y"] + root.calls}, [spec])
    tf.saved_model.save(root, folder / "model", {"serving_default": serve, "text": root.look_up})
    return folder / "model"


def use(tf, path):
    loaded = tf.saved_model.load(path)
    results = [loaded(X), loaded(-X, twice=True), loaded.inner.embed([3]), loaded.unused + 0]
    loaded.count()
    results += [loaded.look_up(["two", "?"]), loaded.calls + 0, loaded.kernel + 0]
    return [*results, loaded.signatures["serving_default"](x=tf.constant(X))]


@pytest.mark.filterwarnings("ignore:cannot verify")
@pytest.mark.parametrize("passes", [None, ["prune", "inline", "identities"]])
def test_functions_share_variables_tables_and_assets_as_before(tf, host, module, tmp_path, passes):
    source = module
    for target in (tmp_path / "once", tmp_path / "twice"):
        host.save_graph(host.optimize(host.load_graph(source), passes=passes).graph, target)
        actual, expected = use(tf, target), use(tf, module)
        tf.nest.map_structure(lambda a, b: assert_matches(a, b.numpy()), actual, expected)
        source = target
    assert checkpoint_bytes(tmp_path / "once") < checkpoint_bytes(module) + 30_000


@pytest.mark.filterwarnings("ignore:cannot verify")
@pytest.mark.parametrize("isolate", [False, True])
def test_tfhost_reloads_the_objects_too(tf, host, module, tmp_path, isolate):
    host.save_graph(host.optimize(host.load_graph(module)).graph, tmp_path)
    ours = SimpleNamespace(load=tfhost.Host(isolate=isolate).load_model)
    actual = use(SimpleNamespace(saved_model=ours, constant=np.asarray), tmp_path)
    tf.nest.map_structure(lambda a, b: assert_matches(a, b.numpy()), actual, use(tf, module))


def test_variables_that_moved_up_a_list_keep_their_values(tf, host, tmp_path):
    root, spec = tf.Module(), [tf.TensorSpec((None, WIDTH))]
    values = [normal(WIDTH, WIDTH), np.float32(2), np.float32(3), np.float32(5)]
    root.parts = folded, scale, shift, other = list(map(tf.Variable, values))
    root.serve = tf.function(lambda x: x @ tf.tanh(folded) * scale + shift, spec)
    root.unsigned = tf.function(lambda x: x * other + scale, [tf.TensorSpec([])])
    tf.saved_model.save(root, tmp_path / "model", root.serve)
    with pytest.warns(errors.TfhostWarning, match="lacks variables that were folded"):
        host.save_graph(
            host.optimize(host.load_graph(tmp_path / "model")).graph, tmp_path / "small"
        )
    model = host.load_model(tmp_path / "small")
    assert [each.numpy() for each in model.parts] == [2, 3, 5]
    assert_matches(model.serve(X), root.serve(X).numpy(), 1e-4)
    shown = run_tfhost("run", tmp_path / "small", "--signature", "unsigned", "--feed", "x=10")
    assert shown.stdout.endswith("52.\n")


@pytest.mark.filterwarnings("ignore:cannot verify")
def test_a_resource_from_an_unknown_op_is_kept(tf, host, module, tmp_path):
    def rename(folder, old, new):
        file = folder / "saved_model.pb"
        file.write_bytes(file.read_bytes().replace(old, new))
        return folder

    model = rename(shutil.copytree(module, tmp_path / "model"), b"HashTableV2", b"CustomTable")
    with pytest.warns(errors.TfhostWarning, match="CustomTable"):
        graph = host.optimize(host.load_graph(model)).graph
    host.save_graph(graph, tmp_path / "small")
    small = rename(tmp_path / "small", b"CustomTable", b"HashTableV2")
    actual, expected = use(tf, small), use(tf, module)
    tf.nest.map_structure(lambda a, b: assert_matches(a, b.numpy()), actual, expected)


def test_a_function_that_is_wrongly_optimized_is_caught(host, module):
    from tfhost.optimize import RulePass
    from tfhost.rewrite import op, rule

    wrong = RulePass("wrong", [rule(op("Tanh", "x"))(lambda site, x: x)])
    with pytest.raises(errors.VerificationError, match="'wrong'"):
        host.optimize(host.load_graph(module), passes=[wrong])


def test_a_function_that_is_wrongly_written_is_caught(host, keras_exports, tmp_path, monkeypatch):
    as_function = objects.as_function

    def without_relu(graph, *rest):
        wrong = {name: replace(x, op="Neg") for name, x in graph.nodes.items() if x.op == "Relu"}
        return as_function(replace(graph, nodes={**graph.nodes, **wrong}), *rest)

    graph = host.optimize(host.load_graph(keras_exports / "dense")).graph
    monkeypatch.setattr(objects, "as_function", without_relu)
    with pytest.raises(errors.VerificationError, match="as it was written gives other results"):
        host.save_graph(graph, tmp_path)


def test_a_model_with_functions_and_no_signature(tf, host, tmp_path):
    root, kernel = tf.Module(), normal(WIDTH, WIDTH)
    root.kernel = tf.Variable(kernel)
    root.head = tf.Variable(kernel.T)
    root.__call__ = tf.function(lambda x: (tf.nn.relu(x @ root.kernel), x @ root.head)[0])
    root.__call__.get_concrete_function(tf.TensorSpec((None, WIDTH)))
    tf.saved_model.save(root, tmp_path / "model", {})
    original = host.load_graph(tmp_path / "model")
    result = host.optimize(original)
    assert result.report.verified
    for name, graph in (("copy", original), ("small", result.graph)):
        host.save_graph(graph, tmp_path / name)
        loaded = tf.saved_model.load(tmp_path / name)
        assert not loaded.signatures
        assert_matches(loaded(X), np.maximum(X @ kernel, 0))
        # Its result is unused, but nothing has taken its place.
        assert_matches(loaded.head + 0, kernel.T)
    with pytest.raises(errors.FailedPreconditionError, match="no signatures"):
        host.save_graph(result.graph, tmp_path / "small.pb")


def test_what_xla_compiled_is_still_compiled(tf, host, tmp_path):
    root, kernel = tf.Module(), normal(WIDTH, WIDTH) / 8
    root.kernel = tf.Variable(kernel)
    spec = [tf.TensorSpec((None, WIDTH), name="x")]
    call = tf.function(lambda x: {"y": tf.tanh(x @ root.kernel)}, spec, jit_compile=True)
    tf.saved_model.save(root, tmp_path / "model", call)
    host.save_graph(host.optimize(host.load_graph(tmp_path / "model")).graph, tmp_path / "small")
    written = host.load_graph(tmp_path / "small")
    (compiled,) = (x for x in written.nodes.values() if x.attrs.get("_XlaMustCompile"))
    assert "Tanh" in {x.op for x in written.functions[compiled.attrs["f"].name].nodes.values()}
    loaded = tf.saved_model.load(tmp_path / "small")
    assert_matches(loaded.signatures["serving_default"](x=X)["y"], np.tanh(X @ kernel))
