"""Merges stateless nodes that compute the same thing, and constants that hold the same bits."""

from __future__ import annotations

import hashlib
from collections.abc import Hashable

import numpy as np

from tfhost.errors import Error
from tfhost.graph import Node
from tfhost.graph.attrs import FunctionAttr
from tfhost.graph.catalog import find_signature
from tfhost.graph.dtypes import Array
from tfhost.graph.tensors import is_repeated_value
from tfhost.optimize.rule_pass import RulePass
from tfhost.rewrite import ANY_NODE, Replacement, Site, rule
from tfhost.rewrite.body import Body
from tfhost.rewrite.pattern import is_commutative

# Hints that do not bear on a node's results.
_IGNORED_ATTRS = ("_output_shapes", "_class")
_SAMPLED_ELEMENTS = 64


class _Contents:
    """An array as a dict key. Most arrays differ in a few samples, and are never read in full."""

    __slots__ = ("_digest", "_sample", "array")

    def __init__(self, array: Array) -> None:
        self.array = array
        sample = array.flat[:: max(1, array.size // _SAMPLED_ELEMENTS)]
        self._sample = (array.dtype, array.shape, _bits(sample))
        self._digest = b""

    def __hash__(self) -> int:
        return hash(self._sample)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, _Contents) or self._sample != other._sample:
            return False
        is_all_sampled = self.array.size < 2 * _SAMPLED_ELEMENTS
        if is_all_sampled or self.array is other.array:
            return True
        if is_repeated_value(self.array) and is_repeated_value(other.array):
            return True
        return self.digest() == other.digest()

    def digest(self) -> bytes:
        if not self._digest:
            digest = hashlib.sha256()
            for start in range(0, self.array.size, 1 << 20):
                digest.update(_bits(self.array.flat[start : start + (1 << 20)]))
            self._digest = digest.digest()
        return self._digest


def _bits(flat: Array) -> bytes:
    return repr(flat.tolist()).encode() if flat.dtype == object else flat.tobytes()


def _attr_key(value: object) -> Hashable:
    if isinstance(value, np.ndarray):
        return _Contents(value)
    if isinstance(value, float):
        return value.hex()
    if isinstance(value, tuple):
        return tuple(map(_attr_key, value))
    if isinstance(value, FunctionAttr):
        return value.name, frozenset((k, _attr_key(item)) for k, item in value.attrs.items())
    return value


def _key(node: Node) -> Hashable:
    inputs = tuple(sorted(node.inputs)) if is_commutative(node) else node.inputs
    attrs = [(k, _attr_key(value)) for k, value in node.attrs.items() if k not in _IGNORED_ATTRS]
    return node.op, inputs, frozenset(attrs), frozenset(node.controls), node.device


def _first_of_each(body: Body) -> dict[Hashable, str]:
    return {}


@rule(ANY_NODE)
def duplicate(site: Site) -> Replacement:
    root, body = site.root, site.body
    signature = find_signature(root.op)
    if signature is None or body.producer(root.output()) is None:
        return None
    seen, key = site.memo(_first_of_each), _key(root)
    twin = body.nodes.get(seen.setdefault(key, root.name))
    if twin is None:
        seen[key] = root.name
    # Left as an identity, a named constant would only be folded again.
    if twin is None or twin is root or root.name in body.named:
        return None
    try:
        count = len(signature.output_dtypes(root.attrs))
    except Error:
        return None
    return [twin.output(port) for port in range(count)] or None


PASS = RulePass("duplicates", [duplicate], "Merge common subexpressions and equal constants")
