"""Opens a session that uses a host's kernel plugins."""

from __future__ import annotations

import dataclasses
import functools
import os
from collections.abc import Collection, Iterable, Mapping
from numbers import Integral
from typing import TYPE_CHECKING

from tfhost.abi import calls, installed
from tfhost.errors import InvalidArgumentError
from tfhost.execute import Session
from tfhost.execute.preparation import Request
from tfhost.graph import Graph, Node
from tfhost.graph.catalog import find_signature
from tfhost.graph.codec import decode_function, encode_function
from tfhost.graph.dtypes import Array
from tfhost.graph.structure import fill_defaults
from tfhost.ops.core.registry import find_op
from tfhost.plugins.kernels.choice import KernelTable
from tfhost.plugins.kernels.kernel_set import KernelSet

if TYPE_CHECKING:
    from tfhost.fs.router import Router
    from tfhost.plugins import PluginSet

_MAX_THREADS = 1024


def open_session(
    plugins: PluginSet,
    graph: Graph,
    *,
    files: Router,
    own_files: Iterable[str],
    threads: int | None,
    native: bool,
    allow_io: bool,
    trace: bool,
) -> Session:
    """Without `native`, plugins run only the ops that have no NumPy kernel."""
    if threads is not None and not (isinstance(threads, Integral) and 0 <= threads <= _MAX_THREADS):
        raise InvalidArgumentError(
            f"threads must be from 0 (the default) to {_MAX_THREADS}, not {threads!r}"
        )
    registrations = [registration for _, registration in plugins.registrations("kernel")]
    table = KernelTable(registrations)
    graph = _with_definitions(graph, {op.name for each in registrations for op in each.ops})

    def runs_alone(library: str) -> bool:
        # A worker watches calls, to say which of them crashed.
        return trace or (bool(calls.watchers) and not _is_bundled(library))

    return Session(
        graph,
        files=files,
        own_files=own_files,
        allow_io=allow_io,
        kernels=KernelSet(table, graph.producer, int(threads or 0), runs_alone),
        prefer_native=native,
        prepare=functools.partial(_prepare, table) if native else None,
    )


def _is_bundled(library: str) -> bool:
    return os.path.dirname(library) == os.fspath(installed.PLUGIN_DIR)


def _prepare(
    table: KernelTable, request: Request, variables: Mapping[str, Array], declined: Collection[str]
) -> Graph:
    from tfhost.optimize.for_session import prepare_graph

    # Fusion would take a node away from the kernel that the user installed for it.
    graph = request.graph
    bodies = [graph.nodes, *(function.nodes for function in graph.functions.values())]
    ops = {node.op for nodes in bodies for node in nodes.values()} & table.by_op.keys()
    overridden = any(not _is_bundled(table.by_op[op][0].library) and find_op(op) for op in ops)
    return prepare_graph(request, variables, () if overridden else table.by_op.keys() - declined)


def _with_definitions(graph: Graph, ops: Collection[str]) -> Graph:
    """A graph that was read before these ops were known lacks their defaults and port numbers."""
    if not ops:
        return graph

    def completed(node: Node) -> Node:
        attrs = dict(node.attrs)
        added = fill_defaults(find_signature(node.op), attrs)
        return dataclasses.replace(node, attrs=attrs, defaulted=node.defaulted | added)

    nodes = {name: completed(n) if n.op in ops else n for name, n in graph.nodes.items()}
    library = {name: function.signature for name, function in graph.functions.items()}
    functions = {
        name: decode_function(encode_function(function, library), library)
        if any(node.op in ops for node in function.nodes.values())
        else function
        for name, function in graph.functions.items()
    }
    return dataclasses.replace(graph, nodes=nodes, functions=functions)
