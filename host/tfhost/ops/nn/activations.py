"""Activation functions and BiasAdd, with the ops that compute their gradients."""

from __future__ import annotations

import math

import numpy as np

from tfhost.errors import InvalidArgumentError
from tfhost.graph.dtypes import Array
from tfhost.graph.tensors import Shape
from tfhost.ops.core.operands import require_shape, rounded, widened
from tfhost.ops.core.registry import op
from tfhost.ops.core.static import Static, merge_shapes, unchanged

SELU_SCALE = 1.0507009873554805
SELU_SCALED_ALPHA = 1.7580993408473768


def sigmoid(x: Array) -> Array:
    result: Array = 1 / (1 + np.exp(-x))
    return result


def swish(x: Array) -> Array:
    return x * sigmoid(x)


def approximate_gelu(x: Array) -> Array:
    return x * sigmoid(math.sqrt(8 / math.pi) * (x + 0.044715 * x * x * x))


@op("Relu", shape=unchanged)
def relu(features: Array) -> Array:
    return rounded(np.maximum(features, features.dtype.type(0)), features)


@op("Relu6", shape=unchanged)
def relu6(features: Array) -> Array:
    number = features.dtype.type
    return rounded(features.clip(number(0), number(6)), features)


@op("LeakyRelu", shape=unchanged)
def leaky_relu(features: Array, *, alpha: float) -> Array:
    scaled = features * features.dtype.type(alpha)
    if 0 < alpha <= 1:
        return rounded(np.maximum(features, scaled), features)
    return np.where(features > 0, features, scaled)


@op("Elu", shape=unchanged)
def elu(features: Array) -> Array:
    x = widened(features)
    return rounded(np.maximum(x, 0) + np.expm1(np.minimum(x, 0)), features)


@op("Selu", shape=unchanged)
def selu(features: Array) -> Array:
    x = widened(features)
    negative = SELU_SCALED_ALPHA * np.expm1(np.minimum(x, 0))
    return rounded(SELU_SCALE * np.maximum(x, 0) + negative, features)


@op("Softplus", shape=unchanged)
def softplus(features: Array) -> Array:
    x = widened(features)
    return rounded(np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x))), features)


@op("Softsign", shape=unchanged)
def softsign(features: Array) -> Array:
    x = widened(features)
    return rounded(x / (np.abs(x) + 1), features)


def _shared_shape(gradients: Static, features: Static) -> Shape:
    return merge_shapes(gradients.shape, features.shape)


def _matched(gradients: Array, features: Array) -> tuple[Array, Array]:
    require_shape("the gradient", gradients.shape, features.shape)
    return widened(gradients), widened(features)


@op("ReluGrad", shape=_shared_shape)
def relu_grad(gradients: Array, features: Array) -> Array:
    grad, x = _matched(gradients, features)
    return rounded(grad * (x > 0), gradients)


@op("Relu6Grad", shape=_shared_shape)
def relu6_grad(gradients: Array, features: Array) -> Array:
    grad, x = _matched(gradients, features)
    return rounded(grad * ((x > 0) & (x < 6)), gradients)


@op("LeakyReluGrad", shape=_shared_shape)
def leaky_relu_grad(gradients: Array, features: Array, *, alpha: float) -> Array:
    grad, x = _matched(gradients, features)
    return rounded(np.where(x > 0, grad, grad * alpha), gradients)


@op("EluGrad", shape=_shared_shape)
def elu_grad(gradients: Array, outputs: Array) -> Array:
    grad, y = _matched(gradients, outputs)
    return rounded(np.where(y < 0, grad * (y + 1), grad), gradients)


@op("SeluGrad", shape=_shared_shape)
def selu_grad(gradients: Array, outputs: Array) -> Array:
    grad, y = _matched(gradients, outputs)
    return rounded(grad * np.where(y >= 0, SELU_SCALE, y + SELU_SCALED_ALPHA), gradients)


@op("SoftplusGrad", shape=_shared_shape)
def softplus_grad(gradients: Array, features: Array) -> Array:
    grad, x = _matched(gradients, features)
    return rounded(grad / (np.exp(-x) + 1), gradients)


@op("SoftsignGrad", shape=_shared_shape)
def softsign_grad(gradients: Array, features: Array) -> Array:
    grad, x = _matched(gradients, features)
    return rounded(grad / np.square(np.abs(x) + 1), gradients)


def channel_axis(x: Array, data_format: str) -> int:
    if x.ndim < 2:
        raise InvalidArgumentError(f"the input must have rank 2 or more, not {list(x.shape)}")
    return 1 if data_format.startswith("NC") else x.ndim - 1


def per_channel(name: str, vector: Array, x: Array, axis: int) -> Array:
    """A vector with one number for each channel of `x`, shaped to broadcast against it."""
    require_shape(name, vector.shape, (x.shape[axis],))
    return vector.reshape(vector.shape + (1,) * (x.ndim - 1 - axis))


def other_axes(x: Array, axis: int) -> tuple[int, ...]:
    return tuple(other for other in range(x.ndim) if other != axis)


def _bias_add_shape(value: Static, bias: Static, *, data_format: str = "NHWC") -> Shape:
    if value.shape is None:
        return None
    dims, axis = list(value.shape), 1 if data_format == "NCHW" else -1
    if dims[axis] is None:
        dims[axis] = bias.dims(1)[0]
    return tuple(dims)


@op("BiasAdd", "BiasAddV1", shape=_bias_add_shape)
def bias_add(value: Array, bias: Array, *, data_format: str = "NHWC") -> Array:
    result: Array = value + per_channel("the bias", bias, value, channel_axis(value, data_format))
    return result


def _bias_grad_shape(grad: Static, *, data_format: str) -> Shape:
    return (grad.dim(1 if data_format == "NCHW" else -1),)


@op("BiasAddGrad", shape=_bias_grad_shape)
def bias_add_grad(grad: Array, *, data_format: str) -> Array:
    axes = other_axes(grad, channel_axis(grad, data_format))
    return rounded(widened(grad).sum(axes), grad)
