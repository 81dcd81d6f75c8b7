"""Follows each variable's handle through control flow and calls, to find those only ever read."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tfhost.graph import Function, Graph, Node, Ref, dtypes, traits
from tfhost.graph.attrs import functions_named
from tfhost.graph.restoring import state_key
from tfhost.graph.traversal import MAIN, bodies
from tfhost.optimize.protocol import PassContext


class Place(NamedTuple):
    """A tensor, with the name of the function that it is in."""

    scope: str
    ref: Ref


def passes_handle_on(node: Node) -> bool:
    if node.op == "RefIdentity" or (node.op in traits.DATAFLOW and traits.gives_reference(node.op)):
        return True
    is_passing = node.op == "Identity" or node.op in traits.DATAFLOW
    return is_passing and node.attrs.get("T") is dtypes.resource


class VariableFlow:
    """Groups the tensors that may hold the same variable. A group is frozen whole or not at all."""

    def __init__(self, graph: Graph, context: PassContext) -> None:
        self._graph = graph
        self._parents: dict[Place, Place] = {}
        # Inputs and outputs whose part in a group is understood.
        self._followed_inputs: set[tuple[str, str, int]] = set()
        self._explained: set[Place] = set()
        self._escaped = [Place(MAIN, ref) for ref in context.feeds]
        self._escaped += [
            Place(MAIN, ref)
            for ref in context.fetches
            if graph.nodes[ref.node].op not in ("Variable", "VariableV2")
        ]
        self._variables: dict[tuple[str, str], list[Place]] = {}
        for scope, nodes in bodies(graph):
            for node in nodes.values():
                self._follow(scope, node)
        for scope, nodes in bodies(graph):
            for node in nodes.values():
                self._escaped.extend(self._other_uses(scope, node))

    def read_only_groups(self) -> list[tuple[list[Node], list[Place]]]:
        """The variables of each group that nothing may write, and all of its tensors."""
        unexplained = [place for place in self._parents if place not in self._explained]
        spoiled = {self._find(p) for p in (*self._escaped, *unexplained) if p in self._parents}
        groups: dict[Place, tuple[list[Node], list[Place]]] = {}
        for place in list(self._parents):
            if (root := self._find(place)) not in spoiled:
                groups.setdefault(root, ([], []))[1].append(place)
        for places in self._variables.values():
            if group := groups.get(self._find(places[0])):
                group[0].extend(self._graph.nodes[place.ref.node] for place in places)
        return [group for group in groups.values() if group[0]]

    def _find(self, place: Place) -> Place:
        parents = self._parents
        while (parent := parents.setdefault(place, place)) != place:
            parents[place] = parents[parent]
            place = parents[place]
        return place

    def _join(self, source: Place, target: Place) -> None:
        self._parents[self._find(target)] = self._find(source)
        self._explained.add(target)

    def _pass_input(self, scope: str, node: Node, index: int, target: Place) -> None:
        self._followed_inputs.add((scope, node.name, index))
        self._join(Place(scope, node.inputs[index]), target)

    def _follow(self, scope: str, node: Node) -> None:
        output = Place(scope, node.output())
        if node.op in traits.VARIABLE:
            aliases = self._variables.setdefault(state_key(node), [])
            aliases.append(output)
            self._join(aliases[0], output)
            if scope != MAIN:
                self._escaped.append(output)
        elif passes_handle_on(node):
            for index in range(len(node.inputs) if node.op in traits.MERGE else 1):
                self._pass_input(scope, node, index, output)
            for port in range(1, node.attrs.get("num_outs", 2) if node.op in traits.SWITCH else 1):
                self._join(output, Place(scope, node.output(port)))
        elif node.op == "IdentityN":
            for index in _handle_positions(node.attrs["T"]):
                self._pass_input(scope, node, index, Place(scope, node.output(index)))
        elif self._graph.functions:
            self._follow_calls(scope, node)

    def _follow_calls(self, scope: str, node: Node) -> None:
        library = self._graph.functions
        names = [node.op] if node.op in library else functions_named(node.attrs)
        skipped = int(node.op in traits.BRANCH)
        is_understood = (
            skipped or node.op in traits.CALL or node.op in traits.WHILE or node.op in library
        )
        for function in filter(None, map(library.get, names)):
            arguments, results = _handle_places(function)
            if not is_understood or len(node.inputs) - skipped != len(function.args):
                self._escaped.extend([*arguments.values(), *results.values()])
                continue
            for index, argument in arguments.items():
                self._pass_input(scope, node, index + skipped, argument)
            for index, result in results.items():
                self._join(result, Place(scope, node.output(index)))
                if node.op in traits.WHILE and index in arguments:
                    self._join(result, arguments[index])

    def _other_uses(self, scope: str, node: Node) -> Iterator[Place]:
        for index, ref in enumerate(node.inputs):
            place = Place(scope, ref)
            is_tracked = place in self._parents
            if is_tracked and (scope, node.name, index) not in self._followed_inputs:
                is_read = node.op in traits.READS_VARIABLE and node.attrs.get("batch_dims", 0) >= 0
                if not (is_read or self._takes_value(node, index)):
                    yield place

    def _takes_value(self, node: Node, index: int) -> bool:
        """An op that takes no reference reads a TF1 variable just by having it as an input."""
        signature = self._graph.signature_of(node)
        for arg in signature.inputs if signature else ():
            types = arg.dtypes(node.attrs)
            if index < len(types):
                return not arg.is_ref and types[index] is not dtypes.resource
            index -= len(types)
        return False


def _handle_positions(types: Sequence[dtypes.DType | None]) -> list[int]:
    return [index for index, dtype in enumerate(types) if dtype is dtypes.resource]


def _handle_places(function: Function) -> tuple[dict[int, Place], dict[int, Place]]:
    """The function's arguments and results that are handles, by position."""
    signature, name = function.signature, function.name
    arguments = _handle_positions([arg.dtype for arg in signature.inputs])
    results = _handle_positions([arg.dtype for arg in signature.outputs])
    return (
        {index: Place(name, Ref(function.args[index])) for index in arguments},
        {index: Place(name, function.results[index]) for index in results},
    )
