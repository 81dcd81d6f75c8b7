"""Computes a float16 or bfloat16 network in float32, without rounding between its ops.

Each op becomes a float32 one followed by a cast, and the next op reads from before that cast. What
is fetched, compared or stored is therefore still rounded, and so is the result of two casts that
the graph itself puts in a row.
"""

from __future__ import annotations

from collections.abc import Sequence

from tfhost.graph import Node, Ref, dtypes, traits
from tfhost.graph.catalog import find_signature
from tfhost.rewrite import Replacement, Site, op, rule

_NARROW = (dtypes.float16, dtypes.bfloat16)
# Marks the casts that are added here.
_ADDED = "_narrows_result"

_PRODUCTS = {
    *("Conv2D", "Conv3D", "Conv2DBackpropInput", "Conv3DBackpropInputV2", "DepthwiseConv2dNative"),
    *("MatMul", "BatchMatMul", "BatchMatMulV2", "Einsum"),
}
_COMPUTING = {
    *_PRODUCTS,
    *(traits.ELEMENTWISE - traits.DISCONTINUOUS - {"Cast", "Select", "SelectV2"}),
    *("AddN", "BiasAdd", "Erfc", "Pow", "Reciprocal", "Softmax", "LogSoftmax", "Sum", "Mean"),
    *("FusedBatchNormV2", "FusedBatchNormV3", "AvgPool", "AvgPool3D", "MaxPool", "MaxPool3D"),
    *("ResizeBilinear", "ResizeBicubic", "Max", "Min"),
}
# These follow a widened op, but are cheaper left narrow otherwise, as in a table of embeddings.
_MOVING = {
    *traits.RESHAPES,
    *("Identity", "StopGradient", "Shape", "Size", "Transpose", "Select", "SelectV2"),
    *("ConcatV2", "Pack", "Unpack", "Split", "SplitV", "Slice", "StridedSlice", "GatherV2"),
    *("Pad", "PadV2", "MirrorPad", "Tile", "BroadcastTo", "ReverseV2", "ResizeNearestNeighbor"),
    *("DepthToSpace", "SpaceToDepth", "SpaceToBatchND", "BatchToSpaceND"),
}
_TYPE_ATTRS = ("T", "Tparams")


def is_needed(nodes: Sequence[Node]) -> bool:
    return any(node.op in _PRODUCTS and node.attrs.get("T") in _NARROW for node in nodes)


def _narrowing(site: Site, ref: Ref) -> Node | None:
    """The cast from float32 that gives this tensor."""
    node = site.producer(ref)
    if node is None or node.op != "Cast" or node.attrs.get("Truncate"):
        return None
    return node if node.attrs["SrcT"] is dtypes.float32 and node.attrs["DstT"] in _NARROW else None


def _is_widened_result(site: Site, ref: Ref) -> bool:
    return (cast := _narrowing(site, ref)) is not None and _ADDED in cast.attrs


@rule(op(_COMPUTING | _MOVING))
def widen(site: Site) -> Replacement:
    root, signature = site.root, find_signature(site.root.op)
    key = next((key for key in _TYPE_ATTRS if root.attrs.get(key) in _NARROW), None)
    if key is None or signature is None:
        return None
    if root.op in _MOVING and not any(_is_widened_result(site, ref) for ref in root.inputs):
        return None
    narrow = root.attrs[key]

    def wide(ref: Ref) -> Ref:
        cast = _narrowing(site, ref)
        return cast.inputs[0] if cast else site.emit("Cast", [ref], SrcT=narrow, DstT="float32")

    def rounded(ref: Ref) -> Ref:
        return site.emit("Cast", [ref], SrcT="float32", DstT=narrow, **{_ADDED: True})

    typed = zip(root.inputs, signature.input_dtypes(root.attrs), strict=True)
    inputs = [wide(ref) if dtype is narrow else ref for ref, dtype in typed]
    name = site.emit_like(root, inputs, **{key: dtypes.float32}).node
    return [
        rounded(Ref(name, port)) if dtype is narrow else Ref(name, port)
        for port, dtype in enumerate(signature.output_dtypes(root.attrs))
    ]


@rule(op("Cast", op("Cast", "x", name="first", shared=True)))
def cast_back(site: Site, x: Ref, first: Node) -> Replacement:
    return x if _ADDED in first.attrs and site.root.attrs["DstT"] is dtypes.float32 else None


RULES = (widen, cast_back)
