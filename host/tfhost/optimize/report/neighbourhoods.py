"""Groups the nodes that changed between two graphs into the places where they did."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from tfhost.graph import Graph, Node
from tfhost.graph.diff import node_differences
from tfhost.graph.structure import Nodes
from tfhost.graph.traversal import bodies


class Box(NamedTuple):
    """A node without its attributes, so that a report keeps no weights in memory."""

    name: str
    op: str
    # "removed", "added", "edited", or "" for a neighbour that stayed as it was.
    change: str
    inputs: tuple[str, ...] = ()
    controls: tuple[str, ...] = ()


@dataclass
class Rewrite:
    """The changes to the main graph or to one function."""

    scope: str
    before: dict[str, Box] = field(default_factory=dict)
    after: dict[str, Box] = field(default_factory=dict)
    # A function that was added or removed has no before and after to draw.
    is_whole_function: bool = False


@dataclass
class Neighbourhood(Rewrite):
    # In how many places the same ops changed in the same way.
    count: int = 1


def find_rewrites(before: Graph, after: Graph) -> Iterator[Rewrite]:
    old_bodies, new_bodies = dict(bodies(before)), dict(bodies(after))
    for scope in old_bodies | new_bodies:
        old, new = old_bodies.get(scope, {}), new_bodies.get(scope, {})
        if old is new:
            continue
        edited = {
            name: any(node_differences(node, twin))
            for name, node in old.items()
            if (twin := new.get(name)) is not node and twin and twin.op == node.op
        }
        sides = _boxes(old, new, edited, "removed"), _boxes(new, old, edited, "added")
        if any(sides):
            yield Rewrite(scope, *sides, bool(scope) and not (old and new))


def _boxes(nodes: Nodes, others: Nodes, edited: Mapping[str, bool], alone: str) -> dict[str, Box]:
    changed: list[Node] = [
        node
        for name, node in nodes.items()
        if others.get(name) is not node and edited.get(name, True) and node.op != "_Arg"
    ]
    boxes = {}
    for node in changed:
        change, inputs = "edited" if node.name in edited else alone, [x.node for x in node.inputs]
        boxes[node.name] = Box(node.name, node.op, change, tuple(inputs), node.controls)
    for box in list(boxes.values()):
        for name in (*box.inputs, *box.controls):
            if name not in boxes and name in nodes:
                boxes[name] = Box(name, nodes[name].op, "")
    return boxes


def neighbourhoods(rewrites: Iterable[Rewrite]) -> list[Neighbourhood]:
    """One for each kind of change, the most common first."""
    kinds: dict[Hashable, Neighbourhood] = {}
    for rewrite in (each for each in rewrites if not each.is_whole_function):
        for names in _connected(rewrite):
            sides = [_around(names, boxes) for boxes in (rewrite.before, rewrite.after)]
            counts = (
                Counter((x.op, x.change) for x in side.values() if x.change) for side in sides
            )
            kind = tuple(frozenset(each.items()) for each in counts)
            if kind in kinds:
                kinds[kind].count += 1
            else:
                kinds[kind] = Neighbourhood(rewrite.scope, sides[0], sides[1])
    return sorted(kinds.values(), key=lambda each: -each.count)


def _connected(rewrite: Rewrite) -> Iterator[list[str]]:
    """A node that was only given other inputs ends a neighbourhood, or most would be one."""
    boxes = [box for side in (rewrite.before, rewrite.after) for box in side.values() if box.change]
    inner = {
        box.name
        for box in boxes
        if box.change != "edited" or rewrite.before[box.name][3:] == rewrite.after[box.name][3:]
    }
    links: dict[str, list[str]] = {box.name: [] for box in boxes}
    for box in boxes:
        for name in (*box.inputs, *box.controls):
            if name in inner:
                links[box.name].append(name)
                links[name].append(box.name)
    for first in list(links):
        if first not in links:
            continue
        group, members = [first], {first}
        for name in group:
            fresh = [each for each in dict.fromkeys(links.pop(name)) if each not in members]
            members.update(fresh)
            group += fresh
        yield group


def _around(names: list[str], boxes: Mapping[str, Box]) -> dict[str, Box]:
    found = {name: boxes[name] for name in names if name in boxes}
    for box in list(found.values()):
        for name in (*box.inputs, *box.controls):
            if name not in found and name in boxes:
                found[name] = Box(name, boxes[name].op, "")
    return found
