"""Writes cases for inference.py: kinds of vision and audio model, with seeded weights.

python benchmarks/inference_models.py DIR [NAME...]
"""

import argparse
import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

os.environ.update(KERAS_BACKEND="tensorflow", TF_CPP_MIN_LOG_LEVEL="3")

import keras
import numpy as np
import tensorflow as tf
from keras import layers, ops


class Network(NamedTuple):
    """None in `shape` is a size that is left open, and `sample` is the shape to run."""

    body: Callable[[Any], Any]
    shape: tuple[int | None, ...]
    sample: tuple[int, ...]
    # TensorFlow's own ops, which Keras does not take among its layers.
    before: Callable[[Any], Any] = lambda x: x
    after: Callable[[Any], Any] = lambda y: y
    policy: str = "float32"


def normalized(x: Any, activation: str | None = "relu") -> Any:
    return layers.Activation(activation)(layers.BatchNormalization()(x))


def conv(x: Any, width: int, size: Any = 3, stride: int = 1, **options: Any) -> Any:
    return layers.Conv2D(width, size, stride, "same", kernel_initializer="he_normal", **options)(x)


def classes(x: Any) -> Any:
    return layers.Dense(10)(layers.GlobalAveragePooling2D()(x))


def keyword_spotting() -> Network:
    """Ten seconds of sound, a log-mel spectrogram, and separable convolutions."""

    def log_mel(sound: Any) -> Any:
        spectrum = tf.abs(tf.signal.stft(sound, 400, 160, 512))
        mel = tf.signal.linear_to_mel_weight_matrix(64, 257, 16000, 125, 7500)
        return tf.math.log(tf.matmul(spectrum, mel) + 1e-3)[..., None]

    def body(x: Any) -> Any:
        x = normalized(conv(x, 32, (10, 4), 2))
        for width, stride in (64, 1), (64, 2), (128, 2):
            x = normalized(layers.DepthwiseConv2D(3, stride, "same")(x))
            x = normalized(conv(x, width, 1))
        return classes(x)

    return Network(body, (None,), (1, 160_000), before=log_mel)


def wavenet() -> Network:
    """Gated, causal, dilated 1-D convolutions over a signal of any length."""

    def body(x: Any) -> Any:
        x, skips = layers.Conv1D(64, 1)(x), []
        for level in range(8):
            wide = layers.Conv1D(128, 3, padding="causal", dilation_rate=2**level)(x)
            signal, gate = ops.split(wide, 2, -1)
            skips.append(layers.Conv1D(64, 1)(ops.tanh(signal) * ops.sigmoid(gate)))
            x = x + skips[-1]
        return layers.Conv1D(16, 1)(ops.relu(layers.Add()(skips)))

    return Network(body, (None, 1), (1, 4000, 1))


def vit() -> Network:
    def body(x: Any) -> Any:
        x = layers.Reshape((196, 192))(layers.Conv2D(192, 16, 16)(x))
        x = x + np.random.default_rng(0).standard_normal((196, 192), np.float32)
        for _ in range(4):
            y = layers.LayerNormalization()(x)
            x = x + layers.MultiHeadAttention(3, 64)(y, y)
            x = x + layers.Dense(192)(layers.Dense(768, "gelu")(layers.LayerNormalization()(x)))
        return layers.Dense(10)(layers.LayerNormalization()(x)[:, 0])

    return Network(body, (224, 224, 3), (1, 224, 224, 3))


def super_resolution() -> Network:
    """Residual blocks with PReLU, two pixel shuffles, and a bicubic skip, on any size of image."""

    def body(image: Any) -> Any:
        x = first = conv(image, 32, 5)
        for _ in range(3):
            slope = keras.initializers.RandomUniform(0.1, 0.3)
            x = x + 0.1 * conv(layers.PReLU(slope, shared_axes=[1, 2])(conv(x, 32)), 32)
        x = layers.Lambda(lambda x: tf.nn.depth_to_space(x, 2))(conv(x + first, 128))
        x = layers.Lambda(lambda x: tf.nn.depth_to_space(x, 2))(conv(x, 12))
        return x + layers.UpSampling2D(4, interpolation="bicubic")(image)

    return Network(body, (None, None, 3), (1, 96, 96, 3))


def style_transfer() -> Network:
    """Reflected padding, instance norm, and upsampling by repetition."""

    def layer(x: Any, width: int, size: int = 3, stride: int = 1) -> Any:
        amounts = [[0, 0], [size // 2] * 2, [size // 2] * 2, [0, 0]]
        x = layers.Conv2D(width, size, stride)(ops.pad(x, amounts, "reflect"))
        return layers.GroupNormalization(-1)(x)

    def body(x: Any) -> Any:
        for width, size, stride in (16, 9, 1), (32, 3, 2), (64, 3, 2):
            x = ops.relu(layer(x, width, size, stride))
        for _ in range(2):
            x = x + layer(ops.relu(layer(x, 64)), 64)
        for width in 32, 16:
            x = ops.relu(layer(layers.UpSampling2D()(x), width))
        return ops.tanh(layer(x, 3, 9))

    return Network(body, (192, 192, 3), (1, 192, 192, 3))


def diffusion_unet() -> Network:
    """Group norm and swish, with attention at the bottom."""

    def block(x: Any, width: int) -> Any:
        y = x
        for _ in range(2):
            y = conv(ops.swish(layers.GroupNormalization(16)(y)), width)
        return y + (x if x.shape[-1] == width else conv(x, width, 1))

    def body(x: Any) -> Any:
        skip = block(conv(x, 64), 64)
        x = block(layers.AveragePooling2D(2)(skip), 128)
        tokens = layers.Reshape((-1, 128))(x)
        x = x + layers.Reshape(x.shape[1:])(layers.MultiHeadAttention(2, 64)(tokens, tokens))
        x = layers.Concatenate()([layers.UpSampling2D()(x), skip])
        return conv(block(x, 64), 4)

    return Network(body, (32, 32, 4), (2, 32, 32, 4))


def deeplab() -> Network:
    """Dilated convolutions, plain and depthwise, and bilinear upsampling."""

    def body(x: Any) -> Any:
        x = normalized(conv(x, 32, 3, 2))
        for width, stride, rate in (64, 2, 1), (128, 2, 1), (256, 1, 2), (256, 1, 4):
            x = normalized(layers.DepthwiseConv2D(3, stride, "same", dilation_rate=rate)(x))
            x = normalized(conv(x, width, 1))
        pooled = conv(layers.GlobalAveragePooling2D(keepdims=True)(x), 64, 1)
        branches = [normalized(conv(x, 64, dilation_rate=rate)) for rate in (1, 6, 12, 18)]
        x = layers.Concatenate()([*branches, layers.Resizing(33, 33)(pooled)])
        return layers.Resizing(257, 257)(conv(normalized(conv(x, 128, 1)), 21, 1))

    return Network(body, (257, 257, 3), (1, 257, 257, 3))


def convnext() -> Network:
    def body(x: Any) -> Any:
        for width, stride in (96, 4), (192, 2), (384, 2):
            x = layers.LayerNormalization()(layers.Conv2D(width, stride, stride)(x))
            y = layers.LayerNormalization()(conv(x, width, 7, groups=width))
            x = x + 0.5 * layers.Dense(width)(layers.Dense(4 * width, "gelu")(y))
        return classes(x)

    return Network(body, (224, 224, 3), (1, 224, 224, 3))


def resnext() -> Network:
    """Grouped convolutions with few channels in each group."""

    def body(x: Any) -> Any:
        x = layers.MaxPooling2D(3, 2, "same")(normalized(conv(x, 64, 7, 2)))
        for width, stride in (128, 1), (256, 2), (512, 2):
            y = normalized(conv(normalized(conv(x, width, 1)), width, 3, stride, groups=32))
            x = ops.relu(normalized(conv(y, width, 1), None) + conv(x, width, 1, stride))
        return classes(x)

    return Network(body, (224, 224, 3), (1, 224, 224, 3))


def generator() -> Network:
    """A DCGAN's transposed convolutions."""

    def body(x: Any) -> Any:
        x = layers.Reshape((4, 4, 256))(layers.Dense(4096)(x))
        for width in 128, 64, 32:
            x = normalized(layers.Conv2DTranspose(width, 4, 2, "same")(x), "leaky_relu")
        return layers.Conv2DTranspose(3, 5, 2, "same", activation="tanh")(x)

    return Network(body, (100,), (8, 100))


def unet3d() -> Network:
    def block(x: Any, width: int) -> Any:
        x = layers.Conv3D(width, 3, padding="same")(x)
        return layers.LeakyReLU(0.01)(layers.GroupNormalization(-1)(x))

    def body(x: Any) -> Any:
        skip = block(block(x, 16), 16)
        x = block(block(layers.AveragePooling3D(2)(skip), 32), 32)
        x = layers.Concatenate()([layers.Conv3DTranspose(16, 2, 2)(x), skip])
        return layers.Conv3D(3, 1, activation="softmax")(block(x, 16))

    return Network(body, (32, 32, 32, 1), (1, 32, 32, 32, 1))


def yolo() -> Network:
    """Split and joined branches, mish, a pyramid of wide pools, top-k and NMS."""

    def body(x: Any) -> Any:
        x = normalized(conv(x, 16, 3, 2), "silu")
        for width in 32, 64, 128:
            kept, rest = ops.split(normalized(conv(x, width, 3, 2), "mish"), 2, -1)
            parts = [kept, rest, rest + normalized(conv(rest, width // 2), "silu")]
            x = normalized(conv(layers.Concatenate()(parts), width, 1), "silu")
        pools = [layers.MaxPooling2D(size, 1, "same")(x) for size in (5, 9, 13)]
        return layers.Reshape((-1, 84))(conv(layers.Concatenate()([x, *pools]), 252, 1))

    def best_boxes(raw: Any) -> Any:
        centres = tf.sigmoid(raw[0, :, :2])
        sizes = tf.sigmoid(raw[0, :, 2:4]) / 20
        scores, rows = tf.math.top_k(tf.reduce_max(raw[0, :, 4:], 1), 300)
        boxes = tf.gather(tf.concat([centres - sizes, centres + sizes], 1), rows)
        return tf.gather(boxes, tf.image.non_max_suppression(boxes, scores, 20, 0.5))

    return Network(body, (320, 320, 3), (1, 320, 320, 3), after=best_boxes)


def vit_bfloat16() -> Network:
    return vit()._replace(policy="mixed_bfloat16")


NETWORKS = {
    make.__name__.replace("_", "-"): make
    for make in (
        *(keyword_spotting, wavenet, vit, vit_bfloat16, super_resolution, style_transfer),
        *(diffusion_unet, deeplab, convnext, resnext, generator, unet3d, yolo),
    )
}


def write_case(network: Network, folder: Path) -> None:
    keras.backend.clear_session()
    keras.utils.set_random_seed(0)
    keras.config.set_dtype_policy(network.policy)
    random = np.random.default_rng(0)
    spec = tf.TensorSpec((None, *network.shape), name="x")
    shape = tf.function(network.before).get_concrete_function(spec).output_shapes
    inputs = keras.Input(tuple(shape[1:]))
    model = keras.Model(inputs, network.body(inputs))
    # Fresh scales and offsets are ones and zeros, which optimizers would remove.
    for weight in model.weights:
        if weight.name in ("gamma", "beta", "bias"):
            weight.assign_add(random.normal(0, 0.1, weight.shape))

    @tf.function(input_signature=[spec], autograph=False)
    def serve(x: Any) -> dict[str, Any]:
        return {"y": network.after(tf.cast(model(network.before(x)), tf.float32))}

    root = tf.Module()
    root.weights = [weight.value for weight in model.weights]
    tf.saved_model.save(root, str(folder / "saved_model"), {"serving_default": serve})
    x = random.standard_normal(network.sample, np.float32)
    np.savez(folder / "inputs.npz", x=x)
    np.savez(folder / "expected.npz", **serve(x))
    case = {"model": "saved_model", "signature": "serving_default"}
    (folder / "case.json").write_text(json.dumps(case))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", metavar="|".join(NETWORKS))
    options = parser.parse_args()
    tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": True})
    for name in options.names or NETWORKS:
        write_case(NETWORKS[name](), options.folder / name)
        print(name, flush=True)


if __name__ == "__main__":
    main()
