import pytest

from support.graphs import from_tensorflow
from tfhost import errors
from tfhost.graph.formats import read_model
from tfhost.graph.interface import choose_signature, guess_outputs
from tfhost.graph.model import ModelDef


@pytest.fixture
def x(tf):
    tf.compat.v1.disable_control_flow_v2()
    with tf.Graph().as_default():
        yield tf.compat.v1.placeholder(tf.float32, [3], "x")
    tf.compat.v1.enable_control_flow_v2()


def model_of(tensor):
    return ModelDef(from_tensorflow(tensor.graph))


def test_every_kind_of_end_is_an_output(tf, x):
    tf.group(tf.identity(tf.constant(1.0), "frozen_read"))
    ends = [
        tf.cond(x[0] > 0, lambda: x, lambda: -x),
        *tf.nn.top_k(x, 2),
        tf.identity(tf.constant(["cat", "dog"])),
        tf.while_loop(lambda i, _: i < 2, lambda i, y: (i + 1, y * 2), [0, x])[1] + 1,
        tf.while_loop(lambda y: y < 9, lambda y: [y * 2], [x[0]])[0],
    ]
    assert guess_outputs(model_of(x)) == [end.name.removesuffix(":0") for end in ends]


def test_the_unused_results_of_a_functional_loop_are_not_outputs(tf):
    with tf.Graph().as_default():
        x = tf.compat.v1.placeholder(tf.float32, [3])
        y = tf.while_loop(lambda i, _: i < 2, lambda i, y: (i + 1, y * x), [0, x])[1]
        tf.identity(y, "y")
    assert guess_outputs(model_of(x)) == ["y"]


@pytest.mark.parametrize("resource", [False, True])
def test_saving_summaries_and_training_are_not_outputs(tf, x, resource):
    tf1 = tf.compat.v1
    logits = x * tf1.Variable([1.0, 2.0, 3.0], use_resource=resource)
    tf1.train.AdamOptimizer().minimize(tf.reduce_sum(logits, name="loss"))
    tf1.summary.histogram("logits", logits)
    tf1.summary.merge_all()
    tf1.train.Saver()
    tf1.train.Saver()
    assert guess_outputs(model_of(x)) == ["loss"]
    tf.argmax(logits, name="label")
    assert guess_outputs(model_of(x)) == ["loss", "label"]


def test_a_saved_model_without_signatures_says_so(tf, host, tmp_path):
    module = tf.Module()
    module.weight = tf.Variable(1.0)
    tf.saved_model.save(module, tmp_path)
    with pytest.raises(errors.InvalidArgumentError, match="has no signatures"):
        guess_outputs(read_model(host._environment.router, str(tmp_path)))


def test_an_input_cannot_be_given_under_two_names(x):
    with pytest.raises(errors.InvalidArgumentError, match="'x' and 'x:0' are the same input"):
        choose_signature(model_of(x), ["x"], None, ["x", "x:0"])
