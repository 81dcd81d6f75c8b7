"""Applies rules to a graph and its functions, in time proportional to their size."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Iterable, Sequence
from typing import Any

from tfhost.errors import InternalError
from tfhost.graph import Function, Graph, Node, Ref
from tfhost.graph.attrs import OpaqueAttr
from tfhost.graph.effects import Effects
from tfhost.rewrite.body import Body
from tfhost.rewrite.pattern import OpPattern, Rule, matches
from tfhost.rewrite.site import Site
from tfhost.rewrite.splice import splice

_MAX_REWRITES_OF_A_NODE = 10_000


class RuleIndex(dict[str, list[tuple[OpPattern, Rule]]]):
    """The rules to try for each op, in the order given."""

    def __init__(self, rules: Iterable[Rule]) -> None:
        self._entries = [(pattern, rule) for rule in rules for pattern in rule.patterns]

    def __missing__(self, op: str) -> list[tuple[OpPattern, Rule]]:
        self[op] = [entry for entry in self._entries if entry[0].ops is None or op in entry[0].ops]
        return self[op]


class Rewriter:
    """Sweeps one graph with one set of rules after another, and analyses it only once."""

    def __init__(
        self,
        graph: Graph,
        fetches: Sequence[Ref],
        feeds: Collection[Ref] = (),
        targets: Collection[str] = (),
    ) -> None:
        self.graph = graph
        effects = Effects(graph.functions)
        named = {*(ref.node for ref in (*fetches, *feeds)), *targets}
        self._main = Body(graph, graph.nodes, effects, results=fetches, named=named, feeds=feeds)
        self._functions = {
            name: Body(
                graph,
                function.nodes,
                effects,
                results=function.results,
                named=[*function.args, *effects.targets_of(function)],
                is_function=True,
            )
            for name, function in graph.functions.items()
            if not is_template(function)
        }

    def apply(self, rules: Iterable[Rule]) -> bool:
        """Visits each node after its inputs. Says whether `graph` has changed."""
        index = RuleIndex(rules)
        functions = {
            name: dataclasses.replace(
                self.graph.functions[name], nodes=dict(body.nodes), results=body.results
            )
            for name, body in self._functions.items()
            if _sweep(body, index)
        }
        if not (_sweep(self._main, index) or functions):
            return False
        self.graph = dataclasses.replace(
            self.graph,
            nodes=dict(self._main.nodes),
            functions={**self.graph.functions, **functions},
        )
        return True


def is_template(function: Function) -> bool:
    """Whether the body's types or attributes are left for each call to fill in."""
    return bool(function.header.signature.attr) or any(
        isinstance(node.attrs.get("T"), OpaqueAttr) for node in function.nodes.values()
    )


def _sweep(body: Body, index: RuleIndex) -> bool:
    memos: dict[object, Any] = {}
    order: list[str] = []
    changed = False
    for start in list(body.nodes):
        pending, rewrites = [start], 0
        while pending:
            name = pending.pop()
            if name not in body.nodes:
                continue
            node = body.nodes[name] = body.rewired(body.nodes[name])
            candidates = index[node.op]
            added = _rewrite(body, node, candidates, memos) if candidates else None
            if added is None:
                order.append(name)
                continue
            changed = True
            pending.extend(reversed(added))
            rewrites += 1
            if rewrites > _MAX_REWRITES_OF_A_NODE + len(node.inputs):
                raise InternalError(f"the rules rewrite node {start!r} without end")
    if changed:
        body.finish_sweep(order)
    return changed


def _rewrite(
    body: Body, node: Node, candidates: list[tuple[OpPattern, Rule]], memos: dict[object, Any]
) -> list[str] | None:
    if body.is_opaque(node):
        return None
    for pattern, rule in candidates:
        for match in matches(pattern, node, body):
            site = Site(body, node, memos)
            replacement = rule.function(site, **match.bindings)
            if replacement is None:
                continue
            if (added := splice(site, replacement, match.inner)) is not None:
                return added
    return None
