"""Where the time of a run went, and why."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from tfhost.execute.record import Decision, Event
from tfhost.terminal import printable

_MAX_ROWS = 10
_HEADINGS = {
    "unoptimized": "not optimized",
    "pass": "passes",
    "unfused": "not fused",
    "variable": "read on each run",
    "numpy": "on NumPy",
}

# A node's name and op, and whether its kernel is native.
_Key = tuple[str, str, bool]


class Profile:
    """Made by `Session.profile`. `print` it for the tables that `tfhost run --profile` shows.

    `results` are the run's. `events` has each kernel call in the order in which they ended, and
    `decisions` says what was fused or left to NumPy, and why.
    """

    def __init__(
        self, results: Any, events: Iterable[Event], decisions: Iterable[Decision]
    ) -> None:
        self.results = results
        self.events = sorted(events, key=lambda event: (event.end, -event.start))
        self.decisions = list(dict.fromkeys(decisions))
        self._calls = Counter(map(_key, self.events))
        self._times = _own_times(self.events)

    @property
    def seconds_by_op(self) -> dict[str, float]:
        """The costliest first. The time of a loop or a call leaves out that of its nodes."""
        totals: Counter[str] = Counter()
        for (_, op, _), time in self._times.items():
            totals[op] += time
        return {op: time / 1e9 for op, time in totals.most_common()}

    @property
    def numpy_share(self) -> float:
        """The part of the time that NumPy kernels took, from 0 to 1."""
        on_numpy = sum(time for (_, _, is_native), time in self._times.items() if not is_native)
        return on_numpy / max(self._times.total(), 1)

    def chrome_trace(self) -> bytes:
        """A JSON file for Perfetto and chrome://tracing."""
        origin = min((event.start for event in self.events), default=0)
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
            for event in _outer_first(self.events)
        ]
        return json.dumps({"traceEvents": slices, "displayTimeUnit": "ms"}).encode()

    def __str__(self) -> str:
        times: Counter[_Key] = Counter()
        calls: Counter[_Key] = Counter()
        for key, time in self._times.items():
            times["", *key[1:]] += time
            calls["", *key[1:]] += self._calls[key]
        total = self._times.total() / 1e6
        lines = [
            f"{total:.3f} ms, {self.numpy_share:.0%} of it on NumPy; by op:",
            *_table(times, calls, ""),
            *self._reasons(),
            f"{len(self._times)} nodes; the costliest:",
            *_table(self._times, self._calls, "node"),
        ]
        return "\n".join(map(printable, lines))

    def _reasons(self) -> Iterator[str]:
        if fused := Counter(each.op for each in self.decisions if each.action == "fused"):
            yield f"fused: {', '.join(f'{count} {op}' for op, count in fused.most_common())}"
        for action, heading in _HEADINGS.items():
            alike: dict[tuple[str, str], list[str]] = {}
            for each in self.decisions:
                if each.action == action:
                    alike.setdefault((each.op, each.reason), []).append(each.node)
            for (op, reason), (first, *others) in alike.items():
                more = f" and {len(others)} more" if others else ""
                subject = f"{op} ({first!r}{more}): " if op else ""
                yield f"{heading}: {subject}{reason}"


def _own_times(events: Sequence[Event]) -> Counter[_Key]:
    times: Counter[_Key] = Counter()
    enclosing: list[Event] = []
    for event in _outer_first(events):
        while enclosing and enclosing[-1].end <= event.start:
            enclosing.pop()
        if enclosing:
            times[_key(enclosing[-1])] -= event.end - event.start
        times[_key(event)] += event.end - event.start
        enclosing.append(event)
    return times


def _table(times: Counter[_Key], calls: Counter[_Key], last_heading: str) -> Iterator[str]:
    rows, total = times.most_common(_MAX_ROWS), max(times.total(), 1)
    width = max((len(op) for (_, op, _), _ in rows), default=2)
    yield f"{'ms':>9}  share  calls  kernel  {'op':{width}}  {last_heading}".rstrip()
    for key, time in rows:
        node, op, is_native = key
        cost = f"{time / 1e6:9.3f}  {time / total:5.0%}  {calls[key]:5}"
        yield f"{cost}  {_kind(is_native):6}  {op:{width}}  {node}".rstrip()


def _outer_first(events: Sequence[Event]) -> list[Event]:
    return sorted(events, key=lambda event: (event.start, -event.end))


def _key(event: Event) -> _Key:
    return event.node, event.op, event.is_native


def _kind(is_native: bool) -> str:
    return "native" if is_native else "numpy"
