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


class GraphKeys:
    """The names of the collections that a saved graph commonly has."""

    ASSET_FILEPATHS = "asset_filepaths"
    GLOBAL_VARIABLES = "variables"
    LOSSES = "losses"
    SUMMARIES = "summaries"
    TABLE_INITIALIZERS = "table_initializer"
    TRAIN_OP = "train_op"
    TRAINABLE_VARIABLES = "trainable_variables"
    UPDATE_OPS = "update_ops"


class Options(dict[object, object]):
    """A ConfigProto, or a part of one. It takes any field."""

    def __init__(self, *_: object, **fields: object) -> None:
        vars(self).update(fields)

    def __getattr__(self, name: str) -> Options:
        if name.startswith("_"):
            raise AttributeError(name)
        setattr(self, name, part := Options())
        return part
