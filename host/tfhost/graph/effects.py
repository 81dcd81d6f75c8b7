"""The effects of a node, including those of the functions that it calls."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from tfhost.graph import traits
from tfhost.graph.attrs import functions_named
from tfhost.graph.structure import Function, Node, Ref
from tfhost.graph.traversal import needed_nodes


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
        return node.op in traits.FUNCTIONAL or node.op in self._functions

    def is_stateless(self, node: Node) -> bool:
        """Whether its outputs follow from its inputs, and it has no effect. Not so if unknown."""
        if self.is_call(node):
            return self._stateless.issuperset(self.callees(node))
        return traits.is_stateless(node.op)

    def first_unrepeatable(self, nodes: Iterable[Node]) -> Node | None:
        """A node whose second run could be noticed. `nodes` must include their functions' nodes."""
        for node in nodes:
            is_control = self.is_call(node) or node.op in traits.DATAFLOW
            if not (is_control or node.op in traits.REPEATABLE or traits.is_stateless(node.op)):
                return node
        return None

    def targets_of(self, function: Function) -> list[str]:
        """The nodes that every call runs, whether or not a result needs them."""
        with_effects = [
            node.name
            for node in function.nodes.values()
            if not (
                self.is_stateless(node) or node.op in traits.OBSERVES or node.op in traits.DATAFLOW
            )
        ]
        return list(dict.fromkeys([*function.control_results.values(), *with_effects]))

    def nodes_run_by(self, function: Function) -> list[Node]:
        """All the nodes that a call runs, in order."""
        args = list(map(Ref, function.args))
        return needed_nodes(function.nodes, args, function.results, self.targets_of(function))
