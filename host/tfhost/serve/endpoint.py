"""A signature as it is served: it runs the rows of several requests as one batch."""

from __future__ import annotations

import itertools
import time
from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np

from tfhost.errors import UnimplementedError
from tfhost.execute.model import Signature
from tfhost.graph import Node, traits
from tfhost.graph.dtypes import Array
from tfhost.graph.effects import Effects
from tfhost.graph.model import TensorInfo
from tfhost.graph.traversal import called_functions, needed_nodes
from tfhost.ops.core.cancellation import run_limits

Arrays = Mapping[str, Array]


class Endpoint:
    def __init__(self, name: str, signature: Signature, declared: Mapping[str, TensorInfo]) -> None:
        self.name = name
        # The inputs as the model's file has them, perhaps with a fixed number of rows.
        self.declared = declared
        self.signature = signature
        self.inputs = signature.inputs
        # Sparse and ragged tensors cannot be joined row by row.
        self._has_rows = not signature.definition.encoded and all(
            info.shape is None or info.shape[:1] == (None,) for info in declared.values()
        )
        # The numbers of rows that have run. An output may match one by chance, but not two.
        self._sizes_seen: set[tuple[int, ...]] = set()

    @cached_property
    def _work(self) -> tuple[Effects, list[Node]]:
        graph = self.signature.model.definition.graph
        fed = [info.ref for info in self.inputs.values()]
        fetches = [info.ref for info in self.signature.outputs.values()]
        nodes = needed_nodes(graph.nodes, fed, fetches, ())
        functions = called_functions(nodes, graph.functions)
        effects = Effects({function.name: function for function in functions})
        return effects, list(itertools.chain(nodes, *map(effects.nodes_run_by, functions)))

    @property
    def nodes(self) -> list[Node]:
        """Those that a run needs, in the graph and in its functions."""
        return self._work[1]

    @cached_property
    def changes_state(self) -> bool:
        effects, run = self._work
        return effects.first_unrepeatable(n for n in run if n.op not in traits.DEBUGS) is not None

    def rows_of(self, feeds: Arrays) -> int:
        """How many rows a request adds to a batch, or 0 if it has to run alone."""
        # After a batch fails its requests run again, which a change of state would not bear.
        if not self._has_rows or self.changes_state:
            return 0
        lengths = {array.shape[:1] for array in feeds.values()}
        return sum(lengths.pop()) if len(lengths) == 1 else 0

    def run(self, feeds: Arrays, deadline: float) -> Arrays:
        with run_limits(timeout=max(0, deadline - time.monotonic())):
            outputs = self.signature(**feeds)
        rows = next(iter(feeds.values())).shape[:1] if feeds else ()
        for key, array in outputs.items():
            if not isinstance(array, np.ndarray):
                raise UnimplementedError(f"the output {key!r} is a handle, which cannot be sent")
            if array.shape[:1] != rows:
                self._has_rows = False
        if len(self._sizes_seen) < 2:
            self._sizes_seen.add(rows)
        return outputs

    def run_together(
        self, requests: Sequence[Arrays], padded_rows: int, deadline: float
    ) -> list[Arrays] | None:
        """Each request's outputs, or None if they have to run one at a time after all."""
        ends = list(itertools.accumulate(len(next(iter(each.values()))) for each in requests))
        feeds = {}
        for key, first in requests[0].items():
            padding = first[:1].repeat(padded_rows - ends[-1], axis=0)
            feeds[key] = np.concatenate([*(each[key] for each in requests), padding])
        try:
            outputs = self.run(feeds, deadline)
            if len(self._sizes_seen) < 2:
                self.run({key: array[:1] for key, array in feeds.items()}, deadline)
        except Exception:  # The request at fault meets it again, and reports it.
            return None
        if not self._has_rows:
            return None
        return [
            {key: array[start:end] for key, array in outputs.items()}
            for start, end in itertools.pairwise([0, *ends])
        ]
