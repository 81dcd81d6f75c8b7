"""Gradients of a traced If or While, which compute the forward values a second time."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from tfhost.eager.autodiff.backprop import Gradients, backpropagate, input_gradients
from tfhost.eager.core.context import changed
from tfhost.eager.core.raw import raw_ops
from tfhost.eager.core.recording import Recording, TapeEntry
from tfhost.eager.core.tensor import Tensor
from tfhost.eager.tracing.control_flow import TracedIf, TracedWhile, cond, while_loop
from tfhost.eager.tracing.replay import Replay, substituted, varying_positions
from tfhost.eager.tracing.trace import Library
from tfhost.errors import UnimplementedError
from tfhost.graph import Function
from tfhost.graph.dtypes import DType
from tfhost.graph.effects import Effects
from tfhost.graph.traversal import called_functions
from tfhost.ops.core.static import Static


def _check_repeatable(library: Library, functions: Sequence[Function]) -> None:
    nodes = [node for function in functions for node in function.nodes.values()]
    nodes += [node for f in called_functions(nodes, library) for node in f.nodes.values()]
    if node := Effects(library).first_unrepeatable(nodes):
        raise UnimplementedError(
            f"a traced cond or while_loop that holds the stateful op {node.op} has no "
            "gradient: move the op out of it, or open the tape outside the traced function"
        )


def _vjp(
    forward: Callable[[list[Tensor]], Sequence[Tensor]],
    args: Sequence[Tensor],
    positions: Sequence[int],
    upstream: Sequence[Tensor | None],
) -> list[Tensor]:
    """The vector-Jacobian product, for the arguments at `positions`."""
    # Copies, because one tensor may be in several places.
    sources = [raw_ops.Identity(args[position]) for position in positions]
    recording = Recording(watch_variables=False)
    for source in sources:
        recording.watch(source)
    with changed(tapes=(recording,)):
        results = forward(substituted(args, positions, sources))
    seeds = [(y, seed) for y, seed in zip(results, upstream, strict=True) if seed is not None]
    pairs = zip(backpropagate(recording, seeds, sources), sources, strict=True)
    return [_zero_gradient(source) if found is None else found for found, source in pairs]


def _item_type(tensor: Tensor) -> DType:
    """For a tensor list, the type of its items."""
    if not tensor.dtype.is_handle:
        return tensor.dtype
    content = tensor._static().content
    if content is None or content.dtype is None or content.dtype.is_handle:
        raise UnimplementedError(
            f"a traced cond or while_loop over this {tensor.dtype} has no gradient: "
            "open the tape outside the traced function"
        )
    return content.dtype


def _zero_gradient(tensor: Tensor) -> Any:
    if tensor.dtype.is_handle:
        tensor = raw_ops.TensorListStack(tensor, -1, element_dtype=_item_type(tensor))
    return raw_ops.ZerosLike(tensor)


@input_gradients.register(TracedIf)
def _of_if(
    traced: TracedIf, entry: TapeEntry, upstream: Gradients, wanted: Sequence[bool]
) -> Gradients:
    library, branches = traced
    _check_repeatable(library, branches)
    predicate, *args = entry.inputs
    positions = [position for position, is_wanted in enumerate(wanted[1:]) if is_wanted]
    forwards = [partial(Replay(library).function, branch) for branch in branches]
    if_true, if_false = (partial(_vjp, f, args, positions, upstream) for f in forwards)
    return [None, *substituted([None] * len(args), positions, cond(predicate, if_true, if_false))]


@input_gradients.register(TracedWhile)
def _of_while(
    traced: TracedWhile, entry: TapeEntry, upstream: Gradients, wanted: Sequence[bool]
) -> Gradients:
    """One loop stacks the variables of each iteration, and a second goes back through them."""
    (library, functions), inputs = traced, entry.inputs
    statics = [output._static() for output in entry.outputs]
    _check_repeatable(library, functions)
    test, body = (partial(Replay(library).function, function) for function in functions)
    varying = varying_positions(functions[1])
    flowing = [position for position in varying if _item_type(inputs[position]).kind in "fc"]
    fixed = [p for p, is_wanted in enumerate(wanted) if is_wanted and p not in varying]

    def forward(count: Tensor, stacks: list[Tensor], carried: list[Tensor]) -> Any:
        results = body(substituted(inputs, varying, carried))
        pushed = list(map(raw_ops.TensorListPushBack, stacks, carried))
        return count + 1, pushed, [results[position] for position in varying]

    empty = [raw_ops.EmptyTensorList(-1, -1, element_dtype=inputs[p].dtype) for p in varying]
    count, stacks, final = while_loop(
        lambda count, stacks, carried: test(substituted(inputs, varying, carried))[0],
        forward,
        (0, empty, [inputs[position] for position in varying]),
    )

    def backward(
        count: Tensor, stacks: list[Tensor], flow: list[Tensor], sums: list[Tensor]
    ) -> Any:
        popped = [_popped(stack, statics[p]) for stack, p in zip(stacks, varying, strict=True)]
        args = substituted(inputs, varying, [value for _, value in popped])
        seeds = substituted([None] * len(inputs), flowing, flow)
        gradients = _vjp(body, args, flowing + fixed, seeds)
        added = [a + b for a, b in zip(sums, gradients[len(flowing) :], strict=True)]
        return count - 1, [rest for rest, _ in popped], gradients[: len(flowing)], added

    outputs = substituted(inputs, varying, final)
    seeds = [
        _zero_gradient(outputs[p]) if upstream[p] is None else upstream[p] for p in flowing + fixed
    ]
    start = count, stacks, seeds[: len(flowing)], seeds[len(flowing) :]
    _, _, flow, sums = while_loop(lambda count, *_: count > 0, backward, start)
    return substituted([None] * len(inputs), flowing + fixed, flow + sums)


def _popped(stack: Tensor, static: Static) -> tuple[Tensor, Tensor]:
    rest, value = raw_ops.TensorListPopBack(stack, -1, element_dtype=static.dtype)
    value.static = static
    return rest, value
