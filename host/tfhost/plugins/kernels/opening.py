"""Opens a session that uses a host's kernel plugins."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Collection, Iterable, Sequence
from numbers import Integral
from typing import TYPE_CHECKING

from tfhost.abi.native import lib
from tfhost.errors import InvalidArgumentError
from tfhost.execute import Session
from tfhost.execute.access import FileAccess
from tfhost.execute.runtime import SessionState
from tfhost.graph import Graph, Node
from tfhost.graph.catalog import find_signature
from tfhost.graph.codec import decode_function, encode_function
from tfhost.graph.structure import fill_defaults
from tfhost.plugins.kernels.choice import KernelTable
from tfhost.plugins.kernels.kernel_set import KernelSet
from tfhost.plugins.requests import SessionFacts

if TYPE_CHECKING:
    from tfhost.fs.router import Router
    from tfhost.optimize.schedule import ScheduledPass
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
    passes: Sequence[ScheduledPass] = (),
    precision: str = "float32",
) -> Session:
    """Without `native`, plugins run only the ops that have no NumPy kernel."""
    if threads is not None and not (isinstance(threads, Integral) and 0 <= threads <= _MAX_THREADS):
        raise InvalidArgumentError(
            f"threads must be from 0 (the default) to {_MAX_THREADS}, not {threads!r}"
        )
    if precision not in ("float32", "int8"):
        raise InvalidArgumentError(f'precision is "float32" or "int8", not {precision!r}')
    if precision == "int8" and not native:
        raise InvalidArgumentError("int8 precision needs the native kernels, which are turned off")
    registrations = [registration for _, registration in plugins.registrations("kernel")]
    table = KernelTable(registrations)
    graph = _with_definitions(graph, {op.name for each in registrations for op in each.ops})
    kernels = KernelSet(table, graph.producer, int(threads or 0), trace)
    kernels.answer_with(SessionFacts(files, graph.functions, int(threads or 0)))
    limit = int(threads or lib.TFHost_ThreadCount())
    access = FileAccess(files, own_files, allow_io)
    is_limited = limit < len(os.sched_getaffinity(0))
    state = SessionState(access, kernels, native, blas_threads=limit if is_limited else 0)
    if not (native or passes):
        return Session(graph, state)
    from tfhost.compile import Compiler

    return Session(graph, state, Compiler(passes, optimizes=native, quantizes=precision == "int8"))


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
