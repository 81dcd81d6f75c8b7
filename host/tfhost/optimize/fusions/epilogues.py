"""Folds what follows a fused op into it, up to `activation(result * scale + bias + residual)`."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from tfhost.graph import Node, Ref, traits
from tfhost.ops.fused.host import (
    CONV,
    CONV_3D,
    DENSE,
    DEPTHWISE,
    ELEMENTWISE,
    LAYER_NORM,
    TRANSPOSED,
    TRANSPOSED_3D,
)
from tfhost.optimize.affine import (
    BATCH_NORMS,
    OFFSETS,
    SCALES,
    WITH_DATA_FORMAT,
    Affine,
    merge,
    split_inputs,
)
from tfhost.optimize.fusions.channels import per_channel
from tfhost.rewrite import Replacement, Site, constant, one_of, op, rule

_ACTIVATIONS = ("Elu", "LeakyRelu", "Relu", "Relu6", "Sigmoid", "Tanh")

# Beyond these, scaled weights could overflow or vanish where the scaled result would not.
_SMALLEST_SCALE, _LARGEST_SCALE = 1e-12, 1e12

_BARE = op((CONV, CONV_3D, TRANSPOSED, TRANSPOSED_3D, DENSE, DEPTHWISE, LAYER_NORM), name="layer")
# Conv1D and attention reshape the result before they add a bias.
_LAYER = one_of(
    _BARE,
    op("Reshape", _BARE, "_", name="reshape"),
    op("Squeeze", _BARE, name="reshape"),
)


def _ends_with_bias(layer: Node) -> bool:
    """Whether the fused op still ends with its bias: it has no residual and no activation."""
    activation = layer.attrs.get("activation", "Identity")
    return activation == "Identity" and not layer.attrs.get("num_residuals")


def _changed(site: Site, layer: Node, reshape: Node | None, **changes: Any) -> Ref:
    result = site.emit_like(layer, layer.inputs, **changes)
    return site.emit_like(reshape, [result, *reshape.inputs[1:]]) if reshape else result


@rule(
    op((*SCALES, *OFFSETS), _LAYER, constant("_")),
    op(BATCH_NORMS, _BARE, *[constant("_")] * 4),
)
def scale_or_offset(site: Site, layer: Node, reshape: Node | None = None) -> Replacement:
    root, attrs = site.root, layer.attrs
    # A bias may move in front of a residual: a recurrent cell adds it to the sum of two products.
    if not (
        _ends_with_bias(layer) or (root.op == "BiasAdd" and attrs.get("activation") == "Identity")
    ):
        return None
    x, operands = split_inputs(site, root)
    shape = site.static(x).shape
    if root.op in WITH_DATA_FORMAT:
        layout = root.attrs["data_format"]
        if not shape or len(shape) < 2 or (root.op in BATCH_NORMS and len(shape) != len(layout)):
            return None
        if not layout.endswith("C") or any(v.shape != shape[-1:] for v in operands):
            return None
    as_vector = partial(per_channel, shape=shape, channels=len(attrs["bias"]))
    merged = merge(Affine(attrs["scale"], attrs["bias"]), root, operands, as_vector)
    if merged is None or merged.scale is None:
        return None
    if not _SMALLEST_SCALE < np.abs(merged.scale).max() < _LARGEST_SCALE:
        return None
    return _changed(site, layer, reshape, **merged._asdict())


@rule(op(traits.ADD, op((CONV, CONV_3D, DENSE), name="layer"), "other"))
def residual(site: Site, layer: Node, other: Ref) -> Replacement:
    shape = site.static(layer.output()).shape
    if not _ends_with_bias(layer) or shape is None or site.static(other).shape != shape:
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


RULES = (scale_or_offset, residual, activation)
