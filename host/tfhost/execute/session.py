"""The session: runs any part of a graph, from any number of threads."""

from __future__ import annotations

import threading
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

from tfhost.errors import FailedPreconditionError, InvalidArgumentError
from tfhost.execute.access import FileAccess
from tfhost.execute.feeds import convert_feed
from tfhost.execute.plan import Plan
from tfhost.execute.runtime import SessionRuntime
from tfhost.graph import Graph, Ref
from tfhost.graph.interface import find_input, find_tensor
from tfhost.graph.model import TensorInfo
from tfhost.graph.traversal import find_node
from tfhost.ops.context import Value
from tfhost.ops.control_flow import DEAD

if TYPE_CHECKING:
    from tfhost.fs.router import Router

Name = str | Ref

_MAX_CACHED_PLANS = 128


class _Request(NamedTuple):
    fetches: tuple[Name, ...]
    feeds: tuple[Name, ...]
    targets: tuple[str, ...]


class _Prepared(NamedTuple):
    plan: Plan
    feeds: list[tuple[str, TensorInfo]]


class Session:
    """Holds a graph's variables and tables. Made by `Host.session`."""

    def __init__(
        self,
        graph: Graph,
        *,
        files: Router | None = None,
        own_files: Iterable[str] = (),
        allow_io: bool = False,
    ) -> None:
        self.graph = graph
        self._runtime: SessionRuntime | None = SessionRuntime(
            graph, FileAccess(files, own_files, allow_io)
        )
        self._prepared: dict[_Request, _Prepared] = {}
        self._lock = threading.Lock()

    def run(
        self,
        fetches: Sequence[Name] | Name,
        feeds: Mapping[Any, Any] | None = None,
        targets: Sequence[str] | str = (),
    ) -> Any:
        """A list with an array for each fetch, or just the array for a single name.

        `feeds` may replace any tensor. `targets` are nodes to run for their effects. "probs" means
        "probs:0". The arrays belong to the caller, and no later run changes them.
        """
        if isinstance(fetches, str | Ref):
            return self.run([fetches], feeds, targets)[0]
        feeds = feeds or {}
        request = _Request(
            tuple(fetches), tuple(feeds), (targets,) if isinstance(targets, str) else tuple(targets)
        )
        plan, infos = self._prepared.get(request) or self._prepare(request)
        inputs = [
            convert_feed(name, value, info)
            for (name, info), value in zip(infos, feeds.values(), strict=True)
        ]
        with np.errstate(all="ignore"):
            results = plan.run(inputs)
        return _owned(request.fetches, results, inputs)

    def close(self) -> None:
        """Frees the session's variables and plans."""
        with self._lock:
            self._runtime = None
            self._prepared.clear()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _prepare(self, request: _Request) -> _Prepared:
        with self._lock:
            if self._runtime is None:
                raise FailedPreconditionError("the session is closed")
            if request not in self._prepared:
                if len(self._prepared) >= _MAX_CACHED_PLANS:
                    del self._prepared[next(iter(self._prepared))]
                self._prepared[request] = self._compile(self._runtime, request)
            return self._prepared[request]

    def _compile(self, runtime: SessionRuntime, request: _Request) -> _Prepared:
        feeds = [(str(name), find_input(self.graph, name)) for name in request.feeds]
        fed = [info.ref for _, info in feeds]
        for ref in fed:
            if fed.count(ref) > 1:
                raise InvalidArgumentError(f"the input {str(ref)!r} is given twice")
        fetches = [find_tensor(self.graph, name).ref for name in request.fetches]
        targets = [
            find_node(self.graph.nodes, Ref.parse(name.removeprefix("^")).node).name
            for name in request.targets
        ]
        return _Prepared(runtime.plan(fed, fetches, targets), feeds)


def _owned(names: Sequence[Name], results: list[Value], inputs: Sequence[Value]) -> list[Value]:
    """Copies each result that is a constant, a variable, a feed, a view or another result."""
    taken = set(map(id, inputs))
    for index, result in enumerate(results):
        if result is DEAD:
            raise InvalidArgumentError(
                f"{str(names[index])!r} has no value: it is on a branch that was not taken"
            )
        if isinstance(result, np.ndarray):
            if result.base is not None or id(result) in taken or not result.flags.writeable:
                results[index] = result.copy()
            taken.add(id(result))
    return results
