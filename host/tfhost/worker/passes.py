"""A plugin's pass in a worker, as a `Pass`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tfhost.graph import Graph, parse_graph, serialize_graph
from tfhost.optimize.protocol import Pass, PassContext
from tfhost.worker.remote import RecreatedObject, RemoteObject, Worker


class RemotePass:
    """Has the public attributes of the pass that `make_pass` makes in the worker."""

    name: str

    def __init__(self, worker: Worker, make_pass: Callable[[], Pass]) -> None:
        self._remote = RecreatedObject(
            worker, lambda process: RemoteObject(process, None, make_pass)
        )
        vars(self).update(self._remote.call(_public_attributes))

    def run(self, graph: Graph, context: PassContext) -> Graph | None:
        result = self._remote.call(_run, serialize_graph(graph), context)
        return None if result is None else parse_graph(result)


def _public_attributes(rule: Pass) -> dict[str, Any]:
    return {name: value for name, value in vars(rule).items() if not name.startswith("_")}


def _run(rule: Pass, graph: bytes, context: PassContext) -> bytes | None:
    result = rule.run(parse_graph(graph), context)
    return None if result is None else serialize_graph(result)
