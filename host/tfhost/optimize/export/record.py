"""What the optimizer hands to `save_graph` along with its result."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from tfhost.graph import Graph
from tfhost.optimize.export.endpoints import Endpoints
from tfhost.optimize.verify.saved import Expectation


@dataclass(frozen=True)
class Optimized:
    # The result. The rest does not hold for an edited copy of it.
    graph: Graph
    # The result together with the nodes that only the Python functions need.
    whole: Graph
    endpoints: Endpoints | None
    expectations: Sequence[Expectation]
    # What the user's options leave out of the model.
    left_out: tuple[str, ...]
    allow_io: bool
