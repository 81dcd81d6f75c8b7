"""Pattern matching and rewriting of graphs."""

from tfhost.rewrite.driver import Rewriter
from tfhost.rewrite.pattern import ANY_NODE, Replacement, Rule, constant, one_of, op, rule
from tfhost.rewrite.site import Site

__all__ = [
    "ANY_NODE",
    "Replacement",
    "Rewriter",
    "Rule",
    "Site",
    "constant",
    "one_of",
    "op",
    "rule",
]
