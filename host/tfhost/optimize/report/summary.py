"""What an optimization did: sizes, each pass's changes, and what was verified."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from tfhost.errors import redacted
from tfhost.graph import Graph, Node, traits
from tfhost.graph.traversal import bodies
from tfhost.optimize.report.neighbourhoods import Rewrite, find_rewrites
from tfhost.optimize.sizes import stored_bytes
from tfhost.terminal import printable


@dataclass(frozen=True)
class Size:
    """Of a graph and its functions. The bytes are those of its constants and variables."""

    nodes: int
    bytes: int

    @classmethod
    def of(cls, graph: Graph) -> Size:
        nodes = [node for _, node in _scoped_nodes(graph)]
        return cls(len(nodes), sum(map(_weight_bytes, nodes)))


def _scoped_nodes(graph: Graph) -> Iterator[tuple[str, Node]]:
    for scope, nodes in bodies(graph):
        yield from ((scope, node) for node in nodes.values() if node.op != "_Arg")


def _weight_bytes(node: Node) -> int:
    if node.op == "Const" and isinstance(value := node.attrs.get("value"), np.ndarray):
        # A variable's first value is counted with the variable.
        return 0 if node.name.endswith("/initial_value") else stored_bytes(value)
    if node.op not in traits.VARIABLE:
        return 0
    dtype, shape = node.attrs.get("dtype"), getattr(node.attrs.get("shape"), "dims", None)
    if shape is None or None in shape or getattr(dtype, "kind", "O") in "O?" or dtype is None:
        return 0
    return int(math.prod(shape) * dtype.numpy.itemsize)


def count_ops(graph: Graph) -> Counter[str]:
    return Counter(node.op for _, node in _scoped_nodes(graph))


@dataclass
class PassRecord:
    """One pass, over all the times that it ran."""

    name: str
    seconds: float = 0
    nodes: int = 0
    bytes: int = 0
    rewrites: list[Rewrite] = field(default_factory=list)

    def note_changes(self, before: Graph, after: Graph) -> None:
        for rewrite in find_rewrites(before, after):
            self.rewrites.append(rewrite)
            for sign, graph, boxes in ((-1, before, rewrite.before), (1, after, rewrite.after)):
                for box in boxes.values():
                    if box.change:
                        body = graph.functions[rewrite.scope] if rewrite.scope else graph
                        self.nodes += sign
                        self.bytes += sign * _weight_bytes(body.nodes[box.name])

    def changed(self, change: str) -> list[tuple[str, str]]:
        """The name and op of each node that was "removed", "added" or "edited"."""
        return [
            (f"{box.name} in {rewrite.scope}" if rewrite.scope else box.name, box.op)
            for rewrite in self.rewrites
            for box in (rewrite.after if change == "added" else rewrite.before).values()
            if box.change == change
        ]


@dataclass(frozen=True)
class OutputCheck:
    """Either an output's `error`, or the `reason` why it has none."""

    signature: str
    output: str
    # The largest error, as a share of the output's largest magnitude.
    error: float | None = None
    tolerance: float | None = None
    # "given" or "seeded".
    inputs: str = ""
    # It differs where two floats nearly tie, and `error` is theirs.
    has_near_ties: bool = False
    reason: str = ""
    # For a classifier with smaller weights: in how many of the examples its top class changed.
    changed_classes: int = 0
    examples: int = 0


@dataclass(frozen=True)
class Verification:
    outputs: tuple[OutputCheck, ...]

    @property
    def is_complete(self) -> bool:
        return bool(self.outputs) and not any(check.reason for check in self.outputs)

    def _name(self, check: OutputCheck) -> str:
        has_several = self.outputs[0].signature != self.outputs[-1].signature
        return f"{check.output!r} of {check.signature!r}" if has_several else repr(check.output)

    def successes(self) -> list[str]:
        return [
            f"verified {self._name(check)} on {check.inputs} inputs: error {check.error:.2g}, "
            f"tolerance {check.tolerance:g}{', but for near-ties' * check.has_near_ties}"
            + f"; the top class changed in {check.changed_classes:,} of {check.examples:,} examples"
            * bool(check.examples)
            for check in self.outputs
            if not check.reason
        ]

    def failures(self) -> list[str]:
        reasons: dict[str, list[str]] = {}
        for check in self.outputs:
            if check.reason:
                reasons.setdefault(check.reason, []).append(self._name(check))
        return [f"cannot verify {', '.join(names)}: {why}" for why, names in reasons.items()]


@dataclass(frozen=True)
class Report:
    before: Size
    after: Size
    ops_before: Counter[str]
    ops_after: Counter[str]
    passes: list[PassRecord]
    # None if it was turned off.
    verification: Verification | None
    warnings: list[str]
    # Where the variables' values came from, unless that is a SavedModel's own checkpoint.
    checkpoint: str = ""

    @property
    def verified(self) -> bool:
        """Whether every output was compared with the original's, and agreed."""
        return self.verification is not None and self.verification.is_complete

    def __str__(self) -> str:
        rows = [
            ("pass", "nodes", "weight bytes", "time"),
            ("(original)", f"{self.before.nodes:,}", f"{self.before.bytes:,}", ""),
            *(
                (each.name, signed(each.nodes), signed(each.bytes), format_time(each.seconds))
                for each in self.passes
            ),
            (
                "(optimized)",
                f"{self.after.nodes:,}",
                f"{self.after.bytes:,}",
                format_time(sum(each.seconds for each in self.passes)),
            ),
        ]
        width = max(len(row[0]) for row in rows)
        lines = [f"{a:<{width}} {b:>9} {c:>15} {d:>11}".rstrip() for a, b, c, d in rows]
        return "\n".join([*lines, *self.findings()])

    def findings(self) -> list[str]:
        source = [f"the weights are from {printable(redacted(self.checkpoint))}"] * bool(
            self.checkpoint
        )
        return [*source, *(self.verification.successes() if self.verification else ())]

    def to_html(self, title: str = "Optimization report") -> str:
        """One page that needs no other file."""
        from tfhost.optimize.report.page import render

        return render(self, title)


def signed(change: int) -> str:
    return f"{change:+,}" if change else "0"


def format_time(seconds: float) -> str:
    return f"{seconds * 1000:,.1f} ms"
