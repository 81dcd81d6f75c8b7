"""The session: runs any part of a graph, from any number of threads."""

from __future__ import annotations

import copy
import os
import threading
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NoReturn, Self

from numpy import ndarray

from tfhost.collector import collector_paused
from tfhost.errors import FailedPreconditionError, InvalidArgumentError
from tfhost.execute.feeds import Feed
from tfhost.execute.record import Event
from tfhost.execute.request import Name, Request
from tfhost.execute.runtime import Executable, SessionRuntime, SessionState
from tfhost.graph import Graph, Ref
from tfhost.graph.interface import find_input, find_tensor
from tfhost.ops.core.cancellation import raise_if_cancelled, run_limits
from tfhost.ops.core.context import Value
from tfhost.ops.state.control_flow import DEAD
from tfhost.ops.state.variables import Variable

if TYPE_CHECKING:
    from tfhost.execute.profile import Profile

__all__ = ["Compile", "Name", "Session", "plan_as_written"]

# Makes the plan of a request. It reports each kernel call to the events, if there are any.
Compile = Callable[[Request, SessionState, list[Event] | None], Executable]

_MAX_CACHED_PLANS = 128
_WARM_UP_RUNS = 2
_NAME_TYPES = (str, Ref)
_LIST_TYPES = (list, tuple)
_HOW_TO_NAME = "fetches and targets are a name or a flat list of names"

# Fetches, feeds and targets, as a caller wrote them.
_Spelling = tuple[tuple[Name, ...], tuple[Name, ...], tuple[str, ...]]


def plan_as_written(
    request: Request, state: SessionState, events: list[Event] | None = None
) -> Executable:
    runtime = SessionRuntime(request.graph, state, events)
    return runtime.plan(request.order, request.fed, request.fetches)


class Session:
    """Holds a graph's variables and tables. Made by `Host.session`."""

    def __init__(
        self, graph: Graph, state: SessionState | None = None, compile: Compile = plan_as_written
    ) -> None:
        self.graph = graph
        self._open: tuple[SessionState, Compile] | None = state or SessionState(), compile
        self._calls: dict[_Spelling, _Call] = {}
        # By process, since a forked child may inherit its parent's lock while that is held.
        self._locks: dict[int, threading.RLock] = {}

    def run(
        self,
        fetches: Sequence[Name] | Name,
        feeds: Mapping[Any, Any] | None = None,
        targets: Sequence[str] | str = (),
        *,
        timeout: float | None = None,
        max_iterations: int | None = None,
    ) -> Any:
        """A list with an array for each fetch, or just the array for a single name.

        `feeds` may replace any tensor. `targets` are nodes to run for their effects. "probs" means
        "probs:0". The arrays belong to the caller, and no later run changes them. `timeout` and
        `max_iterations` are those of `tfhost.run_limits`.
        """
        if timeout is not None or max_iterations is not None:
            with run_limits(timeout=timeout, max_iterations=max_iterations):
                raise_if_cancelled()
                return self.run(fetches, feeds, targets)
        # The first test spares a list the slower second one.
        if type(fetches) is not list and isinstance(fetches, _NAME_TYPES):
            return self._run([fetches], feeds, targets)[0]
        return self._run(fetches, feeds, targets)

    def profile(
        self,
        fetches: Sequence[Name] | Name,
        feeds: Mapping[Any, Any] | None = None,
        targets: Sequence[str] | str = (),
    ) -> Profile:
        """Runs as `run` does, and times each kernel. Two warm-up runs come first if harmless."""
        from tfhost.execute.profile import Profile

        is_single = isinstance(fetches, _NAME_TYPES)
        spelling = _spell([fetches] if is_single else fetches, feeds, targets)
        events: list[Event] = []
        with self._lock():
            state, compile = self._parts()
            request = Request(self.graph, state, *spelling)
            call = _Call(spelling, request, compile(request, state, events), state)
        values = (feeds or {}).values()
        for _ in range(0 if request.has_effects else _WARM_UP_RUNS):
            call.run(values)
        events.clear()
        results = call.run(values)
        return Profile(results[0] if is_single else results, events, call.executable.decisions)

    def close(self) -> None:
        """Frees the session's variables and plans."""
        with self._lock():
            self._open = None
            self._calls.clear()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _run(self, fetches: Any, feeds: Any, targets: Any) -> list[Value]:
        spelling = _spell(fetches, feeds, targets)
        try:
            call = self._calls.get(spelling)
        except TypeError:
            raise InvalidArgumentError(_HOW_TO_NAME) from None
        if call is None or (call.is_stale and call.is_stale()):
            call = self._compile(spelling)
        return call.run(feeds.values() if feeds else ())

    def _extend(
        self, added: Graph, own_files: Collection[str] = (), set_up: Sequence[str] = ()
    ) -> None:
        """Adds nodes and functions, and runs those in `set_up`. New names keep every plan valid."""
        with self._lock():
            self._parts()[0].access.allow_reading(own_files)
            self.graph = self.graph.joined(added)
        if set_up:
            self.run([], {}, set_up)

    def _variable_value(self, node_name: str) -> Value:
        (value,) = self.run([node_name])
        return value.read() if isinstance(value, Variable) else value

    def _lock(self) -> threading.RLock:
        return self._locks.setdefault(os.getpid(), threading.RLock())

    def _parts(self) -> tuple[SessionState, Compile]:
        if self._open is None:
            raise FailedPreconditionError("the session is closed")
        return self._open

    def _compile(self, spelling: _Spelling) -> _Call:
        with self._lock(), collector_paused():
            state, compile = self._parts()
            request = Request(self.graph, state, *spelling)
            executable = self._current_plan(request.key) or _plan_or_refusal(
                compile, request, state
            )
            if len(self._calls) >= _MAX_CACHED_PLANS:
                del self._calls[next(iter(self._calls))]
            call = self._calls[spelling] = _Call(spelling, request, executable, state)
            return call

    def _current_plan(self, key: Hashable) -> Executable | None:
        """The plan of another spelling. A stale one is dropped, to free its weights first."""
        for spelling, call in list(self._calls.items()):
            if call.key == key:
                if not (call.is_stale and call.is_stale()):
                    return call.executable
                del self._calls[spelling]
        return None


def _plan_or_refusal(compile: Compile, request: Request, state: SessionState) -> Executable:
    """A malformed graph stays so: its plan is one that raises, and is kept like any other."""
    try:
        return compile(request, state, None)
    except InvalidArgumentError as error:
        refusal = copy.copy(error)

    def refuse(*_: Value) -> NoReturn:
        raise copy.copy(refusal)

    return Executable(refuse, [])


class _Call:
    """Takes a caller's values to a plan's inputs, and its outputs to the caller's results."""

    def __init__(
        self, spelling: _Spelling, request: Request, executable: Executable, state: SessionState
    ) -> None:
        self.key, self.executable, self.is_stale = request.key, executable, executable.is_stale
        self._names, feeds, _ = spelling
        self._feeds = [Feed(str(name), find_input(request.graph, name)) for name in feeds]
        self._feed_order = _positions(request.fed, [feed.info.ref for feed in self._feeds])
        fetches = [find_tensor(request.graph, name).ref for name in self._names]
        self._fetch_order = _positions(fetches, request.fetches)
        self._memory_type = state.kernels.memory_type if state.kernels else None

    def run(self, values: Iterable[Any]) -> list[Value]:
        inputs = [*map(Feed.convert, self._feeds, values)]
        if self._feed_order:
            inputs = [inputs[position] for position in self._feed_order]
        results: Any = self.executable.run(*inputs)
        if self._fetch_order:
            results = [results[position] for position in self._fetch_order]
        return self._owned(results, inputs)

    def _owned(self, results: list[Value], inputs: Sequence[Value]) -> list[Value]:
        """Copies each result that is a constant, a variable, a feed, a view or another result."""
        taken = {*map(id, inputs)}
        for index, result in enumerate(results):
            if isinstance(result, ndarray):
                base, identity = result.base, id(result)
                is_view = base is not None and type(base) is not self._memory_type
                if is_view or identity in taken or not result.flags.writeable:
                    results[index] = result.copy()
                taken.add(identity)
            elif result is DEAD:
                name = str(self._names[index])
                raise InvalidArgumentError(
                    f"{name!r} has no value: it is on a branch that was not taken"
                )
        return results


def _positions(wanted: list[Ref], given: list[Ref]) -> list[int] | None:
    """Where each wanted tensor is among those given, or None if they are in order already."""
    position_of = {ref: position for position, ref in enumerate(given)}
    return None if wanted == given else [position_of[ref] for ref in wanted]


def _spell(fetches: Any, feeds: Any, targets: Any) -> _Spelling:
    # The usual call skips the checks, whose time shows in a run of a few microseconds.
    if type(fetches) is list and type(feeds) is dict and type(targets) is tuple:
        return tuple(fetches), tuple(feeds), targets
    if type(fetches) not in _LIST_TYPES and isinstance(fetches, Mapping | bytes):
        raise InvalidArgumentError(_HOW_TO_NAME)
    if not (type(feeds) is dict or feeds is None or isinstance(feeds, Mapping)):
        raise InvalidArgumentError("feeds are a dict from names to values")
    try:
        effects = (targets,) if isinstance(targets, str) else tuple(targets)
        return tuple(fetches), tuple(feeds or ()), effects
    except TypeError:
        raise InvalidArgumentError(_HOW_TO_NAME) from None
