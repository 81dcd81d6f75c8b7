"""Rewrites a simplified graph into the ops of `tfhost.ops.fused.host`, as a session prepares it."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from tfhost.graph import Graph, Ref
from tfhost.ops.fused.host import (
    CONV,
    CONV_3D,
    DENSE,
    DEPTHWISE,
    ELEMENTWISE,
    EXPANDED_DEPTHWISE,
    LAYER_NORM,
    TRANSPOSED,
    TRANSPOSED_3D,
)
from tfhost.optimize.fusions import activations, chains, epilogues, formulas, layer_norm, layers
from tfhost.rewrite import Rewriter

# Each sweep lists its rules by the op that they make, if any. The second comes later because
# it needs finished layers, and its elementwise chains would break up the first one's patterns.
_SWEEPS = (
    {
        DEPTHWISE: (layers.depthwise, layers.grouped_as_depthwise),
        CONV: (layers.convolution, layers.gate, layers.transposed_as_plain),
        CONV_3D: (layers.convolution_3d,),
        TRANSPOSED: (layers.transposed,),
        TRANSPOSED_3D: (layers.transposed_3d,),
        DENSE: (layers.dense, layers.einsum_dense, layers.tensordot),
        LAYER_NORM: layer_norm.RULES,
        ELEMENTWISE: (*activations.RULES, *formulas.RULES),
        None: (layers.padding, *epilogues.RULES),
    },
    {
        EXPANDED_DEPTHWISE: (layers.expanded_depthwise,),
        ELEMENTWISE: chains.RULES,
    },
)


def fuse(
    graph: Graph,
    fetches: Sequence[Ref],
    feeds: Collection[Ref] = (),
    targets: Collection[str] = (),
    *,
    available: Collection[str],
) -> Graph:
    """Makes only fused ops that are `available`. Fetched, fed and target nodes keep their names."""
    if not any(name in available for name in _SWEEPS[0]):
        return graph
    rewriter = Rewriter(graph, fetches, feeds, targets)
    for sweep in _SWEEPS:
        groups = [rules for name, rules in sweep.items() if name is None or name in available]
        rewriter.apply([rule for rules in groups for rule in rules])
    return rewriter.graph
