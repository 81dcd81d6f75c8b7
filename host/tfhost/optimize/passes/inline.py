"""Replaces each plain call by the body of its function.

The call's name passes to an identity of the results, which waits for the body's effects. Those in
turn wait for all that the call did.
"""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Callable, Iterable
from functools import partial

import numpy as np

from tfhost.graph import Function, Graph, Node, Ref, make_node, traits
from tfhost.graph.attrs import FunctionAttr
from tfhost.graph.effects import Effects
from tfhost.graph.structure import Nodes
from tfhost.optimize.passes.bodies import map_bodies
from tfhost.optimize.passes.prune import prune
from tfhost.optimize.protocol import PassContext
from tfhost.optimize.rule_pass import GraphPass, Runs
from tfhost.optimize.sizes import stored_bytes
from tfhost.rewrite.driver import is_template
from tfhost.rewrite.names import Names

# Limits for a function that is called from several places, over all of its copies.
_MAX_COPIED_NODES = 20_000
_MAX_COPIED_BYTES = 1 << 16


def inline_calls(
    graph: Graph, context: PassContext, *, keeps_compiled: bool = False
) -> Graph | None:
    """`keeps_compiled` leaves the calls that TensorFlow compiles with XLA (`jit_compile=True`)."""
    if not graph.functions:
        return None
    inliner = _Inliner(graph, keeps_compiled)
    # Outermost bodies first: a function that was inlined everywhere needs no work of its own.
    nodes = inliner.expand(graph.nodes, context)
    outer = graph if nodes is None else dataclasses.replace(graph, nodes=nodes)
    outer = _without_unused_functions(outer) if nodes is not None else outer
    inner = map_bodies(outer, context, inliner.expand)
    if inner is None:
        return None if nodes is None else outer
    return _without_unused_functions(inner)


def _without_unused_functions(graph: Graph) -> Graph:
    return prune(graph, PassContext((), targets=tuple(graph.nodes))) or graph


class _Inliner:
    def __init__(self, graph: Graph, keeps_compiled: bool) -> None:
        self._keeps_compiled = keeps_compiled
        self._functions = graph.functions
        self._effects = Effects(graph.functions)
        self._inlinable = {
            name
            for name, copies in self._count_copies(graph).items()
            if self._can_inline(graph.functions[name], copies)
        }

    def _count_copies(self, graph: Graph) -> dict[str, int]:
        """How many paths of calls lead to each function. Recursive ones are left out."""
        calls = {name: self._calls_in(f.nodes.values()) for name, f in graph.functions.items()}
        copies = self._calls_in(graph.nodes.values())
        callers = Counter(callee for callees in calls.values() for callee in callees)
        ready = [name for name in calls if not callers[name]]
        for name in ready:
            for callee, count in calls[name].items():
                copies[callee] += count * copies[name]
                callers[callee] -= 1
                if not callers[callee]:
                    ready.append(callee)
        return {name: copies[name] for name in ready}

    def _calls_in(self, nodes: Iterable[Node]) -> Counter[str]:
        callees = (callee for node in nodes for callee in self._effects.callees(node))
        return Counter(callee for callee in callees if callee in self._functions)

    def _is_kept(self, is_set: Callable[[str], object]) -> bool:
        """TensorFlow marks a compiled function `_noinline` too, but only for XLA's sake."""
        return self._keeps_compiled if is_set("_XlaMustCompile") else bool(is_set("_noinline"))

    def _can_inline(self, function: Function, copies: int) -> bool:
        nodes, attrs = function.nodes.values(), function.header.attr
        if is_template(function) or self._is_kept(lambda key: key in attrs and attrs[key].b):
            return False
        # Outside a function, an unknown op's outputs go by a position that is not known. A
        # resource without a shared name goes by the name of its node.
        if any(node.output_names or node.attrs.get("shared_name") == "" for node in nodes):
            return False
        # Inlined results wait for the effects, and would be dead if one is in a dead branch.
        if _has_tf1_control_flow(function.nodes) and self._effects.targets_of(function):
            return False
        if copies <= 1:
            return True
        values = [node.attrs.get("value") for node in nodes]
        size = sum(stored_bytes(value) for value in values if isinstance(value, np.ndarray))
        # Copies of a seeded random op would each start its sequence again.
        return (
            not any(node.attrs.get("seed") or node.attrs.get("seed2") for node in nodes)
            and copies * len(nodes) <= _MAX_COPIED_NODES
            and (copies - 1) * size <= _MAX_COPIED_BYTES
        )

    def _callee(self, call: Node) -> Function | None:
        called = call.attrs.get("f") if call.op in traits.CALL else FunctionAttr(call.op)
        if not isinstance(called, FunctionAttr) or called.name not in self._inlinable:
            return None
        function = self._functions[called.name]
        fits = len(call.inputs) == len(function.args) and not self._is_kept(call.attrs.get)
        return function if fits else None

    def expand(self, nodes: Nodes, context: PassContext) -> Nodes | None:
        fed = {ref.node for ref in context.feeds}
        may_be_dead = _has_tf1_control_flow(nodes)
        pending = [(node, may_be_dead) for node in reversed(list(nodes.values()))]
        names, result, changed = Names(nodes), {}, False
        while pending:
            node, may_be_dead = pending.pop()
            function = None if node.name in fed else self._callee(node)
            if function is None:
                result[node.name] = node
                continue
            body = self._instantiate(node, function, names, may_be_dead)
            may_be_dead |= _has_tf1_control_flow(function.nodes)
            pending.extend((added, may_be_dead) for added in reversed(body))
            changed = True
        return result if changed else None

    def _instantiate(
        self, call: Node, function: Function, names: Names, may_be_dead: bool
    ) -> list[Node]:
        """`may_be_dead` says that the call could be in a TF1 branch or loop."""
        renamed = {name: names.fresh(f"{call.name}/{name}") for name in function.nodes}
        start = names.fresh(f"{call.name}/start")
        types = function.signature.input_dtypes({})
        # Outside TF1 control flow, only stateful nodes need the call's control inputs.
        gates_all = may_be_dead or _has_tf1_control_flow(function.nodes)

        def own(ref: Ref) -> Ref:
            return Ref(renamed[ref.node], ref.port)

        arrivals = [
            make_node("Identity", names.fresh(f"{call.name}/input"), [ref], T=dtype)
            for ref, dtype in zip(call.inputs, types, strict=True)
        ]
        awaited = [*call.controls, *(node.name for node in arrivals)]
        nodes = [*arrivals, make_node("NoOp", start, controls=awaited)]
        for node in function.nodes.values():
            if node.op == "_Arg":
                arrival = arrivals[node.attrs["index"]]
                copy = dataclasses.replace(arrival, inputs=(arrival.output(),))
            else:
                copy = dataclasses.replace(
                    node, inputs=tuple(map(own, node.inputs)), attrs=_own_attrs(node, start)
                )
            is_source = not (node.inputs or node.controls)
            is_gated = is_source if gates_all else not self._effects.is_stateless(node)
            controls = (*(renamed[name] for name in node.controls), *[start] * is_gated)
            device = node.device or call.device
            nodes.append(
                dataclasses.replace(copy, name=renamed[node.name], controls=controls, device=device)
            )
        done = [start, *(renamed[name] for name in self._effects.targets_of(function))]
        return [*nodes, _results(call, function, [own(ref) for ref in function.results], done)]


def _has_tf1_control_flow(nodes: Nodes) -> bool:
    return any(node.op in traits.DATAFLOW for node in nodes.values())


def _own_attrs(node: Node, scope: str) -> dict[str, object]:
    attrs = {key: value for key, value in node.attrs.items() if key != "_class"}
    if node.op in traits.ENTER:
        attrs["frame_name"] = f"{scope}/{attrs.get('frame_name')}"
    return attrs


def _results(call: Node, function: Function, results: list[Ref], controls: list[str]) -> Node:
    types = function.signature.output_dtypes({})
    if not results:
        return make_node("NoOp", call.name, controls=controls)
    op, dtype = ("Identity", types[0]) if len(results) == 1 else ("IdentityN", types)
    return make_node(op, call.name, results, controls=controls, device=call.device, T=dtype)


PASS = GraphPass(
    "inline",
    partial(inline_calls, keeps_compiled=True),
    "Replace function calls by the functions' bodies",
    runs=Runs.IN_OPTIMIZE | Runs.BEFORE_FREEZING,
    switch="function_optimization",
)
SESSION_PASS = GraphPass("inline", inline_calls, runs=Runs.IN_SESSION, switch=PASS.switch)
