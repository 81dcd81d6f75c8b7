"""Merges stateless nodes that compute the same thing, and constants that hold the same bits."""

from __future__ import annotations

import hashlib
from collections.abc import Hashable

import numpy as np

from tfhost.errors import Error
from tfhost.graph import Node
from tfhost.graph.attrs import Attrs, FunctionAttr
from tfhost.graph.catalog import find_signature
from tfhost.graph.dtypes import Array
from tfhost.graph.tensors import is_repeated_value, is_same_memory
from tfhost.optimize.rule_pass import RulePass
from tfhost.rewrite import ANY_NODE, Replacement, Site, rule
from tfhost.rewrite.body import Body
from tfhost.rewrite.pattern import is_commutative

# Hints that do not bear on a node's results.
_IGNORED_ATTRS = ("_output_shapes", "_class", "_has_manual_control_dependencies")
_SAMPLED_ELEMENTS = 64


class _Index:
    """The nodes seen so far in a sweep, keyed by what they compute."""

    def __init__(self, body: Body) -> None:
        self.names: dict[Hashable, str] = {}
        self._first_with_sample: dict[Hashable, Array] = {}
        self._first_digests: dict[Hashable, bytes] = {}

    def key(self, node: Node) -> Hashable:
        inputs = tuple(sorted(node.inputs)) if is_commutative(node) else node.inputs
        attrs = self._attrs_key(node.attrs)
        return node.op, inputs, attrs, frozenset(node.controls), node.device

    def _attrs_key(self, attrs: Attrs) -> Hashable:
        return frozenset([(k, self._key(v)) for k, v in attrs.items() if k not in _IGNORED_ATTRS])

    def _key(self, value: object) -> Hashable:
        if isinstance(value, np.ndarray):
            return self._array_key(value)
        if isinstance(value, float):
            return value.hex()
        if isinstance(value, tuple):
            return tuple(map(self._key, value))
        if isinstance(value, FunctionAttr):
            return value.name, self._attrs_key(value.attrs)
        return value

    def _array_key(self, array: Array) -> Hashable:
        """A key from a few sampled elements, so that most arrays are never compared in full."""
        step = max(1, array.size // _SAMPLED_ELEMENTS)
        sample = array.dtype, array.shape, _bits(array.flat[::step])
        first = self._first_with_sample.setdefault(sample, array)
        if step == 1 or (is_repeated_value(first) and is_repeated_value(array)):
            return sample
        if is_same_memory(first, array):
            return sample
        if sample not in self._first_digests:
            self._first_digests[sample] = _digest(first)
        digest = _digest(array)
        return sample if digest == self._first_digests[sample] else (sample, digest)


def _digest(array: Array) -> bytes:
    digest = hashlib.sha256()
    for start in range(0, array.size, 1 << 20):
        digest.update(_bits(array.flat[start : start + (1 << 20)]))
    return digest.digest()


def _bits(flat: Array) -> bytes:
    return repr(flat.tolist()).encode() if flat.dtype == object else flat.tobytes()


@rule(ANY_NODE)
def duplicate(site: Site) -> Replacement:
    root, body = site.root, site.body
    signature = find_signature(root.op)
    if signature is None or body.producer(root.output()) is None:
        return None
    index = site.memo(_Index)
    seen, key = index.names, index.key(root)
    twin = body.nodes.get(seen.setdefault(key, root.name))
    if twin is None:
        seen[key] = root.name
    # A node that must keep its name would become an Identity, which folding would undo.
    if twin is None or twin is root or root.name in body.named:
        return None
    try:
        count = len(signature.output_dtypes(root.attrs))
    except Error:
        return None
    return [twin.output(port) for port in range(count)] or None


PASS = RulePass(
    "duplicates",
    [duplicate],
    "Merge common subexpressions and equal constants",
    switch="common_subgraph_elimination",
)
