"""Cuts out the part of a graph that a run needs, for the rewrites that make it faster."""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from operator import is_
from typing import NamedTuple

import numpy as np

from tfhost.errors import FailedPreconditionError
from tfhost.graph import Graph, Node, Ref, make_node, traits
from tfhost.graph.dtypes import Array
from tfhost.graph.model import TensorInfo
from tfhost.graph.traversal import called_functions
from tfhost.ops.core.context import Runtime
from tfhost.ops.core.registry import bind_kernel
from tfhost.ops.state.variables import Variable

# After this many changes a variable is read on each run, and no longer prepared as a constant.
_CHANGES_TO_BE_VOLATILE = 2


class Request(NamedTuple):
    """A graph of only what one run needs. Each feed is a placeholder."""

    graph: Graph
    feeds: Sequence[Ref]
    fetches: Sequence[Ref]
    targets: Sequence[str]


# Gives a graph that computes the same under the same names. Variables that the run never writes
# may be taken to have the given values, which are listed by node. The last argument has fused ops
# that are not to be used.
Prepare = Callable[[Request, Mapping[str, Array], Collection[str]], Graph]


def cut_out(
    graph: Graph,
    order: Sequence[Node],
    feeds: Sequence[TensorInfo],
    fetches: Sequence[Ref],
    targets: Sequence[str],
) -> Request | None:
    """None where a feed means more than a placeholder could, as inside a TF1 branch."""
    nodes = {node.name: node for node in order}
    moved: dict[Ref, Ref] = {}
    for info in feeds:
        source = graph.nodes[info.ref.node]
        if source.op in traits.PLACEHOLDER and not source.controls:
            nodes[source.name] = source
            continue
        if info.dtype is None or any(node.op in traits.DATAFLOW for node in order):
            return None
        name = source.name
        while name in nodes:
            name += f"/fed_{info.ref.port}"
        nodes[name] = make_node("Placeholder", name, dtype=info.dtype, shape=info.shape)
        moved[info.ref] = Ref(name)
    for node in order if moved else ():
        if not moved.keys().isdisjoint(node.inputs):
            inputs = tuple([moved.get(ref, ref) for ref in node.inputs])
            nodes[node.name] = dataclasses.replace(node, inputs=inputs)
    functions = {function.name: function for function in called_functions(order, graph.functions)}
    if any(node.output_names for f in functions.values() for node in f.nodes.values()):
        return None
    return Request(
        Graph(nodes, functions, graph.producer, graph.extra),
        [moved.get(info.ref, info.ref) for info in feeds],
        [moved.get(ref, ref) for ref in fetches],
        targets,
    )


class Snapshot:
    """The values of the variables that a plan may have built in as constants."""

    def __init__(self, request: Request, runtime: Runtime, changes: Counter[Variable]) -> None:
        variables = {
            name: variable
            for name, variable in _variables_of(request, runtime).items()
            if variable.is_initialized and changes[variable] < _CHANGES_TO_BE_VOLATILE
        }
        values = {name: variable.read() for name, variable in variables.items()}
        self.values = {name: v for name, v in values.items() if isinstance(v, np.ndarray)}
        self._variables = [variables[name] for name in self.values]
        self._changes = changes

    def is_current(self) -> bool:
        """An update replaces a variable's array, and never writes to it."""
        try:
            return all(map(is_, map(Variable.read, self._variables), self.values.values()))
        except FailedPreconditionError:
            return False

    def count_changes(self) -> None:
        for variable, value in zip(self._variables, self.values.values(), strict=True):
            if not variable.is_initialized or variable.read() is not value:
                self._changes[variable] += 1


def _variables_of(request: Request, runtime: Runtime) -> dict[str, Variable]:
    """Those that the run can reach through one node only, so that no write to them is hidden."""
    graph = request.graph
    if any(graph.nodes[ref.node].attrs["dtype"].is_handle for ref in request.feeds) or any(
        node.op in traits.VARIABLE for f in graph.functions.values() for node in f.nodes.values()
    ):
        return {}
    variables = {
        name: bind_kernel(node, runtime)()[0]
        for name, node in graph.nodes.items()
        if node.op in traits.VARIABLE
    }
    counts = Counter(variables.values())
    return {name: variable for name, variable in variables.items() if counts[variable] == 1}
