"""Attaches a gradient function to tensors, in a form that survives tracing and replay."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from tfhost.eager.core.context import changed, context
from tfhost.eager.core.raw import raw_ops
from tfhost.eager.core.recording import record
from tfhost.eager.core.tensor import Tensor
from tfhost.eager.tracing.trace import Trace
from tfhost.graph import Node
from tfhost.graph.attrs import FunctionAttr

# In a trace, a custom gradient is an IdentityN of the outputs, what the gradient function
# captured, and the inputs. These attributes hold that function, and the first two counts.
GRADIENT_ATTR = "_tfhost_gradient"
_COUNTS_ATTR = "_tfhost_gradient_counts"


def with_gradient(
    inputs: list[Tensor], outputs: list[Tensor], backward: Callable[[list[Tensor]], Sequence[Any]]
) -> list[Tensor]:
    """Copies of the outputs, whose gradients go to the inputs by `backward` alone."""
    with changed(tapes=()):
        copies = _marked(inputs, outputs, backward) if context.trace else raw_ops.IdentityN(outputs)
    record(inputs, copies, lambda upstream, _: backward(zeros_for_missing(upstream, copies)))
    return list(copies)


def _marked(
    inputs: list[Tensor], outputs: list[Tensor], backward: Callable[[list[Tensor]], Sequence[Any]]
) -> list[Tensor]:
    """Leaves the gradient in the graph, for tapes that see the traced function called later."""
    outer, trace = context.trace, Trace("custom_gradient")
    assert outer
    upstream: list[Tensor] = [trace.argument("upstream", _shape_only(y)) for y in outputs]
    trace.run(lambda: zeros_for_missing(backward(upstream), inputs))
    captured = trace.captured
    outer.functions[trace.name] = trace.finish(captured)
    copies = raw_ops.IdentityN([*outputs, *captured, *inputs])
    node = outer.nodes[copies[0].source.node]
    marks = {GRADIENT_ATTR: FunctionAttr(trace.name), _COUNTS_ATTR: (len(outputs), len(captured))}
    outer.nodes[node.name] = replace(node, attrs={**node.attrs, **marks})
    return list(copies[: len(outputs)])


def _shape_only(tensor: Tensor) -> Any:
    return replace(tensor._static(), value=None, elements=None)


def restore_gradient(
    node: Node, values: list[Tensor], call: Callable[[FunctionAttr, list[Tensor]], list[Tensor]]
) -> list[Tensor]:
    """The outputs of a marked IdentityN, with their gradient."""
    count, captures = node.attrs[_COUNTS_ATTR]
    outputs, captured = values[:count], values[count : count + captures]
    function = partial(call, node.attrs[GRADIENT_ATTR])
    inputs = values[count + captures :]
    return with_gradient(inputs, outputs, lambda upstream: function(upstream + captured))


def zeros_for_missing(gradients: Sequence[Any], tensors: Sequence[Tensor]) -> list[Any]:
    return [
        raw_ops.ZerosLike(tensor) if gradient is None and not tensor.dtype.is_handle else gradient
        for gradient, tensor in zip(gradients, tensors, strict=True)
    ]
