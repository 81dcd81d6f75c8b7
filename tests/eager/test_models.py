"""Gradients through loaded models, and the two examples."""

import re
import runpy
import sys

import numpy as np
import pytest

import tfhost
from support import needs
from support.cases import load_case
from support.operands import sample
from support.oracle import assert_matches
from tfhost import errors, raw_ops

EXAMPLES = needs.ROOT / "examples"


def run_example(monkeypatch, name, *arguments):
    monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
    return runpy.run_path(str(EXAMPLES / name), run_name="__main__")


def gradient_of_best(library, signature, x):
    with library.GradientTape() as tape:
        tape.watch(x)
        (scores,) = signature(x).values()
        best = library.raw_ops.Max(input=scores, axis=-1)
    return tape.gradient(best, x)


def test_training_example(tf, monkeypatch, capsys, tmp_path):
    digits = needs.module("sklearn.datasets").load_digits()
    split = needs.module("sklearn.model_selection").train_test_split
    run_example(monkeypatch, "train_digits.py", tmp_path / "model")
    reported = float(re.search(r"accuracy: (.*)%", capsys.readouterr().out)[1])
    _, x, _, y = split(digits.images, digits.target, random_state=0)
    signature = tf.saved_model.load(str(tmp_path / "model")).signatures["serving_default"]
    accuracy = np.mean(signature(pixels=tf.constant(x, tf.float32))["digit"].numpy() == y)
    assert accuracy >= 0.95
    assert reported == pytest.approx(100 * accuracy, abs=0.3)

    needs.module("PIL")
    arguments = "probabilities", EXAMPLES / "digits/samples.json", tmp_path / "map.png"
    run_example(monkeypatch, "saliency.py", tmp_path / "model", *arguments)
    assert (tmp_path / "map.png").read_bytes().startswith(b"\x89PNG")


def test_saliency_example(tf, monkeypatch, tmp_path):
    image, case = needs.module("PIL.Image"), load_case("models/cifar-frozen")
    arguments = case.model, "Output", case.folder / "inputs.npz", tmp_path / "map.png"
    example, x = run_example(monkeypatch, "saliency.py", *arguments), case.inputs["Input"]
    with tf.Graph().as_default() as graph, tf.compat.v1.Session() as session:
        tf.import_graph_def(tf.compat.v1.GraphDef.FromString(case.model.read_bytes()), name="")
        pixels, scores = map(graph.get_tensor_by_name, ["Input:0", "Output:0"])
        expected = session.run(tf.gradients(tf.reduce_max(scores, -1), pixels)[0], {pixels: x})
    classifier = example["load_classifier"](str(case.model), "Input", "Output")
    assert_matches(example["input_gradient"](classifier, x), expected)
    with image.open(tmp_path / "map.png") as picture:
        assert picture.size == (256, 128 * len(x))
        drawn = np.asarray(picture)[:128:4, 128::4]
    assert np.corrcoef(drawn.ravel(), np.abs(expected[0]).max(-1).ravel())[0, 1] > 0.999


@pytest.mark.parametrize("name", ["cifar-tf1", "half-plus-two-tf1", "half-plus-two-tf2"])
def test_through_a_signature(tf, host, name):
    case = load_case(f"models/{name}")
    (x,) = case.inputs.values()
    theirs = tf.saved_model.load(str(case.model))
    expected = gradient_of_best(tf, theirs.signatures[case.signature], tf.constant(x)).numpy()
    assert np.abs(expected).max() > 0
    signature = host.load_model(case.model).signatures[case.signature]
    case.check({key: y.numpy() for key, y in signature(tfhost.constant(x)).items()})
    for wrap in (lambda f: f, tfhost.function):
        found = wrap(lambda x: gradient_of_best(tfhost, signature, x))(tfhost.constant(x))
        assert_matches(found.numpy(), expected)


def test_through_a_saved_loop_over_tensor_lists(tf, host, tmp_path):
    module = tf.Module()
    module.weight = tf.Variable(sample(3, 3))

    @tf.function(input_signature=[tf.TensorSpec([None, 2, 3])])
    def recurrent(x):
        states = tf.scan(lambda h, row: tf.nn.silu(h @ module.weight + row), x)
        return {"y": tf.switch_case(tf.shape(x)[0] - 3, [lambda: -states, lambda: states * x])}

    tf.saved_model.save(module, str(tmp_path), signatures=recurrent)
    x = sample(4, 2, 3)
    signature = host.load_model(tmp_path).signatures["serving_default"]
    expected = gradient_of_best(tf, recurrent, tf.constant(x)).numpy()
    for wrap in (lambda f: f, tfhost.function):
        with pytest.warns(errors.TfhostWarning, match="custom_gradient"):
            found = wrap(lambda x: gradient_of_best(tfhost, signature, x))(tfhost.constant(x))
        assert_matches(found.numpy(), expected)
    traced = tfhost.function(signature)(tfhost.constant(x))
    assert_matches(traced["y"].numpy(), recurrent(x)["y"].numpy())


def test_a_new_last_layer_is_trained_and_saved_with_its_base(host, tmp_path):
    case = load_case("models/half-plus-two-tf2")
    base, gain = host.load_model(case.model).signatures[case.signature], tfhost.Variable(0.0)
    model = tfhost.function(lambda x: gain * base(x=x)["y"])
    x = tfhost.constant([2.0])
    for _ in range(20):
        with tfhost.GradientTape() as tape:
            loss = raw_ops.Square(model(x) - 6)
        gain.assign_sub(0.05 * tape.gradient(loss, gain))
    host.save_graph(model.get_concrete_function(x).graph, tmp_path / "tuned")
    tuned = host.load_model(tmp_path / "tuned").signatures["serving_default"]
    assert tuned(x=[4.0])["output_0"] == pytest.approx(8)


def test_tf1_branches_have_gradients_and_tf1_loops_say_that_they_do_not(tf, host, tmp_path):
    v1 = tf.compat.v1
    v1.disable_control_flow_v2()
    try:
        with tf.Graph().as_default(), v1.Session() as session:
            x = v1.placeholder(tf.float32, [1])
            outputs = {
                "branch": tf.cond(x[0] > 0, lambda: x * x, lambda: 5 * x),
                "loop": tf.while_loop(lambda y: y[0] < 9, lambda y: y * 2, [x])[0],
            }
            builder = v1.saved_model.Builder(str(tmp_path / "model"))
            signatures = {
                key: v1.saved_model.predict_signature_def({"x": x}, {"y": y})
                for key, y in outputs.items()
            }
            builder.add_meta_graph_and_variables(session, ["serve"], signatures)
            builder.save()
    finally:
        v1.enable_control_flow_v2()
    signatures = host.load_model(tmp_path / "model").signatures
    for value, expected in [(3.0, 6), (-3.0, 5)]:
        assert gradient_of_best(tfhost, signatures["branch"], tfhost.constant([value])) == expected
    with pytest.raises(errors.UnimplementedError, match="TF1 loop"):
        gradient_of_best(tfhost, signatures["loop"], tfhost.constant([1.0]))


def test_the_manuals_code_runs(monkeypatch, capsys):
    monkeypatch.chdir(needs.ROOT)
    blocks = re.findall(r"```python\n(.*?)```", (needs.ROOT / "docs/eager.md").read_text(), re.S)
    exec("\n".join(blocks), {})
    assert capsys.readouterr().out.splitlines()[1:] == ["[[5.]]", "(1, 10)"]
