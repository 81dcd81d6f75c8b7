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
    loop_variables,
    padding,
    prune,
    shapes,
    shared_constants,
)
from tfhost.optimize.rule_pass import GraphPass, RulePass, Runs

# In their default order. Duplicates are merged last, since a shared node blocks other rules.
_BUILT_IN: tuple[GraphPass | RulePass, ...] = (
    prune.PASS,
    inline.PASS,
    inline.SESSION_PASS,
    debug.PASS,
    controls.PASS,
    identities.PASS,
    constants.PASS,
    constants.SESSION_PASS,
    shapes.PASS,
    layout.PASS,
    batch_norm.PASS,
    padding.PASS,
    algebra.PASS,
    duplicates.PASS,
    loop_variables.PASS,
    shared_constants.PASS,
    captures.PASS,
    branches.PASS,
)


def built_in(where: Runs) -> list[GraphPass | RulePass]:
    return [each for each in _BUILT_IN if where in each.runs]
