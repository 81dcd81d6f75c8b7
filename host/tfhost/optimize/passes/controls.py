"""Removes control edges that order nothing.

An edge matters if it leads back to an effect, a branch or a loop that the node would not wait for
anyway. A stateless node that is only waited for gives way to what it waits for itself.
"""

from __future__ import annotations

from collections.abc import Sequence

from tfhost.graph import Node, Ref, traits
from tfhost.optimize.rule_pass import RulePass
from tfhost.rewrite import ANY_NODE, Replacement, Site, rule
from tfhost.rewrite.body import Body

# A node with more edges is not bypassed, so that edges cannot pile up along a chain.
_MAX_BYPASSED_EDGES = 16


@rule(ANY_NODE)
def needless_controls(site: Site) -> Replacement:
    root, body = site.root, site.body
    if not root.controls:
        return None
    # A Merge runs as soon as any one of its inputs is there.
    seen = set() if root.op in traits.MERGE else _awaited_through_inputs(body, root)
    kept = []
    pending = [(name, True) for name in reversed(root.controls)]
    while pending:
        name, is_direct = pending.pop()
        if name in seen or body.is_free(name):
            continue
        seen.add(name)
        sources = _bypass(body, name, may_vanish=is_direct)
        if sources is None:
            kept.append(name)
        else:
            vanishes = is_direct and body.uses(name) == 1
            pending.extend((source, vanishes) for source in reversed(sources))
    if tuple(kept) == root.controls:
        return None
    site.controls = tuple(kept)
    return root


def _awaited_through_inputs(body: Body, node: Node) -> set[str]:
    awaited = set()
    for ref in node.inputs:
        if not body.is_whole(ref.node):
            continue
        awaited.add(ref.node)
        source = body.producer(ref)
        if source and len(source.controls) <= _MAX_BYPASSED_EDGES:
            awaited.update(source.controls)
    return awaited


def _bypass(body: Body, name: str, *, may_vanish: bool) -> Sequence[str] | None:
    """The nodes to wait for in place of this one, if that loses nothing and adds no work."""
    node = body.producer(Ref(name))
    if node is None:
        return None
    edges = len(node.inputs) + len(node.controls)
    vanishes = may_vanish and body.uses(name) == 1 and edges <= _MAX_BYPASSED_EDGES
    if not (vanishes or (edges == 1 and node.op in ("NoOp", "Const", "Identity"))):
        return None
    if not all(map(body.can_await, node.inputs)):
        return None
    return [*(ref.node for ref in node.inputs), *node.controls]


PASS = RulePass(
    "controls",
    [needless_controls],
    "Remove control edges that order nothing",
    switch="dependency_optimization",
)
