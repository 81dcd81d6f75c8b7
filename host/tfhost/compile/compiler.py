"""Takes a request through each stage: cut out, simplify, fuse and plan."""

from __future__ import annotations

import dataclasses
import warnings
from collections.abc import Sequence
from functools import cache, partial

from tfhost.compile.arguments import describe_arguments
from tfhost.compile.fusion import fuse_supported
from tfhost.compile.loops import raise_loops
from tfhost.compile.subgraph import cut_out
from tfhost.compile.variables import Snapshot, VariableHistory
from tfhost.errors import Error, InvalidArgumentError, TfhostWarning
from tfhost.execute.record import Decision, Event
from tfhost.execute.request import Request
from tfhost.execute.runtime import Executable, SessionRuntime, SessionState
from tfhost.execute.session import plan_as_written
from tfhost.graph.traversal import needed_nodes
from tfhost.ops.core.context import Value
from tfhost.ops.core.registry import BoundKernel
from tfhost.optimize.pipeline import simplify


class Compiler:
    """The `tfhost.execute.session.Compile` of one session."""

    def __init__(self) -> None:
        self._history = VariableHistory()

    def __call__(
        self, request: Request, state: SessionState, events: list[Event] | None
    ) -> Executable:
        """Whatever goes wrong, the graph still runs as written, or says best why it cannot."""
        # Skip optimizing runs with no fetches, such as a restore: they seldom run twice.
        if not request.fetches or len(request.order) <= 1:
            return plan_as_written(request, state, events)
        try:
            optimized = self._optimize(request, state, events)
        except Error as error:
            reason = str(error)
        except Exception as error:
            reason = f"optimizing failed with {error!r}"
            warnings.warn(f"the graph runs as written: {reason}", TfhostWarning, stacklevel=5)
        else:
            if request.has_effects:
                return optimized
            run = _naming_original_nodes(optimized.run, request, state)
            return dataclasses.replace(optimized, run=run)
        plain = plan_as_written(request, state, events)
        plain.decisions.append(Decision("unoptimized", "", "", reason))
        return plain

    def _optimize(
        self, request: Request, state: SessionState, events: list[Event] | None
    ) -> Executable:
        graph, context = cut_out(request)
        snapshot = Snapshot(graph, context, SessionRuntime(graph, state), self._history)
        graph = raise_loops(graph, context.preserved)
        graph = simplify(graph, context, value_of=snapshot.value_of)
        runtime = fuse_supported(describe_arguments(graph), context, state, events)
        runtime.decisions += snapshot.decisions
        order = needed_nodes(runtime.graph.nodes, context.feeds, context.fetches, context.targets)
        executable = runtime.plan(order, context.feeds, context.fetches)
        return dataclasses.replace(executable, is_stale=snapshot.staleness_check())


def _naming_original_nodes(run: BoundKernel, request: Request, state: SessionState) -> BoundKernel:
    """Optimizing fuses and renames nodes, so a run that fails is repeated on the user's own."""
    as_written = cache(partial(plan_as_written, request, state))

    def run_or_explain(*inputs: Value) -> Sequence[Value]:
        try:
            return run(*inputs)
        except InvalidArgumentError:
            try:
                as_written().run(*inputs)
            except Error as error:
                raise error from error.__cause__
            raise

    return run_or_explain
