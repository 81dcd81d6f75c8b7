"""Hands a node, and arrays, to the runtime."""

from __future__ import annotations

import numpy as np

from tfhost import _program
from tfhost.abi.native import CData, ffi, lib, to_c
from tfhost.execute.native import Types
from tfhost.graph import Node, dtypes
from tfhost.graph.attrs import encode_attr
from tfhost.graph.dtypes import Array, DType
from tfhost.graph.protos.graph_pb2 import NodeDef
from tfhost.graph.signature import OpSignature
from tfhost.ops.core.context import Value

_REFERENCE_OFFSET = 100


class NativeNode:
    """A node with all its attributes. Its tensors stay out of `encoded`, and are never copied."""

    def __init__(self, node: Node, signature: OpSignature) -> None:
        attrs = {**signature.defaults, **node.attrs}
        signature.check_attrs(attrs)
        inputs, outputs = (
            [(arg, arg.dtypes(attrs)) for arg in args]
            for args in (signature.inputs, signature.outputs)
        )
        # The executor holds a reference as it holds a resource: as the variable's handle.
        self.input_types, self.output_types = (
            [dtypes.resource if arg.is_ref else dtype for arg, types in side for dtype in types]
            for side in (inputs, outputs)
        )
        self._numbers = [
            dtype.number + _REFERENCE_OFFSET * arg.is_ref
            for arg, types in inputs + outputs
            for dtype in types
        ]
        self._arguments = ";".join(
            " ".join(f"{arg.name}:{len(types)}" if arg.is_list else arg.name for arg, types in side)
            for side in (inputs, outputs)
        )
        self.tensors: dict[str, Array] = {}
        proto = NodeDef(name=node.name, op=node.op)
        for name, value in attrs.items():
            if isinstance(value, np.ndarray):
                self.tensors[name] = value
            else:
                encode_attr(value, proto.attr[name])
        self.encoded = proto.SerializeToString(deterministic=True)
        self._inputs = node.inputs

    def to_c(self, producer: int) -> CData:
        node_def = self.encoded + NodeDef(input=map(str, self._inputs)).SerializeToString()
        counts = len(self.input_types), len(self.output_types)
        numbers, arguments = self._numbers, to_c(self._arguments)
        handle = ffi.gc(
            lib.tfhost_new_node(node_def, len(node_def), numbers, *counts, arguments, producer),
            lib.tfhost_delete_node,
        )
        for name, array in self.tensors.items():
            lib.tfhost_node_add_tensor(
                handle, to_c(name), lend(array, dtypes.from_numpy(array.dtype))
            )
        return handle


def bare_node(node: Node, input_types: Types, output_types: Types) -> CData:
    """For the executor's own kernels, which need no attributes."""
    node_def = NodeDef(name=node.name, op=node.op).SerializeToString()
    numbers = [*map(number_of, input_types), *map(number_of, output_types)]
    counts = len(input_types), len(output_types)
    handle = lib.tfhost_new_node(node_def, len(node_def), numbers, *counts, b"", 0)
    return ffi.gc(handle, lib.tfhost_delete_node)


def number_of(dtype: DType | None) -> int:
    return dtype.number if dtype else 0


def lend(value: Value, dtype: DType | None) -> CData:
    """A new `TF_Tensor` that shares the value's memory and keeps it alive."""
    return ffi.cast("TF_Tensor*", _program.lend(value, number_of(dtype)))
