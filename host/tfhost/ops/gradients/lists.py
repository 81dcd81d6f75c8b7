"""Gradients of the tensor lists that recurrent layers loop over.

The gradient of a list is an ordinary tensor, with a row for each of its items.
"""

from __future__ import annotations

from tfhost.ops.gradients.registry import Applied, Emitter, Tensor, gradient


@gradient("TensorListFromTensor", "TensorListStack")
def stacked(ops: Emitter, op: Applied, g: Tensor) -> Tensor:
    return g


@gradient("TensorListGetItem")
def get_item(ops: Emitter, op: Applied, g: Tensor) -> Tensor:
    handle, index, _ = op.inputs
    return ops.UnsortedSegmentSum(g, index, ops.TensorListLength(handle))


@gradient("TensorListSetItem")
def set_item(ops: Emitter, op: Applied, g: Tensor) -> list[Tensor]:
    handle, index, _ = op.inputs
    row = g[index]
    rest = ops.TensorScatterUpdate(g, [[index]], ops.ZerosLike(row)[None])
    return [rest[: ops.TensorListLength(handle)], None, row]


@gradient("TensorListGather")
def gather(ops: Emitter, op: Applied, g: Tensor) -> Tensor:
    handle, indices, _ = op.inputs
    return ops.UnsortedSegmentSum(g, indices, ops.TensorListLength(handle))


@gradient("TensorListScatter", "TensorListScatterV2")
def scatter(ops: Emitter, op: Applied, g: Tensor) -> Tensor:
    return ops.GatherV2(g, op.inputs[1], 0)


@gradient("TensorListScatterIntoExistingList")
def scatter_into(ops: Emitter, op: Applied, g: Tensor) -> list[Tensor]:
    handle, _, indices = op.inputs
    rows = ops.GatherV2(g, indices, 0)
    rest = ops.TensorScatterUpdate(g, indices[:, None], ops.ZerosLike(rows))
    return [rest[: ops.TensorListLength(handle)], rows]
