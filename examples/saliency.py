"""Draws which pixels a classifier's decision depends on: the input beside its gradient.

    python examples/train_digits.py digits_model/
    python examples/saliency.py digits_model/ probabilities examples/digits/samples.json map.png

Needs Pillow.
"""

import argparse
import json

import numpy as np
from PIL import Image

import tfhost

HEIGHT = 128


def load_classifier(path, input_name, output):
    """A function from images to class scores."""
    host = tfhost.default_host()
    if path.endswith(".pb"):
        function = tfhost.graph_to_function(host.load_graph(path), "scores", [input_name], [output])
        return lambda images: function(images)[0]
    signature = host.load_model(path).signatures["serving_default"]
    return lambda images: signature(images)[output]


def input_gradient(classifier, images):
    """For each image, the gradient of its best class's score."""
    images = tfhost.constant(images, "float32")
    with tfhost.GradientTape() as tape:
        tape.watch(images)
        best = tfhost.raw_ops.Max(input=classifier(images), axis=-1)
    gradient = tape.gradient(best, images)
    if gradient is None:
        raise SystemExit("the model stops gradients before they reach its input")
    return gradient.numpy()


def picture(images, gradients):
    """One row for each image."""

    def grey(array):
        plane = np.atleast_3d(array).max(-1)
        return (plane - plane.min()) / (np.ptp(plane) or 1)

    rows = [[grey(x), grey(np.abs(g))] for x, g in zip(images, gradients, strict=True)]
    sheet = Image.fromarray((255 * np.block(rows)).astype(np.uint8))
    zoom = max(1, HEIGHT // len(images[0]))
    return sheet.resize((sheet.width * zoom, sheet.height * zoom), Image.Resampling.NEAREST)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model", help="a SavedModel directory, or a frozen .pb file")
    parser.add_argument("output", help="the signature key or tensor that holds the class scores")
    parser.add_argument("inputs", help="an .npz or .json file with one batch of images")
    parser.add_argument("picture", help="the image file to write")
    args = parser.parse_args()

    with open(args.inputs, "rb") as file:
        inputs = json.load(file) if args.inputs.endswith(".json") else dict(np.load(file))
    ((name, images),) = inputs.items()
    gradients = input_gradient(load_classifier(args.model, name, args.output), images)
    picture(np.asarray(images), gradients).save(args.picture)


if __name__ == "__main__":
    main()
