"""Which features a graph parses from an input that takes serialized `tf.Example`s."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import islice

import numpy as np

from tfhost.graph import dtypes, traits
from tfhost.graph.attrs import functions_named, to_text
from tfhost.graph.dtypes import Array, DType
from tfhost.graph.structure import Graph, Node, Nodes, Ref
from tfhost.graph.tensors import Shape
from tfhost.graph.traversal import MAIN, all_nodes

_PARSE_EXAMPLE = {"ParseExample", "ParseExampleV2", "ParseSingleExample"}
_PARSE_SEQUENCE = {"ParseSequenceExample", "ParseSequenceExampleV2", "ParseSingleSequenceExample"}
_PARSERS = _PARSE_EXAMPLE | _PARSE_SEQUENCE
_MEASURES = {"Shape", "ShapeN", "Size", "Rank"}
_KEEPS_VALUE = traits.PASSES_THROUGH | traits.RESHAPES | traits.ENTER


@dataclass(frozen=True)
class Feature:
    dtype: DType
    # In one record, or in one step of a sequence. (None,) is any number of values.
    shape: Shape
    is_required: bool = False
    # One of a SequenceExample's feature lists, which holds values for each step.
    is_sequence: bool = False


Features = Mapping[str, Feature]


def find_features(graph: Graph, ref: Ref) -> dict[str, Feature]:
    """The features that are parsed from this tensor, by name. Empty if it is not parsed."""
    if not any(node.op in _PARSERS for node in all_nodes(graph)):
        return {}
    found: dict[str, Feature] = {}
    for nodes, parser in _parsers_reached(graph, ref):
        for name, feature in _features_of(graph, nodes, parser):
            if name not in found or feature.is_required:
                found[name] = feature
    return dict(sorted(found.items()))


def _parsers_reached(graph: Graph, start: Ref) -> Iterator[tuple[Nodes, Node]]:
    """Follows the records through calls, loops and every op that only moves strings about."""
    users: dict[str, dict[Ref, list[tuple[Node, int]]]] = {}
    callers: dict[str, set[tuple[str, str]]] = {}
    seen: set[tuple[str, Ref]] = set()
    pending = [(MAIN, start)]
    while pending:
        scope, ref = place = pending.pop()
        if place in seen:
            continue
        seen.add(place)
        nodes = graph.nodes if scope == MAIN else graph.functions[scope].nodes
        if scope not in users:
            users[scope] = {}
            for node in nodes.values():
                for index, source in enumerate(node.inputs):
                    users[scope].setdefault(source, []).append((node, index))
        for outer, call in callers.get(scope, ()):
            results = graph.functions[scope].results
            pending += [(outer, Ref(call, port)) for port, r in enumerate(results) if r == ref]
        for node, index in users[scope].get(ref, ()):
            called = [n for n in (node.op, *functions_named(node.attrs)) if n in graph.functions]
            for name in called:
                args, position = graph.functions[name].args, index - (node.op in traits.BRANCH)
                callers.setdefault(name, set()).add((scope, node.name))
                if 0 <= position < len(args):
                    pending.append((name, Ref(args[position])))
            if node.op in _PARSERS and index == 0:
                yield nodes, node
            elif node.op == "IdentityN":
                pending.append((scope, node.output(index)))
            elif not called and _moves_strings(graph, node):
                pending += [(scope, r) for r in users[scope] if r.node == node.name]
                pending.append((scope, node.output()))


def _moves_strings(graph: Graph, node: Node) -> bool:
    """An op that is declared for strings alone, such as DecodeBase64, changes them."""
    signature = graph.signature_of(node)
    if signature is None or node.op in _MEASURES:
        return False
    return all(arg.dtype is not dtypes.string for arg in signature.inputs)


def _features_of(graph: Graph, nodes: Nodes, parser: Node) -> Iterator[tuple[str, Feature]]:
    signature, attrs = graph.signature_of(parser), parser.attrs
    assert signature
    refs = iter(parser.inputs)
    constants = {
        arg.name: [_constant(nodes, ref) for ref in islice(refs, len(arg.dtypes(attrs)))]
        for arg in signature.inputs
    }

    def listed(name: str) -> list[str | bytes | bool]:
        """A setting is an attribute of some of the ops, and an input of the others."""
        if name in attrs:
            return list(attrs[name])
        arrays = constants.get(name, [])
        known = [array for array in arrays if array is not None]
        return [item for array in known for item in array.flat] if len(known) == len(arrays) else []

    def keys(kind: str) -> list[str]:
        return [to_text(k) if isinstance(k, bytes) else str(k) for k in listed(f"{kind}_keys")]

    context = "context_" if parser.op in _PARSE_SEQUENCE else ""
    for prefix in (context, "feature_list_"):
        for kind, types in (("sparse", "sparse_types"), ("ragged", "ragged_value_types")):
            for key, dtype in zip(keys(prefix + kind), attrs.get(prefix + types, ()), strict=False):
                yield key, Feature(dtype, (None,), is_sequence=prefix != context)
    dense = attrs[f"T{context}dense"], attrs[f"{context}dense_shapes"]
    defaults = constants[f"{context}dense_defaults"]
    for key, dtype, shape, default in zip(keys(f"{context}dense"), *dense, defaults, strict=False):
        yield key, Feature(dtype, shape.dims, default is not None and not default.size)
    if context:
        optional = listed("feature_list_dense_missing_assumed_empty")
        dense = attrs["feature_list_dense_types"], attrs["feature_list_dense_shapes"]
        names = keys("feature_list_dense")
        if parser.op != "ParseSequenceExampleV2":
            optional = [name in optional or name.encode() in optional for name in names]
        for key, dtype, shape, is_optional in zip(names, *dense, optional, strict=False):
            yield key, Feature(dtype, shape.dims, not is_optional, is_sequence=True)


def _constant(nodes: Nodes, ref: Ref) -> Array | None:
    node = nodes[ref.node]
    while node.op in _KEEPS_VALUE and node.op != "IdentityN" and node.inputs:
        node = nodes[node.inputs[0].node]
    value = node.attrs.get("value") if node.op == "Const" else None
    return value if isinstance(value, np.ndarray) else None
