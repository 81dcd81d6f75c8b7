"""Calls `TF_InitKernel`, and reads back what it registered.

Only a library that defines ops loads NumPy and protobuf, which their signatures need.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from tfhost.abi.calls import Gate
from tfhost.abi.native import CData, ffi, lib, take_bytes
from tfhost.errors import PluginError

_DEVICES = ("CPU", "DEFAULT")

# The "key=value" items that describe a builder. A key may have several values.
Description = Mapping[str, Sequence[str]]


class KernelEntry(NamedTuple):
    library: str
    op: str
    label: str
    priority: int
    # The numbers of the types that each of these attributes may have.
    constraints: Mapping[str, set[int]]
    builder: CData


class OpEntry(NamedTuple):
    name: str
    description: Description
    builder: CData


class KernelRegistration(NamedTuple):
    kernels: Sequence[KernelEntry]
    ops: Sequence[OpEntry]
    names: Sequence[str]
    warnings: Sequence[str]


def register(gate: Gate, entry: CData) -> KernelRegistration:
    arguments = ffi.cast("void(*)(void)", entry), ffi.callback("TF_Buffer*(void)", _list_ops)
    try:
        gate.call("TF_InitKernel", "", lib.tfhost_init_kernels, *arguments)
    finally:
        # Even after a failure, or the next library would seem to have registered them.
        kernel_builders = list(iter(lib.tfhost_next_kernel, ffi.NULL))
        op_builders = list(iter(lib.tfhost_next_op, ffi.NULL))
    kernels = [found for each in kernel_builders if (found := _read_kernel(gate.library, each))]
    ops = [_read_op(builder) for builder in op_builders]
    names = sorted({kernel.op for kernel in kernels} | {op.name for op in ops})
    warnings = [] if names else ["TF_InitKernel registered nothing for the device CPU"]
    if ops:
        from tfhost.plugins.kernels.definitions import declare_all

        warnings += declare_all(gate, ops)
    return KernelRegistration(kernels, ops, names, warnings)


def _list_ops() -> CData:
    from tfhost.plugins.kernels.definitions import serialize_known_ops

    encoded = serialize_known_ops()
    return lib.TF_NewBufferFromString(encoded, len(encoded))


def _parse(buffer: CData) -> Description:
    items: dict[str, list[str]] = {}
    for item in take_bytes(buffer).decode("utf-8", "surrogateescape").split("\0")[:-1]:
        key, _, value = item.partition("=")
        items.setdefault(key, []).append(value)
    return items


def _read_kernel(library: str, builder: CData) -> KernelEntry | None:
    items = _parse(lib.tfhost_describe_kernel(builder))
    (op,), (device,), (label,) = items["op"], items["device"], items["label"]
    if not op:
        raise PluginError("a kernel has no op name; pass one to TF_NewKernelBuilder")
    if not items["computes"][0]:
        raise PluginError(f"the kernel for {op} has no compute function; it is required")
    if device not in _DEVICES:
        return None
    constraints: dict[str, set[int]] = {}
    for constraint in items.get("constraint", ()):
        name, _, number = constraint.rpartition(":")
        constraints.setdefault(name, set()).add(int(number))
    return KernelEntry(library, op, label, int(items["priority"][0]), constraints, builder)


def _read_op(builder: CData) -> OpEntry:
    items = _parse(lib.tfhost_describe_op(builder))
    if not items["name"][0]:
        raise PluginError("an op has no name; pass one to TF_NewOpDefinitionBuilder")
    return OpEntry(items["name"][0], items, builder)
