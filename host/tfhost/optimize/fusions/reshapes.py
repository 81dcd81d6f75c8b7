"""Proves that a Reshape undoes an earlier flattening, even where sizes are unknown."""

from __future__ import annotations

from tfhost.graph import Ref
from tfhost.rewrite import Site

# A size that is known, the size of some tensor along an axis, or None.
_Size = int | tuple[Ref, int] | None

_MAX_DEPTH = 6


def restores_leading_dims(site: Site, x: Ref, sizes: Ref) -> bool:
    """Whether the root, a Reshape of flattened rows, gives back x's leading dimensions.

    The caller checks the last axis.
    """
    before, after = site.static(x).shape, site.static(site.root.output()).shape
    if not before or not after or len(before) != len(after):
        return False
    # With the same number of elements, a single unknown size must be equal too.
    if before[:-1] == after[:-1] and before[:-1].count(None) <= 1 and 0 not in before:
        return True
    return _elements(site, sizes, _MAX_DEPTH)[:-1] == _shape(site, x)[:-1]


def _shape(site: Site, ref: Ref) -> list[_Size]:
    shape = site.static(ref).shape or ()
    return [(ref, axis) if size is None else size for axis, size in enumerate(shape)]


def _elements(site: Site, ref: Ref, depth: int) -> list[_Size]:
    """The elements of a shape vector, as far as known. Empty if its length is unknown."""
    known: list[_Size] = list(site.static(ref).as_ints() or ())
    node = site.producer(ref)
    if None not in known or node is None or depth == 0:
        return known
    if node.op == "Shape":
        return _shape(site, node.inputs[0])
    if node.op not in ("ConcatV2", "GatherV2", "Pack", "StridedSlice") or len(node.inputs) > 8:
        return known
    first, *rest = (_elements(site, each, depth - 1) for each in node.inputs)
    found: list[_Size] = []
    if node.op == "Pack" and site.static(ref).rank == 1:
        found = [size for part in (first, *rest) for size in part]
    elif site.static(node.inputs[0]).rank != 1:
        return known
    elif node.op == "ConcatV2":
        found = [size for part in (first, *rest[:-1]) for size in part]
    elif node.op == "GatherV2" or node.attrs.get("shrink_axis_mask") == 1:
        found = [first[i] for i in rest[0] if isinstance(i, int) and -len(first) <= i < len(first)]
        if node.attrs.get("ellipsis_mask") or node.attrs.get("new_axis_mask"):
            return known
    return found if len(found) == len(known) else known
