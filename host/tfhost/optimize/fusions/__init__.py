"""Rewrites a simplified graph into the ops of `tfhost.ops.fused.host`, as a session prepares it."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from tfhost.graph import Graph, Ref
from tfhost.ops.fused.attention import ATTENTION
from tfhost.ops.fused.cells import GRU_CELL, LSTM_CELL, LSTM_STEP
from tfhost.ops.fused.host import (
    CONV,
    CONV_3D,
    DENSE,
    DEPTHWISE,
    ELEMENTWISE,
    EXPANDED_DEPTHWISE,
    LAYER_NORM,
    NARROW_CONV,
    TRANSPOSED,
    TRANSPOSED_3D,
)
from tfhost.ops.fused.quantized import NARROW_DENSE
from tfhost.optimize.fusions import (
    activations,
    attention,
    cells,
    chains,
    epilogues,
    formulas,
    layer_norm,
    layers,
    sizes,
    slices,
    weights,
)
from tfhost.optimize.passes.constants import fold_for_session
from tfhost.rewrite import Rewriter, Rule

# Each sweep lists its rules by the op that they make, if any.
_SWEEPS: tuple[dict[str | None, Sequence[Rule]], ...] = (
    # Narrow weights go to the kernels that take them, and the rest are widened once.
    {
        NARROW_DENSE: (layers.dense, layers.einsum_dense),
        NARROW_CONV: (layers.narrow_convolution,),
        None: (weights.narrow_table,),
    },
    {None: (fold_for_session,)},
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
    # These need finished layers.
    {
        LSTM_CELL: (cells.lstm_state, cells.lstm_output),
        GRU_CELL: (cells.gru,),
        ATTENTION: sizes.RULES,
        None: (slices.piece_of_joined, slices.rows_of_dense),
    },
    {ATTENTION: attention.RULES},
    # Elementwise chains come last, since they would break up the other patterns.
    {
        None: (weights.narrow_layer,),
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
    quantizes: bool = False,
) -> Graph:
    """Makes only fused ops that are `available`. Fetched, fed and target nodes keep their names."""
    rewriter = Rewriter(graph, fetches, feeds, targets)
    for sweep in _SWEEPS:
        groups = [rules for name, rules in sweep.items() if name is None or name in available]
        rewriter.apply([rule for rules in groups for rule in rules])
    if quantizes and NARROW_DENSE in available:
        rewriter.apply([weights.quantize])
    # This takes only the products that have stayed float32.
    if LSTM_STEP in available:
        rewriter.apply([cells.lstm_step])
    return rewriter.graph
