"""Lets a convolution pad its own input, in place of a Pad with zeros in front of it."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tfhost.graph import Node, Ref
from tfhost.graph.dtypes import Array
from tfhost.optimize.rule_pass import RulePass
from tfhost.rewrite import Replacement, Site, constant, one_of, op, rule

PAD = one_of(
    op("Pad", "x", constant("amounts")),
    op("PadV2", "x", constant("amounts"), constant("fill")),
)
_SPATIAL_AXES = {"NHWC": (1, 2), "NCHW": (2, 3)}
_MAX_PADDING = 1024


def total_padding(conv: Node, weights: Array, amounts: Array, fill: Array | None) -> Array | None:
    """A convolution's own padding plus that of the Pad before it, if it could do both."""
    attrs = conv.attrs
    spatial = _SPATIAL_AXES.get(attrs.get("data_format", "NHWC"))
    if spatial is None or attrs.get("padding") not in ("VALID", "EXPLICIT"):
        return None
    own = attrs["explicit_paddings"] if attrs["padding"] == "EXPLICIT" else (0,) * 8
    if len(own) != 8 or amounts.shape != (4, 2) or (fill is not None and fill.any()):
        return None
    total: Array = amounts + np.reshape(own, (4, 2))
    if amounts.min() < 0 or total.max() > _MAX_PADDING or np.delete(total, spatial, axis=0).any():
        return None
    # A kernel may skip its own padding, where a padded zero times infinity would be NaN.
    is_finite = weights.dtype.kind == "f" and np.isfinite(weights).all()
    return total if weights.ndim == 4 and is_finite else None


@rule(op(("Conv2D", "DepthwiseConv2dNative"), PAD, constant("weights")))
def padded_convolution(
    site: Site, x: Ref, amounts: Array, weights: Array, fill: Array | None = None
) -> Replacement:
    """Makes only convolutions that TensorFlow's kernels run. Fused ops take the rest."""
    root, attrs = site.root, site.root.attrs
    strides, dilations = attrs.get("strides", ()), attrs["dilations"]
    if (len(strides), len(dilations)) != (4, 4) or min(*strides, *dilations) < 1:
        return None
    if (total := total_padding(root, weights, amounts, fill)) is None:
        return None
    spatial = _SPATIAL_AXES[attrs["data_format"]]
    windows = [(weights.shape[i] - 1) * dilations[axis] + 1 for i, axis in enumerate(spatial)]
    if any(total[axis].max() >= window for axis, window in zip(spatial, windows, strict=True)):
        return None

    shape = site.static(x).shape
    is_same = all(
        _same_padding(shape[axis] if shape and len(shape) == 4 else None, window, strides[axis])
        == total[axis].tolist()
        for axis, window in zip(spatial, windows, strict=True)
    )
    inputs = [x, root.inputs[1]]
    if is_same:
        return site.emit_like(root, inputs, padding="SAME", explicit_paddings=())
    # With oneDNN on, TensorFlow aborts on a depthwise convolution with explicit padding and a bias.
    if root.op != "Conv2D":
        return None
    explicit = tuple(total.ravel().tolist())
    return site.emit_like(root, inputs, padding="EXPLICIT", explicit_paddings=explicit)


def _same_padding(size: int | None, window: int, stride: int) -> Sequence[int] | None:
    """What SAME would pad. More tools understand that than explicit amounts."""
    if size is None and stride > 1:
        return None
    total = max(window - ((size or 0) % stride or stride), 0)
    return [total // 2, total - total // 2]


PASS = RulePass(
    "padding",
    [padded_convolution],
    "Fold Pad into the convolution that follows",
    switch="remapping",
)
