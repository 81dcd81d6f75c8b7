"""Takes a request through each stage: cut out, simplify, the user's passes, fuse and plan."""

from __future__ import annotations

import dataclasses
import warnings
from collections.abc import Sequence
from functools import cache, partial
from typing import TYPE_CHECKING

from tfhost.compile.arguments import describe_arguments
from tfhost.compile.fusion import fuse_supported
from tfhost.compile.loops import raise_loops
from tfhost.compile.projections import hoist_projections
from tfhost.compile.subgraph import cut_out
from tfhost.compile.variables import Snapshot, VariableHistory
from tfhost.compile.weights import PagedOut, WeightIds
from tfhost.errors import Error, InvalidArgumentError, TfhostWarning
from tfhost.execute.record import Decision, Event
from tfhost.execute.request import Request
from tfhost.execute.runtime import Executable, SessionRuntime, SessionState
from tfhost.execute.session import plan_as_written
from tfhost.graph import Graph
from tfhost.graph.traversal import called_functions, needed_nodes
from tfhost.ops.core.context import Value
from tfhost.ops.core.inference import remembering
from tfhost.ops.core.registry import BoundKernel
from tfhost.optimize.pipeline import simplify

if TYPE_CHECKING:
    from tfhost.compile.passes import SessionPasses
    from tfhost.optimize.schedule import ScheduledPass


class Compiler:
    """The `tfhost.execute.session.Compile` of one session.

    Unless it `optimizes`, only the `passes` change the graph. If it `quantizes`, large products
    are computed in 8-bit integers.
    """

    def __init__(
        self,
        passes: Sequence[ScheduledPass] = (),
        *,
        optimizes: bool = True,
        quantizes: bool = False,
    ) -> None:
        self._optimizes = optimizes
        self._passes: SessionPasses | None = None
        if passes:
            from tfhost.compile import passes as user_passes

            self._passes = user_passes.SessionPasses(passes, folds_batch_norms=optimizes)
        self._quantizes = quantizes
        self._history = VariableHistory()
        self._weight_ids = WeightIds()
        self._paged_out = PagedOut()

    def __call__(
        self, request: Request, state: SessionState, events: list[Event] | None
    ) -> Executable:
        """Whatever goes wrong, the graph still runs as written, or says best why it cannot."""
        # Skip optimizing runs with no fetches, such as a restore: they seldom run twice.
        if not request.fetches or (_is_one_op(request) and not self._passes):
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
        if self._passes:
            warnings.warn(f"no pass is applied: {reason}", TfhostWarning, stacklevel=5)
        plain.decisions.append(Decision("unoptimized", "", "", reason))
        return plain

    @remembering()
    def _optimize(
        self, request: Request, state: SessionState, events: list[Event] | None
    ) -> Executable:
        graph, context = cut_out(request)
        snapshot = Snapshot(graph, context, SessionRuntime(graph, state), self._history)
        if self._quantizes:
            self._paged_out.add(snapshot.variables)
        if self._optimizes:
            off = self._passes.switched_off if self._passes else ()
            graph = raise_loops(graph, context.preserved)
            graph = simplify(graph, context, value_of=snapshot.value_of, switched_off=off)

        def finish(graph: Graph) -> Executable:
            if self._optimizes:
                assert state.kernels
                graph = describe_arguments(hoist_projections(graph, context, state.kernels))
                runtime = fuse_supported(
                    graph,
                    context,
                    state,
                    events,
                    weight_ids=self._weight_ids,
                    quantizes=self._quantizes,
                )
                self._paged_out.release()
            else:
                runtime = SessionRuntime(graph, state, events)
            runtime.decisions += snapshot.decisions
            nodes = runtime.graph.nodes
            order = needed_nodes(nodes, context.feeds, context.fetches, context.targets)
            return runtime.plan(order, context.feeds, context.fetches)

        def check_and_finish(graph: Graph) -> Executable:
            # Raises if a pass has added an op that has no kernel, or that the session refuses.
            Request(graph, state, context.fetches, context.feeds, context.targets)
            return finish(graph)

        if not self._passes:
            executable = finish(graph)
        elif request.has_effects:
            executable = self._passes.plan(graph, context, check_and_finish)
        else:
            executable = self._passes.checked_plan(graph, context, check_and_finish)
        return dataclasses.replace(executable, is_stale=snapshot.staleness_check())


def _is_one_op(request: Request) -> bool:
    """A signature with no variables may be a single node too, which calls the whole model."""
    return len(request.order) <= 1 and not called_functions(request.order, request.graph.functions)


def _naming_original_nodes(run: BoundKernel, request: Request, state: SessionState) -> BoundKernel:
    """Optimizing fuses and renames nodes, so a run that fails is repeated on the user's own."""
    as_written = cache(partial(plan_as_written, request, state))

    def run_or_explain(*inputs: Value) -> Sequence[Value]:
        try:
            return run(*inputs)
        except InvalidArgumentError as rejection:
            try:
                results = as_written().run(*inputs)
            except Error as error:
                raise error from error.__cause__
            message = f"the graph ran as written, since its optimized form failed: {rejection}"
            warnings.warn(message, TfhostWarning, stacklevel=4)
            return results

    return run_or_explain
