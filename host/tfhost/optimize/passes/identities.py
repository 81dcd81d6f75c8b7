"""Removes nodes that hand their inputs on unchanged. One that is fetched keeps its name."""

from __future__ import annotations

import dataclasses

from tfhost.graph import Ref, traits
from tfhost.graph.catalog import find_signature
from tfhost.optimize.rule_pass import RulePass, Runs
from tfhost.rewrite import ANY_NODE, Replacement, Site, op, rule


@rule(op(traits.PASSES_THROUGH - {"IdentityN"}, "x"))
def identity(site: Site, x: Ref) -> Replacement:
    return x


@rule(op("IdentityN"))
def identity_n(site: Site) -> Replacement:
    """Each output waits for every input, which matters if one may be dead or has an effect."""
    inputs = site.root.inputs
    is_barrier = len(inputs) > 1 and not all(site.body.is_free(ref.node) for ref in inputs)
    return None if is_barrier else inputs


@rule(op("Identity", "x"))
def named_identity(site: Site, x: Ref) -> Replacement:
    """Removes an identity whose name must stay, by renaming its input if nothing else reads it."""
    source = site.producer(x)
    if source is None or site.root.name not in site.body.named or not site.is_sole_use(x):
        return None
    signature = find_signature(source.op)
    if signature is None or len(signature.outputs) != 1 or signature.outputs[0].is_list:
        return None
    return site.emit_like(source, source.inputs)


@rule(ANY_NODE)
def identity_with_controls(site: Site) -> Replacement:
    """Removes an identity that has control inputs, by moving them to its only reader."""
    root = site.root
    if site.body.is_free(root.name) or root.op in traits.MERGE or not find_signature(root.op):
        return None
    inputs = []
    for ref in root.inputs:
        source = site.producer(ref)
        is_carrier = source and source.op == "Identity" and site.is_sole_use(ref)
        inputs.append(source.inputs[0] if source and is_carrier else ref)
    return None if tuple(inputs) == root.inputs else dataclasses.replace(root, inputs=tuple(inputs))


PASS = RulePass(
    "identities",
    [identity, identity_n, named_identity, identity_with_controls],
    "Remove Identity, StopGradient and the like",
    runs=Runs.ALWAYS,
    switch="dependency_optimization",
)
