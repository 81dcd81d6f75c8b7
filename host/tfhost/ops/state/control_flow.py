"""Function calls, conditionals and loops, in both TF2's functional form and TF1's dataflow form."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce

import numpy as np

from tfhost.errors import InvalidArgumentError, ResourceExhaustedError
from tfhost.graph.attrs import FunctionAttr
from tfhost.graph.dtypes import Array
from tfhost.graph.tensors import Shape
from tfhost.ops.array.sources import identity, passed_on
from tfhost.ops.core.cancellation import current, raise_if_cancelled
from tfhost.ops.core.context import KernelContext, RuleContext, Value
from tfhost.ops.core.inference import have_same_shapes
from tfhost.ops.core.registry import op
from tfhost.ops.core.static import UNKNOWN, Static, either, scalar

_MAX_WIDENINGS = 4


class Dead:
    """What flows down the branch of a Switch that was not taken. The executor skips its readers."""


DEAD = Dead()


def endless_loop_error() -> ResourceExhaustedError:
    return ResourceExhaustedError(
        f"the loop is past the limit of {current.limits.max_iterations:,} iterations; "
        "--max-iterations (max_iterations= in Python) raises it"
    )


def _call_shape(args: list[Static], *, f: FunctionAttr, ctx: RuleContext) -> Sequence[Static]:
    return ctx.infer_call(f, args)


@op("PartitionedCall", "StatefulPartitionedCall", shape=_call_shape)
def call(args: list[Value], *, f: FunctionAttr, ctx: KernelContext) -> Sequence[Value]:
    return ctx.runtime.call(f, args)


@op("BatchFunction", shape=lambda *_, Tout: [None] * len(Tout))
def call_unbatched(
    args: list[Value], captured: list[Value], *, f: FunctionAttr, ctx: KernelContext
) -> Sequence[Value]:
    """A server would gather several requests into one call."""
    return ctx.runtime.call(f, [*args, *captured])


@op("DeviceIndex", shape=scalar)
def device_index(*, device_names: Sequence[str]) -> Array:
    """Selects the Case branch that was written for the CPU, or else the last."""
    return np.array([*device_names, "CPU"].index("CPU"), np.int32)


@op("ToBool", shape=scalar)
def to_bool(input: Array) -> Array:
    return np.array(_is_true(input))


def _is_true(condition: Array) -> bool:
    """A scalar is true if it is not zero or empty; any other tensor, if it has elements."""
    return bool(condition.item()) if condition.ndim == 0 else condition.size > 0


def _any_branch(
    branches: Sequence[FunctionAttr], args: list[Static], ctx: RuleContext
) -> list[Static]:
    results = [ctx.infer_call(branch, args) for branch in branches]
    return [reduce(either, options, options[0]) for options in zip(*results, strict=True)]


def _if_shape(
    _: Static,
    args: list[Static],
    *,
    then_branch: FunctionAttr,
    else_branch: FunctionAttr,
    ctx: RuleContext,
) -> list[Static]:
    return _any_branch((then_branch, else_branch), args, ctx)


@op("If", "StatelessIf", shape=_if_shape)
def if_(
    cond: Array,
    args: list[Value],
    *,
    then_branch: FunctionAttr,
    else_branch: FunctionAttr,
    ctx: KernelContext,
) -> Sequence[Value]:
    return ctx.runtime.call(then_branch if _is_true(cond) else else_branch, args)


def _case_shape(
    _: Static, args: list[Static], *, branches: Sequence[FunctionAttr], ctx: RuleContext
) -> list[Static]:
    return _any_branch(branches, args, ctx)


@op("Case", "StatelessCase", shape=_case_shape)
def case(
    index: Array, args: list[Value], *, branches: Sequence[FunctionAttr], ctx: KernelContext
) -> Sequence[Value]:
    if index.ndim:
        raise InvalidArgumentError(f"the branch index has shape {list(index.shape)}, not []")
    return ctx.runtime.call(branches[int(index) if 0 <= index < len(branches) else -1], args)


def _while_shape(args: list[Static], *, body: FunctionAttr, ctx: RuleContext) -> list[Static]:
    carried = [either(arg, arg) for arg in args]
    for _ in range(_MAX_WIDENINGS):
        results = ctx.infer_call(body, carried)
        widened = [either(before, after) for before, after in zip(carried, results, strict=True)]
        if all(map(have_same_shapes, carried, widened)):
            return widened
        carried = widened
    return [UNKNOWN] * len(args)


@op("While", "StatelessWhile", shape=_while_shape)
def while_(
    args: Sequence[Value], *, cond: FunctionAttr, body: FunctionAttr, ctx: KernelContext
) -> Sequence[Value]:
    run = ctx.runtime.call
    for _ in range(current.limits.max_iterations + 1):
        raise_if_cancelled()
        (condition,) = run(cond, args)
        if not _is_true(condition):
            return args
        args = run(body, args)
    raise endless_loop_error()


def _without_value(data: Static) -> Static:
    """A value that may be dead is no constant: folding it would bring a dead branch to life."""
    return either(data, data)


def _switch_shape(data: Static, _: Static) -> tuple[Static, Static]:
    return _without_value(data), _without_value(data)


@op("Switch", "RefSwitch", shape=_switch_shape)
def switch(data: Value, pred: Array) -> tuple[Value, Value]:
    if pred.ndim:
        raise InvalidArgumentError(f"the predicate has shape {list(pred.shape)}, not []")
    return (DEAD, data) if pred else (data, DEAD)


@op("_SwitchN", shape=lambda data, _, *, num_outs: [_without_value(data)] * num_outs)
def switch_n(data: Value, index: Array, *, num_outs: int) -> list[Value]:
    taken = int(index) if 0 <= index < num_outs else num_outs - 1
    return [data if port == taken else DEAD for port in range(num_outs)]


def _merge_shape(inputs: list[Static]) -> tuple[Static, Shape]:
    return reduce(either, inputs, inputs[0]), ()


@op("Merge", "RefMerge", shape=_merge_shape)
def merge(inputs: list[Value]) -> tuple[Value, Value]:
    for index, value in enumerate(inputs):
        if value is not DEAD:
            return value, np.array(index, np.int32)
    return DEAD, DEAD


def _enter_shape(data: Static, *, is_constant: bool) -> Static:
    return data if is_constant else _without_value(data)


# These mark the edges of a loop's frame, and the executor moves the values across.
op("Enter", "RefEnter", shape=_enter_shape)(identity)
op("Exit", "RefExit", "NextIteration", "RefNextIteration", shape=_without_value)(identity)
op("LoopCond", shape=passed_on)(identity)
