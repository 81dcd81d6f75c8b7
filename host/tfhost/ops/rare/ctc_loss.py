"""The loss of connectionist temporal classification (Graves et al., 2006), and its gradient."""

from __future__ import annotations

import itertools

import numpy as np

from tfhost.errors import InvalidArgumentError
from tfhost.graph.dtypes import Array
from tfhost.ops.core.context import KernelContext
from tfhost.ops.core.operands import check_indices, require_rank, require_shape
from tfhost.ops.core.registry import op
from tfhost.ops.nn.softmax import log_softmax


def _arrivals(scores: Array, path: Array, merges: bool) -> Array:
    """The log probability of reaching each state of the path at each step, before that step."""
    is_blank = np.arange(len(path)) % 2 == 0
    staying = np.where(is_blank | merges, 0, -np.inf)
    skipping = np.where(is_blank[2:] | merges & (path[2:] == path[:-2]), -np.inf, 0)
    arrivals = np.full(scores.shape, -np.inf)
    arrivals[0, :2] = 0
    for step in range(1, len(scores)):
        last = arrivals[step - 1] + scores[step - 1]
        now = arrivals[step]
        now[:] = last + staying
        now[1:] = np.logaddexp(now[1:], last[:-1])
        now[2:] = np.logaddexp(now[2:], last[:-2] + skipping)
    return arrivals


def _loss(logits: Array, labels: list[int], blank: int, merges: bool) -> tuple[float, Array]:
    logs = log_softmax(logits.astype(np.float64))
    path = np.full(2 * len(labels) + 1, blank)
    path[1::2] = labels
    scores = logs[:, path]
    later = _arrivals(scores[::-1, ::-1], path[::-1], merges)[::-1, ::-1]
    through = _arrivals(scores, path, merges) + scores + later
    total, gradient = np.logaddexp.reduce(through[0]), np.exp(logs)
    if total > -np.inf:
        np.subtract.at(gradient.T, path, np.exp(through - total).T)
    return -total, gradient


@op("CTCLoss", "CTCLossV2", shape=lambda logits, *_: (logits.dims(3)[1:2], logits.shape))
def ctc_loss(
    logits: Array,
    indices: Array,
    values: Array,
    lengths: Array,
    *,
    preprocess_collapse_repeated: bool,
    ctc_merge_repeated: bool,
    ignore_longer_outputs_than_inputs: bool,
    ctx: KernelContext,
) -> tuple[Array, Array]:
    require_rank(logits, "inputs", 3)
    steps, batch, classes = logits.shape
    require_shape("sequence_length", lengths.shape, (batch,))
    require_shape("labels_indices", indices.shape, (len(values), 2))
    check_indices(lengths, steps + 1, "sequence_length")
    check_indices(indices[:, 0], batch, "labels_indices")
    blank = 0 if ctx.node.op == "CTCLossV2" else classes - 1
    losses, gradients = np.zeros(batch, logits.dtype), np.zeros_like(logits)
    for item, length in enumerate(lengths.tolist()):
        labels = values[indices[:, 0] == item].tolist()
        if preprocess_collapse_repeated:
            labels = [label for label, _ in itertools.groupby(labels)]
        # Labels past the last class are padding.
        while labels and labels[-1] >= (blank or classes):
            labels.pop()
        if not all(0 <= label < classes and label != blank for label in labels):
            raise InvalidArgumentError(f"the labels {labels} are not among {classes - 1} classes")
        if len(labels) > length > 0 and not ignore_longer_outputs_than_inputs:
            raise InvalidArgumentError(f"{length} steps are too few for {len(labels)} labels")
        if length and len(labels) <= length:
            results = _loss(logits[:length, item], labels, blank, ctc_merge_repeated)
            losses[item], gradients[:length, item] = results
    return losses, gradients
