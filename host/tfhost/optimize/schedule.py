"""Decides which passes run, and in what order."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from tfhost.errors import AlreadyExistsError, InvalidArgumentError, NotFoundError
from tfhost.graph import Graph
from tfhost.graph.traversal import suggestions
from tfhost.optimize.passes import built_in, freeze
from tfhost.optimize.protocol import Pass
from tfhost.optimize.rule_pass import BuiltInPass, Runs
from tfhost.optimize.verify.validation import all_nodes


@dataclass(frozen=True, eq=False)
class ScheduledPass:
    """A pass, with where it came from."""

    name: str
    # "built-in", "python" or "plugin".
    kind: str
    summary: str
    # Freezing has none: it works on a model rather than on a graph.
    work: Pass | None
    # Whether the user asked for this plugin, by its name or its directory.
    is_chosen: bool = True

    @property
    def label(self) -> str:
        if self.kind == "plugin":
            return f"the plugin {self.name!r} ({self.summary})"
        return f"the pass {self.name!r}"


def available_steps(
    python_passes: Iterable[Pass], plugin_passes: Iterable[Pass]
) -> list[ScheduledPass]:
    """In the default order: built-in passes, Python ones as registered, plugins as found."""
    steps = [ScheduledPass(freeze.NAME, "built-in", freeze.SUMMARY, None)]
    for own in built_in(Runs.IN_OPTIMIZE):
        steps.append(ScheduledPass(own.name, "built-in", own.summary, own))
    steps += map(_python_step, python_passes)
    for each in plugin_passes:
        library = getattr(each, "library", None)
        name = each.name
        while any(step.name == name for step in steps):
            name += "+"
        path, is_chosen = (library.path, library.chosen) if library else (name, True)
        steps.append(ScheduledPass(name, "plugin", path, each, is_chosen))
    return steps


def _python_step(work: Pass) -> ScheduledPass:
    if not (isinstance(getattr(work, "name", None), str) and callable(getattr(work, "run", None))):
        raise InvalidArgumentError(
            f"{work!r} is not a pass: it needs a `name`, and a method `run(graph, context)`"
        )
    return ScheduledPass(work.name, "python", getattr(work, "summary", ""), work)


def check_new_pass(work: Pass, registered: Iterable[Pass]) -> None:
    """Raises unless `work` is a pass whose name is free."""
    name = _python_step(work).name
    if any(step.name == name for step in available_steps(registered, ())):
        raise AlreadyExistsError(f"there is already a pass named {name!r}")


def choose_steps(
    available: Sequence[ScheduledPass], chosen: Iterable[str | Pass] | None, graph: Graph
) -> list[ScheduledPass]:
    if chosen is None:
        return [step for step in available if _serves_a_device(step, graph)]
    by_name = {step.name: step for step in available}
    steps = []
    for choice in chosen:
        if not isinstance(choice, str):
            steps.append(_python_step(choice))
        elif step := by_name.get(choice):
            steps.append(ScheduledPass(step.name, step.kind, step.summary, step.work))
        else:
            hint = suggestions(choice, by_name) or f"; there are: {', '.join(by_name)}"
            raise NotFoundError(f"there is no pass {choice!r}{hint}")
    return steps


def _serves_a_device(step: ScheduledPass, graph: Graph) -> bool:
    """As in TensorFlow, a plugin runs only if its device type is in use. The CPU always is."""
    device_type = getattr(step.work, "device_type", "CPU").upper()
    if step.kind != "plugin" or device_type == "CPU":
        return True
    devices = {node.device.upper() for node in all_nodes(graph)}
    return any(device_type in device.replace("/", ":").split(":") for device in devices)


def switched_off(steps: Sequence[ScheduledPass]) -> dict[ScheduledPass, ScheduledPass]:
    """The built-in steps that the plugins among them turn off, each with the first that does."""
    off: dict[ScheduledPass, ScheduledPass] = {}
    for plugin in steps:
        switches = getattr(plugin.work, "switched_off", ()) if plugin.kind == "plugin" else ()
        for step in steps:
            if isinstance(step.work, BuiltInPass) and step.work.switch in switches:
                off.setdefault(step, plugin)
    return off
