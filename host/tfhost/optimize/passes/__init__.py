"""The built-in passes, one to a file."""

from tfhost.optimize.passes import (
    algebra,
    batch_norm,
    branches,
    captures,
    constants,
    controls,
    debug,
    duplicates,
    identities,
    inline,
    layout,
    padding,
    prune,
    shapes,
)
from tfhost.optimize.rule_pass import GraphPass, RulePass

# In their default order. Duplicates are merged last, since a shared node blocks other rules.
BUILT_IN: tuple[GraphPass | RulePass, ...] = (
    prune.PASS,
    inline.PASS,
    debug.PASS,
    controls.PASS,
    identities.PASS,
    constants.PASS,
    shapes.PASS,
    layout.PASS,
    batch_norm.PASS,
    padding.PASS,
    algebra.PASS,
    duplicates.PASS,
    captures.PASS,
    branches.PASS,
)
