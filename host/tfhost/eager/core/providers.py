"""Which host's plugins serve an eager op or a traced function.

The default host serves all that it can. An op that it lacks goes to the newest host that has it.
"""

from __future__ import annotations

import os

from tfhost.abi import installed
from tfhost.graph import Graph
from tfhost.graph.catalog import find_signature
from tfhost.graph.signature import OpSignature
from tfhost.graph.traversal import op_names
from tfhost.host import Host, default_host, live_hosts
from tfhost.ops.core.registry import find_op


def signature_of(op: str) -> OpSignature | None:
    if find_signature(op) is None and (host := host_for(op)):
        # Loading a kernel plugin declares its ops.
        host._plugins.registrations("kernel")
    return find_signature(op)


def host_for(op: str) -> Host | None:
    """None where the op is left to its NumPy kernel, which starts sooner than a bundled one."""
    if find_op(op) is None:
        hosts = [default_host(), *reversed(list(live_hosts))]
        return next((host for host in hosts if host._can_run(op)), None)
    for library in default_host()._plugins.providing("kernel"):
        is_bundled = os.path.dirname(library.path) == os.fspath(installed.PLUGIN_DIR)
        if op in library.provides["kernel"] and not is_bundled:
            return default_host()
    return None


def host_for_graph(graph: Graph) -> Host:
    ops = op_names(graph) - {"_Arg", *graph.functions}
    hosts = (host_for(op) for op in sorted(ops) if not default_host()._can_run(op))
    return next(filter(None, hosts), default_host())


def optimized(graph: Graph, outputs: list[str]) -> Graph:
    return host_for_graph(graph).optimize(graph, outputs=outputs, verify=False).graph
