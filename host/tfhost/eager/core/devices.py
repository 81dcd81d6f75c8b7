"""Devices: where tensors are held and ops run."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from tfhost.eager.core.context import changed
from tfhost.eager.core.operations import Operation
from tfhost.errors import InvalidArgumentError, NotFoundError
from tfhost.graph.tensors import Shape
from tfhost.ops.core.context import Value

# A device's own reference to one of its tensors.
Handle = Any


class Device(ABC):
    """Subclass this for a device of your own, and use it with `tfhost.device`.

    A variable is a tensor of type resource that a `VarHandleOp` made, so it lives on the device
    that ran that op, and every op that takes it runs there too.
    """

    name: str
    # Its handles stand for values in this process, so even a resource can move to the host.
    is_local = False

    @abstractmethod
    def execute(self, operation: Operation, inputs: Sequence[Handle]) -> Sequence[Handle]:
        """One handle for each of `operation.output_dtypes`. `operation.run` does the computing."""

    @abstractmethod
    def from_host(self, value: Value) -> Handle: ...

    @abstractmethod
    def to_host(self, handle: Handle) -> Value: ...

    def shape(self, handle: Handle) -> Shape:
        value = self.to_host(handle)
        return value.shape if isinstance(value, np.ndarray) else ()

    def copy_from(self, source: Device, handle: Handle) -> Handle:
        """Takes over a tensor that another device holds; by default, by way of the host."""
        return self.from_host(source.to_host(handle))

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name}>"


class DeviceName(NamedTuple):
    job: str = "localhost"
    task: int = 0
    kind: str = "CPU"
    number: int = 0

    @classmethod
    def parse(cls, name: str) -> DeviceName:
        """TensorFlow's form, of which any part may be left out: "CPU:0", "/job:worker/task:1"."""
        match = re.fullmatch(
            r"(?:/job:(\w+))?(?:/replica:0)?(?:/task:(\d+))?(?:/(?:device:)?([A-Za-z_]+)(?::(\d+))?)?",
            name if name.startswith("/") or not name else f"/{name}",
        )
        if not match:
            example = cls("worker", 1)
            raise InvalidArgumentError(f"{name!r} is not a device name like {str(example)!r}")
        job, task, kind, number = match.groups()
        return cls(job or "localhost", int(task or 0), (kind or "CPU").upper(), int(number or 0))

    def __str__(self) -> str:
        return f"/job:{self.job}/replica:0/task:{self.task}/device:{self.kind}:{self.number}"


class HostDevice(Device):
    """This process. Its handles are the values themselves."""

    is_local = True

    def __init__(self, name: DeviceName) -> None:
        self.name = str(name)

    def execute(self, operation: Operation, inputs: Sequence[Handle]) -> Sequence[Handle]:
        return operation.run(inputs)

    def from_host(self, value: Value) -> Handle:
        return value

    def to_host(self, handle: Handle) -> Value:
        return handle


@cache
def _host_device(number: int) -> HostDevice:
    return HostDevice(DeviceName(number=number))


HOST = _host_device(0)

# Each gives the device of a name, or None. The latest is asked first.
resolvers: list[Callable[[DeviceName], Device | None]] = []


def find_device(name: str | Device) -> Device:
    if isinstance(name, Device):
        return name
    if not isinstance(name, str):
        raise InvalidArgumentError(f"expected a device or its name, not {name!r}")
    parsed = DeviceName.parse(name)
    if parsed._replace(number=0) == DeviceName():
        return _host_device(parsed.number)
    for resolve in reversed(resolvers):
        if found := resolve(parsed):
            return found
    raise NotFoundError(f"there is no device {parsed}")


def device(name: str | Device | None) -> AbstractContextManager[None]:
    """A `with` block whose ops run on a device. Their results stay there until they are read."""
    return changed(device=None if name is None else find_device(name))
