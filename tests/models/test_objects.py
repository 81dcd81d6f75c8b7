"""A loaded model behaves as the result of tf.saved_model.load does."""

import collections
import json
import shutil

import numpy as np
import pytest

import tfhost
from support.cases import load_case
from support.cli import run_tfhost
from tfhost.errors import InvalidArgumentError

Pair = collections.namedtuple("Pair", "low high")


def make_module(tf, folder):
    (folder / "words.txt").write_text("b\na\n")
    spec = tf.TensorSpec

    class Module(tf.Module):
        def __init__(self):
            self.w = tf.Variable(3.0, name="w")
            self.parts = {"a/b.c": [None, tf.Variable([1, 2], trainable=False)]}
            self.inner = tf.Module()
            self.inner.count = tf.Variable(0, name="w", trainable=False)
            self.inner.run = tf.function(lambda: self.inner.count.assign_add(1), input_signature=[])
            self.offset = tf.constant(np.arange(300, dtype="f"))
            self.words = tf.saved_model.Asset(folder / "words.txt")
            lines = tf.lookup.TextFileInitializer(self.words, tf.string, -2, tf.int64, -1)
            self.ids = tf.lookup.StaticHashTable(lines, -1)
            self.seen = tf.lookup.experimental.MutableHashTable(tf.string, tf.int64, 0)
            self.seen.insert(["a"], tf.constant([40], tf.int64))

        @tf.function
        def __call__(self, x, training=False):
            return x * tf.cast(self.w, x.dtype) * (2 if training else 1)

        @tf.function
        def nested(self, z, *rest, a, scale=2.0, **more):
            total = z["y"] - z["x"][0] + 10 * rest[0] + 100 * a + 1000 * more["b"]
            return {"z": Pair(total, None), "a": [total * scale + self.offset[7]]}

        @tf.function(input_signature=[spec([None], tf.string)])
        def look_up(self, words):
            return self.ids.lookup(words) + self.seen.lookup(words)

        @tf.function(input_signature=[spec([], tf.int32)])
        def reset(self, value):
            self.inner.count.assign(value)

        @tf.function(input_signature=[tf.RaggedTensorSpec([None, None], tf.int32)])
        def composite(self, rows):
            return rows + 1, rows.to_sparse()

        @tf.function
        def never_called(self, x):
            return x

    module = Module()
    module(tf.zeros([2]), True), module(tf.zeros([2])), module(tf.zeros([2], tf.int32))
    one = tf.ones([])
    module.nested({"y": one, "x": [one]}, one, b=one, a=one)
    module.concrete = module.__call__.get_concrete_function(spec([None, 1]), training=True)
    return module


@pytest.fixture(scope="module")
def saved(tf, tmp_path_factory):
    folder = tmp_path_factory.mktemp("objects")
    tf.saved_model.save(make_module(tf, folder), folder / "model", signatures={})
    return folder / "model"


@pytest.fixture(scope="module")
def theirs(tf, saved):
    return tf.saved_model.load(saved)


@pytest.mark.parametrize(
    "use",
    [
        lambda m: m([1.0, 2.0]),
        lambda m: m(np.int32([1, 2])),
        lambda m: m(training=True, x=np.float32([1, 2])),
        lambda m: m.nested({"x": [1.0], "y": 3.0}, 4.0, a=5.0, b=6.0),
        lambda m: m.look_up(["a", "b", "c"]),
        lambda m: m.concrete(np.float32([[1], [2], [3]]), training=True),
        lambda m: (m.w, m.parts["a/b.c"][1]),
    ],
)
def test_it_gives_what_tensorflow_gives(tf, host, saved, theirs, use):
    expected, actual = use(theirs), use(host.load_model(saved))
    tf.nest.assert_same_structure(expected, actual)
    for wanted, got in zip(tf.nest.flatten(expected), tf.nest.flatten(actual), strict=True):
        np.testing.assert_array_equal(np.asarray(got), np.asarray(wanted), strict=True)


def test_a_concrete_function_is_chosen_as_in_tensorflow(tf, host, saved, theirs):
    def use(model, spec):
        training = model.__call__.get_concrete_function(spec([2], "float32"), training=True)
        whole = model.__call__.get_concrete_function(np.int32([0, 0]))
        results = training(np.float32([1, 2]), True), whole(np.int32([1, 2]), False)
        outputs = model.look_up.get_concrete_function().structured_outputs
        return [np.asarray(each).tolist() for each in results], outputs.dtype.name

    model = host.load_model(saved).root
    assert use(model, tfhost.TensorSpec) == use(theirs, tf.TensorSpec)
    for unfit in tfhost.TensorSpec([3]), tfhost.TensorSpec([2], "float64"):
        with pytest.raises(InvalidArgumentError, match=r"not traced for \(float\d\d \[\d\]\)"):
            model.__call__.get_concrete_function(unfit)


def test_ragged_and_sparse_values(host, saved):
    composite = host.load_model(saved).composite
    ragged, sparse = composite([[1, 2], [], [3]])
    assert composite(ragged)[0].to_list() == [[3, 4], [], [5]]
    assert sparse.indices.tolist() == [[0, 0], [0, 1], [2, 0]]
    assert (sparse.values.tolist(), sparse.dense_shape.tolist()) == ([1, 2, 3], [3, 2])


@pytest.mark.parametrize("isolate", [False, True])
def test_functions_share_the_variables_and_need_no_files(saved, tmp_path, isolate):
    model = tfhost.Host(isolate=isolate).load_model(shutil.copytree(saved, tmp_path / "copy"))
    shutil.rmtree(tmp_path / "copy")
    assert model.reset(4) is None
    assert [model.inner.run(), model.inner.run(), model.inner.count.numpy()] == [5, 6, 6]
    assert model([1, 2]).tolist() == [3, 6]
    model.w.assign(model.w + 1)
    assert model([1, 2]).tolist() == [4, 8]


def test_attributes(host, saved, theirs):
    model = host.load_model(saved)
    described = [(v.name, v.dtype.name, v.shape, v.trainable) for v in model.variables]
    expected = [theirs.w, theirs.inner.count, theirs.parts["a/b.c"][1]]
    assert described == [(v.name, v.dtype.name, v.shape.as_list(), v.trainable) for v in expected]
    assert [v.name for v in model.trainable_variables] == ["w:0"]
    assert model.words.asset_path.item() == bytes(saved / "assets/words.txt")
    assert "look_up" in dir(model)
    assert model.look_up.structured_outputs.dtype == tfhost.int64
    with pytest.raises(AttributeError, match="did you mean 'look_up'"):
        model.lookup  # noqa: B018


def test_a_call_that_fits_no_trace_lists_them(host, saved):
    model = host.load_model(saved)
    with pytest.raises(InvalidArgumentError, match=r"\(float64 \[3\]\); .*x=int32 \[2\], training"):
        model(np.zeros(3))
    with pytest.raises(InvalidArgumentError, match="not traced"):
        model.reset(1.5)
    with pytest.raises(InvalidArgumentError, match="never called"):
        model.never_called(1)


def test_tensors_give_tensors_and_gradients(host, saved):
    model, x = host.load_model(saved), tfhost.constant([1.0, 2.0])
    with tfhost.GradientTape() as tape:
        tape.watch(x)
        y = model(x)
    assert tape.gradient(y, x).numpy().tolist() == [3, 3]


def test_the_commands_reach_functions(saved):
    functions = json.loads(run_tfhost("inspect", saved, "--json").stdout)["traced_functions"]
    assert functions["__call__"]["fixed"] == {"training": "False"}
    assert list(functions["nested"]["inputs"]) == ["z/x/0", "z/y", "rest/0", "a", "b"]
    assert list(functions["nested"]["outputs"]) == ["a/0", "z/low"]
    assert "output_0: " in run_tfhost("run", saved, "--feed", "x=[1, 2]").stdout
    assert "int32 []\n1" in run_tfhost("run", saved, "--signature", "inner.run").stdout


def test_inspect_shows_the_features_that_a_function_parses(tf, tmp_path):
    root, features = tf.Module(), {"size": tf.io.FixedLenFeature([2], tf.float32)}
    spec = [tf.TensorSpec([None], tf.string)]
    root.parse = tf.function(lambda x: tf.io.parse_example(x, features), spec)
    tf.saved_model.save(root, tmp_path, {})
    assert "    feature  size  float32 [2]\n" in run_tfhost("inspect", tmp_path).stdout


def test_what_python_prints_of_a_model_has_no_control_characters(tf, host, tmp_path):
    root, name = tf.Module(), "a\x1b[2J\x9b\u202e"

    @tf.function(input_signature=[tf.TensorSpec([])], autograph=False)
    def check(x):
        tf.Assert(x > 0, [name])
        return {name: x}

    setattr(root, name, check)
    tf.saved_model.save(root, tmp_path, {name: check})
    model = host.load_model(tmp_path)
    with pytest.raises(InvalidArgumentError, match="assertion failed") as caught:
        model(-1.0)
    signatures = model.signatures
    for each in (model.root, getattr(model, name), signatures, signatures[name], caught.value):
        assert r"a\x1b[2J\x9b\u202e" in str(each) and str(each).isprintable()


@pytest.mark.parametrize(
    "name", ["models/half-plus-two-tf1", "more/wanted/keras3-plain-saved-model-save"]
)
def test_variables_and_signatures_of_other_exports(tf, host, name):
    path = load_case(name).model
    model, theirs = host.load_model(path), tf.saved_model.load(path)
    ours = {v.name: v.numpy() for v in model.variables if v.dtype != tfhost.string}
    stored = tf.train.load_checkpoint(str(path / "variables/variables"))
    values = [stored.get_tensor(key) for key in stored.get_variable_to_shape_map()]
    assert ours and all(any(np.array_equal(x, y) for y in values) for x in ours.values())
    call, twin = (each.signatures["serving_default"] for each in (model, theirs))
    for key, spec in call.structured_input_signature[1].items():
        assert spec.dtype.name == twin.structured_input_signature[1][key].dtype.name
    for key, spec in twin.structured_outputs.items():
        assert call.structured_outputs[key].shape.as_list() == spec.shape.as_list()
