"""Gradients of the ops that move elements about."""

from __future__ import annotations

from tfhost.ops.gradients.helpers import (
    as_int32,
    reshaped_like,
    unbroadcast,
    zeros_for_missing,
)
from tfhost.ops.gradients.registry import Applied, Emitter, Tensor, gradient


@gradient(
    *("Identity", "IdentityN", "Snapshot", "DeepCopy", "PlaceholderWithDefault", "EnsureShape"),
    *("CheckNumerics", "CheckNumericsV2", "ReadVariableOp"),
)
def identity(ops: Emitter, op: Applied, *gradients: Tensor) -> tuple[Tensor, ...]:
    return gradients


@gradient("Reshape", "ExpandDims", "Squeeze")
def reshape(ops: Emitter, op: Applied, g: Tensor) -> Tensor:
    return reshaped_like(ops, g, op.inputs[0])


@gradient("BroadcastTo")
def broadcast_to(ops: Emitter, op: Applied, g: Tensor) -> Tensor:
    return unbroadcast(ops, g, op.inputs[0])


@gradient("Fill")
def fill(ops: Emitter, op: Applied, g: Tensor) -> list[Tensor]:
    return [None, unbroadcast(ops, g, op.inputs[1])]


@gradient("Transpose", "ConjugateTranspose")
def transpose(ops: Emitter, op: Applied, g: Tensor) -> Tensor:
    order = as_int32(ops, op.inputs[1]) % ops.Rank(g)
    return getattr(ops, op.type)(g, ops.InvertPermutation(order))


def _parts(ops: Emitter, g: Tensor, values: list[Tensor], axis: Tensor) -> list[Tensor]:
    axis = as_int32(ops, axis)
    sizes = [ops.Shape(value)[axis] for value in values]
    return list(ops.SplitV(g, sizes, axis, num_split=len(values)))


@gradient("ConcatV2")
def concat(ops: Emitter, op: Applied, g: Tensor) -> list[Tensor]:
    *values, axis = op.inputs
    return _parts(ops, g, values, axis)


@gradient("Concat")
def concat_v1(ops: Emitter, op: Applied, g: Tensor) -> list[Tensor]:
    axis, *values = op.inputs
    return [None, *_parts(ops, g, values, axis)]


def _joined(ops: Emitter, op: Applied, gradients: tuple[Tensor, ...], axis: Tensor) -> Tensor:
    parts = zeros_for_missing(ops, gradients, op.outputs)
    return ops.ConcatV2(parts, axis) if len(parts) > 1 else parts[0]


@gradient("Split")
def split(ops: Emitter, op: Applied, *gradients: Tensor) -> list[Tensor]:
    return [None, _joined(ops, op, gradients, op.inputs[0])]


@gradient("SplitV")
def split_v(ops: Emitter, op: Applied, *gradients: Tensor) -> Tensor:
    return _joined(ops, op, gradients, op.inputs[2])


@gradient("Pack")
def pack(ops: Emitter, op: Applied, g: Tensor) -> Tensor:
    return ops.Unpack(g, num=len(op.inputs), axis=op.attrs["axis"])


@gradient("Unpack")
def unpack(ops: Emitter, op: Applied, *gradients: Tensor) -> Tensor:
    return ops.Pack(zeros_for_missing(ops, gradients, op.outputs), axis=op.attrs["axis"])


@gradient("Tile")
def tile(ops: Emitter, op: Applied, g: Tensor) -> Tensor:
    x, multiples = op.inputs
    split = ops.Reshape(ops.Pack([as_int32(ops, multiples), ops.Shape(x)], axis=1), [-1])
    return ops.Sum(ops.Reshape(g, split), ops.Range(0, ops.Size(split), 2))


@gradient("Slice")
def slice_(ops: Emitter, op: Applied, g: Tensor) -> Tensor:
    before = as_int32(ops, op.inputs[1])
    after = ops.Shape(op.inputs[0]) - ops.Shape(g) - before
    return ops.Pad(g, ops.Pack([before, after], axis=1))


@gradient("Pad", "PadV2")
def pad(ops: Emitter, op: Applied, g: Tensor) -> list[Tensor]:
    x, paddings = op.inputs[:2]
    return op.each(
        lambda: ops.Slice(g, as_int32(ops, paddings[:, 0]), ops.Shape(x)),
        None,
        lambda: unbroadcast(ops, g * ops.PadV2(ops.ZerosLike(x), paddings, 1), op.inputs[2]),
    )


@gradient("StridedSlice")
def strided_slice(ops: Emitter, op: Applied, g: Tensor) -> Tensor:
    x, *bounds = op.inputs
    shape = ops.Shape(x, out_type=bounds[0].dtype)
    return ops.StridedSliceGrad(shape, *bounds, g, **op.settings())


@gradient("StridedSliceGrad")
def strided_slice_grad(ops: Emitter, op: Applied, g: Tensor) -> list[Tensor]:
    return [None, None, None, None, ops.StridedSlice(g, *op.inputs[1:4], **op.settings())]


@gradient("TensorStridedSliceUpdate")
def strided_slice_update(ops: Emitter, op: Applied, g: Tensor) -> list[Tensor]:
    _, *bounds, value = op.inputs
    window = ops.StridedSlice(g, *bounds, **op.settings())
    rest = ops.TensorStridedSliceUpdate(g, *bounds, ops.ZerosLike(window), **op.settings())
    return [rest, None, None, None, unbroadcast(ops, window, value)]


# Linear ops whose adjoint is another op with the same further inputs and attributes.
_ADJOINT_PAIRS = [
    ("SpaceToDepth", "DepthToSpace"),
    ("SpaceToBatch", "BatchToSpace"),
    ("SpaceToBatchND", "BatchToSpaceND"),
    ("MirrorPad", "MirrorPadGrad"),
    ("Diag", "DiagPart"),
    *((name, name) for name in ("Reverse", "ReverseV2", "ReverseSequence", "MatrixBandPart")),
]
_ADJOINTS = dict(_ADJOINT_PAIRS) | {second: first for first, second in _ADJOINT_PAIRS}


@gradient(*_ADJOINTS)
def adjoint(ops: Emitter, op: Applied, g: Tensor) -> Tensor:
    return getattr(ops, _ADJOINTS[op.type])(g, *op.inputs[1:], **op.settings())


@gradient("Roll")
def roll(ops: Emitter, op: Applied, g: Tensor) -> Tensor:
    return ops.Roll(g, -op.inputs[1], op.inputs[2])


def _band(op: Applied, position: int) -> tuple[Tensor, str]:
    """The diagonals and their alignment, for any version of a MatrixDiag op."""
    k = op.inputs[position] if len(op.inputs) > position else 0
    return k, op.attrs.get("align", "LEFT_LEFT")


def _of_padding(ops: Emitter, op: Applied, g: Tensor) -> Tensor:
    x, *others, padding = op.inputs
    where = getattr(ops, op.type)(ops.ZerosLike(x), *others, 1, **op.settings())
    return unbroadcast(ops, g * where, padding)


@gradient("MatrixDiag", "MatrixDiagV2", "MatrixDiagV3")
def matrix_diag(ops: Emitter, op: Applied, g: Tensor) -> list[Tensor]:
    k, align = _band(op, 1)
    of_diagonal = ops.MatrixDiagPartV3(g, k, 0, align=align)
    return op.each(lambda: of_diagonal, None, None, None, lambda: _of_padding(ops, op, g))


@gradient("MatrixDiagPart", "MatrixDiagPartV2", "MatrixDiagPartV3")
def matrix_diag_part(ops: Emitter, op: Applied, g: Tensor) -> list[Tensor]:
    k, align = _band(op, 1)
    of_matrix = ops.MatrixSetDiagV3(ops.ZerosLike(op.inputs[0]), g, k, align=align)
    return op.each(lambda: of_matrix, None, lambda: _of_padding(ops, op, g))


@gradient("MatrixSetDiag", "MatrixSetDiagV2", "MatrixSetDiagV3")
def matrix_set_diag(ops: Emitter, op: Applied, g: Tensor) -> list[Tensor]:
    k, align = _band(op, 2)
    return op.each(
        lambda: ops.MatrixSetDiagV3(g, ops.ZerosLike(op.inputs[1]), k, align=align),
        lambda: ops.MatrixDiagPartV3(g, k, 0, align=align),
    )


def _scattered(
    ops: Emitter, g: Tensor, shape: Tensor, indices: Tensor, axis: Tensor, batch_dims: Tensor
) -> Tensor:
    """The adjoint of a gather, on the parameters seen as [batch, outer, axis, inner]."""
    parts = shape[:batch_dims], shape[batch_dims:axis], shape[axis:][:1], shape[axis:][1:]
    batch, outer, size, inner = (ops.Prod(part, 0) for part in parts)
    picks = ops.Prod(ops.Shape(indices)[batch_dims:], 0)
    rows = ops.Transpose(ops.Reshape(g, [batch, outer, picks, inner]), [0, 2, 1, 3])
    ids = (
        ops.Reshape(as_int32(ops, indices), [batch, picks]) + ops.Range(0, batch, 1)[:, None] * size
    )
    sums = ops.Reshape(ops.UnsortedSegmentSum(rows, ids, batch * size), [batch, size, outer, inner])
    return ops.Reshape(ops.Transpose(sums, [0, 2, 1, 3]), shape)


def _batch_dims(ops: Emitter, op: Applied) -> Tensor:
    count = op.attrs.get("batch_dims", 0)
    return count if count >= 0 else ops.Rank(op.inputs[1]) + count


@gradient("Gather", "GatherV2")
def gather(ops: Emitter, op: Applied, g: Tensor) -> Tensor:
    params, indices, *axis = op.inputs
    return _scattered(
        ops, g, ops.Shape(params), indices, axis[0] if axis else 0, _batch_dims(ops, op)
    )


@gradient("ResourceGather")
def resource_gather(ops: Emitter, op: Applied, g: Tensor) -> Tensor:
    (handle, indices), batch_dims = op.inputs, _batch_dims(ops, op)
    return _scattered(ops, g, ops.VariableShape(handle), indices, batch_dims, batch_dims)


@gradient("TopK", "TopKV2")
def top_k(ops: Emitter, op: Applied, g: Tensor, _: Tensor) -> Tensor:
    x = op.inputs[0]
    last = ops.Rank(x) - 1
    return _scattered(ops, g, ops.Shape(x), op.outputs[1], last, last)


@gradient("ExtractImagePatches", "ExtractVolumePatches")
def patches(ops: Emitter, op: Applied, g: Tensor) -> Tensor:
    """Runs the op on element indices to find each output's source. Padding gets -1."""
    x = op.inputs[0]
    size = ops.Size(x)
    numbers = reshaped_like(ops, ops.Range(1, size + 1, 1), x)
    origins = getattr(ops, op.type)(numbers, **op.settings()) - 1
    return reshaped_like(ops, ops.UnsortedSegmentSum(g, origins, size), x)


@gradient("GatherNd")
def gather_nd(ops: Emitter, op: Applied, g: Tensor) -> Tensor:
    params, indices = op.inputs
    return ops.ScatterNd(indices, g, ops.Shape(params, out_type=indices.dtype), **op.settings())


@gradient("ScatterNd")
def scatter_nd(ops: Emitter, op: Applied, g: Tensor) -> list[Tensor]:
    return [None, ops.GatherNd(g, op.inputs[0], **op.settings())]


@gradient("TensorScatterAdd", "TensorScatterSub", "TensorScatterUpdate")
def tensor_scatter(ops: Emitter, op: Applied, g: Tensor) -> list[Tensor]:
    indices = op.inputs[1]
    picked = ops.GatherNd(g, indices, **op.settings())
    if op.type == "TensorScatterUpdate":
        g = ops.TensorScatterUpdate(g, indices, ops.ZerosLike(picked), **op.settings())
    return [g, None, -picked if op.type == "TensorScatterSub" else picked]


@gradient("DynamicPartition")
def dynamic_partition(ops: Emitter, op: Applied, *gradients: Tensor) -> Tensor:
    data, partitions = op.inputs
    places = reshaped_like(ops, ops.Range(0, ops.Size(partitions), 1), partitions)
    origins = ops.DynamicPartition(places, partitions, **op.settings())
    stitched = ops.DynamicStitch(origins, zeros_for_missing(ops, gradients, op.outputs))
    return reshaped_like(ops, stitched, data)


@gradient("DynamicStitch", "ParallelDynamicStitch")
def dynamic_stitch(ops: Emitter, op: Applied, g: Tensor) -> list[Tensor]:
    count = op.attrs["N"]
    return [None] * count + [ops.GatherV2(g, indices, 0) for indices in op.inputs[:count]]
