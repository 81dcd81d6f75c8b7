"""Decides which variables a plan builds in as constants, and when it must be made again.

Only constant weights can be packed and fused, but making a plan costs many runs. So a variable
that keeps changing is read on each run, until it has stayed the same for a while.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from operator import attrgetter

import numpy as np

from tfhost.execute.record import Decision
from tfhost.execute.runtime import SessionRuntime
from tfhost.graph import Graph, traits
from tfhost.graph.dtypes import Array
from tfhost.graph.traversal import MAIN
from tfhost.ops.state.variables import Variable
from tfhost.optimize.protocol import PassContext

_CHANGES_TO_BE_VOLATILE = 2
# How many runs a volatile variable must stay the same. Each further change doubles it, so that
# training and evaluating in turns spends ever less of its time on planning.
_QUIET_RUNS = 32

_version = attrgetter("version")


class VariableHistory:
    """What a session has learned of its variables."""

    def __init__(self) -> None:
        # The versions that changed while a plan had them built in.
        self.outdated: dict[Variable, set[int]] = {}
        # A version that stayed long enough to be built in again.
        self.settled: dict[Variable, int] = {}

    def quiet_runs_needed(self, variable: Variable) -> int:
        """0 for a variable that may be built in as it is."""
        excess = len(self.outdated.get(variable, ())) - _CHANGES_TO_BE_VOLATILE
        is_steady = excess < 0 or self.settled.get(variable) == variable.version
        return 0 if is_steady else _QUIET_RUNS << excess


class Snapshot:
    """The variables of one plan that it only reads."""

    def __init__(
        self, graph: Graph, context: PassContext, runtime: SessionRuntime, history: VariableHistory
    ) -> None:
        self.decisions: list[Decision] = []
        self._history = history
        self._candidates = _variables_of(graph, context, runtime)
        # While these are held, no update writes to them, and other plans can share their packing.
        self._values: list[Array] = []
        self._built_in: list[Variable] = []
        self._versions: list[int] = []
        self._volatile: dict[Variable, int] = {}
        self._runs = self._quiet_runs = 0
        self._has_settled = False

    @property
    def variables(self) -> list[Variable]:
        """Those that the plan might build in."""
        return [variable for _, variable in self._candidates.values()]

    def value_of(self, name: str) -> Array | None:
        """The value to build in for a variable's node, if any."""
        if name not in self._candidates:
            return None
        op, variable = self._candidates[name]
        version = variable.version
        if quiet_runs := self._history.quiet_runs_needed(variable):
            self._volatile[variable] = version
            self._quiet_runs = max(self._quiet_runs, quiet_runs)
            self.decisions.append(Decision("variable", name, op, "it keeps changing"))
            return None
        value = variable.read() if variable.is_initialized else None
        if not isinstance(value, np.ndarray):
            return None
        self._values.append(value)
        self._built_in.append(variable)
        self._versions.append(version)
        return value

    def staleness_check(self) -> Callable[[], bool] | None:
        """To be called before each run."""
        return self._is_stale if self._built_in or self._volatile else None

    def _is_stale(self) -> bool:
        if list(map(_version, self._built_in)) != self._versions:
            for variable, version in zip(self._built_in, self._versions, strict=True):
                if variable.version != version:
                    self._history.outdated.setdefault(variable, set()).add(version)
            return True
        self._runs += 1
        if self._volatile and self._runs > self._quiet_runs:
            self._runs = 0
            for variable, version in self._volatile.items():
                self._volatile[variable] = variable.version
                if variable.version == version:
                    self._history.settled[variable] = version
                    self._has_settled = True
        return self._has_settled


def _variables_of(
    graph: Graph, context: PassContext, runtime: SessionRuntime
) -> dict[str, tuple[str, Variable]]:
    """Those that the run can reach through one node only, so that no write to them is hidden."""
    if any(graph.nodes[ref.node].attrs["dtype"].is_handle for ref in context.feeds) or any(
        node.op in traits.VARIABLE for f in graph.functions.values() for node in f.nodes.values()
    ):
        return {}
    found = {
        name: (node.op, runtime.variable(node, MAIN))
        for name, node in graph.nodes.items()
        if node.op in traits.VARIABLE
    }
    counts = Counter(variable for _, variable in found.values())
    return {name: entry for name, entry in found.items() if counts[entry[1]] == 1}
