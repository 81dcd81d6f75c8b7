"""Plugins' kernels as the executor wants them: `tfhost.execute.native.NativeKernels`."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import cast

import numpy as np

from tfhost import _program
from tfhost.abi import calls
from tfhost.abi.native import CData, address_of, ffi, lib, to_c, to_text
from tfhost.errors import Error, PluginError, UnimplementedError, from_code
from tfhost.execute.native import Program, Recorder
from tfhost.graph import Node
from tfhost.graph.dtypes import Array, DType
from tfhost.graph.signature import OpSignature
from tfhost.ops.core.context import Value
from tfhost.ops.core.registry import BoundKernel
from tfhost.ops.state.control_flow import MAX_ITERATIONS
from tfhost.plugins.kernels.choice import KernelTable
from tfhost.plugins.kernels.nodes import NativeNode, lend
from tfhost.plugins.kernels.registration import KernelEntry

# A tensor attribute up to this size is known by its value, and a larger one by its memory.
_SMALL_TENSOR_BYTES = 1 << 14


@dataclass(eq=False)
class Kernel:
    handle: CData
    input_types: Sequence[DType]
    output_types: Sequence[DType]
    name: str
    op: str
    library: str = ""
    runs_alone: bool = False
    # The arrays by whose memory it is known, which may be freed and then stand for others.
    sources: Sequence[weakref.ref[Array]] = ()


class KernelSet:
    """`runs_alone` says of a library whether its kernels are to be called one at a time."""

    memory_type = _program.Memory

    def __init__(
        self, table: KernelTable, producer: int, threads: int, runs_alone: Callable[[str], bool]
    ) -> None:
        self.ops = table.by_op.keys()
        self._table = table
        self._producer = producer
        self._runs_alone = runs_alone
        self._executor = ffi.gc(lib.tfhost_new_executor(threads), lib.tfhost_delete_executor)
        # All plans of a session share packed weights, and a stateful kernel's state.
        self._shared: weakref.WeakValueDictionary[Hashable, Kernel] = weakref.WeakValueDictionary()
        self._stateful: list[Kernel] = []

    def create(self, node: Node, signature: OpSignature, scope: str) -> Kernel:
        entries = self._table.fitting(node, signature)
        if not entries:
            choices = self._table.describe_choices(node.op)
            raise UnimplementedError(f"no kernel fits its types; there are kernels for {choices}")
        if reason := self._table.why_retired(node.op, self._producer):
            raise UnimplementedError(reason)
        described = NativeNode(node, signature)
        types = described.input_types + described.output_types
        if any(dtype.is_handle or dtype.kind == "?" for dtype in types) or any(
            arg.is_ref for arg in signature.inputs + signature.outputs
        ):
            raise UnimplementedError(
                "plugins' kernels cannot take references, resources or variants"
            )
        if not (described.tensors or signature.is_stateful):
            return self._create(node, described, entries)
        key = scope, described.encoded, *map(_identity, sorted(described.tensors.items()))
        kernel = self._shared.get(key)
        if kernel is None or any(source() is None for source in kernel.sources):
            kernel = self._shared[key] = self._create(node, described, entries)
            large = [a for a in described.tensors.values() if a.nbytes > _SMALL_TENSOR_BYTES]
            kernel.sources = [weakref.ref(_root(array)) for array in large]
            if signature.is_stateful:
                self._stateful.append(kernel)
        return kernel

    def create_list_op(self, node: Node, signature: OpSignature) -> Kernel:
        described = NativeNode(node, signature)
        return _kernel(lib.tfhost_new_list_kernel(described.to_c(self._producer)), node, described)

    def create_loop(
        self, node: Node, signature: OpSignature, condition: Program, body: Program
    ) -> Kernel:
        described = NativeNode(node, signature)
        programs = self._compile(condition), self._compile(body)
        handle = lib.tfhost_new_loop(described.to_c(self._producer), *programs, MAX_ITERATIONS)
        return _kernel(handle, node, described)

    def link(self, program: Program, recorder: Recorder | None) -> BoundKernel:
        kernels = cast(Sequence[Kernel], program.kernels)
        types = [*program.input_types, *(dtype for _, dtype in program.constants)]
        types += [dtype for kernel in kernels for dtype in kernel.output_types]
        handle = self._compile(program)
        runner = _program.Runner(
            address_of(handle),
            (handle, kernels),
            tuple([(dtype.number, dtype.numpy) for dtype in program.input_types]),
            tuple([(types[value].number, types[value].numpy) for value in program.results]),
            _explain,
            recorder,
        )
        library = next((kernel.library for kernel in kernels if kernel.library), "")
        if not (calls.watchers and library):
            return runner
        more = f" and {len(kernels) - 1} more" if len(kernels) > 1 else ""
        call = calls.Call(library, "compute", _place(kernels[0].name, kernels[0].op) + more)

        def run_watched(*inputs: Value) -> Sequence[Value]:
            with calls.watched(call):
                return runner(*inputs)

        return run_watched

    def _create(self, node: Node, described: NativeNode, entries: Sequence[KernelEntry]) -> Kernel:
        construction = described.to_c(self._producer)
        refusals = []
        try:
            for entry in entries:
                arguments = self._executor, entry.builder, to_c(entry.library), construction
                gate = calls.Gate(entry.library)
                try:
                    handle = gate.call(
                        "create", "", lib.tfhost_new_kernel, *arguments, detail=node.op
                    )
                except UnimplementedError as refusal:
                    refusals.append(f"{entry.library} declined it: {refusal}")
                    continue
                kernel = _kernel(handle, node, described)
                kernel.library, kernel.runs_alone = entry.library, self._runs_alone(entry.library)
                return kernel
        finally:
            ffi.release(construction)
            _program.reclaim()
        raise UnimplementedError("; ".join(refusals))

    def _compile(self, program: Program) -> CData:
        constants = [lend(array, dtype) for array, dtype in program.constants]
        kernels = [kernel.handle for kernel in cast(Sequence[Kernel], program.kernels)]
        handle = lib.tfhost_new_program(
            self._executor,
            len(program.input_types),
            constants,
            len(constants),
            kernels,
            len(kernels),
            [*program.operands, *program.results],
            len(program.results),
        )
        return ffi.gc(handle, _delete_program)


def _kernel(handle: CData, node: Node, described: NativeNode) -> Kernel:
    types = described.input_types, described.output_types
    return Kernel(ffi.gc(handle, lib.tfhost_delete_kernel), *types, node.name, node.op)


def _delete_program(handle: CData) -> None:
    lib.tfhost_delete_program(handle)
    _program.reclaim()


def _root(array: Array) -> Array:
    while isinstance(array.base, np.ndarray):
        array = array.base
    return array


def _identity(attribute: tuple[str, Array]) -> Hashable:
    name, array = attribute
    if array.nbytes > _SMALL_TENSOR_BYTES:
        return name, array.dtype, array.shape, array.strides, array.__array_interface__["data"][0]
    content = tuple(array.flat) if array.dtype == object else array.tobytes()
    return name, array.dtype, array.shape, content


def _place(name: str, op: str) -> str:
    return str(Node(name, op))


def _explain(address: int) -> Error:
    """The exception for a run's status."""
    status = ffi.cast("TF_Status*", address)
    payloads: dict[str, str] = {}

    def collect(key: CData, value: CData, _: CData) -> None:
        payloads[to_text(key)] = to_text(value)

    lib.TF_ForEachPayload(status, ffi.callback("TF_PayloadVisitor", collect), ffi.NULL)
    message = calls.status_message(status) or "its kernel failed"
    if "node" not in payloads:
        return from_code(lib.TF_GetCode(status), message)
    place = _place(payloads["node"], payloads["op"])
    if "breach" in payloads:
        return PluginError(f"{payloads['library']}: the kernel of {place} {message}")
    return from_code(lib.TF_GetCode(status), message).within(place)
