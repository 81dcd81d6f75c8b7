"""Which ops do more than compute their outputs from their inputs."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cache

from tfhost.graph import Function, Node
from tfhost.graph.attrs import functions_named
from tfhost.graph.catalog import find_signature
from tfhost.graph.signature import OpSignature
from tfhost.graph.traversal import MERGE_OPS, NEXT_ITERATION_OPS

SWITCH_OPS = frozenset({"Switch", "RefSwitch", "_SwitchN"})
ENTER_OPS = frozenset({"Enter", "RefEnter"})
EXIT_OPS = frozenset({"Exit", "RefExit"})
CONTROL_FLOW_OPS = frozenset({"LoopCond", "ControlTrigger"}).union(
    SWITCH_OPS, MERGE_OPS, ENTER_OPS, EXIT_OPS, NEXT_ITERATION_OPS
)
PLACEHOLDER_OPS = frozenset({"Placeholder", "PlaceholderV2", "PlaceholderWithDefault"})
CALL_OPS = frozenset({"PartitionedCall", "StatefulPartitionedCall"})
IF_OPS = frozenset({"If", "StatelessIf"})
CASE_OPS = frozenset({"Case", "StatelessCase"})
WHILE_OPS = frozenset({"While", "StatelessWhile"})
INPLACE_OPS = frozenset({"InplaceAdd", "InplaceSub", "InplaceUpdate"})

# As stateful as the functions that they call, whatever their signatures say.
_FUNCTIONAL_OPS = CALL_OPS | IF_OPS | CASE_OPS | WHILE_OPS
_UNDECLARED_STATEFUL_OPS = INPLACE_OPS | {
    "ReadFile",
    "MatchingFiles",
    "Abort",
    "PyFuncStateless",
    "FakeParam",
}
# Stateful, but nothing changes if they do not run.
_OBSERVING_OPS = frozenset(
    {"ReadVariableOp", "ResourceGather", "ResourceGatherNd", "VariableShape", "VarHandleOp"}
    | {"VarIsInitializedOp"}
)
_HANDLE_OPS = frozenset({"VarHandleOp", "HashTableV2", "MutableHashTableV2"})


class Effects:
    """Tells stateless nodes from the rest, given the functions that they may call."""

    def __init__(self, functions: Mapping[str, Function]) -> None:
        self._functions = functions
        self._stateless: set[str] = set()
        # A function is settled after those that it calls. One that recurses never is.
        callers: dict[str, list[str]] = {}
        unsettled: dict[str, int] = {}
        for name, function in functions.items():
            callees = {callee for node in function.nodes.values() for callee in self.callees(node)}
            unsettled[name] = len(callees)
            for callee in callees:
                callers.setdefault(callee, []).append(name)
        ready = [name for name, count in unsettled.items() if count == 0]
        for name in ready:
            if all(map(self.is_stateless, functions[name].nodes.values())):
                self._stateless.add(name)
            for caller in callers.get(name, ()):
                unsettled[caller] -= 1
                if unsettled[caller] == 0:
                    ready.append(caller)

    def callees(self, node: Node) -> list[str]:
        return [node.op] if node.op in self._functions else list(functions_named(node.attrs))

    def is_call(self, node: Node) -> bool:
        return node.op in _FUNCTIONAL_OPS or node.op in self._functions

    def is_stateless(self, node: Node) -> bool:
        """Whether its outputs follow from its inputs, and it has no effect. Not so if unknown."""
        if self.is_call(node):
            return self._stateless.issuperset(self.callees(node))
        return node.op == "_Arg" or _is_stateless_op(node.op)

    def runs_unasked(self, node: Node) -> bool:
        """Whether a call runs this node of the function's body even if no result needs it."""
        return not (
            self.is_stateless(node) or node.op in _OBSERVING_OPS or node.op in CONTROL_FLOW_OPS
        )


_stateless_ops: dict[str, bool] = {}


def _is_stateless_op(op: str) -> bool:
    known = _stateless_ops.get(op)
    if known is None:
        signature = find_signature(op)
        # Not remembered, because a plugin may declare the op later.
        if signature is None:
            return False
        known = _stateless_ops[op] = _is_stateless_signature(signature)
    return known


def _is_stateless_signature(signature: OpSignature) -> bool:
    return not (
        signature.is_stateful
        or signature.name in CONTROL_FLOW_OPS
        or signature.name in _UNDECLARED_STATEFUL_OPS
        # The fractional pools draw random numbers without saying so.
        or "seed2" in signature.attrs
        or any(arg.is_ref for arg in signature.inputs + signature.outputs)
        or any("func" in attr.kind for attr in signature.attrs.values())
    )


def names_resource(node: Node) -> bool:
    """Whether all that the node does is to give the handle of a variable or a table."""
    return not node.inputs and node.op in _HANDLE_OPS


@cache
def gives_reference(op: str) -> bool:
    """Whether an output is a TF1 reference: a buffer that later assignments overwrite."""
    signature = find_signature(op)
    return signature is not None and any(arg.is_ref for arg in signature.outputs)
