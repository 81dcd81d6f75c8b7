"""Which host's plugins serve an eager op."""

from __future__ import annotations

from collections.abc import Callable

from tfhost.graph import Graph
from tfhost.graph.catalog import find_signature
from tfhost.graph.signature import OpSignature
from tfhost.host import Host, default_host

on_change: list[Callable[[], None]] = []


def signature_of(op: str) -> OpSignature | None:
    return find_signature(op)


def host_for(op: str) -> Host | None:
    return None


def host_for_graph(graph: Graph) -> Host:
    return default_host()


def optimized(graph: Graph, outputs: list[str]) -> Graph:
    return host_for_graph(graph).optimize(graph, outputs=outputs, verify=False).graph
