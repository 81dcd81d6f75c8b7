"""What the executor needs of native kernels. The plugin layer supplies it."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple, Protocol

from tfhost.graph import Node
from tfhost.graph.dtypes import Array, DType
from tfhost.graph.signature import OpSignature
from tfhost.ops.core.registry import BoundKernel

# Is told a node's name and op, and when it started and ended, in `time.monotonic_ns()`.
Recorder = Callable[[str, str, int, int], None]


class NativeKernel(Protocol):
    """One node's kernel, with its attributes read and its weights packed."""

    @property
    def input_types(self) -> Sequence[DType]: ...

    @property
    def output_types(self) -> Sequence[DType]: ...

    @property
    def runs_alone(self) -> bool:
        """Whether each call must be seen from Python, as when it is traced."""


class Program(NamedTuple):
    """Kernels that run as one call.

    Values are numbered: the inputs, the constants, and then each kernel's outputs in turn.
    """

    input_types: Sequence[DType]
    constants: Sequence[tuple[Array, DType]]
    kernels: Sequence[NativeKernel]
    # Each kernel's inputs in turn.
    operands: Sequence[int]
    results: Sequence[int]


class NativeKernels(Protocol):
    """The kernels of one session."""

    @property
    def ops(self) -> Collection[str]:
        """The ops that some plugin has a kernel for."""

    @property
    def memory_type(self) -> type:
        """The type of `base` in an array that a kernel made."""

    def create(self, node: Node, signature: OpSignature, scope: str) -> NativeKernel:
        """The first kernel to accept the node, or an `UnimplementedError` that says why none did.

        `scope` is the name of the node's function, if it is in one.
        """

    def create_list_op(self, node: Node, signature: OpSignature) -> NativeKernel: ...

    def create_loop(
        self, node: Node, signature: OpSignature, condition: Program, body: Program
    ) -> NativeKernel: ...

    def link(self, program: Program, recorder: Recorder | None) -> BoundKernel:
        """The errors of the result name their nodes."""
