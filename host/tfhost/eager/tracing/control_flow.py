"""`cond` and `while_loop`: Python's own control flow when eager, and If and While when traced."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from tfhost.eager.core.context import changed, context
from tfhost.eager.core.conversion import convert
from tfhost.eager.core.raw import raw_ops
from tfhost.eager.core.recording import is_recorded, record
from tfhost.eager.core.tensor import Symbolic, Tensor
from tfhost.eager.tracing.trace import Library, Trace, captured_by
from tfhost.errors import InvalidArgumentError
from tfhost.graph import Function, dtypes, nest
from tfhost.ops.core.static import Static, either


class TracedIf(NamedTuple):
    """What a tape records of an If: the true branch and the false one."""

    library: Library
    functions: list[Function]


class TracedWhile(NamedTuple):
    """What a tape records of a While: the condition and the body."""

    library: Library
    functions: list[Function]


def cond(
    pred: Any, true_fn: Callable[[], Any], false_fn: Callable[[], Any], name: str | None = None
) -> Any:
    """The result of one function or the other. When traced, both must return the same types."""
    predicate = _predicate(pred)
    if context.trace is None:
        return true_fn() if predicate else false_fn()
    traces = Trace("cond_true"), Trace("cond_false")
    first, second = traces[0].run(true_fn), traces[1].run(false_fn)
    _check_alike("the branches of cond", first, second)
    captured = captured_by(*traces)
    functions = [_added(trace, trace.finish(captured)) for trace in traces]
    statics = [
        either(a.static, b.static) for a, b in zip(*(t.results for t in traces), strict=True)
    ]
    emit = partial(
        raw_ops.If if _has_effects(functions) else raw_ops.StatelessIf,
        predicate,
        captured,
        Tout=[static.dtype for static in statics],
        then_branch=functions[0].name,
        else_branch=functions[1].name,
        output_shapes=[static.shape for static in statics],
        name=name,
    )
    outputs = iter(_emit(emit, TracedIf, functions, [predicate, *captured], statics))
    return nest.map_leaves(lambda leaf: None if leaf is None else next(outputs), first)


def while_loop(
    cond: Callable[..., Any],
    body: Callable[..., Any],
    loop_vars: Sequence[Any],
    shape_invariants: Any = None,
    parallel_iterations: int = 10,
    *,
    maximum_iterations: Any = None,
    name: str | None = None,
) -> Any:
    """Replaces `loop_vars` by `body(*loop_vars)` while `cond(*loop_vars)`.

    Shapes may change without `shape_invariants`. That and `parallel_iterations` have no effect.
    """
    if not isinstance(loop_vars, list | tuple) or not loop_vars:
        raise InvalidArgumentError("loop_vars must be a list or tuple of one or more values")
    start = nest.map_leaves(convert, loop_vars)

    def step(*carried: Any) -> Any:
        result = body(*carried)
        if len(start) == 1 and nest.outline(result) != nest.outline(start):
            result = [result]
        return _converted_like(start, result)

    if maximum_iterations is not None:
        limit = convert(maximum_iterations)
        return while_loop(
            lambda count, carried: (count < limit) & _predicate(cond(*carried)),
            lambda count, carried: (count + 1, step(*carried)),
            (convert(0, limit.dtype), start),
            name=name,
        )[1]
    if context.trace is not None:
        return _traced_loop(lambda *carried: _predicate(cond(*carried)), step, start, name)
    carried = start
    while _predicate(cond(*carried)):
        carried = step(*carried)
    return carried


def _traced_loop(
    cond: Callable[..., Any], step: Callable[..., Any], start: Any, name: str | None
) -> Any:
    initial = nest.flatten(start)

    def traced(label: str, function: Callable[..., Any], statics: list[Static]) -> Trace:
        trace = Trace(label)
        arguments = nest.pack(start, [trace.argument("carried", static) for static in statics])
        trace.run(lambda: function(*arguments))
        return trace

    # A loop variable's shape widens until an iteration no longer changes it.
    statics = [either(x._static(), x._static()) for x in initial]
    while True:
        body = traced("while_body", step, statics)
        widened = [either(a, b.static) for a, b in zip(statics, body.results, strict=True)]
        if [static.shape for static in widened] == [static.shape for static in statics]:
            break
        statics = widened
    test = traced("while_cond", cond, widened)
    captured = captured_by(test, body)
    functions = [_added(test, test.finish(captured)), _added(body, body.finish(captured, captured))]
    statics = [*widened, *(tensor._static() for tensor in captured)]
    emit = partial(
        raw_ops.While if _has_effects(functions) else raw_ops.StatelessWhile,
        [*initial, *captured],
        cond=functions[0].name,
        body=functions[1].name,
        output_shapes=[static.shape for static in statics],
        name=name,
    )
    return nest.pack(start, _emit(emit, TracedWhile, functions, [*initial, *captured], statics))


def _emit(
    emit: Callable[[], list[Symbolic]],
    kind: type[TracedIf | TracedWhile],
    functions: list[Function],
    inputs: list[Tensor],
    statics: list[Static],
) -> list[Symbolic]:
    assert context.trace
    # The gradient runs the functions again, on the values that their variables hold now.
    seen = list(map(current_value, inputs)) if is_recorded(inputs) else []
    with changed(tapes=()):
        outputs = emit()
    for output, static in zip(outputs, statics, strict=True):
        output.static = static
    record(seen, outputs, kind(context.trace.functions, functions))
    return outputs


def current_value(tensor: Tensor) -> Tensor:
    """What a variable's handle holds now. Any other tensor is returned as it is."""
    content = tensor._static().content if tensor.dtype is dtypes.resource else None
    value: Tensor = raw_ops.ReadVariableOp(tensor, dtype=content.dtype) if content else tensor
    return value


def _added(trace: Trace, function: Function) -> Function:
    return trace.functions.setdefault(function.name, function)


def _has_effects(functions: list[Function]) -> bool:
    return any(function.signature.is_stateful for function in functions)


def _predicate(value: Any) -> Tensor:
    tensor = convert(value)
    if tensor.dtype is not dtypes.bool_:
        raise InvalidArgumentError(f"a condition must be bool, not {tensor.dtype}")
    # If and While would take any tensor with elements as true, even [False].
    scalar: Tensor = tensor if tensor.shape == () else raw_ops.Reshape(tensor, [])
    return scalar


def _converted_like(start: Any, result: Any) -> Any:
    if nest.outline(start) != nest.outline(result):
        raise InvalidArgumentError(
            f"the body of while_loop must return what loop_vars holds, not {result!r}"
        )
    pairs = zip(nest.flatten(result), nest.flatten(start), strict=True)
    try:
        return nest.pack(start, [convert(new, old.dtype) for new, old in pairs])
    except InvalidArgumentError as error:
        raise error.within("the body of while_loop changes a variable's type") from None


def _check_alike(subject: str, first: Any, second: Any) -> None:
    def describe(leaf: Tensor | None) -> Any:
        return None if leaf is None else leaf.dtype

    if nest.outline(first, describe) != nest.outline(second, describe):
        types = [nest.map_leaves(describe, result) for result in (first, second)]
        raise InvalidArgumentError(f"{subject} return different things: {types[0]} and {types[1]}")
