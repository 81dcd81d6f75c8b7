"""One combination of feeds, fetches and targets, checked and with its names resolved."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterable, Sequence

from tfhost.errors import InvalidArgumentError, UnimplementedError
from tfhost.execute.runtime import SessionState
from tfhost.graph import Graph, Node, Ref, traits
from tfhost.graph.catalog import find_signature
from tfhost.graph.effects import Effects
from tfhost.graph.interface import find_input, find_tensor
from tfhost.graph.tensors import format_shape
from tfhost.graph.traversal import called_functions, find_node, needed_nodes
from tfhost.ops.core.registry import advice_for, find_op

Name = str | Ref


class Request:
    """Raises if the run cannot take place. Its feeds are sorted, and its fetches distinct."""

    def __init__(
        self,
        graph: Graph,
        state: SessionState,
        fetches: Iterable[Name],
        feeds: Iterable[Name],
        targets: Iterable[str],
    ) -> None:
        self.graph = graph
        self.feeds = sorted((find_input(graph, name) for name in feeds), key=lambda info: info.ref)
        self.fed = [info.ref for info in self.feeds]
        for ref, count in Counter(self.fed).items():
            if count > 1:
                raise InvalidArgumentError(f"the input {str(ref)!r} is given twice")
        self.fetches = list(dict.fromkeys(find_tensor(graph, name).ref for name in fetches))
        self.targets = list(dict.fromkeys(_find_target(graph, name) for name in targets))
        self.order = needed_nodes(graph.nodes, self.fed, self.fetches, self.targets)

        functions = called_functions(self.order, graph.functions)
        effects = Effects({function.name: function for function in functions})
        nodes = [*self.order, *(n for f in functions for n in effects.nodes_run_by(f))]
        state.access.check_ops(nodes)
        _check_kernels(graph, state, nodes)
        _check_placeholders(graph, self.order)
        self.has_effects = effects.first_unrepeatable(nodes) is not None
        # Effects happen in the order of the fetches. Without any, the order makes no difference.
        if not self.has_effects:
            self.fetches.sort()

    @property
    def key(self) -> Hashable:
        """The same for all requests that one plan can serve, however they were spelled."""
        return tuple(self.fetches), tuple(self.fed), tuple(self.targets)


def _find_target(graph: Graph, name: object) -> str:
    if not isinstance(name, str):
        raise InvalidArgumentError(f"targets are named by strings, not by {name!r}")
    return find_node(graph.nodes, Ref.parse(name.removeprefix("^")).node).name


def _check_kernels(graph: Graph, state: SessionState, nodes: Sequence[Node]) -> None:
    def can_run(op: str) -> bool:
        has_plugin = state.kernels and op in state.kernels.ops and find_signature(op)
        return bool(op in graph.functions or op == "_Arg" or has_plugin or find_op(op))

    first_use = {node.op: node.name for node in reversed(nodes)}
    if missing := sorted(op for op in first_use if not can_run(op)):
        listed = ", ".join(f"{op} (node {first_use[op]!r})" for op in missing)
        raise UnimplementedError(f"this host has no kernel for: {listed}{advice_for(missing)}")


def _check_placeholders(graph: Graph, nodes: Sequence[Node]) -> None:
    if unfed := [find_tensor(graph, n.output()) for n in nodes if n.op in traits.PLACEHOLDER]:
        listed = ", ".join(f"{str(t.ref)!r} ({t.dtype} {format_shape(t.shape)})" for t in unfed)
        raise InvalidArgumentError(f"no value was given for the input {listed}")
