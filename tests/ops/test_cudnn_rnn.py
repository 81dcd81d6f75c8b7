"""TensorFlow has no CPU kernel for these, so Keras's own packing and cells are the oracle."""

import numpy as np
import pytest

from support import needs
from support.exports import plain_session
from support.operands import sample
from support.oracle import OpCall, assert_matches, check_shape_rule
from tfhost import errors
from tfhost.graph.codec import parse_graph

pytestmark = pytest.mark.filterwarnings("ignore:.*with a mask attached")

BATCH, STEPS, WIDTH, UNITS = 3, 6, 5, 4
MASK = np.arange(STEPS) < np.array([[6], [2], [4]])


def randomized(layer, width):
    layer.build((BATCH, STEPS, width))
    rng = np.random.default_rng(width)
    layer.set_weights([rng.normal(size=w.shape) / 2 for w in layer.get_weights()])
    return layer


@pytest.mark.parametrize("backwards", [False, True])
@pytest.mark.parametrize("kind", ["LSTM", "GRU"])
def test_what_keras_traces_on_a_gpu(host, tf, monkeypatch, kind, backwards):
    keras = needs.module("keras")
    options = {"return_state": True, "return_sequences": True, "zero_output_for_mask": True}
    layer = randomized(getattr(keras.layers, kind)(UNITS, go_backwards=backwards, **options), WIDTH)
    x, states = sample(BATCH, STEPS, WIDTH), list(sample(2, BATCH, UNITS))[: 1 + (kind == "LSTM")]
    expected = layer(x, initial_state=list(map(tf.constant, states)), mask=MASK)

    build = {"is_cuda_build": True, "is_rocm_build": False}
    monkeypatch.setattr(tf.sysconfig, "get_build_info", lambda: build)
    traced = getattr(needs.module("keras.src.backend.tensorflow.rnn"), f"_cudnn_{kind.lower()}")
    weights = layer.get_weights()
    with plain_session() as session:
        inputs = map(tf.constant, [x, *states, *weights, MASK])
        _, outputs, last = traced(*inputs, False, backwards, True)
    graph = parse_graph(session.graph.as_graph_def().SerializeToString())
    actual = host.session(graph).run([each.name for each in (outputs, *last)])
    for ours, theirs in zip(actual, expected, strict=True):
        assert_matches(ours, theirs.numpy())


@pytest.mark.parametrize(("mode", "gates"), [("lstm", 4), ("rnn_relu", 1)])
def test_two_layers_in_both_directions(mode, gates):
    layers = needs.module("keras").layers
    x = expected = sample(BATCH, STEPS, WIDTH)
    weights, biases = [], []
    for width in (WIDTH, 2 * UNITS):
        options = {"units": UNITS, "return_sequences": True}
        cell = (
            layers.LSTM(**options)
            if gates > 1
            else layers.SimpleRNN(activation=mode[4:], **options)
        )
        layer = randomized(layers.Bidirectional(cell), width)
        expected = layer(expected, mask=MASK).numpy()
        for kernel, recurrent, bias in (each.get_weights() for each in layer._layers[:2]):
            weights += [*np.split(kernel.T, gates), *np.split(recurrent.T, gates)]
            biases += [*np.split(bias / 4, gates), *np.split(3 * bias / 4, gates)]

    attrs, sizes = {"rnn_mode": mode, "direction": "bidirectional"}, (2, UNITS, WIDTH)
    (params,) = OpCall("CudnnRNNCanonicalToParams", *sizes, weights, biases, **attrs).in_tfhost()
    (size,) = OpCall("CudnnRNNParamsSize", *sizes, T="float32", S="int32", **attrs).in_tfhost()
    assert size.tolist() == [params.size]
    split = OpCall("CudnnRNNParamsToCanonical", *sizes, params, num_params=len(weights), **attrs)
    for ours, given in zip(split.in_tfhost(), weights + biases, strict=True):
        np.testing.assert_array_equal(ours, given, strict=True)

    state, lengths = np.zeros((4, BATCH, UNITS), np.float32), MASK.sum(1, np.int32)
    call = OpCall("CudnnRNNV3", x.swapaxes(0, 1), state, state, params, lengths, **attrs)
    assert_matches(call.in_tfhost()[0].swapaxes(0, 1), expected)
    check_shape_rule(call, call.in_tfhost())
    whole = OpCall("CudnnRNN", x.swapaxes(0, 1), state, state, params, **attrs)
    assert_matches(whole.in_tfhost()[0][:, 0], expected[0])
    with pytest.raises(errors.InvalidArgumentError, match="params must have shape"):
        OpCall("CudnnRNN", x.swapaxes(0, 1), state, state, params[1:], **attrs).in_tfhost()
