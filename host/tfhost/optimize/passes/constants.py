"""Computes ahead of time the nodes whose inputs are all constant, unless the graph would grow."""

from __future__ import annotations

import contextlib
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tfhost.errors import Error
from tfhost.graph import Node, dtypes, traits
from tfhost.graph.dtypes import Array
from tfhost.ops.core.evaluate import evaluate, is_pure
from tfhost.ops.core.static import Static
from tfhost.optimize.rule_pass import RulePass, Runs
from tfhost.optimize.sizes import NODE_BYTES, compacted, stored_bytes
from tfhost.rewrite import ANY_NODE, Replacement, Rule, Site, rule

# A result larger than this and than its inputs is not computed, even if it would store well.
MAX_EXPANDED_BYTES = 16 << 20
_VARIED_BYTES = 1 << 16
# From this many elements on, a session treats a constant as weights, and avoids copying it.
_MIN_WEIGHTS = 1 << 14
_NARROW_TYPES = (dtypes.float16, dtypes.bfloat16, dtypes.int8)


@dataclass(frozen=True)
class Folder:
    # How many more bytes a fold may store than it frees.
    max_growth: int = NODE_BYTES
    # How many times the size of its inputs a result past MAX_EXPANDED_BYTES may be.
    max_expansion: int = 1

    def fold(self, site: Site) -> Replacement:
        root = site.root
        # A folded node that has several outputs and must keep its name becomes an IdentityN.
        if root.op == "IdentityN":
            return None
        inputs = []
        for ref in root.inputs:
            if (value := site.value(ref)) is None:
                return None
            inputs.append(value)
        if not (inputs and is_pure(root)):
            return None
        expected = site.body.inference.of_node(root, [site.static(ref) for ref in root.inputs])
        results = self._compute(site, inputs, expected)
        if not results:
            return None
        used = [x for port, x in enumerate(results) if site.body.port_uses(root.output(port))]
        if sum(map(stored_bytes, used)) > _freed_bytes(site) + self.max_growth:
            return None
        return [site.constant(x, known.dtype) for x, known in zip(results, expected, strict=True)]

    def _compute(self, site: Site, inputs: list[Array], expected: list[Static]) -> Sequence[Array]:
        size = 0
        for output in expected:
            if output.dtype is None or output.dtype.is_handle or output.dtype.kind == "?":
                return ()
            size += math.prod(output.full_shape or ()) * output.dtype.numpy.itemsize
        limit = max(MAX_EXPANDED_BYTES, self.max_expansion * sum(x.nbytes for x in inputs))
        if not expected or size > limit:
            return ()
        # A result this large is kept only if it is one repeated value. Varied inputs give none.
        is_varied = any(stored_bytes(x) > _VARIED_BYTES for x in inputs)
        if is_varied and size > _freed_bytes(site) + self.max_growth:
            return ()
        results = [output.value for output in expected if output.value is not None]
        if len(results) < len(expected):
            try:
                results = list(evaluate(site.root, inputs))
            except Error:
                # The node may never run. If it does, it should fail then.
                return ()
        if not all(isinstance(x, np.ndarray) for x in results) or len(results) != len(expected):
            return ()
        return [compacted(x) for x in results] if sum(x.nbytes for x in results) <= limit else ()


def _freed_bytes(site: Site) -> int:
    counts = Counter(site.root.inputs)
    values = [site.value(ref) for ref, count in counts.items() if site.body.uses(ref.node) == count]
    return sum(stored_bytes(value) for value in values if value is not None)


PASS = RulePass(
    "constants",
    [Rule((ANY_NODE,), Folder().fold)],
    "Compute nodes whose inputs are constant, unless the graph would grow",
    runs=Runs.IN_OPTIMIZE | Runs.BEFORE_FREEZING,
    switch="constant_folding",
)


def is_view(node: Node) -> bool:
    """Whether NumPy gives its result without copying its first input."""
    is_lone_pack = node.op == "Pack" and len(node.inputs) == 1
    return is_lone_pack or node.op == "Transpose" or node.op in traits.RESHAPES


def widens_weights(node: Node, value: Array) -> bool:
    """Whether the node casts this input from a type in which products can keep their weights."""
    types = node.attrs.get("SrcT"), node.attrs.get("DstT")
    is_widening = node.op == "Cast" and types[0] in _NARROW_TYPES and types[1] is dtypes.float32
    return is_widening and value.ndim >= 2 and value.size >= _MIN_WEIGHTS


@rule(ANY_NODE)
def fold_for_session(site: Site) -> Replacement:
    """A session's graph is never saved, so it may grow. Weights are still not copied for a view."""
    root = site.root
    first = site.value(root.inputs[0]) if root.inputs else None
    if first is None:
        return None
    if is_view(root) and first.size >= _MIN_WEIGHTS and (root.op != "Transpose" or first.ndim == 2):
        values = [site.value(ref) for ref in root.inputs]
        with contextlib.suppress(Error):
            if all(value is not None for value in values):
                return site.constant(evaluate(root, values)[0], site.static(root.output()).dtype)
    return Folder(max_growth=256 << 20, max_expansion=4).fold(site)


@rule(ANY_NODE)
def _fold_but_keep_narrow(site: Site) -> Replacement:
    """Fusion widens only the weights that no kernel takes as they are."""
    root = site.root
    value = site.value(root.inputs[0]) if root.op == "Cast" and root.inputs else None
    return (
        None
        if value is not None and widens_weights(root, value)
        else fold_for_session.function(site)
    )


SESSION_PASS = RulePass("constants", [_fold_but_keep_narrow], runs=Runs.IN_SESSION)
