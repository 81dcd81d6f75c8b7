import re
import warnings

import pytest

from support.builder import Builder
from support.graphs import from_tensorflow
from tfhost import errors
from tfhost.graph.formats import read_model
from tfhost.graph.interface import choose_signature, guess_outputs, likely_inputs
from tfhost.graph.model import ModelDef
from tfhost.graph.restoring import with_initial_values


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


LOSSES = {
    "squares": lambda tf, y, t: tf.reduce_mean((y - t) ** 2),
    "softmax": lambda tf, y, t: tf.reduce_mean(tf.nn.softmax_cross_entropy_with_logits(t, y)),
    "sigmoid": lambda tf, y, t: tf.reduce_mean(tf.nn.sigmoid_cross_entropy_with_logits(t, y)),
    "library": lambda tf, y, t: tf.compat.v1.losses.sparse_softmax_cross_entropy(
        tf.argmax(t, 1), y
    ),
    "by hand": lambda tf, y, t: -tf.reduce_sum(t * tf.math.log(tf.nn.softmax(y) + 1e-9)),
}


def add_training(tf, features, labels, loss):
    tf1 = tf.compat.v1
    kernels = tf1.get_variable("hidden", (3, 4)), tf1.get_variable("last", (4, 3))
    hidden = tf.nn.dropout(features @ kernels[0], tf1.placeholder_with_default(0.0, (), "rate"))
    logits = tf.add(hidden @ kernels[1], tf1.get_variable("bias", 3), "logits")
    total = tf.add(LOSSES[loss](tf, logits, labels), tf.nn.l2_loss(kernels[0]), "loss")
    tf1.metrics.accuracy(tf.argmax(labels, 1), tf.argmax(logits, 1))
    tf1.summary.scalar("loss", total)
    tf1.train.AdamOptimizer().minimize(total, tf1.train.get_or_create_global_step())
    tf1.report_uninitialized_variables()
    tf1.train.Saver()


@pytest.mark.parametrize("loss", LOSSES)
def test_a_training_graph_offers_its_logits_first(tf, x, loss):
    add_training(tf, *(tf.compat.v1.placeholder(tf.float32, (None, 3)) for _ in "xt"), loss)
    outputs = guess_outputs(model_of(x))
    assert outputs[0] == "logits"
    assert "loss" in outputs


@pytest.mark.parametrize("has_optimizer", [True, False])
def test_updates_and_leftover_shapes_are_not_outputs(tf, x, has_optimizer):
    tf1 = tf.compat.v1
    kernel, labels = tf1.get_variable("kernel", (3, 2)), tf1.placeholder(tf.int64, [None])
    logits = tf.matmul(tf1.placeholder(tf.float32, (None, 3)), kernel, name="logits")
    if has_optimizer:
        loss = tf.identity(tf1.losses.sparse_softmax_cross_entropy(labels, logits), "loss")
        tf1.train.AdamOptimizer().minimize(loss)
    else:
        loss = tf.reduce_sum((logits - tf.one_hot(labels, 2)) ** 2, name="loss")
        kernel.assign_sub(0.1 * tf.gradients(loss, kernel)[0])
    assert guess_outputs(model_of(x)) == ["logits", "loss"]


def test_an_autoencoder_offers_its_reconstruction(tf, x):
    add_training(tf, *[tf.compat.v1.placeholder(tf.float32, (None, 3))] * 2, "squares")
    assert guess_outputs(model_of(x))[0] == "logits"


def test_an_input_pipeline_is_no_part_of_the_interface(tf, host):
    tf1 = tf.compat.v1
    with tf.Graph().as_default():
        rows = tf1.placeholder(tf.float32, (None, 3), "rows")
        batches = tf1.data.Dataset.from_tensor_slices((rows, rows)).batch(2)
        features, labels = tf1.data.make_initializable_iterator(batches).get_next()
        add_training(tf, features, labels, "softmax")
    model = model_of(rows)
    assert list(map(str, likely_inputs(model.graph))) == ["IteratorGetNext", "IteratorGetNext:1"]
    outputs = guess_outputs(model)
    assert outputs[0] == "logits"
    assert not [name for name in outputs if re.search("Iterator|Dataset|save|report", name)]

    graph = with_initial_values(model).as_graph()
    with warnings.catch_warnings(action="ignore"):
        result = host.optimize(graph, outputs="logits", graph_def=True)
    ((name, _),) = result.model.signature().inputs.items()
    assert host.session(result.graph).run("logits", {name: [[1, 2, 3]]}).shape == (1, 3)


def test_an_input_may_reach_the_output_only_through_a_loops_state():
    b = Builder()
    x = b.Enter(b.input("x", []), frame_name="loop", is_constant=True)
    y = b.Neg(b.loop("loop", 3, b.const(0.0), lambda state, _: b.AddV2(state, x)))
    assert guess_outputs(ModelDef(b.graph())) == [str(y)]
