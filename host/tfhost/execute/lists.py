"""Decides whether a plan's tensor lists live in the runtime, where native loops can carry them.

Python's kernels cannot look inside such a list, so it is all of a plan's lists or none.
"""

from __future__ import annotations

from collections.abc import Collection

from tfhost.errors import Error
from tfhost.graph import Graph, Node, dtypes, traits

# plugin_abi/runtime/list_kernels.cc has these.
NATIVE_LIST_OPS = frozenset(
    f"TensorList{name}"
    for name in ("FromTensor", "GetItem", "Length", "Reserve", "SetItem", "Stack")
)
_PASSING_OPS = traits.FUNCTIONAL | {"Identity", "IdentityN"}


def lists_can_be_native(graph: Graph, nodes: Collection[Node]) -> bool:
    """`nodes` includes those of every function that may be called."""
    if not any(node.op in NATIVE_LIST_OPS for node in nodes):
        return False
    try:
        return all(_suits(graph, node) for node in nodes)
    except Error:
        return False  # A malformed node, which the planner reports.


def _suits(graph: Graph, node: Node) -> bool:
    if node.op in NATIVE_LIST_OPS:
        dtype = node.attrs.get("element_dtype", dtypes.float32)
        return isinstance(dtype, dtypes.DType) and dtype.kind not in "O?"
    signature = graph.signature_of(node)
    if node.op in _PASSING_OPS or node.op in graph.functions or signature is None:
        return True
    types = signature.input_dtypes(node.attrs) + signature.output_dtypes(node.attrs)
    return dtypes.variant not in types
