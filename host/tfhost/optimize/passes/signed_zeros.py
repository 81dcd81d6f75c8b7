"""Finds where -0.0 may stand for 0.0 without any result changing.

The two are equal, but `1 / x`, `atan2` and a few other ops tell them apart.
"""

from __future__ import annotations

from tfhost.graph import Node, traits
from tfhost.rewrite.body import Body

# Their results are the same for either zero. For a sum of products, the sign of a zero result
# depends on the order of summation anyway.
_IGNORES_SIGN = frozenset(
    {"Abs", "Square", "SquaredDifference", "Exp", "Cos", "Cosh", "Sigmoid", "Softplus", "Erfc"}
    | {"Softmax", "LogSoftmax", "Log", "Shape", "ShapeN", "Size", "Rank", "ZerosLike", "OnesLike"}
    | {"Equal", "NotEqual", "Less", "LessEqual", "Greater", "GreaterEqual", "ArgMax", "ArgMin"}
    | {"MatMul", "BatchMatMul", "BatchMatMulV2", "Conv2D", "Conv3D", "DepthwiseConv2dNative"}
    | {"Conv2DBackpropInput"}
)
# At most the sign of a zero result changes. Any other op may depend on the sign.
_PASSES_SIGN_ON = traits.DATAFLOW | frozenset(
    {"Add", "AddV2", "AddN", "BiasAdd", "Sub", "Mul", "Neg", "Maximum", "Minimum", "Sqrt", "Erf"}
    | {"Relu", "Relu6", "LeakyRelu", "Elu", "Selu", "Tanh", "Sin", "Sum", "Mean", "Max", "Min"}
    | {"MaxPool", "AvgPool", "FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3", "Einsum"}
    | {"Identity", "IdentityN", "StopGradient", "Reshape", "Squeeze", "ExpandDims", "Transpose"}
    | {"ConcatV2", "Pack", "Unpack", "Split", "SplitV", "Slice", "StridedSlice", "Pad", "Tile"}
    | {"GatherV2", "Select", "SelectV2", "Cast", "ResizeBilinear", "ResizeNearestNeighbor"}
)


def nodes_insensitive_to_zero_sign(body: Body) -> set[str]:
    nodes = body.snapshot()
    # A function's results count as sensitive, since its callers are unknown here.
    results = [body.resolve(ref) for ref in body.results] if body.is_function else []
    pending = [ref.node for ref in results if ref]
    for node in nodes.values():
        if _is_complex(node) or not (node.op in _IGNORES_SIGN or node.op in _PASSES_SIGN_ON):
            pending.extend(ref.node for ref in node.inputs[node.op == "RealDiv" :])
    seen = set()
    while pending:
        node = nodes[pending.pop()]
        if node.name not in seen:
            seen.add(node.name)
            if node.op not in _IGNORES_SIGN and not _adds_nonzero_constant(body, node):
                pending.extend(ref.node for ref in node.inputs)
    return nodes.keys() - seen


def _is_complex(node: Node) -> bool:
    return getattr(node.attrs.get("T"), "is_complex", False)


def _adds_nonzero_constant(body: Body, node: Node) -> bool:
    if node.op not in ("Add", "AddV2", "Sub", "BiasAdd") or _is_complex(node):
        return False
    values = [body.value(ref) for ref in node.inputs]
    return any(value is not None and value.all() for value in values)
