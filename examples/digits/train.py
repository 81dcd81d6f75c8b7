"""Trains model.pb, the small classifier that scripts/demo runs, and freezes it with TensorFlow.

The data is scikit-learn's copy of "Optical Recognition of Handwritten Digits" (E. Alpaydin and
C. Kaynak, CC BY 4.0): 8x8 images whose pixels run from 0 to 16.
"""

from pathlib import Path

import numpy as np
import tensorflow.compat.v1 as tf
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split


def build() -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    pixels = tf.placeholder(tf.float32, [None, 8, 8], name="pixels")
    # Debugging ops, as training code leaves them, for the optimizer to remove.
    scaled = tf.stop_gradient(tf.check_numerics(pixels, "pixels") / 16)
    image = tf.reshape(scaled, [-1, 8, 8, 1])
    filters = tf.get_variable("filters", [3, 3, 1, 16])
    features = tf.nn.conv2d(image, filters, strides=1, padding="SAME")
    features = tf.nn.relu(tf.nn.bias_add(features, tf.get_variable("filter_bias", [16])))
    pooled = tf.reshape(tf.nn.max_pool2d(features, 2, 2, "VALID"), [-1, 256])
    weights, bias = tf.get_variable("weights", [256, 10]), tf.get_variable("bias", [10])
    logits = tf.nn.bias_add(pooled @ weights, bias)
    tf.nn.softmax(logits, name="probabilities")
    return pixels, tf.argmax(logits, 1, name="digit"), logits


def main() -> None:
    digits = load_digits()
    x, held_out_x, y, held_out_y = train_test_split(digits.images, digits.target, random_state=0)
    with tf.Graph().as_default(), tf.Session() as session:
        tf.set_random_seed(0)
        pixels, digit, logits = build()
        loss = tf.losses.sparse_softmax_cross_entropy(y, logits)
        step = tf.train.AdamOptimizer(0.01).minimize(loss)
        session.run(tf.global_variables_initializer())
        for _ in range(200):
            session.run(step, {pixels: x})
        accuracy = np.mean(session.run(digit, {pixels: held_out_x}) == held_out_y)
        frozen = tf.graph_util.convert_variables_to_constants(
            session, session.graph_def, ["digit", "probabilities"]
        )
    Path(__file__).with_name("model.pb").write_bytes(frozen.SerializeToString())
    print(f"held-out accuracy: {accuracy:.1%}")


if __name__ == "__main__":
    main()
