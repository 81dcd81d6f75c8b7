"""Multiplies all the inputs of a recurrent layer by their weights at once, before its loop.

A step of a small batch only waits for its weights, and then has fewer of them to read.
"""

from __future__ import annotations

import dataclasses
from collections import defaultdict
from typing import Any

import numpy as np

from tfhost.execute.native import NativeKernels
from tfhost.graph import Function, Graph, Node, Ref, dtypes, make_constant, make_node, traits
from tfhost.graph.structure import Nodes
from tfhost.ops.core.inference import Inference
from tfhost.optimize.passes.bodies import map_bodies
from tfhost.optimize.passes.prune import prune
from tfhost.optimize.passes.shared_constants import (
    constant_nodes,
    copy_into,
    count_callers,
    is_invariant,
)
from tfhost.optimize.protocol import PassContext
from tfhost.rewrite.names import Names

# The products are held for the whole sequence. Where they would be this much larger than it is,
# their weights are also too few to matter.
_MAX_GROWTH = 16


def hoist_projections(graph: Graph, context: PassContext, kernels: NativeKernels) -> Graph:
    if not graph.functions:
        return graph
    hoister = _Hoister(graph, kernels)
    changed = map_bodies(graph, context, hoister.hoist_from)
    if changed is None:
        return graph
    changed = dataclasses.replace(changed, functions={**changed.functions, **hoister.bodies})
    return prune(changed, context) or changed


class _Hoister:
    def __init__(self, graph: Graph, kernels: NativeKernels) -> None:
        self._kernels = kernels
        self.bodies: dict[str, Function] = {}
        self._graph = graph
        self._callers = count_callers(graph)

    def hoist_from(self, nodes: Nodes, context: PassContext) -> Nodes | None:
        loops = [node for node in nodes.values() if node.op in traits.WHILE]
        used = (
            {*context.fetches, *(ref for node in nodes.values() for ref in node.inputs)}
            if loops
            else set()
        )
        result, names = dict(nodes), Names(nodes)
        for loop in loops:
            for index, ref in enumerate(loop.inputs):
                source = nodes[ref.node]
                if source.op == "TensorListFromTensor" and loop.output(index) not in used:
                    self._hoist(result, names, result[loop.name], index)
        return result if len(result) > len(nodes) else None

    def _has_outside_kernel(self, node: Node) -> bool:
        """The user installed that kernel for this op, so the node stays as it is."""
        signature = self._graph.signature_of(node)
        return bool(signature and self._kernels.outside_library(node, signature))

    def _hoist(self, outer: dict[str, Node], names: Names, loop: Node, index: int) -> None:
        name, source = loop.attrs["body"].name, outer[loop.inputs[index].node]
        body = self.bodies.get(name) or self._graph.functions.get(name)
        condition = self._graph.functions.get(loop.attrs["cond"].name)
        if not (
            body
            and condition
            and self._callers[name] == 1
            and len(body.args) == len(condition.args) == len(loop.inputs)
        ):
            return
        if any(node.op in traits.WHILE for node in body.nodes.values()):
            return
        steps = _projection(body, index)
        item_shape = np.asarray(outer[source.inputs[1].node].attrs.get("value", ()))
        if not steps or item_shape.shape != (2,) or _readers(condition)[condition.args[index]]:
            return
        if any(map(self._has_outside_kernel, steps)):
            return
        item, product, *_ = steps
        weights = constant_nodes(body.nodes, product.inputs[1])
        shape = (
            Inference(self._graph)
            .of_nodes({n.name: n for n in weights}, {})[product.inputs[1]]
            .full_shape
        )
        if shape is None or len(shape) != 2:
            return
        depth, channels = shape[::-1] if product.attrs["transpose_b"] else shape
        if channels > _MAX_GROWTH * depth or item_shape[1] != depth:
            return

        def add(op: str, *inputs: Ref, **attrs: Any) -> Ref:
            node = make_node(
                op,
                names.fresh(f"{loop.name}/{product.name}"),
                inputs,
                controls=source.controls,
                **attrs,
            )
            outer[node.name] = node
            return node.output()

        flips = product.attrs["transpose_b"]
        rows = add(
            "BatchMatMulV2",
            source.inputs[0],
            copy_into(outer, weights, names),
            T=dtypes.float32,
            adj_y=flips,
        )
        for bias in steps[2:]:
            values = copy_into(outer, constant_nodes(body.nodes, bias.inputs[1]), names)
            rows = add(bias.op, rows, values, T=dtypes.float32)
        sizes = np.array([item_shape[0], channels], np.int32)
        new_shape = add("Const", dtype=dtypes.int32, value=sizes)
        items = add(
            source.op, rows, new_shape, element_dtype=dtypes.float32, shape_type=dtypes.int32
        )
        inputs = (*loop.inputs[:index], items, *loop.inputs[index + 1 :])
        outer[loop.name] = dataclasses.replace(loop, inputs=inputs)

        hint = make_constant(Names(body.nodes).fresh(f"{item.name}/shape"), sizes)
        controls = dict.fromkeys(control for step in steps for control in step.controls)
        read = make_node(
            item.op,
            steps[-1].name,
            [*item.inputs[:2], hint.output()],
            controls=controls,
            element_dtype=dtypes.float32,
        )
        inner = {name: node for name, node in body.nodes.items() if node not in steps}
        self.bodies[name] = dataclasses.replace(
            body, nodes={**inner, hint.name: hint, read.name: read}
        )


def _readers(function: Function) -> defaultdict[str, list[Node | None]]:
    """Who needs each node. None stands for the function's caller."""
    readers: defaultdict[str, list[Node | None]] = defaultdict(list)
    for node in function.nodes.values():
        for name in (*(ref.node for ref in node.inputs), *node.controls):
            readers[name].append(node)
    for name in (*(ref.node for ref in function.results), *function.control_results.values()):
        readers[name].append(None)
    return readers


def _projection(body: Function, index: int) -> list[Node]:
    """The nodes that read an item of this list, multiply it and add a bias, if no others use it."""
    readers = _readers(body)
    items = list(filter(None, readers[body.args[index]]))
    if len(items) != 1 or items[0].op != "TensorListGetItem":
        return []
    if not is_invariant(body, index) or len(readers[body.args[index]]) != 2:
        return []
    steps = items
    for op in ("MatMul", "BiasAdd"):
        node, *others = readers[steps[-1].name] or [None]
        if others or node is None or node.op != op or node.inputs[0] != steps[-1].output():
            break
        is_plain = not node.attrs.get("transpose_a") and node.attrs.get("data_format") != "NCHW"
        if not (
            is_plain
            and node.attrs["T"] is dtypes.float32
            and constant_nodes(body.nodes, node.inputs[1])
        ):
            break
        steps.append(node)
    return steps if len(steps) > 1 else []
