"""Fuses what the session's kernels support, and records what became of each node."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator

from tfhost.compile.weights import WeightIds
from tfhost.execute.native import NativeKernels
from tfhost.execute.record import Decision, Event
from tfhost.execute.runtime import SessionRuntime, SessionState
from tfhost.graph import Graph, Node, traits
from tfhost.graph.structure import Nodes
from tfhost.graph.traversal import MAIN, bodies
from tfhost.ops.core.registry import find_op
from tfhost.optimize.fusions import fuse
from tfhost.optimize.lowering import lower
from tfhost.optimize.protocol import PassContext
from tfhost.rewrite.body import PINNED

# The function that a node is in, and its name.
_Place = tuple[str, str]


def fuse_supported(
    graph: Graph,
    context: PassContext,
    state: SessionState,
    events: list[Event] | None,
    *,
    weight_ids: WeightIds,
    quantizes: bool,
) -> SessionRuntime:
    """The runtime for the fused graph, which holds the fused nodes' kernels and the decisions."""
    assert state.kernels
    available = set(state.kernels.ops)
    unfused = dict(_taken_by_outside_kernels(graph, state.kernels))
    if not traits.FUSED.isdisjoint(available):
        graph = _changed(lower(_changed(graph, set(unfused), _pin), context), set(unfused), _unpin)
    before = dict(bodies(graph))
    while True:
        pinned = _changed(graph, set(unfused), _pin)
        fused = fuse(
            pinned,
            context.fetches,
            context.feeds,
            context.targets,
            available=available,
            quantizes=quantizes,
        )
        with_weights = {
            (s, n.name)
            for s, nodes in bodies(fused)
            for n in nodes.values()
            if n.op in traits.FUSED
        }
        fused = _changed(fused, with_weights, weight_ids.label)
        runtime = SessionRuntime(_changed(fused, set(unfused), _unpin), state, events)
        is_final = True
        for scope, nodes in bodies(runtime.graph):
            for node in _made_by_fusion(nodes, before[scope]):
                parts = _parts_of(node, nodes, before[scope])
                if (refusal := runtime.refusal(node, scope)) is None:
                    reason = f"it replaces {', '.join(part.name for part in parts)}"
                    runtime.decisions.append(Decision("fused", node.name, node.op, reason))
                    continue
                # Its parts may still have kernels. If they are not known, give up the whole op.
                is_final = False
                if all((scope, part.name) in unfused for part in parts):
                    available.discard(node.op)
                for part in parts:
                    reason = f"as part of {node.op}: {refusal}"
                    unfused[scope, part.name] = Decision("unfused", part.name, part.op, reason)
        if is_final:
            runtime.decisions += unfused.values()
            return runtime


def _taken_by_outside_kernels(
    graph: Graph, kernels: NativeKernels
) -> Iterator[tuple[_Place, Decision]]:
    """Fusion would take these nodes away from the kernel that the user installed for them."""
    for scope, nodes in bodies(graph):
        for node in nodes.values():
            signature = graph.signature_of(node)
            library = signature and kernels.outside_library(node, signature)
            if library and node.op != "Const" and find_op(node.op):
                reason = f"{library} has a kernel for it"
                yield (scope, node.name), Decision("unfused", node.name, node.op, reason)


def _made_by_fusion(nodes: Nodes, before: Nodes) -> Iterator[Node]:
    for node in nodes.values():
        is_new = node.name not in before or before[node.name].op != node.op
        if is_new and node.op in traits.FUSED:
            yield node


def _parts_of(fused: Node, after: Nodes, before: Nodes) -> list[Node]:
    """The node whose name it took, and those before that one which are gone."""
    parts = {fused.name: before[fused.name]} if fused.name in before else {}
    pending = list(parts.values())
    while pending:
        for name, _ in pending.pop().inputs:
            if name not in after and name not in parts and before[name].op != "Const":
                parts[name] = before[name]
                pending.append(before[name])
    return list(reversed(parts.values()))


def _pin(node: Node) -> Node:
    return dataclasses.replace(node, attrs={**node.attrs, PINNED: True})


def _unpin(node: Node) -> Node:
    return dataclasses.replace(node, attrs={k: v for k, v in node.attrs.items() if k != PINNED})


def _changed(graph: Graph, places: set[_Place], change: Callable[[Node], Node]) -> Graph:
    if not places:
        return graph
    new = {
        scope: {name: change(n) if (scope, name) in places else n for name, n in nodes.items()}
        for scope, nodes in bodies(graph)
    }
    functions = {
        name: dataclasses.replace(f, nodes=new[name]) for name, f in graph.functions.items()
    }
    return dataclasses.replace(graph, nodes=new[MAIN], functions=functions)
