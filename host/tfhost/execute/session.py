"""The session: runs any part of a graph, from any number of threads."""

from __future__ import annotations

import threading
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self

from tfhost.errors import FailedPreconditionError, InvalidArgumentError
from tfhost.execute.access import FileAccess
from tfhost.execute.compiled import Compiled, Compiler, Name
from tfhost.execute.native import NativeKernels
from tfhost.execute.preparation import Prepare
from tfhost.execute.runtime import Event, SessionState
from tfhost.graph import Graph, Ref
from tfhost.graph.collector import collector_paused
from tfhost.ops.core.context import Resources, Value
from tfhost.ops.state.variables import Variable

if TYPE_CHECKING:
    from tfhost.fs.router import Router

__all__ = ["Name", "Session"]

_MAX_CACHED_PLANS = 128
_WARM_UP_RUNS = 2
_NAME_TYPES = (str, Ref)
_LIST_TYPES = (list, tuple)
_HOW_TO_NAME = "fetches and targets are a name or a flat list of names"

# Fetches, feeds and targets.
_Key = tuple[tuple[Name, ...], tuple[Name, ...], tuple[str, ...]]


class Session:
    """Holds a graph's variables and tables. Made by `Host.session`."""

    def __init__(
        self,
        graph: Graph,
        *,
        files: Router | None = None,
        own_files: Iterable[str] = (),
        allow_io: bool = False,
        kernels: NativeKernels | None = None,
        prefer_native: bool = True,
        prepare: Prepare | None = None,
    ) -> None:
        self.graph = graph
        access = FileAccess(files, own_files, allow_io)
        state = SessionState(access, Resources(), kernels, prefer_native)
        self._compiler: Compiler | None = Compiler(graph, state, prepare, Counter())
        self._compiled: dict[_Key, Compiled] = {}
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
        if isinstance(fetches, _NAME_TYPES):
            return self.run([fetches], feeds, targets)[0]
        if type(fetches) not in _LIST_TYPES or type(feeds) is not dict:
            _check_arguments(fetches, feeds)
        feeds = feeds or {}
        try:
            effects = (targets,) if isinstance(targets, str) else tuple(targets)
            key = tuple(fetches), tuple(feeds), effects
            compiled = self._compiled.get(key)
        except TypeError:
            raise InvalidArgumentError(_HOW_TO_NAME) from None
        if compiled is None or (compiled.snapshot and not compiled.snapshot.is_current()):
            compiled = self._compile(key)
        return compiled.run(feeds.values())

    def close(self) -> None:
        """Frees the session's variables and plans."""
        with self._lock:
            self._compiler = None
            self._compiled.clear()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _profile(
        self, fetches: Sequence[Name], feeds: Mapping[Any, Any]
    ) -> tuple[list[Value], list[Event]]:
        """A run's results and its kernels' calls. It is a warm one, unless it has effects."""
        events: list[Event] = []
        with self._lock:
            compiled = Compiled(self._open_compiler(), fetches, feeds, (), events)
        for _ in range(0 if compiled.has_effects else _WARM_UP_RUNS):
            compiled.run(feeds.values())
        events.clear()
        return compiled.run(feeds.values()), events

    def _variable_value(self, node_name: str) -> Value:
        (value,) = self.run([node_name])
        return value.read() if isinstance(value, Variable) else value

    def _open_compiler(self) -> Compiler:
        if self._compiler is None:
            raise FailedPreconditionError("the session is closed")
        return self._compiler

    def _compile(self, key: _Key) -> Compiled:
        with self._lock:
            compiler = self._open_compiler()
            if known := self._compiled.get(key):
                if not known.snapshot or known.snapshot.is_current():
                    return known
                known.snapshot.count_changes()
                del self._compiled[key]
            elif len(self._compiled) >= _MAX_CACHED_PLANS:
                del self._compiled[next(iter(self._compiled))]
            with collector_paused():
                compiled = self._compiled[key] = Compiled(compiler, *key)
            return compiled


def _check_arguments(fetches: object, feeds: object) -> None:
    if isinstance(fetches, Mapping | bytes) or not isinstance(fetches, Iterable):
        raise InvalidArgumentError(_HOW_TO_NAME)
    if not (feeds is None or isinstance(feeds, Mapping)):
        raise InvalidArgumentError("feeds are a dict from names to values")
