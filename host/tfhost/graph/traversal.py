"""Walks over a graph or a function body. None of them recurses, so depth is no limit."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping

from tfhost.collector import collector_paused
from tfhost.errors import InvalidArgumentError, NotFoundError
from tfhost.graph import traits
from tfhost.graph.attrs import functions_named
from tfhost.graph.structure import Function, Graph, Node, Nodes, Ref

MAIN = ""


def predecessors(node: Node, fed: Collection[Ref] = ()) -> Iterator[str]:
    """The nodes that must run before this one, given that the `fed` tensors are supplied."""
    for ref in node.inputs:
        if ref not in fed:
            yield ref.node
    yield from node.controls


def topological_order(
    nodes: Nodes, roots: Iterable[str] | None = None, fed: Collection[Ref] = ()
) -> list[Node]:
    """The nodes that `roots` need (all, by default), each after its predecessors.

    A TF1 loop's back edge is followed, but does not count for the order. Raises on a dangling
    input and on any other cycle.
    """
    order: list[Node] = []
    finished: dict[str, bool] = {}
    starts = list(nodes if roots is None else roots)
    # Back edges add to `starts` while it is being walked.
    for start in starts:
        if start in finished:
            continue
        finished[start] = False
        root = find_node(nodes, start)
        path = [(root, predecessors(root, fed))]
        while path:
            node, remaining = path[-1]
            for name in remaining:
                state = finished.get(name)
                if state:
                    continue
                source = nodes.get(name)
                if source is None:
                    raise InvalidArgumentError(f"{node} has the input {name!r}, which is missing")
                if source.op in traits.NEXT_ITERATION and node.op in traits.MERGE:
                    starts.append(name)
                    continue
                if state is not None:
                    raise _cycle_error([step.name for step, _ in path], name)
                finished[name] = False
                path.append((source, predecessors(source, fed)))
                break
            else:
                path.pop()
                finished[node.name] = True
                order.append(node)
    return order


def needed_nodes(
    nodes: Nodes, feeds: Collection[Ref], fetches: Collection[Ref], targets: Collection[str]
) -> list[Node]:
    """The nodes that a run must compute, in order."""
    fed = frozenset(feeds)
    roots = [*(ref.node for ref in fetches if ref not in fed), *targets]
    return [
        node
        for node in topological_order(nodes, roots, fed)
        if not ((node.op in traits.INPUT or node.op == "_Arg") and node.output() in fed)
    ]


def bodies(graph: Graph) -> Iterator[tuple[str, Nodes]]:
    """The graph's own nodes, under the name `MAIN`, and then each function's under its name."""
    yield MAIN, graph.nodes
    yield from ((name, function.nodes) for name, function in graph.functions.items())


def all_nodes(graph: Graph) -> Iterator[Node]:
    """Those of its functions too."""
    return (node for _, nodes in bodies(graph) for node in nodes.values())


def op_names(graph: Graph) -> set[str]:
    return {node.op for node in all_nodes(graph)}


def _cycle_error(path: list[str], repeated: str) -> InvalidArgumentError:
    cycle = [repeated, *reversed(path[path.index(repeated) :])]
    shown = cycle if len(cycle) <= 8 else [*cycle[:6], "...", cycle[-1]]
    return InvalidArgumentError(f"the graph has a cycle outside a loop: {' -> '.join(shown)}")


def called_functions(nodes: Iterable[Node], library: Mapping[str, Function]) -> list[Function]:
    """The functions that the nodes call, directly or through other functions."""
    found: dict[str, Function] = {}
    pending = list(nodes) if library else []
    while pending:
        node = pending.pop()
        for name in (node.op, *functions_named(node.attrs)):
            if name in library and name not in found:
                found[name] = library[name]
                pending.extend(library[name].nodes.values())
    return list(found.values())


@collector_paused()
def check_structure(graph: Graph) -> None:
    """Raises on a dangling input or a cycle outside a loop, in the graph or its functions."""
    topological_order(graph.nodes)
    for function in graph.functions.values():
        try:
            topological_order(function.nodes)
        except InvalidArgumentError as error:
            raise error.within(f"function {function.name!r}") from None


def find_node(nodes: Nodes, name: str) -> Node:
    node = nodes.get(name)
    if node is None:
        raise NotFoundError(f"the graph has no node {name!r}{suggestions(name, nodes)}")
    return node


def suggestions(name: str, choices: Collection[str]) -> str:
    """The end of an error message that offers the names close to a wrong one."""
    import difflib

    folded = name.casefold()
    scoped = [choice for choice in choices if folded in choice.casefold().split("/")[-2:]]
    near = list(dict.fromkeys([*difflib.get_close_matches(name, choices), *scoped]))[:3]
    if near:
        return f"; did you mean {' or '.join(map(repr, near))}?"
    if 0 < len(choices) <= 12:
        return f"; there are: {', '.join(map(repr, sorted(choices)))}"
    return ""
