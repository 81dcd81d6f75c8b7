"""The fused ops that sessions rewrite graphs into, for any plugin to implement.

They take float32, channels last. Constant weights are attributes, for a kernel to pack once.
The kernels here define what each computes; docs/cpu-kernels.md says it in words.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from tfhost.errors import InvalidArgumentError, UnimplementedError
from tfhost.graph.attrs import Attrs
from tfhost.graph.catalog import declare
from tfhost.graph.dtypes import Array
from tfhost.graph.spec import parse_signature
from tfhost.graph.tensors import Shape
from tfhost.ops.core.context import KernelContext, RuleContext
from tfhost.ops.core.operands import require_shape
from tfhost.ops.core.registry import find_op, op
from tfhost.ops.core.static import Static, broadcast, broadcast_shapes, unchanged
from tfhost.ops.nn import activations
from tfhost.ops.nn.convolution import convolve, convolve_depthwise, sliding_of
from tfhost.ops.nn.convolution_backprop import backprop_input, backprop_input_shape
from tfhost.ops.nn.windows import Ints

CONV = "_HostConv2D"
NARROW_CONV = "_HostNarrowConv2D"
CONV_3D = "_HostConv3D"
TRANSPOSED = "_HostConv2DTranspose"
TRANSPOSED_3D = "_HostConv3DTranspose"
DEPTHWISE = "_HostDepthwiseConv2D"
EXPANDED_DEPTHWISE = "_HostExpandedDepthwiseConv2D"
DENSE = "_HostDense"
LAYER_NORM = "_HostLayerNorm"
ELEMENTWISE = "_HostElementwise"

# The steps that are stock ops of the same name.
BINARY_STEPS = frozenset(
    {"Add", "Maximum", "Minimum", "Mul", "RealDiv", "SquaredDifference", "Sub"}
)
UNARY_STEPS = frozenset(
    {"Abs", "Elu", "Erf", "Erfc", "Exp", "Log", "Neg", "Reciprocal", "Relu", "Relu6", "Rsqrt"}
    | {"Sigmoid", "Softplus", "Sqrt", "Square", "Tanh"}
)

_AFFINE = ("scale: tensor", "bias: tensor")
_ACTIVATION = ("activation: string = 'Identity'", "alpha: float = 0")
_RESIDUALS = "num_residuals: int >= 0 = 0"
_WINDOW = (
    "strides: list(int)",
    "padding: {'SAME', 'VALID', 'EXPLICIT'}",
    "explicit_paddings: list(int) = []",
    "dilations: list(int) = [1, 1, 1, 1]",
)
_WINDOW_3D = (*_WINDOW[:-1], "dilations: list(int) = [1, 1, 1, 1, 1]")


def declare_fused(name: str, inputs: Sequence[str], *attrs: str) -> None:
    declare(parse_signature(name, inputs, ["y: float"], attrs))


for _name, _window in (CONV, _WINDOW), (NARROW_CONV, _WINDOW), (CONV_3D, _WINDOW_3D):
    declare_fused(
        _name,
        ["x: float", "gates: num_gates * float", "residuals: num_residuals * float"],
        *("filter: tensor", "groups: int >= 1 = 1", "pixels_hint: int >= 0 = 0", *_window),
        *("num_gates: int >= 0 = 0", _RESIDUALS, *_AFFINE, *_ACTIVATION),
    )
for _name, _window in (TRANSPOSED, _WINDOW), (TRANSPOSED_3D, _WINDOW_3D):
    declare_fused(
        _name, ["x: float", "sizes: int32"], "filter: tensor", *_window, *_AFFINE, *_ACTIVATION
    )
declare_fused(DEPTHWISE, ["x: float"], "filter: tensor", *_WINDOW, *_AFFINE, *_ACTIVATION)
declare_fused(
    EXPANDED_DEPTHWISE,
    ["x: float"],
    *[f"expansion_{attr}" for attr in ("filter: tensor", *_AFFINE, *_ACTIVATION)],
    *("filter: tensor", *_WINDOW, *_AFFINE, *_ACTIVATION),
)
DENSE_INPUTS = ("x: float", "residuals: num_residuals * float")
DENSE_ATTRS = (
    *("weights: tensor", "axes: int >= 1 = 1", "transpose: bool = false"),
    *(_RESIDUALS, *_AFFINE, *_ACTIVATION, "weights_id: int = 0"),
)
declare_fused(DENSE, DENSE_INPUTS, *DENSE_ATTRS)
declare_fused(LAYER_NORM, ["x: float"], "epsilon: float", *_AFFINE)
declare_fused(
    ELEMENTWISE,
    ["inputs: N * float"],
    *("N: int >= 1", "constants: list(float) = []", "steps: list(string)", "operands: list(int)"),
)


def _stock(name: str) -> Callable[..., Array]:
    found = find_op(name)
    assert found is not None
    return found.kernel


_COMPOSITE_STEPS: dict[str, Callable[[Array], Array]] = {
    "Gelu": lambda x: 0.5 * x * _stock("Erfc")(np.asarray(x * -math.sqrt(0.5))),
    "GeluTanh": activations.approximate_gelu,
    "HardSwish": lambda x: x * (np.clip(x + 3, 0, 6) / 6),
    "Swish": activations.swish,
}


def _apply_step(name: str, x: Array, y: Array) -> Array:
    """A step with one operand ignores `y`."""
    if name in BINARY_STEPS:
        return np.asarray(_stock(name)(x, y))
    if name == "LeakyRelu":
        return activations.leaky_relu(x, alpha=float(y))
    function = _stock(name) if name in UNARY_STEPS else _COMPOSITE_STEPS.get(name)
    if function is None:
        raise UnimplementedError(f"there is no elementwise step named {name}")
    return np.asarray(function(x))


@op(ELEMENTWISE, shape=lambda inputs: broadcast(*inputs))
def elementwise(
    inputs: list[Array], *, constants: Sequence[float], steps: Sequence[str], operands: Ints
) -> Array:
    if not steps or len(operands) != 2 * len(steps):
        raise InvalidArgumentError("there must be a step, and two operands for each")
    values = [*inputs, *[np.array(constant, np.float32) for constant in constants]]
    for step, x, y in zip(steps, operands[::2], operands[1::2], strict=True):
        if not (0 <= x < len(values) and 0 <= y < len(values)):
            raise InvalidArgumentError(f"{step} reads a value out of range")
        values.append(_apply_step(step, values[x], values[y]))
    return np.broadcast_to(values[-1], np.broadcast_shapes(*[x.shape for x in inputs]))


def finish(result: Array, channels: Ints, residuals: list[Array], attrs: Attrs) -> Array:
    """`channels` is the end of the result's shape."""
    for name in ("scale", "bias"):
        require_shape(name, attrs[name].shape, [math.prod(channels)])
    result = result * attrs["scale"].reshape(channels) + attrs["bias"].reshape(channels)
    for residual in residuals:
        result = result + residual
    activation = attrs.get("activation", "Identity")
    if activation in BINARY_STEPS:
        raise InvalidArgumentError(f"{activation} is not an activation")
    if activation == "Identity":
        return np.asarray(result)
    return _apply_step(activation, result, np.array(attrs["alpha"]))


def _conv_shape(
    x: Static, gates: list[Static], residuals: list[Static], *, filter: Array, ctx: RuleContext
) -> Shape:
    slide = sliding_of(ctx)
    dims = Static(shape=broadcast(x, *gates)).dims(slide.rank)
    shape = slide.output_dims(dims, filter.shape[:-2], filter.shape[-1])
    return broadcast_shapes(shape, *[residual.shape for residual in residuals])


@op(CONV, NARROW_CONV, CONV_3D, shape=_conv_shape)
def conv(
    x: Array,
    gates: list[Array],
    residuals: list[Array],
    *,
    filter: Array,
    groups: int,
    ctx: KernelContext,
) -> Array:
    for gate in gates:
        x = x * gate
    result = convolve(x, filter.astype(np.float32, copy=False), sliding_of(ctx))
    require_shape("the input", x.shape, (*x.shape[:-1], filter.shape[-2] * groups))
    return finish(result, result.shape[-1:], residuals, ctx.node.attrs)


def _transposed_shape(x: Static, sizes: Static, *, filter: Array, ctx: RuleContext) -> Shape:
    return (*backprop_input_shape(sizes, Static.of(filter), x, ctx=ctx)[:-1], filter.shape[-2])


@op(TRANSPOSED, TRANSPOSED_3D, shape=_transposed_shape)
def transposed_conv(x: Array, sizes: Array, *, filter: Array, ctx: KernelContext) -> Array:
    result = backprop_input(sizes, filter, x, ctx=ctx)
    require_shape("the result", result.shape, (*result.shape[:-1], filter.shape[-2]))
    return finish(result, result.shape[-1:], [], ctx.node.attrs)


def _depthwise_shape(x: Static, *, filter: Array, ctx: RuleContext) -> Shape:
    return sliding_of(ctx).output_dims(x.dims(4), filter.shape[:2], math.prod(filter.shape[2:]))


@op(DEPTHWISE, shape=_depthwise_shape)
def depthwise(x: Array, *, filter: Array, ctx: KernelContext) -> Array:
    result = convolve_depthwise(x, filter, sliding_of(ctx))
    return finish(result, result.shape[-1:], [], ctx.node.attrs)


@op(EXPANDED_DEPTHWISE, shape=_depthwise_shape)
def expanded_depthwise(
    x: Array, *, expansion_filter: Array, filter: Array, ctx: KernelContext
) -> Array:
    require_shape("the expansion filter", expansion_filter.shape[:3], (1, 1, x.shape[-1]))
    attrs = {
        name.removeprefix("expansion_"): value
        for name, value in ctx.node.attrs.items()
        if name.startswith("expansion_")
    }
    expanded = finish(x @ expansion_filter[0, 0], expansion_filter.shape[3:], [], attrs)
    return depthwise(expanded, filter=filter, ctx=ctx)


def dense_shape(
    x: Static, residuals: list[Static], *, weights: Array, axes: int, transpose: bool
) -> Shape:
    if x.shape is None:
        return None
    shape = (*x.shape[:-axes], *(weights.T if transpose else weights).shape[axes:])
    return broadcast_shapes(shape, *[residual.shape for residual in residuals])


def weights_for(x: Array, attrs: Attrs) -> Array:
    """A dense layer's weights, with the summed axes first."""
    weights: Array = attrs["weights"]
    axes, transpose = attrs["axes"], attrs["transpose"]
    if not weights.size or axes >= weights.ndim or (transpose and weights.ndim != 2):
        raise InvalidArgumentError(
            f"cannot sum over {axes} axes of weights of shape {list(weights.shape)}"
        )
    weights = weights.T if transpose else weights
    if x.shape[-axes:] != weights.shape[:axes]:
        raise InvalidArgumentError(f"cannot multiply {list(x.shape)} by {list(weights.shape)}")
    return weights


@op(DENSE, shape=dense_shape)
def dense(x: Array, residuals: list[Array], *, axes: int, ctx: KernelContext) -> Array:
    weights = weights_for(x, ctx.node.attrs)
    return finish(np.tensordot(x, weights, axes), weights.shape[axes:], residuals, ctx.node.attrs)


@op(LAYER_NORM, shape=unchanged)
def layer_norm(x: Array, *, epsilon: float, ctx: KernelContext) -> Array:
    channels = x.shape[-1]
    centered = x - x.sum(-1, keepdims=True) / channels
    variance = np.square(centered).sum(-1, keepdims=True) / channels
    return finish(centered / np.sqrt(variance + epsilon), (channels,), [], ctx.node.attrs)
