"""A device made of other devices, which runs each op on all of them."""

from __future__ import annotations

import functools
import itertools
import threading
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any, TypeVar

import numpy as np

from tfhost.eager.core.context import changed, context
from tfhost.eager.core.conversion import convert
from tfhost.eager.core.devices import HOST, Device, Handle, find_device
from tfhost.eager.core.dispatch import handle_on
from tfhost.eager.core.operations import Operation
from tfhost.eager.core.raw import raw_ops
from tfhost.eager.core.recording import record
from tfhost.eager.core.tensor import Tensor
from tfhost.eager.variables import Variable
from tfhost.errors import CancelledError, Error, FailedPreconditionError, InvalidArgumentError
from tfhost.graph.specs import TensorSpec
from tfhost.graph.tensors import Shape, format_shape
from tfhost.ops.core.cancellation import cancelled_by, current_event, raise_if_cancelled
from tfhost.ops.core.context import Value
from tfhost.ops.core.static import common_shape

T = TypeVar("T")

_numbers = itertools.count()


class ParallelDevice(Device):
    """Use it with `tfhost.device`. Its tensors have one part on each of its `components`.

    The parts share a type, and may differ in shape. A tensor from elsewhere is copied to every
    component, and a variable that is made here has a replica on each.
    """

    def __init__(self, components: Iterable[str | Device]) -> None:
        if isinstance(components, str) or not (devices := list(map(find_device, components))):
            raise InvalidArgumentError("a ParallelDevice needs a list of one or more devices")
        self._devices = devices
        self.components = tuple(device.name for device in devices)
        self.name = f"/job:localhost/replica:0/task:0/device:PARALLEL:{next(_numbers)}"
        self._threads = ThreadPoolExecutor(len(devices), "tfhost-parallel")

    def pack(self, parts: Sequence[Any]) -> Any:
        """One tensor from a value for each component, such as a sequence of scalars.

        Variables give a variable that reads and updates them, each on its own component.
        """
        _refuse_tracing("pack")
        if len(parts) != len(self._devices):
            raise InvalidArgumentError(f"pack needs {len(self._devices)} parts, not {len(parts)}")
        if not all(isinstance(part, Variable) for part in parts):
            return self._pack_tensors(list(map(convert, parts)))
        _require_one_type(parts)
        shape = functools.reduce(common_shape, (part.shape for part in parts))
        spec = TensorSpec(shape, parts[0].dtype, parts[0].name)
        resource = self._gather([part.handle for part in parts])
        return Variable._of_resource(resource, spec, parts[0].trainable)

    def unpack(self, tensor: Tensor | Variable) -> list[Tensor]:
        """The parts, each still on its component."""
        _refuse_tracing("unpack")
        whole = convert(tensor)
        parts = self._split(whole)

        def backward(upstream: Sequence[Tensor | None], _: Sequence[bool]) -> list[Tensor]:
            with changed(device=None):
                pairs = zip(upstream, parts, strict=True)
                return [self.pack([raw_ops.ZerosLike(x) if g is None else g for g, x in pairs])]

        record([whole], parts, backward)
        return parts

    def all_reduce(self, tensor: Tensor | Variable, reduction: str = "sum") -> Tensor:
        """Gives each component the "sum", "mean", "max" or "min" of all the parts.

        They are combined on this host, in order, so every component gets the very same result.
        """
        if reduction not in ("sum", "mean", "max", "min"):
            raise InvalidArgumentError(f"{reduction!r} is not one of sum, mean, max and min")
        parts = self.unpack(tensor)
        shapes = [part.shape for part in parts]
        if len(set(shapes)) > 1:
            listed = ", ".join(map(format_shape, shapes))
            raise InvalidArgumentError(f"all_reduce needs parts of one shape, not {listed}")
        with changed(device=HOST):
            stacked = raw_ops.Pack(parts)
            reduced = getattr(raw_ops, reduction.capitalize())(stacked, np.int32(0))
        return self._pack_tensors([reduced] * len(parts))

    def execute(self, operation: Operation, inputs: Sequence[Handle]) -> Sequence[Handle]:
        def run(index: int, device: Device) -> Sequence[Handle]:
            return device.execute(operation, [parts[index] for parts in inputs])

        return list(zip(*self._on_each(run), strict=True))

    def from_host(self, value: Value) -> Handle:
        return tuple(device.from_host(value) for device in self._devices)

    def to_host(self, handle: Handle) -> Value:
        raise InvalidArgumentError(
            f"a tensor on {self.name} has {len(self._devices)} values: unpack it to read them"
        )

    def shape(self, handle: Handle) -> Shape:
        """None for a dimension in which the parts differ."""
        shapes = [device.shape(part) for device, part in zip(self._devices, handle, strict=True)]
        return functools.reduce(common_shape, shapes)

    def _pack_tensors(self, parts: Sequence[Tensor]) -> Tensor:
        _require_one_type(parts)
        whole = self._gather(parts)
        record(parts, [whole], lambda upstream, _: self.unpack(convert(upstream[0])))
        return whole

    def _gather(self, parts: Sequence[Tensor]) -> Tensor:
        handles = self._on_each(lambda index, device: handle_on(device, parts[index]))
        return Tensor(tuple(handles), parts[0].dtype, self)

    def _split(self, whole: Tensor) -> list[Tensor]:
        pairs = zip(handle_on(self, whole), self._devices, strict=True)
        return [Tensor(part, whole.dtype, device) for part, device in pairs]

    def _on_each(self, work: Callable[[int, Device], T]) -> list[T]:
        """Runs on all components at once. The first failure cancels the rest, and is raised."""
        cancel = current_event() or threading.Event()

        def guarded(index: int, device: Device) -> T:
            try:
                with cancelled_by(cancel):
                    raise_if_cancelled()
                    return work(index, device)
            except Error as error:
                cancel.set()
                raise error.within(f"component {index} ({device.name})") from error
            except BaseException:
                cancel.set()
                raise

        futures = [self._threads.submit(guarded, *pair) for pair in enumerate(self._devices)]
        try:
            wait(futures)
        except KeyboardInterrupt:
            cancel.set()
            raise
        if errors := [error for future in futures if (error := future.exception())]:
            raise min(errors, key=lambda error: isinstance(error, CancelledError))
        return [future.result() for future in futures]


def _require_one_type(parts: Sequence[Tensor | Variable]) -> None:
    if len({part.dtype for part in parts}) > 1:
        listed = ", ".join(str(part.dtype) for part in parts)
        raise InvalidArgumentError(f"the parts must have one type, not {listed}")


def _refuse_tracing(what: str) -> None:
    if context.trace:
        raise FailedPreconditionError(
            f"a traced function runs on each component alone: {what} and all_reduce outside it"
        )
