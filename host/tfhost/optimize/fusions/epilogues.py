"""Folds what follows a fused op into it, up to `activation(result * scale + bias + residual)`."""

from __future__ import annotations

from typing import Any

import numpy as np

from tfhost.graph import Node, Ref, traits
from tfhost.graph.dtypes import Array
from tfhost.ops.fused.host import CONV, DENSE, DEPTHWISE, ELEMENTWISE, LAYER_NORM
from tfhost.optimize.fusions.channels import per_channel
from tfhost.rewrite import Replacement, Site, constant, one_of, op, rule

_ACTIVATIONS = ("Elu", "LeakyRelu", "Relu", "Relu6", "Sigmoid", "Tanh")
_BATCH_NORMS = ("FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3")

# Beyond these, scaled weights could overflow or vanish where the scaled result would not.
_SMALLEST_SCALE, _LARGEST_SCALE = 1e-12, 1e12
_MAX_OFFSET_LOSS = 1e-5
# `(y - mean) * factor` is exact near the mean, where `y * factor - mean * factor` cancels.
_MAX_SCALED_BIAS = 256

_BARE = op((CONV, DENSE, DEPTHWISE, LAYER_NORM), name="layer")
# Conv1D and attention reshape the result before they add a bias.
_LAYER = one_of(
    _BARE,
    op("Reshape", _BARE, "_", name="reshape"),
    op("Squeeze", _BARE, name="reshape"),
)


def _is_open(layer: Node) -> bool:
    """Whether nothing has been fused that comes after the bias."""
    activation = layer.attrs.get("activation", "Identity")
    return activation == "Identity" and not layer.attrs.get("num_residuals")


def _changed(site: Site, layer: Node, reshape: Node | None, **changes: Any) -> Ref:
    result = site.emit_like(layer, layer.inputs, **changes)
    return site.emit_like(reshape, [result, *reshape.inputs[1:]]) if reshape else result


def _vector(site: Site, operand: Array, layer: Node, reshape: Node | None) -> Array | None:
    shape = site.static((reshape or layer).output()).shape
    return per_channel(operand, shape, len(layer.attrs["bias"]))


def _affine(
    site: Site, layer: Node, reshape: Node | None, factor: Array | None, offset: Array | None
) -> Replacement:
    """Folds in `result * factor + offset`."""
    scale, bias = layer.attrs["scale"], layer.attrs["bias"]
    with np.errstate(all="ignore"):
        if factor is not None:
            scale, bias = (scale * factor).astype(np.float32), (bias * factor).astype(np.float32)
            if not _SMALLEST_SCALE < np.abs(scale).max() < _LARGEST_SCALE:
                return None
            if np.abs(bias).max() > _MAX_SCALED_BIAS:
                return None
        if offset is not None:
            # Where the result cancels its bias, the offset is all that is left, however small.
            total = (bias + offset).astype(np.float32)
            loss = np.abs(total.astype(np.float64) - bias - offset).max()
            if not loss <= _MAX_OFFSET_LOSS * np.abs(offset).max():
                return None
            bias = total
    if not np.isfinite(bias).all():
        return None
    return _changed(site, layer, reshape, scale=scale, bias=bias)


@rule(op((*traits.ADD, "BiasAdd", "Mul", "RealDiv", "Sub"), _LAYER, constant("operand")))
def arithmetic(site: Site, layer: Node, operand: Array, reshape: Node | None = None) -> Replacement:
    root = site.root
    # A recurrent cell adds its bias to the sum of two products.
    commutes = root.op == "BiasAdd" and layer.attrs.get("activation") == "Identity"
    vector = _vector(site, operand, layer, reshape) if commutes or _is_open(layer) else None
    if vector is None:
        return None
    if root.op == "BiasAdd":
        shape = site.static(root.inputs[0]).shape or ()
        if root.attrs["data_format"] != "NHWC" or len(shape) < 2 or operand.shape != shape[-1:]:
            return None
    if root.op == "Mul":
        return _affine(site, layer, reshape, vector, None)
    if root.op == "RealDiv":
        return (
            _affine(site, layer, reshape, 1 / vector.astype(float), None) if vector.all() else None
        )
    return _affine(site, layer, reshape, None, -vector if root.op == "Sub" else vector)


@rule(op(_BATCH_NORMS, _BARE, *map(constant, ("gamma", "beta", "mean", "variance"))))
def batch_norm(
    site: Site, layer: Node, gamma: Array, beta: Array, mean: Array, variance: Array
) -> Replacement:
    attrs, channels = site.root.attrs, layer.attrs["bias"].shape
    shape = site.static(layer.output()).shape or ()
    if attrs["is_training"] or attrs["data_format"] != "NHWC" or not _is_open(layer):
        return None
    if shape[3:] != channels or any(v.shape != channels for v in (gamma, beta, mean, variance)):
        return None
    with np.errstate(all="ignore"):
        factor = gamma / np.sqrt(variance.astype(np.float64) + attrs["epsilon"])
        if np.abs(mean * factor).max() > _MAX_SCALED_BIAS:
            return None
        return _affine(site, layer, None, factor, beta - mean * factor)


@rule(op(traits.ADD, op((CONV, DENSE), name="layer"), "other"))
def residual(site: Site, layer: Node, other: Ref) -> Replacement:
    shape = site.static(layer.output()).shape
    if not _is_open(layer) or shape is None or site.static(other).shape != shape:
        return None
    return site.emit_like(layer, [*layer.inputs, other], num_residuals=1)


@rule(op((*_ACTIVATIONS, ELEMENTWISE), _LAYER))
def activation(site: Site, layer: Node, reshape: Node | None = None) -> Replacement:
    root = site.root
    if layer.attrs.get("activation") != "Identity":
        return None
    if root.op != ELEMENTWISE:
        alpha = root.attrs.get("alpha", 0.0)
        return _changed(site, layer, reshape, activation=root.op, alpha=alpha)
    if root.attrs["steps"] not in (("Gelu",), ("GeluTanh",), ("HardSwish",), ("Swish",)):
        return None
    if root.attrs["operands"] != (0, 0):
        return None
    return _changed(site, layer, reshape, activation=root.attrs["steps"][0])


RULES = (arithmetic, batch_norm, residual, activation)
