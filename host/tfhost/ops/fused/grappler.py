"""The fused ops that Grappler's remapper and optimize_for_inference leave in saved graphs."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from tfhost.errors import InvalidArgumentError, UnimplementedError
from tfhost.graph.dtypes import Array, DType
from tfhost.graph.structure import make_node
from tfhost.graph.tensors import Shape
from tfhost.ops.array.pads import mirror_pad
from tfhost.ops.core.context import KernelContext
from tfhost.ops.core.evaluate import evaluate, is_pure
from tfhost.ops.core.operands import rounded, widened
from tfhost.ops.core.registry import find_op, op
from tfhost.ops.core.static import Static, unchanged
from tfhost.ops.math.matmul import matmul_shape
from tfhost.ops.nn import activations, normalization
from tfhost.ops.nn.convolution import (
    conv_shape,
    convolve,
    convolve_depthwise,
    depthwise_shape,
    sliding_of,
)


def _exact_gelu(x: Array) -> Array:
    erf = find_op("Erf")
    assert erf is not None
    result: Array = 0.5 * x * (1 + erf.kernel(x * math.sqrt(0.5)))
    return result


_ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "Identity": lambda x: x,
    "Relu": activations.relu,
    "Relu6": activations.relu6,
    "Elu": activations.elu,
    "Tanh": np.tanh,
    "Sigmoid": activations.sigmoid,
    "GeluExact": _exact_gelu,
    "GeluApproximate": activations.approximate_gelu,
    "_MklSwish": activations.swish,
    "_FusedHardSwish": lambda x: x * activations.relu6(x + 3) / 6,
    "Mish": lambda x: x * np.tanh(activations.softplus(x)),
}
_ARGUMENT_COUNTS = {"BiasAdd": 1, "Add": 1, "FusedBatchNorm": 4}


def _activate(name: str, x: Array, alpha: float) -> Array:
    if name == "LeakyRelu":
        return activations.leaky_relu(x, alpha=alpha)
    if name not in _ACTIVATIONS:
        raise UnimplementedError(f"the fused op {name!r} is not supported")
    return _ACTIVATIONS[name](x)


def _finish(x: Array, args: Sequence[Array], ctx: KernelContext) -> Array:
    """Applies the node's `fused_ops`, each of which takes its share of `args`."""
    attrs = ctx.node.attrs
    steps, layout = attrs["fused_ops"], attrs.get("data_format", "NHWC")
    needed = sum(_ARGUMENT_COUNTS.get(step, 0) for step in steps)
    if not steps or needed != len(args):
        raise InvalidArgumentError(f"the fused ops {list(steps)} cannot take {len(args)} arguments")
    axis, remaining = activations.channel_axis(x, layout), map(widened, args)
    for step in steps:
        if step == "BiasAdd":
            x += activations.per_channel("the bias", next(remaining).ravel(), x, axis)
        elif step == "Add":
            x += next(remaining)
        elif step == "FusedBatchNorm":
            scale, offset, mean, variance = (next(remaining) for _ in range(4))
            x = normalization.normalize(x, scale, offset, mean, variance, attrs["epsilon"], axis)
        else:
            x = _activate(step, x, attrs["leakyrelu_alpha"])
    return x


def _fused_convolution(
    function: Callable[..., Array], x: Array, filter: Array, args: list[Array], ctx: KernelContext
) -> Array:
    attrs = ctx.node.attrs
    if x.dtype.kind == "i" or attrs.get("filter_format", "HWIO") != "HWIO":
        raise UnimplementedError("only floating-point filters in HWIO order are supported")
    if attrs.get("padding_list"):
        raise UnimplementedError("padding_list is not supported")
    return rounded(_finish(function(x, filter, sliding_of(ctx)), args, ctx), x)


@op("_FusedConv2D", "_FusedConv3D", shape=conv_shape)
def fused_conv(
    input: Array, filter: Array, args: list[Array], *_host_args: object, ctx: KernelContext
) -> Array:
    return _fused_convolution(convolve, input, filter, args, ctx)


@op("_FusedDepthwiseConv2dNative", shape=depthwise_shape)
def fused_depthwise(input: Array, filter: Array, args: list[Array], *, ctx: KernelContext) -> Array:
    return _fused_convolution(convolve_depthwise, input, filter, args, ctx)


def _padded_conv_shape(input: Static, *others: Static) -> Shape:
    return input.dims(4)[0], None, None, others[-1].dims(4)[3]


@op("FusedPadConv2D", shape=_padded_conv_shape)
def pad_and_convolve(
    input: Array, paddings: Array, filter: Array, *, T: DType, mode: str, ctx: KernelContext
) -> Array:
    attrs = ctx.node.attrs
    conv = make_node("Conv2D", "conv", T=T, strides=attrs["strides"], padding=attrs["padding"])
    result: Array = evaluate(conv, [mirror_pad(input, paddings, mode=mode), filter])[0]
    return result


@op("FusedResizeAndPadConv2D", shape=_padded_conv_shape)
def resize_pad_and_convolve(
    input: Array, size: Array, paddings: Array, filter: Array, *, T: DType, ctx: KernelContext
) -> Array:
    attrs = ctx.node.attrs
    resize = make_node("ResizeBilinear", "resize", T=T, align_corners=attrs["resize_align_corners"])
    resized = evaluate(resize, [input, size])[0].astype(input.dtype)
    return pad_and_convolve(resized, paddings, filter, T=T, mode=attrs["mode"], ctx=ctx)


@op("_FusedMatMul", shape=matmul_shape)
def fused_matmul(
    a: Array,
    b: Array,
    args: list[Array],
    *,
    transpose_a: bool,
    transpose_b: bool,
    ctx: KernelContext,
) -> Array:
    left, right = widened(a.T if transpose_a else a), widened(b.T if transpose_b else b)
    if a.ndim != 2 or b.ndim != 2 or left.shape[1] != len(right):
        raise InvalidArgumentError(f"cannot multiply {list(left.shape)} by {list(right.shape)}")
    return rounded(_finish(left @ right, args, ctx), a)


@op("_FusedBatchNormEx", shape=normalization.batch_norm_v3_shape)
def fused_batch_norm(
    x: Array,
    scale: Array,
    offset: Array,
    mean: Array,
    variance: Array,
    side_inputs: list[Array],
    *,
    epsilon: float,
    exponential_avg_factor: float,
    activation_mode: str,
    data_format: str,
    is_training: bool,
) -> tuple[Array, ...]:
    y, *statistics = normalization.batch_norm_v3(
        widened(x),
        scale,
        offset,
        mean,
        variance,
        epsilon=epsilon,
        exponential_avg_factor=exponential_avg_factor,
        data_format=data_format,
        is_training=is_training,
    )
    for side_input in side_inputs:
        y += widened(side_input)
    return rounded(_activate(activation_mode, y, alpha=0.2), x), *statistics


@op("_UnaryOpsComposition", shape=unchanged)
def unary_composition(x: Array, *, T: DType, op_names: tuple[str, ...]) -> Array:
    for name in op_names:
        step = make_node(name, name, T=T)
        found = find_op(name)
        if found is None or found.shape_rule is not unchanged or not is_pure(step):
            raise InvalidArgumentError(f"{name!r} is not an elementwise op")
        (x,) = evaluate(step, [x])
    return x
