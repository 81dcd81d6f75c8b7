"""Slices that need no copy, or that spare work before them."""

from __future__ import annotations

from typing import NamedTuple

from tfhost.graph import Node, Ref
from tfhost.ops.fused.host import DENSE
from tfhost.rewrite import Replacement, Site, op, rule


class Range(NamedTuple):
    """As in Python's `begin:end`, along one axis."""

    axis: int
    begin: int | None
    end: int | None


def single_range(site: Site, node: Node) -> Range | None:
    """What a StridedSlice keeps, if it cuts just one axis, at constant places and with step 1."""
    attrs = node.attrs
    if node.op != "StridedSlice" or attrs["new_axis_mask"] or attrs["shrink_axis_mask"]:
        return None
    rank = site.static(node.inputs[0]).rank
    begins, ends, strides = (site.value(ref) for ref in node.inputs[1:])
    if rank is None or begins is None or ends is None or strides is None:
        return None
    if not (begins.shape == ends.shape == strides.shape == (begins.size,) and (strides == 1).all()):
        return None
    cuts, skipped = [], 0
    for i in range(begins.size):
        begin = None if attrs["begin_mask"] >> i & 1 else int(begins[i]) or None
        end = None if attrs["end_mask"] >> i & 1 else int(ends[i])
        if attrs["ellipsis_mask"] >> i & 1:
            skipped = rank - begins.size
        elif (begin, end) != (None, None):
            cuts.append(Range(i + skipped, begin, end))
    return cuts[0] if len(cuts) == 1 and 0 <= cuts[0].axis < rank else None


def joined_axis(site: Site, node: Node) -> int | None:
    """The axis of a ConcatV2, counted from the start."""
    if node.op != "ConcatV2":
        return None
    rank, axis = site.static(node.output()).rank, site.value(node.inputs[-1])
    return int(axis.item()) % rank if rank and axis is not None and axis.size == 1 else None


def _piece(site: Site, ref: Ref, cut: Range) -> Ref | None:
    """The one of two joined tensors that the cut gives back."""
    node = site.producer(ref)
    if node is None or len(node.inputs) != 3 or joined_axis(site, node) != cut.axis:
        return None
    first, last, _ = node.inputs
    if not (length := site.static(last).dim(cut.axis)):
        return None
    return {Range(cut.axis, None, -length): first, Range(cut.axis, -length, None): last}.get(cut)


@rule(op("StridedSlice"))
def piece_of_joined(site: Site) -> Replacement:
    """A decoder joins the new position to its cache, and cuts them apart again for the update.

    Without those copies, XlaDynamicUpdateSlice gets the cache itself, and writes in place.
    """
    source = site.producer(site.root.inputs[0])
    if source is None or source.op not in ("ConcatV2", "Pack"):
        return None
    if not (cut := single_range(site, site.root)):
        return None
    if source.op == "ConcatV2":
        return _piece(site, source.output(), cut)
    if source.attrs["axis"] != 0 or cut.axis == 0:
        return None
    inner = cut._replace(axis=cut.axis - 1)
    pieces = [piece for ref in source.inputs if (piece := _piece(site, ref, inner))]
    if len(pieces) < len(source.inputs):
        return None
    stack = site.producer(pieces[0])
    count = stack.attrs["num"] if stack and stack.op == "Unpack" and not stack.attrs["axis"] else 0
    if stack and pieces == [stack.output(port) for port in range(count)]:
        return stack.inputs[0]
    return site.emit_like(source, pieces)


@rule(op("StridedSlice", op(DENSE, "x", name="layer"), "begin", "_", "_"))
def rows_of_dense(site: Site, x: Ref, layer: Node, begin: Ref) -> Replacement:
    """A language model computes logits for each position of its prompt, and keeps the last."""
    attrs, rank = site.root.attrs, site.static(x).rank
    count = (site.static(begin).full_shape or (None,))[0]
    if rank is None or count is None or attrs["ellipsis_mask"] or attrs["new_axis_mask"]:
        return None
    leading = rank - layer.attrs["axes"]
    if count > leading:
        # `logits[:, -1, :]` names the channels too. The same axis of x is then kept whole.
        strides = site.value(site.root.inputs[3])
        whole = (
            attrs["begin_mask"] & attrs["end_mask"] & ~attrs["shrink_axis_mask"]
        ) >> leading & 1
        if count > leading + 1 or not whole or strides is None or strides[leading] != 1:
            return None
    return site.emit_like(layer, [site.emit_like(site.root, [x, *site.root.inputs[1:]])])
