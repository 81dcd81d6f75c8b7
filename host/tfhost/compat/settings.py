"""TensorFlow's devices and options, which change nothing here: everything runs on the CPU."""

from __future__ import annotations

from contextlib import AbstractContextManager, nullcontext
from typing import NamedTuple

# Set by `install`.
allow_io = False


def do_nothing(*_: object, **__: object) -> None:
    pass


def device(device_name: object) -> AbstractContextManager[None]:
    return nullcontext()


class PhysicalDevice(NamedTuple):
    name: str
    device_type: str


def list_physical_devices(device_type: str | None = None) -> list[PhysicalDevice]:
    return [PhysicalDevice("/physical_device:CPU:0", "CPU")] if device_type in (None, "CPU") else []


class Options(dict[object, object]):
    """A ConfigProto, or a part of one. It takes any field."""

    def __init__(self, **fields: object) -> None:
        vars(self).update(fields)

    def __getattr__(self, name: str) -> Options:
        if name.startswith("_"):
            raise AttributeError(name)
        setattr(self, name, part := Options())
        return part
