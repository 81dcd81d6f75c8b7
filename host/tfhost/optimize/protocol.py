"""What a pass is. Built-in passes, users' passes, plugins and worker proxies all look like this."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Protocol

from tfhost.graph import Graph, Ref


@dataclass(frozen=True)
class PassContext:
    """The graph's interface, which a pass must keep."""

    fetches: tuple[Ref, ...]
    # Tensors that the caller may replace, so nothing is known of their values.
    feeds: tuple[Ref, ...] = ()
    # Nodes that are run for their effects, such as a table's initialiser.
    targets: tuple[str, ...] = ()

    @property
    def preserved(self) -> frozenset[str]:
        """The nodes that must still be there afterwards, under the same names."""
        return frozenset({ref.node for ref in self.fetches + self.feeds}).union(self.targets)


class Pass(Protocol):
    @property
    def name(self) -> str: ...

    def run(self, graph: Graph, context: PassContext) -> Graph | None:
        """A new graph, or None where there is nothing to change."""
