"""Batch normalisation and local response normalisation, with their gradient ops."""

from __future__ import annotations

import numpy as np

from tfhost.errors import InvalidArgumentError
from tfhost.graph.dtypes import Array
from tfhost.graph.tensors import Shape
from tfhost.ops.core.operands import require_shape, rounded, widened
from tfhost.ops.core.registry import op
from tfhost.ops.core.static import Static, unchanged
from tfhost.ops.nn.activations import channel_axis, other_axes, per_channel


def normalize(
    x: Array, scale: Array, offset: Array, mean: Array, variance: Array, epsilon: float, axis: int
) -> Array:
    """A new array, left in float32 if the input has half precision."""
    factor = widened(per_channel("scale", scale, x, axis))
    factor = factor / np.sqrt(widened(per_channel("variance", variance, x, axis)) + epsilon)
    y: Array = widened(x) - widened(per_channel("mean", mean, x, axis))
    y *= factor
    y += widened(per_channel("offset", offset, x, axis))
    return y


def _image_channel_axis(x: Array, data_format: str) -> int:
    if x.ndim not in (4, 5):
        raise InvalidArgumentError(f"the input must have rank 4 or 5, not {list(x.shape)}")
    return channel_axis(x, data_format)


def _channel_mean(x: Array, axis: int) -> Array:
    # NumPy sums along outer axes one row after another, which loses precision in float32.
    total = x.sum(other_axes(x, axis), np.float64)
    return rounded(total / (x.size // max(total.size, 1)), x)


def _batch_norm_shape(x: Static, scale: Static, *_: object) -> tuple[Shape, ...]:
    return (x.shape, *[scale.dims(1)] * 4)


def batch_norm_v3_shape(x: Static, scale: Static, *_: object) -> tuple[Shape, ...]:
    return (*_batch_norm_shape(x, scale), ())


@op("FusedBatchNorm", "FusedBatchNormV2", shape=_batch_norm_shape)
def batch_norm(
    x: Array,
    scale: Array,
    offset: Array,
    mean: Array,
    variance: Array,
    *,
    epsilon: float,
    exponential_avg_factor: float,
    data_format: str,
    is_training: bool,
) -> tuple[Array, ...]:
    axis = _image_channel_axis(x, data_format)
    if not is_training:
        y = normalize(x, scale, offset, mean, variance, epsilon, axis)
        return rounded(y, x), mean, variance, mean, variance

    wide = widened(x)
    batch_mean = _channel_mean(wide, axis)
    batch_variance = _channel_mean(np.square(wide - per_channel("mean", batch_mean, x, axis)), axis)
    y = normalize(wide, scale, offset, batch_mean, batch_variance, epsilon, axis)
    count = x.size // max(scale.size, 1)
    running = [batch_mean, batch_variance * (count / max(count - 1, 1))]
    if exponential_avg_factor != 1:
        require_shape("mean", mean.shape, scale.shape)
        require_shape("variance", variance.shape, scale.shape)
        running = [
            (1 - exponential_avg_factor) * widened(old) + exponential_avg_factor * new
            for old, new in zip((mean, variance), running, strict=True)
        ]
    statistics = (*running, batch_mean, batch_variance)
    return rounded(y, x), *[rounded(statistic, scale) for statistic in statistics]


@op("FusedBatchNormV3", shape=batch_norm_v3_shape)
def batch_norm_v3(
    x: Array,
    scale: Array,
    *others: Array,
    epsilon: float,
    exponential_avg_factor: float,
    data_format: str,
    is_training: bool,
) -> tuple[Array, ...]:
    outputs = batch_norm(
        x,
        scale,
        *others,
        epsilon=epsilon,
        exponential_avg_factor=exponential_avg_factor,
        data_format=data_format,
        is_training=is_training,
    )
    return *outputs, np.zeros((), scale.dtype)


def _batch_norm_grad_shape(_grad: Static, x: Static, scale: Static, *_: Static) -> list[Shape]:
    return [x.shape, scale.dims(1), scale.dims(1), (0,), (0,)]


@op(
    "FusedBatchNormGrad",
    "FusedBatchNormGradV2",
    "FusedBatchNormGradV3",
    shape=_batch_norm_grad_shape,
)
def batch_norm_grad(
    y_backprop: Array,
    x: Array,
    scale: Array,
    mean: Array,
    variance: Array,
    *_reserved: Array,
    epsilon: float,
    data_format: str,
    is_training: bool,
) -> tuple[Array, ...]:
    axis = _image_channel_axis(x, data_format)
    require_shape("y_backprop", y_backprop.shape, x.shape)
    grad, axes = widened(y_backprop), other_axes(x, axis)
    inverse_deviation = 1 / np.sqrt(per_channel("variance", variance, x, axis) + epsilon)
    standard = (widened(x) - per_channel("mean", mean, x, axis)) * inverse_deviation
    to_scale = rounded((grad * standard).sum(axes, np.float64), scale)
    to_offset = rounded(grad.sum(axes, np.float64), scale)
    if is_training:
        count = x.size // max(scale.size, 1)
        grad = grad - per_channel("offset", to_offset / count, x, axis)
        grad -= standard * per_channel("scale", to_scale / count, x, axis)
    to_x = grad * (per_channel("scale", scale, x, axis) * inverse_deviation)
    unused = np.zeros(0, scale.dtype)
    return rounded(to_x, x), to_scale, to_offset, unused, unused


@op("BatchNormWithGlobalNormalization", shape=unchanged)
def global_batch_norm(
    x: Array,
    mean: Array,
    variance: Array,
    beta: Array,
    gamma: Array,
    *,
    variance_epsilon: float,
    scale_after_normalization: bool,
) -> Array:
    scale = gamma if scale_after_normalization else np.ones_like(beta)
    axis = _image_channel_axis(x, "NHWC")
    return rounded(normalize(x, scale, beta, mean, variance, variance_epsilon, axis), x)


def _sum_of_neighbours(x: Array, radius: int) -> Array:
    if x.ndim != 4:
        raise InvalidArgumentError(f"the input must have rank 4, not {list(x.shape)}")
    if radius < 0:
        raise InvalidArgumentError(f"depth_radius cannot be {radius}")
    total = x.copy()
    for distance in range(1, min(radius + 1, x.shape[-1])):
        total[..., distance:] += x[..., :-distance]
        total[..., :-distance] += x[..., distance:]
    return total


@op("LRN", shape=unchanged)
def local_response_norm(
    input: Array, *, depth_radius: int, bias: float, alpha: float, beta: float
) -> Array:
    x = widened(input)
    return rounded(x * (bias + alpha * _sum_of_neighbours(x * x, depth_radius)) ** -beta, input)


@op("LRNGrad", shape=unchanged)
def local_response_norm_grad(
    input_grads: Array,
    input_image: Array,
    output_image: Array,
    *,
    depth_radius: int,
    bias: float,
    alpha: float,
    beta: float,
) -> Array:
    require_shape("input_grads", input_grads.shape, input_image.shape)
    require_shape("output_image", output_image.shape, input_image.shape)
    grad, x, y = widened(input_grads), widened(input_image), widened(output_image)
    norm = bias + alpha * _sum_of_neighbours(x * x, depth_radius)
    through_norm = 2 * alpha * beta * x * _sum_of_neighbours(grad * y / norm, depth_radius)
    return rounded(grad * norm**-beta - through_norm, input_grads)
