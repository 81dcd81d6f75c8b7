"""The part of a graph between named tensors, as a function."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace

from tfhost.eager.tracing.concrete import ConcreteFunction
from tfhost.eager.tracing.trace import Names
from tfhost.errors import AlreadyExistsError, InvalidArgumentError
from tfhost.graph import Graph, Node, Ref, traits
from tfhost.graph.catalog import find_signature
from tfhost.graph.dtypes import DType
from tfhost.graph.interface import find_tensor
from tfhost.graph.specs import TensorSpec
from tfhost.graph.structure import make_argument, make_function
from tfhost.graph.traversal import needed_nodes
from tfhost.ops.core.inference import infer


def graph_to_function(
    graph: Graph,
    name: str,
    inputs: Sequence[str],
    outputs: Sequence[str],
    output_names: Sequence[str] | None = None,
) -> ConcreteFunction:
    """A function that takes the tensors `inputs` and returns a list of the tensors `outputs`.

    Its `function_def` is the FunctionDef, whose results `output_names` can name.
    """
    if not re.fullmatch(r"[A-Za-z_][\w.>-]*", name, re.ASCII):
        raise InvalidArgumentError(f"{name!r} cannot be the name of a function")
    if name in graph.functions or find_signature(name):
        raise AlreadyExistsError(f"there is already a function or op named {name!r}")
    feeds, fetches = _typed(graph, inputs), _typed(graph, outputs)
    _check_distinct("input", [str(ref) for ref, _ in feeds])
    body = needed_nodes(graph.nodes, [ref for ref, _ in feeds], [ref for ref, _ in fetches], ())
    _check_self_contained(body)

    names = Names(node.name for node in body)
    result_names = _result_names(fetches, output_names, names)
    arguments = {ref: Ref(names.fresh_argument(str(ref))) for ref, _ in feeds}
    inside = {node.name for node in body}
    nodes = [make_argument(arguments[ref].node, i, dtype) for i, (ref, dtype) in enumerate(feeds)]
    nodes += [_moved(node, arguments, inside) for node in body]
    named = zip(result_names, fetches, strict=True)
    results = [(key, arguments.get(ref, ref), dtype) for key, (ref, dtype) in named]

    known = infer(graph)
    specs = [
        TensorSpec(known[ref].shape, dtype, str(given))
        for given, (ref, dtype) in zip(inputs, feeds, strict=True)
    ]
    returned = [TensorSpec(None, dtype) for _, dtype in fetches]
    return ConcreteFunction(
        make_function(name, nodes, results), graph.functions, specs, [], returned
    )


def _typed(graph: Graph, names: Sequence[str]) -> list[tuple[Ref, DType]]:
    if isinstance(names, str):
        raise InvalidArgumentError(f"expected a list of tensor names, not the string {names!r}")
    typed = []
    for info in (find_tensor(graph, name) for name in names):
        if info.dtype is None:
            raise InvalidArgumentError(f"the type of {str(info.ref)!r} is unknown, as is its op")
        typed.append((info.ref, info.dtype))
    return typed


def _check_distinct(kind: str, names: Sequence[str]) -> None:
    for name in names:
        if names.count(name) > 1:
            raise InvalidArgumentError(f"the {kind} {name!r} is given twice")


def _check_self_contained(body: Sequence[Node]) -> None:
    if missing := [repr(node.name) for node in body if node.op in traits.PLACEHOLDER]:
        raise InvalidArgumentError(
            f"the outputs need {', '.join(missing)}, missing from the inputs"
        )
    for node in body:
        if node.op in traits.VARIABLE:
            raise InvalidArgumentError(
                f"the outputs need the variable {node.name!r}: make it an input, "
                "or optimize the model to freeze it"
            )


def _result_names(
    fetches: Sequence[tuple[Ref, DType]], given: Sequence[str] | None, names: Names
) -> list[str]:
    if given is None:
        return [names.fresh_argument(f"output_{index}") for index in range(len(fetches))]
    if len(given) != len(fetches):
        raise InvalidArgumentError(f"there are {len(fetches)} outputs and {len(given)} names")
    _check_distinct("output name", given)
    for name in given:
        if not re.fullmatch(r"[a-z][a-z0-9_]*", name):
            raise InvalidArgumentError(f"the output name {name!r} must match [a-z][a-z0-9_]*")
        # Reserved, so that no argument takes it.
        names.fresh(name)
    return list(given)


def _moved(node: Node, arguments: dict[Ref, Ref], inside: set[str]) -> Node:
    return replace(
        node,
        inputs=tuple(arguments.get(ref, ref) for ref in node.inputs),
        controls=tuple(name for name in node.controls if name in inside),
        attrs={key: value for key, value in node.attrs.items() if key != "_class"},
        device="",
    )
