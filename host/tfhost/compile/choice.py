"""Turns a session's `passes` argument into the passes that it names."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

from tfhost.errors import InvalidArgumentError
from tfhost.graph import Graph
from tfhost.optimize.protocol import Pass
from tfhost.optimize.schedule import ScheduledPass, available_steps, choose_steps

ALL_PLUGINS = "plugins"
NO_PASSES = "none"


def choose_passes(
    given: Iterable[str | Pass] | str,
    graph: Graph,
    python_passes: Sequence[Pass],
    load_plugins: Callable[[], Iterable[Pass]],
) -> list[ScheduledPass]:
    """A string holds names between commas. Plugins are loaded only if a name may be theirs."""
    if isinstance(given, str):
        given = [name.strip() for name in given.split(",") if name.strip()]
    elif not isinstance(given, Iterable):
        raise InvalidArgumentError(f'passes is "plugins", "none" or a list of names, not {given!r}')
    choices = [choice for choice in given if choice != NO_PASSES]
    available = available_steps(python_passes, ())
    if {choice for choice in choices if isinstance(choice, str)} - {s.name for s in available}:
        available = available_steps(python_passes, load_plugins())
    steps = []
    for choice in choices:
        if choice == ALL_PLUGINS:
            steps += choose_steps([s for s in available if s.kind == "plugin"], None, graph)
        else:
            steps += choose_steps(available, [choice], graph)
    # Freezing has no work to do here: a session builds in the variables that it only reads.
    return [step for step in steps if step.work]
