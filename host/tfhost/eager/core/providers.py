"""Which environment's plugins serve an eager op or a traced function.

The default one serves all that it can. An op that it lacks goes to the newest one that has it.
"""

from __future__ import annotations

import os

from tfhost.abi import installed
from tfhost.environment import Environment, offering
from tfhost.graph import Graph
from tfhost.graph.catalog import find_signature
from tfhost.graph.signature import OpSignature
from tfhost.graph.traversal import op_names
from tfhost.host import default_environment
from tfhost.ops.core.registry import find_op


def signature_of(op: str) -> OpSignature | None:
    if find_signature(op) is None and (provider := for_op(op, default_environment())):
        # Loading a kernel plugin declares its ops.
        provider.plugins.registrations("kernel")
    return find_signature(op)


def for_op(op: str, default: Environment) -> Environment | None:
    """None where the op is left to its NumPy kernel, which starts sooner than a bundled one."""
    if find_op(op) is None:
        return default if default.can_run(op) else offering(op)
    for library in default.plugins.providing("kernel"):
        is_bundled = os.path.dirname(library.path) == os.fspath(installed.PLUGIN_DIR)
        if op in library.provides["kernel"] and not is_bundled:
            return default
    return None


def for_graph(graph: Graph, default: Environment) -> Environment:
    ops = op_names(graph) - {"_Arg", *graph.functions}
    others = (offering(op) for op in sorted(ops) if not default.can_run(op))
    return next(filter(None, others), default)


def optimized(graph: Graph, outputs: list[str]) -> Graph:
    provider = for_graph(graph, default_environment())
    return provider.optimize(graph, outputs=outputs, verify=False).graph
