"""Recognises normalisation over the last axis, as Keras 3, tf.keras and TF1 spell it."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from tfhost.graph import Node, Ref, traits
from tfhost.graph.dtypes import Array
from tfhost.ops.fused.host import LAYER_NORM
from tfhost.optimize.fusions.channels import per_channel
from tfhost.optimize.fusions.reshapes import restores_leading_dims
from tfhost.optimize.fusions.terms import inputs_of, is_float, plus_scalar, scalar
from tfhost.rewrite import Replacement, Site, constant, one_of, op, rule

_MEAN = op("Mean", name="mean", shared=True)
_CENTERED = op("Sub", "x", _MEAN, shared=True)
_RSQRT = op("Rsqrt", "spread", shared=True)
_FACTOR = one_of(op("Mul", _RSQRT, constant("gamma"), shared=True), _RSQRT)


@rule(
    op("Mul", _CENTERED, _FACTOR),
    op("RealDiv", _CENTERED, op("Sqrt", "spread")),
)
def centered_first(
    site: Site, x: Ref, mean: Node, spread: Ref, gamma: Array | None = None
) -> Replacement:
    variance, epsilon = plus_scalar(site, spread)
    moments = _Moments(site, x)
    if moments.averaged(mean.output()) != x or not moments.is_variance(variance):
        return None
    return _layer_norm(site, x, epsilon, gamma)


@rule(
    op(
        traits.ADD,
        op("Mul", "x", "factor"),
        op("Sub", constant("beta"), op("Mul", _MEAN, "factor")),
    )
)
def scaled_first(site: Site, x: Ref, factor: Ref, mean: Node, beta: Array) -> Replacement:
    """The form of `tf.nn.batch_normalization`."""
    gamma = None
    operands = inputs_of(site, factor, "Mul")
    for term, other in zip(operands, reversed(operands), strict=True):
        if site.value(other) is not None:
            factor, gamma = term, site.value(other)
    spread = inputs_of(site, factor, "Rsqrt")
    if not spread:
        return None
    variance, epsilon = plus_scalar(site, spread[0])
    moments = _Moments(site, x)
    if moments.averaged(mean.output()) != x or not moments.is_variance(variance):
        return None
    return _layer_norm(site, x, epsilon, gamma, beta)


@rule(op("Reshape", op("FusedBatchNormV3", name="norm"), "sizes"))
def as_batch_norm(site: Site, norm: Node, sizes: Ref) -> Replacement:
    """tf.keras makes each row a channel of one image, and normalises that as in training."""
    image, scale, offset, *_ = norm.inputs
    reshaped = inputs_of(site, image, "Reshape")
    if not (reshaped and norm.attrs["is_training"] and norm.attrs["data_format"] == "NCHW"):
        return None
    x = reshaped[0]
    shape, image_shape = site.static(x).shape, site.static(image).shape
    result = site.static(site.root.output()).shape
    if not (shape and image_shape and result) or result[-1] != shape[-1]:
        return None
    if image_shape[:1] + image_shape[2:] != (1, shape[-1], 1):
        return None
    if (_fill_value(site, scale), _fill_value(site, offset)) != (1, 0):
        return None
    if not restores_leading_dims(site, x, sizes):
        return None
    return _layer_norm(site, x, norm.attrs["epsilon"])


def _fill_value(site: Site, ref: Ref) -> float | None:
    """The tensor's value, if all of its elements are the same number."""
    if filled := inputs_of(site, ref, "Fill"):
        return scalar(site, filled[1])
    value = site.value(ref)
    if value is None or not value.size or (value != value.flat[0]).any():
        return None
    return float(value.flat[0])


def _layer_norm(
    site: Site, x: Ref, epsilon: float, gamma: Array | None = None, beta: Array | None = None
) -> Replacement:
    shape = site.static(x).shape
    if not is_float(site.root) or not shape or not shape[-1]:
        return None
    scale, bias = (
        per_channel(np.array(default, np.float32) if given is None else given, shape, shape[-1])
        for given, default in ((gamma, 1), (beta, 0))
    )
    if scale is None or bias is None:
        return None
    return site.emit(LAYER_NORM, [x], epsilon=epsilon, scale=scale, bias=bias)


class _Moments:
    """Recognises the tensors that are the mean or the variance of `x` along its last axis."""

    def __init__(self, site: Site, x: Ref) -> None:
        self._site = site
        self._x = x

    def averaged(self, ref: Ref) -> Ref | None:
        """The input of the mean that computes this tensor, if there is one."""
        node, rank = self._site.producer(ref), self._site.static(self._x).rank
        if not (node and rank and node.op == "Mean" and node.attrs["keep_dims"]):
            return None
        axes = self._site.value(node.inputs[1])
        is_last = axes is not None and axes.ravel().tolist() in ([-1], [rank - 1])
        return node.inputs[0] if is_last else None

    def is_variance(self, ref: Ref) -> bool:
        site = self._site
        clamped = inputs_of(site, ref, "Maximum")
        if clamped and scalar(site, clamped[1]) == 0:
            ref = clamped[0]
        if difference := inputs_of(site, ref, "Sub"):
            # E[y * y] - E[y] * E[y] is the variance for y = x, and for y = x - E[x].
            mean = self._squared(difference[1])
            y = mean and self.averaged(mean)
            if y == self._x:
                return self._is_mean(difference[0], lambda square: self._squared(square) == y)
            if not self._is_centered(y):
                return False
            ref = difference[0]
        return self._is_mean(ref, self._is_squared_deviation)

    def _is_mean(self, ref: Ref, test: Callable[[Ref], bool]) -> bool:
        averaged = self.averaged(ref)
        return averaged is not None and test(averaged)

    def _is_squared_deviation(self, ref: Ref) -> bool:
        if pair := inputs_of(self._site, ref, "SquaredDifference"):
            return self._is_x_and_mean(*pair) or self._is_x_and_mean(*pair[::-1])
        return self._is_centered(self._squared(ref))

    def _is_centered(self, ref: Ref | None) -> bool:
        pair = inputs_of(self._site, ref, "Sub") if ref else ()
        return bool(pair) and self._is_x_and_mean(*pair)

    def _is_x_and_mean(self, first: Ref, second: Ref) -> bool:
        return first == self._x == self.averaged(second)

    def _squared(self, ref: Ref) -> Ref | None:
        """The input of the square that computes this tensor, if there is one."""
        site = self._site
        if (power := inputs_of(site, ref, "Pow")) and scalar(site, power[1]) == 2:
            return power[0]
        factors = inputs_of(site, ref, "Square", "Mul")
        return factors[0] if factors and factors[0] == factors[-1] else None


RULES = (centered_first, scaled_first, as_batch_norm)
