"""Removes ops that only print or check numbers. An Assert stays, unless it can never fail."""

from __future__ import annotations

from tfhost.graph import make_node, traits
from tfhost.optimize.rule_pass import RulePass, Runs
from tfhost.rewrite import Replacement, Site, op, rule


@rule(op(traits.DEBUGS))
def pass_through(site: Site) -> Replacement:
    return site.root.inputs[0] if site.root.inputs else None


@rule(op("PrintV2"))
def print_op(site: Site) -> Replacement:
    """A print to a file stays, since something may read the file."""
    if str(site.root.attrs.get("output_stream")).startswith("file://"):
        return None
    return make_node("NoOp", site.root.name)


@rule(op("Assert"))
def true_assertion(site: Site) -> Replacement:
    condition = site.value(site.root.inputs[0]) if site.root.inputs else None
    if condition is None or condition.shape != () or not condition:
        return None
    return make_node("NoOp", site.root.name)


PASS = RulePass(
    "debug",
    [pass_through, print_op, true_assertion],
    "Remove CheckNumerics, Print, and assertions that cannot fail",
    # A session keeps the checks and prints that the graph asks for.
    runs=Runs.IN_OPTIMIZE,
    switch="debug_stripper",
)
