"""Turns TF1's loops of Enter, Merge, Switch and Exit nodes into While nodes, which run natively.

Freezing a TF2 model leaves its loops in this form too. A loop that is not quite in the shape that
`tf.while_loop` builds stays as it is.
"""

from __future__ import annotations

import dataclasses
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence

from tfhost.graph import Function, Graph, Node, Ref, dtypes, make_node, traits
from tfhost.graph.dtypes import DType
from tfhost.graph.structure import Nodes, make_argument, make_function
from tfhost.graph.traversal import predecessors, topological_order
from tfhost.optimize.verify.validation import check_nodes
from tfhost.rewrite.names import Names

_MAX_NESTING = 8


class _IrregularError(Exception):
    pass


def _require(condition: object) -> None:
    if not condition:
        raise _IrregularError


def raise_loops(graph: Graph, preserved: Collection[str]) -> Graph:
    if not any(node.op == "Enter" for node in graph.nodes.values()):
        return graph
    check_nodes(graph)
    library = dict(graph.functions)
    nodes = _raise_in(graph.nodes, preserved, library)
    return dataclasses.replace(graph, nodes=nodes, functions=library)


def _raise_in(nodes: Nodes, preserved: Collection[str], library: dict[str, Function]) -> Nodes:
    try:
        frames = _outermost_frames(nodes)
    except _IrregularError:
        return nodes
    result = dict(nodes)
    names = Names(nodes)
    for frame, members in frames.items():
        try:
            _require(all(node.op == "Exit" for node, _ in members if node.name in preserved))
            replacements = _Loop(nodes, members, library).as_while(names.fresh(frame))
        except _IrregularError:
            continue
        for node, _ in members:
            del result[node.name]
        result.update({node.name: node for node in replacements})
    return result


def _outermost_frames(nodes: Nodes) -> dict[str, list[tuple[Node, int]]]:
    """Each loop's nodes in order, with the depth at which they run: 0 for its Enter nodes."""
    members = defaultdict(list)
    path_of: dict[str, tuple[str, ...]] = {}
    for node in topological_order(nodes):
        sources = [
            name for name in predecessors(node) if nodes[name].op not in traits.NEXT_ITERATION
        ]
        paths = {path_of[name] for name in sources} or {()}
        _require(len(paths) == 1)
        (path,) = paths
        depth = len(path)
        if node.op in traits.ENTER:
            path = (*path, node.attrs["frame_name"])
        _require(len(path) <= _MAX_NESTING)
        if path:
            members[path[0]].append((node, depth))
        path_of[node.name] = path[:-1] if node.op in traits.EXIT else path
    return members


class _Loop:
    """Raises `_IrregularError` for any departure from the usual shape."""

    def __init__(
        self, nodes: Nodes, members: Sequence[tuple[Node, int]], library: dict[str, Function]
    ) -> None:
        self._nodes = nodes
        self._library = library
        own = [node for node, depth in members if depth == 1]
        self._enters = [node for node, depth in members if depth == 0]
        self._exits = [node for node in own if node.op == "Exit"]
        self._steps = {node.name: node for node in own if node.op == "NextIteration"}
        conditions = [node for node in own if node.op == "LoopCond"]
        _require(len(conditions) == 1 and all(node.op == "Enter" for node in self._enters))
        self._condition = conditions[0]
        self._merges = [
            node
            for node in own
            if node.op == "Merge" and any(ref.node in self._steps for ref in node.inputs)
        ]
        self._switches = {
            node.name: node
            for node in own
            if node.op == "Switch" and node.inputs[1:] == (self._condition.output(),)
        }
        self._invariants = [node for node in self._enters if node.attrs["is_constant"]]
        # Each becomes an argument of the same name.
        self._carriers = {n.name: i for i, n in enumerate([*self._merges, *self._invariants])}
        _require(
            not any(n.controls for n in [*self._merges, *self._switches.values(), *self._exits])
        )
        merged = {node.output() for node in self._merges}
        _require(all(switch.inputs[0] in merged for switch in self._switches.values()))
        frame = [*self._enters, *self._exits, *self._merges, self._condition]
        scaffolding = {node.name for node in frame}.union(self._steps, self._switches)
        self._inner = {node.name: node for node, _ in members if node.name not in scaffolding}

    def as_while(self, name: str) -> list[Node]:
        """The While node, and an Identity in place of each Exit. Adds its functions."""
        ends = [self._ends_of(merge) for merge in self._merges]
        entries = [enter for enter, _ in ends] + self._invariants
        _require({node.name for node in entries} == {node.name for node in self._enters})
        types = [node.attrs["T"] for node in entries]
        steps = [step for _, step in ends]
        guarded = self._guarded()
        _require(all(step.name in guarded for step in steps))

        test = self._needed_by([self._condition])
        work = self._needed_by(steps)
        # What is not behind a Switch runs once more than the body, which only an effect can show.
        _require(guarded.isdisjoint(test) and self._condition.name not in guarded)
        _require(not any(_is_stateful(self._inner[each]) for each in work.keys() - guarded))
        results = [step.inputs[0] for step in steps] + [node.output() for node in self._invariants]
        verdict = [(self._condition.inputs[0], dtypes.bool_)]
        cond = self._function(f"{name}_cond", types, test, verdict, [self._condition])
        body = self._function(f"{name}_body", types, work, zip(results, types, strict=True), steps)

        is_stateful = cond.signature.is_stateful or body.signature.is_stateful
        loop = make_node(
            "While" if is_stateful else "StatelessWhile",
            name,
            [node.inputs[0] for node in entries],
            controls=dict.fromkeys(control for node in entries for control in node.controls),
            T=types,
            cond=cond.name,
            body=body.name,
        )
        return [loop, *(self._in_place_of(node, loop) for node in self._exits)]

    def _ends_of(self, merge: Node) -> tuple[Node, Node]:
        sources = sorted((self._nodes[ref.node] for ref in merge.inputs), key=lambda node: node.op)
        _require([node.op for node in sources] == ["Enter", "NextIteration"])
        _require(not sources[0].attrs["is_constant"])
        return sources[0], sources[1]

    def _guarded(self) -> set[str]:
        """The nodes that run only while the condition holds."""
        guarded: set[str] = set()
        for node in [*self._inner.values(), *self._steps.values(), self._condition]:
            if any(ref.node in self._switches for ref in node.inputs) or not guarded.isdisjoint(
                predecessors(node)
            ):
                guarded.add(node.name)
        return guarded

    def _needed_by(self, roots: Iterable[Node]) -> dict[str, Node]:
        needed: dict[str, Node] = {}
        pending = list(roots)
        while pending:
            for name in predecessors(pending.pop()):
                if name in self._inner and name not in needed:
                    needed[name] = self._inner[name]
                    pending.append(needed[name])
        return needed

    def _function(
        self,
        name: str,
        types: Sequence[DType],
        members: Nodes,
        results: Iterable[tuple[Ref, DType]],
        roots: Iterable[Node],
    ) -> Function:
        nodes = {arg: make_argument(arg, i, types[i]) for arg, i in self._carriers.items()}
        for node in members.values():
            inputs = tuple(map(self._inside, node.inputs))
            nodes[node.name] = dataclasses.replace(node, inputs=inputs, controls=self._waits(node))
        named = [(f"result_{i}", self._inside(ref), t) for i, (ref, t) in enumerate(results)]
        effects = dict.fromkeys(control for root in roots for control in self._waits(root))
        preserved = {*effects, *(ref.node for _, ref, _ in named)}
        body = _raise_in(nodes, preserved, self._library)
        function = make_function(Names(self._library).fresh(name), body.values(), named, effects)
        self._library[function.name] = function
        return function

    def _inside(self, ref: Ref) -> Ref:
        if ref.node in self._switches:
            _require(ref.port == 1)
            ref = self._switches[ref.node].inputs[0]
        _require(ref.node in self._inner or (ref.node in self._carriers and ref.port == 0))
        return ref

    def _waits(self, node: Node) -> tuple[str, ...]:
        """A call waits for all its arguments, so only the other control edges are left."""
        return tuple([name for name in node.controls if name in self._inner])

    def _in_place_of(self, exit: Node, loop: Node) -> Node:
        (source,) = exit.inputs
        _require(source.node in self._switches and source.port == 0)
        index = self._carriers[self._switches[source.node].inputs[0].node]
        return make_node("Identity", exit.name, [loop.output(index)], T=exit.attrs["T"])


def _is_stateful(node: Node) -> bool:
    return not (traits.is_stateless(node.op) or node.op in traits.DATAFLOW)
