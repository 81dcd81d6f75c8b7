"""What planning needs of the native executor and of plugins' kernels. `plugins` supplies it."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import NoReturn, Protocol

from tfhost.graph import Node
from tfhost.graph.dtypes import DType
from tfhost.graph.signature import OpSignature
from tfhost.ops.core.context import Value
from tfhost.ops.core.registry import BoundKernel

# Is told a node's name and op, and when it started and ended, in `time.monotonic_ns()`.
Recorder = Callable[[str, str, int, int], None]
# Raises a better exception in place of the one that it is given.
Explain = Callable[[Exception], NoReturn]
# None stands for a value that no native kernel reads. The executor carries it unconverted.
Types = Sequence[DType | None]


class NativeKernel(Protocol):
    """One node's kernel, with its attributes read and its weights packed."""

    @property
    def input_types(self) -> Types: ...

    @property
    def output_types(self) -> Types: ...

    @property
    def runs_alone(self) -> bool:
        """Whether each call must be seen from Python, as when it is traced."""


@dataclass(frozen=True, eq=False)
class Program:
    """What the executor runs. Values are numbered: inputs, constants, then the kernels' outputs."""

    input_types: Types
    constants: Sequence[tuple[Value, DType | None]]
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

    def outside_library(self, node: Node, signature: OpSignature) -> str | None:
        """The library of the node's first kernel, unless that is the bundled one."""

    def create(self, node: Node, signature: OpSignature, scope: str) -> NativeKernel:
        """The first kernel to accept the node, or an `UnimplementedError` that says why none did.

        `scope` is the name of the node's function, if it is in one.
        """

    def create_built_in(self, node: Node, signature: OpSignature) -> NativeKernel | None:
        """The executor's own kernel, for an op on tensor lists or variables."""

    def create_control(
        self, node: Node, signature: OpSignature, functions: Sequence[Program]
    ) -> NativeKernel:
        """Takes a call's function, a branch's in order, or a loop's condition and body.

        A loop may have a third, which runs before the first iteration. Its results follow the loop
        variables as inputs of the body.
        """

    def create_callback(
        self,
        node: Node,
        run: BoundKernel,
        explain: Explain | None,
        num_inputs: int,
        output_types: Types,
    ) -> NativeKernel:
        """A kernel that takes the GIL and calls `run`, whose exceptions go to `explain`."""

    def link(self, program: Program, recorder: Recorder | None) -> BoundKernel:
        """The errors of the result name their nodes."""
