"""Runs one node on known values, outside any session: for inference and constant folding."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NoReturn

import numpy as np

from tfhost.errors import FailedPreconditionError
from tfhost.graph import traits
from tfhost.graph.structure import Node
from tfhost.ops.core.context import Resources, Runtime, Value
from tfhost.ops.core.registry import bind_kernel, find_op, kernel_error


class _NoSession:
    def __init__(self) -> None:
        self.resources = Resources()

    def call(self, *_: object, **__: object) -> NoReturn:
        raise FailedPreconditionError("this op can only run in a session")

    read_file = write_file = open_checkpoint = call


def is_pure(node: Node) -> bool:
    """Whether `evaluate` can run the node, and would always get the same result."""
    return traits.is_stateless(node.op) and node.op not in traits.INPUT and bool(find_op(node.op))


def evaluate(
    node: Node, inputs: Sequence[Value], runtime: Runtime | None = None
) -> Sequence[Value]:
    """The node's outputs by its reference kernel. Raises a `tfhost.errors.Error` that names it."""
    try:
        with np.errstate(all="ignore"):
            return bind_kernel(node, runtime or _NoSession())(*inputs)
    except Exception as error:
        raise kernel_error(node, error) from error
