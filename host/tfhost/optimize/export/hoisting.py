"""Makes arguments of functions' constants, as only the main graph can hold variables."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace

from tfhost.graph import Function, Graph, Node, Ref, make_node, traits
from tfhost.graph.attrs import ShapeAttr
from tfhost.graph.effects import Effects
from tfhost.graph.protos.graph_pb2 import FunctionDef, GraphDef
from tfhost.graph.structure import Nodes, make_argument
from tfhost.graph.tensors import encode_shape
from tfhost.graph.traversal import MAIN, all_nodes, bodies
from tfhost.rewrite.driver import is_template
from tfhost.rewrite.names import Names

# A constant for each value, by the value's id.
Constants = dict[int, Node]

# Hints that go by the positions of inputs and outputs.
_POSITIONAL_HINTS = ("_output_shapes", "_num_original_outputs")


def hoist_constants(graph: Graph, is_wanted: Callable[[Node], bool]) -> Graph:
    effects = Effects(graph.functions)
    calls = [
        (scope, node, callees)
        for scope, nodes in bodies(graph)
        for node in nodes.values()
        if (callees := [name for name in effects.callees(node) if name in graph.functions])
    ]
    fixed = _fixed_functions(graph, calls)
    needs: dict[str, Constants] = {MAIN: {}}
    for name, function in graph.functions.items():
        own = () if name in fixed else filter(is_wanted, function.nodes.values())
        needs[name] = {id(node.attrs["value"]): node for node in own}
    if not any(needs.values()):
        return graph

    # A loop's two functions take the same arguments, and so do a node's branches.
    total = -1
    while total < (total := sum(map(len, needs.values()))):
        for scope, _, callees in calls:
            shared = {key: node for name in callees for key, node in needs[name].items()}
            for name in (scope, *callees):
                needs[name] |= shared
    order = {key: position for position, key in enumerate(k for n in needs.values() for k in n)}
    needs = {name: dict(sorted(n.items(), key=lambda x: order[x[0]])) for name, n in needs.items()}

    names = Names(graph.nodes)
    outer = {
        key: replace(node, name=names.fresh(node.name), controls=(), device="")
        for key, node in needs[MAIN].items()
    }
    nodes = {node.name: node for node in outer.values()}
    nodes |= _passing_on(graph.nodes, outer, needs, effects)
    loop_bodies = {node.attrs["body"].name for node in all_nodes(graph) if node.op in traits.WHILE}
    functions = {
        name: _taking(function, needs, effects, name in loop_bodies) if needs[name] else function
        for name, function in graph.functions.items()
    }
    return replace(graph, nodes=nodes, functions=functions)


def _fixed_functions(graph: Graph, calls: list[tuple[str, Node, list[str]]]) -> set[str]:
    """Those whose arguments cannot change, as some caller could not pass more."""
    library = GraphDef.FromString(graph.extra).library
    fixed = {name for name, function in graph.functions.items() if is_template(function)}
    fixed.update(name for x in library.gradient for name in (x.function_name, x.gradient_func))
    fixed.update(each.gradient_func for each in library.registered_gradients)
    as_body, as_other = set[str](), set[str]()
    for _, node, callees in calls:
        if node.op not in traits.FUNCTIONAL:
            fixed.update(callees)
        is_loop = node.op in traits.WHILE
        as_body.update([node.attrs["body"].name] if is_loop else ())
        as_other.update([node.attrs["cond"].name] if is_loop else callees)
    fixed |= as_body & as_other
    count = -1
    while count < (count := len(fixed)):
        for scope, _, callees in calls:
            if not fixed.isdisjoint([scope, *callees]):
                fixed.update(callees)
    return fixed


def _passing_on(
    nodes: Nodes, sources: Mapping[int, Node], needs: Mapping[str, Constants], effects: Effects
) -> dict[str, Node]:
    """The nodes, with each call given the constants that its functions need."""
    result = dict(nodes)
    for node in nodes.values():
        callees = effects.callees(node) if node.op in traits.FUNCTIONAL else ()
        if not (callees and (passed := needs.get(callees[0]))):
            continue
        attrs = {key: value for key, value in node.attrs.items() if key not in _POSITIONAL_HINTS}
        is_loop = node.op in traits.WHILE
        attrs["T" if is_loop else "Tin"] += tuple(x.attrs["dtype"] for x in passed.values())
        if is_loop and attrs["output_shapes"]:
            shapes = (ShapeAttr(x.attrs["value"].shape) for x in passed.values())
            attrs["output_shapes"] += tuple(shapes)
        inputs = (*node.inputs, *(sources[key].output() for key in passed))
        result[node.name] = replace(node, inputs=inputs, attrs=attrs, extra=b"")
    return result


def _taking(
    function: Function, needs: Mapping[str, Constants], effects: Effects, is_loop_body: bool
) -> Function:
    constants, header = needs[function.name], FunctionDef()
    header.CopyFrom(function.header)
    names = Names([*function.nodes, *(each.name for each in header.signature.output_arg)])
    args = {
        key: make_argument(names.fresh("weights"), index, node.attrs["dtype"])
        for index, (key, node) in enumerate(constants.items(), len(function.args))
    }
    nodes = _passing_on(function.nodes, args, needs, effects)
    for node in function.nodes.values():
        if node.op == "Const" and (arg := args.get(id(node.attrs["value"]))):
            nodes[node.name] = _identity(node.name, arg, node.controls)
    results: list[Ref] = []
    for key, arg in args.items():
        nodes[arg.name] = arg
        number, shape = arg.attrs["T"].number, constants[key].attrs["value"].shape
        header.signature.input_arg.add(name=arg.name, type=number)
        hints = header.arg_attr[arg.attrs["index"]].attr
        encode_shape(shape, hints["_output_shapes"].list.shape.add())
        if "_input_shapes" in header.attr:
            encode_shape(shape, header.attr["_input_shapes"].list.shape.add())
        if is_loop_body:
            header.signature.output_arg.add(name=names.fresh(f"{arg.name}_out"), type=number)
            results.append(arg.output())
    return replace(
        function,
        args=(*function.args, *(arg.name for arg in args.values())),
        results=(*function.results, *results),
        nodes=nodes,
        header=header,
    )


def _identity(name: str, arg: Node, controls: Iterable[str]) -> Node:
    return make_node("Identity", name, [arg.output()], T=arg.attrs["T"], controls=controls)
