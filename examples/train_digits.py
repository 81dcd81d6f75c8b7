"""Trains a small convolutional classifier without TensorFlow, and saves it for TensorFlow.

    python examples/train_digits.py digits_model/

The data is scikit-learn's copy of "Optical Recognition of Handwritten Digits" (E. Alpaydin and
C. Kaynak, CC BY 4.0).
"""

import argparse

import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import tfhost
from tfhost import raw_ops as ops

EPOCHS, BATCH_SIZE, LEARNING_RATE, MOMENTUM = 15, 32, 0.05, 0.9

random = np.random.default_rng(0)
filters = tfhost.Variable(random.normal(0, 0.4, (3, 3, 1, 16)), dtype="float32")
filter_bias = tfhost.Variable(np.zeros(16, np.float32))
weights = tfhost.Variable(random.normal(0, 0.05, (256, 10)), dtype="float32")
bias = tfhost.Variable(np.zeros(10, np.float32))
parameters = [filters, filter_bias, weights, bias]
velocities = [tfhost.Variable(ops.ZerosLike(x=p), trainable=False) for p in parameters]

PIXELS = tfhost.TensorSpec([None, 8, 8], "float32")


def logits_of(pixels):
    image = pixels[..., None] / 16
    features = ops.Conv2D(input=image, filter=filters, strides=[1, 1, 1, 1], padding="SAME")
    features = ops.Relu(features=ops.BiasAdd(value=features, bias=filter_bias))
    pooled = ops.MaxPool(input=features, ksize=[1, 2, 2, 1], strides=[1, 2, 2, 1], padding="VALID")
    return ops.Reshape(tensor=pooled, shape=[-1, 256]) @ weights + bias


@tfhost.function(input_signature=[PIXELS, tfhost.TensorSpec([None], "int64")])
def train_step(pixels, labels):
    with tfhost.GradientTape() as tape:
        losses = ops.SparseSoftmaxCrossEntropyWithLogits(features=logits_of(pixels), labels=labels)
        loss = ops.Mean(input=losses.loss, axis=0)
    gradients = tape.gradient(loss, parameters)
    for parameter, velocity, gradient in zip(parameters, velocities, gradients, strict=True):
        velocity.assign(MOMENTUM * velocity + gradient)
        parameter.assign_sub(LEARNING_RATE * velocity)


@tfhost.function(input_signature=[PIXELS])
def classify(pixels):
    logits = logits_of(pixels)
    return {
        "digit": ops.ArgMax(input=logits, dimension=1),
        "probabilities": ops.Softmax(logits=logits),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("output", help="a SavedModel directory, or a name that ends in .pb")
    output = parser.parse_args().output

    digits = load_digits()
    x, held_out_x, y, held_out_y = train_test_split(digits.images, digits.target, random_state=0)
    for _ in range(EPOCHS):
        for batch in np.array_split(random.permutation(len(x)), len(x) // BATCH_SIZE):
            train_step(x[batch], y[batch])
    accuracy = np.mean(classify(held_out_x)["digit"].numpy() == held_out_y)
    print(f"held-out accuracy: {accuracy:.1%}")
    tfhost.default_host().save_graph(classify.get_concrete_function().graph, output)


if __name__ == "__main__":
    main()
