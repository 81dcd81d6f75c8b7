"""What was decided while a plan was made, and what happened while it ran."""

from __future__ import annotations

from typing import Literal, NamedTuple


class Decision(NamedTuple):
    """One thing that was done to a node, or not done, and why."""

    action: Literal["pass", "fused", "unfused", "numpy", "variable", "unoptimized"]
    # Both are empty for a decision about the whole plan.
    node: str
    op: str
    reason: str


class Event(NamedTuple):
    """One call of a kernel, in nanoseconds. That of a loop or a function spans those inside it."""

    node: str
    op: str
    start: int
    end: int
    is_native: bool
