"""The nodes that a plugin's kernels are tried on: from their signatures, and from real graphs."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from tfhost.conformance.graph.samples import Sample, user_sample
from tfhost.conformance.kernel.inputs import Inputs, inputs_for
from tfhost.conformance.subject import Subject
from tfhost.errors import Error
from tfhost.graph import Graph, Node, Ref, dtypes, make_node, traits
from tfhost.graph.catalog import find_signature
from tfhost.graph.dtypes import DType
from tfhost.graph.signature import Attr, OpSignature
from tfhost.graph.traversal import all_nodes, topological_order
from tfhost.ops.core.registry import find_op
from tfhost.plugins.kernels.registration import KernelEntry
from tfhost.plugins.placement import InProcess

_MOST_CASES = 16  # Of an op: with other attributes, and from the user's model.
_ANY_TYPE = tuple(map(dtypes.as_dtype, ["float32", "int64", "float64", "int32", "uint8", "bool"]))
_GUESSES: Mapping[str, Sequence[Any]] = {
    "int": [2, 1, 3, 0],
    "float": [1.5, -0.25],
    "bool": [False, True],
    "string": ["a", "a longer text " * 20],
    "shape": [(2, 3)],
    "tensor": [np.array([1.5, -2, 3], np.float32)],
    "list(int)": [(1, 1, 1, 1), (1, 2), ()],
    "list(float)": [(0.5, 1.5, 2.5), ()],
    "list(bool)": [(True, False)],
    "list(string)": [("a", "bc"), ()],
    "list(shape)": [[(2, 3)]],
    "list(tensor)": [()],
}


class Case(NamedTuple):
    """One op with one choice of attributes."""

    # The node, with a placeholder of unknown shape for each input. A variable is set from its
    # placeholder before the node runs, and read afterwards.
    graph: Graph
    signature: OpSignature
    inputs: Sequence[Inputs]
    # A stock op in a type that the kernel was not registered for, but does not rule out.
    is_unclaimed: bool = False

    @property
    def node(self) -> Node:
        return self.graph.nodes["tested"]

    @property
    def placeholders(self) -> list[Node]:
        return [self.graph.nodes[f"input_{n}"] for n in range(len(self.node.inputs))]

    @property
    def input_types(self) -> list[DType]:
        return [node.attrs["dtype"] for node in self.placeholders]

    @property
    def outputs(self) -> list[Ref]:
        return [*map(self.node.output, range(len(self.signature.output_dtypes(self.node.attrs))))]

    @property
    def variables(self) -> list[Ref]:
        """Their values after the node has run."""
        return [Ref(name) for name in self.graph.nodes if name.startswith("after_")]

    def __str__(self) -> str:
        attrs = [
            f"{key}={'...' if isinstance(value, np.ndarray) else str(value)[:40]}"
            for key, value in self.node.attrs.items()
            if key not in self.node.defaulted
        ]
        return f"{self.node.op}({', '.join(attrs)})"


def all_cases(subject: Subject) -> list[Case]:
    _ = subject.environment
    kernels: dict[str, list[KernelEntry]] = {}
    for entry in InProcess().registration(subject.library, "kernel").kernels:
        kernels.setdefault(entry.op, []).append(entry)
    cases: list[Case] = []
    if sample := user_sample(subject):
        cases += _cases_in(subject, sample, kernels)
    for op, entries in kernels.items():
        signature = find_signature(op)
        if signature is None or op in traits.INPUT or op in traits.DATAFLOW:
            continue
        choices = _attributes(signature, entries)
        made = filter(None, (_case(signature, each) for each in choices))
        # Made-up text could name a real file or server, which a stateful op might then change.
        safe = (case for case in made if not (signature.is_stateful and _takes_text(case)))
        cases += _marking_unclaimed(list(safe), entries) if find_op(op) else safe
    return cases


def _marking_unclaimed(cases: list[Case], entries: Sequence[KernelEntry]) -> Iterator[Case]:
    constrained = {name for entry in entries for name in entry.constraints}
    for case in cases:
        first = cases[0].node.attrs
        types = {k: v for k, v in case.node.attrs.items() if isinstance(v, DType)}
        others = {name for name, dtype in types.items() if dtype is not first[name]}
        yield case._replace(is_unclaimed=bool(others - constrained))


def _takes_text(case: Case) -> bool:
    kinds = {attr.kind for attr in case.signature.attrs.values() if not attr.allowed}
    return dtypes.string in case.input_types or bool(kinds & {"string", "list(string)"})


def _case(signature: OpSignature, attrs: Mapping[str, Any]) -> Case | None:
    """None for attributes that the signature rules out, and for what cannot be fed or fetched."""
    try:
        node = make_node(signature.name, "tested", **attrs)
        signature.check_attrs(node.attrs)
    except Error:
        return None
    inputs = [(arg, dtype) for arg in signature.inputs for dtype in arg.dtypes(node.attrs)]
    held = next((t for key in ("T", "dtype") if (t := node.attrs.get(key))), dtypes.float32)
    types = [held if dtype is dtypes.resource else dtype for _, dtype in inputs]
    if any(
        not isinstance(dtype, DType) or dtype.is_handle or dtype.kind == "?"
        for dtype in types + signature.output_dtypes(node.attrs)
    ):
        return None
    nodes, sources, assignments = [], [], []
    for n, ((arg, declared), dtype) in enumerate(zip(inputs, types, strict=True)):
        nodes.append(source := make_node("Placeholder", f"input_{n}", dtype=dtype))
        if arg.is_ref or declared is dtypes.resource:
            source, assign, read = _variable(n, dtype, arg.is_ref)
            nodes += source, assign, read
            assignments.append(assign.name)
        sources.append(source.output())
    node = replace(node, inputs=tuple(sources), controls=tuple(assignments))
    is_elementwise = signature.name in traits.ELEMENTWISE
    return Case(Graph.of([*nodes, node]), signature, list(inputs_for(types, is_elementwise)))


def _variable(n: int, dtype: DType, is_ref: bool) -> tuple[Node, Node, Node]:
    """The variable for input `n`, its assignment, and a read after the tested node."""
    name = f"variable_{n}"
    make, assign, read, type_key = (
        ("VariableV2", "Assign", "Identity", "T")
        if is_ref
        else ("VarHandleOp", "AssignVariableOp", "ReadVariableOp", "dtype")
    )
    typed: dict[str, Any] = {type_key: dtype}
    return (
        make_node(make, name, dtype=dtype, shape=None, shared_name=name),
        make_node(assign, f"assign_{n}", [name, f"input_{n}"], validate_shape=False, **typed),
        make_node(read, f"after_{n}", [name], controls=["tested"], **typed),
    )


def _attributes(signature: OpSignature, entries: Sequence[KernelEntry]) -> Iterator[dict[str, Any]]:
    """The first choice of every attribute for each kernel, and then one other choice at a time."""
    choices = [
        {name: _choices(attr, entry) for name, attr in signature.attrs.items()}
        | ({"_kernel": [entry.label]} if entry.label else {})
        for entry in entries
    ]
    choices = [each for each in choices if all(each.values())]
    firsts = [
        {
            key: values[0]
            for key, values in each.items()
            if values[0] is not signature.defaults.get(key)
        }
        for each in choices
    ]
    varied = (
        first | {key: values[rank]}
        for rank in range(1, _MOST_CASES)
        for first, each in zip(firsts, choices, strict=True)
        for key, values in each.items()
        # The other kernels vary only their types.
        if rank < len(values) and (first is firsts[0] or isinstance(values[0], DType))
    )
    yield from firsts
    yield from itertools.islice(varied, _MOST_CASES)
    # Last, all at once, so that the cases in reverse order start from other values.
    for first, each in zip(firsts[:1], choices, strict=False):
        seconds = {k: v[1] for k, v in each.items() if v[1:] and not isinstance(v[0], DType)}
        if len(seconds) > 1:
            yield first | seconds


def _choices(attr: Attr, entry: KernelEntry) -> list[Any]:
    guesses = list(attr.allowed or _GUESSES.get(attr.kind, ()))
    if attr.kind in ("type", "list(type)"):
        constrained = map(dtypes.from_number, sorted(entry.constraints.get(attr.name, ())))
        guesses = list(constrained) or guesses or list(_ANY_TYPE)
        guesses.sort(key=lambda dtype: dtype is not _ANY_TYPE[0])
        if attr.kind == "type":
            return guesses
    if attr.kind.startswith("list(") and (attr.allowed or attr.kind == "list(type)"):
        counts = max(attr.minimum or 0, 2), max(attr.minimum or 0, 1)
        guesses = [tuple(itertools.islice(itertools.cycle(guesses), n)) for n in counts]
    if attr.kind == "int" and attr.minimum is not None:
        guesses = list(dict.fromkeys(max(attr.minimum, n) for n in (2, 1, 3, 17)))
    if attr.default is None:
        return guesses
    return [attr.default, *(each for each in guesses if not np.array_equal(each, attr.default))]


def _cases_in(
    subject: Subject, sample: Sample, kernels: Mapping[str, Sequence[KernelEntry]]
) -> Iterator[Case]:
    """The model's own nodes, after the plugin's pass if it has one, with the inputs they get."""
    if "graph" in subject.library.provides:
        with suppress(Error):  # The rules for passes report it.
            result = subject.pass_trials.plugin.run(sample.graph, sample.context)
            sample = sample.with_graph(result or sample.graph)
    graph = sample.graph
    running = set(topological_order(graph.nodes, [ref.node for ref in sample.fetches]))
    for op in kernels:
        nodes = (node for node in all_nodes(graph) if node.op == op)
        for node in itertools.islice(nodes, _MOST_CASES):
            signature = find_signature(op)
            case = signature and _case(signature, node.attrs)
            if not (signature and case):
                continue
            inputs = [] if signature.is_stateful and _takes_text(case) else list(case.inputs)
            # Inside a function or a frame nothing can be fetched.
            with suppress(Error):
                if node in running and not case.variables:
                    (values,) = replace(sample, fetches=node.inputs).run(subject.environment)
                    inputs.insert(0, Inputs(tuple(each.shape for each in values), given=values))
            yield case._replace(inputs=inputs)
