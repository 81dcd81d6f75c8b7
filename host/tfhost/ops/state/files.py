"""Ops that read or write files. The runtime decides what a model may touch."""

from __future__ import annotations

from collections.abc import Sequence

from tfhost.errors import InvalidArgumentError
from tfhost.graph.attrs import to_text
from tfhost.graph.dtypes import Array, DType, from_numpy
from tfhost.graph.tensors import Shape
from tfhost.ops.core.context import KernelContext
from tfhost.ops.core.registry import op
from tfhost.ops.core.static import Static, no_outputs, scalar


@op("ReadFile", shape=scalar)
def read_file(filename: Array, *, ctx: KernelContext) -> bytes:
    return ctx.runtime.read_file(to_text(filename.item()))


@op("WriteFile", shape=no_outputs)
def write_file(filename: Array, contents: Array, *, ctx: KernelContext) -> None:
    ctx.runtime.write_file(to_text(filename.item()), contents.item())


def _restored_shapes(*_: Static, dtypes: Sequence[DType]) -> list[Shape]:
    return [None] * len(dtypes)


@op("RestoreV2", shape=_restored_shapes)
def restore(
    prefix: Array, names: Array, slices: Array, *, dtypes: Sequence[DType], ctx: KernelContext
) -> list[Array]:
    if not names.shape == slices.shape == (len(dtypes),):
        raise InvalidArgumentError("it needs one name and one slice for each type")
    checkpoint = ctx.runtime.open_checkpoint(to_text(prefix.item()))
    tensors = []
    for name, spec, dtype in zip(map(to_text, names), slices, dtypes, strict=True):
        tensor = checkpoint.read(name, to_text(spec))
        if tensor.dtype != dtype.numpy:
            stored = from_numpy(tensor.dtype)
            raise InvalidArgumentError(f"variable {name!r} is stored as {stored}, not {dtype}")
        tensors.append(tensor)
    return tensors
