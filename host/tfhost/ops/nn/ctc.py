"""Decodes and scores the output of a network trained by connectionist temporal classification."""

from __future__ import annotations

import itertools
from collections import defaultdict

import numpy as np

from tfhost.errors import InvalidArgumentError
from tfhost.graph.dtypes import Array
from tfhost.graph.tensors import Shape
from tfhost.ops.core.limits import checked_shape
from tfhost.ops.core.operands import require_shape
from tfhost.ops.core.registry import op
from tfhost.ops.core.static import Static
from tfhost.ops.nn.softmax import log_softmax
from tfhost.ops.sparse.layout import check_bounds, check_sparse, left_aligned


def _check(logits: Array, lengths: Array) -> None:
    if logits.ndim != 3 or not len(logits):
        raise InvalidArgumentError(f"inputs must be [time, batch, classes]: {list(logits.shape)}")
    require_shape("sequence_length", lengths.shape, logits.shape[1:2])
    if lengths.max(initial=0) > len(logits):
        raise InvalidArgumentError(f"a sequence cannot be longer than {len(logits)} steps")


def _greedy_shape(logits: Static, _lengths: Static) -> tuple[Shape, ...]:
    return (None, 2), (None,), (2,), (logits.dims(3)[1], 1)


@op("CTCGreedyDecoder", shape=_greedy_shape)
def greedy_decoder(
    logits: Array, lengths: Array, *, merge_repeated: bool, blank_index: int
) -> tuple[Array, ...]:
    _check(logits, lengths)
    steps, _, classes = logits.shape
    if not -classes <= blank_index < classes:
        raise InvalidArgumentError(f"blank_index {blank_index} is not one of {classes} classes")
    best, is_live = logits.argmax(2).T, np.arange(steps) < lengths[:, None]
    emitted = is_live & (best != blank_index % classes)
    if merge_repeated:
        emitted[:, 1:] &= best[:, 1:] != best[:, :-1]
    indices, shape = left_aligned(emitted.sum(1))
    return indices, best[emitted], shape, -logits.max(2).T.sum(1, keepdims=True, where=is_live)


def _skip_evicted(
    grown: Array, totals: Array, children: dict[int, list[tuple[int, int]]], width: int
) -> None:
    """As in TensorFlow, a prefix is not extended if it left the beam while its parent was."""
    beam = totals
    for row, candidates in enumerate(grown):
        for child, label in children.get(row, ()):
            if child > row and (np.append(beam, candidates[:label]) > totals[child]).sum() >= width:
                grown[child] = -np.inf
        beam = np.sort(np.append(beam, candidates[candidates > totals.min()]))[-width:]


def _beam_search(steps: Array, width: int) -> tuple[list[tuple[int, ...]], Array]:
    """The likeliest label sequences, best first, and their log probabilities."""
    labels = steps.shape[1] - 1
    prefixes: list[tuple[int, ...]] = [()]
    # Each prefix's log probability, split by whether its last step was a blank or a label.
    in_blank, in_label = np.zeros(1), np.full(1, -np.inf)
    for step in steps:
        checked_shape((len(prefixes), labels, 4), in_blank.dtype)
        total = np.logaddexp(in_blank, in_label)
        grown = total[:, None] + step[:-1]
        for row, prefix in enumerate(prefixes):
            if prefix:
                grown[row, prefix[-1]] = in_blank[row] + step[prefix[-1]]
                in_label[row] += step[prefix[-1]]
        rows = {prefix: row for row, prefix in enumerate(prefixes)}
        children = defaultdict(list)
        for row, prefix in enumerate(prefixes):
            if prefix and (parent := rows.get(prefix[:-1])) is not None:
                in_label[row] = np.logaddexp(in_label[row], grown[parent, prefix[-1]])
                grown[parent, prefix[-1]] = -np.inf
                children[parent].append((row, prefix[-1]))
        in_blank = total + step[-1]
        _skip_evicted(grown, np.logaddexp(in_blank, in_label), children, width)
        in_blank = np.append(in_blank, np.full(grown.size, -np.inf))
        in_label = np.append(in_label, grown)
        total = np.logaddexp(in_blank, in_label)
        best = np.argsort(-total, kind="stable")[:width]
        best = best[total[best] > -np.inf]
        in_blank, in_label, old = in_blank[best], in_label[best], len(prefixes)
        prefixes = [
            prefixes[i] if i < old else (*prefixes[(i - old) // labels], (i - old) % labels)
            for i in best.tolist()
        ]
    return prefixes, np.logaddexp(in_blank, in_label)


def _beam_shape(logits: Static, _lengths: Static, *, top_paths: int) -> list[object]:
    parts = [[shape] * top_paths for shape in ((None, 2), (None,), (2,))]
    return [*parts, (logits.dims(3)[1], top_paths)]


@op("CTCBeamSearchDecoder", shape=_beam_shape)
def beam_search_decoder(
    logits: Array, lengths: Array, *, beam_width: int, top_paths: int, merge_repeated: bool
) -> list[object]:
    _check(logits, lengths)
    scores = np.empty(checked_shape((len(lengths), top_paths), logits.dtype), logits.dtype)
    found = []
    for item, length in enumerate(lengths.clip(0)):
        paths, totals = _beam_search(log_softmax(logits[:length, item]), beam_width)
        if len(paths) < top_paths:
            raise InvalidArgumentError(f"top_paths is {top_paths}, and the beam has {len(paths)}")
        if merge_repeated:
            paths = [tuple(label for label, _ in itertools.groupby(path)) for path in paths]
        found.append(paths)
        scores[item] = totals[:top_paths]
    ranks = [[paths[rank] for paths in found] for rank in range(top_paths)]
    layouts = [left_aligned([len(path) for path in paths]) for paths in ranks]
    values = [np.fromiter(itertools.chain(*paths), np.int64) for paths in ranks]
    return [[indices for indices, _ in layouts], values, [shape for _, shape in layouts], scores]


def _sequences(indices: Array, values: Array, shape: Array) -> dict[tuple[int, ...], list[object]]:
    """The rows of a sparse tensor along its last axis, by their positions."""
    check_sparse(indices, values, shape)
    check_bounds(indices, shape)
    rows = defaultdict(list)
    for index, value in zip(indices.tolist(), values.tolist(), strict=True):
        rows[tuple(index[:-1])].append(value)
    return rows


def _edits(first: list[object], second: list[object]) -> int:
    costs = list(range(len(second) + 1))
    for row, item in enumerate(first, 1):
        above, costs = costs, [row]
        for other, (diagonal, vertical) in zip(second, itertools.pairwise(above), strict=True):
            costs.append(min(diagonal + (item != other), vertical + 1, costs[-1] + 1))
    return costs[-1]


def _distances_shape(_indices: Static, _values: Static, shape: Static, *_: Static) -> Shape:
    rank = shape.dim(0)
    return None if rank is None else (None,) * (rank - 1)


@op("EditDistance", shape=_distances_shape)
def edit_distance(*parts: Array, normalize: bool) -> Array:
    hypotheses, truths = _sequences(*parts[:3]), _sequences(*parts[3:])
    if len(parts[2]) != len(parts[5]) or len(parts[5]) < 2:
        raise InvalidArgumentError("the hypothesis and the truth need one rank, of at least 2")
    dtype = np.dtype(np.float32)
    distances = np.zeros(checked_shape(np.maximum(parts[2], parts[5])[:-1], dtype), dtype)
    for place in hypotheses.keys() | truths.keys():
        truth = truths.get(place, [])
        edits = np.float32(_edits(hypotheses.get(place, []), truth))
        distances[place] = edits / len(truth) if normalize else edits
    return distances
