"""Tuples, lists and dicts of tensors, taken apart and put together again."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Any


def _keys(mapping: Mapping[Any, Any]) -> list[Any]:
    """In an order that does not depend on how the mapping was built."""
    return sorted(mapping, key=str)


def flatten(structure: Any) -> list[Any]:
    if isinstance(structure, Mapping):
        structure = [structure[key] for key in _keys(structure)]
    if isinstance(structure, list | tuple):
        return [leaf for item in structure for leaf in flatten(item)]
    return [structure]


def map_leaves(change: Callable[[Any], Any], structure: Any) -> Any:
    """Visits the leaves in the order of `flatten`."""
    if isinstance(structure, Mapping):
        changed = {key: map_leaves(change, structure[key]) for key in _keys(structure)}
        return {key: changed[key] for key in structure}
    if not isinstance(structure, list | tuple):
        return change(structure)
    items = [map_leaves(change, item) for item in structure]
    if hasattr(structure, "_make"):
        return structure._make(items)
    return items if isinstance(structure, list) else tuple(items)


def pack(like: Any, leaves: Iterable[Any]) -> Any:
    remaining = iter(leaves)
    return map_leaves(lambda _: next(remaining), like)


def outline(structure: Any, describe: Callable[[Any], Hashable] = lambda _: None) -> Hashable:
    """Equal for two structures that nest alike and whose leaves are described alike."""
    if isinstance(structure, Mapping):
        return "dict", *[(key, outline(structure[key], describe)) for key in _keys(structure)]
    if isinstance(structure, list | tuple):
        fields = getattr(structure, "_fields", "sequence")
        return fields, *[outline(item, describe) for item in structure]
    return describe(structure)
