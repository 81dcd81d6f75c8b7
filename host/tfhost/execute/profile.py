"""Where the time of a run went: as a Chrome trace, and as a table of the costliest nodes."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Sequence

from tfhost.execute.runtime import Event


def chrome_trace(events: Sequence[Event]) -> bytes:
    """For Perfetto and chrome://tracing."""
    origin = min((event.start for event in events), default=0)
    slices = [
        {
            "name": event.node,
            "cat": event.op,
            "ph": "X",
            "ts": (event.start - origin) / 1000,
            "dur": (event.end - event.start) / 1000,
            "pid": 1,
            "tid": 1,
            "args": {"op": event.op, "kernel": _kind(event.is_native)},
        }
        for event in _outer_first(events)
    ]
    return json.dumps({"traceEvents": slices, "displayTimeUnit": "ms"}).encode()


def costliest_nodes(events: Sequence[Event], limit: int = 10) -> str:
    """Each node's time leaves out that of the nodes inside it."""
    times: Counter[tuple[str, str, bool]] = Counter()
    calls: Counter[tuple[str, str, bool]] = Counter()
    enclosing: list[Event] = []
    for event in _outer_first(events):
        while enclosing and enclosing[-1].end <= event.start:
            enclosing.pop()
        if enclosing:
            times[_key(enclosing[-1])] -= event.end - event.start
        times[_key(event)] += event.end - event.start
        calls[_key(event)] += 1
        enclosing.append(event)
    total = times.total()
    width = max((len(op) for _, op, _ in times), default=2)
    lines = [
        f"{total / 1e6:.3f} ms in {len(times)} nodes; the costliest:",
        f"{'ms':>9}  share  calls  kernel  {'op':{width}}  node",
    ]
    for key, time in times.most_common(limit):
        node, op, is_native = key
        cost = f"{time / 1e6:9.3f}  {time / max(total, 1):5.0%}  {calls[key]:5}"
        lines.append(f"{cost}  {_kind(is_native):6}  {op:{width}}  {node}")
    return "\n".join(lines)


def _outer_first(events: Sequence[Event]) -> list[Event]:
    return sorted(events, key=lambda event: (event.start, -event.end))


def _key(event: Event) -> tuple[str, str, bool]:
    return event.node, event.op, event.is_native


def _kind(is_native: bool) -> str:
    return "native" if is_native else "numpy"
