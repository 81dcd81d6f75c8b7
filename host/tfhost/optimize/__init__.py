"""The graph optimizer. A pass of your own needs `Pass` and `PassContext`, or a `RulePass`."""

from tfhost.optimize.protocol import Pass, PassContext
from tfhost.optimize.rule_pass import RulePass

__all__ = ["Pass", "PassContext", "RulePass"]
