"""Non-max suppression: keeps the best of each set of overlapping boxes."""

from __future__ import annotations

import heapq
from collections.abc import Callable
from typing import Any

import numpy as np

from tfhost.errors import InvalidArgumentError
from tfhost.graph.dtypes import Array
from tfhost.graph.tensors import Shape
from tfhost.ops.core.limits import checked_shape
from tfhost.ops.core.operands import require_shape
from tfhost.ops.core.registry import op
from tfhost.ops.core.static import Static

# How much each of many boxes overlaps one box, all given by index.
Overlap = Callable[[Array, int], Array]

_BLOCK = 512


def _intersection_over_union(boxes: Array) -> Overlap:
    corners = boxes.astype(np.float32).T
    top, left = np.minimum(corners[:2], corners[2:])
    bottom, right = np.maximum(corners[:2], corners[2:])
    areas = (bottom - top) * (right - left)

    def overlap(many: Array, one: int) -> Array:
        height = np.minimum(bottom[many], bottom[one]) - np.maximum(top[many], top[one])
        width = np.minimum(right[many], right[one]) - np.maximum(left[many], left[one])
        shared = np.maximum(height, 0) * np.maximum(width, 0)
        ratio = np.where(shared > 0, shared / (areas[many] + areas[one] - shared), 0)
        return ratio.astype(boxes.dtype, copy=False)

    return overlap


def _ranked(scores: Array, floor: Any) -> Array:
    candidates = np.flatnonzero(scores > floor)
    return candidates[np.argsort(-scores[candidates], kind="stable")]


def _suppress(overlap: Overlap, scores: Array, limit: int, threshold: Any, floor: Any) -> Array:
    ranked, kept = _ranked(scores, floor), list[int]()
    # Boxes are tried in blocks of doubling size, since the best few usually reach the limit.
    start = 0
    while start < len(ranked) and len(kept) < limit:
        block = ranked[start : 2 * start + _BLOCK]
        start += len(block)
        for box in kept:
            block = block[~(overlap(block, box) > threshold)]
        while len(block) and len(kept) < limit:
            kept.append(block[0])
            block = block[1:][~(overlap(block[1:], block[0]) > threshold)]
    return np.array(kept, np.int32)


def _soft_nms(
    overlap: Overlap, scores: Array, limit: int, sigma: Any, floor: Any
) -> tuple[Array, Array]:
    """Soft-NMS: lowers the best candidate's score for each kept box that it overlaps."""
    queue = [(-scores[box], box, 0) for box in _ranked(scores, floor)]
    kept: list[int] = []
    kept_scores = []
    while queue and len(kept) < limit:
        negated, box, seen = heapq.heappop(queue)
        ratios = overlap(np.array(kept[seen:][::-1], np.intp), box)
        decayed = np.cumprod(np.append(-negated, np.exp(-0.5 / sigma * ratios * ratios)))
        if decayed[-1] == -negated:
            kept.append(box)
            kept_scores.append(-negated)
        elif decayed[-1] > floor:
            heapq.heappush(queue, (-decayed[-1], box, len(kept)))
    return np.array(kept, np.int32), np.array(kept_scores, scores.dtype)


def _scalar(name: str, value: Any) -> Any:
    require_shape(name, np.shape(value), ())
    return np.asarray(value)[()]


def _threshold(value: Any) -> Any:
    threshold = _scalar("iou_threshold", value)
    if not 0 <= threshold <= 1:
        raise InvalidArgumentError(f"iou_threshold must be in [0, 1], not {threshold}")
    return threshold


def _limit(name: str, value: Array, lowest: int = 0) -> int:
    limit = int(_scalar(name, value))
    if limit < lowest:
        raise InvalidArgumentError(f"{name} must be at least {lowest}, not {limit}")
    return limit


def _overlap_of(boxes: Array, scores: Array) -> Overlap:
    require_shape("scores", scores.shape, (scores.size,))
    require_shape("boxes", boxes.shape, (scores.size, 4))
    return _intersection_over_union(boxes)


def _padded(values: Array, size: Array, pad: bool) -> Array:
    if not pad:
        return values
    return np.pad(values, (0, checked_shape([size], values.dtype)[0] - len(values)))


def _indices_shape(
    _boxes: Static, _scores: Static, size: Static, *_: Static, pad_to_max_output_size: bool = False
) -> Shape:
    return (size.as_int() if pad_to_max_output_size else None,)


@op("NonMaxSuppressionV2", "NonMaxSuppressionV3", shape=_indices_shape)
def non_max_suppression(
    boxes: Array, scores: Array, size: Array, iou_threshold: Any, score_threshold: Any = -np.inf
) -> Array:
    return _suppress(
        _overlap_of(boxes, scores),
        scores,
        _limit("max_output_size", size),
        scores.dtype.type(_threshold(iou_threshold)),
        scores.dtype.type(_scalar("score_threshold", score_threshold)),
    )


@op("NonMaxSuppression", shape=_indices_shape)
def non_max_suppression_v1(
    boxes: Array, scores: Array, size: Array, *, iou_threshold: float
) -> Array:
    return non_max_suppression(boxes, scores, size, iou_threshold)


def _v4_shape(*inputs: Static, pad_to_max_output_size: bool) -> tuple[Shape, Shape]:
    return _indices_shape(*inputs, pad_to_max_output_size=pad_to_max_output_size), ()


@op("NonMaxSuppressionV4", shape=_v4_shape)
def non_max_suppression_v4(
    boxes: Array, scores: Array, size: Array, *thresholds: Array, pad_to_max_output_size: bool
) -> tuple[Array, np.int32]:
    kept = non_max_suppression(boxes, scores, size, *thresholds)
    return _padded(kept, size, pad_to_max_output_size), np.int32(len(kept))


def _v5_shape(*inputs: Static, pad_to_max_output_size: bool) -> tuple[Shape, Shape, Shape]:
    shape = _indices_shape(*inputs, pad_to_max_output_size=pad_to_max_output_size)
    return shape, shape, ()


@op("NonMaxSuppressionV5", shape=_v5_shape)
def non_max_suppression_v5(
    boxes: Array,
    scores: Array,
    size: Array,
    iou_threshold: Array,
    score_threshold: Array,
    soft_nms_sigma: Array,
    *,
    pad_to_max_output_size: bool,
) -> tuple[Array, Array, np.int32]:
    sigma = _scalar("soft_nms_sigma", soft_nms_sigma)
    if not sigma >= 0:
        raise InvalidArgumentError(f"soft_nms_sigma cannot be {sigma}")
    if sigma == 0:
        kept = non_max_suppression(boxes, scores, size, iou_threshold, score_threshold)
        kept_scores = scores[kept]
    else:
        _threshold(iou_threshold)
        limit, floor = _limit("max_output_size", size), _scalar("score_threshold", score_threshold)
        overlap = _overlap_of(boxes, scores)
        kept, kept_scores = _soft_nms(overlap, scores, limit, sigma, floor)
    pad = pad_to_max_output_size
    return _padded(kept, size, pad), _padded(kept_scores, size, pad), np.int32(len(kept))


@op("NonMaxSuppressionWithOverlaps", shape=_indices_shape)
def suppression_with_overlaps(
    overlaps: Array, scores: Array, size: Array, overlap_threshold: Array, score_threshold: Array
) -> Array:
    require_shape("scores", scores.shape, (scores.size,))
    require_shape("overlaps", overlaps.shape, scores.shape * 2)
    return _suppress(
        lambda many, one: overlaps[many, one],
        scores,
        _limit("max_output_size", size),
        _scalar("overlap_threshold", overlap_threshold),
        _scalar("score_threshold", score_threshold),
    )


def _combined_shape(
    boxes: Static, scores: Static, each: Static, total: Static, *_: Static, pad_per_class: bool
) -> tuple[Shape, ...]:
    batch, size = boxes.dims(4)[0], total.as_int()
    if pad_per_class and size is not None:
        per_class, classes = each.as_int(), scores.dims(3)[2]
        size = None if per_class is None or classes is None else min(size, per_class * classes)
    return (batch, size, 4), (batch, size), (batch, size), (batch,)


@op("CombinedNonMaxSuppression", shape=_combined_shape)
def combined_suppression(
    boxes: Array,
    scores: Array,
    max_per_class: Array,
    max_total: Array,
    iou_threshold: Array,
    score_threshold: Array,
    *,
    pad_per_class: bool,
    clip_boxes: bool,
) -> tuple[Array, ...]:
    if scores.ndim != 3:
        raise InvalidArgumentError(f"scores must have rank 3, not {list(scores.shape)}")
    batch, count, classes = scores.shape
    if boxes.shape != (batch, count, 1, 4):
        require_shape("boxes", boxes.shape, (batch, count, classes, 4))
    boxes = np.broadcast_to(boxes, (batch, count, classes, 4))
    per_class = _limit("max_output_size_per_class", max_per_class, lowest=1)
    total = _limit("max_total_size", max_total, lowest=1)
    total = min(total, per_class * classes) if pad_per_class else total
    threshold, floor = _threshold(iou_threshold), _scalar("score_threshold", score_threshold)

    best_boxes = np.zeros(checked_shape((batch, total, 4), boxes.dtype), boxes.dtype)
    best_scores, best_classes = np.zeros((2, batch, total), boxes.dtype)
    counts = np.zeros(batch, np.int32)
    for image in range(batch):
        survivors = np.full((classes, count), -np.inf, scores.dtype)
        for label, column in enumerate(scores[image].T):
            rows = np.flatnonzero(column > floor)
            overlap = _intersection_over_union(boxes[image, rows, label])
            kept = rows[_suppress(overlap, column[rows], min(per_class, total), threshold, floor)]
            survivors[label, kept] = column[kept]
        labels, rows = np.divmod(_ranked(survivors.ravel(), -np.inf)[:total], max(count, 1))
        found = counts[image] = len(rows)
        best_boxes[image, :found] = boxes[image, rows, labels]
        best_scores[image, :found], best_classes[image, :found] = survivors[labels, rows], labels
    return best_boxes.clip(0, 1) if clip_boxes else best_boxes, best_scores, best_classes, counts
