"""Moves the channels last, and keeps them there from one convolution to the next.

An NCHW op becomes an NHWC one between two transposes, which is also how converters from PyTorch
write it. The second transpose then sinks through the ops that follow until it cancels a first one.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tfhost.graph import Node, Ref, dtypes, traits
from tfhost.graph.catalog import find_signature
from tfhost.graph.dtypes import Array
from tfhost.optimize.affine import WITH_DATA_FORMAT
from tfhost.rewrite import Replacement, Site, constant, op, rule

_FORMATS = {"NCHW": "NHWC", "NCDHW": "NDHWC"}
_TRANSPOSED = ("Conv2DBackpropInput", "Conv3DBackpropInputV2")
_WINDOWS = {
    *("Conv2D", "Conv3D", "DepthwiseConv2dNative", *_TRANSPOSED),
    *("MaxPool", "MaxPool3D", "AvgPool", "AvgPool3D"),
}
_ELEMENTWISE = {*traits.ELEMENTWISE, "AddN", "Erfc", "Identity", "Pow", "Reciprocal"} - {"Select"}


def is_needed(nodes: Sequence[Node]) -> bool:
    windows = [node for node in nodes if node.op in _WINDOWS]
    return any(node.attrs.get("data_format") in _FORMATS for node in windows) or (
        bool(windows) and any(node.op == "Transpose" for node in nodes)
    )


def _to_first(rank: int) -> list[int]:
    return [0, rank - 1, *range(1, rank - 1)]


def _to_last(rank: int) -> list[int]:
    return [0, *range(2, rank), 1]


def _ints(site: Site, values: Array | Sequence[int] | int) -> Ref:
    return site.constant(np.array(values, np.int32))


def _transposed(site: Site, x: Ref, axes: Sequence[int], dtype: dtypes.DType) -> Ref:
    return site.emit("Transpose", [x, _ints(site, axes)], T=dtype, Tperm=dtypes.int32)


def _picked(site: Site, vector: Ref, order: Sequence[int], dtype: dtypes.DType) -> Ref:
    types = {"Tparams": dtype, "Tindices": dtypes.int32, "Taxis": dtypes.int32}
    return site.emit("GatherV2", [vector, _ints(site, order), _ints(site, 0)], **types)


def _output_types(node: Node) -> list[dtypes.DType]:
    signature = find_signature(node.op)
    assert signature
    return signature.output_dtypes(node.attrs)


@rule(op((*_WINDOWS, *WITH_DATA_FORMAT, "DepthToSpace", "SpaceToDepth")))
def data_format(site: Site) -> Replacement:
    root, attrs, inputs = site.root, site.root.attrs, list(site.root.inputs)
    if attrs.get("data_format") not in _FORMATS or attrs.get("T") is not dtypes.float32:
        return None
    position = 2 if root.op in _TRANSPOSED else 0
    rank = len(attrs["data_format"]) if root.op != "BiasAdd" else site.static(inputs[0]).rank
    if rank is None or rank < 3:
        return None
    order, changes = _to_last(rank), {}
    for name, each in ("strides", 1), ("dilations", 1), ("ksize", 1), ("explicit_paddings", 2):
        if values := attrs.get(name):
            if len(values) != each * rank:
                return None
            changes[name] = tuple(np.reshape(values, (rank, each))[order].ravel().tolist())
    if root.op in _TRANSPOSED:
        sizes = site.static(inputs[0])
        if sizes.dtype and sizes.shape == (rank,):
            inputs[0] = _picked(site, inputs[0], order, sizes.dtype)
        elif sizes.shape != (2,):
            return None
    inputs[position] = _transposed(site, inputs[position], order, dtypes.float32)
    result = site.emit_like(root, inputs, data_format=_FORMATS[attrs["data_format"]], **changes)
    others = [Ref(result.node, port) for port in range(1, len(_output_types(root)))]
    return [_transposed(site, result, _to_first(rank), dtypes.float32), *others]


def _source(site: Site, ref: Ref) -> tuple[Ref, int] | None:
    """The tensor and its rank, if `ref` is that tensor with the channels moved first."""
    node = site.producer(ref)
    axes = site.value(node.inputs[1]) if node and node.op == "Transpose" else None
    if node is None or axes is None or axes.size < 3 or axes.tolist() != _to_first(axes.size):
        return None
    return node.inputs[0], axes.size


def _all_last(site: Site, refs: Sequence[Ref]) -> tuple[list[Ref], int] | None:
    """Operands that broadcast, with their channels last, if one of them had those moved first."""
    sources = [_source(site, ref) for ref in refs]
    if not (rank := max((source[1] for source in sources if source), default=0)):
        return None
    moved = []
    for ref, source in zip(refs, sources, strict=True):
        known, value = site.static(ref), site.value(ref)
        if source and source[1] == rank:
            moved.append(source[0])
        elif known.rank == 0:
            moved.append(ref)
        elif value is not None and value.ndim <= rank:
            whole = value.reshape((1,) * (rank - value.ndim) + value.shape)
            moved.append(site.constant(np.moveaxis(whole, 1, -1).copy(), known.dtype))
        elif known.rank == rank and known.dtype:
            moved.append(_transposed(site, ref, _to_last(rank), known.dtype))
        else:
            return None
    return moved, rank


def _sunk(site: Site, inputs: Sequence[Ref], axes: Sequence[int]) -> list[Ref]:
    """The root on other inputs, with each output transposed."""
    name = site.emit_like(site.root, inputs).node
    types = enumerate(_output_types(site.root))
    return [_transposed(site, Ref(name, port), axes, dtype) for port, dtype in types]


def _moved_axes(axes: Array, rank: int) -> Array | None:
    is_valid = ((-rank <= axes) & (axes < rank)).all()
    return np.array(_to_first(rank), axes.dtype)[axes] if is_valid else None


@rule(op(_ELEMENTWISE))
def through_elementwise(site: Site) -> Replacement:
    found = _all_last(site, site.root.inputs)
    return found and _sunk(site, found[0], _to_first(found[1]))


@rule(op(("ConcatV2", "Split", "SplitV")))
def through_concat_or_split(site: Site) -> Replacement:
    inputs = list(site.root.inputs)
    at = 0 if site.root.op == "Split" else -1
    data = {"ConcatV2": slice(-1), "Split": slice(1, 2), "SplitV": slice(1)}[site.root.op]
    axis = site.value(inputs[at])
    if axis is None or not (found := _all_last(site, inputs[data])):
        return None
    rank = found[1]
    if any(site.static(ref).rank != rank for ref in inputs[data]):
        return None
    if (moved := _moved_axes(axis, rank)) is None:
        return None
    inputs[data], inputs[at] = found[0], site.constant(moved)
    return _sunk(site, inputs, _to_first(rank))


@rule(
    op(("Pad", "MirrorPad"), "x", constant("amounts")),
    op("PadV2", "x", constant("amounts"), "_"),
)
def through_pad(site: Site, x: Ref, amounts: Array) -> Replacement:
    if not (source := _source(site, x)) or amounts.shape != (source[1], 2):
        return None
    moved = site.constant(amounts[_to_last(source[1])])
    return _sunk(site, [source[0], moved, *site.root.inputs[2:]], _to_first(source[1]))


@rule(op(("Mean", "Sum", "Max", "Min"), "x", constant("axes")))
def through_reduction(site: Site, x: Ref, axes: Array) -> Replacement:
    if not (source := _source(site, x)) or (moved := _moved_axes(axes, source[1])) is None:
        return None
    dropped = () if site.root.attrs["keep_dims"] else moved.ravel()
    kept = [axis for axis in _to_first(source[1]) if axis not in dropped]
    return _sunk(site, [source[0], site.constant(moved)], [sorted(kept).index(a) for a in kept])


@rule(op("Shape", "x"))
def through_shape(site: Site, x: Ref) -> Replacement:
    if not (source := _source(site, x)):
        return None
    shape = site.emit_like(site.root, source[:1])
    return _picked(site, shape, _to_first(source[1]), site.root.attrs["out_type"])


RULES = (
    data_format,
    through_elementwise,
    through_concat_or_split,
    through_pad,
    through_reduction,
    through_shape,
)
