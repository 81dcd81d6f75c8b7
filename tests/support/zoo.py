"""Keras 3 models of realistic size, built once by TensorFlow and then read from disk.

    model = zoo.load("resnet50")
    session.run([model.output], {model.input: model.x})     # the graph in model.frozen
    signature(**{model.INPUT_KEY: model.x})[model.OUTPUT_KEY]   # the one in model.saved_model

Either must give `model.expected`. `python tests/support/zoo.py` builds them all ahead of time.
"""

import fcntl
import hashlib
import importlib.metadata
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np

LARGE = ("resnet50", "mobilenet_v2", "efficientnet_b0", "encoder")
NAMES = (*LARGE, "lstm", "mlp")

_IMAGE = (224, 224, 3)
_SHAPES = {"encoder": (128, 384), "lstm": (50, 64), "mlp": (64,)}
_DEPS = Path(os.environ.get("TFHOST_TEST_DEPS", Path.home() / ".cache/tfhost-test-deps"))


@dataclass(frozen=True)
class ZooModel:
    name: str
    folder: Path

    # The frozen graph's nodes, and the keys of the SavedModel's serving_default.
    input = "x"
    output = "Identity"
    INPUT_KEY = "x"
    OUTPUT_KEY = "output_0"

    @property
    def frozen(self):
        return self.folder / "frozen.pb"

    @property
    def saved_model(self):
        return self.folder / "saved_model"

    @property
    def x(self):
        """A batch of two."""
        return self.batch(2)

    @property
    def expected(self):
        """TensorFlow's logits for `x`, with Grappler off."""
        return np.load(self.folder / "expected.npy")

    def batch(self, size, seed=0):
        """Seeded inputs. A larger batch starts with the rows of a smaller one."""
        shape = (size, *_SHAPES.get(self.name, _IMAGE))
        values = np.random.default_rng(seed).standard_normal(shape, np.float32)
        # EfficientNet rescales pixels itself.
        return values * 50 + 128 if self.name == "efficientnet_b0" else values


def load(name):
    """Builds the model in a child process if it is not on disk yet."""
    model = ZooModel(name, _cache_folder() / name)
    if not model.folder.exists():
        subprocess.run([sys.executable, __file__, name], check=True, stdout=subprocess.DEVNULL)
    return model


def _cache_folder():
    try:
        versions = [importlib.metadata.version(name) for name in ("tensorflow-cpu", "keras")]
    except importlib.metadata.PackageNotFoundError:
        from support import needs

        needs.missing("needs the Python packages tensorflow-cpu and keras")
    source = hashlib.sha256(Path(__file__).read_bytes()).hexdigest()[:12]
    return _DEPS / "zoo" / "-".join([*versions, source])


def _define(name):
    import keras
    from keras import layers

    applications = {
        "resnet50": keras.applications.ResNet50,
        "mobilenet_v2": keras.applications.MobileNetV2,
        "efficientnet_b0": keras.applications.EfficientNetB0,
    }
    if name in applications:
        return applications[name](weights=None, input_shape=_IMAGE, classifier_activation=None)
    x = inputs = keras.Input(_SHAPES[name])
    if name == "encoder":
        for _ in range(6):
            x = layers.LayerNormalization()(x + layers.MultiHeadAttention(6, 64)(x, x))
            hidden = layers.Dense(1536, activation="gelu")(x)
            x = layers.LayerNormalization()(x + layers.Dense(384)(hidden))
        x = layers.GlobalAveragePooling1D()(x)
    elif name == "lstm":
        x = layers.LSTM(128)(x)
    else:
        x = layers.Dense(128, activation="relu")(x)
        x = layers.Dense(128, activation="relu")(x)
    return keras.Model(inputs, layers.Dense(10)(x))


def _make_lifelike(network, sample):
    """Fresh weights are mostly ones and zeros, which would hide mistakes and flatter optimizers."""
    import keras

    random = np.random.default_rng(1)
    for weight in network.weights:
        if weight.name == "gamma":
            weight.assign(random.uniform(0.6, 1.2, weight.shape))
        elif weight.name == "beta":
            # Centred on zero, a deep untrained network would amplify rounding errors chaotically.
            weight.assign(random.normal(0.7, 0.3, weight.shape))
        elif weight.name == "bias":
            weight.assign(random.normal(0, 0.1, weight.shape))
    batch_norms = [x for x in network.layers if isinstance(x, keras.layers.BatchNormalization)]
    for layer in batch_norms:
        layer.momentum = 0.0
    if batch_norms:
        network(sample, training=True)


def _build(model):
    import keras
    import tensorflow as tf
    from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

    keras.backend.clear_session()
    keras.utils.set_random_seed(0)
    network = _define(model.name)
    _make_lifelike(network, model.batch(4, seed=1))

    spec = tf.TensorSpec((None, *model.x.shape[1:]), tf.float32, name=model.INPUT_KEY)
    network.export(str(model.saved_model), input_signature=[spec], verbose=False)
    traced = tf.function(lambda x: network(x, training=False)).get_concrete_function(spec)
    graph_def = convert_variables_to_constants_v2(traced).graph.as_graph_def()
    model.frozen.write_bytes(graph_def.SerializeToString())

    config = tf.compat.v1.ConfigProto()
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    with tf.Graph().as_default(), tf.compat.v1.Session(config=config) as session:
        tf.import_graph_def(graph_def, name="")
        logits = session.run(f"{model.output}:0", {f"{model.input}:0": model.x})
    np.save(model.folder / "expected.npy", logits)


def _build_missing(names):
    os.environ.update(KERAS_BACKEND="tensorflow", TF_CPP_MIN_LOG_LEVEL="3")
    os.environ.update(TF_ENABLE_ONEDNN_OPTS="0")
    cache = _cache_folder()
    cache.mkdir(parents=True, exist_ok=True)
    for name in names:
        with open(cache / f"{name}.lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not (cache / name).exists():
                partial = cache / f"{name}.partial"
                shutil.rmtree(partial, ignore_errors=True)
                partial.mkdir()
                _build(ZooModel(name, partial))
                partial.rename(cache / name)


if __name__ == "__main__":
    _build_missing(sys.argv[1:] or NAMES)
