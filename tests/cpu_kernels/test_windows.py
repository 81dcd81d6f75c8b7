"""3-D, transposed, dilated and channels-first convolutions and pools, against the NumPy kernels."""

import numpy as np
import pytest

from support.differential import ints
from tfhost.errors import InvalidArgumentError
from tfhost.ops.fused import host as fused

pytestmark = pytest.mark.native


def some(c, count, *choices):
    return tuple(c.pick(*choices) for _ in range(count))


def window(c, axes, dilates=True):
    attrs = {"strides": (1, *some(c, axes, 1, 2, 2, 3), 1), "padding": c.pick("SAME", "VALID")}
    if axes == 2 and dilates and c.chance(0.3):
        margins = some(c, 4, 0, 1, 3)
        attrs |= {"padding": "EXPLICIT", "explicit_paddings": (0, 0, *margins, 0, 0)}
    if dilates and c.chance(0.25):
        attrs["dilations"] = (1, *some(c, axes, 1, 2, 3), 1)
    return attrs


def images(c, axes, channels, high=9):
    sizes = [0 if c.chance(0.01) else c.int(2, high) for _ in range(axes)]
    return c.floats(c.pick(1, 2, 3), *sizes, channels)


def finishing(c, channels):
    return {
        "scale": c.random.uniform(0.5, 1.5, channels).astype(np.float32),
        "bias": c.floats(channels, special=0),
        "activation": c.pick("Identity", "Relu", "Swish"),
    }


def channels_first(x, attrs):
    order = [0, x.ndim - 1, *range(1, x.ndim - 1)]
    moved = {
        name: tuple(np.reshape(values, (x.ndim, -1))[order].ravel().tolist())
        for name, values in attrs.items()
        if name != "padding"
    }
    layout = "NCHW" if x.ndim == 4 else "NCDHW"
    return x.transpose(order).copy(), attrs | moved | {"data_format": layout}


def test_3d_convolution(compare):
    c, valid = compare, 0
    for _ in range(30):
        groups, depth, count = c.pick(1, 1, 2), c.size(9), c.size(35)
        filter = c.floats(*some(c, 3, 1, 2, 3), depth, groups * count, special=0.05)
        x, attrs = images(c, 3, groups * depth, high=6), window(c, 3)
        if c.chance(0.5):
            valid += c.or_both_refuse("Conv3D", x, filter, magnitude=1, **attrs)
        else:
            attrs |= {"filter": filter, "groups": groups, **finishing(c, groups * count)}
            valid += c.or_both_refuse(fused.CONV_3D, x, [], [], magnitude=20, **attrs)
    assert valid > 20


@pytest.mark.parametrize(("op", "axes"), [(fused.CONV, 2), (fused.CONV_3D, 3)])
def test_winograd_with_dilation_and_depth(compare, op, axes):
    c = compare
    for _ in range(8):
        depth, count = c.int(16, 20), c.size(35)
        slices = some(c, axes - 2, 1, 2, 3)
        x = c.floats(c.int(1, 2), *some(c, axes - 2, 1, 4), c.int(1, 14), c.int(1, 14), depth)
        attrs = {
            "filter": c.floats(*slices, 3, 3, depth, count, special=0),
            "strides": (1, *some(c, axes - 2, 1, 2), 1, 1, 1),
            "dilations": (1, *some(c, axes, 1, 2, 3), 1),
            "padding": "SAME",
            "pixels_hint": 1000,
            **finishing(c, count),
        }
        added = c.pick([], [c.floats(*c.reference(op, x, [], [], **attrs)[0].shape)])
        c(op, x, [], added, magnitude=30, **attrs)


@pytest.mark.parametrize(
    ("axes", "forward", "stock", "op"),
    [
        (2, "Conv2D", "Conv2DBackpropInput", fused.TRANSPOSED),
        (3, "Conv3D", "Conv3DBackpropInputV2", fused.TRANSPOSED_3D),
    ],
)
def test_transposed_convolution(compare, axes, forward, stock, op):
    c, valid = compare, 0
    for turn in range(40):
        groups, depth, count = c.pick(1, 1, 1, 2), c.size(70 if axes == 2 else 20), c.size(12)
        filter = c.floats(*some(c, axes, 1, 2, 3, 4), depth, groups * count, special=0)
        high = 40 if turn < 3 and axes == 2 else 8
        result, attrs = images(c, axes, groups * depth, high), window(c, axes)
        try:
            x = c.floats(*c.reference(forward, result, filter, **attrs)[0].shape)
        except InvalidArgumentError:
            x = result
        sizes = ints(result.shape[1:3] if axes == 2 and c.chance(0.1) else result.shape)
        sizes[c.int(0, 1)] += c.chance(0.1)
        if groups > 1 or c.chance(0.3):
            valid += c.or_both_refuse(stock, sizes, filter, x, magnitude=1, **attrs)
        else:
            attrs |= {"filter": filter, **finishing(c, depth)}
            valid += c.or_both_refuse(op, x, sizes, magnitude=10, **attrs)
    assert valid > 20


@pytest.mark.parametrize("op", ["MaxPool3D", "AvgPool3D"])
def test_3d_pooling(compare, op):
    c, valid = compare, 0
    for _ in range(30):
        attrs = {"ksize": (1, *some(c, 3, 1, 2, 3), 1), **window(c, 3, dilates=False)}
        valid += c.or_both_refuse(op, images(c, 3, c.size(70), high=5), magnitude=1, **attrs)
    assert valid > 20


def test_channels_first(compare_once):
    c = compare_once
    for _ in range(20):
        axes, depth, count = c.pick(2, 3), c.size(9), c.size(9)
        x = c.floats(c.int(1, 2), *some(c, axes, 7, 8, 9), depth)
        filter = c.floats(*some(c, axes, 1, 2, 3), depth, count, special=0)
        first, attrs = channels_first(x, window(c, axes))
        c(f"Conv{axes}D", first, filter, magnitude=1, **attrs)
        (y,) = c.reference(f"Conv{axes}D", first, filter, **attrs)
        backward = "Conv2DBackpropInput" if axes == 2 else "Conv3DBackpropInputV2"
        c(backward, ints(first.shape), filter, c.floats(*y.shape), magnitude=1, **attrs)
        if axes == 2:
            c("DepthwiseConv2dNative", first, filter, magnitude=1, **attrs)
        pool = {"ksize": (1, *filter.shape[:-2], 1), **window(c, axes, dilates=False)}
        op = c.pick("MaxPool", "AvgPool") + "3D" * (axes == 3)
        c(op, first, magnitude=1, **channels_first(x, pool)[1])
