"""Full-size Keras 3 models give TensorFlow's logits, frozen and as SavedModels."""

import numpy as np
import pytest

from support import zoo
from support.oracle import assert_matches

pytestmark = pytest.mark.parametrize("name", [*zoo.LARGE, "lstm"])
KERNELS = pytest.mark.parametrize("native", [False, pytest.param(True, marks=pytest.mark.native)])


def test_logits_depend_on_the_input(name):
    """Otherwise the comparisons below would prove nothing."""
    first, second = zoo.load(name).expected
    assert np.abs(first - second).max() > 100 * 1e-4 * np.abs(first).max()


@KERNELS
def test_frozen(host, name, native):
    model = zoo.load(name)
    session = host.session(host.load_graph(model.frozen), native=native)
    assert_matches(session.run([model.output], {model.input: model.x})[0], model.expected)


@KERNELS
def test_saved_model(host, name, native):
    model = zoo.load(name)
    signature = host.load_model(model.saved_model, native=native).signatures["serving_default"]
    assert_matches(signature(**{model.INPUT_KEY: model.x})[model.OUTPUT_KEY], model.expected)
