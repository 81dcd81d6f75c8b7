"""Plugins' kernels as the executor wants them: `tfhost.execute.native.NativeKernels`."""

from __future__ import annotations

import os
import weakref
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import cast

from tfhost import _program
from tfhost.abi import calls, installed
from tfhost.abi.native import CData, address_of, ffi, lib, to_c, to_text
from tfhost.errors import Error, PluginError, UnimplementedError, from_code
from tfhost.execute.native import Explain, Program, Recorder, Types
from tfhost.graph import Node, dtypes, traits
from tfhost.graph.dtypes import Array
from tfhost.graph.signature import OpSignature
from tfhost.graph.tensors import memory_owner
from tfhost.ops.core.context import Value
from tfhost.ops.core.registry import BoundKernel
from tfhost.plugins import requests
from tfhost.plugins.kernels.choice import KernelTable
from tfhost.plugins.kernels.nodes import NativeNode, bare_node, lend, number_of
from tfhost.plugins.kernels.registration import KernelEntry

# A tensor attribute up to this size is known by its value, and a larger one by its memory.
_SMALL_TENSOR_BYTES = 1 << 14
_CONTROLS = (
    (traits.IF, lib.TFHOST_IF),
    (traits.CASE, lib.TFHOST_CASE),
    (traits.WHILE, lib.TFHOST_WHILE),
)


@dataclass(eq=False)
class Kernel:
    handle: CData
    input_types: Types
    output_types: Types
    name: str
    op: str
    library: str = ""
    runs_alone: bool = False
    # The arrays by whose memory it is known, which may be freed and then stand for others.
    sources: Sequence[weakref.ref[Array]] = ()
    # The Python functions and programs that the runtime calls for it, and does not keep alive.
    callees: object = None


class KernelSet:
    """With `trace`, every kernel is called by itself, so that each call can be shown."""

    memory_type = _program.Memory

    def __init__(
        self, table: KernelTable, producer: int, threads: int, trace: bool = False
    ) -> None:
        self.ops = table.by_op.keys()
        self._table = table
        self._outside_ops = {
            op
            for op, entries in table.by_op.items()
            if not all(_is_bundled(entry.library) for entry in entries)
        }
        self._producer = producer
        self._trace = trace
        self._facts: requests.SessionFacts | None = None
        self._executor = ffi.gc(lib.tfhost_new_executor(threads), lib.tfhost_delete_executor)
        # All plans of a session share packed weights, and a stateful kernel's state.
        self._shared: weakref.WeakValueDictionary[Hashable, Kernel] = weakref.WeakValueDictionary()
        self._stateful: list[Kernel] = []
        self._handles: weakref.WeakKeyDictionary[Program, CData] = weakref.WeakKeyDictionary()

    def answer_with(self, facts: requests.SessionFacts) -> None:
        """Serves what the kernels ask about their session, for as long as this set lives."""
        self._facts = requests.sessions[address_of(self._executor)] = facts

    def outside_library(self, node: Node, signature: OpSignature) -> str | None:
        entries = self._table.fitting(node, signature) if node.op in self._outside_ops else ()
        return entries[0].library if entries and not _is_bundled(entries[0].library) else None

    def create(self, node: Node, signature: OpSignature, scope: str) -> Kernel:
        entries = self._table.fitting(node, signature)
        if not entries:
            choices = self._table.describe_choices(node.op)
            raise UnimplementedError(f"no kernel fits its types; there are kernels for {choices}")
        if reason := self._table.why_retired(node.op, self._producer):
            raise UnimplementedError(reason)
        described = NativeNode(node, signature)
        types = described.input_types + described.output_types
        if any(dtype is dtypes.variant or dtype.kind == "?" for dtype in types):
            raise UnimplementedError("plugins' kernels cannot take variants")
        if not (described.tensors or signature.is_stateful):
            return self._create(node, described, entries)
        key = scope, described.encoded, *map(_identity, sorted(described.tensors.items()))
        kernel = self._shared.get(key)
        if kernel is None or any(source() is None for source in kernel.sources):
            kernel = self._shared[key] = self._create(node, described, entries)
            large = [a for a in described.tensors.values() if a.nbytes > _SMALL_TENSOR_BYTES]
            kernel.sources = [weakref.ref(memory_owner(array)) for array in large]
            if signature.is_stateful:
                self._stateful.append(kernel)
        return kernel

    def create_built_in(self, node: Node, signature: OpSignature) -> Kernel | None:
        if not any(
            arg.dtype and arg.dtype.is_handle for arg in signature.inputs + signature.outputs
        ):
            return None
        described = NativeNode(node, signature)
        handle = lib.tfhost_new_built_in(described.to_c(self._producer))
        return (
            _kernel(handle, node, described.input_types, described.output_types) if handle else None
        )

    def create_control(
        self, node: Node, signature: OpSignature, functions: Sequence[Program]
    ) -> Kernel:
        attrs = {**signature.defaults, **node.attrs}
        types = signature.input_dtypes(attrs), signature.output_dtypes(attrs)
        control = next((kind for ops, kind in _CONTROLS if node.op in ops), lib.TFHOST_CALL)
        handles = [self._compile(function) for function in functions]
        handle = lib.tfhost_new_control(bare_node(node, *types), control, handles, len(handles))
        return _kernel(handle, node, *types, callees=functions)

    def create_callback(
        self,
        node: Node,
        run: BoundKernel,
        explain: Explain | None,
        num_inputs: int,
        output_types: Types,
    ) -> Kernel:
        types = [None] * num_inputs, output_types
        pair = run, explain
        handle = lib.tfhost_new_host_kernel(bare_node(node, *types), ffi.cast("void*", id(pair)))
        return _kernel(handle, node, *types, callees=pair)

    def link(self, program: Program, recorder: Recorder | None) -> BoundKernel:
        kernels = cast(Sequence[Kernel], program.kernels)
        handle = self._compile(program)
        runner = _program.Runner(
            address_of(handle),
            (handle, program),
            tuple(map(number_of, program.input_types)),
            len(program.results),
            _explain,
            recorder,
        )
        library = next((kernel.library for kernel in kernels if kernel.library), "")
        # A watched call has a time limit, which is not meant for loops or for NumPy kernels.
        if not (calls.watchers and library) or any(kernel.callees for kernel in kernels):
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
                if self._facts and not _is_bundled(entry.library):
                    requests.prefer(self._facts)
                try:
                    handle = gate.call(
                        "create", "", lib.tfhost_new_kernel, *arguments, detail=node.op
                    )
                except UnimplementedError as refusal:
                    refusals.append(f"{entry.library} declined it: {refusal}")
                    continue
                kernel = _kernel(handle, node, described.input_types, described.output_types)
                kernel.library = entry.library
                # A worker watches the calls of outside plugins, to say which of them crashed.
                is_watched = bool(calls.watchers) and not _is_bundled(entry.library)
                kernel.runs_alone = self._trace or is_watched
                return kernel
        finally:
            ffi.release(construction)
            _program.reclaim()
        raise UnimplementedError("; ".join(refusals))

    def _compile(self, program: Program) -> CData:
        if program in self._handles:
            return self._handles[program]
        constants = [lend(value, dtype) for value, dtype in program.constants]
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
        return self._handles.setdefault(program, ffi.gc(handle, _delete_program))


def _kernel(
    handle: CData, node: Node, inputs: Types, outputs: Types, callees: object = None
) -> Kernel:
    handle = ffi.gc(handle, _delete_kernel)
    return Kernel(handle, inputs, outputs, node.name, node.op, callees=callees)


@cache
def _is_bundled(library: str) -> bool:
    return os.path.dirname(library) == os.fspath(installed.PLUGIN_DIR)


def _delete_kernel(handle: CData) -> None:
    lib.tfhost_delete_kernel(handle)
    _program.reclaim()


def _delete_program(handle: CData) -> None:
    lib.tfhost_delete_program(handle)
    _program.reclaim()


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
