"""Removes nodes that hand their inputs on unchanged. One that is fetched keeps its name."""

from __future__ import annotations

from tfhost.graph import Node, Ref
from tfhost.graph.catalog import find_signature
from tfhost.optimize.rule_pass import RulePass
from tfhost.rewrite import Replacement, Site, op, rule
from tfhost.rewrite.pattern import OpPattern

# No rule sees a fed node, so a PlaceholderWithDefault that gets here always gives its default.
_IDENTITY_OPS = (
    "Identity",
    "Snapshot",
    "StopGradient",
    "PreventGradient",
    "PlaceholderWithDefault",
)


@rule(op(_IDENTITY_OPS, "x"))
def identity(site: Site, x: Ref) -> Replacement:
    return x


@rule(op("IdentityN"))
def identity_n(site: Site) -> Replacement:
    """Each output waits for every input, which matters if one may be dead or has an effect."""
    inputs = site.root.inputs
    is_barrier = len(inputs) > 1 and not all(site.body.is_free(ref.node) for ref in inputs)
    return None if is_barrier else inputs


@rule(op("Identity", OpPattern(None, None, name="source")))
def named_identity(site: Site, source: Node) -> Replacement:
    """An identity that must keep its name gives it to the node that it alone reads."""
    signature = find_signature(source.op)
    if signature is None or site.root.name not in site.body.named:
        return None
    if len(signature.outputs) != 1 or signature.outputs[0].is_list:
        return None
    return site.emit_like(source, source.inputs)


PASS = RulePass(
    "identities",
    [identity, identity_n, named_identity],
    "Remove Identity, StopGradient and the like",
)
