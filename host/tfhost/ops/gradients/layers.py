"""Gradients of the layers of neural networks."""

from __future__ import annotations

from typing import Any

from tfhost.ops.gradients.helpers import unbroadcast
from tfhost.ops.gradients.registry import Applied, Emitter, NoGradientError, Tensor, gradient

_SELU_SCALE = 1.0507009873554805
_SELU_ALPHA = 1.6732632423543772


@gradient("Relu")
def relu(ops: Emitter, op: Applied, g: Tensor) -> Tensor:
    return ops.ReluGrad(g, op.outputs[0])


@gradient("Relu6", "LeakyRelu")
def piecewise_linear(ops: Emitter, op: Applied, g: Tensor) -> Tensor:
    return getattr(ops, f"{op.type}Grad")(g, op.inputs[0], **op.settings())


@gradient("ReluGrad", "Relu6Grad", "LeakyReluGrad")
def piecewise_linear_grad(ops: Emitter, op: Applied, g: Tensor) -> list[Tensor]:
    features = op.inputs[1]
    return op.each(
        lambda: getattr(ops, op.type)(g, features, **op.settings()),
        lambda: ops.ZerosLike(features),
    )


@gradient("Selu")
def selu(ops: Emitter, op: Applied, g: Tensor) -> Tensor:
    y = op.outputs[0]
    return g * ops.SelectV2(y < 0, y + _SELU_SCALE * _SELU_ALPHA, _SELU_SCALE)


@gradient("BiasAdd", "BiasAddV1")
def bias_add(ops: Emitter, op: Applied, g: Tensor) -> list[Tensor]:
    return op.each(lambda: g, lambda: ops.BiasAddGrad(g, **op.settings()))


@gradient("BiasAddGrad")
def bias_add_grad(ops: Emitter, op: Applied, g: Tensor) -> Tensor:
    return ops.BiasAdd(ops.ZerosLike(op.inputs[0]), g, **op.settings())


def _through_softmax(ops: Emitter, g: Tensor, probabilities: Tensor) -> Tensor:
    return (g - ops.Sum(g * probabilities, -1, keep_dims=True)) * probabilities


@gradient("Softmax")
def softmax(ops: Emitter, op: Applied, g: Tensor) -> Tensor:
    return _through_softmax(ops, g, op.outputs[0])


@gradient("LogSoftmax")
def log_softmax(ops: Emitter, op: Applied, g: Tensor) -> Tensor:
    return g - ops.Sum(g, -1, keep_dims=True) * ops.Exp(op.outputs[0])


@gradient("SoftmaxCrossEntropyWithLogits", "SparseSoftmaxCrossEntropyWithLogits")
def cross_entropy(ops: Emitter, op: Applied, of_loss: Tensor, of_backprop: Tensor) -> list[Tensor]:
    """Second derivatives flow through the op's second output, softmax(logits) - labels."""
    (logits, labels), (loss, backprop) = op.inputs, op.outputs
    weights = ops.ExpandDims(ops.ZerosLike(loss) if of_loss is None else of_loss, -1)

    def of_logits() -> Tensor:
        g = weights * backprop
        if of_backprop is not None:
            g += _through_softmax(ops, of_backprop, ops.Softmax(logits))
        return unbroadcast(ops, g, logits)

    def of_labels() -> Tensor:
        g = -weights * ops.LogSoftmax(logits)
        return unbroadcast(ops, g if of_backprop is None else g - of_backprop, labels)

    return op.each(of_logits, of_labels)


# Each convolution, and the ops that give the gradients of its input and its filter.
_CONVOLUTIONS = [
    ("Conv2D", "Conv2DBackpropInput", "Conv2DBackpropFilter"),
    ("Conv3D", "Conv3DBackpropInputV2", "Conv3DBackpropFilterV2"),
    (
        "DepthwiseConv2dNative",
        "DepthwiseConv2dNativeBackpropInput",
        "DepthwiseConv2dNativeBackpropFilter",
    ),
]
_FAMILIES = {name: family for family in _CONVOLUTIONS for name in family}


@gradient(*_FAMILIES)
def convolution(ops: Emitter, op: Applied, g: Tensor) -> list[Tensor]:
    """A convolution and its two backprop ops each have the other two as their gradients."""
    family = _FAMILIES[op.type]
    forward, to_input, to_filter = (getattr(ops, name) for name in family)
    attrs = op.settings()

    def of_input(x: Tensor, weights: Tensor, y: Tensor) -> Tensor:
        return to_input(ops.Shape(x), weights, y, **attrs)

    def of_filter(x: Tensor, weights: Tensor, y: Tensor) -> Tensor:
        return to_filter(x, ops.Shape(weights), y, **attrs)

    if op.type == family[0]:
        x, weights = op.inputs
        return op.each(lambda: of_input(x, weights, g), lambda: of_filter(x, weights, g))
    x, weights, y = op.inputs
    if op.type == family[1]:
        return op.each(None, lambda: of_filter(g, weights, y), lambda: forward(g, weights, **attrs))
    return op.each(lambda: of_input(x, g, y), None, lambda: forward(x, g, **attrs))


@gradient("MaxPool", "MaxPool3D")
def max_pool(ops: Emitter, op: Applied, g: Tensor) -> Tensor:
    return getattr(ops, f"{op.type}Grad")(op.inputs[0], op.outputs[0], g, **op.settings())


@gradient("MaxPoolV2")
def max_pool_v2(ops: Emitter, op: Applied, g: Tensor) -> Tensor:
    x, *window = op.inputs
    return ops.MaxPoolGradV2(x, op.outputs[0], g, *window, **op.settings())


@gradient("MaxPoolWithArgmax")
def max_pool_with_argmax(ops: Emitter, op: Applied, g: Tensor, _: Tensor) -> Tensor:
    return ops.MaxPoolGradWithArgmax(op.inputs[0], g, op.outputs[1], **op.settings())


@gradient("MaxPoolGrad", "MaxPool3DGrad")
def max_pool_grad(ops: Emitter, op: Applied, g: Tensor) -> list[Tensor]:
    x, y, _ = op.inputs
    attrs = op.settings()
    if attrs.pop("explicit_paddings", ()):
        raise NoGradientError("max pooling with explicit padding has no second derivative")
    return op.each(
        lambda: ops.ZerosLike(x),
        lambda: ops.ZerosLike(y),
        lambda: getattr(ops, f"{op.type}Grad")(x, y, g, **attrs),
    )


@gradient("AvgPool", "AvgPool3D")
def avg_pool(ops: Emitter, op: Applied, g: Tensor) -> Tensor:
    return getattr(ops, f"{op.type}Grad")(ops.Shape(op.inputs[0]), g, **op.settings())


@gradient("AvgPoolGrad", "AvgPool3DGrad")
def avg_pool_grad(ops: Emitter, op: Applied, g: Tensor) -> list[Tensor]:
    return [None, getattr(ops, op.type.removesuffix("Grad"))(g, **op.settings())]


@gradient("LRN")
def local_response_norm(ops: Emitter, op: Applied, g: Tensor) -> Tensor:
    return ops.LRNGrad(g, op.inputs[0], op.outputs[0], **op.settings())


@gradient("ResizeBilinear", "ResizeBicubic")
def resize(ops: Emitter, op: Applied, g: Tensor) -> Tensor:
    return getattr(ops, f"{op.type}Grad")(g, op.inputs[0], **op.settings())


@gradient("ResizeNearestNeighbor")
def resize_nearest(ops: Emitter, op: Applied, g: Tensor) -> Tensor:
    return ops.ResizeNearestNeighborGrad(g, ops.Shape(op.inputs[0])[1:3], **op.settings())


@gradient("FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3")
def batch_norm(ops: Emitter, op: Applied, g: Tensor, *of_statistics: Any) -> list[Tensor]:
    """Built from simple ops, so it can be differentiated again. Only `y` has a gradient."""
    if g is None:
        raise NoGradientError(f"only the first output of {op.type} has a gradient")
    x, scale, _, mean, variance = op.inputs
    layout = op.attrs["data_format"]
    axes = [axis for axis, letter in enumerate(layout) if letter != "C"]
    per_channel = [-1 if letter == "C" else 1 for letter in layout]
    g, centred = (ops.Cast(tensor, DstT=scale.dtype) for tensor in (g, x))

    def average(tensor: Tensor) -> Tensor:
        return ops.Mean(tensor, axes, keep_dims=True)

    is_training = op.attrs["is_training"]
    centred -= average(centred) if is_training else ops.Reshape(mean, per_channel)
    spread = average(centred * centred) if is_training else ops.Reshape(variance, per_channel)
    inverse = ops.Rsqrt(spread + op.attrs["epsilon"])
    normal, gain = centred * inverse, ops.Reshape(scale, per_channel) * inverse
    direct = g - average(g) - normal * average(g * normal) if is_training else g
    return op.each(
        lambda: ops.Cast(direct * gain, DstT=x.dtype),
        lambda: ops.Sum(g * normal, axes),
        lambda: ops.Sum(g, axes),
        None if is_training else lambda: -ops.Sum(g * gain, axes),
        None if is_training else lambda: -0.5 * ops.Sum(g * gain * normal * inverse, axes),
    )
