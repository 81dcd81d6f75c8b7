"""Lets a convolution pad its own input, in place of a Pad with zeros in front of it."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tfhost.graph import Ref
from tfhost.graph.dtypes import Array
from tfhost.optimize.rule_pass import RulePass
from tfhost.rewrite import Replacement, Site, constant, one_of, op, rule

_PAD = one_of(
    op("Pad", "x", constant("amounts")),
    op("PadV2", "x", constant("amounts"), constant("fill")),
)


@rule(op(("Conv2D", "DepthwiseConv2dNative"), _PAD, constant("weights")))
def padded_convolution(
    site: Site, x: Ref, amounts: Array, weights: Array, fill: Array | None = None
) -> Replacement:
    root, attrs = site.root, site.root.attrs
    spatial = {"NHWC": (1, 2), "NCHW": (2, 3)}.get(attrs["data_format"])
    if spatial is None or attrs.get("padding") not in ("VALID", "EXPLICIT"):
        return None
    if amounts.shape != (4, 2) or weights.ndim != 4 or (fill is not None and fill.any()):
        return None
    own = attrs["explicit_paddings"] if attrs["padding"] == "EXPLICIT" else (0,) * 8
    strides, dilations = attrs.get("strides", ()), attrs["dilations"]
    if (len(own), len(strides), len(dilations)) != (8, 4, 4) or min(*strides, *dilations) < 1:
        return None
    total = amounts + np.reshape(own, (4, 2))
    if amounts.min() < 0 or np.delete(total, spatial, axis=0).any():
        return None
    windows = [(weights.shape[i] - 1) * dilations[axis] + 1 for i, axis in enumerate(spatial)]
    if any(total[axis].max() >= window for axis, window in zip(spatial, windows, strict=True)):
        return None
    # A kernel may skip its own padding, where a padded zero times infinity would be NaN.
    if weights.dtype.kind != "f" or not np.isfinite(weights).all():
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


PASS = RulePass("padding", [padded_convolution], "Fold Pad into the convolution that follows")
