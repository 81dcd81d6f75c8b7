"""The one path that every op and function call takes."""

from __future__ import annotations

from collections.abc import Sequence

from tfhost.eager.core.context import context
from tfhost.eager.core.devices import HOST, Device, Handle
from tfhost.eager.core.operations import Operation, Primitive
from tfhost.eager.core.recording import record
from tfhost.eager.core.tensor import Tensor
from tfhost.errors import InternalError, InvalidArgumentError
from tfhost.graph import dtypes
from tfhost.graph.dtypes import DType


def apply(operation: Primitive, inputs: Sequence[Tensor]) -> list[Tensor]:
    """Traces or runs an op, and shows it to the recording tapes."""
    trace = context.trace
    outputs = trace.add(operation, inputs) if trace else execute(operation, inputs)
    if context.tapes:
        record(inputs, outputs, operation.node)
    return outputs


def execute(operation: Operation, inputs: Sequence[Tensor]) -> list[Tensor]:
    """Runs an operation on the device where it belongs."""
    if context.device is None and context.queue is None:
        values = [tensor._handle for tensor in inputs if tensor._device is HOST]
        if len(values) == len(inputs):
            return list(map(Tensor, operation.run(values), operation.output_dtypes))
    return execute_on(_place(inputs), operation, inputs)


def _place(inputs: Sequence[Tensor]) -> Device:
    """The device of its variables, else that of `tfhost.device`, else that of a remote input."""
    choices = [tensor._concrete_device() for tensor in inputs if tensor.dtype is dtypes.resource]
    if context.device:
        choices.append(context.device)
    choices += [
        tensor._concrete_device() for tensor in inputs if not tensor._concrete_device().is_local
    ]
    chosen = choices[0] if choices else HOST
    if chosen.is_local and context.queue:
        return context.queue
    return HOST if chosen.is_local and chosen is not context.device else chosen


def execute_on(device: Device, operation: Operation, inputs: Sequence[Tensor]) -> list[Tensor]:
    """Runs it on this device, without tracing or recording it."""
    results = device.execute(operation, [handle_on(device, tensor) for tensor in inputs])
    types: Sequence[DType] = operation.output_dtypes
    if len(results) != len(types):
        raise InternalError(
            f"{device.name} gave {len(results)} outputs for {operation.name}, not {len(types)}"
        )
    return [Tensor(result, dtype, device) for result, dtype in zip(results, types, strict=True)]


def handle_on(device: Device, tensor: Tensor) -> Handle:
    """The device's handle for the tensor, which is copied there if need be."""
    source = tensor._concrete_device()
    if source is device:
        return tensor._handle
    if tensor.dtype is dtypes.resource and not (source.is_local and device.is_local):
        raise InvalidArgumentError(f"a resource on {source.name} cannot be used on {device.name}")
    return device.copy_from(source, tensor._handle)
