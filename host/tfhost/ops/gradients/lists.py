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
