"""Softmax and the losses that are built on it."""

from __future__ import annotations

import numpy as np

from tfhost.errors import InvalidArgumentError
from tfhost.graph.dtypes import Array
from tfhost.graph.tensors import Shape
from tfhost.ops.core.operands import require_shape, rounded, widened
from tfhost.ops.core.registry import op
from tfhost.ops.core.static import Static, broadcast_shapes, merge_shapes, unchanged


def _shifted(logits: Array) -> Array:
    if logits.ndim == 0:
        raise InvalidArgumentError("the logits must have rank 1 or more")
    x = widened(logits)
    shifted: Array = x - x.max(-1, keepdims=True, initial=-np.inf)
    return shifted


def _log_probabilities(logits: Array) -> Array:
    x = _shifted(logits)
    x -= np.log(np.exp(x).sum(-1, keepdims=True))
    return x


@op("Softmax", shape=unchanged)
def softmax(logits: Array) -> Array:
    x = _shifted(logits)
    np.exp(x, out=x)
    x /= x.sum(-1, keepdims=True)
    return rounded(x, logits)


@op("LogSoftmax", shape=unchanged)
def log_softmax(logits: Array) -> Array:
    return rounded(_log_probabilities(logits), logits)


def _cross_entropy_shape(features: Static, labels: Static) -> tuple[Shape, Shape]:
    shape = broadcast_shapes(features.shape, labels.shape) or (None, None)
    return shape[:1], shape


@op("SoftmaxCrossEntropyWithLogits", shape=_cross_entropy_shape)
def cross_entropy(features: Array, labels: Array) -> tuple[Array, Array]:
    logits, targets = np.broadcast_arrays(features, widened(labels))
    if logits.ndim != 2:
        raise InvalidArgumentError(f"logits and labels must be matrices: {list(logits.shape)}")
    logs = _log_probabilities(logits)
    return rounded((targets * -logs).sum(1), features), rounded(np.exp(logs) - targets, features)


def _sparse_cross_entropy_shape(features: Static, labels: Static) -> tuple[Shape, Shape]:
    return merge_shapes(features.dims(2)[:1], labels.shape), features.dims(2)


@op("SparseSoftmaxCrossEntropyWithLogits", shape=_sparse_cross_entropy_shape)
def sparse_cross_entropy(features: Array, labels: Array) -> tuple[Array, Array]:
    if features.ndim != 2:
        raise InvalidArgumentError(f"the logits must be a matrix, not {list(features.shape)}")
    require_shape("the labels", labels.shape, features.shape[:1])
    classes = features.shape[1]
    if classes == 0:
        raise InvalidArgumentError("there must be at least one class")
    outside = labels[(labels < 0) | (labels >= classes)]
    if outside.size:
        raise InvalidArgumentError(f"the label {outside[0]} is not in [0, {classes})")
    logs, chosen = _log_probabilities(features), (np.arange(len(labels)), labels)
    backprop = np.exp(logs)
    backprop[chosen] -= 1
    return rounded(-logs[chosen], features), rounded(backprop, features)
